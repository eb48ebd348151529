//! Works out what each attempt cost. The first of these that applies is used:
//!
//! 1. The backend's hourly price.
//! 2. A price in the configuration.
//! 3. The cost that the backend reported.
//! 4. The catalog.
//!
//! Any other attempt is unpriced, which is never shown as $0.
//!
//! For the two sources that have rates, `configured` or `catalog` turns a `Subject` into a `Quote`, and `Tokens::bill`
//! applies that to the counts. `Pricer` runs these steps.

mod catalog;
mod checks;
mod configured;
mod history;
mod log;
mod pricer;
mod quote;
#[cfg(test)]
mod tests;
mod tokens;

pub use self::{
    checks::warnings,
    history::PriceHistory,
    pricer::Pricer,
    quote::{Origin, Quote, Subject},
};

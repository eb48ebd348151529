//! Works out what each attempt cost. The first of these that applies is used:
//!
//! 1. The backend's hourly price.
//! 2. A price in the configuration.
//! 3. The cost that the backend reported.
//! 4. The bundled catalog.
//!
//! Any other attempt is unpriced, which is never shown as $0.

mod catalog;
mod configured;
mod history;
mod pricer;
#[cfg(test)]
mod tests;
mod tier;
mod tokens;

pub use self::{history::PriceHistory, pricer::Pricer};

//! The engines' own view of their load, read from their Prometheus pages.

mod exposition;
mod fetch;
mod page;
mod sample;
mod scraper;
#[cfg(test)]
mod tests;

pub use self::{
    sample::{Figures, Mean, Sample, Stale},
    scraper::Scraper,
};

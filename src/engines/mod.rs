//! Engine metrics: what inference servers such as vLLM say about their own load on their Prometheus pages.
//!
//! `scraper` schedules the scrapes, `fetch` downloads a page, `exposition` parses its lines, and `page` turns those
//! into the figures of a `Sample`.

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

//! Renders the content of each page. Only `statement` reads the ledger, because a month is not a page's window.

pub mod backends;
pub mod budgets;
mod cache;
pub mod cost;
pub mod empty;
mod engines;
mod gaps;
mod groups;
pub mod latency;
pub mod list;
mod load;
pub mod overview;
pub mod request;
pub mod statement;
mod steps;
pub mod task;
mod time_series;
mod timeline;

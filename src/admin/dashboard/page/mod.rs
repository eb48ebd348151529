//! Renders the content of each page.

pub mod backends;
pub mod budgets;
mod cache;
pub mod cost;
pub mod empty;
mod engines;
mod gaps;
pub mod groups;
pub mod latency;
pub mod list;
mod load;
pub mod overview;
pub mod request;
mod rows;
pub mod search;
pub mod statement;
mod steps;
pub mod task;
mod time_series;
mod timeline;

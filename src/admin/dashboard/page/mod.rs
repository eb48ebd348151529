//! Renders the content of each page.

pub mod backends;
pub mod budgets;
mod cache;
pub mod cost;
pub mod empty;
mod engines;
mod errors;
mod first_token;
mod gaps;
pub mod groups;
pub mod in_flight;
pub mod latency;
pub mod list;
mod load;
pub mod overview;
pub mod request;
pub mod right_now;
mod rows;
pub mod search;
pub mod statement;
mod steps;
pub mod task;
mod time_series;
mod timeline;

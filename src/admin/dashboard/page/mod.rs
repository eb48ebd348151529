//! The content of each page, drawn from figures that have been worked out already.

pub mod backends;
pub mod cost;
pub mod empty;
mod engines;
mod gaps;
mod groups;
pub mod latency;
pub mod list;
mod load;
mod over_time;
pub mod overview;
pub mod request;
pub mod task;
mod timeline;

//! What requests and responses look like on the wire. Nothing here does I/O or knows the time.
//!
//! A response goes through `reader`, which cuts a stream into events (`sse`), has the file of its API (`api`) say what
//! each one means, and keeps count in a `tally`. At the end the tally becomes a `reading`.

// `cargo fuzz` sets `fuzzing`.
#![allow(unexpected_cfgs)]

mod api;
mod error;
mod estimate;
mod gzip;
mod json;
#[cfg(any(test, fuzzing))]
pub mod laws;
pub mod prompt;
mod reader;
mod reading;
pub mod request;
mod sse;
mod tally;
mod template;
#[cfg(test)]
mod tests;
mod think;
mod tool_calls;
mod usage;

pub use self::{
    error::error_body,
    reader::Reader,
    reading::{End, Reading},
    tally::{Expect, Progress, Token},
};

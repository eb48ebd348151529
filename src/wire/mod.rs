//! What requests and responses look like on the wire. Nothing here does I/O or knows the time.
//!
//! A response goes through a `Reader`. It cuts a stream into events (`framing`), asks the file of the response's API
//! (`dialect`) what each one means, and adds that to a `StreamState`. When the response ends, the state becomes a
//! `Reading`: an outcome and token counts.

// `cargo fuzz` sets `fuzzing`.
#![allow(unexpected_cfgs)]

pub mod backend_error;
pub mod dialect;
mod estimate;
mod finish_reason;
mod framing;
mod gzip;
mod json;
pub mod multipart;
#[cfg(any(test, fuzzing))]
pub mod oracles;
pub mod outline;
pub mod prompt;
mod reader;
mod reading;
mod reported_error;
pub mod request;
mod state;
mod template;
#[cfg(test)]
mod tests;
mod think;
mod tool_calls;
mod usage;

pub use self::{
    reader::Reader,
    reading::Reading,
    reported_error::ReportedError,
    state::{End, Expect, Progress, Token},
    usage::cost_in_headers,
};

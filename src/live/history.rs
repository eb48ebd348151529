//! How an instance's latest attempts went.

use std::time::Instant;

use crate::record::ErrorDetail;

/// Unlike the balancer's count toward an ejection, this counts rate limits and refusals of a client's key too, and a
/// probe does not change it.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub last_success: Option<Instant>,
    /// The latest first token or success.
    pub last_output: Option<Instant>,
    pub last_failure: Option<Failure>,
    /// True from an ejection until the failures behind it are over, however often a probe brings the instance back.
    pub was_ejected: bool,
    failed_starts: u32,
    broken_streams: u32,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub at: Instant,
    /// It is `None` if there was no response.
    pub status: Option<u16>,
    pub error: ErrorDetail,
    pub is_mid_stream: bool,
}

impl History {
    pub fn failures_in_a_row(&self) -> u32 {
        self.failed_starts.saturating_add(self.broken_streams)
    }

    /// A first token shows that the instance can start a stream, but not that it can finish one.
    pub fn on_first_token(&mut self, now: Instant) {
        self.last_output = Some(now);
        self.failed_starts = 0;
        self.was_ejected &= self.broken_streams > 0;
    }

    pub fn on_success(&mut self, now: Instant) {
        self.broken_streams = 0;
        self.on_first_token(now);
        self.last_success = Some(now);
    }

    pub fn on_failure(&mut self, failure: Failure) {
        let count = if failure.is_mid_stream { &mut self.broken_streams } else { &mut self.failed_starts };
        *count = count.saturating_add(1);
        self.last_failure = Some(failure);
    }
}

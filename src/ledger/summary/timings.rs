//! The times that a request is judged by.

use crate::record::{Elapsed, Record};

/// In microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timings {
    pub first_token: Option<u64>,
    pub first_answer: Option<u64>,
    pub last_token: Option<u64>,
    pub total: u64,
    pub tpot: Option<u64>,
    pub max_gap: Option<u64>,
}

impl Timings {
    pub fn of(record: &Record) -> Self {
        Self {
            first_token: record.first_token.map(Elapsed::micros),
            first_answer: record.first_answer.map(Elapsed::micros),
            last_token: record.last_token.map(Elapsed::micros),
            total: record.total.micros(),
            tpot: record.tpot.map(Elapsed::micros),
            max_gap: record.max_gap.map(Elapsed::micros),
        }
    }

    /// The longest gap, or the wait after the last token if that was longer and ended with no answer served.
    #[inline]
    pub fn longest_silence(&self, is_served: bool) -> Option<u64> {
        self.max_gap.max(self.last_token.filter(|_| !is_served).map(|last| self.total.saturating_sub(last)))
    }

    /// TPOT, or else the time for each of `tokens`, which may be an estimate. A stream that was cut short has no TPOT,
    /// and slow ones are the likeliest to be.
    #[inline]
    pub(super) fn pace(&self, token_events: u32, tokens: impl FnOnce() -> Option<u64>) -> Option<u64> {
        self.tpot.or_else(|| {
            let length = self.last_token?.saturating_sub(self.first_token?);
            let tokens = tokens().filter(|_| token_events > 1)?;
            Some(length / (tokens.max(token_events.into()) - 1))
        })
    }
}

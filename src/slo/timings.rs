//! The times that a request is judged by.

use crate::record::{Elapsed, Record, UsageSource};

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
    pub fn pace(&self, token_events: u32, tokens: impl FnOnce() -> Option<u64>) -> Option<u64> {
        self.tpot.or_else(|| {
            let length = self.last_token?.saturating_sub(self.first_token?);
            let tokens = tokens().filter(|_| token_events > 1)?;
            Some(length / (tokens.max(token_events.into()) - 1))
        })
    }
}

/// The time for each output token of a request, also where it has no TPOT.
pub fn pace_of(record: &Record) -> Option<u64> {
    let estimate = || (record.usage_source() == UsageSource::Estimated).then(|| record.usage().output.unwrap_or(0));
    Timings::of(record).pace(record.token_events, || streamed_tokens(record).or_else(estimate))
}

/// The number of tokens that a request's token events carried, where that is known. Reasoning that was billed but not
/// streamed is left out, or it would pass for many tokens in an event.
pub fn streamed_tokens(record: &Record) -> Option<u64> {
    let usage = record.usage();
    let output = usage.output.filter(|_| record.token_events > 0 && record.usage_source() == UsageSource::Reported)?;
    // One choice with reported counts lacks a TPOT only where they hold more than its events did, by an unknown amount.
    if record.tpot.is_none() && record.token_events > 1 && record.sampling.choices <= Some(1) {
        return None;
    }
    let reasoning = usage.reasoning.unwrap_or(0);
    if reasoning == 0 || record.first_answer == record.first_token {
        return Some(output.saturating_sub(reasoning));
    }
    // TPOT counts from the first token only where all the reasoning came in events, and not a summary of it.
    let if_streamed = (record.last_token? - record.first_token?).micros().checked_div(output.saturating_sub(1))?;
    (record.tpot?.micros().abs_diff(if_streamed) <= 1).then_some(output)
}

//! The times that a request is judged by.

use crate::record::{Elapsed, Record, Stall, UsageSource};

/// A request's times in microseconds, from a record or from a stored summary.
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

    /// As `Record::longest_silence`.
    #[inline]
    pub fn longest_silence(&self, is_served: bool) -> Option<u64> {
        let counts = |&silence: &u64| Stall::counts_at_end(Elapsed::from_micros(silence), is_served);
        self.max_gap.max(self.last_silence().filter(counts))
    }

    /// Like `longest_silence`, but a served stream owes no token after its last one. The SLO's `max_gap` limits this.
    #[inline]
    pub fn longest_wait_for_token(&self, is_served: bool) -> Option<u64> {
        if is_served { self.max_gap } else { self.max_gap.max(self.last_silence()) }
    }

    #[inline]
    fn last_silence(&self) -> Option<u64> {
        self.last_token.map(|last| self.total.saturating_sub(last))
    }

    /// Returns TPOT, or else the mean time per token over `tokens`, which may be an estimate. The fallback matters
    /// because a stream that was cut short has no TPOT, and slow streams are the likeliest to be cut short.
    #[inline]
    pub fn pace(&self, token_events: u32, tokens: impl FnOnce() -> Option<u64>) -> Option<u64> {
        if self.tpot.is_some() || token_events <= 1 {
            return self.tpot;
        }
        let streaming_time = self.last_token?.saturating_sub(self.first_token?);
        let tokens = tokens()?.max(token_events.into());
        Some(streaming_time / (tokens - 1))
    }
}

/// Returns the time per output token of a request, even if it has no TPOT.
pub fn pace_of(record: &Record) -> Option<u64> {
    Timings::of(record).pace(record.token_events, || match record.usage_source() {
        UsageSource::Estimated => Some(record.usage().output.unwrap_or(0)),
        UsageSource::Reported | UsageSource::None => streamed_tokens(record),
    })
}

/// Returns the number of tokens that a request's token events carried, if that is known. Reasoning that was billed but
/// not streamed is left out, or each event would seem to carry many tokens.
pub fn streamed_tokens(record: &Record) -> Option<u64> {
    if record.token_events == 0 || record.usage_source() != UsageSource::Reported {
        return None;
    }
    let usage = record.usage();
    let output = usage.output?;
    // A stream with one choice and reported usage lacks a TPOT only if the usage includes an unknown number of tokens
    // that were not streamed.
    if record.tpot.is_none() && record.token_events > 1 && record.sampling.choices <= Some(1) {
        return None;
    }
    let reasoning = usage.reasoning.unwrap_or(0);
    if reasoning == 0 || !record.reasoning_hidden {
        return Some(output);
    }
    // Events before the answer held a summary of the reasoning, whose size is unknown.
    if record.first_answer == record.first_token { Some(output.saturating_sub(reasoning)) } else { None }
}

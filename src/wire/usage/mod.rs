//! Brings the backends' ways of counting to one: cached and written tokens are part of input, and reasoning of output.
//!
//! Each file adds the reader of one shape to `UsageReport`, and a dialect calls the one for its API. A reader returns
//! true if it found an output count, and the dialect then calls `StreamState::counted`.

mod anthropic;
mod converse;
mod cost;
mod engines;
mod gemini;
mod openai;
#[cfg(test)]
mod tests;
mod unknown;

pub use self::cost::cost_in_headers;
use super::json::Json;
use crate::record::{Attempt, Elapsed, EngineTimings, Extra, Extras, OtherModel, Usage, Usd};

/// No request is this large: such a figure is a fault of the backend.
const MAX_TOKENS: u32 = 1_000_000_000;

/// The latest that the backend said. Its figures are running totals, so each one replaces the one before it.
#[derive(Debug, Default, PartialEq)]
pub struct UsageReport {
    counts: Usage,
    /// The input count of Anthropic and Bedrock, which leaves out what was read from the cache or written to it.
    fresh_input: Option<u64>,
    rare: Option<Box<RareFacts>>,
    pub cost: Option<Usd>,
    pub engine: EngineTimings,
    /// A figure was negative, too large or not a number, and was left out.
    pub had_bad_figure: bool,
}

/// What few responses have. It is boxed so that a waiting stream stays small.
#[derive(Debug, Default, PartialEq)]
struct RareFacts {
    /// What Anthropic spent on summarising the context, which is billed beside its other counts.
    compaction: Option<Usage>,
    other_models: Vec<OtherModel>,
    /// The models that declined for a reason that is free if they had no output yet.
    free_refusals: Vec<String>,
    /// The model that the provider fell back to.
    fallback_model: Option<String>,
    service_tier: Option<String>,
    region: Option<String>,
    unknown_field: Option<String>,
}

impl UsageReport {
    pub fn counts(&self) -> Usage {
        let in_cache = self.counts.cached_input.unwrap_or(0) + self.counts.cache_write.unwrap_or(0);
        let own = Usage { input: self.fresh_input.map(|fresh| fresh + in_cache).or(self.counts.input), ..self.counts };
        match self.rare.as_ref().and_then(|rare| rare.compaction) {
            // Like hidden reasoning, a summary is output that no token event carried.
            Some(compaction) => sum(own, Usage { reasoning: compaction.output, ..compaction }),
            None => own,
        }
    }

    /// Adds what the usage said beside its counts. A model or a tier that it named replaces the attempt's.
    pub fn describe(self, attempt: &mut Attempt) {
        let Some(rare) = self.rare else { return };
        attempt.served_model = rare.fallback_model.or(attempt.served_model.take());
        attempt.service_tier = rare.service_tier.or(attempt.service_tier.take());
        attempt.region = rare.region;
        attempt.other_models = rare.other_models;
        attempt.unknown_usage_field = rare.unknown_field;
    }

    fn rare(&mut self) -> &mut RareFacts {
        self.rare.get_or_insert_default()
    }

    fn count(&mut self, value: Json) -> Option<u64> {
        let count = plausible_count(value);
        self.had_bad_figure |= count.is_none() && !value.is_null();
        count
    }

    /// For a count that has several names. Gateways fill the names that they do not use with 0, so the largest holds.
    fn largest<const N: usize>(&mut self, values: [Json; N]) -> Option<u64> {
        values.into_iter().filter_map(|value| self.count(value)).max()
    }

    /// Adds to one of the extras of `counts`.
    fn add_extra(&mut self, counts: &mut Usage, extra: Extra, value: Json) {
        let sum = u64::from(counts.extras[extra]) + self.count(value).unwrap_or(0);
        counts.extras[extra] = sum.min(MAX_TOKENS.into()) as u32;
    }

    fn update(&mut self, new: Usage) -> bool {
        let old = self.counts;
        self.counts = Usage {
            input: new.input.or(old.input),
            cached_input: new.cached_input.or(old.cached_input),
            cache_write: new.cache_write.or(old.cache_write),
            cache_write_1h: new.cache_write_1h.or(old.cache_write_1h),
            output: new.output.or(old.output),
            reasoning: new.reasoning.or(old.reasoning),
            extras: Extras::from_fn(|extra| if new.extras[extra] > 0 { new.extras[extra] } else { old.extras[extra] }),
        };
        new.output.is_some()
    }

    fn time(&mut self, queue: Option<Elapsed>, prefill: Option<Elapsed>, decode: Option<Elapsed>) {
        let old = self.engine;
        self.engine = EngineTimings {
            queue: queue.or(old.queue),
            prefill: prefill.or(old.prefill),
            decode: decode.or(old.decode),
        };
    }
}

fn sum(one: Usage, other: Usage) -> Usage {
    let add = |field: fn(Usage) -> Option<u64>| {
        [one, other].into_iter().filter_map(field).reduce(|sum, more| (sum + more).min(MAX_TOKENS.into()))
    };
    Usage {
        input: add(|usage| usage.input),
        cached_input: add(|usage| usage.cached_input),
        cache_write: add(|usage| usage.cache_write),
        cache_write_1h: add(|usage| usage.cache_write_1h),
        output: add(|usage| usage.output),
        reasoning: add(|usage| usage.reasoning),
        extras: Extras::from_fn(|extra| (one.extras[extra] + other.extras[extra]).min(MAX_TOKENS)),
    }
}

fn plausible_count(value: Json) -> Option<u64> {
    value.whole().filter(|&count| count <= MAX_TOKENS).map(u64::from)
}

/// No part is larger than its whole, so that no price is ever applied to a negative remainder. Extras are stored as
/// they were reported, and are capped when they are priced.
pub fn with_parts_in_bounds(usage: Usage) -> Usage {
    let within = |part: Option<u64>, whole: Option<u64>| Some(part?.min(whole?));
    let cached_input = within(usage.cached_input, usage.input);
    let cache_write = within(usage.cache_write, usage.input.map(|input| input - cached_input.unwrap_or(0)));
    let cache_write_1h = within(usage.cache_write_1h, cache_write);
    Usage { cached_input, cache_write, cache_write_1h, reasoning: within(usage.reasoning, usage.output), ..usage }
}

//! Brings the backends' ways of counting to one: cached and written tokens are part of input, and reasoning of output.

use super::json::Json;
use crate::record::{Elapsed, EngineTimings, Usage, Usd};

/// No request is this large: such a figure is a fault of the backend.
const MAX_TOKENS: u32 = 1_000_000_000;
const MAX_DOLLARS: f64 = 1e6;
const PICOS_PER_XAI_TICK: i128 = 100;

/// The latest that the backend said. Its figures are running totals, so each one replaces the one before it.
#[derive(Debug, Default, PartialEq)]
pub struct UsageReport {
    counts: Usage,
    /// Anthropic's `input_tokens`, which leaves out what was read from the cache or written to it.
    fresh_input: Option<u64>,
    /// What Anthropic spent on summarising the context, which is billed beside its other counts.
    compaction: Option<Box<Usage>>,
    pub cost: Option<Usd>,
    pub engine: EngineTimings,
    /// A figure was negative, too large or not a number, and was left out.
    pub had_bad_figure: bool,
}

impl UsageReport {
    /// The usage of chat, completions, embeddings and Responses. True if it has counts.
    pub fn read_openai(&mut self, usage: Json) -> bool {
        if !usage.is_object() {
            return false;
        }
        #[rustfmt::skip]
        let [
            prompt, input, completion, output, total,
            prompt_details, input_details, completion_details, output_details,
            reasoning, cache_hits, cached_at_top, written_at_top,
            cost, cost_ticks, is_byok, cost_details, queue_time, prompt_time, completion_time,
        ] = usage.pick([
            "prompt_tokens", "input_tokens", "completion_tokens", "output_tokens", "total_tokens",
            "prompt_tokens_details", "input_tokens_details", "completion_tokens_details", "output_tokens_details",
            "reasoning_tokens", "prompt_cache_hit_tokens", "cached_tokens", "cache_creation_input_tokens",
            "cost", "cost_in_usd_ticks", "is_byok", "cost_details",
            "queue_time", "prompt_time", "completion_time",
        ]);
        let [cached, written] = prompt_details.or(input_details).pick(["cached_tokens", "cache_write_tokens"]);
        let mut counts = Usage {
            input: self.count(prompt.or(input)),
            cached_input: self.count(cached.or(cache_hits).or(cached_at_top)),
            cache_write: self.count(written.or(written_at_top)),
            cache_write_1h: None,
            output: self.count(completion.or(output)),
            reasoning: self.count(completion_details.or(output_details).get("reasoning_tokens").or(reasoning)),
        };
        if let (Some(total), Some(input)) = (self.count(total), counts.input) {
            count_surplus_as_output(&mut counts, total.saturating_sub(input));
        }
        self.read_cost(cost, cost_ticks);
        if is_byok.raw() == b"true" {
            // With the user's own key, OpenRouter's `cost` is only its fee.
            let fee = self.cost.take().unwrap_or_default();
            self.read_cost(cost_details.get("upstream_inference_cost"), Json::default());
            self.cost = self.cost.map(|upstream| upstream + fee);
        }
        let seconds = |value: Json| Elapsed::from_millis_f64(value.number()? * 1e3);
        self.time(seconds(queue_time), seconds(prompt_time), seconds(completion_time));
        self.update(counts)
    }

    /// True if it has an output count.
    pub fn read_anthropic(&mut self, usage: Json) -> bool {
        let [input, cached, written, written_split, output, output_details, iterations] = usage.pick([
            "input_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "cache_creation",
            "output_tokens",
            "output_tokens_details",
            "iterations",
        ]);
        let compactions = iterations.elements().filter(|one| &*one.get("type").text().decode() == b"compaction");
        let counts_of = |one| {
            let mut report = Self::default();
            report.read_anthropic(one);
            report.counts()
        };
        self.compaction = compactions.map(counts_of).reduce(sum).map(Box::new).or(self.compaction.take());
        self.fresh_input = self.count(input).or(self.fresh_input);
        let counts = Usage {
            input: None,
            cached_input: self.count(cached),
            cache_write: self.count(written),
            cache_write_1h: self.count(written_split.get("ephemeral_1h_input_tokens")),
            output: self.count(output),
            reasoning: self.count(output_details.get("thinking_tokens")),
        };
        self.update(counts)
    }

    /// llama.cpp's `timings`, whose `prompt_n` leaves out the cached tokens. True if it has counts.
    pub fn read_timings(&mut self, timings: Json) -> bool {
        let [cached, prompt, predicted, prompt_ms, predicted_ms] =
            timings.pick(["cache_n", "prompt_n", "predicted_n", "prompt_ms", "predicted_ms"]);
        let millis = |value: Json| Elapsed::from_millis_f64(value.number()?);
        self.time(None, millis(prompt_ms), millis(predicted_ms));
        // llama.cpp writes -1 for a count that it does not have yet.
        let [cached_input, prompt, output] = [cached, prompt, predicted].map(plausible_count);
        let input = prompt.map(|prompt| prompt + cached_input.unwrap_or(0));
        self.update(Usage { input, cached_input, output, ..Usage::default() })
    }

    /// The usage of a call that has no output, such as embeddings. Some backends give only its total.
    pub fn read_input_only(&mut self, usage: Json) {
        self.read_openai(usage);
        let input = self.counts.input.or_else(|| self.count(usage.get("total_tokens")));
        self.counts = Usage { input, output: Some(0), reasoning: None, ..self.counts };
    }

    pub fn counts(&self) -> Usage {
        let in_cache = self.counts.cached_input.unwrap_or(0) + self.counts.cache_write.unwrap_or(0);
        let own = Usage { input: self.fresh_input.map(|fresh| fresh + in_cache).or(self.counts.input), ..self.counts };
        // Like hidden reasoning, a summary is output that no token event carried.
        self.compaction.as_deref().map_or(own, |&more| sum(own, Usage { reasoning: more.output, ..more }))
    }

    pub fn has_compaction(&self) -> bool {
        self.compaction.is_some()
    }

    fn count(&mut self, value: Json) -> Option<u64> {
        let count = plausible_count(value);
        self.had_bad_figure |= count.is_none() && !value.is_null();
        count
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
        };
        new.output.is_some()
    }

    fn read_cost(&mut self, dollars: Json, ticks: Json) {
        let dollars = dollars.get("total_cost").or(dollars);
        let cost = match (dollars.number(), ticks.number()) {
            (Some(dollars), _) => Usd::from_f64(dollars),
            (_, Some(ticks)) => Some(Usd::from_picos((ticks as i128).saturating_mul(PICOS_PER_XAI_TICK))),
            _ => return,
        };
        self.cost = cost.filter(|cost| (0.0..=MAX_DOLLARS).contains(&cost.to_f64()));
        self.had_bad_figure |= self.cost.is_none();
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
    }
}

fn plausible_count(value: Json) -> Option<u64> {
    value.whole().filter(|&count| count <= MAX_TOKENS).map(u64::from)
}

/// Gemini and xAI leave reasoning out of the completion count. The total shows it; the size of the reasoning count does not.
fn count_surplus_as_output(counts: &mut Usage, beyond_input: u64) {
    let surplus = beyond_input.saturating_sub(counts.output.unwrap_or(0));
    if surplus > 0 {
        counts.reasoning = counts.reasoning.filter(|&given| given > 0).or(counts.output.map(|_| surplus));
        counts.output = Some(beyond_input);
    }
}

/// No part is larger than its whole, so that no price is ever applied to a negative remainder.
pub fn with_parts_in_bounds(usage: Usage) -> Usage {
    let within = |part: Option<u64>, whole: Option<u64>| Some(part?.min(whole?));
    let cached_input = within(usage.cached_input, usage.input);
    let cache_write = within(usage.cache_write, usage.input.map(|input| input - cached_input.unwrap_or(0)));
    let cache_write_1h = within(usage.cache_write_1h, cache_write);
    Usage { cached_input, cache_write, cache_write_1h, reasoning: within(usage.reasoning, usage.output), ..usage }
}

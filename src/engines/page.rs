//! Turns an engine's metrics page into figures. Nothing here does I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{
    exposition::Line,
    sample::{Engine, Figures, Mean, Stale},
};

const MAX_SERIES: usize = 10_000;
/// No real count or time is larger than this, and sums of such values cannot overflow.
const MAX_VALUE: f64 = 1e18;
/// These labels are ignored, because the parallel ranks of one model each report the same requests.
const RANK_LABELS: [&[u8]; 3] = [b"tp_rank", b"pp_rank", b"moe_ep_rank"];

/// What a series means, whichever engine names it. The gauges come first, and the counters start at `FIRST_COUNTER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    KvCacheUsage,
    Waiting,
    Running,
    PrefixHitRate,
    Preemptions,
    PrefixHits,
    PrefixMisses,
    PrefixQueries,
    StepTokens,
    StepPromptTokens,
    Steps,
    QueueSum,
    QueueCount,
    PrefillSum,
    PrefillCount,
    DecodeSum,
    DecodeCount,
}

const FIRST_COUNTER: Role = Role::Preemptions;

/// Splits a metric's name into the engine that its prefix stands for, and the rest.
fn split_engine(name: &str) -> Option<(Engine, &str)> {
    // Exporters that escape names turn the colon into an underscore.
    let (prefix, rest) = name.split_once([':', '_'])?;
    let engine = match prefix {
        "vllm" => Engine::Vllm,
        "sglang" => Engine::Sglang,
        "trtllm" => Engine::TensorRtLlm,
        "llamacpp" => Engine::LlamaCpp,
        "tgi" => Engine::Tgi,
        _ => return None,
    };
    Some((engine, rest))
}

fn role_of(engine: Engine, name: &str, line: &Line) -> Option<Role> {
    use {Engine::*, Role::*};
    let is_prefill = || line.label("stage") == b"prefill_forward" || line.label("method") == b"prefill";
    // With priorities on, SGLang shows the total, which has no priority, beside its parts.
    let is_total = || line.label("priority").is_empty();
    Some(match (engine, name) {
        (Vllm, "kv_cache_usage_perc" | "gpu_cache_usage_perc") => KvCacheUsage,
        (Vllm, "num_preemptions_total") => Preemptions,
        (Vllm, "prefix_cache_hits_total" | "gpu_prefix_cache_hits_total") => PrefixHits,
        (Vllm, "prefix_cache_queries_total" | "gpu_prefix_cache_queries_total") => PrefixQueries,
        (Vllm, "gpu_prefix_cache_hit_rate") => PrefixHitRate,
        (Vllm, "iteration_tokens_total_sum") => StepTokens,
        (Vllm, "iteration_tokens_total_count") => Steps,
        (Vllm, "time_in_queue_requests_sum") => QueueSum,
        (Vllm, "time_in_queue_requests_count") => QueueCount,

        (Vllm | TensorRtLlm, "num_requests_waiting") => Waiting,
        (Vllm | TensorRtLlm, "num_requests_running") => Running,
        (Vllm | TensorRtLlm, "request_queue_time_seconds_sum") => QueueSum,
        (Vllm | TensorRtLlm, "request_queue_time_seconds_count") => QueueCount,
        (Vllm | TensorRtLlm, "request_prefill_time_seconds_sum") => PrefillSum,
        (Vllm | TensorRtLlm, "request_prefill_time_seconds_count") => PrefillCount,
        (Vllm | TensorRtLlm, "request_decode_time_seconds_sum") => DecodeSum,
        (Vllm | TensorRtLlm, "request_decode_time_seconds_count") => DecodeCount,

        (TensorRtLlm, "kv_cache_utilization") => KvCacheUsage,
        (TensorRtLlm, "kv_cache_hit_rate") => PrefixHitRate,
        (TensorRtLlm, "kv_cache_reused_blocks_total") => PrefixHits,
        (TensorRtLlm, "kv_cache_missed_blocks_total") => PrefixMisses,

        (Sglang, "token_usage") => KvCacheUsage,
        (Sglang, "num_queue_reqs") if is_total() => Waiting,
        (Sglang, "num_running_reqs") if is_total() => Running,
        (Sglang, "num_retracted_requests_total") => Preemptions,
        (Sglang, "cache_hit_rate") => PrefixHitRate,
        (Sglang, "cached_tokens_total") => PrefixHits,
        (Sglang, "prompt_tokens_total") => PrefixQueries,
        (Sglang, "queue_time_seconds_sum") => QueueSum,
        (Sglang, "queue_time_seconds_count") => QueueCount,
        (Sglang, "per_stage_req_latency_seconds_sum") if is_prefill() => PrefillSum,
        (Sglang, "per_stage_req_latency_seconds_count") if is_prefill() => PrefillCount,

        (LlamaCpp, "requests_deferred") => Waiting,
        (LlamaCpp, "requests_processing") => Running,
        (LlamaCpp, "tokens_predicted_total") => StepTokens,
        (LlamaCpp, "prompt_tokens_total") => StepPromptTokens,
        (LlamaCpp, "n_decode_total") => Steps,

        (Tgi, "queue_size") => Waiting,
        (Tgi, "batch_current_size") => Running,
        (Tgi, "request_queue_duration_sum") => QueueSum,
        (Tgi, "request_queue_duration_count") => QueueCount,
        (Tgi, "batch_inference_duration_sum") if is_prefill() => PrefillSum,
        (Tgi, "batch_inference_duration_count") if is_prefill() => PrefillCount,
        _ => return None,
    })
}

/// A hash of a series' labels, which tells apart the engines that share a page.
type Source = u64;

fn source_of(engine: Engine, line: &Line) -> Source {
    let hashes = line.labels.iter().filter(|label| !RANK_LABELS.contains(&label.0)).map(|label| {
        let mut hasher = DefaultHasher::new();
        label.hash(&mut hasher);
        hasher.finish()
    });
    // The hashes are added, so that the order of the labels does not matter.
    hashes.fold(engine as u64, u64::wrapping_add)
}

/// Owns the values of the recognised series of one scrape.
///
/// `parse` builds it. `figures` then compares it with the previous page, and keeps it as the baseline for the next.
#[derive(Clone, Debug)]
pub struct Page {
    engine: Engine,
    /// A value is `None` if it is impossible, such as NaN or a negative count.
    values: BTreeMap<(Role, Source), Option<f64>>,
}

impl Page {
    pub fn parse(page: &[u8]) -> Result<Self, Stale> {
        let page = page.strip_prefix("\u{feff}".as_bytes()).unwrap_or(page);
        let mut first_engine = None;
        let mut values = BTreeMap::new();
        for (index, text) in page.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).enumerate() {
            if text.is_empty() || text.starts_with(b"#") {
                continue;
            }
            let line = Line::parse(text).ok_or(Stale::Malformed(index + 1))?;
            let Some((engine, name)) = str::from_utf8(line.name).ok().and_then(split_engine) else { continue };
            let Some(role) = role_of(engine, name, &line) else { continue };
            let limit = if matches!(role, Role::KvCacheUsage | Role::PrefixHitRate) { 1.0 } else { MAX_VALUE };
            // Parallel ranks share an entry, and so do a figure's old and new names. The largest value is kept.
            let value: &mut Option<f64> = values.entry((role, source_of(engine, &line))).or_default();
            if (0.0..=limit).contains(&line.value) {
                *value = Some(value.unwrap_or(0.0).max(line.value));
                first_engine.get_or_insert(engine);
            }
            if values.len() > MAX_SERIES {
                return Err(Stale::TooLarge);
            }
        }
        Ok(Self { engine: first_engine.ok_or(Stale::Unrecognised)?, values })
    }

    fn series(&self, role: Role) -> impl Iterator<Item = (Source, f64)> {
        let entries = self.values.range((role, Source::MIN)..=(role, Source::MAX));
        entries.filter_map(|(&(_, source), &value)| Some((source, value?)))
    }

    fn counters(&self) -> impl Iterator<Item = (&(Role, Source), &Option<f64>)> {
        self.values.range((FIRST_COUNTER, Source::MIN)..)
    }

    fn gauges(&self, role: Role) -> impl Iterator<Item = f64> {
        self.series(role).map(|(_, value)| value)
    }

    /// `last` is the same instance's previous page, from which counters' increases are measured. This page replaces it.
    pub fn figures(mut self, last: &mut Option<Page>) -> Figures {
        let mut figures = Figures {
            engine: self.engine,
            kv_cache_usage: self.gauges(Role::KvCacheUsage).reduce(f64::max),
            waiting: total(self.gauges(Role::Waiting)),
            running: total(self.gauges(Role::Running)),
            ..Figures::default()
        };
        if let Some(last) = last {
            let deltas = CounterDeltas::between(last, &self);
            deltas.fill(&mut figures);
            let restarted = deltas.restarted;
            self.carry_counters_forward(last, &restarted);
        }
        *last = Some(self);
        figures
    }

    /// Keeps the previous value of each counter that is NaN or missing here, so that its next increase is right.
    fn carry_counters_forward(&mut self, previous: &Page, restarted: &BTreeSet<Source>) {
        for (&(role, source), &before) in previous.counters() {
            if self.values.len() >= MAX_SERIES && !self.values.contains_key(&(role, source)) {
                continue;
            }
            let value = self.values.entry((role, source)).or_default();
            if value.is_none() {
                *value = if restarted.contains(&source) { Some(0.0) } else { before };
            }
        }
    }
}

/// Returns the sum, or `None` if there are no values.
fn total(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.reduce(|sum, value| sum + value)
}

/// The increases of the counters from one page to the next.
struct CounterDeltas<'a> {
    old: &'a Page,
    new: &'a Page,
    /// The sources in which a counter fell. All their counters restarted, even those that have passed their old value.
    restarted: BTreeSet<Source>,
}

impl<'a> CounterDeltas<'a> {
    fn between(old: &'a Page, new: &'a Page) -> Self {
        let mut restarted = BTreeSet::new();
        for (&(role, source), &now) in new.counters() {
            if let Some(now) = now
                && let Some(&Some(before)) = old.values.get(&(role, source))
                && now < before
            {
                restarted.insert(source);
            }
        }
        Self { old, new, restarted }
    }

    /// A series that is new or has restarted counts from zero. One whose earlier value was impossible is left out.
    fn increase(&self, role: Role) -> Option<f64> {
        total(self.new.series(role).filter_map(|(source, now)| match self.old.values.get(&(role, source)) {
            Some(&before) if !self.restarted.contains(&source) => Some(now - before?),
            _ => Some(now),
        }))
    }

    fn mean(&self, sum: Role, count: Role) -> Option<Mean> {
        Some(Mean { sum: self.increase(sum)?, count: self.increase(count)? })
    }

    /// Uses the engine's counters if it has them, and otherwise its gauge of the hit rate.
    fn prefix_cache_hits(&self) -> Option<Mean> {
        let hits = self.increase(Role::PrefixHits);
        let queries = self.increase(Role::PrefixQueries).or_else(|| Some(hits? + self.increase(Role::PrefixMisses)?));
        if let (Some(sum), Some(count)) = (hits, queries) {
            return Some(Mean { sum, count });
        }
        let rates = || self.new.gauges(Role::PrefixHitRate);
        let rate = total(rates())? / rates().count() as f64;
        let count = queries.unwrap_or(1.0);
        Some(Mean { sum: rate * count, count })
    }

    fn fill(&self, figures: &mut Figures) {
        let prompt_tokens = self.increase(Role::StepPromptTokens).unwrap_or(0.0);
        let steps = self.mean(Role::StepTokens, Role::Steps);
        figures.tokens_per_step = steps.map(|steps| Mean { sum: steps.sum + prompt_tokens, ..steps });
        figures.preemptions = self.increase(Role::Preemptions);
        figures.prefix_cache_hits = self.prefix_cache_hits();
        figures.queue_seconds = self.mean(Role::QueueSum, Role::QueueCount);
        figures.prefill_seconds = self.mean(Role::PrefillSum, Role::PrefillCount);
        figures.decode_seconds = self.mean(Role::DecodeSum, Role::DecodeCount);
    }
}

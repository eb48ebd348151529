//! Turns an engine's page into figures. Pure: bytes in, numbers out.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{
    exposition::Line,
    sample::{Engine, Figures, Mean, Stale},
};

const MAX_SERIES: usize = 10_000;
/// No count or time is larger, and sums of such values cannot overflow.
const MAX_VALUE: f64 = 1e18;
/// The ranks of one model each report the same requests.
const RANK_LABELS: [&[u8]; 3] = [b"tp_rank", b"pp_rank", b"moe_ep_rank"];

/// What a series tells. Those from `Preemptions` on are counters.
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

/// Tells apart the engines on one page: a hash of a series' labels.
type Source = u64;

fn source_of(engine: Engine, line: &Line) -> Source {
    let hashes = line.labels.iter().filter(|label| !RANK_LABELS.contains(&label.0)).map(|label| {
        let mut hasher = DefaultHasher::new();
        label.hash(&mut hasher);
        hasher.finish()
    });
    // A sum, so that the order of labels does not matter.
    hashes.fold(engine as u64, u64::wrapping_add)
}

/// The series of a page that we know.
#[derive(Clone, Debug)]
pub struct Page {
    engine: Engine,
    /// `None` for a value that cannot be true, such as NaN.
    values: BTreeMap<(Role, Source), Option<f64>>,
}

impl Page {
    pub fn parse(page: &[u8]) -> Result<Self, Stale> {
        let page = page.strip_prefix("\u{feff}".as_bytes()).unwrap_or(page);
        let (mut first_engine, mut values) = (None, BTreeMap::new());
        for (index, text) in page.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).enumerate() {
            if text.is_empty() || text.starts_with(b"#") {
                continue;
            }
            let line = Line::parse(text).ok_or(Stale::Malformed(index + 1))?;
            let Some((engine, name)) = str::from_utf8(line.name).ok().and_then(split_engine) else { continue };
            let Some(role) = role_of(engine, name, &line) else { continue };
            let limit = if matches!(role, Role::KvCacheUsage | Role::PrefixHitRate) { 1.0 } else { MAX_VALUE };
            // Ranks, and an old and a new name for one figure, meet in one entry.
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

    fn of(&self, role: Role) -> impl Iterator<Item = (Source, f64)> {
        let entries = self.values.range((role, Source::MIN)..=(role, Source::MAX));
        entries.filter_map(|(&(_, source), &value)| Some((source, value?)))
    }

    fn gauges(&self, role: Role) -> impl Iterator<Item = f64> {
        self.of(role).map(|(_, value)| value)
    }

    /// `last` is the last good page of the same instance, and this page takes its place.
    pub fn figures(mut self, last: &mut Option<Page>) -> Figures {
        let mut figures = Figures {
            engine: self.engine,
            kv_cache_usage: self.gauges(Role::KvCacheUsage).reduce(f64::max),
            waiting: total(self.gauges(Role::Waiting)),
            running: total(self.gauges(Role::Running)),
            ..Figures::default()
        };
        if let Some(last) = last {
            let change = Change::between(last, &self);
            change.fill(&mut figures);
            let restarted = change.restarted;
            // A counter that is NaN or missing for a while goes on from where it was.
            for (&key, &before) in last.values.range((Role::Preemptions, Source::MIN)..) {
                if self.values.len() < MAX_SERIES || self.values.contains_key(&key) {
                    let before = if restarted.contains(&key.1) { Some(0.0) } else { before };
                    let value = self.values.entry(key).or_default();
                    *value = value.or(before);
                }
            }
        }
        *last = Some(self);
        figures
    }
}

fn total(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.reduce(|sum, value| sum + value)
}

/// How the counters moved from one page to the next.
struct Change<'a> {
    old: &'a Page,
    new: &'a Page,
    /// Where one counter fell, the others began again too, even those that have passed their old value since.
    restarted: BTreeSet<Source>,
}

impl<'a> Change<'a> {
    fn between(old: &'a Page, new: &'a Page) -> Self {
        let counters = new.values.range((Role::Preemptions, Source::MIN)..);
        let fallen = counters.filter(|&(key, &now)| now.is_some() && now < old.values.get(key).copied().flatten());
        Self { old, new, restarted: fallen.map(|(key, _)| key.1).collect() }
    }

    fn rise(&self, role: Role) -> Option<f64> {
        total(self.new.of(role).filter_map(|(source, now)| match self.old.values.get(&(role, source)) {
            Some(&before) if !self.restarted.contains(&source) => Some(now - before?),
            _ => Some(now),
        }))
    }

    fn mean(&self, sum: Role, count: Role) -> Option<Mean> {
        Some(Mean { sum: self.rise(sum)?, count: self.rise(count)? })
    }

    fn prefix_cache_hits(&self) -> Option<Mean> {
        let hits = self.rise(Role::PrefixHits);
        let queries = self.rise(Role::PrefixQueries).or_else(|| Some(hits? + self.rise(Role::PrefixMisses)?));
        if let (Some(sum), Some(count)) = (hits, queries) {
            return Some(Mean { sum, count });
        }
        let rates = || self.new.gauges(Role::PrefixHitRate);
        let (rate, count) = (total(rates())? / rates().count() as f64, queries.unwrap_or(1.0));
        Some(Mean { sum: rate * count, count })
    }

    fn fill(&self, figures: &mut Figures) {
        let prompt_tokens = self.rise(Role::StepPromptTokens).unwrap_or(0.0);
        let steps = self.mean(Role::StepTokens, Role::Steps);
        figures.tokens_per_step = steps.map(|steps| Mean { sum: steps.sum + prompt_tokens, ..steps });
        figures.preemptions = self.rise(Role::Preemptions);
        figures.prefix_cache_hits = self.prefix_cache_hits();
        figures.queue_seconds = self.mean(Role::QueueSum, Role::QueueCount);
        figures.prefill_seconds = self.mean(Role::PrefillSum, Role::PrefillCount);
        figures.decode_seconds = self.mean(Role::DecodeSum, Role::DecodeCount);
    }
}

//! Whether the two sides did the same work. If not, a difference may say nothing about the setups.

use std::collections::BTreeMap;

use super::sample::Sample;
use crate::{
    ledger::summary::{Column, Names, Value},
    report::{Dimension, Group, Histogram, Note, grouping::OTHER, ratio, row::Row, text},
};

const MAX_VALUES: usize = 64;
/// The share of requests that would have to change for two mixes to be the same.
const MIX_DISTANCE: f64 = 0.1;
const SIZE_RATIO: f64 = 1.1;
const CONCURRENCY_RATIO: f64 = 1.25;
const WAIT_RATIO: f64 = 1.25;
const WAIT_DISTANCE_MS: f64 = 10.0;
const CACHED_SHARE_DISTANCE: f64 = 0.05;

/// How many requests had each value.
#[derive(Default)]
struct Mix(BTreeMap<String, u64>);

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: u64,
    count: u64,
}

#[derive(Default)]
pub(super) struct Work {
    /// Of token counts, not times.
    prompt_sizes: Histogram,
    prompt_size: Mean,
    answer_size: Mean,
    concurrency: Mean,
    /// What the times of attempts leave out.
    wait: Mean,
    output_limits: Mix,
    sampling: Mix,
    served_models: Mix,
    streaming: Mix,
}

impl Mix {
    fn add(&mut self, value: &str, count: u64) {
        let has_room = self.0.len() < MAX_VALUES;
        match self.0.get_mut(value) {
            Some(known) => *known += count,
            None => *self.0.entry(if has_room { value } else { OTHER }.to_owned()).or_default() += count,
        }
    }

    fn share(&self, value: &str) -> f64 {
        ratio(self.0.get(value).copied().unwrap_or(0), self.0.values().sum()).unwrap_or(0.0)
    }

    fn differs_from(&self, other: &Self) -> bool {
        let excess: f64 = self.0.keys().map(|value| (self.share(value) - other.share(value)).max(0.0)).sum();
        !other.0.is_empty() && excess > MIX_DISTANCE
    }

    fn describe(&self) -> String {
        let mut values: Vec<_> = self.0.iter().collect();
        values.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        match values[..] {
            [(only, _)] => only.clone(),
            _ => {
                let commonest =
                    values.iter().take(2).map(|(value, _)| format!("{value} ({})", text::percent(self.share(value))));
                commonest.chain((values.len() > 2).then(|| "others".to_owned())).collect::<Vec<_>>().join(", ")
            }
        }
    }
}

impl Mean {
    fn add(&mut self, sum: u64, count: u64) {
        *self = Self { sum: self.sum.saturating_add(sum), count: self.count + count };
    }

    fn value(self) -> Option<f64> {
        ratio(self.sum, self.count)
    }
}

impl Work {
    pub fn add(&mut self, names: &Names, row: &Row<'_>) {
        let text = |name| if let Value::One(text) = names.value(name) { Some(text) } else { None };
        let limit = row.request.max_tokens.map(|limit| limit.to_string());
        self.output_limits.add(limit.as_deref().unwrap_or("no limit"), 1);
        self.sampling.add(text(row.request.sampling).unwrap_or("the defaults"), 1);
        self.streaming.add(if row.request.streamed { "streamed" } else { "not streamed" }, 1);
        let Some(attempt) = row.attempts.last() else { return };
        self.concurrency.add(attempt.concurrency.into(), 1);
        if let Some(model) = text(row.name(Column::ServedModel)) {
            self.served_models.add(model, 1);
        }
        self.wait.add(row.waited, 1);
        if attempt.has_estimated_counts() {
            return;
        }
        if let Some(tokens) = attempt.input {
            self.prompt_sizes.add(tokens);
            self.prompt_size.add(tokens, 1);
        }
        if row.outcome.is_served(row.request.answered) {
            self.answer_size.add(attempt.output, 1);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.prompt_sizes.merge(&other.prompt_sizes);
        let means = [&mut self.prompt_size, &mut self.answer_size, &mut self.concurrency, &mut self.wait];
        for (own, added) in means.into_iter().zip([other.prompt_size, other.answer_size, other.concurrency, other.wait])
        {
            own.add(added.sum, added.count);
        }
        let mixes = [&mut self.output_limits, &mut self.sampling, &mut self.served_models, &mut self.streaming];
        for (own, added) in
            mixes.into_iter().zip([other.output_limits, other.sampling, other.served_models, other.streaming])
        {
            added.0.iter().for_each(|(value, &count)| own.add(value, count));
        }
    }
}

/// Nothing is said of the dimension that is being compared.
pub(super) fn differences(by: &Dimension, sides: [(&Sample, &Group); 2]) -> Vec<Note> {
    let (works, groups) = (sides.map(|(sample, _)| &sample.work), sides.map(|(_, group)| group));
    let mixes = |of: fn(&Work) -> &Mix| {
        let [a, b] = works.map(of);
        a.differs_from(b).then(|| format!("A had {}; B had {}", a.describe(), b.describe()))
    };
    let numbers = |[a, b]: [Option<f64>; 2], most: f64, unit: &str| {
        let (a, b) = a.zip(b).filter(|&(a, b)| a.max(b) > a.min(b) * most)?;
        Some(format!("{} against {}{unit}", text::number(a), text::number(b)))
    };
    let median_prompts = works.map(|work| work.prompt_sizes.percentile(50.0).map(|tokens| tokens.micros() as f64));
    let prompts = numbers(works.map(|work| work.prompt_size.value()), SIZE_RATIO, " tokens on average")
        .or_else(|| numbers(median_prompts, SIZE_RATIO, " tokens at the median"));
    let [a, b] = groups.map(|group| ratio(group.cached_input_tokens?, group.input_tokens));
    let cached = a.zip(b).filter(|(a, b)| (a - b).abs() > CACHED_SHARE_DISTANCE);
    let cached = cached.map(|(a, b)| format!("{} against {} of input tokens", text::percent(a), text::percent(b)));
    let waits = works.map(|work| work.wait.value().map(|micros| micros / 1e3));
    let waits = numbers(waits, WAIT_RATIO, " ms on average, which the times of attempts leave out")
        .filter(|_| waits[0].zip(waits[1]).is_some_and(|(a, b)| (a - b).abs() > WAIT_DISTANCE_MS));

    let found = [
        ("prompt_size", "prompt sizes", prompts),
        ("output_limit", "output limits", mixes(|work| &work.output_limits)),
        (
            "output_size",
            "answer lengths",
            numbers(works.map(|work| work.answer_size.value()), SIZE_RATIO, " tokens on average"),
        ),
        ("sampling", "sampling settings", mixes(|work| &work.sampling)),
        ("served_model", "served model", mixes(|work| &work.served_models)),
        ("streaming", "streaming", mixes(|work| &work.streaming)),
        (
            "concurrency",
            "concurrency",
            numbers(works.map(|work| work.concurrency.value()), CONCURRENCY_RATIO, " on average"),
        ),
        ("wait_before_dispatch", "waits before dispatch", waits),
        ("cached_share", "cached share", cached),
        ("tokens_per_event", "tokens per event", numbers(groups.map(|group| group.tokens_per_event), SIZE_RATIO, "")),
    ];
    let by = by.to_string();
    let found = found.into_iter().filter(|&(kind, ..)| kind != by);
    found.filter_map(|(kind, what, how)| Some(Note { kind, message: format!("Different {what}: {}.", how?) })).collect()
}

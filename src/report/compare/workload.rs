//! Checks whether the two sides did the same work. If they did not, a difference may say nothing about the setups.

use std::collections::BTreeMap;

use super::sample::Sample;
use crate::{
    ledger::summary::{Column, Names, Value},
    report::{Dimension, Group, Histogram, Note, grouping::OTHER, notes, ratio, row::Row, text},
};

const MAX_VALUES: usize = 64;
/// Two mixes differ if more than this share of requests would have to change to make them equal.
const MIX_DISTANCE: f64 = 0.1;
const SIZE_RATIO: f64 = 1.1;
const CONCURRENCY_RATIO: f64 = 1.25;
const WAIT_RATIO: f64 = 1.25;
const WAIT_DISTANCE_MS: f64 = 10.0;
const CACHED_SHARE_DISTANCE: f64 = 0.05;

/// Counts how many requests had each value.
#[derive(Default)]
struct Mix(BTreeMap<String, u64>);

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: u64,
    count: u64,
}

/// Describes the requests of one side: their sizes, settings and concurrency.
#[derive(Default)]
pub(super) struct Workload {
    /// This histogram holds token counts, not times.
    prompt_sizes: Histogram,
    prompt_size: Mean,
    answer_size: Mean,
    concurrency: Mean,
    /// The wait before dispatch, which is not included in the attempts' times.
    wait: Mean,
    output_limits: Mix,
    sampling: Mix,
    served_models: Mix,
    streaming: Mix,
    /// The rows that have no TTFT because they were not streamed.
    pub unstreamed: u64,
}

impl Mix {
    fn add(&mut self, value: &str) {
        let has_room = self.0.len() < MAX_VALUES;
        match self.0.get_mut(value) {
            Some(known) => *known += 1,
            None => *self.0.entry(if has_room { value } else { OTHER }.to_owned()).or_default() += 1,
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
        if let [(only, _)] = values[..] {
            return only.clone();
        }
        let mut listed: Vec<_> =
            values.iter().take(2).map(|(value, _)| format!("{value} ({})", text::percent(self.share(value)))).collect();
        if values.len() > 2 {
            listed.push("others".to_owned());
        }
        listed.join(", ")
    }
}

impl Mean {
    fn add(&mut self, value: u64) {
        self.sum = self.sum.saturating_add(value);
        self.count += 1;
    }

    fn value(self) -> Option<f64> {
        ratio(self.sum, self.count)
    }
}

impl Workload {
    pub fn add(&mut self, names: &Names, row: &Row<'_>) {
        let text = |name| if let Value::One(text) = names.value(name) { Some(text) } else { None };
        let limit = row.request.max_tokens.map(|limit| limit.to_string());
        self.output_limits.add(limit.as_deref().unwrap_or("no limit"));
        self.sampling.add(text(row.request.sampling).unwrap_or("the defaults"));
        self.streaming.add(if row.request.streamed { "streamed" } else { "not streamed" });
        self.unstreamed += u64::from(notes::is_unstreamed(names, row));
        let Some(attempt) = row.attempts.last() else { return };
        self.concurrency.add(attempt.concurrency.into());
        if let Some(model) = text(row.name(Column::ServedModel)) {
            self.served_models.add(model);
        }
        self.wait.add(row.waited);
        if attempt.has_estimated_counts() {
            return;
        }
        if let Some(tokens) = attempt.input {
            self.prompt_sizes.add(tokens);
            self.prompt_size.add(tokens);
        }
        if row.outcome.is_served(row.request.answered) {
            self.answer_size.add(attempt.output);
        }
    }
}

/// Returns a warning for each way in which the sides' workloads differ, except in the dimension that is compared.
pub(super) fn differences(by: &Dimension, sides: [(&Sample, &Group); 2]) -> Vec<Note> {
    let [a, b] = sides.map(|(sample, _)| &sample.workload);
    let groups = sides.map(|(_, group)| group);
    let answer_sizes = [a.answer_size.value(), b.answer_size.value()];
    let concurrency = [a.concurrency.value(), b.concurrency.value()];
    let tokens_per_event = groups.map(|group| group.tokens_per_event);
    let candidates = [
        ("prompt_size", "prompt sizes", prompt_difference([a, b])),
        ("output_limit", "output limits", mix_difference(&a.output_limits, &b.output_limits)),
        ("output_size", "answer lengths", number_difference(answer_sizes, SIZE_RATIO, " tokens on average")),
        ("sampling", "sampling settings", mix_difference(&a.sampling, &b.sampling)),
        ("served_model", "served model", mix_difference(&a.served_models, &b.served_models)),
        ("streaming", "streaming", mix_difference(&a.streaming, &b.streaming)),
        ("concurrency", "concurrency", number_difference(concurrency, CONCURRENCY_RATIO, " on average")),
        ("wait_before_dispatch", "waits before dispatch", wait_difference(a, b)),
        ("cached_share", "cached share", cached_share_difference(groups)),
        ("tokens_per_event", "tokens per event", number_difference(tokens_per_event, SIZE_RATIO, "")),
    ];

    let compared = by.to_string();
    let mut warnings = Vec::new();
    for (kind, subject, difference) in candidates {
        if kind != compared
            && let Some(difference) = difference
        {
            warnings.push(Note { kind, message: format!("Different {subject}: {difference}.") });
        }
    }
    warnings
}

fn mix_difference(a: &Mix, b: &Mix) -> Option<String> {
    if !a.differs_from(b) {
        return None;
    }
    Some(format!("A had {}; B had {}", a.describe(), b.describe()))
}

/// Describes two numbers if the larger is more than `max_ratio` times the smaller.
fn number_difference(numbers: [Option<f64>; 2], max_ratio: f64, unit: &str) -> Option<String> {
    let [Some(a), Some(b)] = numbers else { return None };
    if a.max(b) <= a.min(b) * max_ratio {
        return None;
    }
    Some(format!("A had {} and B had {}{unit}", text::number(a), text::number(b)))
}

fn prompt_difference(workloads: [&Workload; 2]) -> Option<String> {
    let means = workloads.map(|workload| workload.prompt_size.value());
    let medians = workloads.map(|workload| workload.prompt_sizes.percentile(50.0).map(|tokens| tokens.micros() as f64));
    number_difference(means, SIZE_RATIO, " tokens on average")
        .or_else(|| number_difference(medians, SIZE_RATIO, " tokens at the median"))
}

fn wait_difference(a: &Workload, b: &Workload) -> Option<String> {
    let a_ms = a.wait.value()? / 1e3;
    let b_ms = b.wait.value()? / 1e3;
    if (a_ms - b_ms).abs() <= WAIT_DISTANCE_MS {
        return None;
    }
    number_difference(
        [Some(a_ms), Some(b_ms)],
        WAIT_RATIO,
        " ms on average, which is not included in the attempts' times",
    )
}

fn cached_share_difference([a, b]: [&Group; 2]) -> Option<String> {
    let a_share = ratio(a.cached_input_tokens?, a.input_tokens)?;
    let b_share = ratio(b.cached_input_tokens?, b.input_tokens)?;
    if (a_share - b_share).abs() <= CACHED_SHARE_DISTANCE {
        return None;
    }
    Some(format!("{} of A's input tokens and {} of B's", text::percent(a_share), text::percent(b_share)))
}

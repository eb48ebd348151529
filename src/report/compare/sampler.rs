//! Assigns a window's tasks and requests to the two sides, and counts the requests that belong to neither.

use std::ops::Range;

use super::{ComparisonSpec, WARMUP_LABEL, is_warmup, sample::Sample};
use crate::{
    config::Config,
    ledger::summary::{Column, Memo, Name, Names, RequestSummary, TaskSummary, Value},
    record::{Outcome, Usd},
    report::{
        Dimension, NONE, classifier::Classifier, get_or_grow, grouping::Grouping, idle::IdleInterval,
        mixed::MixedDetector, row::Row, task_outcomes::TagMap,
    },
};

/// Owns a `Sample` for each group of the comparison's query. It does no I/O: the caller reads the ledger and feeds it
/// in this order:
///
/// 1. `add_task` for every task.
/// 2. `scan_for_warmup` for every request that arrived in `warmup_scan_range`, if there is one.
/// 3. `add_deferred_tasks`.
/// 4. `add_request` for every request of the window.
/// 5. `finish`.
pub(super) struct Sampler<'a> {
    spec: &'a ComparisonSpec,
    classifier: Classifier<'a>,
    /// There is one for each combination of side and warm-up label, by group number.
    samples: Vec<Sample>,
    mixed_warmup_detector: MixedDetector,
    warmup_labels: Memo<bool>,
    /// Tasks whose requests differ in the warm-up label, with their groups. A task's summary says only that the label
    /// is mixed, so its requests must be read to see if one of them was `true`.
    deferred_tasks: Vec<(usize, TaskSummary)>,
    has_warmup: TagMap<bool>,
    /// The query's dimensions that get their value only from an attempt or its response.
    attempt_columns: Vec<Column>,
    /// The same filter as the classifier's, except that it also accepts `(none)` in `attempt_columns`.
    relaxed_grouping: Grouping,
    unattributed: Unattributed,
}

/// Requests that were not served, and so lack the value that would put them on a side.
#[derive(Clone, Copy, Default)]
pub(super) struct Unattributed {
    pub requests: u64,
    pub cost: Usd,
}

pub(super) struct Samples {
    pub sides: [Sample; 2],
    pub unattributed: Unattributed,
    /// For each task whose requests differ in the warm-up label, this is true if the task was left out.
    pub has_warmup: TagMap<bool>,
}

impl<'a> Sampler<'a> {
    pub fn new(config: &'a Config, spec: &'a ComparisonSpec, has_idle_cost: bool) -> Self {
        let mut query = spec.query();
        let mut classifier = Classifier::new(config, &query, has_idle_cost);
        // A mixed warm-up label must not make a task `(mixed)`, so only the filter's dimensions count here.
        classifier.mixed_detector = MixedDetector::new(query.filter.dimensions(), query.zone());
        let mut attempt_columns = Vec::new();
        for condition in &mut query.filter.conditions {
            if let Dimension::Column(column) = condition.dimension
                && column.among_attempts().is_some()
            {
                attempt_columns.push(column);
                condition.also_allow(NONE);
            }
        }
        Self {
            spec,
            classifier,
            samples: Vec::new(),
            mixed_warmup_detector: MixedDetector::new([&Dimension::Label(WARMUP_LABEL.to_owned())], query.zone()),
            warmup_labels: Memo::default(),
            deferred_tasks: Vec::new(),
            has_warmup: TagMap::default(),
            attempt_columns,
            relaxed_grouping: Grouping::new(&query),
            unattributed: Unattributed::default(),
        }
    }

    pub fn add_task(&mut self, names: &Names, task: &TaskSummary) {
        let Some(group) = self.classifier.classify_task(names, task) else { return };
        if self.mixed_warmup_detector.is_mixed(names, task) {
            self.has_warmup.insert(task.tag, false);
            self.deferred_tasks.push((group, task.clone()));
        } else {
            get_or_grow(&mut self.samples, group).add_task(task);
        }
    }

    /// Returns the arrival times of the requests that `scan_for_warmup` must see. They may start before the window.
    pub fn warmup_scan_range(&self) -> Option<Range<i64>> {
        let start = self.deferred_tasks.iter().map(|(_, task)| task.started_at()).min()?;
        Some(start..self.spec.window.micros().end)
    }

    pub fn scan_for_warmup(&mut self, names: &Names, request: &RequestSummary) {
        if self.is_warmup(names, request) {
            self.has_warmup.entry(request.task_tag).and_modify(|has_warmup| *has_warmup = true);
        }
    }

    pub fn add_deferred_tasks(&mut self) {
        for (group, task) in self.deferred_tasks.drain(..) {
            let sample = get_or_grow(&mut self.samples, group);
            if self.has_warmup[&task.tag] {
                sample.warmup_tasks += 1;
            } else {
                sample.add_task(&task);
            }
        }
    }

    fn is_warmup(&mut self, names: &Names, request: &RequestSummary) -> bool {
        self.warmup_labels.get(
            names,
            request.labels,
            || matches!(names.label(request.labels, WARMUP_LABEL), Value::One(label) if is_warmup(label)),
        )
    }

    pub fn add_request(&mut self, names: &Names, request: &RequestSummary, gaps: &[u8]) {
        let is_measured = !self.is_warmup(names, request);
        let bears_idle_cost = is_measured && self.has_warmup.get(&request.task_tag) != Some(&true);
        let lacks_value = |row: &Row<'_>, column: Column| {
            let has_failed = if column.comes_with_answer() {
                !row.outcome.is_served(request.answered)
            } else {
                // Before dispatch only a full queue is a backend's fault. A bad key or a client that left is not.
                row.outcome == Outcome::Overloaded
            };
            has_failed && row.name(column) == Name::MISSING
        };
        self.classifier.classify_request(names, request, gaps, bears_idle_cost, |row, group, task_outcome| {
            if let Some(group) = group {
                get_or_grow(&mut self.samples, group).add(names, row, task_outcome);
            }
            let lacks_side = is_measured && self.attempt_columns.iter().any(|&column| lacks_value(row, column));
            if lacks_side && self.relaxed_grouping.of_row(names, row).is_some() {
                self.unattributed.requests += 1;
                self.unattributed.cost += row.cost().unwrap_or_default();
            }
        });
    }

    pub fn finish(mut self, idle: &[IdleInterval]) -> Samples {
        for (group, part) in self.classifier.idle.allocate(idle, &mut self.classifier.grouping) {
            get_or_grow(&mut self.samples, group).not_resampled.idle.merge(&part);
        }
        let mut sides = <[Sample; 2]>::default();
        for (group, sample) in self.samples.into_iter().enumerate() {
            let key = self.classifier.grouping.key(group);
            let Some(side) = self.spec.values.iter().position(|value| *value == key[0].1) else { continue };
            if key.last().is_some_and(|(_, label)| is_warmup(label)) {
                sides[side].leave_out(&sample);
            } else {
                sides[side].merge(sample);
            }
        }
        Samples { sides, unattributed: self.unattributed, has_warmup: self.has_warmup }
    }
}

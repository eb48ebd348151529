//! Assigns a window's tasks and requests to the two sides, and counts the requests that belong to neither.

use std::ops::Range;

use smallvec::SmallVec;

use super::{ComparisonSpec, prompts::PromptCensus, sample::Sample};
use crate::{
    config::Config,
    ledger::summary::{Column, Name, Names, RequestSummary, TaskSummary},
    record::{Outcome, Usd},
    report::{
        Dimension, NONE,
        classifier::Classifier,
        get_or_grow,
        grouping::Grouping,
        idle::IdleInterval,
        mixed::MixedDetector,
        row::Row,
        task_outcomes::{TagMap, TaskOutcome},
        warmup,
    },
};

/// Owns the `Sample` of each side. It does no I/O: the caller reads the ledger and feeds it in this order:
///
/// 1. `add_task` for every task.
/// 2. `scan_for_warmup` for every request that arrived in `warmup_scan_range`, if there is one.
/// 3. `add_deferred_tasks`.
/// 4. `add_request` for every request of the window.
/// 5. `finish`.
pub(super) struct Sampler<'a> {
    spec: &'a ComparisonSpec,
    classifier: Classifier<'a>,
    sides: [Sample; 2],
    /// The place of each group of the comparison's query, by group number.
    places: Vec<Option<Place>>,
    units: Units<'a>,
    mixed_warmup_detector: MixedDetector,
    /// Tasks whose requests differ in the warm-up label, with their sides. A task's summary says only that the label
    /// is mixed, so its requests must be read to see if one of them was `true`.
    deferred_tasks: Vec<(usize, TaskSummary)>,
    has_warmup: TagMap<bool>,
    /// The query's dimensions that get their value only from an attempt or its response.
    attempt_columns: Vec<Column>,
    /// The same filter as the classifier's, except that it also accepts `(none)` in `attempt_columns`.
    relaxed_grouping: Grouping,
    unattributed: Unattributed,
}

/// There is a group for each combination of side and warm-up label.
#[derive(Clone, Copy)]
enum Place {
    Side(usize),
    WarmupOf(usize),
    /// The group holds what did not fit among the others.
    Neither,
}

/// How tasks and their requests get their units.
enum Units<'a> {
    /// Each gets the next one. Meanwhile the census finds out whether the prompts call for another pass.
    InTurn(PromptCensus),
    /// Each gets that of its prompt, as `Plan::units` has it.
    ByPrompt(&'a [TagMap<usize>; 2]),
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
    /// This is empty if the units were given.
    pub census: PromptCensus,
}

impl<'a> Sampler<'a> {
    pub fn new(
        config: &'a Config,
        spec: &'a ComparisonSpec,
        has_idle_cost: bool,
        units: Option<&'a [TagMap<usize>; 2]>,
    ) -> Self {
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
            sides: Default::default(),
            places: Vec::new(),
            units: units.map_or_else(|| Units::InTurn(PromptCensus::default()), Units::ByPrompt),
            mixed_warmup_detector: MixedDetector::new([&warmup::dimension()], query.zone()),
            deferred_tasks: Vec::new(),
            has_warmup: TagMap::default(),
            attempt_columns,
            relaxed_grouping: Grouping::new(&query),
            unattributed: Unattributed::default(),
        }
    }

    pub fn add_task(&mut self, names: &Names, task: &TaskSummary) {
        let Some(group) = self.classifier.classify_task(names, task) else { return };
        match self.place_of(group) {
            Place::Side(side) if self.mixed_warmup_detector.is_mixed(names, task) => {
                self.has_warmup.insert(task.tag, false);
                self.deferred_tasks.push((side, task.clone()));
            }
            Place::Side(side) => self.add_task_to(side, task),
            Place::WarmupOf(side) => self.sides[side].warmup_tasks += 1,
            Place::Neither => {}
        }
    }

    fn add_task_to(&mut self, side: usize, task: &TaskSummary) {
        match &mut self.units {
            Units::InTurn(census) => {
                census.add_task(side, task);
                self.sides[side].add_task(task, None);
            }
            Units::ByPrompt(units) => {
                if let Some(&unit) = units[side].get(&task.tag) {
                    self.sides[side].add_task(task, Some(unit));
                }
            }
        }
    }

    fn place_of(&mut self, group: usize) -> Place {
        *get_or_grow(&mut self.places, group).get_or_insert_with(|| {
            let key = self.classifier.grouping.key(group);
            let Some(side) = self.spec.values.iter().position(|value| *value == key[0].1) else {
                return Place::Neither;
            };
            let is_warmup = key.last().is_some_and(|(_, label)| warmup::is_warmup(label));
            if is_warmup { Place::WarmupOf(side) } else { Place::Side(side) }
        })
    }

    /// Returns the arrival times of the requests that `scan_for_warmup` must see. They may start before the window.
    pub fn warmup_scan_range(&self) -> Option<Range<i64>> {
        let start = self.deferred_tasks.iter().map(|(_, task)| task.started_at()).min()?;
        Some(start..self.spec.window.micros().end)
    }

    pub fn scan_for_warmup(&mut self, names: &Names, request: &RequestSummary) {
        if self.classifier.warmup.is_warmup(names, request) {
            self.has_warmup.entry(request.task_tag).and_modify(|has_warmup| *has_warmup = true);
        }
    }

    pub fn add_deferred_tasks(&mut self) {
        for (side, task) in std::mem::take(&mut self.deferred_tasks) {
            if self.has_warmup[&task.tag] {
                self.sides[side].warmup_tasks += 1;
            } else {
                self.add_task_to(side, &task);
            }
        }
    }

    pub fn add_request(&mut self, names: &Names, request: &RequestSummary, gaps: &[u8]) {
        let is_measured = !self.classifier.warmup.is_warmup(names, request);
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
        let mut placed = SmallVec::<[_; 2]>::new();
        self.classifier.classify_request(names, request, gaps, bears_idle_cost, |row, group, task_outcome| {
            placed.extend(group.map(|group| (*row, group, task_outcome)));
            let lacks_side = is_measured && self.attempt_columns.iter().any(|&column| lacks_value(row, column));
            if lacks_side && self.relaxed_grouping.of_row(names, row).is_some() {
                self.unattributed.requests += 1;
                self.unattributed.cost += row.cost().unwrap_or_default();
            }
        });
        for (row, group, task_outcome) in &placed {
            match self.place_of(*group) {
                Place::Side(side) => self.add_row_to(side, names, row, *task_outcome),
                Place::WarmupOf(side) => self.sides[side].warmup_requests += 1,
                Place::Neither => {}
            }
        }
    }

    fn add_row_to(&mut self, side: usize, names: &Names, row: &Row<'_>, task_outcome: TaskOutcome) {
        match &mut self.units {
            Units::InTurn(census) => {
                census.add_request(side, row.request);
                self.sides[side].add(names, row, task_outcome, None);
            }
            Units::ByPrompt(units) => {
                if let Some(&unit) = units[side].get(&row.request.task_tag) {
                    self.sides[side].add(names, row, task_outcome, Some(unit));
                }
            }
        }
    }

    pub fn finish(mut self, idle: &[IdleInterval]) -> Samples {
        for (group, part) in self.classifier.idle.allocate(idle, &mut self.classifier.grouping) {
            if let Place::Side(side) = self.place_of(group) {
                self.sides[side].not_resampled.idle.merge(&part);
            }
        }
        let census = match self.units {
            Units::InTurn(census) => census,
            Units::ByPrompt(_) => PromptCensus::default(),
        };
        Samples { sides: self.sides, unattributed: self.unattributed, has_warmup: self.has_warmup, census }
    }
}

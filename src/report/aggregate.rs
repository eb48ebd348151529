//! Computes a scorecard's figures in one pass over the summaries of a window.

use std::collections::BTreeSet;

use super::{
    Extras, Group, LoadCurve, Series, classifier::Classifier, get_or_grow, group_aggregate::GroupAggregate,
    idle::IdleInterval, load::LoadAggregate, mixed::MixedTasks, notes::NoteTotals, ranking::TopAggregate,
    rollup::Unresolved, row::Row, series::SeriesAggregate, task_outcomes::TaskOutcome,
};
use crate::{
    config::Slo,
    ledger::summary::{Memo, Names, RequestSummary, TaskSummary},
    record::Usd,
};

const MAX_LABEL_NAMES: usize = 100;

/// Owns every running total of one scorecard, or of one rollup. It does no I/O: the caller reads the ledger and feeds it
/// in this order:
///
/// 1. `add_task` for every task.
/// 2. `add_request` for every request, in order of arrival, and `merge_part` for the rollups that stand for others.
/// 3. `finish` for a scorecard, or `into_rollup`.
///
/// A scorecard needs only one total of some kinds, such as the top lists. Those are kept by *cell*: a scorecard has
/// only cell 0, and a rollup has a cell for each group, so that a later report can filter them.
pub(super) struct Aggregator<'a> {
    pub classifier: Classifier<'a>,
    /// The index is the group number that the classifier returns.
    pub groups: Vec<GroupAggregate>,
    pub mixed: MixedTasks,
    /// The index is the cell.
    pub note_totals: Vec<NoteTotals>,
    /// When the time series ends, or `None` if no series was asked for.
    pub series_until: Option<i64>,
    /// When the first idle cost arose. The series starts no later than this, so that it has all of that cost.
    pub idle_since: Option<i64>,
    /// Unless it is set beforehand, the first matching request creates it, so that it starts at that arrival.
    pub series: Option<SeriesAggregate>,
    top_limit: usize,
    /// The index is the cell.
    top: Vec<TopAggregate>,
    pub load: Option<LoadAggregate>,
    /// It is `None` for a scorecard.
    pub unresolved: Option<Unresolved>,
    label_names: BTreeSet<String>,
    seen_labels: Memo<()>,
}

/// The result of a finished `Aggregator`.
pub(super) struct Aggregates {
    pub groups: Vec<Group>,
    pub total: Group,
    /// True if there were too many groups, so that some were merged into `(other)`.
    pub has_overflowed: bool,
    pub mixed: MixedTasks,
    pub note_totals: NoteTotals,
    pub load: Vec<LoadCurve>,
    pub series: Series,
    pub top: Option<TopAggregate>,
    pub label_names: BTreeSet<String>,
}

impl<'a> Aggregator<'a> {
    /// `now` is in microseconds since 1970.
    pub fn new(classifier: Classifier<'a>, extras: Extras, now: i64) -> Self {
        Self {
            series_until: if extras.series { Some(classifier.until.min(now)) } else { None },
            classifier,
            groups: Vec::new(),
            mixed: MixedTasks::default(),
            note_totals: Vec::new(),
            idle_since: None,
            series: None,
            top_limit: extras.top,
            top: Vec::new(),
            load: if extras.load { Some(LoadAggregate::default()) } else { None },
            unresolved: None,
            label_names: BTreeSet::new(),
            seen_labels: Memo::default(),
        }
    }

    /// Call this before adding requests. No idle cost of the window arose before `since`.
    pub fn start_series_with_idle(&mut self, idle: &[IdleInterval], since: i64) {
        let starts = idle.iter().filter(|interval| interval.cost > Usd::ZERO).map(|interval| interval.during.start);
        self.idle_since = starts.min().map(|start| start.max(since));
    }

    pub fn note_label_names<'n>(&mut self, names: impl IntoIterator<Item = &'n str>) {
        add_label_names(&mut self.label_names, names);
    }

    pub fn cell_of(&self, group: usize) -> usize {
        if self.unresolved.is_some() { group } else { 0 }
    }

    /// Returns `None` if no top lists were asked for.
    pub fn top_of(&mut self, cell: usize) -> Option<&mut TopAggregate> {
        top_of(&mut self.top, self.top_limit, cell)
    }

    pub fn add_task(&mut self, names: &Names, task: &TaskSummary) {
        if self.unresolved.as_mut().is_some_and(|unresolved| unresolved.keep_if_crossing(names, task)) {
            return self.classifier.task_outcomes.defer(task);
        }
        let Some(group) = self.classifier.classify_task(names, task) else { return };
        get_or_grow(&mut self.groups, group).tasks.add(task);
        if let Some(top) = self.top_of(self.cell_of(group)) {
            top.add_task(task);
        }
    }

    pub fn add_request(&mut self, names: &Names, request: &RequestSummary, gaps: &[u8]) {
        self.seen_labels.get(names, request.labels, || {
            add_label_names(&mut self.label_names, names.labels(request.labels).iter().map(|&(name, _)| name));
        });
        let slo = self.classifier.slo_of(names, request);
        let groups_are_backends = self.classifier.groups_are_backends;
        self.classifier.classify_request(names, request, gaps, true, |row, group, task_outcome| {
            let cell = if self.unresolved.is_some() { group } else { group.map(|_| 0) };
            // Load curves need every attempt, because one that the filter excludes still loads its backend.
            if let Some(load) = &mut self.load {
                if row.is_whole {
                    add_attempts(load, names, request, gaps, slo, cell);
                } else {
                    load.add(names, row, slo, cell);
                }
            }

            let Some((group, cell)) = group.zip(cell) else { return };
            get_or_grow(&mut self.groups, group).add(row, task_outcome.is_failed);
            get_or_grow(&mut self.note_totals, cell).add(names, row);
            note_if_mixed(&mut self.mixed, &mut self.unresolved, request.task_tag, group, task_outcome);
            if let Some(unresolved) = self.unresolved.as_mut().filter(|_| task_outcome.is_deferred) {
                unresolved.add_row(names, row, group);
            }
            if let Some(until) = self.series_until {
                let first = request.arrived_at.min(self.idle_since.unwrap_or(i64::MAX));
                let new = || SeriesAggregate::new(first, until, SeriesAggregate::step_for(first, until));
                let series = self.series.get_or_insert_with(new);
                series.add(row, task_outcome.is_failed);
                if groups_are_backends {
                    series.of_group(group).add(row, task_outcome.is_failed);
                }
            }
            if let Some(top) = top_of(&mut self.top, self.top_limit, cell) {
                top.add(row);
            }
        });
    }

    /// Adds a request that is counted elsewhere, for the load that it puts on its backends.
    pub fn add_neighbour(&mut self, names: &Names, request: &RequestSummary, gaps: &[u8]) {
        let slo = self.classifier.slo_of(names, request);
        if let Some(load) = &mut self.load {
            add_attempts(load, names, request, gaps, slo, None);
        }
    }

    pub fn finish(mut self, idle: &[IdleInterval]) -> Aggregates {
        if let Some((first, until)) = self.idle_since.zip(self.series_until) {
            self.series
                .get_or_insert_with(|| SeriesAggregate::new(first, until, SeriesAggregate::step_for(first, until)));
        }
        self.allocate_idle_cost(idle);

        let grouping = &self.classifier.grouping;
        self.groups.resize_with(grouping.count(), GroupAggregate::default);
        let mut total = GroupAggregate::default();
        for aggregate in &self.groups {
            total.merge(aggregate);
        }
        let overall_p99 = total.p99();

        let mut groups = Vec::with_capacity(self.groups.len());
        for (group, aggregate) in self.groups.into_iter().enumerate() {
            groups.push(aggregate.finish(grouping.key(group), overall_p99));
        }
        groups.sort_by(|one, other| sort_key(one).cmp(sort_key(other)));
        Aggregates {
            groups,
            total: total.finish(Vec::new(), overall_p99),
            has_overflowed: grouping.has_overflowed(),
            mixed: self.mixed,
            note_totals: self.note_totals.pop().unwrap_or_default(),
            load: self.load.map(LoadAggregate::finish).unwrap_or_default(),
            series: self
                .series
                .map(|series| series.finish(|group| grouping.values(group).concat()))
                .unwrap_or_default(),
            top: self.top.pop(),
            label_names: self.label_names,
        }
    }

    fn allocate_idle_cost(&mut self, intervals: &[IdleInterval]) {
        let Classifier { grouping, idle: allocator, .. } = &mut self.classifier;
        for (group, share) in allocator.allocate(intervals, grouping) {
            get_or_grow(&mut self.groups, group).idle.merge(&share);
        }
        if let Some(series) = &mut self.series {
            for interval in intervals {
                series.add_idle(&interval.during, allocator.matching_cost(interval));
            }
        }
    }
}

fn add_label_names<'n>(known: &mut BTreeSet<String>, names: impl IntoIterator<Item = &'n str>) {
    for name in names {
        if known.len() < MAX_LABEL_NAMES && !known.contains(name) {
            known.insert(name.to_owned());
        }
    }
}

fn top_of(cells: &mut Vec<TopAggregate>, limit: usize, cell: usize) -> Option<&mut TopAggregate> {
    if limit > 0 && cell >= cells.len() {
        cells.resize_with(cell + 1, || TopAggregate::new(limit));
    }
    cells.get_mut(cell)
}

fn add_attempts(
    load: &mut LoadAggregate,
    names: &Names,
    request: &RequestSummary,
    gaps: &[u8],
    slo: Option<&Slo>,
    cell: Option<usize>,
) {
    for index in 0..request.attempts.len() {
        load.add(names, &Row::attempt(request, index, gaps, None), slo, cell);
    }
}

/// Notes that `group` has a row of a task, if that task is mixed.
#[inline]
pub(super) fn note_if_mixed(
    mixed: &mut MixedTasks,
    unresolved: &mut Option<Unresolved>,
    task_tag: u64,
    group: usize,
    outcome: TaskOutcome,
) {
    if !outcome.is_mixed {
        return;
    }
    match unresolved {
        Some(unresolved) => unresolved.add_mixed_row(task_tag, group, outcome),
        None => mixed.add(task_tag, outcome.is_failed),
    }
}

fn sort_key(group: &Group) -> impl Iterator<Item = impl Ord> {
    group.key.iter().map(|(dimension, value)| dimension.sort_key(value))
}

//! Computes a scorecard's figures in one pass over the summaries of a window.

use super::{
    Extras, Group, LoadCurve, Series, classifier::Classifier, get_or_grow, group_aggregate::GroupAggregate,
    idle::IdleInterval, load::LoadAggregate, mixed::MixedTasks, price_notes::PriceNotes, row::Row,
    series::SeriesAggregate, top::TopAggregate, unparsed::UnparsedTraffic,
};
use crate::ledger::summary::{Names, RequestSummary, TaskSummary};

/// Owns every running total of one scorecard. It does no I/O: the caller reads the ledger and feeds it in this order:
///
/// 1. `add_task` for every task.
/// 2. `add_request` for every request, in order of arrival.
/// 3. `finish`.
pub(super) struct Aggregator<'a> {
    classifier: Classifier<'a>,
    /// The index is the group number that the classifier returns.
    groups: Vec<GroupAggregate>,
    mixed: MixedTasks,
    unparsed: UnparsedTraffic,
    prices: PriceNotes,
    /// When the time series ends, or `None` if no series was asked for.
    series_until: Option<i64>,
    /// The first matching request creates it, because the series starts at that request's arrival.
    series: Option<SeriesAggregate>,
    top: Option<TopAggregate>,
    load: Option<LoadAggregate>,
}

/// The result of a finished `Aggregator`.
pub(super) struct Aggregates {
    pub groups: Vec<Group>,
    pub total: Group,
    /// True if there were too many groups, so that some were merged into `(other)`.
    pub has_overflowed: bool,
    pub mixed: MixedTasks,
    pub unparsed: UnparsedTraffic,
    pub prices: PriceNotes,
    pub load: Vec<LoadCurve>,
    pub series: Series,
    /// It holds only ledger keys. `TopAggregate::fetch` reads the records.
    pub top: Option<TopAggregate>,
}

impl<'a> Aggregator<'a> {
    /// `now` is in microseconds since 1970.
    pub fn new(classifier: Classifier<'a>, extras: Extras, now: i64) -> Self {
        Self {
            series_until: if extras.series { Some(classifier.until.min(now)) } else { None },
            classifier,
            groups: Vec::new(),
            mixed: MixedTasks::default(),
            unparsed: UnparsedTraffic::default(),
            prices: PriceNotes::default(),
            series: None,
            top: if extras.top > 0 { Some(TopAggregate::new(extras.top)) } else { None },
            load: if extras.load { Some(LoadAggregate::default()) } else { None },
        }
    }

    pub fn add_task(&mut self, names: &Names, task: &TaskSummary) {
        let Some(group) = self.classifier.classify_task(names, task) else { return };
        get_or_grow(&mut self.groups, group).tasks.add(task);
        if let Some(top) = &mut self.top {
            top.add_task(task);
        }
    }

    pub fn add_request(&mut self, names: &Names, request: &RequestSummary, gaps: &[u8]) {
        let slo = self.classifier.slo_of(names, request);
        self.classifier.classify_request(names, request, gaps, true, |row, group, task_outcome| {
            // Load curves need every attempt, because one that the filter excludes still loads its backend.
            if let Some(load) = &mut self.load {
                if row.is_whole {
                    for index in 0..row.attempts.len() {
                        load.add(names, &Row::attempt(request, index, gaps, None), slo, group.is_some());
                    }
                } else {
                    load.add(names, row, slo, group.is_some());
                }
            }

            let Some(group) = group else { return };
            get_or_grow(&mut self.groups, group).add(row, task_outcome.is_failed);
            self.unparsed.add(names, row);
            self.prices.add(row);
            if task_outcome.is_mixed {
                self.mixed.add(request.task_tag, task_outcome.is_failed);
            }
            if let Some(until) = self.series_until {
                let series = self.series.get_or_insert_with(|| SeriesAggregate::new(request.arrived_at, until));
                series.add(row, task_outcome.is_failed);
            }
            if let Some(top) = &mut self.top {
                top.add(row);
            }
        });
    }

    pub fn finish(mut self, idle: &[IdleInterval]) -> Aggregates {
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
            unparsed: self.unparsed,
            prices: self.prices,
            load: self.load.map(LoadAggregate::finish).unwrap_or_default(),
            series: self.series.map(SeriesAggregate::finish).unwrap_or_default(),
            top: self.top,
        }
    }

    fn allocate_idle_cost(&mut self, intervals: &[IdleInterval]) {
        let Classifier { grouping, idle: allocator, .. } = &mut self.classifier;
        for (group, share) in allocator.allocate(intervals, grouping) {
            get_or_grow(&mut self.groups, group).idle.merge(&share);
        }
        if let Some(series) = &mut self.series {
            for interval in intervals {
                series.add_idle(&interval.during, allocator.matching_cost(interval, grouping));
            }
        }
    }
}

fn sort_key(group: &Group) -> impl Iterator<Item = impl Ord> {
    group.key.iter().map(|(dimension, value)| dimension.sort_key(value))
}

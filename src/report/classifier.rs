//! Applies a query's filter and grouping to tasks and requests.

use super::{
    Dimension, Query,
    grouping::Grouping,
    idle::IdleAllocator,
    mixed::MixedDetector,
    row::Row,
    task_outcomes::{IdleCostOwner, TaskOutcome, TaskOutcomes},
    warmup::WarmupDetector,
};
use crate::{
    config::{Config, Slo},
    ledger::summary::{Column, Memo, Names, RequestSummary, TaskSummary, Value},
};

/// Decides which group each task and each row belongs to. Scorecards and comparisons share it, and each keeps its own
/// totals.
///
/// It owns the list of groups, the outcome of each task, and the weights by which idle cost is allocated. Call it in
/// this order:
///
/// 1. `classify_task` for every task, because a request's waste and idle cost depend on its task's outcome.
/// 2. `classify_request` for every request.
/// 3. `idle.allocate`, once all the weights are known.
pub(super) struct Classifier<'a> {
    config: &'a Config,
    /// The end of the window, in microseconds since 1970.
    pub until: i64,
    counts_attempts: bool,
    /// True if each group is a backend. There are few of those, so each can have a time series.
    pub groups_are_backends: bool,
    slo_by_model: Memo<Option<&'a Slo>>,
    pub task_outcomes: TaskOutcomes,
    pub grouping: Grouping,
    pub mixed_detector: MixedDetector,
    pub idle: IdleAllocator,
    pub warmup: WarmupDetector,
}

impl<'a> Classifier<'a> {
    pub fn new(config: &'a Config, query: &Query, has_idle_cost: bool) -> Self {
        Self {
            config,
            until: query.window.micros().end,
            counts_attempts: query.counts_attempts(),
            groups_are_backends: query.by == [Dimension::BACKEND],
            slo_by_model: Memo::default(),
            task_outcomes: TaskOutcomes::new(has_idle_cost),
            grouping: Grouping::new(query),
            mixed_detector: MixedDetector::new(query.dimensions(), query.zone()),
            idle: IdleAllocator::new(query),
            warmup: WarmupDetector::default(),
        }
    }

    /// Records the task's outcome, and returns its group unless the filter or the window excludes it.
    #[inline]
    pub fn classify_task(&mut self, names: &Names, task: &TaskSummary) -> Option<usize> {
        // A task that ends after the window is in no group, but its verdict still decides if its requests were waste.
        if task.ended_at >= self.until {
            self.task_outcomes.add(task, false, IdleCostOwner::AttemptGroup);
            return None;
        }
        let group = self.grouping.of_task(names, task);
        let is_mixed = self.mixed_detector.is_mixed(names, task);
        let idle_cost_owner = if is_mixed || self.mixed_detector.may_span_groups(task) {
            IdleCostOwner::TaskGroup(group.map(|group| group as u32))
        } else {
            IdleCostOwner::AttemptGroup
        };
        self.task_outcomes.add(task, is_mixed, idle_cost_owner);
        group
    }

    /// Calls `visit` for each row of the request, with the row's group and its task's outcome. The group is `None` if
    /// the filter excludes the row.
    ///
    /// `bears_idle_cost` is false for warm-up traffic, whose share of an hourly price counts as idle cost instead.
    #[inline]
    pub fn classify_request<'r>(
        &mut self,
        names: &Names,
        request: &'r RequestSummary,
        gaps: &'r [u8],
        bears_idle_cost: bool,
        mut visit: impl FnMut(&Row<'r>, Option<usize>, TaskOutcome),
    ) where
        'a: 'r,
    {
        let slo = self.slo_of(names, request);
        let task_outcome = self.task_outcomes.get(request.task_tag);
        // A request that the proxy refused has no attempt. It gets one whole row, so that it is still counted.
        let splits_into_attempts = self.counts_attempts && !request.attempts.is_empty();
        let row_count = if splits_into_attempts { request.attempts.len() } else { 1 };
        for index in 0..row_count {
            let row = if splits_into_attempts {
                Row::attempt(request, index, gaps, slo)
            } else {
                Row::whole(request, gaps, slo)
            };
            let group = self.grouping.of_row(names, &row);
            if !bears_idle_cost {
                self.idle.count_as_idle(names, &row);
            } else if !task_outcome.is_deferred {
                self.idle.add(names, &row, group, task_outcome);
            }
            visit(&row, group, task_outcome);
        }
    }

    #[inline]
    pub fn slo_of(&mut self, names: &Names, request: &RequestSummary) -> Option<&'a Slo> {
        let model = request.columns[Column::Model as usize];
        self.slo_by_model.get(names, model, || match names.value(model) {
            Value::One(model) => self.config.slo_for(Some(model)),
            _ => self.config.slo_for(None),
        })
    }
}

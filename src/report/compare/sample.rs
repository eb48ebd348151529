//! The requests and tasks of one side, kept in separate units so that the bootstrap can resample them.

use super::workload::Workload;
use crate::{
    ledger::summary::{Names, TaskSummary},
    record::Verdict,
    report::{Histogram, group_aggregate::GroupAggregate, mixed::MixedTasks, row::Row, task_outcomes::TaskOutcome},
};

/// Up to this many, each request, task or prompt is a unit of its own. Any more share their units, which gives
/// intervals of the same width in bounded memory.
pub(super) const MAX_UNITS: usize = 256;

/// Owns the units of one side, and the description of its workload. `Sampler` fills it with `add` and `add_task`. After
/// that, `measures` resamples the units, and `total` merges them for the side's `Group`.
pub(super) struct Sample {
    pub requests: Vec<GroupAggregate>,
    pub tasks: Vec<GroupAggregate>,
    /// The total times of served requests only, so that failing fast does not count as being fast.
    pub served_times: Vec<Histogram>,
    /// The durations of successful tasks only, for the same reason.
    pub success_times: Vec<Histogram>,
    /// Idle cost and open tasks, which are not resampled.
    pub not_resampled: GroupAggregate,
    pub workload: Workload,
    pub mixed: MixedTasks,
    pub warmup_requests: u64,
    pub warmup_tasks: u64,
    random: fastrand::Rng,
}

impl Default for Sample {
    fn default() -> Self {
        Self {
            requests: Vec::new(),
            tasks: Vec::new(),
            served_times: Vec::new(),
            success_times: Vec::new(),
            not_resampled: GroupAggregate::default(),
            workload: Workload::default(),
            mixed: MixedTasks::default(),
            warmup_requests: 0,
            warmup_tasks: 0,
            random: fastrand::Rng::with_seed(0),
        }
    }
}

impl Sample {
    /// `unit` is that of the row's prompt, or `None` if requests are the units.
    pub fn add(&mut self, names: &Names, row: &Row<'_>, task_outcome: TaskOutcome, unit: Option<usize>) {
        pick(&mut self.requests, unit, &mut self.random).add(row, task_outcome.is_failed);
        if row.outcome.is_served(row.request.answered) {
            pick(&mut self.served_times, unit, &mut self.random).add(row.timings.total);
        }
        if task_outcome.is_mixed {
            self.mixed.add(row.request.task_tag, task_outcome.is_failed);
        }
        self.workload.add(names, row);
    }

    pub fn add_task(&mut self, task: &TaskSummary, unit: Option<usize>) {
        if task.verdict.is_none() {
            return self.not_resampled.tasks.add(task);
        }
        pick(&mut self.tasks, unit, &mut self.random).tasks.add(task);
        if task.verdict == Some(Verdict::Success) {
            pick(&mut self.success_times, unit, &mut self.random).add(task.duration);
        }
    }

    pub fn total(&self) -> GroupAggregate {
        let mut total = self.not_resampled.clone();
        for unit in self.requests.iter().chain(&self.tasks) {
            total.merge(unit);
        }
        total
    }
}

/// Returns the given unit. With none given, it returns a new one, or a random one once there are `MAX_UNITS`.
fn pick<'a, T: Default>(units: &'a mut Vec<T>, unit: Option<usize>, random: &mut fastrand::Rng) -> &'a mut T {
    let next = || if units.len() < MAX_UNITS { units.len() } else { random.usize(..MAX_UNITS) };
    let index = unit.unwrap_or_else(next);
    crate::report::get_or_grow(units, index)
}

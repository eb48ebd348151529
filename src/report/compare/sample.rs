//! The requests and tasks of one side, kept in separate units so that the bootstrap can resample them.

use super::workload::Workload;
use crate::{
    ledger::summary::{Names, TaskSummary},
    record::Verdict,
    report::{
        Histogram,
        group_aggregate::{Counter, GroupAggregate},
        mixed::MixedTasks,
        row::Row,
        task_outcomes::TaskOutcome,
    },
};

/// Up to this many, each request or task is a unit of its own. Any more are added to random units, which gives
/// intervals of the same width in bounded memory.
const MAX_UNITS: usize = 256;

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
    pub fn add(&mut self, names: &Names, row: &Row<'_>, task_outcome: TaskOutcome) {
        next_unit(&mut self.requests, &mut self.random).add(row, task_outcome.is_failed);
        if row.outcome.is_served(row.request.answered) {
            next_unit(&mut self.served_times, &mut self.random).add(row.timings.total);
        }
        if task_outcome.is_mixed {
            self.mixed.add(row.request.task_tag, task_outcome.is_failed);
        }
        self.workload.add(names, row);
    }

    pub fn add_task(&mut self, task: &TaskSummary) {
        let unit =
            if task.verdict.is_some() { next_unit(&mut self.tasks, &mut self.random) } else { &mut self.not_resampled };
        unit.tasks.add(task);
        if task.verdict == Some(Verdict::Success) {
            next_unit(&mut self.success_times, &mut self.random).add(task.duration);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (own, added) in [(&mut self.requests, other.requests), (&mut self.tasks, other.tasks)] {
            for unit in &added {
                next_unit(own, &mut self.random).merge(unit);
            }
        }
        let times = [(&mut self.served_times, other.served_times), (&mut self.success_times, other.success_times)];
        for (own, added) in times {
            for unit in &added {
                next_unit(own, &mut self.random).merge(unit);
            }
        }
        self.mixed.merge(other.mixed);
        self.warmup_tasks += other.warmup_tasks;
        self.not_resampled.merge(&other.not_resampled);
        self.workload.merge(other.workload);
    }

    /// Counts the requests and tasks of `warmup` as left out, and takes none of their figures.
    pub fn leave_out(&mut self, warmup: &Self) {
        let total = warmup.total();
        self.warmup_requests += total.counter(Counter::Requests);
        self.warmup_tasks += total.tasks.counts.settled() + total.tasks.counts.open;
    }

    pub fn total(&self) -> GroupAggregate {
        let mut total = self.not_resampled.clone();
        for unit in self.requests.iter().chain(&self.tasks) {
            total.merge(unit);
        }
        total
    }
}

fn next_unit<'a, T: Default>(units: &'a mut Vec<T>, random: &mut fastrand::Rng) -> &'a mut T {
    let index = if units.len() < MAX_UNITS { units.len() } else { random.usize(..MAX_UNITS) };
    crate::report::get_or_grow(units, index)
}

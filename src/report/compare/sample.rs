//! The requests and tasks of one side, kept apart so that they can be resampled.

use super::work::Work;
use crate::{
    ledger::summary::{Names, TaskSummary},
    record::Verdict,
    report::{
        Histogram,
        fates::Fate,
        mixed::MixedTasks,
        row::Row,
        tally::{Sum, Tally},
    },
};

/// Up to this many, each request or task is drawn alone. More are dealt out among them at random and drawn together,
/// which gives intervals of the same width in bounded memory.
const MAX_UNITS: usize = 256;

pub(super) struct Sample {
    pub requests: Vec<Tally>,
    pub tasks: Vec<Tally>,
    /// The total times of served requests and the durations of successful tasks: failing fast is not being fast.
    pub served_times: Vec<Histogram>,
    pub success_times: Vec<Histogram>,
    /// What is not resampled: idle cost and open tasks.
    pub rest: Tally,
    pub work: Work,
    pub mixed: MixedTasks,
    pub warmup_requests: u64,
    pub warmup_tasks: u64,
    dealer: fastrand::Rng,
}

impl Default for Sample {
    fn default() -> Self {
        Self {
            requests: Vec::new(),
            tasks: Vec::new(),
            served_times: Vec::new(),
            success_times: Vec::new(),
            rest: Tally::default(),
            work: Work::default(),
            mixed: MixedTasks::default(),
            warmup_requests: 0,
            warmup_tasks: 0,
            dealer: fastrand::Rng::with_seed(0),
        }
    }
}

impl Sample {
    pub fn add(&mut self, names: &Names, row: &Row<'_>, fate: Fate) {
        next_unit(&mut self.requests, &mut self.dealer).add(row, fate.is_failed);
        if row.outcome.is_served(row.request.answered) {
            next_unit(&mut self.served_times, &mut self.dealer).add(row.timings.total);
        }
        if fate.is_mixed {
            self.mixed.add(row.request.task_tag, fate.is_failed);
        }
        self.work.add(names, row);
    }

    pub fn add_task(&mut self, task: &TaskSummary) {
        let unit = if task.verdict.is_some() { next_unit(&mut self.tasks, &mut self.dealer) } else { &mut self.rest };
        unit.tasks.add(task);
        if task.verdict == Some(Verdict::Success) {
            next_unit(&mut self.success_times, &mut self.dealer).add(task.duration);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (own, added) in [(&mut self.requests, other.requests), (&mut self.tasks, other.tasks)] {
            added.iter().for_each(|unit| next_unit(own, &mut self.dealer).merge(unit));
        }
        let times = [(&mut self.served_times, other.served_times), (&mut self.success_times, other.success_times)];
        for (own, added) in times {
            added.iter().for_each(|unit| next_unit(own, &mut self.dealer).merge(unit));
        }
        self.mixed.merge(other.mixed);
        self.warmup_tasks += other.warmup_tasks;
        self.rest.merge(&other.rest);
        self.work.merge(other.work);
    }

    /// Only counts what `warmup` holds.
    pub fn leave_out(&mut self, warmup: &Self) {
        let whole = warmup.whole();
        self.warmup_requests += whole.sum(Sum::Requests);
        self.warmup_tasks += whole.tasks.counts.settled() + whole.tasks.counts.open;
    }

    pub fn whole(&self) -> Tally {
        let mut whole = self.rest.clone();
        self.requests.iter().chain(&self.tasks).for_each(|unit| whole.merge(unit));
        whole
    }
}

fn next_unit<'a, T: Default>(units: &'a mut Vec<T>, dealer: &mut fastrand::Rng) -> &'a mut T {
    let index = if units.len() < MAX_UNITS { units.len() } else { dealer.usize(..MAX_UNITS) };
    crate::report::grown(units, index)
}

//! The requests and tasks of one side, kept apart so that they can be resampled.

use super::work::Work;
use crate::{
    ledger::summary::{Names, TaskSummary},
    report::{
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
    /// What is not resampled: idle cost and open tasks.
    pub rest: Tally,
    pub work: Work,
    pub warmup_requests: u64,
    dealer: fastrand::Rng,
}

impl Default for Sample {
    fn default() -> Self {
        let (rest, work, dealer) = (Tally::default(), Work::default(), fastrand::Rng::with_seed(0));
        Self { requests: Vec::new(), tasks: Vec::new(), rest, work, warmup_requests: 0, dealer }
    }
}

impl Sample {
    pub fn add(&mut self, names: &Names, row: &Row<'_>, task_failed: bool) {
        next_unit(&mut self.requests, &mut self.dealer).add(row, task_failed);
        self.work.add(names, row);
    }

    pub fn add_task(&mut self, task: &TaskSummary) {
        let unit = if task.verdict.is_some() { next_unit(&mut self.tasks, &mut self.dealer) } else { &mut self.rest };
        unit.tasks.add(task);
    }

    pub fn merge(&mut self, other: Self) {
        for (own, added) in [(&mut self.requests, other.requests), (&mut self.tasks, other.tasks)] {
            added.iter().for_each(|unit| next_unit(own, &mut self.dealer).merge(unit));
        }
        self.rest.merge(&other.rest);
        self.work.merge(other.work);
    }

    pub fn request_count(&self) -> u64 {
        self.requests.iter().map(|unit| unit.sum(Sum::Requests)).sum()
    }

    pub fn whole(&self) -> Tally {
        let mut whole = self.rest.clone();
        self.requests.iter().chain(&self.tasks).for_each(|unit| whole.merge(unit));
        whole
    }
}

fn next_unit<'a>(units: &'a mut Vec<Tally>, dealer: &mut fastrand::Rng) -> &'a mut Tally {
    let index = if units.len() < MAX_UNITS { units.len() } else { dealer.usize(..MAX_UNITS) };
    crate::report::grown(units, index)
}

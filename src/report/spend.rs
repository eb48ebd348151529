//! The running totals of money and of tasks.

use super::{Histogram, TaskCounts, row::Row, tally::Span};
use crate::{
    ledger::summary::TaskSummary,
    record::{Usd, Verdict},
    task::{Waste, WasteCause},
};

/// A sum that knows what is missing from it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    sum: Option<Usd>,
    pub unpriced: u64,
    pub pending: u64,
}

impl Cost {
    #[inline]
    fn add(&mut self, cost: Option<Usd>, is_unpriced: bool, is_pending: bool) {
        self.merge(&Self { sum: cost, unpriced: is_unpriced.into(), pending: is_pending.into() });
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        if let Some(added) = other.sum {
            *self.sum.get_or_insert_default() += added;
        }
        self.unpriced += other.unpriced;
        self.pending += other.pending;
    }

    /// Free errors beside answers of unknown price do not make the whole cost $0.
    pub fn known(&self) -> Option<Usd> {
        self.sum.filter(|&sum| sum > Usd::ZERO || self.unpriced + self.pending == 0)
    }

    pub fn per_success(&self, idle: Usd, successes: u64) -> Option<Usd> {
        let known = self.known().or((idle > Usd::ZERO).then_some(Usd::ZERO))?;
        (known + idle).scaled(1, successes)
    }
}

/// What requests cost.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spend {
    pub cost: Cost,
    pub estimated: Usd,
    pub waste: Waste,
}

impl Spend {
    #[inline]
    pub fn add(&mut self, row: &Row<'_>, task_failed: bool) {
        let (mut is_unpriced, mut is_pending) = (false, false);
        for attempt in row.attempts {
            is_unpriced |= attempt.is_unpriced();
            is_pending |= attempt.is_pending();
            let Some(cost) = attempt.cost else { continue };
            if attempt.has_estimated_cost() {
                self.estimated += cost;
            }
            if let Some(cause) = attempt.waste().or(task_failed.then_some(WasteCause::FailedTask)) {
                self.waste[cause] += cost;
            }
        }
        self.cost.add(row.cost(), is_unpriced, is_pending);
    }

    pub fn merge(&mut self, other: &Self) {
        self.cost.merge(&other.cost);
        self.estimated += other.estimated;
        WasteCause::ALL.into_iter().for_each(|cause| self.waste[cause] += other.waste[cause]);
    }
}

/// Only `counts.open` takes in tasks that have not settled.
#[derive(Clone, Debug, Default)]
pub(super) struct TaskTally {
    pub counts: TaskCounts,
    pub reported_successes: u64,
    pub cost: Cost,
    pub reported_cost: Cost,
    pub durations: Histogram,
    /// The longest request of each.
    pub slowest: Histogram,
    pub span: Span,
}

impl TaskTally {
    #[inline]
    pub fn add(&mut self, task: &TaskSummary) {
        *match task.verdict {
            None => return self.counts.open += 1,
            Some(Verdict::Success) => &mut self.counts.success,
            Some(Verdict::Failure) => &mut self.counts.failure,
            Some(Verdict::Abandoned) => &mut self.counts.abandoned,
            Some(Verdict::Unknown) => &mut self.counts.unknown,
        } += 1;
        self.cost.add(task.cost, task.is_unpriced, task.is_pending);
        if task.is_reported {
            self.counts.reported += 1;
            self.reported_successes += u64::from(task.verdict == Some(Verdict::Success));
            self.reported_cost.add(task.cost, task.is_unpriced, task.is_pending);
        }
        self.durations.add(task.duration);
        self.slowest.add(task.slowest);
        self.span.cover(task.started_at(), task.ended_at);
    }

    pub fn merge(&mut self, other: &Self) {
        let (own, added) = (self.counts, other.counts);
        self.counts = TaskCounts {
            success: own.success + added.success,
            failure: own.failure + added.failure,
            abandoned: own.abandoned + added.abandoned,
            unknown: own.unknown + added.unknown,
            open: own.open + added.open,
            reported: own.reported + added.reported,
        };
        self.reported_successes += other.reported_successes;
        self.cost.merge(&other.cost);
        self.reported_cost.merge(&other.reported_cost);
        self.durations.merge(&other.durations);
        self.slowest.merge(&other.slowest);
        self.span.merge(other.span);
    }
}

/// An amount that follows attempts, with the parts of it that follow those of settled and of reported tasks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Idle {
    pub cost: Usd,
    pub settled: Usd,
    pub reported: Usd,
}

impl Idle {
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.cost += other.cost;
        self.settled += other.settled;
        self.reported += other.reported;
    }

    /// Settled tasks bear all idle cost, so that the two ratios agree where every verdict was reported.
    pub fn of_reported(&self, tasks: &TaskCounts) -> Usd {
        match self.settled {
            _ if tasks.reported == tasks.settled() => self.cost,
            Usd::ZERO => self.cost.scaled(tasks.reported, tasks.settled()).unwrap_or_default(),
            settled => in_proportion(self.cost, self.reported, settled),
        }
    }
}

/// The two differ where a task is not in the group of its attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GroupIdle {
    pub of_attempts: Usd,
    pub of_tasks: Idle,
}

impl GroupIdle {
    pub fn merge(&mut self, other: &Self) {
        self.of_attempts += other.of_attempts;
        self.of_tasks.merge(&other.of_tasks);
    }
}

/// `amount × part / whole`
pub(super) fn in_proportion(amount: Usd, part: Usd, whole: Usd) -> Usd {
    let excess = whole.picos().max(1).ilog2().saturating_sub(62);
    let [part, whole] = [part, whole].map(|usd| (usd.picos().max(0) >> excess) as u64);
    amount.scaled(part, whole).unwrap_or_default()
}

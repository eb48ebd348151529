//! The running totals of money and of tasks.

use serde::{Deserialize, Serialize};

use super::{Histogram, TaskCounts, group_aggregate::TimeSpan, row::Row, steps::StepAggregate};
use crate::{
    ledger::summary::TaskSummary,
    record::{Usd, Verdict},
    task::{Waste, WasteCause},
};

/// A sum of costs, with counts of the items that are missing from it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct CostSum {
    sum: Option<Usd>,
    pub unpriced: u64,
    pub pending: u64,
}

impl CostSum {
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

    /// Returns the sum, or `None` if nothing is known. A sum of $0 counts as unknown if anything is unpriced or
    /// pending, so that free errors do not make unpriced traffic look free.
    pub fn known(&self) -> Option<Usd> {
        self.sum.filter(|&sum| sum > Usd::ZERO || self.unpriced + self.pending == 0)
    }

    /// `added` is the idle and extra cost of the same tasks.
    pub fn per_success(&self, added: Usd, successes: u64) -> Option<Usd> {
        let known = self.known();
        if known.is_none() && added <= Usd::ZERO {
            return None;
        }
        (known.unwrap_or_default() + added).scaled(1, successes)
    }
}

/// The cost of a set of rows, with the parts of it that were estimated and wasted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Spend {
    pub cost: CostSum,
    /// True if an attempt lacks all or part of its price.
    pub is_partial: bool,
    /// The known cost of the attempts that lack part of their price.
    pub partial: Usd,
    pub estimated: Usd,
    pub waste: Waste,
}

impl Spend {
    #[inline]
    pub fn add(&mut self, row: &Row<'_>, task_failed: bool) {
        let mut is_unpriced = false;
        let mut is_pending = false;
        for attempt in row.attempts {
            is_unpriced |= attempt.is_unpriced();
            self.is_partial |= attempt.cost_is_partial();
            is_pending |= attempt.is_pending();
            let Some(cost) = attempt.cost else { continue };
            if attempt.cost_is_partial() {
                self.partial += cost;
            }
            if attempt.has_estimated_cost() {
                self.estimated += cost;
            }
            if let Some(cause) = attempt.waste() {
                self.waste[cause] += cost;
            } else if task_failed {
                self.waste[WasteCause::FailedTask] += cost;
            }
        }
        self.cost.add(row.cost(), is_unpriced, is_pending);
    }

    /// Returns the part of a row's cost that is waste only if its task fails.
    pub fn at_stake(row: &Row<'_>) -> Usd {
        row.attempts.iter().filter(|attempt| attempt.waste().is_none()).filter_map(|attempt| attempt.cost).sum()
    }

    pub fn merge(&mut self, other: &Self) {
        self.cost.merge(&other.cost);
        self.is_partial |= other.is_partial;
        self.partial += other.partial;
        self.estimated += other.estimated;
        for cause in WasteCause::ALL {
            self.waste[cause] += other.waste[cause];
        }
    }
}

/// The running totals of a set of tasks. An open task counts only in `counts.open` and `open_extra_cost`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct TaskAggregate {
    pub counts: TaskCounts,
    pub reported_successes: u64,
    pub cost: CostSum,
    pub reported_cost: CostSum,
    /// An extra cost comes with a verdict, so all of this belongs to tasks whose verdict was reported.
    pub extra_cost: Usd,
    /// The extra cost of tasks that have a verdict, but wait for a request in flight.
    pub open_extra_cost: Usd,
    pub durations: Histogram,
    /// The duration of each task's longest request.
    pub slowest: Histogram,
    pub span: TimeSpan,
    pub steps: StepAggregate,
}

impl TaskAggregate {
    #[inline]
    pub fn add(&mut self, task: &TaskSummary) {
        let Some(verdict) = task.verdict else {
            self.counts.open += 1;
            self.open_extra_cost += task.extra_cost;
            return;
        };
        match verdict {
            Verdict::Success => self.counts.success += 1,
            Verdict::Failure => self.counts.failure += 1,
            Verdict::Abandoned => self.counts.abandoned += 1,
            Verdict::Unknown => self.counts.unknown += 1,
        }
        self.cost.add(task.cost, task.is_unpriced, task.is_pending);
        self.extra_cost += task.extra_cost;
        if task.is_reported {
            self.counts.reported += 1;
            self.reported_successes += u64::from(verdict == Verdict::Success);
            self.reported_cost.add(task.cost, task.is_unpriced, task.is_pending);
        }
        self.durations.add(task.duration);
        self.slowest.add(task.slowest);
        self.span.cover(task.started_at(), task.ended_at);
        if let Some(steps) = &task.steps {
            self.steps.add(steps, task.duration);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.success += other.counts.success;
        self.counts.failure += other.counts.failure;
        self.counts.abandoned += other.counts.abandoned;
        self.counts.unknown += other.counts.unknown;
        self.counts.open += other.counts.open;
        self.counts.reported += other.counts.reported;
        self.reported_successes += other.reported_successes;
        self.cost.merge(&other.cost);
        self.reported_cost.merge(&other.reported_cost);
        self.extra_cost += other.extra_cost;
        self.open_extra_cost += other.open_extra_cost;
        self.durations.merge(&other.durations);
        self.slowest.merge(&other.slowest);
        self.span.merge(other.span);
        self.steps.merge(&other.steps);
    }
}

/// An amount that is allocated to attempts, with the parts of it that belong to settled tasks and to tasks with a
/// reported verdict.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct IdleShare {
    pub cost: Usd,
    pub settled: Usd,
    pub reported: Usd,
}

impl IdleShare {
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.cost += other.cost;
        self.settled += other.settled;
        self.reported += other.reported;
    }

    /// Returns the idle cost for cost per reported success. The whole cost is spread over settled tasks only, so that
    /// this figure equals cost per success when every verdict was reported.
    pub fn of_reported(&self, tasks: &TaskCounts) -> Usd {
        if tasks.reported == tasks.settled() {
            return self.cost;
        }
        if self.settled == Usd::ZERO {
            return self.cost.scaled(tasks.reported, tasks.settled()).unwrap_or_default();
        }
        in_proportion(self.cost, self.reported, self.settled)
    }
}

/// A group's idle cost, allocated in two ways. The amounts differ when a task is not in the same group as its attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GroupIdle {
    pub of_attempts: Usd,
    pub of_tasks: IdleShare,
}

impl GroupIdle {
    pub fn merge(&mut self, other: &Self) {
        self.of_attempts += other.of_attempts;
        self.of_tasks.merge(&other.of_tasks);
    }
}

/// Computes `amount × part / whole`.
pub(super) fn in_proportion(amount: Usd, part: Usd, whole: Usd) -> Usd {
    // `scaled` takes 64-bit factors, so drop the same number of low bits from both.
    let excess_bits = whole.picos().max(1).ilog2().saturating_sub(62);
    let [part, whole] = [part, whole].map(|usd| (usd.picos().max(0) >> excess_bits) as u64);
    amount.scaled(part, whole).unwrap_or_default()
}

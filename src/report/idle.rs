//! Allocates the idle cost of hourly backends to groups, in proportion to what each group's attempts cost there.

use std::{collections::BTreeMap, ops::Range};

use super::{
    Filter, Query,
    grouping::{Grouping, Interner},
    row::Row,
    spend::{GroupIdle, IdleShare, in_proportion},
    task_outcomes::TaskOutcome,
    window::time_at,
};
use crate::{
    calendar::Calendar,
    ledger::summary::{Name, Names},
    record::Usd,
};

/// What a backend cost while it had nothing in flight, during an interval that lies within one hour of any zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct IdleInterval {
    pub backend: String,
    /// The bounds are microseconds since 1970.
    pub during: Range<i64>,
    pub cost: Usd,
}

/// A backend's number in `IdleAllocator::backends`, and the start of a period.
type BackendPeriod = (usize, i64);

/// An attempt's group and then its task's group. `None` means that the filter excludes it.
pub(super) type Groups = [Option<usize>; 2];

/// The cost of the attempts on one backend in one period.
type Weights = BTreeMap<Groups, IdleShare>;

/// Returns the backend and the cost of each hourly attempt of a row. An attempt whose cost is still pending gets the
/// smallest cost, to show that there was traffic.
#[inline]
pub(super) fn hourly_costs(row: &Row<'_>) -> impl Iterator<Item = (Name, Usd)> {
    let hourly = row.attempts.iter().filter(|attempt| attempt.is_hourly());
    hourly.map(|attempt| (attempt.backend(), attempt.cost.unwrap_or_default().max(Usd::from_picos(1))))
}

/// Returns the weight of attempts that cost `cost`, and the groups that it is for.
#[inline]
pub(super) fn weigh(cost: Usd, group: Option<usize>, task_outcome: TaskOutcome) -> (Groups, IdleShare) {
    let weight = IdleShare {
        cost,
        settled: if task_outcome.is_open { Usd::ZERO } else { cost },
        reported: if task_outcome.is_reported { cost } else { Usd::ZERO },
    };
    ([group, task_outcome.task_group(group)], weight)
}

/// Owns the weights by which idle cost is split. Call `add` or `count_as_idle` for every row of the window, even one
/// that the filter excludes, and then `allocate` and `matching_cost`.
pub(super) struct IdleAllocator {
    /// If the query uses hours, days or months, each keeps its own idle cost. Otherwise the window is one period.
    calendar: Option<Calendar>,
    filter: Filter,
    backends: Interner,
    weights: BTreeMap<BackendPeriod, Weights>,
    /// The cost of the attempts that were passed to `count_as_idle`.
    extra_idle: BTreeMap<BackendPeriod, Usd>,
}

impl IdleAllocator {
    pub fn new(query: &Query) -> Self {
        Self {
            calendar: query.calendar(),
            filter: query.filter.clone(),
            backends: Interner::default(),
            weights: BTreeMap::new(),
            extra_idle: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn add(&mut self, names: &Names, row: &Row<'_>, group: Option<usize>, task_outcome: TaskOutcome) {
        for (backend, cost) in hourly_costs(row) {
            let backend = self.backends.intern(names, backend);
            let (groups, weight) = weigh(cost, group, task_outcome);
            self.add_to(backend, row.request.arrived_at, groups, &weight);
        }
    }

    /// Adds the weight of attempts that arrived in the period of `at`.
    pub fn add_weight(&mut self, backend: &str, at: i64, groups: Groups, weight: &IdleShare) {
        let backend = self.backends.intern_text(backend);
        self.add_to(backend, at, groups, weight);
    }

    #[inline]
    fn add_to(&mut self, backend: usize, at: i64, groups: Groups, weight: &IdleShare) {
        let period = self.period_of(at);
        self.weights.entry((backend, period)).or_default().entry(groups).or_default().merge(weight);
    }

    /// Lists every weight, with its backend.
    pub fn weights(&self) -> impl Iterator<Item = (&str, Groups, IdleShare)> {
        self.weights.iter().flat_map(move |(&(backend, _), weights)| {
            weights.iter().map(move |(&groups, &weight)| (self.backends.texts[backend].as_str(), groups, weight))
        })
    }

    /// Treats the row as if it had never been sent, in which case its backends would have been idle instead.
    pub fn count_as_idle(&mut self, names: &Names, row: &Row<'_>) {
        for attempt in row.attempts.iter().filter(|attempt| attempt.is_hourly()) {
            let backend = self.backends.intern(names, attempt.backend());
            let period = self.period_of(row.request.arrived_at);
            *self.extra_idle.entry((backend, period)).or_default() += attempt.cost.unwrap_or_default();
        }
    }

    /// Splits the idle cost twice: among the groups of attempts, and among the groups of their tasks. Each split adds
    /// up exactly. A group may appear in the result more than once.
    pub fn allocate(&mut self, intervals: &[IdleInterval], grouping: &mut Grouping) -> Vec<(usize, GroupIdle)> {
        let mut totals = BTreeMap::<_, Usd>::new();
        for interval in intervals.iter().filter(|interval| interval.cost > Usd::ZERO) {
            let period = self.period_of(interval.during.start);
            *totals.entry((interval.backend.as_str(), period)).or_default() += interval.cost;
        }
        for (&(backend, period), &cost) in self.extra_idle.iter().filter(|(_, cost)| **cost > Usd::ZERO) {
            *totals.entry((&self.backends.texts[backend], period)).or_default() += cost;
        }

        let mut shares = Vec::new();
        for ((backend, period), idle) in totals {
            if let Some(weights) = self.weights_of(backend, period) {
                split_by_weight(idle, weights, grouping, &mut shares);
            } else if let Some(group) = grouping.of_unused_backend(backend, period) {
                let of_tasks = IdleShare { cost: idle, ..IdleShare::default() };
                shares.push((group, GroupIdle { of_attempts: idle, of_tasks }));
            }
        }
        shares
    }

    /// Returns the part of an interval's cost that belongs to rows that match the filter.
    pub fn matching_cost(&mut self, interval: &IdleInterval) -> Usd {
        let period = self.period_of(interval.during.start);
        if let Some(weights) = self.weights_of(&interval.backend, period) {
            let total: Usd = weights.values().map(|weight| weight.cost).sum();
            let matching = weights.iter().filter(|([group, _], _)| group.is_some());
            return in_proportion(interval.cost, matching.map(|(_, weight)| weight.cost).sum(), total);
        }
        if interval.cost > Usd::ZERO && self.filter.matches_backend(&interval.backend, time_at(period)) {
            return interval.cost;
        }
        Usd::ZERO
    }

    /// Returns what the attempts that match the filter cost on an hourly backend.
    pub fn matching_use(&self, backend: &str) -> Usd {
        let matching = self.weights().filter(|&(name, [group, _], _)| name == backend && group.is_some());
        matching.map(|(_, _, weight)| weight.cost).sum()
    }

    /// Returns the start of the period that contains `at`.
    fn period_of(&mut self, at: i64) -> i64 {
        self.calendar.as_mut().map_or(0, |calendar| calendar.period_holding(at).start)
    }

    fn weights_of(&self, backend: &str, period: i64) -> Option<&Weights> {
        self.weights.get(&(self.backends.find(backend)?, period))
    }
}

fn split_by_weight(idle: Usd, weights: &Weights, grouping: &Grouping, shares: &mut Vec<(usize, GroupIdle)>) {
    let total = weights.values().map(|weight| weight.cost).sum();
    let share_of = |weight| in_proportion(idle, weight, total);
    let mut weight_so_far = Usd::ZERO;
    // The order decides where the rounding falls, and groups are numbered in the order in which they were read.
    let mut by_name: Vec<_> = weights.iter().collect();
    by_name.sort_by_cached_key(|(groups, _)| groups.map(|group| Some(grouping.values(group?))));
    for (&[attempt_group, task_group], weight) in by_name {
        // Each share is the difference of two running totals, so that rounding errors cancel out.
        let cost = share_of(weight_so_far + weight.cost) - share_of(weight_so_far);
        weight_so_far += weight.cost;
        if let Some(group) = attempt_group {
            shares.push((group, GroupIdle { of_attempts: cost, ..GroupIdle::default() }));
        }
        if let Some(group) = task_group {
            let of_tasks = IdleShare { cost, settled: share_of(weight.settled), reported: share_of(weight.reported) };
            shares.push((group, GroupIdle { of_tasks, ..GroupIdle::default() }));
        }
    }
}

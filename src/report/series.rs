//! Time series of the main figures, from the first request or idle cost in the window to the window's end.

use std::ops::Range;

use jiff::Timestamp;

use super::{
    Distribution, ErrorCauses, Histogram,
    group_aggregate::{Counter, GroupAggregate, Timing},
    row::Row,
    spend::Spend,
    window::time_at,
};
use crate::record::{Elapsed, Usd};

const MAX_POINTS: i64 = 90;
/// The step lengths to choose from, in seconds. Longer series use whole days.
const STEPS: [i64; 15] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1200, 3600, 7200, 21_600, 43_200];

#[derive(Clone, Debug, Default)]
pub struct Series {
    pub step: Elapsed,
    /// There is one point for each step, with or without traffic. A request counts in the step in which it arrived.
    pub points: Vec<Point>,
    /// Each backend's own series on the same steps, if the query groups by backend alone. They have no idle cost.
    pub backends: Vec<(String, Series)>,
}

#[derive(Clone, Debug)]
pub struct Point {
    pub at: Timestamp,
    pub requests: u64,
    pub errors: u64,
    pub error_causes: ErrorCauses,
    pub output_tokens: u64,
    pub ttft_ms: Distribution,
    pub itl_ms: Distribution,
    pub cost_usd: Option<Usd>,
    pub wasted_cost_usd: Option<Usd>,
    pub idle_cost_usd: Usd,
}

#[derive(Clone, Default)]
struct Step {
    requests: u64,
    errors: u64,
    error_causes: ErrorCauses,
    output: u64,
    ttft: Histogram,
    itl: Histogram,
    spend: Spend,
    idle: Usd,
}

/// Owns the running totals of each step. Add the rows and the idle cost, and then call `finish`. Times are
/// microseconds since 1970.
pub(super) struct SeriesAggregate {
    start: i64,
    step: i64,
    steps: Vec<Step>,
    /// The index is the group's number. It is empty unless `of_group` is used.
    groups: Vec<SeriesAggregate>,
}

impl SeriesAggregate {
    /// Returns the length of a step for a series from `first` to `until`.
    pub fn step_for(first: i64, until: i64) -> i64 {
        let seconds = (until - first).max(1) / 1_000_000;
        let fits = STEPS.into_iter().find(|step| seconds < step * (MAX_POINTS - 1));
        fits.unwrap_or((seconds / 86_400 / (MAX_POINTS - 1) + 1) * 86_400) * 1_000_000
    }

    pub fn new(first: i64, until: i64, step: i64) -> Self {
        let start = first - first.rem_euclid(step);
        let count = (until - start).max(1).unsigned_abs().div_ceil(step.unsigned_abs());
        Self { start, step, steps: vec![Step::default(); count as usize], groups: Vec::new() }
    }

    /// Returns the series of one group, to which the caller adds that group's rows a second time.
    pub fn of_group(&mut self, group: usize) -> &mut Self {
        while self.groups.len() <= group {
            self.groups.push(Self { steps: vec![Step::default(); self.steps.len()], groups: Vec::new(), ..*self });
        }
        &mut self.groups[group]
    }

    fn step_at(&mut self, at: i64) -> Option<&mut Step> {
        let index = usize::try_from((at - self.start).div_euclid(self.step)).ok()?.min(self.steps.len() - 1);
        self.steps.get_mut(index)
    }

    pub fn add(&mut self, row: &Row<'_>, task_failed: bool) {
        let Some(step) = self.step_at(row.request.arrived_at) else { return };
        step.requests += 1;
        step.errors += u64::from(row.is_error());
        step.error_causes.add(row);
        step.output = step.output.saturating_add(row.output());
        if let Some(micros) = row.timings.first_token {
            step.ttft.add(micros);
        }
        if let Some(gaps) = row.gaps {
            step.itl.add_gaps(gaps, row.timings.max_gap);
        }
        step.spend.add(row, task_failed);
    }

    /// Adds the rows of a rollup that lies within the step of `at`.
    pub fn add_group(&mut self, at: i64, group: &GroupAggregate) {
        let Some(step) = self.step_at(at) else { return };
        step.requests += group.counter(Counter::Requests);
        step.errors += group.counter(Counter::Errors);
        step.error_causes.merge(&group.error_causes);
        step.output = step.output.saturating_add(group.counter(Counter::Output));
        step.ttft.merge(group.histogram(Timing::Ttft));
        step.itl.merge(group.histogram(Timing::Itl));
        step.spend.merge(&group.spend);
    }

    pub fn add_failed_task_waste(&mut self, at: i64, cost: Usd) {
        if let Some(step) = self.step_at(at) {
            step.spend.waste.failed_task += cost;
        }
    }

    fn has_requests(&self) -> bool {
        self.steps.iter().any(|step| step.requests > 0)
    }

    /// Spreads `cost` evenly over the steps that `during` overlaps.
    pub fn add_idle(&mut self, during: &Range<i64>, mut cost: Usd) {
        let index = |at: i64| (at - self.start).div_euclid(self.step);
        let last = index(during.end - 1).min(self.steps.len() as i64 - 1);
        for index in index(during.start).max(0)..=last {
            let part = cost.scaled(1, (last - index + 1).unsigned_abs()).unwrap_or_default();
            self.steps[index as usize].idle += part;
            cost = cost - part;
        }
    }

    /// The steps before the first request or idle cost are left out.
    pub fn finish(self, name_of_group: impl Fn(usize) -> String) -> Series {
        let unused = self.steps.iter().take_while(|step| step.requests == 0 && step.idle == Usd::ZERO).count();
        self.finish_from(unused, &name_of_group)
    }

    fn finish_from(self, first_step: usize, name_of_group: &dyn Fn(usize) -> String) -> Series {
        let mut backends = Vec::new();
        for (group, series) in self.groups.into_iter().enumerate().filter(|(_, series)| series.has_requests()) {
            backends.push((name_of_group(group), series.finish_from(first_step, name_of_group)));
        }
        backends.sort_by(|(one, _), (other, _)| one.cmp(other));
        let points = self.steps.into_iter().zip(0..).skip(first_step).map(|(step, index)| Point {
            at: time_at(self.start + index * self.step),
            requests: step.requests,
            errors: step.errors,
            error_causes: step.error_causes,
            output_tokens: step.output,
            ttft_ms: step.ttft.into(),
            itl_ms: step.itl.into(),
            cost_usd: step.spend.cost.known(),
            wasted_cost_usd: step.spend.cost.known().map(|_| step.spend.waste.total()),
            idle_cost_usd: step.idle,
        });
        Series { step: Elapsed::from_micros(self.step.unsigned_abs()), points: points.collect(), backends }
    }
}

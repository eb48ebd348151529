//! The measures that are compared, and the rule for when a difference between the sides is clear.

use serde::Serialize;

use super::{
    comparability,
    design::Design,
    sample::Sample,
    sampler::Unattributed,
    statistic::{self, Contrast, Statistic, Units},
};
use crate::{
    record::Usd,
    report::{
        Group, Histogram,
        group_aggregate::{Counter, GroupAggregate, Timing},
    },
};

/// Each side's percentiles are accurate to 1%, so a difference below 2% may be rounding.
const RELATIVE_MARGIN: f64 = 0.02;

pub(super) const COST: &str = "cost_per_successful_task_usd";
pub(super) const COST_WITHOUT_IDLE: &str = "cost_per_successful_task_without_idle_usd";

/// One row of a comparison.
#[derive(Clone, Debug, Serialize)]
pub struct Measure {
    pub name: &'static str,
    #[serde(skip)]
    pub label: &'static str,
    pub unit: Unit,
    pub a: Estimate,
    pub b: Estimate,
    /// This is B minus A.
    pub difference: Estimate,
    pub finding: Finding,
    /// False for cost per success with idle time, if there was any: a backend pays for idling while the other side is
    /// being tested. With no idle time it is false for the figure without, which is then the same.
    #[serde(skip)]
    pub is_decisive: bool,
}

/// A value with its confidence interval. A bound is `None` if the samples cannot determine it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Estimate {
    pub value: Option<Amount>,
    pub low: Option<Amount>,
    pub high: Option<Amount>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Amount {
    Number(f64),
    Money(Usd),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Ms,
    TokensPerS,
    Share,
    Usd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    ABetter,
    BBetter,
    NoClearDifference,
    TooFewSamples,
    /// Some cost is unpriced or pending, so the sides have only lower bounds.
    CostIncomplete,
    /// The figure would be biased: some of its data is on neither side, still open, judged differently, or mostly
    /// estimated.
    NotComparable,
}

/// How a measure is computed, and whether more is better.
#[derive(Clone, Copy)]
enum MeasureKind {
    Latency(Timing, f64),
    ServedTotal(f64),
    TaskDuration(f64),
    Throughput,
    /// A share for which less is better. The function returns the part and the whole.
    Failing(fn(&GroupAggregate) -> (u64, u64)),
    /// A share for which more is better.
    Passing(fn(&GroupAggregate) -> (u64, u64)),
    PassRate,
    Cost {
        has_idle: bool,
    },
}

/// Each measure has its name in JSON, its label in tables, and its kind.
const MEASURES: &[(&str, &str, MeasureKind)] = &[
    (
        "error_rate",
        "errors",
        MeasureKind::Failing(|all| (all.counter(Counter::Errors), all.counter(Counter::Requests))),
    ),
    ("no_first_token_share", "no first token", MeasureKind::Failing(streams_without_token)),
    ("ttft_ms.p50", "TTFT p50", MeasureKind::Latency(Timing::Ttft, 50.0)),
    ("ttft_ms.p95", "TTFT p95", MeasureKind::Latency(Timing::Ttft, 95.0)),
    ("first_answer_ms.p50", "first answer p50", MeasureKind::Latency(Timing::FirstAnswer, 50.0)),
    ("caller_wait_ms.p95", "caller's wait p95", MeasureKind::Latency(Timing::CallerWait, 95.0)),
    ("itl_ms.p50", "ITL p50", MeasureKind::Latency(Timing::Itl, 50.0)),
    ("itl_ms.p99", "ITL p99", MeasureKind::Latency(Timing::Itl, 99.0)),
    ("tpot_ms.p50", "TPOT p50", MeasureKind::Latency(Timing::Tpot, 50.0)),
    ("longest_silence_ms.p50", "longest silence p50", MeasureKind::Latency(Timing::LongestSilence, 50.0)),
    ("longest_silence_ms.p95", "longest silence p95", MeasureKind::Latency(Timing::LongestSilence, 95.0)),
    ("total_ms.p50", "served total p50", MeasureKind::ServedTotal(50.0)),
    ("total_ms.p95", "served total p95", MeasureKind::ServedTotal(95.0)),
    ("request_tokens_per_s", "tokens/s per request", MeasureKind::Throughput),
    ("slo_attainment", "within SLO", MeasureKind::Passing(|all| (all.attainment.met, all.attainment.judged))),
    ("pass_rate", "pass rate", MeasureKind::PassRate),
    ("task_duration_ms.p50", "time to succeed p50", MeasureKind::TaskDuration(50.0)),
    (COST, "cost per success", MeasureKind::Cost { has_idle: true }),
    (COST_WITHOUT_IDLE, "cost without idle", MeasureKind::Cost { has_idle: false }),
];

fn streams_without_token(all: &GroupAggregate) -> (u64, u64) {
    let without = all.histogram(Timing::NoFirstToken).count();
    (without, without + all.histogram(Timing::Ttft).count())
}

/// What the measures are computed from.
pub(super) struct Inputs<'a> {
    pub design: &'a Design,
    /// The sides in the design's units.
    pub samples: &'a [Sample; 2],
    /// The sides' scorecards, which also cover what the design leaves out.
    pub groups: [&'a Group; 2],
    /// The sides' exact costs per success without idle time.
    pub costs_without_idle: [Option<Usd>; 2],
    pub has_mixed_tasks: bool,
    pub unattributed: Unattributed,
}

impl<'a> Inputs<'a> {
    fn percentile<U: 'a>(
        &self,
        units: fn(&Sample) -> &[U],
        histogram: impl Fn(&'a U) -> &'a Histogram,
        percentile: f64,
    ) -> Contrast {
        let units = self.units(units, |_, unit| Some(histogram(unit)).filter(|histogram| histogram.count() > 0));
        statistic::percentile(self.design, &units, percentile)
    }

    fn share(&self, units: fn(&Sample) -> &[GroupAggregate], counts: fn(&GroupAggregate) -> (u64, u64)) -> Contrast {
        statistic::share(self.design, &self.units(units, |_, unit| Some(counts(unit)).filter(|(_, whole)| *whole > 0)))
    }

    fn throughput(&self) -> Contrast {
        let units = self.units(requests, |side, unit| {
            let group = self.groups[side];
            if unit.counter(Counter::Requests) == 0 || (group.output_tokens == 0 && group.errors == 0) {
                return None;
            }
            Some((unit.counter(Counter::Output) as f64, unit.counter(Counter::Micros) as f64 / 1e6))
        });
        statistic::ratio(self.design, &units)
    }

    fn cost(&self, has_idle: bool) -> Contrast {
        let units = self.units(tasks, |side, unit| {
            let group = self.groups[side];
            let settled = unit.tasks.counts.settled();
            if settled == 0 || self.exact_costs(has_idle)[side].is_none() {
                return None;
            }
            // Idle cost does not depend on which tasks ran, so each task bears an equal part.
            let idle = if has_idle { group.task_idle_cost_usd } else { Usd::ZERO };
            let idle = idle.to_f64() * settled as f64 / group.tasks.settled() as f64;
            let cost = unit.tasks.cost.known().unwrap_or_default() + unit.tasks.extra_cost;
            Some((cost.to_f64() + idle, unit.tasks.counts.success as f64))
        });
        statistic::ratio(self.design, &units)
    }

    fn exact_costs(&self, has_idle: bool) -> [Option<Usd>; 2] {
        if has_idle { self.groups.map(|group| group.cost_per_successful_task_usd) } else { self.costs_without_idle }
    }

    fn units<U: 'a, T>(&self, units: fn(&Sample) -> &[U], figure: impl Fn(usize, &'a U) -> Option<T>) -> Units<T> {
        [0, 1].map(|side| units(&self.samples[side]).iter().map(|unit| figure(side, unit)).collect())
    }
}

fn requests(sample: &Sample) -> &[GroupAggregate] {
    &sample.requests
}

fn tasks(sample: &Sample) -> &[GroupAggregate] {
    &sample.tasks
}

impl Statistic {
    fn estimate(&self, unit: Unit) -> Estimate {
        let value = Amount::new(self.value, unit);
        if !self.has_enough_samples {
            return Estimate { value, low: None, high: None };
        }
        let [low, high] = self.interval.map(|bound| Amount::new(bound, unit));
        Estimate { value, low, high }
    }
}

impl MeasureKind {
    fn unit(self) -> Unit {
        match self {
            Self::Latency(..) | Self::ServedTotal(_) | Self::TaskDuration(_) => Unit::Ms,
            Self::Throughput => Unit::TokensPerS,
            Self::Failing(_) | Self::Passing(_) | Self::PassRate => Unit::Share,
            Self::Cost { .. } => Unit::Usd,
        }
    }

    fn compute(self, inputs: &Inputs<'_>) -> Contrast {
        match self {
            Self::Latency(time, percentile) => inputs.percentile(requests, |unit| unit.histogram(time), percentile),
            Self::ServedTotal(percentile) => inputs.percentile(|sample| &sample.served_times, |unit| unit, percentile),
            Self::TaskDuration(percentile) => {
                inputs.percentile(|sample| &sample.success_times, |unit| unit, percentile)
            }
            Self::Throughput => inputs.throughput(),
            Self::Failing(counts) | Self::Passing(counts) => inputs.share(requests, counts),
            Self::PassRate => inputs.share(tasks, |unit| (unit.tasks.counts.success, unit.tasks.counts.judged())),
            Self::Cost { has_idle } => inputs.cost(has_idle),
        }
    }

    /// True if the figure rests on which of a handful of prompts were passed, which no number of repeats makes certain.
    fn needs_more_prompts(self, inputs: &Inputs<'_>) -> bool {
        if !matches!(inputs.design, Design::FewPrompts(2..)) {
            return false;
        }
        let [a, b] = inputs.groups;
        matches!(self, Self::PassRate) || (matches!(self, Self::Cost { .. }) && a.pass_rate != b.pass_rate)
    }

    /// True if the requests or tasks that are missing from the sides could change the finding.
    fn is_biased(self, lacks_tasks: bool, unattributed: Unattributed) -> bool {
        match self {
            Self::Latency(..) | Self::ServedTotal(_) | Self::Throughput => false,
            Self::Failing(_) | Self::Passing(_) => unattributed.requests > 0,
            Self::PassRate => lacks_tasks || unattributed.requests > 0,
            Self::TaskDuration(_) => lacks_tasks,
            Self::Cost { .. } => lacks_tasks || unattributed.cost > Usd::ZERO,
        }
    }

    /// Returns the smallest difference that cannot be explained by measurement error.
    fn margin(self, smaller: f64) -> f64 {
        let clock_error_ms = match self {
            Self::Failing(_) | Self::Passing(_) | Self::PassRate => return 0.0,
            Self::Latency(Timing::Itl | Timing::Tpot, 50.0) => 0.2,
            Self::Latency(..) | Self::ServedTotal(_) | Self::TaskDuration(_) => 1.0,
            Self::Throughput | Self::Cost { .. } => 0.0,
        };
        (smaller * RELATIVE_MARGIN).max(clock_error_ms)
    }

    fn finding(self, a: &Statistic, b: &Statistic, difference: &Statistic) -> Finding {
        if !difference.has_enough_samples {
            return Finding::TooFewSamples;
        }
        let margin = self.margin(a.value.min(b.value));
        let [low, high] = difference.interval;
        let b_is_higher = low > margin;
        let b_is_lower = high < -margin;
        if !b_is_higher && !b_is_lower {
            return Finding::NoClearDifference;
        }
        let more_is_better = matches!(self, Self::Throughput | Self::Passing(_) | Self::PassRate);
        if b_is_higher == more_is_better { Finding::BBetter } else { Finding::ABetter }
    }

    fn is_mostly_estimated(self, groups: [&Group; 2]) -> bool {
        match self {
            Self::Cost { .. } => comparability::COST.is_mostly_estimated(groups),
            Self::Throughput => comparability::OUTPUT.is_mostly_estimated(groups),
            _ => false,
        }
    }
}

/// Computes every measure for which either side has a value.
pub(super) fn compute_all(inputs: &Inputs<'_>) -> Vec<Measure> {
    let groups = inputs.groups;
    let lacks_tasks = inputs.has_mixed_tasks || !comparability::notes_on_tasks(groups).is_empty();
    let was_idle = groups.iter().any(|group| group.task_idle_cost_usd > Usd::ZERO);

    let mut measures = Vec::new();
    for &(name, label, kind) in MEASURES {
        let mut contrast = kind.compute(inputs);
        if contrast.sides.iter().all(Option::is_none) {
            continue;
        }
        if kind.needs_more_prompts(inputs) {
            for statistic in contrast.sides.iter_mut().chain([&mut contrast.difference]).flatten() {
                statistic.has_enough_samples = false;
            }
        }
        let unit = kind.unit();
        let estimate = |statistic: Option<Statistic>| statistic.map(|known| known.estimate(unit)).unwrap_or_default();
        let mut measure = Measure {
            name,
            label,
            unit,
            a: estimate(contrast.sides[0]),
            b: estimate(contrast.sides[1]),
            difference: estimate(contrast.difference),
            finding: Finding::TooFewSamples,
            is_decisive: true,
        };
        if let Contrast { sides: [Some(a), Some(b)], difference: Some(difference) } = &contrast {
            measure.finding = kind.finding(a, b, difference);
        }
        if let MeasureKind::Cost { has_idle } = kind {
            measure.is_decisive = has_idle != was_idle;
            if inputs.design.counts_every_task() {
                measure.take_exact_costs(inputs.exact_costs(has_idle));
            }
            if groups.iter().any(|group| group.cost_is_lower_bound()) {
                measure.withhold(Finding::CostIncomplete);
            }
        }
        if kind.is_mostly_estimated(groups) || kind.is_biased(lacks_tasks, inputs.unattributed) {
            measure.withhold(Finding::NotComparable);
        }
        measures.push(measure);
    }
    measures
}

impl Measure {
    /// Replaces the floating-point costs with exact ones. Only their intervals stay approximate.
    fn take_exact_costs(&mut self, [a, b]: [Option<Usd>; 2]) {
        self.a.value = a.map(Amount::Money);
        self.b.value = b.map(Amount::Money);
        self.difference.value = a.zip(b).map(|(a, b)| Amount::Money(b - a));
    }

    /// True if this is cost per success without idle time where there was none, and so repeats another measure.
    pub fn is_redundant(&self) -> bool {
        self.name == COST_WITHOUT_IDLE && !self.is_decisive
    }

    fn withhold(&mut self, reason: Finding) {
        self.finding = reason;
        self.difference = Estimate::default();
    }

    /// Total times and task times do not count, because they mostly reflect throughput.
    pub(super) fn is_latency_of_streams(&self) -> bool {
        self.unit == Unit::Ms && !self.name.starts_with("total") && !self.name.starts_with("task")
    }
}

impl Amount {
    fn new(number: f64, unit: Unit) -> Option<Self> {
        if !number.is_finite() {
            return None;
        }
        if unit == Unit::Usd {
            return Usd::from_f64(number).map(Self::Money);
        }
        // Adding zero turns -0.0 into 0.0.
        Some(Self::Number((number * 1e6).round() / 1e6 + 0.0))
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Number(number) => number,
            Self::Money(usd) => usd.to_f64(),
        }
    }
}

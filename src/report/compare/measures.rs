//! The measures that are compared, and the rule for when a difference between the sides is clear.

use serde::Serialize;

use super::{
    comparability,
    intervals::{self, Resampled},
    sample::Sample,
    sampler::Unattributed,
};
use crate::{
    record::Usd,
    report::{
        Group, Histogram,
        group_aggregate::{Counter, GroupAggregate, Timing},
        ratio,
    },
};

/// Each side's percentiles are accurate to 1%, so a difference below 2% may be rounding.
const RELATIVE_MARGIN: f64 = 0.02;
const MIN_UNITS: usize = 5;
/// With only 5 units, the bootstrap of a ratio calls identical setups different 7% of the time.
const MIN_UNITS_FOR_RATIO: usize = 10;
/// A percentile with fewer samples above it than this is hardly more than the maximum.
const MIN_SAMPLES_ABOVE: f64 = 2.5;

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
    Cost,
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
    ("cost_per_successful_task_usd", "cost per success", MeasureKind::Cost),
];

fn streams_without_token(all: &GroupAggregate) -> (u64, u64) {
    let without = all.histogram(Timing::NoFirstToken).count();
    (without, without + all.histogram(Timing::Ttft).count())
}

/// A measure's value for one side, or the difference between the sides.
struct Statistic {
    value: f64,
    interval: [f64; 2],
    draws: Option<Resampled>,
    has_enough_samples: bool,
}

impl Statistic {
    fn resampled(draws: Resampled, has_enough_samples: bool) -> Self {
        Self { value: draws.value, interval: draws.interval(), draws: Some(draws), has_enough_samples }
    }

    fn percentile<'a>(
        units: impl Iterator<Item = &'a Histogram>,
        percentile: f64,
        random: &mut fastrand::Rng,
    ) -> Option<Self> {
        let units: Vec<_> = units.filter(|unit| unit.count() > 0).collect();
        let beyond = units.iter().map(|unit| unit.count()).sum::<u64>() as f64 * (100.0 - percentile) / 100.0;
        let has_enough_samples = units.len() >= MIN_UNITS && beyond >= MIN_SAMPLES_ABOVE;
        Some(Self::resampled(Resampled::percentile(&units, percentile, random)?, has_enough_samples))
    }

    fn ratio(units: impl Iterator<Item = (f64, f64)>, fixed: f64, random: &mut fastrand::Rng) -> Option<Self> {
        let units: Vec<_> = units.collect();
        Some(Self::resampled(Resampled::ratio(&units, fixed, random)?, units.len() >= MIN_UNITS_FOR_RATIO))
    }

    fn share((part, whole): (u64, u64)) -> Option<Self> {
        let value = ratio(part, whole)?;
        let has_enough_samples = whole >= MIN_UNITS as u64;
        Some(Self { value, interval: intervals::of_share(part, whole), draws: None, has_enough_samples })
    }

    fn minus(&self, other: &Self) -> Self {
        let has_enough_samples = self.has_enough_samples && other.has_enough_samples;
        if let Some((own, other)) = self.draws.as_ref().zip(other.draws.as_ref()) {
            return Self::resampled(own.minus(other), has_enough_samples);
        }
        let interval = intervals::of_share_difference((other.value, other.interval), (self.value, self.interval));
        Self { value: self.value - other.value, interval, draws: None, has_enough_samples }
    }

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
            Self::Cost => Unit::Usd,
        }
    }

    fn compute(
        self,
        sample: &Sample,
        total: &GroupAggregate,
        group: &Group,
        random: &mut fastrand::Rng,
    ) -> Option<Statistic> {
        let requests = sample.requests.iter();
        let tasks = sample.tasks.iter().map(|unit| &unit.tasks);
        match self {
            Self::Latency(time, percentile) => {
                Statistic::percentile(requests.map(|unit| unit.histogram(time)), percentile, random)
            }
            Self::ServedTotal(percentile) => Statistic::percentile(sample.served_times.iter(), percentile, random),
            Self::TaskDuration(percentile) => Statistic::percentile(sample.success_times.iter(), percentile, random),
            Self::Throughput if group.output_tokens == 0 && group.errors == 0 => None,
            Self::Throughput => {
                let units = requests
                    .map(|unit| (unit.counter(Counter::Output) as f64, unit.counter(Counter::Micros) as f64 / 1e6));
                Statistic::ratio(units, 0.0, random)
            }
            Self::Failing(counts) | Self::Passing(counts) => Statistic::share(counts(total)),
            Self::PassRate => Statistic::share((group.tasks.success, group.tasks.judged())),
            Self::Cost if group.cost_per_successful_task_usd.is_none() => None,
            Self::Cost => {
                let units = tasks.map(|unit| {
                    let cost = unit.cost.known().unwrap_or_default() + unit.extra_cost;
                    (cost.to_f64(), unit.counts.success as f64)
                });
                Statistic::ratio(units, group.task_idle_cost_usd.to_f64(), random)
            }
        }
    }

    /// True if the requests or tasks that are missing from the sides could change the finding.
    fn is_biased(self, lacks_tasks: bool, unattributed: Unattributed) -> bool {
        match self {
            Self::Latency(..) | Self::ServedTotal(_) | Self::Throughput => false,
            Self::Failing(_) | Self::Passing(_) => unattributed.requests > 0,
            Self::PassRate => lacks_tasks || unattributed.requests > 0,
            Self::TaskDuration(_) => lacks_tasks,
            Self::Cost => lacks_tasks || unattributed.cost > Usd::ZERO,
        }
    }

    /// Returns the smallest difference that cannot be explained by measurement error.
    fn margin(self, smaller: f64) -> f64 {
        let clock_error_ms = match self {
            Self::Failing(_) | Self::Passing(_) | Self::PassRate => return 0.0,
            Self::Latency(Timing::Itl | Timing::Tpot, 50.0) => 0.2,
            Self::Latency(..) | Self::ServedTotal(_) | Self::TaskDuration(_) => 1.0,
            Self::Throughput | Self::Cost => 0.0,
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
            Self::Cost => comparability::COST.is_mostly_estimated(groups),
            Self::Throughput => comparability::OUTPUT.is_mostly_estimated(groups),
            _ => false,
        }
    }
}

/// Computes every measure for which either side has a value.
pub(super) fn compute_all(sides: [(&Sample, &Group); 2], unattributed: Unattributed) -> Vec<Measure> {
    let groups = sides.map(|(_, group)| group);
    let has_mixed_tasks = sides.iter().any(|(sample, _)| sample.mixed.count() > 0);
    let lacks_tasks = has_mixed_tasks || !comparability::notes_on_tasks(groups).is_empty();
    let totals = sides.map(|(sample, _)| sample.total());

    let mut measures = Vec::new();
    for &(name, label, kind) in MEASURES {
        // The fixed seed makes the same records give the same intervals.
        let mut random = fastrand::Rng::with_seed(0);
        let [a, b] = [0, 1].map(|side| kind.compute(sides[side].0, &totals[side], groups[side], &mut random));
        if a.is_none() && b.is_none() {
            continue;
        }
        let unit = kind.unit();
        let mut measure = Measure {
            name,
            label,
            unit,
            a: a.as_ref().map(|a| a.estimate(unit)).unwrap_or_default(),
            b: b.as_ref().map(|b| b.estimate(unit)).unwrap_or_default(),
            difference: Estimate::default(),
            finding: Finding::TooFewSamples,
        };
        if let Some(a) = &a
            && let Some(b) = &b
        {
            let difference = b.minus(a);
            measure.difference = difference.estimate(unit);
            measure.finding = kind.finding(a, b, &difference);
        }
        if unit == Unit::Usd {
            measure.take_exact_costs(groups);
        }
        if kind.is_mostly_estimated(groups) || kind.is_biased(lacks_tasks, unattributed) {
            measure.withhold(Finding::NotComparable);
        }
        measures.push(measure);
    }
    measures
}

impl Measure {
    /// Replaces the floating-point costs with exact ones. Only their intervals stay approximate.
    fn take_exact_costs(&mut self, groups: [&Group; 2]) {
        let [a, b] = groups.map(|group| group.cost_per_successful_task_usd);
        self.a.value = a.map(Amount::Money);
        self.b.value = b.map(Amount::Money);
        self.difference.value = a.zip(b).map(|(a, b)| Amount::Money(b - a));
        if groups.iter().any(|group| group.cost_is_lower_bound()) {
            self.withhold(Finding::CostIncomplete);
        }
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

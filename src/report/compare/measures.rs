//! The figures that are compared, and when a difference between them is clear.

use serde::Serialize;

use super::{
    footing,
    intervals::{self, Resampled},
    sample::Sample,
    sampling::Unattributed,
};
use crate::{
    record::Usd,
    report::{
        Group, Histogram, ratio,
        tally::{Sum, Tally, Time},
    },
};

/// Percentiles are known to 1% on each side.
const RELATIVE_MARGIN: f64 = 0.02;
const LEAST_UNITS: usize = 5;
/// With 5, the bootstrap of a ratio calls like setups different 7% of the time.
const LEAST_UNITS_OF_RATIO: usize = 10;
/// A percentile with fewer samples beyond it than this is little more than the longest.
const LEAST_BEYOND: f64 = 2.5;

#[derive(Clone, Debug, Serialize)]
pub struct Measure {
    pub name: &'static str,
    #[serde(skip)]
    pub label: &'static str,
    pub unit: Unit,
    pub a: Estimate,
    pub b: Estimate,
    /// B minus A.
    pub difference: Estimate,
    pub finding: Finding,
}

/// The ends of the interval are `None` where the samples cannot bound it.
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
    /// Some cost is unpriced or still to come, so a lower bound would be taken for the cost.
    CostIncomplete,
    /// What bears on it is on neither side, still open, judged in another way, or mostly estimated.
    NotComparable,
}

#[derive(Clone, Copy)]
enum Kind {
    Latency(Time, f64),
    ServedTotal(f64),
    TaskDuration(f64),
    Throughput,
    /// A part and its whole.
    Failing(fn(&Tally) -> (u64, u64)),
    Passing(fn(&Tally) -> (u64, u64)),
    PassRate,
    Cost,
}

const MEASURES: &[(&str, &str, Kind)] = &[
    ("error_rate", "errors", Kind::Failing(|all| (all.sum(Sum::Errors), all.sum(Sum::Requests)))),
    ("no_first_token_share", "no first token", Kind::Failing(streams_without_token)),
    ("ttft_ms.p50", "TTFT p50", Kind::Latency(Time::Ttft, 50.0)),
    ("ttft_ms.p95", "TTFT p95", Kind::Latency(Time::Ttft, 95.0)),
    ("first_answer_ms.p50", "first answer p50", Kind::Latency(Time::FirstAnswer, 50.0)),
    ("caller_wait_ms.p95", "caller's wait p95", Kind::Latency(Time::CallerWait, 95.0)),
    ("itl_ms.p50", "ITL p50", Kind::Latency(Time::Itl, 50.0)),
    ("itl_ms.p99", "ITL p99", Kind::Latency(Time::Itl, 99.0)),
    ("tpot_ms.p50", "TPOT p50", Kind::Latency(Time::Tpot, 50.0)),
    ("longest_silence_ms.p50", "longest silence p50", Kind::Latency(Time::LongestSilence, 50.0)),
    ("longest_silence_ms.p95", "longest silence p95", Kind::Latency(Time::LongestSilence, 95.0)),
    ("total_ms.p50", "served total p50", Kind::ServedTotal(50.0)),
    ("total_ms.p95", "served total p95", Kind::ServedTotal(95.0)),
    ("request_tokens_per_s", "tokens/s a request", Kind::Throughput),
    ("slo_attainment", "within SLO", Kind::Passing(|all| (all.attainment.met, all.attainment.judged))),
    ("pass_rate", "pass rate", Kind::PassRate),
    ("task_duration_ms.p50", "time to succeed p50", Kind::TaskDuration(50.0)),
    ("cost_per_successful_task_usd", "cost per success", Kind::Cost),
];

fn streams_without_token(all: &Tally) -> (u64, u64) {
    let without = all.time(Time::NoFirstToken).count();
    (without, without + all.time(Time::Ttft).count())
}

/// A figure of one side.
struct Reading {
    value: f64,
    interval: [f64; 2],
    draws: Option<Resampled>,
    has_enough: bool,
}

impl Reading {
    fn resampled(draws: Resampled, has_enough: bool) -> Self {
        Self { value: draws.value, interval: draws.interval(), draws: Some(draws), has_enough }
    }

    fn percentile<'a>(
        units: impl Iterator<Item = &'a Histogram>,
        percentile: f64,
        random: &mut fastrand::Rng,
    ) -> Option<Self> {
        let units: Vec<_> = units.filter(|unit| unit.count() > 0).collect();
        let beyond = units.iter().map(|unit| unit.count()).sum::<u64>() as f64 * (100.0 - percentile) / 100.0;
        let has_enough = units.len() >= LEAST_UNITS && beyond >= LEAST_BEYOND;
        Some(Self::resampled(Resampled::percentile(&units, percentile, random)?, has_enough))
    }

    fn ratio(units: impl Iterator<Item = (f64, f64)>, fixed: f64, random: &mut fastrand::Rng) -> Option<Self> {
        let units: Vec<_> = units.collect();
        Some(Self::resampled(Resampled::ratio(&units, fixed, random)?, units.len() >= LEAST_UNITS_OF_RATIO))
    }

    fn share((part, whole): (u64, u64)) -> Option<Self> {
        let (value, has_enough) = (ratio(part, whole)?, whole >= LEAST_UNITS as u64);
        Some(Self { value, interval: intervals::of_share(part, whole), draws: None, has_enough })
    }

    fn minus(&self, other: &Self) -> Self {
        let has_enough = self.has_enough && other.has_enough;
        if let Some((own, other)) = self.draws.as_ref().zip(other.draws.as_ref()) {
            return Self::resampled(own.minus(other), has_enough);
        }
        let interval = intervals::of_share_difference((other.value, other.interval), (self.value, self.interval));
        Self { value: self.value - other.value, interval, draws: None, has_enough }
    }

    fn estimate(&self, unit: Unit) -> Estimate {
        let amount = |number: f64| match unit {
            _ if !number.is_finite() => None,
            Unit::Usd => Usd::from_f64(number).map(Amount::Money),
            _ => Some(Amount::Number((number * 1e6).round() / 1e6 + 0.0)),
        };
        let [low, high] = self.interval.map(|end| amount(end).filter(|_| self.has_enough));
        Estimate { value: amount(self.value), low, high }
    }
}

impl Kind {
    fn unit(self) -> Unit {
        match self {
            Self::Latency(..) | Self::ServedTotal(_) | Self::TaskDuration(_) => Unit::Ms,
            Self::Throughput => Unit::TokensPerS,
            Self::Failing(_) | Self::Passing(_) | Self::PassRate => Unit::Share,
            Self::Cost => Unit::Usd,
        }
    }

    fn read(self, sample: &Sample, whole: &Tally, group: &Group, random: &mut fastrand::Rng) -> Option<Reading> {
        let (requests, tasks) = (sample.requests.iter(), sample.tasks.iter().map(|unit| &unit.tasks));
        match self {
            Self::Latency(time, percentile) => {
                Reading::percentile(requests.map(|unit| unit.time(time)), percentile, random)
            }
            Self::ServedTotal(percentile) => Reading::percentile(sample.served_times.iter(), percentile, random),
            Self::TaskDuration(percentile) => Reading::percentile(sample.success_times.iter(), percentile, random),
            Self::Throughput => {
                let units = requests.map(|unit| (unit.sum(Sum::Output) as f64, unit.sum(Sum::Micros) as f64 / 1e6));
                Reading::ratio(units, 0.0, random).filter(|_| group.output_tokens > 0 || group.errors > 0)
            }
            Self::Failing(counts) | Self::Passing(counts) => Reading::share(counts(whole)),
            Self::PassRate => Reading::share((group.tasks.success, group.tasks.judged())),
            Self::Cost => {
                let units =
                    tasks.map(|unit| (unit.cost.known().unwrap_or_default().to_f64(), unit.counts.success as f64));
                group
                    .cost_per_successful_task_usd
                    .and_then(|_| Reading::ratio(units, group.task_idle_cost_usd.to_f64(), random))
            }
        }
    }

    /// Whether what is on neither side, or still open, could turn the finding.
    fn is_skewed(self, lacks_tasks: bool, unattributed: Unattributed) -> bool {
        match self {
            Self::Latency(..) | Self::ServedTotal(_) | Self::Throughput => false,
            Self::Failing(_) | Self::Passing(_) => unattributed.requests > 0,
            Self::PassRate => lacks_tasks || unattributed.requests > 0,
            Self::TaskDuration(_) => lacks_tasks,
            Self::Cost => lacks_tasks || unattributed.cost > Usd::ZERO,
        }
    }

    /// A smaller difference may come from the instrument.
    fn margin(self, smaller: f64) -> f64 {
        let clock_error_ms = match self {
            Self::Failing(_) | Self::Passing(_) | Self::PassRate => return 0.0,
            Self::Latency(Time::Itl | Time::Tpot, 50.0) => 0.2,
            Self::Latency(..) | Self::ServedTotal(_) | Self::TaskDuration(_) => 1.0,
            Self::Throughput | Self::Cost => 0.0,
        };
        (smaller * RELATIVE_MARGIN).max(clock_error_ms)
    }

    fn finding(self, a: &Reading, b: &Reading, difference: &Reading) -> Finding {
        let (margin, [low, high]) = (self.margin(a.value.min(b.value)), difference.interval);
        let more_is_better = matches!(self, Self::Throughput | Self::Passing(_) | Self::PassRate);
        match (low > margin, high < -margin) {
            _ if !difference.has_enough => Finding::TooFewSamples,
            (false, false) => Finding::NoClearDifference,
            (b_is_higher, _) if b_is_higher == more_is_better => Finding::BBetter,
            _ => Finding::ABetter,
        }
    }
}

/// Those that either side has a value for. The same records always give the same intervals.
pub(super) fn of(sides: [(&Sample, &Group); 2], unattributed: Unattributed) -> Vec<Measure> {
    let groups = sides.map(|(_, group)| group);
    let lacks_tasks =
        sides.iter().any(|(sample, _)| sample.mixed.count() > 0) || !footing::notes_on_tasks(groups).is_empty();
    let wholes = sides.map(|(sample, _)| sample.whole());
    let measures = MEASURES.iter().filter_map(|&(name, label, kind)| {
        let mut random = fastrand::Rng::with_seed(0);
        let [a, b] = [0, 1].map(|side| kind.read(sides[side].0, &wholes[side], sides[side].1, &mut random));
        a.as_ref().or(b.as_ref())?;
        let both = a.as_ref().zip(b.as_ref()).map(|(a, b)| (a, b, b.minus(a)));
        let estimate =
            |reading: Option<&Reading>| reading.map(|reading| reading.estimate(kind.unit())).unwrap_or_default();
        let mut measure = Measure {
            name,
            label,
            unit: kind.unit(),
            a: estimate(a.as_ref()),
            b: estimate(b.as_ref()),
            difference: estimate(both.as_ref().map(|(_, _, difference)| difference)),
            finding: both.map_or(Finding::TooFewSamples, |(a, b, difference)| kind.finding(a, b, &difference)),
        };
        if measure.unit == Unit::Usd {
            measure.take_exact_costs(groups);
        }
        let is_guessed = match kind {
            Kind::Cost => footing::COST.is_mostly_estimated(groups),
            Kind::Throughput => footing::OUTPUT.is_mostly_estimated(groups),
            _ => false,
        };
        if is_guessed || kind.is_skewed(lacks_tasks, unattributed) {
            (measure.finding, measure.difference) = (Finding::NotComparable, Estimate::default());
        }
        Some(measure)
    });
    measures.collect()
}

impl Measure {
    /// Only the intervals of money come from floating point.
    fn take_exact_costs(&mut self, groups: [&Group; 2]) {
        let [a, b] = groups.map(|group| group.cost_per_successful_task_usd);
        [self.a.value, self.b.value, self.difference.value] =
            [a, b, a.zip(b).map(|(a, b)| b - a)].map(|usd| usd.map(Amount::Money));
        if groups.iter().any(|group| group.cost_is_lower_bound()) {
            (self.finding, self.difference) = (Finding::CostIncomplete, Estimate::default());
        }
    }

    /// Total times are left out: they are throughput by another name.
    pub(super) fn is_latency_of_streams(&self) -> bool {
        self.unit == Unit::Ms && !self.name.starts_with("total") && !self.name.starts_with("task")
    }
}

impl Amount {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Number(number) => number,
            Self::Money(usd) => usd.to_f64(),
        }
    }
}

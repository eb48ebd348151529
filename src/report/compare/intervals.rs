//! Confidence intervals: the percentile bootstrap, and Wilson's for shares.

use crate::{
    report::Histogram,
    slo::{bucket_of, nearest_rank},
};

/// High, because a comparison has many figures and each is a chance to be wrong.
pub const CONFIDENCE: f64 = 0.99;
const NORMAL_QUANTILE: f64 = 2.575_829_303_549;
pub const RESAMPLES: usize = 2000;

/// A figure, and what it came to in each resample.
pub struct Resampled {
    pub value: f64,
    draws: Vec<f64>,
}

impl Resampled {
    /// `figure` is told how often each of the units was drawn.
    fn new(units: usize, random: &mut fastrand::Rng, figure: impl Fn(&[u64]) -> f64) -> Self {
        let mut drawn = vec![1; units];
        let value = figure(&drawn);
        let draw = |_| {
            drawn.fill(0);
            (0..units).for_each(|_| drawn[random.usize(..units)] += 1);
            figure(&drawn)
        };
        Self { value, draws: (0..RESAMPLES).map(draw).collect() }
    }

    /// In milliseconds. A unit's samples are drawn together: the gaps of one stream are not independent.
    pub fn percentile(units: &[&Histogram], percentile: f64, random: &mut fastrand::Rng) -> Option<Self> {
        let mut whole = Histogram::default();
        units.iter().for_each(|unit| whole.merge(unit));
        let values: Vec<_> = whole.values().map(|(micros, _)| micros).collect();
        let place = |micros| if whole.is_exact() { micros } else { bucket_of(micros) as u64 };
        // For each value, how many samples of each unit are at or below it.
        let mut at_or_below = vec![vec![0; units.len()]; values.len()];
        for (unit, histogram) in units.iter().enumerate() {
            for (micros, count) in histogram.values() {
                at_or_below[values.partition_point(|&value| place(value) < place(micros))][unit] += count;
            }
            (1..values.len()).for_each(|index| at_or_below[index][unit] += at_or_below[index - 1][unit]);
        }
        let all = at_or_below.last()?;
        Some(Self::new(units.len(), random, |drawn| {
            let count = |counts: &[u64]| counts.iter().zip(drawn).map(|(count, times)| count * times).sum::<u64>();
            let rank = nearest_rank(percentile, count(all));
            let index = at_or_below.partition_point(|counts| count(counts) < rank);
            values.get(index).map_or(f64::NAN, |&micros| micros as f64 / 1e3)
        }))
    }

    /// `(fixed + the sum of the first parts) / the sum of the second`
    pub fn ratio(units: &[(f64, f64)], fixed: f64, random: &mut fastrand::Rng) -> Option<Self> {
        let ratio = Self::new(units.len(), random, |drawn| {
            let sum = |part: fn(&(f64, f64)) -> f64| {
                units.iter().zip(drawn).map(|(unit, &times)| part(unit) * times as f64).sum::<f64>()
            };
            (fixed + sum(|unit| unit.0)) / sum(|unit| unit.1)
        });
        ratio.value.is_finite().then_some(ratio)
    }

    pub fn minus(&self, other: &Self) -> Self {
        let draws = self.draws.iter().zip(&other.draws).map(|(own, other)| own - other);
        Self { value: self.value - other.value, draws: draws.collect() }
    }

    /// A resample that has no figure counts against both ends, so an end may be infinite.
    pub fn interval(&self) -> [f64; 2] {
        let tail = (self.draws.len() as f64 * (1.0 - CONFIDENCE) / 2.0) as usize;
        [1.0, -1.0].map(|side: f64| {
            let mut draws: Vec<_> =
                self.draws.iter().map(|draw| if draw.is_nan() { f64::NEG_INFINITY } else { draw * side }).collect();
            *draws.select_nth_unstable_by(tail, f64::total_cmp).1 * side
        })
    }
}

/// Resampling would claim certainty for 0 of 5; Wilson's interval does not.
pub fn of_share(part: u64, whole: u64) -> [f64; 2] {
    let (share, weight) = (part as f64 / whole as f64, NORMAL_QUANTILE.powi(2) / whole as f64);
    let reach = (weight * share * (1.0 - share) + weight * weight / 4.0).sqrt();
    let [low, high] = [-reach, reach].map(|reach| (share + weight / 2.0 + reach) / (1.0 + weight));
    [if part == 0 { 0.0 } else { low }, if part == whole { 1.0 } else { high }]
}

/// Newcombe's interval for `b - a`, from each share with its own interval.
pub fn of_share_difference((a, [a_low, a_high]): (f64, [f64; 2]), (b, [b_low, b_high]): (f64, [f64; 2])) -> [f64; 2] {
    [b - a - (b - b_low).hypot(a_high - a), b - a + (b_high - b).hypot(a - a_low)]
}

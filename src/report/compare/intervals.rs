//! Confidence intervals: the percentile bootstrap for times and ratios, and the Wilson score interval for shares.

use crate::{
    report::Histogram,
    slo::{bucket_of, nearest_rank},
};

/// This is high because a comparison has many figures, and each is a chance for a false finding.
pub const CONFIDENCE: f64 = 0.99;
const NORMAL_QUANTILE: f64 = 2.575_829_303_549;
pub const RESAMPLES: usize = 2000;

/// A figure, and its value in each bootstrap resample. Resampling draws units, which are requests or tasks (see
/// `Sample`).
pub struct Resampled {
    pub value: f64,
    draws: Vec<f64>,
}

impl Resampled {
    /// `figure` receives the number of times that each unit was drawn.
    fn new(units: usize, random: &mut fastrand::Rng, figure: impl Fn(&[u64]) -> f64) -> Self {
        let mut drawn = vec![1; units];
        let value = figure(&drawn);
        let mut draws = Vec::with_capacity(RESAMPLES);
        for _ in 0..RESAMPLES {
            drawn.fill(0);
            for _ in 0..units {
                drawn[random.usize(..units)] += 1;
            }
            draws.push(figure(&drawn));
        }
        Self { value, draws }
    }

    /// Bootstraps a percentile, in milliseconds. A unit's samples are drawn together, because the gaps of one stream
    /// are not independent.
    pub fn percentile(units: &[&Histogram], percentile: f64, random: &mut fastrand::Rng) -> Option<Self> {
        let mut whole = Histogram::default();
        for unit in units {
            whole.merge(unit);
        }
        let values: Vec<_> = whole.values().map(|(micros, _)| micros).collect();
        let sort_key = |micros| if whole.is_exact() { micros } else { bucket_of(micros) as u64 };
        // `at_or_below[value][unit]` counts the unit's samples that are at or below that value.
        let mut at_or_below = vec![vec![0; units.len()]; values.len()];
        for (unit, histogram) in units.iter().enumerate() {
            for (micros, count) in histogram.values() {
                at_or_below[values.partition_point(|&value| sort_key(value) < sort_key(micros))][unit] += count;
            }
            for index in 1..values.len() {
                at_or_below[index][unit] += at_or_below[index - 1][unit];
            }
        }
        let all = at_or_below.last()?;
        Some(Self::new(units.len(), random, |drawn| {
            let count = |counts: &[u64]| counts.iter().zip(drawn).map(|(count, times)| count * times).sum::<u64>();
            let rank = nearest_rank(percentile, count(all));
            let index = at_or_below.partition_point(|counts| count(counts) < rank);
            values.get(index).map_or(f64::NAN, |&micros| micros as f64 / 1e3)
        }))
    }

    /// Bootstraps `(fixed + sum of numerators) / sum of denominators`. Each unit is a numerator and a denominator.
    pub fn ratio(units: &[(f64, f64)], fixed: f64, random: &mut fastrand::Rng) -> Option<Self> {
        let ratio = Self::new(units.len(), random, |drawn| {
            let sum = |part: fn(&(f64, f64)) -> f64| {
                units.iter().zip(drawn).map(|(unit, &times)| part(unit) * times as f64).sum::<f64>()
            };
            (fixed + sum(|unit| unit.0)) / sum(|unit| unit.1)
        });
        if ratio.value.is_finite() { Some(ratio) } else { None }
    }

    pub fn minus(&self, other: &Self) -> Self {
        let draws = self.draws.iter().zip(&other.draws).map(|(own, other)| own - other);
        Self { value: self.value - other.value, draws: draws.collect() }
    }

    /// Returns the low and the high bound. A resample whose figure is undefined widens both, so a bound may be
    /// infinite.
    pub fn interval(&self) -> [f64; 2] {
        let tail = (self.draws.len() as f64 * (1.0 - CONFIDENCE) / 2.0) as usize;
        // The high bound is found as the low bound of the negated draws.
        [1.0, -1.0].map(|sign: f64| {
            let mut draws: Vec<_> =
                self.draws.iter().map(|draw| if draw.is_nan() { f64::NEG_INFINITY } else { draw * sign }).collect();
            *draws.select_nth_unstable_by(tail, f64::total_cmp).1 * sign
        })
    }
}

/// Returns the Wilson score interval. Unlike the bootstrap, it does not claim certainty for 0 out of 5.
pub fn of_share(part: u64, whole: u64) -> [f64; 2] {
    let share = part as f64 / whole as f64;
    let weight = NORMAL_QUANTILE.powi(2) / whole as f64;
    let half_width = (weight * share * (1.0 - share) + weight * weight / 4.0).sqrt();
    let [low, high] = [-half_width, half_width].map(|half_width| (share + weight / 2.0 + half_width) / (1.0 + weight));
    [if part == 0 { 0.0 } else { low }, if part == whole { 1.0 } else { high }]
}

/// Returns Newcombe's interval for `b - a`, given each share with its own interval.
pub fn of_share_difference((a, [a_low, a_high]): (f64, [f64; 2]), (b, [b_low, b_high]): (f64, [f64; 2])) -> [f64; 2] {
    [b - a - (b - b_low).hypot(a_high - a), b - a + (b_high - b).hypot(a - a_low)]
}

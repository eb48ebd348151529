//! The percentile bootstrap, which gives the confidence intervals of times and ratios.

use crate::{
    report::Histogram,
    slo::{bucket_of, nearest_rank},
};

/// This is high because a comparison has many figures, and each is a chance for a false finding.
pub const CONFIDENCE: f64 = 0.99;
pub const NORMAL_QUANTILE: f64 = 2.575_829_303_549;
pub const RESAMPLES: usize = 2000;
/// A weight of 1 counts each sample this many times, so that weighted counts are whole numbers.
const WEIGHT_SCALE: f64 = 65536.0;

/// A figure, and its value in each bootstrap resample. Resampling draws units, which are requests, tasks or prompts
/// (see `Design`).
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

    /// Bootstraps a percentile, in milliseconds. Each unit has a weight. Its samples are drawn together, because the
    /// gaps of one stream are not independent.
    pub fn percentile(units: &[(&Histogram, f64)], percentile: f64, random: &mut fastrand::Rng) -> Option<Self> {
        let mut whole = Histogram::default();
        for (unit, _) in units {
            whole.merge(unit);
        }
        let values: Vec<_> = whole.values().map(|(micros, _)| micros).collect();
        let sort_key = |micros| if whole.is_exact() { micros } else { bucket_of(micros) as u64 };
        // `at_or_below[value][unit]` counts the unit's samples that are at or below that value.
        let mut at_or_below = vec![vec![0; units.len()]; values.len()];
        for (unit, (histogram, weight)) in units.iter().enumerate() {
            let weight = (weight * WEIGHT_SCALE).ceil() as u64;
            for (micros, count) in histogram.values() {
                at_or_below[values.partition_point(|&value| sort_key(value) < sort_key(micros))][unit] +=
                    count * weight;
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

    /// Bootstraps `sum of numerators / sum of denominators`. Each unit is a numerator and a denominator, with a weight.
    pub fn ratio(units: &[((f64, f64), f64)], random: &mut fastrand::Rng) -> Option<Self> {
        let ratio = Self::new(units.len(), random, |drawn| {
            let mut numerators = 0.0;
            let mut denominators = 0.0;
            for (((numerator, denominator), weight), &times) in units.iter().zip(drawn) {
                numerators += numerator * weight * times as f64;
                denominators += denominator * weight * times as f64;
            }
            numerators / denominators
        });
        if ratio.value.is_finite() { Some(ratio) } else { None }
    }

    pub fn minus(&self, other: &Self) -> Self {
        let draws = self.draws.iter().zip(&other.draws).map(|(own, other)| own - other);
        Self { value: self.value - other.value, draws: draws.collect() }
    }

    /// Returns the low and the high bound. A resample whose figure is undefined widens both, so a bound may be
    /// infinite. The distance of each bound from the value is multiplied by `widening`.
    pub fn interval(&self, widening: f64) -> [f64; 2] {
        let tail = (self.draws.len() as f64 * (1.0 - CONFIDENCE) / 2.0) as usize;
        // The high bound is found as the low bound of the negated draws.
        [1.0, -1.0].map(|sign: f64| {
            let mut draws: Vec<_> =
                self.draws.iter().map(|draw| if draw.is_nan() { f64::NEG_INFINITY } else { draw * sign }).collect();
            let bound = *draws.select_nth_unstable_by(tail, f64::total_cmp).1 * sign;
            self.value + (bound - self.value) * widening
        })
    }
}

/// Returns how much wider an interval must be because its spread was estimated from only `units` units: as much as
/// Student's interval is wider than one that takes that spread as known. It is 1.26 for 12 units, and 1.02 for 100.
pub fn small_sample_factor(units: usize) -> f64 {
    let units = units.max(2) as f64;
    let freedom = units - 1.0;
    // This is the Cornish-Fisher expansion of Student's quantile, over the normal one. From 5 units up it is within 0.3%.
    let z2 = NORMAL_QUANTILE.powi(2);
    let terms = [
        1.0,
        (z2 + 1.0) / 4.0,
        ((5.0 * z2 + 16.0) * z2 + 3.0) / 96.0,
        (((3.0 * z2 + 19.0) * z2 + 17.0) * z2 - 15.0) / 384.0,
        ((((79.0 * z2 + 776.0) * z2 + 1482.0) * z2 - 1920.0) * z2 - 945.0) / 92160.0,
    ];
    let quantile_ratio = terms.iter().rev().fold(0.0, |sum, term| sum / freedom + term);
    quantile_ratio * (units / freedom).sqrt()
}

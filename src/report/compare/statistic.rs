//! Estimates a figure on each side, and the difference between the sides, in the way that the design calls for.

use super::{
    design::{Design, MIN_PROMPTS},
    intervals::{Resampled, small_sample_factor},
    shares::{self, Counts},
};
use crate::report::Histogram;

const MIN_UNITS: usize = 5;
/// With only 5 units, the bootstrap of a ratio calls identical setups different 7% of the time.
const MIN_UNITS_FOR_RATIO: usize = 10;
/// A percentile with fewer samples above it than this is hardly more than the maximum.
const MIN_SAMPLES_ABOVE: f64 = 2.5;

/// A figure's value for one side, or the difference between the sides.
#[derive(Clone, Copy, Debug)]
pub(super) struct Statistic {
    pub value: f64,
    pub interval: [f64; 2],
    pub has_enough_samples: bool,
}

/// A figure on both sides. It is `None` for a side that has no value.
#[derive(Debug, Default)]
pub(super) struct Contrast {
    pub sides: [Option<Statistic>; 2],
    /// This is B minus A.
    pub difference: Option<Statistic>,
}

/// What each unit of each side has for a figure. It is `None` for a unit that has nothing.
pub(super) type Units<T> = [Vec<Option<T>>; 2];

/// The units that count for a figure, each with its weight.
struct Selection<T> {
    sides: [Vec<(T, f64)>; 2],
    is_paired: bool,
}

impl<T: Copy> Selection<T> {
    /// Keeps a pair only if both sides have something. Otherwise a side would look slower for solving a hard prompt
    /// that the other failed.
    fn of(design: &Design, units: &Units<T>) -> Self {
        if let Design::Pairs { weights, .. } = design {
            let mut sides = [Vec::new(), Vec::new()];
            for (index, pair) in units[0].iter().zip(&units[1]).enumerate() {
                if let (Some(a), Some(b)) = pair {
                    sides[0].push((*a, weights[0][index]));
                    sides[1].push((*b, weights[1][index]));
                }
            }
            if !sides[0].is_empty() {
                return Self { sides, is_paired: true };
            }
        }
        let sides = units.each_ref().map(|units| units.iter().flatten().map(|&unit| (unit, 1.0)).collect());
        Self { sides, is_paired: false }
    }

    fn bootstrap(
        &self,
        design: &Design,
        resample: impl Fn(&[(T, f64)], &mut fastrand::Rng) -> Option<Resampled>,
        has_enough_samples: impl Fn(&[(T, f64)]) -> bool,
    ) -> Contrast {
        // The fixed seed makes the same records give the same intervals.
        let mut random = fastrand::Rng::with_seed(0);
        let a = resample(&self.sides[0], &mut random);
        if self.is_paired {
            // The same random numbers draw the same prompts.
            random.seed(0);
        }
        let b = resample(&self.sides[1], &mut random);

        let statistic = |resampled: &Resampled, sides: &[Vec<(T, f64)>]| {
            let units = sides.iter().map(Vec::len).min().unwrap_or(0);
            let widening = design.prompts(0).map_or(1.0, |_| small_sample_factor(units));
            Statistic {
                value: resampled.value,
                interval: resampled.interval(widening),
                has_enough_samples: sides.iter().all(|units| has_enough_samples(units)),
            }
        };
        let of_side = |resampled: &Option<Resampled>, side: usize| {
            let mut statistic = statistic(resampled.as_ref()?, &self.sides[side..=side]);
            statistic.interval[0] = statistic.interval[0].max(0.0);
            Some(statistic)
        };
        let difference = a.as_ref().zip(b.as_ref()).map(|(a, b)| statistic(&b.minus(a), &self.sides));
        Contrast { sides: [of_side(&a, 0), of_side(&b, 1)], difference }
    }
}

/// Compares a percentile, in milliseconds.
pub(super) fn percentile(design: &Design, units: &Units<&Histogram>, percentile: f64) -> Contrast {
    let has_enough_samples = |units: &[(&Histogram, f64)]| {
        let samples: u64 = units.iter().map(|(unit, _)| unit.count()).sum();
        units.len() >= MIN_UNITS && samples as f64 * (100.0 - percentile) / 100.0 >= MIN_SAMPLES_ABOVE
    };
    let resample = |units: &[_], random: &mut _| Resampled::percentile(units, percentile, random);
    Selection::of(design, units).bootstrap(design, resample, has_enough_samples)
}

/// Compares a ratio of sums. Each unit is a numerator and a denominator.
pub(super) fn ratio(design: &Design, units: &Units<(f64, f64)>) -> Contrast {
    Selection::of(design, units).bootstrap(design, Resampled::ratio, |units| units.len() >= MIN_UNITS_FOR_RATIO)
}

/// Compares a share. Each unit is a part and a whole.
pub(super) fn share(design: &Design, units: &Units<(u64, u64)>) -> Contrast {
    let selection = Selection::of(design, units);
    let counts = [0, 1].map(|side| {
        let weigh = |&((part, whole), weight): &((u64, u64), f64)| (part as f64 * weight, whole as f64 * weight);
        let units: Vec<_> = selection.sides[side].iter().map(weigh).collect();
        if units.is_empty() { None } else { Some(Counts { units, prompts: design.prompts(side) }) }
    });
    let design_effect = shares::design_effect(&Vec::from_iter(counts.iter().flatten()));
    let sides = counts.each_ref().map(|counts| {
        let counts = counts.as_ref()?;
        let has_enough_samples = match counts.prompts {
            Some(_) => counts.units.len() >= MIN_PROMPTS,
            None => counts.whole() >= MIN_UNITS as f64,
        };
        Some(Statistic { value: counts.share(), interval: counts.interval(design_effect), has_enough_samples })
    });

    let [Some(a_counts), Some(b_counts)] = &counts else { return Contrast { sides, difference: None } };
    let [Some(a), Some(b)] = sides else { return Contrast { sides, difference: None } };
    let interval = if selection.is_paired {
        shares::paired_difference(a_counts, b_counts, design_effect)
    } else {
        shares::newcombe((a.value, a.interval), (b.value, b.interval))
    };
    let has_enough_samples = a.has_enough_samples && b.has_enough_samples;
    Contrast { sides, difference: Some(Statistic { value: b.value - a.value, interval, has_enough_samples }) }
}

//! Confidence intervals for shares. They are score intervals, because a bootstrap claims certainty for 0 out of 5.

use super::intervals::{NORMAL_QUANTILE, small_sample_factor};

/// The counts of one side, each unit's as a part and a whole.
pub(super) struct Counts {
    pub units: Vec<(f64, f64)>,
    /// The number of prompts in those units, or `None` if every item of the whole is independent.
    pub prompts: Option<usize>,
}

impl Counts {
    pub fn whole(&self) -> f64 {
        self.units.iter().map(|(_, whole)| whole).sum()
    }

    pub fn share(&self) -> f64 {
        self.units.iter().map(|(part, _)| part).sum::<f64>() / self.whole()
    }

    /// Returns how far each unit moves the share.
    fn residuals(&self) -> impl Iterator<Item = f64> {
        let share = self.share();
        let all = self.whole();
        self.units.iter().map(move |(part, whole)| (part - share * whole) / all)
    }

    /// Returns Wilson's interval. With prompts it is for the effective sample size, as Korn and Graubard proposed.
    pub fn interval(&self, design_effect: f64) -> [f64; 2] {
        let small_sample = self.prompts.map_or(1.0, |_| small_sample_factor(self.units.len()));
        wilson(self.share(), self.whole() / design_effect / small_sample.powi(2))
    }
}

/// Returns how many repeats are worth one independent sample: 1 if a prompt says nothing about how its repeats end, and
/// their number if they all end alike.
pub(super) fn design_effect(sides: &[&Counts]) -> f64 {
    let mut observed = 0.0;
    let mut if_independent = 0.0;
    let mut most_repeats: f64 = 1.0;
    for side in sides {
        let Some(prompts) = side.prompts else { return 1.0 };
        observed += side.residuals().map(|residual| residual.powi(2)).sum::<f64>();
        if_independent += side.share() * (1.0 - side.share()) / side.whole();
        most_repeats = most_repeats.max(side.whole() / prompts as f64);
    }
    // Where every share is 0 or 1, nothing shows that the repeats are independent.
    if if_independent == 0.0 { most_repeats } else { (observed / if_independent).max(1.0) }
}

pub(super) fn wilson(share: f64, samples: f64) -> [f64; 2] {
    let weight = NORMAL_QUANTILE.powi(2) / samples;
    let half_width = (weight * share * (1.0 - share) + weight * weight / 4.0).sqrt();
    let [low, high] = [-half_width, half_width].map(|half_width| (share + weight / 2.0 + half_width) / (1.0 + weight));
    [if share == 0.0 { 0.0 } else { low }, if share == 1.0 { 1.0 } else { high }]
}

/// Returns Newcombe's interval for `b - a`, given each share with its own interval.
pub(super) fn newcombe((a, [a_low, a_high]): (f64, [f64; 2]), (b, [b_low, b_high]): (f64, [f64; 2])) -> [f64; 2] {
    [b - a - (b - b_low).hypot(a_high - a), b - a + (b_high - b).hypot(a - a_low)]
}

/// Returns the interval for `b - a` where each unit is the same prompt on both sides.
///
/// It holds the differences that a score test on the prompts' own differences does not reject. With no repeats, that
/// test of zero is McNemar's.
pub(super) fn paired_difference(a: &Counts, b: &Counts, design_effect: f64) -> [f64; 2] {
    let samples = a.whole().min(b.whole()) / design_effect;
    let variance: f64 = a.residuals().zip(b.residuals()).map(|(on_a, on_b)| (on_b - on_a).powi(2)).sum();
    // One more sample that differs brings the test close to the exact one: it takes 8 flips one way, and not 7.
    let variance = variance + samples.powi(-2);
    let shrinkage = (1.0 - NORMAL_QUANTILE.powi(2) / a.units.len() as f64).max(0.0);
    let half_width = NORMAL_QUANTILE * (variance / shrinkage).sqrt();
    // Even if no prompt differed, this share of other prompts might.
    let [_, unseen] = wilson(0.0, samples);
    let difference = b.share() - a.share();
    [(difference - half_width.max(unseen)).max(-1.0), (difference + half_width.max(unseen)).min(1.0)]
}

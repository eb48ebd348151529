//! Divides and rounds amounts so that the parts still add up to the whole.

use crate::{record::Usd, report::spend::in_proportion};

pub const CENT: Usd = Usd::from_picos(10_i128.pow(10));

/// Splits `amount` in proportion to `weights`, of which one must be above zero.
pub fn split(amount: Usd, weights: &[Usd]) -> Vec<Usd> {
    let weights = weights.iter().map(|&weight| weight.max(Usd::ZERO));
    let total = weights.clone().sum();
    let mut weight_so_far = Usd::ZERO;
    let mut amount_so_far = Usd::ZERO;
    let mut shares = Vec::new();
    for weight in weights {
        // Each share is the difference of two running totals, so that rounding errors cancel out.
        weight_so_far += weight;
        let share = in_proportion(amount, weight_so_far, total) - amount_so_far;
        amount_so_far += share;
        shares.push(share);
    }
    shares
}

/// Like `split`, but each share is whole cents. An amount with further decimals gives its shares as many.
pub fn split_to_the_cent(amount: Usd, weights: &[Usd]) -> Vec<Usd> {
    let mut unit = CENT.picos();
    while amount.picos() % unit != 0 {
        unit /= 10;
    }
    round_to_sum(&split(amount, weights), amount, Usd::from_picos(unit), &[])
}

pub fn round(amount: Usd, unit: Usd) -> Usd {
    round_down(amount + Usd::from_picos(unit.picos() / 2), unit)
}

fn round_down(amount: Usd, unit: Usd) -> Usd {
    amount - Usd::from_picos(amount.picos().rem_euclid(unit.picos()))
}

/// Rounds each amount up or down to a multiple of `unit`, so that they add up to `sum`, which must be their own sum
/// rounded either way. Those with the largest remainders go up, after `bias` has been added to the remainders.
pub fn round_to_sum(amounts: &[Usd], sum: Usd, unit: Usd, bias: &[Usd]) -> Vec<Usd> {
    let mut rounded: Vec<_> = amounts.iter().map(|&amount| round_down(amount, unit)).collect();
    let missing_units = (sum - rounded.iter().copied().sum()).picos() / unit.picos();
    let mut inexact: Vec<_> = (0..amounts.len()).filter(|&index| amounts[index] != rounded[index]).collect();
    inexact.sort_by_key(|&index| {
        std::cmp::Reverse(amounts[index] - rounded[index] + bias.get(index).copied().unwrap_or_default())
    });
    for &index in inexact.iter().take(usize::try_from(missing_units).unwrap_or(0)) {
        rounded[index] += unit;
    }
    rounded
}

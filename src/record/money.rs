//! Exact amounts of money.

use std::{fmt, iter::Sum, ops, str::FromStr};

use rust_decimal::{Decimal, prelude::ToPrimitive};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const DIGITS: u32 = 12;
const PICOS_PER_DOLLAR: i128 = 10_i128.pow(DIGITS);

/// An amount in whole pico-dollars, so that a price per million tokens with six decimals is exact for one token.
/// JSON shows it as a decimal string. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usd(i128);

impl Usd {
    pub const ZERO: Self = Self(0);

    pub const fn from_picos(picos: i128) -> Self {
        Self(picos)
    }

    pub const fn picos(self) -> i128 {
        self.0
    }

    /// Uses the shortest decimal that reads back as `dollars`, so that 0.1 is exactly a tenth.
    pub fn from_f64(dollars: f64) -> Option<Self> {
        format!("{dollars}").parse().ok()
    }

    /// The result is inexact. It is meant for Prometheus and charts, and never for sums.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / PICOS_PER_DOLLAR as f64
    }

    /// Returns `self × numerator / denominator`, rounded towards zero, or `None` if the denominator is 0.
    pub fn scaled(self, numerator: u64, denominator: u64) -> Option<Self> {
        let numerator = i128::from(numerator);
        let denominator = i128::from(denominator);
        let whole = self.0.checked_div(denominator)?.saturating_mul(numerator);
        Some(Self(whole.saturating_add((self.0 % denominator).saturating_mul(numerator) / denominator)))
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let picos = self.0.unsigned_abs();
        let unit = PICOS_PER_DOLLAR.unsigned_abs();
        let text = format!("{sign}{}.{:012}", picos / unit, picos % unit);
        f.pad(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl FromStr for Usd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Decimal::from_str(text)
            .or_else(|_| Decimal::from_scientific(text))
            .ok()
            .and_then(|dollars| dollars.checked_mul(Decimal::from(10_i64.pow(DIGITS)))?.round().to_i128())
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not an amount of dollars"))
    }
}

impl ops::Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl ops::Sub for Usd {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, ops::Add::add)
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_i128(self.0) }
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            i128::deserialize(deserializer).map(Self)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_and_print_exactly() {
        for text in ["0", "10", "0.1", "0.000000000001", "-2.5", "1200.000375"] {
            assert_eq!(text.parse::<Usd>().unwrap().to_string(), text);
        }
        assert_eq!(Usd::from_f64(0.1).unwrap() + Usd::from_f64(0.2).unwrap(), "0.3".parse().unwrap());
        assert_eq!(Usd::from_f64(f64::NAN), None);
        assert_eq!(Usd::from_f64(1e300), None);
    }

    #[test]
    fn a_price_for_a_million_tokens_is_exact_for_one() {
        let price: Usd = "0.0375".parse().unwrap();
        assert_eq!(price.scaled(1, 1_000_000).unwrap().to_string(), "0.0000000375");
        assert_eq!(price.scaled(1, 0), None);
    }
}

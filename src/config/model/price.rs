//! The configured prices.

use std::fmt;

use jiff::Timestamp;
use wildmatch::WildMatch;

use crate::record::{Extras, Usd};

/// The configured prices, in the order in which they are tried: the most specific first, and then the latest first.
#[derive(Clone, Debug, Default)]
pub struct Prices(pub Vec<Price>);

#[derive(Clone, Debug)]
pub struct Price {
    pub model: WildMatch,
    pub backend: Option<String>,
    pub from: Option<Timestamp>,
    pub standard: PriceList,
    /// The prices for each service tier that a backend may report, by its lowercase name.
    pub tiers: Vec<(String, PriceList)>,
    /// What the rates for tokens are multiplied by in each region that a backend may report, by its lowercase name.
    pub regions: Vec<(String, Factor)>,
}

impl Price {
    pub fn is_pattern(&self) -> bool {
        self.model.pattern_chars().iter().any(|letter| matches!(letter, '*' | '?'))
    }
}

/// An exact multiplier of prices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor {
    pub millionths: u64,
}

impl Factor {
    pub const ONE: Self = Self { millionths: 1_000_000 };

    pub fn times(self, price: Usd) -> Usd {
        price.scaled(self.millionths, Self::ONE.millionths).unwrap_or(price)
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.millionths as f64 / Self::ONE.millionths as f64).fmt(f)
    }
}

#[derive(Clone, Debug, Default)]
pub struct PriceList {
    pub rates: RateCard,
    /// The rates for prompts of more than the given number of tokens, in ascending order of that number.
    pub long_context: Vec<(u64, RateCard)>,
}

/// USD per million tokens. A rate that a tier or a long-context entry omits is inherited from its parent table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RateCard {
    pub input: Option<Usd>,
    pub cached_input: Option<Usd>,
    pub cache_write: Option<Usd>,
    pub cache_write_1h: Option<Usd>,
    pub output: Option<Usd>,
    /// Fees are per thousand.
    pub extras: Extras<Option<Usd>>,
}

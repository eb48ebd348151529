//! Token counts split into the kinds that have a rate each.

use crate::{
    config::RateCard,
    record::{Attempt, Outcome, Rates, UsageSource, Usd},
};

/// A count above this is a fault of the backend, and a cost made from it would swamp every true one.
const MAX_COUNT: u64 = 10_000_000_000;

/// An attempt's tokens by kind. No token is counted in two kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub fresh_input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub cache_write_1h: u64,
    pub output: u64,
}

impl Tokens {
    /// Returns `None` if the counts are missing or absurd. An error with no output counts as zero tokens.
    pub fn of(attempt: &Attempt) -> Option<Self> {
        if attempt.usage_source == UsageSource::None {
            let may_have_output = matches!(attempt.outcome, Outcome::Ok | Outcome::Length | Outcome::Unmeasured);
            if may_have_output || attempt.has_unknown_usage {
                return None;
            }
            return Some(Self::default());
        }
        let usage = attempt.usage;
        let input = usage.input.unwrap_or(0);
        let output = usage.output.unwrap_or(0);
        if input > MAX_COUNT || output > MAX_COUNT || (usage.input.is_none() && usage.output.is_none()) {
            return None;
        }
        // A part cannot be larger than its whole.
        let cached_input = usage.cached_input.unwrap_or(0).min(input);
        let written = usage.cache_write.unwrap_or(0).min(input - cached_input);
        let cache_write_1h = usage.cache_write_1h.unwrap_or(0).min(written);
        let fresh_input = input - cached_input - written;
        Some(Self { fresh_input, cached_input, cache_write: written - cache_write_1h, cache_write_1h, output })
    }

    pub fn input(&self) -> u64 {
        self.fresh_input + self.cached_input + self.cache_write + self.cache_write_1h
    }

    /// Returns `None` if tokens of some kind were used and the card has no rate for them.
    pub fn rates_from(&self, card: &RateCard) -> Option<Rates> {
        if card.input.is_none() && card.output.is_none() {
            return None;
        }
        // A kind of token that was not used needs no rate.
        let needed = |rate: Option<Usd>, count: u64| if count == 0 { rate.or(Some(Usd::ZERO)) } else { rate };
        let cache_write = card.cache_write.or(card.input);
        Some(Rates {
            input: needed(card.input, self.fresh_input)?,
            cached_input: needed(card.cached_input.or(card.input), self.cached_input)?,
            cache_write: needed(cache_write, self.cache_write)?,
            cache_write_1h: needed(card.cache_write_1h.or(cache_write), self.cache_write_1h)?,
            output: needed(card.output, self.output)?,
        })
    }

    pub fn cost(&self, rates: &Rates) -> Usd {
        let parts = [
            (rates.input, self.fresh_input),
            (rates.cached_input, self.cached_input),
            (rates.cache_write, self.cache_write),
            (rates.cache_write_1h, self.cache_write_1h),
            (rates.output, self.output),
        ];
        let picos = parts.iter().map(|(rate, count)| rate.picos().saturating_mul(i128::from(*count)));
        Usd::from_picos(picos.fold(0, i128::saturating_add) / 1_000_000)
    }
}

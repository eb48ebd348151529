//! Splits a usage into the kinds that have a rate each, and applies the rates.

use std::collections::BTreeMap;

use crate::{
    config::RateCard,
    record::{Attempt, Extra, Extras, Outcome, Rates, Usage, UsageSource, Usd},
};

/// A count above this is a fault of the backend, and a cost made from it would swamp every true one.
const MAX_COUNT: u64 = 10_000_000_000;

/// An attempt's tokens by kind. No token is counted in two of the five plain kinds. An extra is part of the kind that
/// `whole_of` gives for it, and no token is in two extras.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    fresh_input: u64,
    cached_input: u64,
    cache_write: u64,
    cache_write_1h: u64,
    output: u64,
    extras: Extras<u64>,
}

/// What some tokens cost at one card's rates.
pub struct Bill {
    pub usd: Usd,
    pub rates: Rates,
    pub extra_rates: BTreeMap<String, Usd>,
    /// The key of the first rate that was needed and is not known. `usd` is then a lower bound.
    pub missing_rate: Option<&'static str>,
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
        let mut tokens = Self::from_usage(&attempt.usage)?;
        tokens.extras[Extra::Requests] = 1;
        Some(tokens)
    }

    pub fn from_usage(usage: &Usage) -> Option<Self> {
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
        let cache_write = written - cache_write_1h;
        let plain = Self { fresh_input, cached_input, cache_write, cache_write_1h, output, extras: Extras::default() };
        Some(Self { extras: plain.split_extras(usage), ..plain })
    }

    /// Caps each extra at what is left of its whole, and takes the cached part out of each medium's input.
    fn split_extras(mut self, usage: &Usage) -> Extras<u64> {
        let reported = |extra| u64::from(usage.extras[extra]);
        let mut extras = Extras::default();
        for (input, cached) in [
            (Extra::InputAudio, Extra::CachedAudio),
            (Extra::InputImage, Extra::CachedImage),
            (Extra::InputVideo, Extra::CachedVideo),
        ] {
            extras[cached] = self.take(cached, reported(cached));
            let rest = reported(input).saturating_sub(extras[cached]);
            extras[input] = self.take(input, rest);
            // What does not fit in the fresh input must have been cached, even if the backend does not say so.
            extras[cached] += self.take(cached, rest - extras[input]);
        }
        #[rustfmt::skip]
        let others = [
            Extra::CacheWrite12h, Extra::OutputAudio, Extra::OutputImage, Extra::OutputVideo,
            Extra::Citations, Extra::WebSearches, Extra::FileSearches,
        ];
        for extra in others {
            extras[extra] = self.take(extra, reported(extra));
        }
        extras[Extra::Reasoning] = self.take(Extra::Reasoning, usage.reasoning.unwrap_or(0));
        extras
    }

    /// Removes up to `count` tokens from the kind that `extra` is part of, and returns how many that was.
    fn take(&mut self, extra: Extra, count: u64) -> u64 {
        let Some(whole) = self.whole_of(extra) else { return count };
        let taken = count.min(*whole);
        *whole -= taken;
        taken
    }

    fn whole_of(&mut self, extra: Extra) -> Option<&mut u64> {
        match extra {
            Extra::CacheWrite12h => Some(&mut self.cache_write),
            Extra::InputAudio | Extra::InputImage | Extra::InputVideo => Some(&mut self.fresh_input),
            Extra::CachedAudio | Extra::CachedImage | Extra::CachedVideo => Some(&mut self.cached_input),
            Extra::OutputAudio | Extra::OutputImage | Extra::OutputVideo | Extra::Reasoning => Some(&mut self.output),
            Extra::Citations | Extra::WebSearches | Extra::FileSearches | Extra::Requests => None,
        }
    }

    pub fn input(&self) -> u64 {
        self.fresh_input + self.cached_input + self.cache_write + self.cache_write_1h
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns `None` if plain tokens of some kind were used and the card has no rate for them. An extra with no rate
    /// is charged as the plain kind that it is part of.
    pub fn bill(&self, card: &RateCard) -> Option<Bill> {
        let mut plain = *self;
        let mut per_million = Vec::new();
        let mut extra_rates = BTreeMap::new();
        let mut missing_rate = (self.cache_write_1h > 0 && card.cache_write_1h.is_none()).then_some("cache_write_1h");
        for (extra, count) in self.extras.iter().filter(|(_, count)| *count > 0) {
            if card.extras[extra].is_none() && needs_own_rate(extra) {
                missing_rate = missing_rate.or(Some(extra.rate_key()));
            }
            let Some(rate) = card.extras[extra].or_else(|| least_rate(extra, card)) else { continue };
            plain.take(extra, count);
            per_million.push((rate, if extra.is_fee() { count * 1000 } else { count }));
            extra_rates.insert(extra.rate_key().to_owned(), rate);
        }
        let rates = plain.rates_from(card)?;
        per_million.extend([
            (rates.input, plain.fresh_input),
            (rates.cached_input, plain.cached_input),
            (rates.cache_write, plain.cache_write),
            (rates.cache_write_1h, plain.cache_write_1h),
            (rates.output, plain.output),
        ]);
        let picos = per_million.iter().map(|(rate, count)| rate.picos().saturating_mul(i128::from(*count)));
        let usd = Usd::from_picos(picos.fold(0, i128::saturating_add) / 1_000_000);
        Some(Bill { usd, rates, extra_rates, missing_rate })
    }

    fn rates_from(&self, card: &RateCard) -> Option<Rates> {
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
}

/// False for what providers usually bill as plain tokens, or not at all.
fn needs_own_rate(extra: Extra) -> bool {
    use Extra::{CachedImage, CachedVideo, InputImage, InputVideo, Reasoning, Requests};
    !matches!(extra, InputImage | InputVideo | CachedImage | CachedVideo | Reasoning | Requests)
}

/// A lower bound for a rate that is not known. OpenAI's 12-hour cache costs at least twice the input.
fn least_rate(extra: Extra, card: &RateCard) -> Option<Usd> {
    let twice_the_input = card.input.map(|input| input + input);
    twice_the_input.max(card.cache_write).filter(|_| extra == Extra::CacheWrite12h)
}

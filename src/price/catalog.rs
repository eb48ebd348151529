//! The bundled `genai-prices` catalog, turned into exact rates.
//!
//! The catalog gives totals as floats and hides its rates, so they are found by asking for one kind of token at a time.

use std::{
    collections::HashMap,
    time::{Duration, UNIX_EPOCH},
};

use genai_prices::{Calculator, ErrorKind, PriceRequest, Usage, UsageKey};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{tier::special_tier, tokens::Tokens};
use crate::{
    config::RateCard,
    record::{Attempt, Rates, Usd},
};

/// Rates are cached for periods of this length. The catalog's prices change at midnight, and off-peak prices on the
/// half hour.
const PERIOD_SECONDS: i64 = 15 * 60;
const MAX_CACHED: usize = 4096;
const MILLION: f64 = 1e6;

#[derive(Default)]
pub struct Catalog {
    cache: Mutex<HashMap<Lookup, Vec<Band>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Lookup {
    provider: String,
    model: String,
    tier: Option<String>,
    period: i64,
}

/// A range of prompt sizes that are known to have the same rates.
struct Band {
    smallest: u64,
    largest: u64,
    listing: Listing,
}

/// What the catalog says about a model.
#[derive(Clone, Copy, PartialEq)]
enum Listing {
    UnknownModel,
    /// The catalog knows the model, but its price cannot be expressed as rates for tokens.
    NoUsableRates,
    Rates(RateCard),
}

impl Catalog {
    /// Decodes the catalog in advance. That takes tens of milliseconds, which the first record should not wait for.
    pub fn load() {
        let _ = Calculator::bundled();
    }

    /// Prefers the model that was served, since an alias or an Azure deployment may stand for any model.
    pub fn rates(&self, provider: &str, attempt: &Attempt, tokens: &Tokens, at: Timestamp) -> Option<Rates> {
        for model in [&attempt.served_model, &attempt.model].into_iter().flatten() {
            let lookup = Lookup {
                provider: provider.to_owned(),
                model: model.clone(),
                tier: special_tier(attempt).map(str::to_ascii_lowercase),
                period: at.as_second().div_euclid(PERIOD_SECONDS),
            };
            match self.cached_listing(lookup, tokens.input().max(1)) {
                Listing::UnknownModel => {}
                Listing::NoUsableRates => return None,
                Listing::Rates(card) => return tokens.rates_from(&card),
            }
        }
        None
    }

    fn cached_listing(&self, lookup: Lookup, prompt: u64) -> Listing {
        let mut cache = self.cache.lock();
        let holds_prompt = |band: &&Band| (band.smallest..=band.largest).contains(&prompt);
        if let Some(band) = cache.get(&lookup).and_then(|bands| bands.iter().find(holds_prompt)) {
            return band.listing;
        }
        let listing = lookup.listing(prompt);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let bands = cache.entry(lookup).or_default();
        if !matches!(listing, Listing::Rates(_)) {
            bands.push(Band { smallest: 0, largest: u64::MAX, listing });
        } else if let Some(band) = bands.iter_mut().find(|band| band.listing == listing) {
            // Rates only rise with the prompt, so two sizes with the same rates share them with all sizes between.
            band.smallest = band.smallest.min(prompt);
            band.largest = band.largest.max(prompt);
        } else {
            bands.push(Band { smallest: prompt, largest: prompt, listing });
        }
        listing
    }
}

impl Lookup {
    fn is_listed(&self) -> bool {
        let usage = Usage::from([(UsageKey::INPUT_TOKENS, 1.0)]);
        let price =
            Calculator::bundled().calculate(&PriceRequest::new(&self.model, &usage).with_provider_id(&self.provider));
        !price.is_err_and(|error| error.kind() == ErrorKind::ModelNotFound)
    }

    fn listing(&self, prompt: u64) -> Listing {
        if !self.is_listed() {
            return Listing::UnknownModel;
        }
        let Some(standard) = self.card(prompt, None) else { return Listing::NoUsableRates };
        let Some(tier) = &self.tier else { return Listing::Rates(standard) };
        match self.card(prompt, Some(tier)) {
            // For a tier that it does not know, the catalog silently gives the standard rates.
            Some(card) if card != standard => Listing::Rates(card),
            _ => Listing::NoUsableRates,
        }
    }

    fn card(&self, prompt: u64, tier: Option<&str>) -> Option<RateCard> {
        let prompt = prompt as f64;
        let at = UNIX_EPOCH + Duration::from_secs(u64::try_from(self.period * PERIOD_SECONDS).ok()?);
        let ask = |kinds: &[UsageKey]| {
            let mut usage = Usage::from([(UsageKey::INPUT_TOKENS, prompt), (UsageKey::OUTPUT_TOKENS, MILLION)]);
            for kind in kinds {
                usage.insert(kind.clone(), prompt);
            }
            let mut request =
                PriceRequest::new(&self.model, &usage).with_provider_id(&self.provider).with_timestamp(at);
            request.price_context.extend(tier.map(|tier| ("service_tier", tier)));
            Calculator::bundled().calculate(&request).ok()
        };
        let input_rate = |kinds: &[UsageKey]| exact(ask(kinds)?.input_price / prompt * MILLION);
        let plain = ask(&[])?;
        if plain.total_price - plain.input_price - plain.output_price > 1e-9 {
            // There is a fee for each request, which rates for tokens cannot express.
            return None;
        }
        // A model that the catalog lists with no price comes out as free.
        let known = |rate: Option<Usd>| rate.filter(|rate| *rate > Usd::ZERO);
        let input = known(exact(plain.input_price / prompt * MILLION))?;
        Some(RateCard {
            input: Some(input),
            cached_input: input_rate(&[UsageKey::CACHE_READ_TOKENS]),
            cache_write: input_rate(&[UsageKey::CACHE_WRITE_TOKENS]),
            cache_write_1h: input_rate(&[UsageKey::CACHE_WRITE_TOKENS, UsageKey::CACHE_WRITE_1H_TOKENS]),
            output: known(exact(plain.output_price)),
        })
    }
}

/// Rounds to nine decimals, which keeps any list price and removes the floating-point error.
fn exact(rate: f64) -> Option<Usd> {
    format!("{rate:.9}").parse().ok()
}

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

use super::{special_tier, tokens::Tokens};
use crate::{
    config::RateCard,
    record::{Attempt, Rates, Usd},
};

/// The catalog's prices change at midnight, and some at the half hours of off-peak times.
const PERIOD_SECONDS: i64 = 15 * 60;
const MAX_CACHED: usize = 4096;
const MILLION: f64 = 1e6;

#[derive(Default)]
pub struct Catalog {
    cache: Mutex<HashMap<Question, Vec<Band>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Question {
    provider: String,
    model: String,
    tier: Option<String>,
    period: i64,
}

/// Prompt sizes that are known to have the same rates.
struct Band {
    smallest: u64,
    largest: u64,
    card: Listing,
}

/// `None` for a model that the catalog does not know. One that it knows may still have no rates that can be used.
type Listing = Option<Option<RateCard>>;

impl Catalog {
    /// Decoding takes tens of milliseconds, which the first record should not wait for.
    pub fn load() {
        let _ = Calculator::bundled();
    }

    /// Goes by the model that was served, since an alias or an Azure deployment may stand for any.
    pub fn rates(&self, provider: &str, attempt: &Attempt, tokens: &Tokens, at: Timestamp) -> Option<Rates> {
        let card = [&attempt.served_model, &attempt.model].into_iter().flatten().find_map(|model| {
            let question = Question {
                provider: provider.to_owned(),
                model: model.clone(),
                tier: special_tier(attempt).map(str::to_ascii_lowercase),
                period: at.as_second().div_euclid(PERIOD_SECONDS),
            };
            self.card(question, tokens.input().max(1))
        })??;
        tokens.rates_from(&card)
    }

    fn card(&self, question: Question, prompt: u64) -> Listing {
        let mut cache = self.cache.lock();
        let holds = |band: &&Band| (band.smallest..=band.largest).contains(&prompt);
        if let Some(band) = cache.get(&question).and_then(|bands| bands.iter().find(holds)) {
            return band.card;
        }
        let card = question.is_listed().then(|| question.answer(prompt));
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        // Rates only rise with the prompt, so two sizes with the same rates share them with all sizes between.
        let bands = cache.entry(question).or_default();
        match bands.iter_mut().find(|band| card.flatten().is_some() && band.card == card) {
            Some(band) => (band.smallest, band.largest) = (band.smallest.min(prompt), band.largest.max(prompt)),
            None if card.flatten().is_none() => bands.push(Band { smallest: 0, largest: u64::MAX, card }),
            None => bands.push(Band { smallest: prompt, largest: prompt, card }),
        }
        card
    }
}

impl Question {
    fn is_listed(&self) -> bool {
        let usage = Usage::from([(UsageKey::INPUT_TOKENS, 1.0)]);
        let price =
            Calculator::bundled().calculate(&PriceRequest::new(&self.model, &usage).with_provider_id(&self.provider));
        !price.is_err_and(|error| error.kind() == ErrorKind::ModelNotFound)
    }

    fn answer(&self, prompt: u64) -> Option<RateCard> {
        let standard = self.card(prompt, None)?;
        match &self.tier {
            // For a tier that it does not know, the catalog gives the standard rates without a word.
            Some(tier) => self.card(prompt, Some(tier)).filter(|card| *card != standard),
            None => Some(standard),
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

/// Nine decimals hold a list price and drop the error of the floats.
fn exact(rate: f64) -> Option<Usd> {
    format!("{rate:.9}").parse().ok()
}

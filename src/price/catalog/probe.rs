//! Turns the catalog's prices into exact rates.
//!
//! The catalog gives totals as floats and hides its rates, so they are found by asking for one kind of token at a time.

use std::time::{Duration, UNIX_EPOCH};

use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage, UsageKey};

use super::{Listing, spelling};
use crate::{
    config::RateCard,
    price::quote::NotListed,
    record::{Extra, Extras, Usd},
};

/// Rates are cached for periods of this length. The catalog's prices change at midnight, and off-peak prices on the
/// half hour.
pub const PERIOD_SECONDS: i64 = 15 * 60;
const MILLION: f64 = 1e6;
const THOUSAND: f64 = 1e3;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub provider: String,
    pub model: String,
    pub tier: Option<String>,
    pub period: i64,
}

/// Asks about one model, in one tier, for one size of prompt.
struct Probe<'a> {
    calculator: &'a Calculator,
    lookup: &'a Lookup,
    /// The spelling that the catalog knows.
    model: &'a str,
    tier: Option<&'a str>,
    prompt: f64,
}

/// Returns an empty bill, which has the catalog's names for the provider and the model.
pub fn find(calculator: &Calculator, provider: Option<&str>, model: &str) -> Option<PriceCalculation> {
    let usage = Usage::new();
    let mut request = PriceRequest::new(model, &usage);
    request.provider_id = provider;
    calculator.calculate(&request).ok()
}

impl Lookup {
    pub fn listing(&self, calculator: &Calculator, prompt: u64) -> Listing {
        let spellings = spelling::of(&self.model);
        let known = spellings.iter().find_map(|name| Some((name, find(calculator, Some(&self.provider), name)?)));
        let (model, found) = known.ok_or(NotListed::UnknownModel)?;
        let probe = Probe { calculator, lookup: self, model, tier: None, prompt: prompt as f64 };
        let standard = probe.card().ok_or(NotListed::NoRates)?;
        let card = match self.tier.as_deref() {
            None => standard,
            // For a tier that it does not know, the catalog silently gives the standard rates.
            tier => Probe { tier, ..probe }.card().filter(|card| *card != standard).ok_or(NotListed::UnknownTier)?,
        };
        Ok((found.model_id.into(), card))
    }
}

impl Probe<'_> {
    fn card(&self) -> Option<RateCard> {
        // A model that the catalog lists with no price comes out as free.
        let input = self.input_rate(&[]).filter(|rate| *rate > Usd::ZERO)?;
        let output = self.output_rate(&[]).filter(|rate| *rate > Usd::ZERO);
        let cache_write = self.input_rate(&[UsageKey::CACHE_WRITE_TOKENS]);
        let cache_write_1h = self.input_rate(&[UsageKey::CACHE_WRITE_TOKENS, UsageKey::CACHE_WRITE_1H_TOKENS]);
        Some(RateCard {
            input: Some(input),
            cached_input: self.input_rate(&[UsageKey::CACHE_READ_TOKENS]),
            cache_write,
            cache_write_1h: cache_write_1h.filter(|_| cache_write_1h != cache_write),
            output,
            extras: self.extras(input, output),
        })
    }

    /// Where the catalog has no rate of its own for a kind of token, it gives that of text. That is right for images
    /// and video. Audio costs more than text everywhere but in some of Google's models, so elsewhere it is unknown.
    fn extras(&self, input: Usd, output: Option<Usd>) -> Extras<Option<Usd>> {
        let is_audio_rate = |rate: &Usd, text: Option<Usd>| Some(*rate) != text || self.lookup.provider == "google";
        let input_audio =
            self.input_rate(&[UsageKey::INPUT_AUDIO_TOKENS]).filter(|rate| is_audio_rate(rate, Some(input)));
        let cached = |medium, cached_medium| self.input_rate(&[UsageKey::CACHE_READ_TOKENS, medium, cached_medium]);
        let generated = |kind| self.output_rate(&[kind]).filter(|rate| *rate > Usd::ZERO);
        let per_request = self.fees(&[]).unwrap_or_default();
        let fee = |kind| self.fees(&[kind]).map(|fees| fees - per_request).filter(|fee| *fee > Usd::ZERO);
        Extras::from_fn(|extra| match extra {
            Extra::CacheWrite12h => None,
            Extra::InputAudio => input_audio,
            Extra::InputImage => self.input_rate(&[UsageKey::INPUT_IMAGE_TOKENS]),
            Extra::InputVideo => self.input_rate(&[UsageKey::INPUT_VIDEO_TOKENS]),
            Extra::CachedAudio => {
                input_audio.and(cached(UsageKey::INPUT_AUDIO_TOKENS, UsageKey::CACHE_AUDIO_READ_TOKENS))
            }
            Extra::CachedImage => cached(UsageKey::INPUT_IMAGE_TOKENS, UsageKey::CACHE_IMAGE_READ_TOKENS),
            Extra::CachedVideo => cached(UsageKey::INPUT_VIDEO_TOKENS, UsageKey::CACHE_VIDEO_READ_TOKENS),
            Extra::OutputAudio => generated(UsageKey::OUTPUT_AUDIO_TOKENS).filter(|rate| is_audio_rate(rate, output)),
            Extra::OutputImage => generated(UsageKey::OUTPUT_IMAGE_TOKENS),
            Extra::OutputVideo => generated(UsageKey::OUTPUT_VIDEO_TOKENS),
            Extra::Reasoning => generated(UsageKey::OUTPUT_REASONING_TOKENS).filter(|rate| Some(*rate) != output),
            Extra::Citations => generated(UsageKey::OUTPUT_CITATION_TOKENS),
            Extra::WebSearches => fee(UsageKey::WEB_SEARCHES),
            Extra::FileSearches => fee(UsageKey::STORAGE_SEARCHES),
            Extra::Requests => per_request.scaled(THOUSAND as u64, 1).filter(|fee| *fee > Usd::ZERO),
        })
    }

    /// The rate for a prompt that is all of these kinds.
    fn input_rate(&self, kinds: &[UsageKey]) -> Option<Usd> {
        exact(self.ask(kinds, self.prompt)?.input_price / self.prompt * MILLION)
    }

    fn output_rate(&self, kinds: &[UsageKey]) -> Option<Usd> {
        exact(self.ask(kinds, MILLION)?.output_price)
    }

    /// What one request costs beside its tokens, with a thousand of each of these kinds.
    fn fees(&self, kinds: &[UsageKey]) -> Option<Usd> {
        let price = self.ask(kinds, THOUSAND)?;
        exact((price.total_price - price.input_price - price.output_price).max(0.0))
    }

    fn ask(&self, kinds: &[UsageKey], count: f64) -> Option<PriceCalculation> {
        let mut usage = Usage::from([(UsageKey::INPUT_TOKENS, self.prompt), (UsageKey::OUTPUT_TOKENS, MILLION)]);
        for kind in kinds {
            usage.insert(kind.clone(), count);
        }
        let at = UNIX_EPOCH + Duration::from_secs(u64::try_from(self.lookup.period * PERIOD_SECONDS).ok()?);
        let mut request =
            PriceRequest::new(self.model, &usage).with_provider_id(&self.lookup.provider).with_timestamp(at);
        if let Some(tier) = self.tier {
            // The catalog has Anthropic's fast mode as a `speed`, and OpenAI's as a `service_tier`.
            request.price_context.extend([("service_tier", tier), ("speed", tier)]);
        }
        self.calculator.calculate(&request).ok()
    }
}

/// Rounds to nine decimals, which keeps any list price and removes the floating-point error.
fn exact(rate: f64) -> Option<Usd> {
    format!("{rate:.9}").parse().ok()
}

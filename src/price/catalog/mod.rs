//! Looks up rates in the `genai-prices` catalog, and caches them.

mod probe;
mod spelling;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use self::probe::{Lookup, PERIOD_SECONDS};
use super::quote::{NotListed, Origin, Quote, Subject, multiplied};
use crate::config::{CatalogData, Factor, RateCard};

const MAX_CACHED: usize = 4096;
/// Anthropic's surcharge for `inference_geo = "us"`, which the catalog does not have.
const US_ONLY: Factor = Factor { millionths: 1_100_000 };

pub struct Catalog {
    pub data: CatalogData,
    cache: Mutex<HashMap<Lookup, Vec<Band>>>,
}

/// A range of prompt sizes that are known to have the same rates.
struct Band {
    smallest: u64,
    largest: u64,
    listing: Listing,
}

/// The catalog's own name for a model, and its rates.
type Listing = Result<(Arc<str>, RateCard), NotListed>;

impl Catalog {
    pub fn new(data: CatalogData) -> Self {
        Self { data, cache: Mutex::default() }
    }

    pub fn quote<'a>(
        &self,
        provider: &'a str,
        factor: Factor,
        subject: &Subject,
        prompt: u64,
    ) -> Result<Quote<'a>, NotListed> {
        // The model that served comes first, since an alias or an Azure deployment may stand for any model. Bedrock's
        // answers leave out the `global.` or `us.` of the id that was asked for, and that decides its price.
        let mut models = [subject.served_model, subject.model];
        if provider == "aws" {
            models.reverse();
        }
        for model in models.into_iter().flatten() {
            let lookup = Lookup {
                provider: provider.to_owned(),
                model: model.to_owned(),
                tier: subject.special_tier().map(str::to_ascii_lowercase),
                period: subject.at.as_second().div_euclid(PERIOD_SECONDS),
            };
            let (model, card) = match self.cached_listing(lookup, prompt.max(1)) {
                Err(NotListed::UnknownModel) => continue,
                listing => listing?,
            };
            let is_us_only = provider == "anthropic" && subject.region == Some("us");
            let origin = Origin::Catalog { provider, model, factor };
            return Ok(Quote::new(origin, multiplied(card, factor, factor), subject, is_us_only.then_some(US_ONLY)));
        }
        Err(NotListed::UnknownModel)
    }

    /// The provider that makes a model, if its name shows that.
    pub fn maker_of(&self, model: &str) -> Option<String> {
        spelling::of(model)
            .iter()
            .find_map(|name| probe::find(self.data.calculator(), None, name))
            .map(|it| it.provider_id)
    }

    fn cached_listing(&self, lookup: Lookup, prompt: u64) -> Listing {
        let mut cache = self.cache.lock();
        let holds_prompt = |band: &&Band| (band.smallest..=band.largest).contains(&prompt);
        if let Some(band) = cache.get(&lookup).and_then(|bands| bands.iter().find(holds_prompt)) {
            return band.listing.clone();
        }
        let listing = lookup.listing(self.data.calculator(), prompt);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let bands = cache.entry(lookup).or_default();
        if listing == Err(NotListed::UnknownModel) {
            bands.push(Band { smallest: 0, largest: u64::MAX, listing: listing.clone() });
        } else if let Some(band) = bands.iter_mut().find(|band| band.listing == listing) {
            // Rates only rise with the prompt, so two sizes with the same rates share them with all sizes between.
            band.smallest = band.smallest.min(prompt);
            band.largest = band.largest.max(prompt);
        } else {
            // Most models have one band, and a vector would otherwise make room for four.
            bands.reserve_exact(1);
            bands.push(Band { smallest: prompt, largest: prompt, listing: listing.clone() });
        }
        listing
    }
}

//! Warnings about prices that the catalog shows to be doubtful.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    configured,
    pricer::Pricer,
    quote::{Origin, Subject},
};
use crate::{
    config::{Backend, Config, Price, RateCard},
    record::Usd,
};

/// The catalog's rates for a prompt of this size show whether a model has a price for long prompts.
const LONG_PROMPT: u64 = 1_000_000;
const DISCOUNT_ADVICE: &str = "for a discount, use `price_factor` on the backend instead";

/// A model of the catalog whose price an entry replaces.
struct Overridden {
    card: RateCard,
    has_long_context: bool,
}

pub fn warnings(config: &Config, now: Timestamp) -> Vec<String> {
    let backends: Vec<_> = config.backends.iter().filter(|backend| backend.uses_catalog()).collect();
    let mut warnings = Vec::new();
    if backends.is_empty() {
        return warnings;
    }
    let catalog = &config.catalog;
    if catalog.date.is_old_at(now.as_second()) {
        let days = catalog.date.age_in_days(now.as_second());
        warnings.push(format!("{catalog} is {days} days old; {}", catalog.how_to_update()));
    }
    let pricer = Pricer::new(config);
    for price in &config.prices.0 {
        let models = backends.iter().flat_map(|backend| overridden(config, &pricer, price, backend, now)).collect();
        warnings.extend(omission_warning(price, &models));
        warnings.extend(spread_warning(price, &models));
    }
    warnings
}

/// The models that `price` takes from the catalog on one backend, now or once it starts to apply.
fn overridden(
    config: &Config,
    pricer: &Pricer,
    price: &Price,
    backend: &Backend,
    now: Timestamp,
) -> BTreeMap<Arc<str>, Overridden> {
    let exact_name = price.model.to_string();
    let mut names = vec![exact_name.as_str()];
    if price.is_pattern() {
        // A provider also sells other providers' models, as Azure does OpenAI's.
        let models = config.catalog.calculator().providers().flat_map(|provider| provider.models());
        names = models.map(|model| model.id()).collect();
    }
    let mut models = BTreeMap::new();
    for name in names {
        let at = price.from.unwrap_or(now).max(now);
        let subject = Subject { backend: &backend.name, model: Some(name), at, ..Subject::default() };
        if !configured::entry(&config.prices, &subject).is_some_and(|chosen| std::ptr::eq(chosen, price)) {
            continue;
        }
        let Ok(quote) = pricer.listed(&subject, 1) else { continue };
        let Origin::Catalog { model, .. } = quote.origin else { continue };
        if price.is_pattern() && *model != *name {
            continue;
        }
        let has_long_context = pricer.listed(&subject, LONG_PROMPT).is_ok_and(|long| long.card != quote.card);
        models.insert(model, Overridden { card: quote.card, has_long_context });
    }
    models
}

fn omission_warning(price: &Price, models: &BTreeMap<Arc<str>, Overridden>) -> Option<String> {
    let ours = &price.standard;
    let omitted = |Overridden { card, has_long_context }: &Overridden| {
        let keys = [
            ("`cached_input`", ours.rates.cached_input.is_none() && card.cached_input != card.input),
            ("`cache_write`", ours.rates.cache_write.is_none() && card.cache_write != card.input),
            ("`long_context`", ours.long_context.is_empty() && *has_long_context),
        ];
        keys.into_iter().filter(|(_, is_omitted)| *is_omitted).map(|(key, _)| key).collect::<Vec<_>>()
    };
    let (model, keys) = models.iter().map(|(name, model)| (name, omitted(model))).max_by_key(|(_, keys)| keys.len())?;
    if keys.is_empty() {
        return None;
    }
    Some(format!(
        "the price of {:?} leaves out {}, which the catalog has for {model}, so those tokens get the ordinary rates; \
         {DISCOUNT_ADVICE}",
        price.model.to_string(),
        keys.join(" and ")
    ))
}

/// Prices differ widely if one is more than twice another.
fn spread_warning(price: &Price, models: &BTreeMap<Arc<str>, Overridden>) -> Option<String> {
    let spread = |kind: &str, rate: fn(&RateCard) -> Option<Usd>| {
        let rates = models.iter().filter_map(|(name, model)| Some((rate(&model.card)?, name)));
        let (low, cheapest) = rates.clone().min()?;
        let (high, dearest) = rates.max()?;
        if high <= low + low || !price.is_pattern() {
            return None;
        }
        Some(format!(
            "the price of {:?} covers {} models of the catalog, whose {kind} costs from ${low} ({cheapest}) to ${high} \
             ({dearest}); {DISCOUNT_ADVICE}",
            price.model.to_string(),
            models.len()
        ))
    };
    spread("input", |card| card.input).or_else(|| spread("output", |card| card.output))
}

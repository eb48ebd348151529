//! Picks the configured price that applies to an attempt.

use super::quote::{Origin, Quote, Subject};
use crate::config::{Price, PriceList, Prices, RateCard};

pub fn quote<'a>(prices: &'a Prices, subject: &Subject, prompt: u64) -> Option<Quote<'a>> {
    let price = entry(prices, subject)?;
    let list = list_for_tier(price, subject)?;
    let long = long_context(list, prompt);
    if long.is_none() && list.long_context.is_empty() && long_context(&price.standard, prompt).is_some() {
        // A long prompt costs more, but the file does not say how much more in this tier.
        return None;
    }
    let region = price.regions.iter().find(|(name, _)| subject.region.is_some_and(|it| it.eq_ignore_ascii_case(name)));
    let card = *long.unwrap_or(&list.rates);
    Some(Quote::new(Origin::Configured(price), card, subject, region.map(|(_, factor)| *factor)))
}

/// The provider bills the model that served, so an entry under exactly that name beats the requested model's. An entry
/// that names the backend is kept, because that is how to price an alias or a fine-tune.
pub fn entry<'a>(prices: &'a Prices, subject: &Subject) -> Option<&'a Price> {
    let holds = |price: &&Price| {
        price.from.is_none_or(|from| from <= subject.at)
            && price.backend.as_ref().is_none_or(|backend| backend == subject.backend)
    };
    let matching = |model| prices.0.iter().filter(holds).filter(move |price| price.model.matches(model));
    let requested = matching(subject.model.or(subject.served_model).unwrap_or_default()).next();
    let Some(served_model) = subject.served_model.filter(|served| Some(*served) != subject.model) else {
        return requested;
    };
    if requested.is_some_and(|price| price.backend.is_some()) {
        return requested;
    }
    let exact = matching(served_model).find(|price| !price.is_pattern());
    exact.or(requested).or_else(|| matching(served_model).next())
}

/// A price with no tiers applies to every tier. A price with tiers does not apply to a special tier that it omits.
fn list_for_tier<'a>(price: &'a Price, subject: &Subject) -> Option<&'a PriceList> {
    let reported = subject.service_tier.unwrap_or_default();
    if let Some((_, list)) = price.tiers.iter().find(|(name, _)| name.eq_ignore_ascii_case(reported)) {
        return Some(list);
    }
    if price.tiers.is_empty() || subject.special_tier().is_none() {
        return Some(&price.standard);
    }
    None
}

fn long_context(list: &PriceList, prompt: u64) -> Option<&RateCard> {
    list.long_context.iter().rev().find(|(above, _)| prompt > *above).map(|(_, card)| card)
}

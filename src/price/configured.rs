//! Picks the configured price that applies to an attempt.

use jiff::Timestamp;

use super::{tier::special_tier, tokens::Tokens};
use crate::{
    config::{Price, PriceList, Prices, RateCard},
    record::{Attempt, Rates},
};

pub fn rates(prices: &Prices, attempt: &Attempt, tokens: &Tokens, at: Timestamp) -> Option<Rates> {
    let model = attempt.model.as_deref().or(attempt.served_model.as_deref()).unwrap_or_default();
    let price = prices.0.iter().find(|price| {
        price.from.is_none_or(|from| from <= at)
            && price.backend.as_ref().is_none_or(|backend| *backend == attempt.backend)
            && price.model.matches(model)
    })?;
    let list = list_for_tier(price, attempt)?;
    let long = long_context(list, tokens);
    if long.is_none() && list.long_context.is_empty() && long_context(&price.standard, tokens).is_some() {
        // A long prompt costs more, but the file does not say how much more in this tier.
        return None;
    }
    tokens.rates_from(long.unwrap_or(&list.rates))
}

/// A price with no tiers applies to every tier. A price with tiers does not apply to a special tier that it omits.
fn list_for_tier<'a>(price: &'a Price, attempt: &Attempt) -> Option<&'a PriceList> {
    let reported = attempt.service_tier.as_deref().unwrap_or_default();
    if let Some((_, list)) = price.tiers.iter().find(|(name, _)| name.eq_ignore_ascii_case(reported)) {
        return Some(list);
    }
    if price.tiers.is_empty() || special_tier(attempt).is_none() {
        return Some(&price.standard);
    }
    None
}

fn long_context<'a>(list: &'a PriceList, tokens: &Tokens) -> Option<&'a RateCard> {
    list.long_context.iter().rev().find(|(above, _)| tokens.input() > *above).map(|(_, card)| card)
}

//! Picks the configured price that holds for an attempt.

use jiff::Timestamp;

use super::{special_tier, tokens::Tokens};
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

/// A price with no tiers holds for all. One with tiers says nothing of those that it does not list.
fn list_for_tier<'a>(price: &'a Price, attempt: &Attempt) -> Option<&'a PriceList> {
    let reported = attempt.service_tier.as_deref().unwrap_or_default();
    let listed = price.tiers.iter().find(|(name, _)| name.eq_ignore_ascii_case(reported)).map(|(_, list)| list);
    listed.or_else(|| (price.tiers.is_empty() || special_tier(attempt).is_none()).then_some(&price.standard))
}

fn long_context<'a>(list: &'a PriceList, tokens: &Tokens) -> Option<&'a RateCard> {
    list.long_context.iter().rev().find(|(above, _)| tokens.input() > *above).map(|(_, card)| card)
}

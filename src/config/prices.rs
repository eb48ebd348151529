//! Reads `[prices."MODEL"]`.

use std::cmp::Reverse;

use wildmatch::WildMatch;

use super::{
    model::{Factor, Price, PriceList, Prices, RateCard},
    routes::{KnownBackends, backend_name},
    table::{Table, Value},
};
use crate::record::{Extras, Usd};

/// A larger factor is most likely a percentage.
const MAX_FACTOR: f64 = 4.0;

pub fn read(root: &Table, known: KnownBackends) -> Prices {
    let mut prices = vec![];
    for (model, entries) in root.map("prices") {
        prices.extend(read_model_prices(model, &entries, known));
    }
    prices.sort_by_cached_key(precedence);
    Prices(prices)
}

/// A price that sorts lower is tried first. One for a single backend comes before a general one, an exact name before a
/// pattern, a longer pattern before a shorter one, and a later date before an earlier one.
fn precedence(price: &Price) -> impl Ord + use<> {
    let pattern = price.model.to_string();
    let literals = pattern.chars().filter(|letter| !matches!(letter, '*' | '?')).count();
    (price.backend.is_none(), price.is_pattern(), Reverse(literals), pattern, Reverse(price.from))
}

fn read_model_prices(model: &str, entries: &Value, known: KnownBackends) -> Vec<Price> {
    let mut prices: Vec<Price> = vec![];
    for entry in entries.items() {
        let Some(price) = entry.table(|table| read_price(model, table, known)) else { continue };
        if prices.iter().any(|other| other.backend == price.backend && other.from == price.from) {
            entry.error("two prices hold from the same time; give the later one a `from` date");
        }
        prices.push(price);
    }
    prices
}

fn read_price(model: &str, table: &Table, known: KnownBackends) -> Price {
    let standard = read_price_list(table, RateCard::default());
    let backend = table.read("backend", |value| backend_name(value, known));
    let from = table.read("from", Value::time);
    let mut tiers = vec![];
    for (name, value) in table.map("tiers") {
        if let Some(list) = value.table(|tier| read_price_list(tier, standard.rates)) {
            tiers.push((name.to_lowercase(), list));
        }
    }
    let mut regions = vec![];
    for (name, value) in table.map("regions") {
        regions.extend(read_factor(&value).map(|factor| (name.to_lowercase(), factor)));
    }
    Price { model: WildMatch::new(model), backend, from, standard, tiers, regions }
}

pub fn read_factor(value: &Value) -> Option<Factor> {
    match value.as_number() {
        Some(factor) if (0.0..=MAX_FACTOR).contains(&factor) => {
            Some(Factor { millionths: (factor * Factor::ONE.millionths as f64).round() as u64 })
        }
        _ => value.reject(format!("must be a number from 0 to {MAX_FACTOR}, without quotes; write 0.8 for 20% off")),
    }
}

fn read_price_list(table: &Table, inherited: RateCard) -> PriceList {
    let rates = read_rates(table, inherited);
    let mut long_context = vec![];
    for value in table.list("long_context") {
        long_context.extend(value.table(|step| read_long_context(step, rates)).flatten());
    }
    long_context.sort_by_key(|(above, _)| *above);
    if long_context.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        table.value.error("has two `long_context` prices with the same `above`");
    }
    PriceList { rates, long_context }
}

/// Returns a prompt size, and the rates that apply above it.
fn read_long_context(table: &Table, inherited: RateCard) -> Option<(u64, RateCard)> {
    let rates = read_rates(table, inherited);
    let Some(above) = table.get("above") else {
        return table.value.reject("has no `above`; add the prompt size in tokens, such as above = 200000");
    };
    Some((above.integer(1..=1 << 32)?, rates))
}

fn read_rates(table: &Table, inherited: RateCard) -> RateCard {
    let rate = |key, inherited: Option<Usd>| table.read(key, Value::usd).or(inherited);
    RateCard {
        input: rate("input", inherited.input),
        cached_input: rate("cached_input", inherited.cached_input),
        cache_write: rate("cache_write", inherited.cache_write),
        cache_write_1h: rate("cache_write_1h", inherited.cache_write_1h),
        output: rate("output", inherited.output),
        extras: Extras::from_fn(|extra| rate(extra.rate_key(), inherited.extras[extra])),
    }
}

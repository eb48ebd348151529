//! `[prices."MODEL"]`.

use std::cmp::Reverse;

use jiff::Timestamp;
use wildmatch::WildMatch;

use super::{
    routes::{Names, backend_name},
    table::{Table, Value},
};
use crate::record::Usd;

/// In the order in which they are tried: the most specific first, and of those the latest.
#[derive(Clone, Debug, Default)]
pub struct Prices(pub Vec<Price>);

#[derive(Clone, Debug)]
pub struct Price {
    pub model: WildMatch,
    pub backend: Option<String>,
    pub from: Option<Timestamp>,
    pub standard: PriceList,
    /// By the service tier that the backend reports.
    pub tiers: Vec<(String, PriceList)>,
}

#[derive(Clone, Debug, Default)]
pub struct PriceList {
    pub rates: RateCard,
    /// For prompts of more tokens than the number, in rising order.
    pub long_context: Vec<(u64, RateCard)>,
}

/// USD for a million tokens. What a tier leaves out has been filled in from the level above it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RateCard {
    pub input: Option<Usd>,
    pub cached_input: Option<Usd>,
    pub cache_write: Option<Usd>,
    pub cache_write_1h: Option<Usd>,
    pub output: Option<Usd>,
}

pub(super) fn read(section: &Value, names: Names) -> Prices {
    let mut prices: Vec<Price> = vec![];
    for (model, entries) in section.named() {
        let first = prices.len();
        for entry in entries.items() {
            let Some(price) = entry.table(|table| read_price(model, table, names)) else { continue };
            if prices[first..].iter().any(|other| (&other.backend, other.from) == (&price.backend, price.from)) {
                entry.error("two prices hold from the same time; give the later one a `from` date");
            }
            prices.push(price);
        }
    }
    prices.sort_by_cached_key(|price| {
        let pattern = price.model.to_string();
        let literals = pattern.chars().filter(|letter| !matches!(letter, '*' | '?')).count();
        (price.backend.is_none(), pattern.contains(['*', '?']), Reverse(literals), pattern, Reverse(price.from))
    });
    Prices(prices)
}

fn read_price(model: &str, table: &Table, names: Names) -> Price {
    let standard = read_list(table, RateCard::default());
    let tier = |(name, value): (&str, Value)| {
        Some((name.to_lowercase(), value.table(|tier| read_list(tier, standard.rates))?))
    };
    Price {
        model: WildMatch::new(model),
        backend: table.read("backend", |value| backend_name(value, names)),
        from: table.read("from", Value::time),
        tiers: table.get("tiers").iter().flat_map(Value::named).filter_map(tier).collect(),
        standard,
    }
}

fn read_list(table: &Table, inherited: RateCard) -> PriceList {
    let rates = read_rates(table, inherited);
    let step = |step: &Table| {
        let rates = read_rates(step, rates);
        let Some(above) = step.get("above") else {
            return step
                .value
                .checked(Err("has no `above`; add the prompt size in tokens, such as above = 200000".into()));
        };
        Some((above.count(1..=1 << 32)?, rates))
    };
    let steps = table.get("long_context").map(|steps| steps.items()).unwrap_or_default();
    let mut long_context: Vec<(u64, RateCard)> = steps.iter().filter_map(|value| value.table(step)?).collect();
    long_context.sort_by_key(|(above, _)| *above);
    if long_context.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        table.value.error("has two `long_context` prices with the same `above`");
    }
    PriceList { rates, long_context }
}

fn read_rates(table: &Table, inherited: RateCard) -> RateCard {
    let rate = |key, inherited: Option<Usd>| table.read(key, Value::usd).or(inherited);
    RateCard {
        input: rate("input", inherited.input),
        cached_input: rate("cached_input", inherited.cached_input),
        cache_write: rate("cache_write", inherited.cache_write),
        cache_write_1h: rate("cache_write_1h", inherited.cache_write_1h),
        output: rate("output", inherited.output),
    }
}

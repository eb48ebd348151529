//! What an attempt cost. First match: the backend's hourly price, a configured price, what the backend said that it
//! charged, the catalog. Anything else is unpriced, and never $0.

mod catalog;
mod configured;
mod history;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use parking_lot::Mutex;

pub use self::history::PriceHistory;
use self::{catalog::Catalog, tokens::Tokens};
use crate::{
    config::{Config, Prices, provider_of_host},
    record::{AppliedPrice, Attempt, Cost, CostSource, Rates, Record, UsageSource, Usd},
};

/// No one request costs a million dollars: a backend that says so is wrong.
const MAX_BACKEND_COST: Usd = Usd::from_picos(10_i128.pow(18));
const MAX_WARNINGS: usize = 100;

pub struct Pricer {
    backends: HashMap<String, Terms>,
    prices: Prices,
    catalog: Catalog,
    warned: Mutex<HashSet<String>>,
}

struct Terms {
    hourly_usd: Option<Usd>,
    provider: Option<String>,
}

impl Pricer {
    pub fn new(config: &Config) -> Self {
        let backends: HashMap<_, _> = (config.backends.iter())
            .map(|backend| {
                (backend.name.clone(), Terms { hourly_usd: backend.hourly_usd, provider: backend.provider.clone() })
            })
            .collect();
        if backends.values().any(|terms| terms.provider.is_some()) {
            Catalog::load();
        }
        Self { backends, prices: config.prices.clone(), catalog: Catalog::default(), warned: Mutex::default() }
    }

    /// Sets the cost of every attempt. The share of an hourly price is left pending.
    pub fn price(&self, record: &mut Record) {
        for attempt in &mut record.attempts {
            attempt.cost = self.cost(attempt, record.arrived_at);
            if attempt.is_unpriced() {
                self.warn_once(attempt);
            }
        }
        keep_unknown_apart_from_zero(record);
    }

    /// `None` for a backend that the configuration does not name.
    pub fn hourly_price(&self, backend: &str) -> Option<Option<Usd>> {
        self.backends.get(backend).map(|terms| terms.hourly_usd)
    }

    /// For a stored record. An attempt that stays hourly keeps its share, which is the ledger's to work out again.
    pub fn reprice(&self, record: &mut Record) {
        for attempt in &mut record.attempts {
            let cost = self.cost(attempt, record.arrived_at);
            // The file may be silent on a backend because it was given as a flag, or has since been removed.
            let is_silent = !self.backends.contains_key(&attempt.backend)
                && (cost.usd.is_none() || attempt.cost.source == CostSource::Hourly);
            let stays_hourly = [cost.source, attempt.cost.source] == [CostSource::Hourly; 2];
            if !is_silent && !stays_hourly {
                attempt.cost = cost;
            }
        }
        keep_unknown_apart_from_zero(record);
    }

    /// The price is the one that held when the request arrived.
    fn cost(&self, attempt: &Attempt, arrived_at: Timestamp) -> Cost {
        let terms = self.backends.get(&attempt.backend);
        if let Some(hourly) = terms.and_then(|terms| terms.hourly_usd) {
            return Cost {
                usd: None,
                source: CostSource::Hourly,
                pending: true,
                price: Some(AppliedPrice::Hourly(hourly)),
            };
        }
        let tokens = Tokens::of(attempt);
        let by_rates = |source, rates: Rates| {
            let usd = Some(tokens?.cost(&rates));
            Some(Cost { usd, source, pending: false, price: Some(AppliedPrice::Tokens(rates)) })
        };
        let configured =
            || by_rates(CostSource::Configured, configured::rates(&self.prices, attempt, &tokens?, arrived_at)?);
        let reported = || {
            let usd = attempt.backend_cost.filter(|usd| (Usd::ZERO..=MAX_BACKEND_COST).contains(usd))?;
            Some(Cost { usd: Some(usd), source: CostSource::Backend, ..Cost::default() })
        };
        let listed = || {
            // A backend that was given as a flag is named for its host, and is in no file that `reprice` reads.
            let provider =
                terms.map_or_else(|| provider_of_host(&attempt.backend), |terms| terms.provider.as_deref())?;
            by_rates(CostSource::Catalog, self.catalog.rates(provider, attempt, &tokens?, arrived_at)?)
        };
        configured().or_else(reported).or_else(listed).unwrap_or_default()
    }

    fn warn_once(&self, attempt: &Attempt) {
        let mut warned = self.warned.lock();
        let model = attempt.model.as_deref().unwrap_or_default();
        if warned.len() < MAX_WARNINGS && !warned.contains(model) {
            warned.insert(model.to_owned());
            tracing::warn!(
                backend = attempt.backend,
                model,
                service_tier = attempt.service_tier,
                "no price is known, so costs are a lower bound; add [prices], or `hourly_usd` or `provider` to the backend"
            );
        }
    }
}

/// The $0 of an HTTP error must not become the cost of a request whose answer has no price.
fn keep_unknown_apart_from_zero(record: &mut Record) {
    if record.is_unpriced() && record.cost() == Some(Usd::ZERO) {
        for attempt in record.attempts.iter_mut().filter(|attempt| attempt.usage_source == UsageSource::None) {
            attempt.cost.usd = None;
        }
    }
}

/// The service tier, unless it is one of the providers' words for the ordinary one.
fn special_tier(attempt: &Attempt) -> Option<&str> {
    let is_ordinary = |tier: &str| {
        ["", "auto", "default", "on_demand", "standard"].iter().any(|word| tier.eq_ignore_ascii_case(word))
    };
    attempt.service_tier.as_deref().filter(|tier| !is_ordinary(tier))
}

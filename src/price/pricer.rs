//! Chooses the source of each attempt's price, and applies it.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{catalog::Catalog, configured, tokens::Tokens};
use crate::{
    config::{Config, Prices, provider_of_host},
    record::{AppliedPrice, Attempt, Cost, CostSource, Rates, Record, UsageSource, Usd},
};

/// A reported cost above a million dollars is a fault of the backend, and is ignored.
const MAX_BACKEND_COST: Usd = Usd::from_picos(10_i128.pow(18));
const MAX_WARNINGS: usize = 100;

/// The prices of one configuration.
///
/// It owns a copy of the configured prices and a cache of the catalog's rates. The collector calls `price` once for
/// each new record, and the `reprice` command calls `reprice` for stored records.
pub struct Pricer {
    backends: HashMap<String, BackendPricing>,
    prices: Prices,
    catalog: Catalog,
    warned_models: Mutex<HashSet<String>>,
}

struct BackendPricing {
    hourly_usd: Option<Usd>,
    provider: Option<String>,
}

impl Pricer {
    pub fn new(config: &Config) -> Self {
        let mut backends = HashMap::new();
        for backend in &config.backends {
            let pricing = BackendPricing { hourly_usd: backend.hourly_usd, provider: backend.provider.clone() };
            backends.insert(backend.name.clone(), pricing);
        }
        if backends.values().any(|backend| backend.provider.is_some()) {
            Catalog::load();
        }
        Self { backends, prices: config.prices.clone(), catalog: Catalog::default(), warned_models: Mutex::default() }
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

    pub(super) fn has_backend(&self, backend: &str) -> bool {
        self.backends.contains_key(backend)
    }

    /// Returns `None` for a backend that the configuration does not name, and `Some(None)` for one with no hourly
    /// price.
    pub fn hourly_price(&self, backend: &str) -> Option<Option<Usd>> {
        self.backends.get(backend).map(|backend| backend.hourly_usd)
    }

    /// Prices a stored record again. An attempt that stays hourly keeps its share, which the ledger recomputes.
    pub fn reprice(&self, record: &mut Record) {
        for attempt in &mut record.attempts {
            let cost = self.cost(attempt, record.arrived_at);
            // The file may lack a backend that was given as a flag or has since been removed. Its stored cost is kept
            // unless a new one is found for it, and an hourly share is always kept.
            let is_unknown_to_config = !self.has_backend(&attempt.backend)
                && (cost.usd.is_none() || attempt.cost.source == CostSource::Hourly);
            let stays_hourly = cost.source == CostSource::Hourly && attempt.cost.source == CostSource::Hourly;
            if !is_unknown_to_config && !stays_hourly {
                attempt.cost = cost;
            }
        }
        keep_unknown_apart_from_zero(record);
    }

    /// Uses the price that applied when the request arrived.
    pub(super) fn cost(&self, attempt: &Attempt, arrived_at: Timestamp) -> Cost {
        let backend = self.backends.get(&attempt.backend);
        if let Some(hourly) = backend.and_then(|backend| backend.hourly_usd) {
            let price = Some(AppliedPrice::Hourly(hourly));
            return Cost { usd: None, source: CostSource::Hourly, pending: true, price };
        }
        let tokens = Tokens::of(attempt);
        if let Some(tokens) = &tokens
            && let Some(rates) = configured::rates(&self.prices, attempt, tokens, arrived_at)
        {
            return token_cost(CostSource::Configured, tokens, rates);
        }
        if let Some(usd) = attempt.backend_cost
            && (Usd::ZERO..=MAX_BACKEND_COST).contains(&usd)
        {
            return Cost { usd: Some(usd), source: CostSource::Backend, ..Cost::default() };
        }
        let provider = match backend {
            Some(backend) => backend.provider.as_deref(),
            // A backend that was given as a flag is named after its host, and is in no file that `reprice` reads.
            None => provider_of_host(&attempt.backend),
        };
        if let Some(provider) = provider
            && let Some(tokens) = &tokens
            && let Some(rates) = self.catalog.rates(provider, attempt, tokens, arrived_at)
        {
            return token_cost(CostSource::Catalog, tokens, rates);
        }
        Cost::default()
    }

    /// Warns once for each model, for up to `MAX_WARNINGS` models.
    fn warn_once(&self, attempt: &Attempt) {
        let mut warned_models = self.warned_models.lock();
        let model = attempt.model.as_deref().unwrap_or_default();
        if warned_models.len() < MAX_WARNINGS && !warned_models.contains(model) {
            warned_models.insert(model.to_owned());
            tracing::warn!(
                backend = attempt.backend,
                model,
                service_tier = attempt.service_tier,
                "no price is known, so costs are a lower bound; add [prices], or `hourly_usd` or `provider` to the backend"
            );
        }
    }
}

fn token_cost(source: CostSource, tokens: &Tokens, rates: Rates) -> Cost {
    Cost { usd: Some(tokens.cost(&rates)), source, pending: false, price: Some(AppliedPrice::Tokens(rates)) }
}

/// The $0 of an HTTP error must not become the cost of a request whose answer has no price.
fn keep_unknown_apart_from_zero(record: &mut Record) {
    if record.is_unpriced() && record.cost() == Some(Usd::ZERO) {
        for attempt in record.attempts.iter_mut().filter(|attempt| attempt.usage_source == UsageSource::None) {
            attempt.cost.usd = None;
        }
    }
}

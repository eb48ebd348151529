//! Chooses the source of each attempt's price, and applies it.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{
    catalog::Catalog,
    configured,
    log::GapLog,
    quote::{NotListed, Quote, Subject},
    tokens::Tokens,
};
use crate::{
    config::{CatalogData, Config, Factor, Prices, provider_of_host},
    record::{AppliedPrice, Attempt, Cost, CostSource, Record, UsageSource, Usd},
};

/// A reported cost above a million dollars is a fault of the backend, and is ignored.
const MAX_BACKEND_COST: Usd = Usd::from_picos(10_i128.pow(18));

/// The prices of one configuration.
///
/// It owns a copy of the configured prices and a cache of the catalog's rates. The collector calls `price` once for
/// each new record, and the `reprice` command calls `reprice` for stored records.
pub struct Pricer {
    backends: HashMap<String, BackendPricing>,
    prices: Prices,
    pub(super) catalog: Catalog,
    log: GapLog,
}

struct BackendPricing {
    hourly_usd: Option<Usd>,
    provider: Option<String>,
    factor: Factor,
}

impl Pricer {
    pub fn new(config: &Config) -> Self {
        Self::with_catalog(config, config.catalog.clone())
    }

    pub(super) fn with_catalog(config: &Config, catalog: CatalogData) -> Self {
        let mut backends = HashMap::new();
        for backend in &config.backends {
            let provider = backend.provider.clone();
            let pricing = BackendPricing { hourly_usd: backend.hourly_usd, provider, factor: backend.price_factor };
            backends.insert(backend.name.clone(), pricing);
        }
        if backends.values().any(|backend| backend.provider.is_some()) {
            // The first record should not wait for the catalog to be decoded.
            catalog.calculator();
        }
        Self { backends, prices: config.prices.clone(), catalog: Catalog::new(catalog), log: GapLog::default() }
    }

    /// Sets the cost of every attempt. The share of an hourly price is left pending.
    pub fn price(&self, record: &mut Record) {
        for attempt in &mut record.attempts {
            attempt.cost = self.cost(attempt, record.arrived_at);
            self.log_gaps(attempt, record.arrived_at);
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

    /// The rates that a prompt of this size gets, unless its backend is hourly or reports a cost.
    pub fn quote(&self, subject: &Subject, prompt: u64) -> Option<Quote<'_>> {
        configured::quote(&self.prices, subject, prompt).or_else(|| self.listed(subject, prompt).ok())
    }

    /// The provider that makes a model, if its name shows that.
    pub fn maker_of(&self, model: &str) -> Option<String> {
        self.catalog.maker_of(model)
    }

    /// Says why a subject has no price, and what would give it one.
    pub fn advice(&self, subject: &Subject, prompt: u64) -> String {
        if let Some(price) = configured::entry(&self.prices, subject) {
            let entry = price.model.to_string();
            return format!(
                "[prices.'{entry}'] has no rate for this service tier, prompt size or kind of token; add it"
            );
        }
        let entry = format!("[prices.'{}']", subject.model.or(subject.served_model).unwrap_or("*"));
        let catalog = &self.catalog.data;
        let update = catalog.how_to_update();
        match self.listed(subject, prompt) {
            Err(NotListed::NoProvider) => format!("add {entry}, or give the backend `hourly_usd` or a `provider`"),
            Err(NotListed::UnknownModel) => format!("{catalog} does not list the model; {update}, or add {entry}"),
            Err(NotListed::UnknownTier) => format!("{catalog} has no rates for the tier; {update}, or add {entry}"),
            Err(NotListed::NoRates) | Ok(_) => format!("{catalog} has no rates for the model's tokens; add {entry}"),
        }
    }

    pub(super) fn listed(&self, subject: &Subject, prompt: u64) -> Result<Quote<'_>, NotListed> {
        let (provider, factor) = match self.backends.get(subject.backend) {
            Some(backend) => (backend.provider.as_deref(), backend.factor),
            // A backend that was given as a flag is named after its host, and is in no file that `reprice` reads.
            None => (provider_of_host(subject.backend), Factor::ONE),
        };
        self.catalog.quote(provider.ok_or(NotListed::NoProvider)?, factor, subject, prompt)
    }

    /// Uses the price that applied when the request arrived.
    pub fn cost(&self, attempt: &Attempt, arrived_at: Timestamp) -> Cost {
        if let Some(hourly) = self.hourly_price(&attempt.backend).flatten() {
            let price = Some(AppliedPrice::Hourly(hourly));
            return Cost { source: CostSource::Hourly, pending: true, price, ..Cost::default() };
        }
        let subject = Subject::of(attempt, arrived_at);
        let tokens = Tokens::of(attempt);
        if let Some(cost) = tokens.and_then(|tokens| self.configured_cost(&subject, &tokens)) {
            return self.with_rest_of_usage(cost, attempt, subject);
        }
        if let Some(usd) = attempt.backend_cost
            && (Usd::ZERO..=MAX_BACKEND_COST).contains(&usd)
        {
            return Cost { usd: Some(usd), source: CostSource::Backend, ..Cost::default() };
        }
        match tokens.and_then(|tokens| self.listed_cost(&subject, &tokens)) {
            Some(cost) => self.with_rest_of_usage(cost, attempt, subject),
            None => Cost::default(),
        }
    }

    fn configured_cost(&self, subject: &Subject, tokens: &Tokens) -> Option<Cost> {
        token_cost(&configured::quote(&self.prices, subject, tokens.input())?, subject, tokens)
    }

    fn listed_cost(&self, subject: &Subject, tokens: &Tokens) -> Option<Cost> {
        let cost = token_cost(&self.listed(subject, tokens.input()).ok()?, subject, tokens)?;
        // An HTTP error is free whatever the catalog's date.
        Some(Cost { catalog_date: (!tokens.is_empty()).then_some(self.catalog.data.date), ..cost })
    }

    /// Adds the turns of other models to the cost of an attempt's own tokens, and notes a field that was not understood.
    fn with_rest_of_usage(&self, mut cost: Cost, attempt: &Attempt, subject: Subject) -> Cost {
        for other in &attempt.other_models {
            let subject = subject.turn_of(other);
            let turn = match Tokens::from_usage(&other.usage) {
                Some(tokens) if tokens.is_empty() => continue,
                Some(tokens) => self.configured_cost(&subject, &tokens).or_else(|| self.listed_cost(&subject, &tokens)),
                None => None,
            };
            let Some(Cost { usd: Some(usd), missing_price, catalog_date, .. }) = turn else {
                cost.missing_price.get_or_insert_with(|| format!("model {}", subject.model.unwrap_or("(none)")));
                continue;
            };
            *cost.usd.get_or_insert_default() += usd;
            *cost.other_models_usd.get_or_insert_default() += usd;
            cost.missing_price = cost.missing_price.or(missing_price);
            cost.catalog_date = cost.catalog_date.or(catalog_date);
        }
        cost.missing_price = cost.missing_price.or_else(|| attempt.unknown_usage_field.clone());
        cost
    }

    fn log_gaps(&self, attempt: &Attempt, arrived_at: Timestamp) {
        if attempt.is_unpriced() {
            self.log.unpriced(attempt, || match Tokens::of(attempt) {
                Some(tokens) => self.advice(&Subject::of(attempt, arrived_at), tokens.input()),
                None => "the response had no token counts, so only `hourly_usd` on the backend can price it".into(),
            });
        }
        if let Some(missing_price) = &attempt.cost.missing_price {
            self.log.partial(attempt, missing_price);
            if let Some(field) = &attempt.unknown_usage_field {
                self.log.partial(attempt, field);
            }
        }
        if attempt.cost.catalog_date.is_some_and(|date| date.is_old_at(arrived_at.as_second())) {
            self.log.old_catalog(&self.catalog.data);
        }
    }
}

fn token_cost(quote: &Quote, subject: &Subject, tokens: &Tokens) -> Option<Cost> {
    let bill = tokens.bill(&quote.card)?;
    let missing_region = subject.region.filter(|_| quote.lacks_region).map(|region| format!("regions.{region}"));
    Some(Cost {
        usd: Some(bill.usd),
        source: quote.source(),
        price: Some(AppliedPrice::Tokens(bill.rates)),
        extra_rates: bill.extra_rates,
        missing_price: bill.missing_rate.map(str::to_owned).or(missing_region),
        ..Cost::default()
    })
}

/// The $0 of an HTTP error must not become the cost of a request whose answer has no price.
fn keep_unknown_apart_from_zero(record: &mut Record) {
    if record.is_unpriced() && record.cost() == Some(Usd::ZERO) {
        for attempt in record.attempts.iter_mut().filter(|attempt| attempt.usage_source == UsageSource::None) {
            attempt.cost.usd = None;
        }
    }
}

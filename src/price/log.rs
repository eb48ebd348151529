//! Logs each gap in the prices once.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::{config::CatalogData, record::Attempt};

/// Clients and backends choose the names, so their number is unbounded.
const MAX_WARNINGS: usize = 100;

#[derive(Default)]
pub struct GapLog {
    unpriced_models: Seen,
    missing_prices: Seen,
    old_catalogs: Seen,
}

#[derive(Default)]
struct Seen(Mutex<HashSet<String>>);

impl GapLog {
    pub fn unpriced(&self, attempt: &Attempt, advice: impl FnOnce() -> String) {
        let model = attempt.model.as_deref().unwrap_or_default();
        if self.unpriced_models.is_new(model) {
            let Attempt { backend, service_tier, .. } = attempt;
            let advice = advice();
            tracing::warn!(backend, model, service_tier, advice, "no price is known, so costs are a lower bound");
        }
    }

    pub fn partial(&self, attempt: &Attempt, missing_price: &str) {
        if !self.missing_prices.is_new(missing_price) {
            return;
        }
        let Attempt { backend, model, unknown_usage_field, .. } = attempt;
        if unknown_usage_field.as_deref() == Some(missing_price) {
            let field = missing_price;
            tracing::warn!(
                backend,
                model,
                field,
                "the usage has a field that looks billable but is not understood, so costs are partial"
            );
        } else {
            tracing::warn!(
                backend,
                model,
                missing_price,
                "part of the usage has no price, so costs are a lower bound; add it to [prices]"
            );
        }
    }

    pub fn old_catalog(&self, catalog: &CatalogData) {
        if self.old_catalogs.is_new("") {
            tracing::warn!("prices come from {catalog}, and may be out of date; {}", catalog.how_to_update());
        }
    }
}

impl Seen {
    fn is_new(&self, name: &str) -> bool {
        let mut names = self.0.lock();
        names.len() < MAX_WARNINGS && !names.contains(name) && names.insert(name.to_owned())
    }
}

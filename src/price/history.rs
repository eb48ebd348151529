//! Keeps the prices from before each reload, for the requests that were in flight then.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::pricer::Pricer;
use crate::{config::Config, record::Record};

/// A request that outlasts more reloads than this gets the oldest prices that are left.
const MAX_REPLACED: usize = 32;
/// Replaced prices may hold a whole catalog, so a reload drops those that no request can still need.
const LONGEST_REQUEST: SignedDuration = SignedDuration::from_hours(24);

/// The current prices and the recently replaced ones. It is immutable: a reload swaps in the result of `followed_by`.
pub struct PriceHistory {
    /// The earlier prices, oldest first, each with the time at which it was replaced.
    replaced: Vec<(Arc<Pricer>, Timestamp)>,
    current: Arc<Pricer>,
}

impl PriceHistory {
    pub fn new(config: &Config) -> Self {
        Self { replaced: Vec::new(), current: Pricer::new(config).into() }
    }

    pub fn followed_by(&self, config: &Config, now: Timestamp) -> Self {
        let mut replaced = self.replaced.clone();
        replaced.retain(|(_, until)| now.duration_since(*until) < LONGEST_REQUEST);
        if replaced.len() == MAX_REPLACED {
            replaced.remove(0);
        }
        replaced.push((self.current.clone(), now));
        let mut catalog = config.catalog.clone();
        catalog.share_with(&self.current.catalog.data);
        Self { replaced, current: Pricer::with_catalog(config, catalog).into() }
    }

    /// Prices a record by the configuration that it arrived under, or else by the next one that has all of its
    /// backends.
    pub fn price(&self, record: &mut Record) {
        let has_backends = |pricer: &Pricer| record.attempts.iter().all(|attempt| pricer.has_backend(&attempt.backend));
        let earlier = self.replaced.iter().find(|(pricer, until)| record.arrived_at < *until && has_backends(pricer));
        earlier.map_or(&self.current, |(pricer, _)| pricer).price(record);
    }
}

//! The prices from before a reload, for the requests that were under way.

use std::sync::Arc;

use jiff::Timestamp;

use super::Pricer;
use crate::{config::Config, record::Record};

/// A request that outlasts more reloads gets the oldest prices that are left.
const MAX_REPLACED: usize = 32;

pub struct PriceHistory {
    /// Oldest first, each with the time at which it was replaced.
    replaced: Vec<(Arc<Pricer>, Timestamp)>,
    current: Arc<Pricer>,
}

impl PriceHistory {
    pub fn new(config: &Config) -> Self {
        Self { replaced: Vec::new(), current: Pricer::new(config).into() }
    }

    pub fn followed_by(&self, config: &Config, now: Timestamp) -> Self {
        let mut replaced = self.replaced[usize::from(self.replaced.len() == MAX_REPLACED)..].to_vec();
        replaced.push((self.current.clone(), now));
        Self { replaced, ..Self::new(config) }
    }

    /// By the configuration that it arrived under, or else the next that has its backends.
    pub fn price(&self, record: &mut Record) {
        let has_backends =
            |pricer: &Pricer| record.attempts.iter().all(|attempt| pricer.backends.contains_key(&attempt.backend));
        let earlier = self.replaced.iter().find(|(pricer, until)| record.arrived_at < *until && has_backends(pricer));
        earlier.map_or(&self.current, |(pricer, _)| pricer).price(record);
    }
}

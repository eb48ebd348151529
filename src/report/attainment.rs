//! SLO attainment: how many of a group's requests met their SLO.

use serde::{Deserialize, Serialize};

use super::{Dimension, Filter};
use crate::{
    config::{Config, Slo},
    ledger::summary::Column,
};

/// Returns the SLO that applies to every request that `filter` matches, or `None` if routes may give them different
/// ones.
pub fn common_slo<'a>(config: &'a Config, filter: &Filter) -> Option<&'a Slo> {
    let model = Dimension::Column(Column::Model);
    let models =
        filter.conditions.iter().find(|condition| condition.dimension == model && !condition.allowed.is_empty());
    let slos: Vec<_> = match models {
        Some(models) => models.allowed.iter().map(|model| config.slo_for(Some(model))).collect(),
        None => config.routes.iter().map(|route| route.slo.as_ref().or(config.slo.as_ref())).collect(),
    };
    let first = slos.first().copied().unwrap_or(config.slo.as_ref());
    if slos.iter().all(|slo| *slo == first) { first } else { None }
}

/// Counts the requests that were judged against an SLO, and those that met it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Attainment {
    pub judged: u64,
    pub met: u64,
    /// How many requests must meet their SLO, in millionths of a request. It is a sum because the SLO's percentile may
    /// differ by route.
    required_millionths: u64,
}

impl Attainment {
    #[inline]
    pub fn add(&mut self, slo: &Slo, is_met: bool) {
        self.judged += 1;
        self.met += u64::from(is_met);
        self.required_millionths += (slo.percentile * 1e4 + 0.5) as u64;
    }

    pub fn merge(&mut self, other: &Self) {
        self.judged += other.judged;
        self.met += other.met;
        self.required_millionths += other.required_millionths;
    }

    pub fn share(&self) -> Option<f64> {
        super::ratio(self.met, self.judged)
    }

    /// Returns whether enough requests met the SLO to reach its percentile, or `None` if none was judged.
    pub fn held(&self) -> Option<bool> {
        if self.judged == 0 {
            return None;
        }
        Some(self.met * 1_000_000 >= self.required_millionths)
    }

    /// True if too few requests were judged for the percentile to allow a single miss. A p100 SLO never allows one, so
    /// it needs 100 requests, as p99 does.
    pub fn has_few_samples(&self) -> bool {
        let allowed_misses = self.judged * 1_000_000 - self.required_millionths;
        if allowed_misses == 0 { self.judged < 100 } else { allowed_misses < 1_000_000 }
    }
}

//! How many of a group's requests kept to their SLO.

use super::{Dimension, Filter};
use crate::{
    config::{Config, Slo},
    ledger::summary::Column,
};

/// The SLO of every request that `filter` lets in, unless routes may give them different ones.
pub fn common_slo<'a>(config: &'a Config, filter: &Filter) -> Option<&'a Slo> {
    let models = filter.conditions.iter().find(|(dimension, _)| *dimension == Dimension::Column(Column::Model));
    let slos: Vec<_> = match models {
        Some((_, models)) => models.iter().map(|model| config.slo_for(Some(model))).collect(),
        None => config.routes.iter().map(|route| route.slo.as_ref().or(config.slo.as_ref())).collect(),
    };
    let first = slos.first().copied().unwrap_or(config.slo.as_ref());
    first.filter(|_| slos.iter().all(|slo| *slo == first))
}

/// Counts of the requests that were judged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Attainment {
    pub judged: u64,
    pub met: u64,
    /// The sum of the percentiles of their SLOs, which may differ by route, in millionths.
    due: u64,
}

impl Attainment {
    #[inline]
    pub fn add(&mut self, slo: &Slo, is_met: bool) {
        self.judged += 1;
        self.met += u64::from(is_met);
        self.due += (slo.percentile * 1e4 + 0.5) as u64;
    }

    pub fn merge(&mut self, other: &Self) {
        self.judged += other.judged;
        self.met += other.met;
        self.due += other.due;
    }

    pub fn share(&self) -> Option<f64> {
        super::ratio(self.met, self.judged)
    }

    pub fn held(&self) -> Option<bool> {
        (self.judged > 0).then_some(self.met * 1_000_000 >= self.due)
    }

    /// Too few for the percentile to allow a single miss. An SLO for every request is given as many as p99.
    pub fn is_thin(&self) -> bool {
        let allowed = self.judged * 1_000_000 - self.due;
        if allowed == 0 { self.judged < 100 } else { allowed < 1_000_000 }
    }
}

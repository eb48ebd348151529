//! The directory of a period: which rollups it has, and what they were made for.

use std::{collections::BTreeMap, ops::Range};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{VERSION, parts::Part};
use crate::{
    config::Config,
    ledger::{Ledger, rollups::Period},
    report::Dimension,
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Directory {
    /// It comes first, so that a directory of another version is recognised whatever follows.
    pub version: u32,
    pub slo: SloKey,
    pub requests: u64,
    pub labels: Labels,
    /// The position of a rollup is its number in the ledger.
    pub rollups: Vec<Rollup>,
}

/// The labels that the requests of a period have.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Labels {
    /// For each name, this is true if it has few enough values to be rolled up.
    pub has_few_values: BTreeMap<String, bool>,
    pub has_more_names: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rollup {
    pub dimensions: Vec<Dimension>,
    pub groups: usize,
    /// The parts that were worth storing.
    pub parts: Vec<Part>,
}

/// Identifies the SLOs of a configuration. It is `None` if there are none.
pub type SloKey = Option<u32>;

pub type Directories = BTreeMap<Period, Directory>;

pub fn slo_key(config: &Config) -> SloKey {
    if config.routes.iter().all(|route| route.slo.is_none()) {
        return config.slo.map(|slo| crc32fast::hash(format!("{slo:?}").as_bytes()));
    }
    let routes: Vec<_> = config.routes.iter().map(|route| (route.model.to_string(), route.slo)).collect();
    Some(crc32fast::hash(format!("{:?} {routes:?}", config.slo).as_bytes()))
}

/// Reads the directories of the current version whose periods start in `starts`.
pub fn read_directories(ledger: &mut Ledger, starts: Range<i64>) -> Result<Directories> {
    let stored = ledger.rollup_directories(starts)?.into_iter();
    let decoded = stored.filter_map(|(period, bytes)| Some((period, postcard::from_bytes::<Directory>(&bytes).ok()?)));
    Ok(decoded.filter(|(_, directory)| directory.version == VERSION).collect())
}

impl Directory {
    /// Returns the smallest rollup that has `dimensions` and `parts`, with its number.
    pub fn best_rollup(&self, dimensions: &[Dimension], parts: &[Part]) -> Option<(usize, &Rollup)> {
        let suits = |rollup: &Rollup| {
            // With `backend` the rows are attempts, and those cannot be summed into requests.
            rollup.dimensions.contains(&Dimension::BACKEND) == dimensions.contains(&Dimension::BACKEND)
                && dimensions.iter().all(|wanted| rollup.dimensions.contains(wanted) || self.labels.lack(wanted))
                && parts.iter().all(|part| rollup.parts.contains(part))
        };
        self.rollups.iter().enumerate().filter(|(_, rollup)| suits(rollup)).min_by_key(|(_, rollup)| rollup.groups)
    }
}

impl Labels {
    /// True for a label that no request has.
    fn lack(&self, dimension: &Dimension) -> bool {
        matches!(dimension, Dimension::Label(name) if !self.has_more_names && !self.has_few_values.contains_key(name))
    }
}

//! The audit entry of a repricing, which the command prints and the ledger keeps for ever.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    ledger::Ledger,
    record::{AppliedPrice, Attempt, Cost, CostSource, Rates, Usd},
};

pub const SCHEMA: &str = "CREATE TABLE repricings (started_at BIGINT NOT NULL PRIMARY KEY, entry TEXT NOT NULL);";

/// Beyond this many changes, further models share one change for each backend. Clients choose the model names, so their
/// number is unbounded.
const MAX_CHANGES: usize = 500;
const OTHER_MODELS: &str = "(other)";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Repricing {
    pub started_at: Timestamp,
    /// False for a dry run, and for a run that was cut short. Such a run lists the changes that it made before it
    /// stopped.
    pub completed: bool,
    pub user: Option<String>,
    pub note: Option<String>,
    pub config: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The number of attempts in the window, changed or not.
    pub attempts: u64,
    /// The number of attempts that still have no price.
    pub unpriced_attempts: u64,
    /// The backends in the window that the configuration file does not name.
    pub unnamed_backends: BTreeSet<String>,
    pub changes: Vec<Change>,
    pub idle_changes: Vec<IdleChange>,
}

/// A group of attempts that went from one price to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub backend: String,
    pub model: Option<String>,
    pub attempts: u64,
    pub before: Charge,
    pub after: Charge,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Charge {
    pub cost_usd: Option<Usd>,
    pub cost_source: CostSource,
    pub hourly_usd: Option<Usd>,
    pub usd_per_million_tokens: Option<Rates>,
    pub extra_rates_usd: BTreeMap<String, Usd>,
    pub missing_price: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdleChange {
    pub backend: String,
    pub before_usd: Usd,
    pub after_usd: Usd,
}

impl From<&Cost> for Charge {
    fn from(cost: &Cost) -> Self {
        let mut charge = Self {
            cost_usd: cost.usd,
            cost_source: cost.source,
            extra_rates_usd: cost.extra_rates.clone(),
            missing_price: cost.missing_price.clone(),
            ..Self::default()
        };
        match cost.price {
            Some(AppliedPrice::Hourly(price)) => charge.hourly_usd = Some(price),
            Some(AppliedPrice::Tokens(rates)) => charge.usd_per_million_tokens = Some(rates),
            None => {}
        }
        charge
    }
}

impl Charge {
    fn has_the_price_of(&self, other: &Self) -> bool {
        self.cost_source == other.cost_source
            && self.hourly_usd == other.hourly_usd
            && self.usd_per_million_tokens == other.usd_per_million_tokens
            && self.extra_rates_usd == other.extra_rates_usd
            && self.missing_price.is_some() == other.missing_price.is_some()
    }

    fn add(&mut self, other: &Self) {
        self.cost_usd = [self.cost_usd, other.cost_usd].into_iter().flatten().reduce(|sum, usd| sum + usd);
    }
}

impl Change {
    pub(super) fn order(&self) -> impl Ord {
        let input_rate = |charge: &Charge| charge.usd_per_million_tokens.map(|rates| rates.input);
        (&self.backend, &self.model, input_rate(&self.after), input_rate(&self.before), self.before.hourly_usd)
    }
}

impl Repricing {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.idle_changes.is_empty()
    }

    /// Returns the known cost of everything that changed, idle cost included, before and after.
    pub fn totals(&self) -> (Usd, Usd) {
        let mut before = Usd::ZERO;
        let mut after = Usd::ZERO;
        for change in &self.changes {
            before += change.before.cost_usd.unwrap_or_default();
            after += change.after.cost_usd.unwrap_or_default();
        }
        for change in &self.idle_changes {
            before += change.before_usd;
            after += change.after_usd;
        }
        (before, after)
    }

    pub(super) fn note_idle(&mut self, backend: String, before_usd: Usd, after_usd: Usd) {
        match self.idle_changes.binary_search_by(|idle| idle.backend.cmp(&backend)) {
            Ok(index) => {
                self.idle_changes[index].before_usd += before_usd;
                self.idle_changes[index].after_usd += after_usd;
            }
            Err(_) if before_usd == Usd::ZERO && after_usd == Usd::ZERO => {}
            Err(index) => self.idle_changes.insert(index, IdleChange { backend, before_usd, after_usd }),
        }
    }

    pub(super) fn note_attempt(&mut self, before: &Attempt, after: &Attempt) {
        self.attempts += 1;
        self.unpriced_attempts += u64::from(after.is_unpriced());
        let from = Charge::from(&before.cost);
        let to = Charge::from(&after.cost);
        // The same price from a catalog of another date is no change.
        if from == to {
            return;
        }
        let position = |changes: &[Change], model: Option<&str>| {
            changes.iter().position(|change| {
                change.backend == after.backend
                    && change.model.as_deref() == model
                    && change.before.has_the_price_of(&from)
                    && change.after.has_the_price_of(&to)
            })
        };
        let mut model = after.model.as_deref();
        if self.changes.len() >= MAX_CHANGES && position(&self.changes, model).is_none() {
            model = Some(OTHER_MODELS);
        }
        match position(&self.changes, model) {
            Some(index) => {
                let change = &mut self.changes[index];
                change.attempts += 1;
                change.before.add(&from);
                change.after.add(&to);
            }
            None => {
                let backend = after.backend.clone();
                let model = model.map(str::to_owned);
                self.changes.push(Change { backend, model, attempts: 1, before: from, after: to });
            }
        }
    }
}

impl Ledger {
    /// Returns the audit entries, oldest first.
    pub fn repricings(&mut self) -> Result<Vec<Repricing>> {
        self.sql.rows("SELECT entry FROM repricings ORDER BY started_at", &[], |row| {
            serde_json::from_str(row.text(0)?).context("the ledger is corrupt: an audit entry cannot be read")
        })
    }

    pub(super) fn put_repricing(&mut self, repricing: &Repricing) -> Result<()> {
        let entry = serde_json::to_string(repricing)?;
        let update = "ON CONFLICT (started_at) DO UPDATE SET entry = excluded.entry";
        self.sql.insert("repricings", update, &[[repricing.started_at.into(), entry.as_str().into()]])
    }
}

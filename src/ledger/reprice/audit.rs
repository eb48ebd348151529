//! What a repricing changed, as it is shown and as the ledger keeps it for ever.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    ledger::Ledger,
    record::{AppliedPrice, Attempt, Cost, CostSource, Rates, Usd},
};

pub const SCHEMA: &str = "CREATE TABLE repricings (started_at BIGINT NOT NULL PRIMARY KEY, entry TEXT NOT NULL);";

pub(super) type Idle = BTreeMap<String, Usd>;

/// Past it, further models share one change for each backend. Clients choose the names.
const MAX_CHANGES: usize = 500;
const OTHER_MODELS: &str = "(other)";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Repricing {
    pub started_at: Timestamp,
    /// False for a dry run, and for a run that was cut short: its changes are those that it got to.
    pub completed: bool,
    pub user: Option<String>,
    pub note: Option<String>,
    pub config: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// In the window, changed or not.
    pub attempts: u64,
    /// Those that have no price even now.
    pub unpriced_attempts: u64,
    /// Those of the window that the file does not name.
    pub unnamed_backends: BTreeSet<String>,
    pub changes: Vec<Change>,
    pub idle_changes: Vec<IdleChange>,
}

/// Attempts that went from one price to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub backend: String,
    pub model: Option<String>,
    pub attempts: u64,
    pub before: Charge,
    pub after: Charge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charge {
    pub cost_usd: Option<Usd>,
    pub cost_source: CostSource,
    pub hourly_usd: Option<Usd>,
    pub usd_per_million_tokens: Option<Rates>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdleChange {
    pub backend: String,
    pub before_usd: Usd,
    pub after_usd: Usd,
}

impl From<&Cost> for Charge {
    fn from(cost: &Cost) -> Self {
        let mut charge =
            Self { cost_usd: cost.usd, cost_source: cost.source, hourly_usd: None, usd_per_million_tokens: None };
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
        Self { cost_usd: other.cost_usd, ..*self } == *other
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

    /// The known cost of what changed, idle cost included: before and after.
    pub fn totals(&self) -> (Usd, Usd) {
        let known = |charge: &Charge| charge.cost_usd.unwrap_or_default();
        let attempts = self.changes.iter().map(|change| (known(&change.before), known(&change.after)));
        let idle = self.idle_changes.iter().map(|change| (change.before_usd, change.after_usd));
        attempts.chain(idle).fold(Default::default(), |sums, costs| (sums.0 + costs.0, sums.1 + costs.1))
    }

    /// Each by backend. What will be `seen_again` in the next slice's `before` is left for that one to count.
    pub(super) fn note_idle(&mut self, before: &Idle, after: &Idle, seen_again: &Idle) {
        for backend in before.keys().chain(after.keys()) {
            if !self.idle_changes.iter().any(|idle| idle.backend == *backend) {
                self.idle_changes.push(IdleChange {
                    backend: backend.clone(),
                    before_usd: Usd::ZERO,
                    after_usd: Usd::ZERO,
                });
            }
        }
        for idle in &mut self.idle_changes {
            let of = |costs: &Idle| costs.get(&idle.backend).copied().unwrap_or_default();
            let (was, is) = (of(before) - of(seen_again), of(after) - of(seen_again));
            idle.before_usd += was;
            idle.after_usd += is;
        }
    }

    pub(super) fn note_attempt(&mut self, before: &Attempt, after: &Attempt) {
        self.attempts += 1;
        self.unpriced_attempts += u64::from(after.is_unpriced());
        if before.cost == after.cost {
            return;
        }
        let (from, to) = (Charge::from(&before.cost), Charge::from(&after.cost));
        let position = |changes: &[Change], model: Option<&str>| {
            changes.iter().position(|change| {
                (change.backend.as_str(), change.model.as_deref()) == (&after.backend, model)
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
                let (backend, model) = (after.backend.clone(), model.map(str::to_owned));
                self.changes.push(Change { backend, model, attempts: 1, before: from, after: to });
            }
        }
    }
}

impl Ledger {
    /// Oldest first.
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

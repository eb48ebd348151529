//! Budgets: what each task, tenant or label value has spent, and whether a request may add to that.
//!
//! An `Account` holds one such sum: what the ledger had at the last reading, what this replica has not stored yet, and a
//! reservation for each request in flight. A period's account has the period's start in its key, so nothing is ever
//! reset. Nothing here does I/O. The data path takes a `Claim` for each request, and `pipeline::follower` brings in
//! what the ledger holds.

mod account;
mod claim;
mod conversations;
mod rules;
mod spend;
mod status;
mod table;
#[cfg(test)]
pub mod tests;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;

pub use self::{
    account::{AccountKey, Level},
    claim::{Admission, Claim, RequestSize},
    conversations::CallOwner,
    rules::{Rules, Scope},
    spend::{Attributes, Spend, SpendGroup},
    status::{AccountStatus, BudgetStatus},
};
use crate::{
    config::Config,
    record::{Record, TaskKey},
};

/// The figures count as stale when the ledger has not been read for this long.
const STALE_AFTER: Duration = Duration::from_secs(3);
/// A task's account is dropped after this long without a request. The ledger still has its cost.
pub const TASK_MEMORY: Duration = Duration::from_hours(1);

/// A period's accounts are kept this long after its end, for the requests that arrived in it and still wait.
const PERIOD_MEMORY: Duration = Duration::from_mins(10);

/// The budgets of a running server. Any thread may call any method.
#[derive(Default)]
pub struct Budgets {
    rules: ArcSwap<Rules>,
    /// The number of other replicas that were alive at the last reading.
    other_replicas: AtomicU64,
    /// When the last successful reading of the ledger began.
    read_at: Mutex<Option<Instant>>,
}

impl Budgets {
    pub fn new(config: &Config) -> Arc<Self> {
        let budgets = Self::default();
        budgets.reload(config);
        Arc::new(budgets)
    }

    /// A budget keeps its accounts unless its `per`, `period` or `where`, or the time zone, has changed.
    pub fn reload(&self, config: &Config) {
        self.rules.store(Arc::new(self.rules.load().followed_by(config)));
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    /// Returns `None` if no budget concerns the request. `conversation` is the task that an unnamed request continues.
    pub fn claim(&self, record: &Record, conversation: Option<&TaskKey>) -> Option<Claim> {
        Claim::new(self.rules(), record, conversation)
    }

    pub fn replicas(&self) -> u64 {
        1 + self.other_replicas.load(Relaxed)
    }

    pub fn ledger_was_read(&self, began: Instant, other_replicas: u64) {
        *self.read_at.lock() = Some(began);
        self.other_replicas.store(other_replicas, Relaxed);
    }

    /// True if the figures may lack spend, because the ledger has not been read lately.
    pub fn is_stale(&self, now: Instant) -> bool {
        !self.rules.load().is_empty() && self.read_at.lock().is_none_or(|at| now.duration_since(at) > STALE_AFTER)
    }

    /// Returns the budgets in the order of the file, each with the `limit` accounts that have spent most.
    pub fn statuses(&self, now: Timestamp, limit: usize) -> Vec<BudgetStatus> {
        status::of(&self.rules(), now, limit)
    }

    /// Frees the accounts of past periods and of idle tasks, and old tool calls. Call it every few minutes.
    pub fn remove_idle_accounts(&self, now: Timestamp, clock: Instant) {
        let rules = self.rules();
        rules.conversations.age();
        rules.tasks.remove_idle(|_, account| account.used_at.is_none_or(|at| clock.duration_since(at) > TASK_MEMORY));
        for group in &rules.of_periods {
            let oldest = group.scope.period_holding(now - PERIOD_MEMORY).start;
            let table = &group.scope.table;
            table.remove_idle(|key, _| matches!(key, AccountKey::Period { start, .. } if *start < oldest));
        }
    }
}

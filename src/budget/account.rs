//! The spend of one task, or of one tenant or label value in one period.

use std::time::Instant;

use jiff::Timestamp;
use serde::Serialize;

use super::spend::Spend;
use crate::record::{TaskKey, Usd};

/// While the ledger is down, further batches are merged with older ones.
const MAX_UNSTORED_BATCHES: usize = 16;
/// A step has been linked once this many later batches are stored, which takes 3 to 15 seconds.
const BATCHES_UNTIL_LINKED: i64 = 15;
/// The latest request has one part in this many of `mean_cost`.
const MEAN_PARTS: u64 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AccountKey {
    Task(TaskKey),
    /// `value` is the tenant or the label's value. It is empty for a budget of all traffic.
    Period {
        start: Timestamp,
        value: String,
    },
}

impl AccountKey {
    pub fn task(&self) -> Option<&TaskKey> {
        match self {
            Self::Task(task) => Some(task),
            Self::Period { .. } => None,
        }
    }

    /// The tenant of a task.
    pub fn tenant(&self) -> Option<&str> {
        self.task()?.tenant.as_deref()
    }
}

/// How near an account is to a budget's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Open,
    /// At least 80% is spent.
    Near,
    Spent,
}

impl Level {
    pub fn of(spent: Usd, limit: Usd) -> Self {
        if spent >= limit {
            Self::Spent
        } else if Some(spent) >= limit.scaled(4, 5) {
            Self::Near
        } else {
            Self::Open
        }
    }
}

/// A request's cost is in exactly one of three places: `reserved` while it is in flight, `unstored` once it has ended,
/// and `stored` once a reading of the ledger includes its batch.
#[derive(Debug, Default)]
pub struct Account {
    stored: Spend,
    /// The last of this replica's batches that `stored` includes.
    stored_batch: i64,
    /// The costs in later batches, by the batch's number.
    unstored: Vec<(i64, Usd)>,
    /// The least that a conversation has spent, and the batch of its latest step. See `charge_step`.
    floor: Option<(Usd, i64)>,
    reserved: Usd,
    in_flight: u32,
    /// A moving average of what its requests cost on this replica.
    mean_cost: Usd,
    /// False for a task that has not been looked up in the ledger yet.
    pub is_read: bool,
    pub used_at: Option<Instant>,
    /// Each budget that one of its requests fell under, by id, with the level that it had then.
    levels: Vec<(u64, Level)>,
}

impl Account {
    pub fn spent(&self) -> Usd {
        let counted = self.stored.usd + self.unstored.iter().map(|&(_, usd)| usd).sum();
        self.floor.map_or(counted, |(floor, _)| counted.max(floor))
    }

    pub fn stored(&self) -> Spend {
        self.stored
    }

    pub fn reserved(&self) -> Usd {
        self.reserved
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight > 0
    }

    /// True if the requests in flight may use up what is left. A replica cannot see the others' reservations, so it
    /// assumes that each has as many as itself.
    pub fn is_fully_reserved(&self, limit: Usd, replicas: u64) -> bool {
        self.spent() + self.reserved.scaled(replicas, 1).unwrap_or_default() >= limit
    }

    /// Returns the amount that was reserved. It is at least what recent requests cost, which corrects a guess that is
    /// too low, as for long answers or for a backend that names its own price.
    pub fn reserve(&mut self, guess: Usd) -> Usd {
        let amount = guess.max(self.mean_cost);
        self.reserved += amount;
        self.in_flight += 1;
        amount
    }

    pub fn release(&mut self, reserved: Usd) {
        self.reserved = self.reserved - reserved;
        self.in_flight -= 1;
    }

    /// Adds the cost of a request that has ended, and that goes to the ledger in `batch`.
    pub fn charge(&mut self, cost: Usd, batch: i64) {
        if cost == Usd::ZERO {
            return;
        }
        let parts = if self.mean_cost == Usd::ZERO { 1 } else { MEAN_PARTS };
        self.mean_cost += (cost - self.mean_cost).scaled(1, parts).unwrap_or_default();
        if batch <= self.stored_batch {
            return;
        }
        match self.unstored.iter_mut().find(|(number, _)| *number == batch) {
            Some((_, usd)) => *usd += cost,
            None => self.unstored.push((batch, cost)),
        }
        if self.unstored.len() > MAX_UNSTORED_BATCHES {
            // The merged amount waits for the later batch, so it may count twice for a moment, but is never missed.
            let (oldest, usd) = self.unstored.remove(0);
            self.unstored[0].0 = self.unstored[0].0.max(oldest);
            self.unstored[0].1 += usd;
        }
    }

    /// Like `charge`, for a step of a conversation. The ledger stores a step as a task of its own and links it later, so
    /// for a while a reading can include the step's batch but not its cost.
    pub fn charge_step(&mut self, cost: Usd, batch: i64) {
        let floor = self.spent() + cost;
        self.charge(cost, batch);
        if batch > self.stored_batch {
            self.floor = Some((floor, batch));
        }
    }

    /// Takes over a reading of the ledger, which included this replica's batches up to `batch`.
    pub fn set_stored(&mut self, stored: Spend, batch: i64) {
        self.stored = stored;
        self.stored_batch = batch;
        self.unstored.retain(|&(number, _)| number > batch);
        self.floor = self.floor.filter(|&(_, latest)| batch <= latest + BATCHES_UNTIL_LINKED);
        self.is_read = true;
    }

    /// Notes the account's level under a budget, and returns it if it has risen.
    pub fn note_level(&mut self, budget: u64, limit: Usd) -> Option<Level> {
        let level = Level::of(self.spent(), limit);
        let before = match self.levels.iter_mut().find(|(id, _)| *id == budget) {
            Some((_, known)) => std::mem::replace(known, level),
            None => {
                self.levels.reserve_exact(1);
                self.levels.push((budget, level));
                Level::Open
            }
        };
        if level > before { Some(level) } else { None }
    }

    pub fn has_fallen_under(&self, budget: u64) -> bool {
        self.levels.iter().any(|&(id, _)| id == budget)
    }
}

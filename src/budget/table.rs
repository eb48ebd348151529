//! A bounded map of accounts, in shards that each have a lock of their own.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};

use super::account::{Account, AccountKey};
use crate::record::Usd;

const SHARDS: usize = 32;
/// The standard hash map holds this many in 4,096 buckets.
const SHARD_CAPACITY: usize = 3584;

/// Owns the accounts of all tasks, or those of one way of dividing a period's spend.
///
/// A full shard forgets the half of its accounts that have spent least, so that a flood of new keys cannot push out a
/// runaway. An account with a request in flight is never forgotten.
pub struct Table {
    hasher: RandomState,
    shards: [Mutex<Shard>; SHARDS],
}

#[derive(Default)]
struct Shard {
    accounts: HashMap<AccountKey, Account>,
    /// The number of accounts that the last eviction had to keep.
    kept: usize,
    /// True if it may hold a task that has not been looked up.
    has_unread: bool,
    /// The start of a period, and the most that evictions can have taken from one of its accounts.
    forgotten: (Timestamp, Usd),
}

impl Default for Table {
    fn default() -> Self {
        Self { hasher: RandomState::new(), shards: Default::default() }
    }
}

impl Table {
    /// Makes an empty table that can later be given to `replace_stored`.
    pub fn draft(&self) -> Self {
        Self { hasher: self.hasher.clone(), shards: Default::default() }
    }

    fn shard(&self, key: &AccountKey) -> MutexGuard<'_, Shard> {
        self.shards[self.hasher.hash_one(key) as usize % SHARDS].lock()
    }

    /// Runs `work` on an account, which is created if need be.
    pub fn update<T>(&self, key: &AccountKey, work: impl FnOnce(&mut Account) -> T) -> T {
        let mut shard = self.shard(key);
        match shard.accounts.get_mut(key) {
            Some(account) => work(account),
            None => work(shard.insert(key.clone())),
        }
    }

    /// Does nothing if the account does not exist.
    pub fn update_known(&self, key: &AccountKey, work: impl FnOnce(&mut Account)) {
        if let Some(account) = self.shard(key).accounts.get_mut(key) {
            work(account);
        }
    }

    /// An account with a request in flight stays.
    pub fn remove(&self, key: &AccountKey) {
        let mut shard = self.shard(key);
        if shard.accounts.get(key).is_some_and(|account| !account.is_busy()) {
            shard.accounts.remove(key);
        }
    }

    /// Makes `unread` return the account again, if it exists.
    pub fn mark_unread(&self, key: &AccountKey) {
        let shard = &mut *self.shard(key);
        if let Some(account) = shard.accounts.get_mut(key) {
            account.is_read = false;
            shard.has_unread = true;
        }
    }

    pub fn mark_all_unread(&self) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.has_unread = true;
            for account in shard.accounts.values_mut() {
                account.is_read = false;
            }
        }
    }

    /// Returns keys that have to be looked up in the ledger, and about `limit` of them at most.
    pub fn unread(&self, limit: usize) -> Vec<AccountKey> {
        let mut keys = Vec::new();
        for shard in &self.shards {
            let mut shard = shard.lock();
            if !shard.has_unread {
                continue;
            }
            let mut unread: Vec<_> = shard.accounts.iter().filter(|(_, account)| !account.is_read).collect();
            let share = limit.div_ceil(SHARDS);
            if unread.len() > share {
                // Those that have spent most are nearest to a limit.
                unread.select_nth_unstable_by_key(share, |(_, account)| std::cmp::Reverse(account.spent()));
                unread.truncate(share);
            }
            let has_unread = !unread.is_empty();
            keys.extend(unread.into_iter().map(|(key, _)| key.clone()));
            shard.has_unread = has_unread;
        }
        keys
    }

    /// Takes over a complete reading of the ledger, which included this replica's batches up to `batch`.
    pub fn replace_stored(&self, draft: Self, batch: i64) {
        for (shard, draft) in self.shards.iter().zip(draft.shards) {
            let mut draft = draft.into_inner();
            let mut shard = shard.lock();
            shard.forgotten = draft.forgotten;
            for (key, account) in &mut shard.accounts {
                let stored = draft.accounts.remove(key).map(|read| read.stored()).unwrap_or_default();
                account.set_stored(stored, batch);
            }
            for (key, read) in draft.accounts {
                shard.insert(key).set_stored(read.stored(), batch);
            }
        }
    }

    /// Removes the accounts that are no longer needed, unless they have a request in flight.
    pub fn remove_idle(&self, is_over: impl Fn(&AccountKey, &Account) -> bool) {
        for shard in &self.shards {
            shard.lock().accounts.retain(|key, account| account.is_busy() || !is_over(key, account));
        }
    }

    pub fn visit(&self, mut visit: impl FnMut(&AccountKey, &Account)) {
        for shard in &self.shards {
            for (key, account) in &shard.lock().accounts {
                visit(key, account);
            }
        }
    }

    /// The most by which an account of the period that begins at `start` can be too low because of evictions.
    pub fn forgotten(&self, start: Timestamp) -> Usd {
        let of_shards = self.shards.iter().map(|shard| shard.lock().forgotten);
        of_shards.filter(|&(period, _)| period == start).map(|(_, usd)| usd).max().unwrap_or_default()
    }
}

impl Shard {
    fn insert(&mut self, key: AccountKey) -> &mut Account {
        if self.accounts.len() >= SHARD_CAPACITY.max(self.kept + self.kept / 2) {
            self.evict();
        }
        self.has_unread = true;
        self.accounts.entry(key).or_default()
    }

    fn evict(&mut self) {
        let mut accounts: Vec<_> = self.accounts.drain().collect();
        let half = accounts.len() / 2;
        accounts.select_nth_unstable_by_key(half, |(_, account)| account.spent());
        let mut largest = (Timestamp::MIN, Usd::ZERO);
        for (index, (key, account)) in accounts.into_iter().enumerate() {
            if index >= half || account.is_busy() {
                self.accounts.insert(key, account);
            } else if let AccountKey::Period { start, .. } = key {
                largest = largest.max((start, account.spent()));
            }
        }
        self.kept = self.accounts.len();
        if largest.0 == self.forgotten.0 {
            self.forgotten.1 += largest.1;
        } else {
            self.forgotten = self.forgotten.max(largest);
        }
    }
}

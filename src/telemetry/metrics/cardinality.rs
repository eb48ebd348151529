//! A cardinality limiter: a map of bounded size, in which junk keys cannot crowd out real ones.
//!
//! Nothing is ever evicted, since a counter that moved to another series would be counted twice or not at all. Instead,
//! the fuller the map is, the more evidence a new key needs that it is real.
//!
//! Where there are several tenants, each is also sure of an equal share of the capacity, however much the others have
//! taken. The map can therefore grow to about twice its capacity.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, Hash},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::labels::LabelId;

const MAX_CANDIDATES: usize = 4096;
/// The last quarter of the capacity is divided into this many steps. A key must be seen twice to get into the first,
/// and twice as often for each later one.
const RECURRENCE_STEPS: usize = 6;

/// The evidence that a new key is real, which decides how much of the capacity is open to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// A client sent the key. Such keys may fill the first quarter.
    Unproven,
    /// A backend accepted a request with the key. Some backends accept any name, so this opens only three quarters.
    Accepted,
    /// Like `Accepted`, but also counted, so it must be given only once for each request. Keys that keep coming back
    /// may use the last quarter.
    Recurring,
    /// The operator chose the key, so the whole capacity is open to it.
    Trusted,
}

/// Who sent a key, and what speaks for it.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub tenant: LabelId,
    pub evidence: Evidence,
}

impl Origin {
    pub const OPERATOR: Self = Self { tenant: LabelId::NONE, evidence: Evidence::Trusted };
}

/// Owns the admitted keys and their values.
///
/// It admits nothing until `set_capacity` is called. Any thread may then call `get_or_admit`. The map is copied on each
/// insertion, so that looking up a known key takes no lock.
pub struct CardinalityLimiter<K, V> {
    /// This is a B-tree because it is small enough that comparing keys is faster than hashing them safely.
    admitted: ArcSwap<BTreeMap<K, V>>,
    capacity: AtomicUsize,
    /// The number of admitted keys, not counting the reserved ones.
    used: AtomicUsize,
    /// The number of keys that each tenant is sure of. It is 0 with fewer than two tenants.
    share: AtomicUsize,
    /// The number of keys that were admitted for each tenant.
    used_by_tenant: ArcSwap<BTreeMap<LabelId, usize>>,
    /// Serialises insertions. The capacity bounds how often it is taken.
    insertion_lock: Mutex<()>,
    /// How often each key that was not admitted has been seen, by its hash.
    candidates: Mutex<HashMap<u64, u32>>,
}

impl<K: Clone + Ord + Hash, V: Clone> Default for CardinalityLimiter<K, V> {
    fn default() -> Self {
        Self {
            admitted: ArcSwap::default(),
            capacity: AtomicUsize::new(0),
            used: AtomicUsize::new(0),
            share: AtomicUsize::new(0),
            used_by_tenant: ArcSwap::default(),
            insertion_lock: Mutex::default(),
            candidates: Mutex::default(),
        }
    }
}

impl<K: Clone + Ord + Hash, V: Clone> CardinalityLimiter<K, V> {
    /// Lowering the capacity evicts nothing.
    pub fn set_capacity(&self, capacity: usize, tenants: usize) {
        self.capacity.store(capacity, Relaxed);
        self.share.store(if tenants > 1 { capacity.div_ceil(tenants) } else { 0 }, Relaxed);
    }

    /// Returns the value of `key`, or `None` if the key is new and there is no room for it. For a key that is admitted,
    /// `make` is called with the number of keys so far.
    ///
    /// A known key takes no lock. Nor does one that is refused, unless its evidence is `Recurring`.
    pub fn get_or_admit<Q>(&self, key: &Q, origin: Origin, make: impl FnOnce(usize) -> V) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Ord + Hash + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.admitted.load().get(key) {
            return Some(value.clone());
        }
        let used = self.used.load(Relaxed);
        let limit = self.limit_for(key, origin.evidence, used);
        let has_room = || self.used.load(Relaxed) < limit || self.is_within_share(origin);
        if !has_room() {
            return None;
        }
        let _guard = self.insertion_lock.lock();
        // Another thread may have taken the last room while this one waited.
        if !has_room() {
            return None;
        }
        let value = self.insert(key, |count| {
            self.used.fetch_add(1, Relaxed);
            let mut used_by_tenant = BTreeMap::clone(&self.used_by_tenant.load());
            *used_by_tenant.entry(origin.tenant).or_default() += 1;
            self.used_by_tenant.store(Arc::new(used_by_tenant));
            make(count)
        });
        Some(value)
    }

    /// Admits a key outside the capacity. The caller must make sure that there are few such keys.
    pub fn reserve<Q>(&self, key: &Q, make: impl FnOnce(usize) -> V) -> V
    where
        K: Borrow<Q>,
        Q: Ord + Hash + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.admitted.load().get(key) {
            return value.clone();
        }
        let _guard = self.insertion_lock.lock();
        self.insert(key, make)
    }

    pub fn entries(&self) -> BTreeMap<K, V> {
        BTreeMap::clone(&self.admitted.load())
    }

    /// A tenant's own unproven keys may take only a quarter of its share, as they may of the whole.
    fn is_within_share(&self, Origin { tenant, evidence }: Origin) -> bool {
        let share = self.share.load(Relaxed);
        let open = if evidence == Evidence::Unproven { share / 4 } else { share };
        tenant != LabelId::NONE && self.used_by_tenant.load().get(&tenant).copied().unwrap_or(0) < open
    }

    /// Returns how much of the capacity is open to a new key.
    fn limit_for(&self, key: impl Hash, evidence: Evidence, used: usize) -> usize {
        let capacity = self.capacity.load(Relaxed);
        let three_quarters = (capacity * 3).div_ceil(4);
        match evidence {
            Evidence::Unproven => capacity.div_ceil(4),
            Evidence::Accepted => three_quarters,
            Evidence::Recurring if (three_quarters..capacity).contains(&used) => {
                let step = (used - three_quarters) * RECURRENCE_STEPS / (capacity - three_quarters);
                let needed = 2 << step;
                if self.count_candidate(key) >= needed { capacity } else { three_quarters }
            }
            Evidence::Recurring | Evidence::Trusted => capacity,
        }
    }

    /// The caller must hold `insertion_lock`. `make` is not called if the key is already there.
    fn insert<Q: ToOwned<Owned = K> + ?Sized>(&self, key: &Q, make: impl FnOnce(usize) -> V) -> V {
        let mut map = self.entries();
        let count = map.len();
        let value = map.entry(key.to_owned()).or_insert_with(|| make(count)).clone();
        self.admitted.store(Arc::new(map));
        value
    }

    /// Counts one more occurrence of `key`, and returns its total.
    fn count_candidate(&self, key: impl Hash) -> u32 {
        let mut candidates = self.candidates.lock();
        // Halving every count forgets the keys that were seen once, and keeps the frequent ones.
        while candidates.len() >= MAX_CANDIDATES {
            candidates.retain(|_, count| {
                *count /= 2;
                *count > 0
            });
        }
        let hash = candidates.hasher().hash_one(key);
        let count = candidates.entry(hash).or_default();
        *count += 1;
        *count
    }
}

impl<K: Clone + Ord + Hash, V: Default> CardinalityLimiter<K, Arc<V>> {
    /// Returns the value of `key`, or that of `overflow_key` if there is no room for it.
    pub fn get_or_overflow(&self, key: K, origin: Origin, overflow_key: K) -> Arc<V> {
        match self.get_or_admit(&key, origin, |_| Arc::default()) {
            Some(value) => value,
            None => self.reserve(&overflow_key, |_| Arc::default()),
        }
    }
}

//! A table of bounded size whose places junk cannot take from real keys.
//!
//! Nothing is ever evicted, since a counter that moved to another series would be counted twice or not at all.
//! Instead the table asks more of a newcomer the fuller it is.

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

const MAX_APPLICANTS: usize = 4096;

/// What speaks for a key that has no place yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// A client sent it. Such keys may fill the first quarter.
    Unproven,
    /// A backend took a request with it. Some take any name, so this is good for three quarters only.
    Accepted,
    /// The same, said once for each request. Those that keep coming back share the last quarter.
    Recurring,
    /// The operator chose it.
    Trusted,
}

pub struct Roster<K, V> {
    /// Small enough that comparing keys is quicker than hashing them safely.
    admitted: ArcSwap<BTreeMap<K, V>>,
    places: AtomicUsize,
    /// Reserved keys take no place.
    taken: AtomicUsize,
    /// Serialises admissions, of which there are no more than places.
    door: Mutex<()>,
    /// How often keys without a place were seen, by hash.
    applicants: Mutex<HashMap<u64, u32>>,
}

impl<K: Clone + Ord + Hash, V: Clone> Default for Roster<K, V> {
    fn default() -> Self {
        Self {
            admitted: ArcSwap::default(),
            places: AtomicUsize::new(0),
            taken: AtomicUsize::new(0),
            door: Mutex::default(),
            applicants: Mutex::default(),
        }
    }
}

impl<K: Clone + Ord + Hash, V: Clone> Roster<K, V> {
    /// Keys that have a place keep it.
    pub fn set_places(&self, places: usize) {
        self.places.store(places, Relaxed);
    }

    /// `make` is given the number of keys so far. Neither a known key nor one that is turned away waits for a lock,
    /// unless its claim is `Recurring`.
    pub fn seat<Q>(&self, key: &Q, claim: Claim, make: impl FnOnce(usize) -> V) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Ord + Hash + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.admitted.load().get(key) {
            return Some(value.clone());
        }
        let places = self.places.load(Relaxed);
        let (taken, open) = (self.taken.load(Relaxed), (places * 3).div_ceil(4));
        let limit = match claim {
            Claim::Unproven => places.div_ceil(4),
            Claim::Accepted => open,
            Claim::Recurring if (open..places).contains(&taken) => {
                let needed = 2 << ((taken - open) * 6 / (places - open));
                if self.count_sighting(key) >= needed { places } else { open }
            }
            Claim::Recurring | Claim::Trusted => places,
        };
        if taken >= limit {
            return None;
        }
        let _door = self.door.lock();
        (self.taken.load(Relaxed) < limit).then(|| {
            self.admit(key, |count| {
                self.taken.fetch_add(1, Relaxed);
                make(count)
            })
        })
    }

    /// Admits a key however full the table is. The caller answers for their number.
    pub fn reserve<Q>(&self, key: &Q, make: impl FnOnce(usize) -> V) -> V
    where
        K: Borrow<Q>,
        Q: Ord + Hash + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.admitted.load().get(key) {
            return value.clone();
        }
        let _door = self.door.lock();
        self.admit(key, make)
    }

    pub fn entries(&self) -> BTreeMap<K, V> {
        BTreeMap::clone(&self.admitted.load())
    }

    fn admit<Q: ToOwned<Owned = K> + ?Sized>(&self, key: &Q, make: impl FnOnce(usize) -> V) -> V {
        let mut table = self.entries();
        let count = table.len();
        let value = table.entry(key.to_owned()).or_insert_with(|| make(count)).clone();
        self.admitted.store(Arc::new(table));
        value
    }

    fn count_sighting(&self, key: impl Hash) -> u32 {
        let mut applicants = self.applicants.lock();
        while applicants.len() >= MAX_APPLICANTS {
            applicants.retain(|_, sightings| {
                *sightings /= 2;
                *sightings > 0
            });
        }
        let hash = applicants.hasher().hash_one(key);
        *applicants.entry(hash).and_modify(|sightings| *sightings += 1).or_insert(1)
    }
}

impl<K: Clone + Ord + Hash, V: Default> Roster<K, Arc<V>> {
    /// The value of `key`, or that of `overflow` where it gets no place.
    pub fn seat_or(&self, key: K, claim: Claim, overflow: K) -> Arc<V> {
        self.seat(&key, claim, |_| Arc::default()).unwrap_or_else(|| self.reserve(&overflow, |_| Arc::default()))
    }
}

//! Tells which task a request with no task id belongs to, before the ledger has linked it.
//!
//! The ledger links a step after its response, which is too late to refuse it. But a step carries the tool calls of the
//! steps before it, so it is enough to know the task of any of those. This replica knows the calls of its own answers at
//! once, and learns the others from the ledger's log.
//!
//! A step that names a `previous_response_id` carries only the latest calls, and may come before the log has them. So
//! while a conversation goes on past its limit, its tenant's steps of that kind wait until their tasks are known.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};

use crate::record::{Digest, RequestId, TaskKey};

const SHARDS: usize = 32;
/// The standard hash map holds this many in 2,048 buckets.
const GENERATION_CAPACITY: usize = 1792;

/// What is known of the task of the answer that made a call, from the least certain to the most.
#[derive(Clone, Debug)]
pub enum CallOwner {
    /// Another replica made the call, and no step has been linked to it yet.
    Unknown,
    /// This replica charged the answer to this task.
    Assumed(Arc<TaskKey>),
    /// The ledger has put the answer in this task.
    Stored(Arc<TaskKey>),
    /// The ledger has linked a step to the answer, in this task.
    Linked(Arc<TaskKey>),
}

impl CallOwner {
    fn certainty(&self) -> u8 {
        match self {
            Self::Unknown => 0,
            Self::Assumed(_) => 1,
            Self::Stored(_) => 2,
            Self::Linked(_) => 3,
        }
    }
}

#[derive(Clone)]
enum Call {
    Made {
        by: RequestId,
        owner: CallOwner,
    },
    /// Several answers have the key, as when identical runs number their calls from 0. It then names no task.
    Ambiguous,
}

/// A bounded map from the keys of recent tool calls to their tasks.
#[derive(Default)]
pub struct Conversations {
    shards: [Mutex<Shard>; SHARDS],
    /// The tenants that have a conversation which has spent its budget, and has not been stopped yet.
    pub tenants_with_runaways: ArcSwap<BTreeSet<Option<String>>>,
}

#[derive(Default)]
struct Shard {
    recent: HashMap<Digest, Call>,
    older: HashMap<Digest, Call>,
}

impl Conversations {
    fn shard(&self, key: &Digest) -> MutexGuard<'_, Shard> {
        self.shards[usize::from(key.0[0]) % SHARDS].lock()
    }

    /// Notes a call that the answer to `request` made. If that corrects an assumed task, it returns that task.
    pub fn note(&self, key: Digest, request: RequestId, owner: CallOwner) -> Option<Arc<TaskKey>> {
        let shard = &mut *self.shard(&key);
        if shard.recent.len() >= GENERATION_CAPACITY {
            shard.age();
        }
        let call = match shard.recent.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(shard.older.remove(&key).unwrap_or(Call::Made { by: request, owner: CallOwner::Unknown }))
            }
        };
        let Call::Made { by, owner: known } = call else { return None };
        if *by != request {
            *call = Call::Ambiguous;
            return None;
        }
        let corrected = match (&*known, &owner) {
            _ if owner.certainty() < known.certainty() => return None,
            (CallOwner::Assumed(assumed), CallOwner::Stored(task) | CallOwner::Linked(task)) if assumed != task => {
                Some(assumed.clone())
            }
            _ => None,
        };
        *known = owner;
        corrected
    }

    /// `answers` has the keys of each earlier answer of a request's turn, the latest first.
    pub fn task_of(&self, answers: &[Vec<Digest>]) -> Option<Arc<TaskKey>> {
        let mut assumed = None;
        for (age, keys) in answers.iter().enumerate() {
            match keys.iter().find_map(|key| self.shard(key).get(key)) {
                // If the latest answer has been continued already, this request may be of another, identical run.
                Some(Call::Made { owner: CallOwner::Linked(task), .. }) if age > 0 => return Some(task),
                Some(Call::Made { owner: CallOwner::Stored(task), .. }) => return Some(task),
                Some(Call::Made { owner: CallOwner::Assumed(task), .. }) => assumed = assumed.or(Some(task)),
                _ => {}
            }
        }
        assumed
    }

    /// True if a request may continue a runaway of its tenant, and the ledger has yet to say whether it does.
    pub fn may_hide_runaway(&self, tenant: &Option<String>, answers: &[Vec<Digest>]) -> bool {
        let [keys] = answers else { return false };
        if !self.tenants_with_runaways.load().contains(tenant) {
            return false;
        }
        let call = keys.iter().find_map(|key| self.shard(key).get(key));
        matches!(call, None | Some(Call::Made { owner: CallOwner::Unknown | CallOwner::Assumed(_), .. }))
    }

    /// Forgets the calls that were last noted before the previous time that this was called.
    pub fn age(&self) {
        for shard in &self.shards {
            shard.lock().age();
        }
    }
}

impl Shard {
    fn get(&self, key: &Digest) -> Option<Call> {
        self.recent.get(key).or_else(|| self.older.get(key)).cloned()
    }

    fn age(&mut self) {
        self.older = std::mem::take(&mut self.recent);
    }
}

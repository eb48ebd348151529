//! The table `cached_prompts`, in which a request finds the predecessor whose prompt it should find cached.
//!
//! A request takes the place of the one that it carries on, so a session has one row for each agent that works in it,
//! however long it gets.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::open_calls;
use crate::{
    ledger::{Ledger, codec, sql::Value},
    record::{CacheMiss, Elapsed, PromptShape, Record, RequestId},
    task::cache::CachedPrompt,
};

/// A request is compared with this many of the latest prompts of its scope.
const MAX_PROMPTS: usize = 64;

/// A user may come back to a named task after a long pause, and that miss is worth explaining.
const NAMED_TASK_TTL: Elapsed = Elapsed::from_millis(24 * 3_600_000);

/// Stands for the requests that may be each other's predecessors: those of one agent in one session or task.
type Scope = [u8; 16];

fn scope_of(record: &Record) -> Scope {
    let (kind, id) = match &record.session_id {
        Some(session) => ("session", session),
        None => ("task", &record.task_id),
    };
    let agent = record.subagent_id.as_deref().or(record.subagent.as_deref());
    let mut hasher = blake3::Hasher::new();
    for part in [record.tenant.as_deref().unwrap_or_default(), kind, id, agent.unwrap_or_default()] {
        // UTF-8 never contains 0xff, so the parts cannot run together.
        hasher.update(part.as_bytes()).update(&[0xff]);
    }
    let hash = hasher.finalize();
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// Owns the prompts that the requests of one batch may follow. Call `load` once the requests' tasks are final, then
/// `compare` for each request in order of arrival, and then `save`.
pub struct CachedPrompts {
    by_scope: HashMap<Scope, Vec<CachedPrompt>>,
    idle_timeout: Elapsed,
    /// The prompts that have no row yet, each with its expiry.
    added: HashMap<RequestId, Timestamp>,
    removed: Vec<(Scope, Timestamp, RequestId)>,
}

impl CachedPrompts {
    pub fn load<'a>(
        ledger: &mut Ledger,
        records: impl Iterator<Item = &'a Record>,
        idle_timeout: Elapsed,
    ) -> Result<Self> {
        let scopes: BTreeSet<_> = records.map(scope_of).collect();
        let probes: Vec<_> = scopes.iter().map(|scope| [Value::from(scope.as_slice())]).collect();
        let statement = format!(
            "SELECT scope, body FROM cached_prompts WHERE scope = ?1 ORDER BY finished_at DESC LIMIT {MAX_PROMPTS}"
        );
        let mut by_scope = HashMap::<Scope, Vec<_>>::new();
        ledger.sql.query_each(&statement, &probes, |row| {
            let scope = row.blob(0)?.try_into().context("the ledger is corrupt: a scope has the wrong length")?;
            // A damaged row costs one comparison. An error would hold up all correlation until the row expires.
            by_scope.entry(scope).or_default().extend(codec::decode::<CachedPrompt>(row.blob(1)?).ok());
            Ok(())
        })?;
        Ok(Self { by_scope, idle_timeout, added: HashMap::new(), removed: Vec::new() })
    }

    /// Returns the request's miss, and keeps its prompt for the requests that follow.
    pub fn compare(&mut self, record: &Record, shape: PromptShape) -> Option<CacheMiss> {
        let prompt = CachedPrompt::of(record, shape)?;
        let scope = scope_of(record);
        let earlier = self.by_scope.entry(scope).or_default();
        let predecessor = prompt.predecessor(earlier);
        let miss = predecessor.and_then(|index| prompt.miss(record, &earlier[index]));

        let oldest = (0..earlier.len()).min_by_key(|&index| earlier[index].finished_at);
        // A conversation has only one agent, so its latest prompt always takes the place of the one before.
        let replaced = predecessor.filter(|&index| !record.task_source.is_named() || prompt.replaces(&earlier[index]));
        if let Some(index) = replaced.or(oldest.filter(|_| earlier.len() >= MAX_PROMPTS)) {
            let removed = earlier.swap_remove(index);
            if self.added.remove(&removed.id).is_none() {
                self.removed.push((scope, removed.finished_at, removed.id));
            }
        }
        if record.task_source.is_named() {
            self.added.insert(record.id, NAMED_TASK_TTL.after(prompt.finished_at));
        } else if record.awaits_tool_result {
            self.added.insert(record.id, open_calls::expiry(prompt.finished_at, self.idle_timeout));
        } else {
            return miss;
        }
        earlier.push(prompt);
        miss
    }

    pub fn save(self, ledger: &mut Ledger) -> Result<()> {
        let keys = self.removed.iter().map(|(scope, at, id)| [scope.as_slice().into(), (*at).into(), id.into()]);
        ledger.sql.delete("cached_prompts", ["scope", "finished_at", "id"], &keys.collect::<Vec<_>>())?;
        let mut rows = Vec::new();
        for (scope, prompts) in &self.by_scope {
            for prompt in prompts {
                let Some(&expires_at) = self.added.get(&prompt.id) else { continue };
                let body = codec::encode(prompt).into();
                rows.push([
                    scope.as_slice().into(),
                    prompt.finished_at.into(),
                    (&prompt.id).into(),
                    expires_at.into(),
                    body,
                ]);
            }
        }
        ledger.sql.insert("cached_prompts", "", &rows)
    }
}

//! Joins retries to their earlier tries: it changes the requests, and moves them between tasks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::tries::Tries;
use crate::{
    ledger::{
        Entry, Gaps, Ledger,
        task_cache::{CounterUpdate, TaskCache},
        tasks::distinct_ids,
    },
    record::{Record, RequestId, TaskKey, TaskSource},
    task::{self, Task, retry},
};

/// A retry's own task is not merged if it has gained more requests than this before the retry is correlated.
const MAX_REQUESTS_TO_MOVE: u64 = 100;

/// Owns a copy of every request that the joins of one batch may change. Call `load`, then `join` for each pair in order
/// of arrival, and then `save`.
pub struct Joiner {
    entries: HashMap<RequestId, Entry>,
    changed: BTreeSet<RequestId>,
    /// The further requests of each retry's own task. A client may have used that task's id already.
    followers: BTreeMap<TaskKey, Vec<RequestId>>,
    tries: Tries,
    /// The tries that have got their retry.
    claimed: Vec<RequestId>,
}

fn can_be_merged(task: &Task) -> bool {
    !task.settled && task.requests <= MAX_REQUESTS_TO_MOVE
}

impl Joiner {
    /// Each of `pairs` is an earlier try and its retry, which is one of `batch`. This loads their tasks, and
    /// `other_tasks` with them.
    pub fn load(
        ledger: &mut Ledger,
        task_cache: &mut TaskCache,
        batch: Vec<Entry>,
        tries: Tries,
        pairs: &[(RequestId, RequestId)],
        other_tasks: &[TaskKey],
    ) -> Result<Self> {
        let mut entries: HashMap<_, _> = batch.into_iter().map(|entry| (entry.record.id, entry)).collect();
        let unread: Vec<_> = pairs.iter().map(|&(earlier, _)| earlier).filter(|id| !entries.contains_key(id)).collect();
        entries.extend(ledger.entries(&unread, Gaps::Without)?.into_iter().map(|entry| (entry.record.id, entry)));

        let joined = pairs.iter().flat_map(|(earlier, retry)| [earlier, retry]).filter_map(|id| entries.get(id));
        task_cache.load(ledger, joined.map(|entry| task::key_of(&entry.record)).chain(other_tasks.iter().cloned()))?;

        let retries = pairs.iter().filter_map(|(_, retry)| entries.get(retry)).map(|entry| &entry.record);
        let mut grown: Vec<_> =
            retries.filter(|retry| retry.task_source == TaskSource::Own).map(task::key_of).collect();
        grown.retain(|key| task_cache.task(key).is_some_and(|task| task.requests > 1 && can_be_merged(task)));
        let mut followers = BTreeMap::<_, Vec<_>>::new();
        for entry in ledger.requests_naming(&distinct_ids(&grown))? {
            followers.entry(task::key_of(&entry.record)).or_default().push(entry.record.id);
            entries.entry(entry.record.id).or_insert(entry);
        }
        Ok(Self { entries, changed: BTreeSet::new(), followers, tries, claimed: Vec::new() })
    }

    /// Makes a request the next try of an earlier one's call. It does nothing if the request cannot move to that call's
    /// task.
    pub fn join(&mut self, task_cache: &mut TaskCache, earlier_id: RequestId, retry_id: RequestId) {
        let Some(&earlier_try) = self.tries.get(&earlier_id) else { return };
        let Some(earlier) = self.entries.get(&earlier_id).cloned() else { return };
        let Some(before) = self.entries.get(&retry_id) else { return };
        let from = task::key_of(&before.record);
        let to = task::key_of(&earlier.record);
        let can_move = before.record.task_source == TaskSource::Own
            && task_cache.task(&from).is_some_and(|task| can_be_merged(task));
        if from.tenant != to.tenant || (from != to && !can_move) {
            return;
        }

        let mut after = before.clone();
        retry::join(&mut after.record, &earlier.record, earlier_try.call_began_at);
        if from == to {
            task_cache.amend_loaded(before, &after, CounterUpdate::Emit);
        } else {
            self.merge_task(task_cache, &from, &after);
        }
        if let Some(task) = task_cache.task(&to) {
            task.note_retry(&earlier.record, &after.record);
        }
        let superseded = Entry { superseded: true, ..earlier.clone() };
        task_cache.amend_loaded(&earlier, &superseded, CounterUpdate::Emit);

        self.tries.remove(&earlier_id);
        self.claimed.push(earlier_id);
        if let Some(own) = self.tries.get_mut(&retry_id) {
            own.follow(&earlier_try, &after.record);
        }
        self.replace(superseded);
        self.replace(after);
    }

    fn replace(&mut self, entry: Entry) {
        self.changed.insert(entry.record.id);
        self.entries.insert(entry.record.id, entry);
    }

    /// Dissolves the task that was named after a retry. Its further requests and its verdict move with the retry.
    fn merge_task(&mut self, task_cache: &mut TaskCache, from: &TaskKey, retry: &Entry) {
        let Some(old_task) = task_cache.task(from) else { return };
        // The cache deletes a task that has no requests.
        let dissolved = std::mem::replace(old_task, Task::new(from.clone()));
        let mut add = |Entry { record, superseded, .. }: &Entry| {
            let task = task_cache.add(record);
            // `add` counts the request as not superseded, which a moved request may be.
            task.exclude(record, false);
            task.include(record, *superseded);
        };
        for id in self.followers.remove(from).unwrap_or_default() {
            let Some(follower) = self.entries.get_mut(&id).filter(|_| id != retry.record.id) else { continue };
            follower.record.task_id.clone_from(&retry.record.task_id);
            add(follower);
            self.changed.insert(id);
        }
        add(retry);

        if let Some(task) = task_cache.task(&task::key_of(&retry.record))
            && let Some(judgement) = dissolved.judgement
            && let Some(at) = dissolved.reported_at
            && task.reported_at <= Some(at)
        {
            task.report(judgement.verdict, dissolved.reason, at);
        }
    }

    /// Stores the changes, and returns the final copies of the requests `wanted`.
    pub fn save(mut self, ledger: &mut Ledger, wanted: &[RequestId]) -> Result<Vec<Record>> {
        ledger.rewrite_requests(self.changed.iter().map(|id| &self.entries[id]))?;
        ledger.sql.delete("tries", ["id"], &self.claimed.iter().map(|id| [id.into()]).collect::<Vec<_>>())?;
        ledger.update_tries(self.changed.iter().filter_map(|id| self.tries.get(id)))?;
        Ok(wanted.iter().filter_map(|id| self.entries.remove(id)).map(|entry| entry.record).collect())
    }
}

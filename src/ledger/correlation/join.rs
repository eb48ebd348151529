//! Joins requests to the earlier ones that they follow: it changes the requests, and moves them between tasks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::tries::Tries;
use crate::{
    ledger::{
        Entry, Gaps, Ledger,
        requests::request_named_by,
        summary,
        task_cache::{CounterUpdate, TaskCache},
        tasks::distinct_ids,
    },
    record::{CacheMiss, Record, RequestId, TaskKey, TaskSource},
    task::{self, Task, conversation, retry},
};

/// A request's own task is not merged if it has gained more requests than this before the request is correlated.
const MAX_REQUESTS_TO_MOVE: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Retry,
    /// The later request hands back the result of a tool call that the earlier answer made.
    NextStep,
}

#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub relation: Relation,
    pub earlier: RequestId,
    pub later: RequestId,
}

/// Owns a copy of every request that the joins of one batch may change. Call `load`, then `join` for each pair in order
/// of arrival, and then `save`.
pub struct Joiner {
    entries: HashMap<RequestId, Entry>,
    changed: BTreeSet<RequestId>,
    /// The further requests of each task of its own that a join may change. They are retries, or their client has used
    /// the task's id already.
    followers: BTreeMap<TaskKey, Vec<RequestId>>,
    tries: Tries,
    /// The tries that have got their retry.
    claimed: Vec<RequestId>,
}

fn can_be_merged(task: &Task) -> bool {
    !task.settled && task.requests <= MAX_REQUESTS_TO_MOVE
}

impl Joiner {
    /// The later request of each pair is one of `batch`. This loads the tasks of the pairs, and `other_tasks` with them.
    pub fn load(
        ledger: &mut Ledger,
        task_cache: &mut TaskCache,
        batch: Vec<Entry>,
        tries: Tries,
        pairs: &[Pair],
        other_tasks: Vec<TaskKey>,
    ) -> Result<Self> {
        let entries = batch.into_iter().map(|entry| (entry.record.id, entry)).collect();
        let mut joiner =
            Self { entries, changed: BTreeSet::new(), followers: BTreeMap::new(), tries, claimed: Vec::new() };
        joiner.read_missing(ledger, pairs.iter().map(|pair| pair.earlier).collect())?;
        let joined = pairs.iter().flat_map(|pair| [&pair.earlier, &pair.later]).filter_map(|id| joiner.record(id));
        let keys: BTreeSet<_> = joined.map(task::key_of).collect();
        task_cache.load(ledger, keys.iter().cloned().chain(other_tasks))?;

        // A retry leaves its call's task as it is, so that task's other requests are not needed.
        let continued = pairs.iter().filter(|pair| pair.relation == Relation::NextStep).map(|pair| &pair.earlier);
        let changing = pairs.iter().map(|pair| &pair.later).chain(continued).filter_map(|id| joiner.record(id));
        let mut grown: Vec<_> =
            changing.filter(|record| record.task_source == TaskSource::Own).map(task::key_of).collect();
        grown
            .retain(|key| task_cache.task(key).is_some_and(|task| (2..=MAX_REQUESTS_TO_MOVE).contains(&task.requests)));
        for entry in ledger.requests_naming(&distinct_ids(&grown))? {
            joiner.followers.entry(task::key_of(&entry.record)).or_default().push(entry.record.id);
            joiner.entries.entry(entry.record.id).or_insert(entry);
        }
        let first_requests =
            keys.iter().filter(|key| task_cache.task(key).is_some_and(|task| task.source == TaskSource::Own));
        joiner.read_missing(ledger, first_requests.filter_map(|key| request_named_by(&key.id)).collect())?;
        Ok(joiner)
    }

    fn read_missing(&mut self, ledger: &mut Ledger, ids: BTreeSet<RequestId>) -> Result<()> {
        let unread: Vec<_> = ids.into_iter().filter(|id| !self.entries.contains_key(id)).collect();
        self.entries.extend(ledger.entries(&unread, Gaps::Without)?.into_iter().map(|entry| (entry.record.id, entry)));
        Ok(())
    }

    /// Returns a request as the joins so far have left it.
    pub fn record(&self, id: &RequestId) -> Option<&Record> {
        self.entries.get(id).map(|entry| &entry.record)
    }

    /// It does nothing if the later request cannot move to the task of the earlier one.
    pub fn join(&mut self, task_cache: &mut TaskCache, Pair { relation, earlier, later }: Pair) {
        match relation {
            Relation::Retry => self.join_retry(task_cache, earlier, later),
            Relation::NextStep => self.join_step(task_cache, earlier, later),
        }
    }

    pub fn set_cache_miss(&mut self, task_cache: &mut TaskCache, id: RequestId, miss: CacheMiss) {
        let Some(before) = self.entries.get(&id) else { return };
        let mut after = before.clone();
        after.record.cache_miss = Some(miss);
        task_cache.amend_loaded(before, &after, CounterUpdate::Emit);
        if let Some(task) = task_cache.task(&task::key_of(&after.record)) {
            summary::fold_dimensions(&mut task.dimensions, &after.record);
        }
        self.replace(after);
    }

    fn join_step(&mut self, task_cache: &mut TaskCache, earlier_id: RequestId, next_id: RequestId) {
        let Some(earlier) = self.record(&earlier_id).cloned() else { return };
        let Some(mut next) = self.entries.get(&next_id).cloned() else { return };
        let from = task::key_of(&next.record);
        let to = task::key_of(&earlier);
        let can_move = next.record.task_source == TaskSource::Own
            && task_cache.task(&from).is_some_and(|task| can_be_merged(task));
        // Retention may have removed the earlier task.
        if !can_move || from.tenant != to.tenant || from == to || task_cache.task(&to).is_none() {
            return;
        }
        self.begin_conversation(task_cache, &to);
        conversation::join(&mut next.record, &earlier);
        self.merge_task(task_cache, &from, &next);
        if let Some(task) = task_cache.task(&to) {
            task.note_successor(&earlier, &next.record);
        }
        self.replace(next);
    }

    /// Turns a task of its own, and the requests that it has so far, into a conversation.
    fn begin_conversation(&mut self, task_cache: &mut TaskCache, key: &TaskKey) {
        let Some(task) = task_cache.task(key).filter(|task| task.source == TaskSource::Own) else { return };
        task.source = TaskSource::Conversation;
        summary::mark_as_conversation(&mut task.dimensions);
        let followers = self.followers.get(key).into_iter().flatten().copied();
        for id in followers.chain(request_named_by(&key.id)) {
            if let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.record.task_source == TaskSource::Own) {
                entry.record.task_source = TaskSource::Conversation;
                self.changed.insert(id);
            }
        }
    }

    /// Makes a request the next try of an earlier one's call.
    fn join_retry(&mut self, task_cache: &mut TaskCache, earlier_id: RequestId, retry_id: RequestId) {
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

    /// Dissolves the task that was named after `moved`. Its further requests and its verdict move with that request.
    fn merge_task(&mut self, task_cache: &mut TaskCache, from: &TaskKey, moved: &Entry) {
        let Some(old_task) = task_cache.task(from) else { return };
        // The cache deletes a task that has no requests.
        let dissolved = std::mem::replace(old_task, Task::new(from.clone()));
        let mut add = |Entry { record, superseded, .. }: &Entry| {
            let task = task_cache.add(record);
            // `add` counts the request as not superseded, which a moved request may be.
            task.exclude(record, false);
            task.include(record, *superseded);
        };
        let mut ids = self.followers.remove(from).unwrap_or_default();
        ids.retain(|&id| id != moved.record.id);
        for &id in &ids {
            let Some(follower) = self.entries.get_mut(&id) else { continue };
            follower.record.task_id.clone_from(&moved.record.task_id);
            add(follower);
            self.changed.insert(id);
        }
        add(moved);
        ids.push(moved.record.id);
        self.followers.entry(task::key_of(&moved.record)).or_default().extend(ids);

        let Some(task) = task_cache.task(&task::key_of(&moved.record)) else { return };
        task.extra_cost = task.extra_cost.or(dissolved.extra_cost);
        if let Some(judgement) = dissolved.judgement
            && let Some(at) = dissolved.reported_at
            && task.reported_at <= Some(at)
        {
            task.report(judgement.verdict, dissolved.reason, dissolved.extra_cost, at);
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

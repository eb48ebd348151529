//! The tasks that one transaction works on.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use super::{Entry, Ledger, summary};
use crate::{
    record::{Record, TaskKey},
    task::{self, Task},
};

/// A write-back cache of tasks, so that a transaction reads each task once and writes it once.
///
/// Call `load` for the keys that are needed, change the tasks through `task`, `tasks`, `add` and `amend`, and call
/// `save` before the transaction commits.
#[derive(Default)]
pub(super) struct TaskCache {
    tasks: BTreeMap<TaskKey, Box<Slot>>,
}

/// A task with no requests stands for one that does not exist, or that is to be deleted.
struct Slot {
    task: Task,
    /// The `ended_at` of the task's row, or `None` if it has no row.
    stored_end: Option<Timestamp>,
}

impl TaskCache {
    /// Reads the tasks that are not in the cache yet.
    pub fn load(&mut self, ledger: &mut Ledger, keys: impl IntoIterator<Item = TaskKey>) -> Result<()> {
        let mut keys: Vec<_> = keys.into_iter().filter(|key| !self.tasks.contains_key(key)).collect();
        keys.sort_unstable();
        keys.dedup();
        let stored = ledger.tasks_named(&keys)?;
        let mut stored: BTreeMap<_, _> = stored.into_iter().map(|task| (task.key.clone(), task)).collect();
        let slots = keys.into_iter().map(|key| {
            let slot = match stored.remove(&key) {
                Some(task) => Slot { stored_end: Some(task.ended_at), task },
                None => Slot { stored_end: None, task: Task::new(key.clone()) },
            };
            (key, Box::new(slot))
        });
        // Building a map from sorted keys needs no search for each.
        if self.tasks.is_empty() {
            self.tasks = slots.collect();
        } else {
            self.tasks.extend(slots);
        }
        Ok(())
    }

    /// Returns a task if it was loaded and exists.
    pub fn task(&mut self, key: &TaskKey) -> Option<&mut Task> {
        self.tasks.get_mut(key).map(|slot| &mut slot.task).filter(|task| task.requests > 0)
    }

    pub fn tasks(&mut self) -> impl Iterator<Item = &mut Task> {
        self.tasks.values_mut().map(|slot| &mut slot.task).filter(|task| task.requests > 0)
    }

    /// Adds a request to its task, which must have been loaded.
    pub fn add(&mut self, record: &Record) -> &mut Task {
        let new = |key: &TaskKey| Box::new(Slot { stored_end: None, task: Task::new(key.clone()) });
        let task = &mut self.tasks.entry(task::key_of(record)).or_insert_with_key(new).task;
        task.add(record);
        summary::fold_dimensions(&mut task.dimensions, record);
        task
    }

    /// Rewrites requests and updates their tasks' totals. Each pair is a request before and after the change, which
    /// must leave it in the same task.
    pub fn amend(&mut self, ledger: &mut Ledger, pairs: &[(Entry, Entry)], counters: CounterUpdate) -> Result<()> {
        self.load(ledger, pairs.iter().map(|(before, _)| task::key_of(&before.record)))?;
        for (before, after) in pairs {
            // Retention may have removed the task already.
            let Some(task) = self.task(&task::key_of(&before.record)) else { continue };
            let change = |task: &mut Task| {
                task.exclude(&before.record, before.superseded);
                task.include(&after.record, after.superseded);
            };
            match counters {
                CounterUpdate::Emit => change(task),
                CounterUpdate::Suppress => task.without_counter_delta(change),
            }
        }
        ledger.rewrite_requests(pairs.iter().map(|(_, after)| after))
    }

    /// Inserts, updates or deletes the row of every loaded task. Call it once.
    pub fn save(&self, ledger: &mut Ledger) -> Result<()> {
        let mut new = Vec::new();
        let mut changed = Vec::new();
        for Slot { task, stored_end } in self.tasks.values().map(AsRef::as_ref) {
            let exists = task.requests > 0;
            let Some(stored_end) = *stored_end else {
                if exists {
                    ledger.journal.add_task(task);
                    new.push(task);
                }
                continue;
            };
            ledger.journal.mark_task(stored_end);
            if exists {
                ledger.journal.mark_task(task.ended_at);
                changed.push(task);
            } else {
                ledger.delete_task(&task.key)?;
            }
        }
        ledger.put_tasks(&new, &changed)
    }

    /// Returns the same tasks as `tasks`, in the same order.
    pub fn into_tasks(self) -> impl Iterator<Item = Task> {
        self.tasks.into_values().map(|slot| slot.task).filter(|task| task.requests > 0)
    }
}

/// Whether the metrics' counters are told of a change to a task's cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CounterUpdate {
    Emit,
    /// The change corrects the past, as a repricing does.
    Suppress,
}

impl Ledger {
    /// Stores corrected costs. Each pair is a request as this transaction read it, and its corrected copy. Tasks and
    /// reports show the correction, but the metrics' counters do not.
    pub fn correct_costs(&mut self, pairs: &[(Entry, Entry)]) -> Result<()> {
        self.write(|ledger| {
            let mut task_cache = TaskCache::default();
            task_cache.amend(ledger, pairs, CounterUpdate::Suppress)?;
            task_cache.save(ledger)
        })
    }
}

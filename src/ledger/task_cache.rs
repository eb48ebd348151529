//! The tasks that one transaction works on.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use super::{Entry, Ledger, sql::Lock, summary};
use crate::{
    record::{Record, TaskKey},
    task::{self, Task},
};

/// A write-back cache of tasks, so that a transaction reads each task once and writes it once.
///
/// Call `load` for the keys that are needed, change the tasks through `task`, `tasks`, `add` and `amend`, and call
/// `save` before the transaction commits.
///
/// In a write, loading a task locks it. Load all the tasks of a transaction in one call: that takes the locks in order,
/// while a second call can deadlock with another replica.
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

impl Slot {
    fn exists(&self) -> bool {
        self.task.requests > 0
    }
}

impl TaskCache {
    /// Reads the tasks that are not in the cache yet.
    pub fn load(&mut self, ledger: &mut Ledger, keys: impl IntoIterator<Item = TaskKey>) -> Result<()> {
        let mut keys: Vec<_> = keys.into_iter().filter(|key| !self.tasks.contains_key(key)).collect();
        keys.sort_unstable();
        keys.dedup();
        if ledger.needs_task_locks() {
            ledger.lock_tasks(&keys)?;
        }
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

    /// Like `load`, but it also loads the task behind each key that is an alias. Returns those aliases with their
    /// tasks' own keys. Only the keys in `named` can be aliases.
    pub fn load_resolving_aliases(
        &mut self,
        ledger: &mut Ledger,
        named: &[TaskKey],
        others: impl IntoIterator<Item = TaskKey>,
    ) -> Result<BTreeMap<TaskKey, TaskKey>> {
        let mut aliases = ledger.aliases(named)?;
        let resolved = named.iter().map(|key| aliases.get(key).unwrap_or(key).clone());
        self.load(ledger, resolved.chain(others))?;
        if ledger.needs_task_locks() {
            // Another replica may have merged a task into another while we waited for its lock.
            let absent = named.iter().filter(|key| !aliases.contains_key(key) && self.task(key).is_none());
            let new_aliases = ledger.aliases(absent)?;
            self.load(ledger, new_aliases.values().cloned())?;
            aliases.extend(new_aliases);
        }
        Ok(aliases)
    }

    /// Loads up to `limit` tasks whose review is due at `time`, and waits for no lock. Returns true if there may be
    /// more.
    pub fn load_due(&mut self, ledger: &mut Ledger, time: Timestamp, limit: usize) -> Result<bool> {
        let due = ledger.claim_due_tasks(time, limit)?;
        let has_more = due.len() == limit;
        for task in due {
            let key = task.key.clone();
            self.tasks.entry(key).or_insert_with(|| Box::new(Slot { stored_end: Some(task.ended_at), task }));
        }
        Ok(has_more)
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

    /// Updates the totals of tasks whose requests have changed. Each pair is a request before and after the change,
    /// which must leave it in the same task. Every change to a stored cost must pass through here, or budgets miss it.
    pub fn amend(&mut self, ledger: &mut Ledger, pairs: &[(Entry, Entry)], counters: CounterUpdate) -> Result<()> {
        self.load(ledger, pairs.iter().map(|(before, _)| task::key_of(&before.record)))?;
        for (before, after) in pairs {
            self.amend_loaded(before, after, counters);
            ledger.spend_log.change(&before.record, &after.record);
        }
        Ok(())
    }

    /// Like `amend`, for one request whose task has been loaded.
    pub fn amend_loaded(&mut self, before: &Entry, after: &Entry, counters: CounterUpdate) {
        // Retention may have removed the task already.
        let Some(task) = self.task(&task::key_of(&before.record)) else { return };
        let change = |task: &mut Task| {
            task.exclude(&before.record, before.superseded);
            task.include(&after.record, after.superseded);
        };
        match counters {
            CounterUpdate::Emit => change(task),
            CounterUpdate::Suppress => task.without_counter_delta(change),
        }
    }

    /// Inserts, updates or deletes the row of every loaded task. Call it once.
    pub fn save(&self, ledger: &mut Ledger) -> Result<()> {
        for slot in self.tasks.values() {
            let new_end = if slot.exists() { Some(slot.task.ended_at) } else { None };
            for end in slot.stored_end.into_iter().chain(new_end) {
                ledger.journal.mark_task(end);
            }
        }
        self.write_rows(ledger)
    }

    /// Like `save`, for tasks whose summaries stay the same.
    pub fn write_rows(&self, ledger: &mut Ledger) -> Result<()> {
        let has_placeholders = ledger.needs_task_locks();
        let gone = self.tasks.values().filter(|slot| !slot.exists() && (has_placeholders || slot.stored_end.is_some()));
        ledger.delete_tasks(gone.map(|slot| &slot.task.key))?;
        ledger.put_tasks(self.tasks.values().filter(|slot| slot.exists()).map(|slot| &slot.task))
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
            ledger.sql.lock(Lock::Amendments)?;
            ledger.rewrite_requests(pairs.iter().map(|(_, after)| after))?;
            let mut task_cache = TaskCache::default();
            task_cache.amend(ledger, pairs, CounterUpdate::Suppress)?;
            task_cache.save(ledger)
        })
    }
}

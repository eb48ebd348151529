//! The tasks that one transaction works on: each is read once and written once.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use super::{Entry, Ledger, summary};
use crate::{
    record::{Record, TaskKey},
    task::{self, Task},
};

#[derive(Default)]
pub(super) struct Changes {
    tasks: BTreeMap<TaskKey, Box<Slot>>,
}

/// A task with no requests does not exist.
struct Slot {
    task: Task,
    /// `None` if it has no row.
    stored_end: Option<Timestamp>,
}

impl Changes {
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

    /// A task that was loaded, and exists.
    pub fn task(&mut self, key: &TaskKey) -> Option<&mut Task> {
        self.tasks.get_mut(key).map(|slot| &mut slot.task).filter(|task| task.requests > 0)
    }

    pub fn tasks(&mut self) -> impl Iterator<Item = &mut Task> {
        self.tasks.values_mut().map(|slot| &mut slot.task).filter(|task| task.requests > 0)
    }

    /// Puts a request into its task, which has been loaded.
    pub fn add(&mut self, record: &Record) -> &mut Task {
        let new = |key: &TaskKey| Box::new(Slot { stored_end: None, task: Task::new(key.clone()) });
        let task = &mut self.tasks.entry(task::key_of(record)).or_insert_with_key(new).task;
        task.add(record);
        summary::fold_traits(&mut task.traits, record);
        task
    }

    /// Stores pairs of a request as it is and as it shall be, in the same task.
    pub fn amend(&mut self, ledger: &mut Ledger, pairs: &[(Entry, Entry)], counters: Counters) -> Result<()> {
        self.load(ledger, pairs.iter().map(|(before, _)| task::key_of(&before.record)))?;
        for (before, after) in pairs {
            // Retention may have taken the task first.
            let Some(task) = self.task(&task::key_of(&before.record)) else { continue };
            let change = |task: &mut Task| {
                task.exclude(&before.record, before.superseded);
                task.include(&after.record, after.superseded);
            };
            match counters {
                Counters::Follow => change(task),
                Counters::Ignore => task.without_news(change),
            }
        }
        ledger.rewrite_requests(pairs.iter().map(|(_, after)| after))
    }

    /// Gives back the tasks that exist.
    pub fn save(self, ledger: &mut Ledger) -> Result<impl Iterator<Item = Task> + use<>> {
        let (mut new, mut changed) = (Vec::new(), Vec::new());
        for Slot { task, stored_end } in self.tasks.values().map(AsRef::as_ref) {
            let end = (task.requests > 0).then_some(task.ended_at);
            match stored_end {
                Some(stored_end) => end.into_iter().chain([*stored_end]).for_each(|at| ledger.touched.task(at)),
                None if end.is_some() => ledger.touched.new_task(task),
                None => {}
            }
            match (stored_end, end) {
                (None, Some(_)) => new.push(task),
                (Some(_), Some(_)) => changed.push(task),
                (Some(_), None) => ledger.delete_task(&task.key)?,
                (None, None) => {}
            }
        }
        ledger.put_tasks(&new, &changed)?;
        Ok(self.tasks.into_values().map(|slot| slot.task).filter(|task| task.requests > 0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Counters {
    Follow,
    Ignore,
}

impl Ledger {
    /// Stores corrected costs: pairs of a request as it was read in this transaction, and as it shall be.
    /// Tasks and reports follow, and counters do not.
    pub fn correct_costs(&mut self, pairs: &[(Entry, Entry)]) -> Result<()> {
        self.write(|ledger| {
            let mut changes = Changes::default();
            changes.amend(ledger, pairs, Counters::Ignore)?;
            changes.save(ledger).map(drop)
        })
    }
}

//! The tasks that one transaction works on: each is read once and written once.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use super::{Entry, Ledger, summary, tasks::key_columns};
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
        let keys: Vec<_> = keys.into_iter().filter(|key| !self.tasks.contains_key(key)).collect();
        let stored = ledger.tasks_named(&keys)?;
        let mut stored: BTreeMap<_, _> = stored.into_iter().map(|task| (task.key.clone(), task)).collect();
        for key in keys {
            self.tasks.entry(key).or_insert_with_key(|key| {
                Box::new(match stored.remove(key) {
                    Some(task) => Slot { stored_end: Some(task.ended_at), task },
                    None => Slot { stored_end: None, task: Task::new(key.clone()) },
                })
            });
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
    pub fn save(self, ledger: &mut Ledger) -> Result<Vec<Task>> {
        let mut tasks = Vec::with_capacity(self.tasks.len());
        for slot in self.tasks.into_values() {
            if let Some(stored_end) = slot.stored_end {
                ledger.touched.task(stored_end);
            }
            if slot.task.requests > 0 {
                if slot.stored_end != Some(slot.task.ended_at) {
                    ledger.touched.task(slot.task.ended_at);
                }
                tasks.push(slot.task);
            } else if slot.stored_end.is_some() {
                ledger.sql.execute("DELETE FROM tasks WHERE id = ?1 AND tenant = ?2", &key_columns(&slot.task.key))?;
            }
        }
        ledger.put_tasks(&tasks)?;
        Ok(tasks)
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

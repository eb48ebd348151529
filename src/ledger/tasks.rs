//! Reads and writes the rows of tasks, and resolves their aliases.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    Gaps, Ledger, Page,
    codec::{self, TaskColumns},
    page::Bounds,
    requests::request_named_by,
    sql::{Access, Database, Row, Value},
    unreadable::{Bind, Table},
    views,
};
use crate::{
    record::{Record, TaskKey},
    task::{self, Task},
};

const SELECT: &str = "SELECT id, tenant, ended_at, due_at, body FROM tasks";

/// The `ended_at` of a row that only holds the lock of a task that does not exist. No such row is ever committed.
const PLACEHOLDER: i64 = -1;

const TASKS: Table = Table {
    name: "tasks",
    key: &[("id", 0), ("tenant", 1)],
    time: 2,
    mark_removed: |ledger, ended_at| ledger.journal.mark_task(ended_at),
};

/// Reads a task's key from the first two columns of a row.
pub(super) fn key(row: Row) -> Result<TaskKey> {
    let tenant = Some(row.text(1)?).filter(|tenant| !tenant.is_empty());
    Ok(TaskKey { id: row.text(0)?.to_owned(), tenant: tenant.map(str::to_owned) })
}

pub(super) fn key_columns(key: &TaskKey) -> [Value<'_>; 2] {
    [key.id.as_str().into(), key.tenant.as_deref().unwrap_or_default().into()]
}

/// Returns each task id once, whatever its tenant.
pub(super) fn distinct_ids<'a>(keys: impl IntoIterator<Item = &'a TaskKey>) -> Vec<Value<'a>> {
    let mut ids: Vec<_> = keys.into_iter().map(|key| key.id.as_str()).collect();
    ids.sort_unstable();
    ids.dedup();
    ids.into_iter().map(Value::from).collect()
}

fn read_task(row: Row) -> Result<Task> {
    let columns = TaskColumns { key: key(row)?, ended_at: row.time(2)?, due_at: row.optional_time(3)? };
    Ok(columns.complete(codec::decode(row.blob(4)?)?))
}

impl Ledger {
    /// Finds a task by its key or by an alias.
    pub fn task(&mut self, key: &TaskKey) -> Result<Option<Task>> {
        self.snapshot(|ledger| {
            let key = ledger.aliases([key])?.remove(key).unwrap_or_else(|| key.clone());
            let statement = format!("{SELECT} WHERE id = ?1 AND tenant = ?2");
            let task = ledger.sql.row(&statement, &key_columns(&key), read_task);
            task.with_context(|| format!("cannot read the task {:?}", key.id))
        })
    }

    /// Finds the tasks that have this id or alias, in every tenant.
    pub fn tasks_of_any_tenant(&mut self, id: &str) -> Result<Vec<Task>> {
        let key = TaskKey { tenant: None, id: id.to_owned() };
        let mut tasks = self.tasks_named([&key])?;
        for own_key in self.aliases([&key])?.into_values() {
            tasks.extend(self.task(&own_key)?);
        }
        Ok(tasks)
    }

    /// Returns a page of tasks, open ones included, ordered by the end of their last request.
    pub fn tasks(&mut self, page: &Page) -> Result<Vec<Task>> {
        let Bounds { from, stop, beyond, within, order } = page.bounds();
        let statement = format!(
            "{SELECT} WHERE ended_at {beyond}= ?1 AND (ended_at, id, tenant) {beyond} (?1, ?2, ?3) \
             AND ended_at {within} ?4 ORDER BY ended_at {order}, id {order}, tenant {order} LIMIT ?5"
        );
        let [id, tenant] = key_columns(&from.task);
        self.readable_page(&TASKS, &statement, &[from.at.into(), id, tenant, stop.into()], page.row_limit(), read_task)
    }

    /// Visits the tasks that ended in `window`, open ones included, oldest first and in constant memory.
    pub fn scan_tasks(&mut self, window: Range<Timestamp>, visit: impl FnMut(Task) -> Result<()>) -> Result<()> {
        let statement = format!("{SELECT} WHERE ended_at >= ?1 AND ended_at < ?2 ORDER BY ended_at");
        let bounds = [window.start.into(), window.end.into()];
        self.visit_readable(&TASKS, &statement, Bind::Parameters(&bounds), read_task, visit)?;
        Ok(())
    }

    /// Visits the tasks that ended at one of `instants`, in order. The instants must be sorted and distinct.
    pub(super) fn tasks_at(&mut self, instants: &[i64], visit: impl FnMut(Task) -> Result<()>) -> Result<()> {
        let keys: Vec<_> = instants.iter().copied().map(Value::Int).collect();
        let statement = format!("{SELECT} WHERE ended_at = ?* ORDER BY ended_at");
        self.visit_readable(&TASKS, &statement, Bind::Keys(&keys), read_task, visit)?;
        Ok(())
    }

    /// Returns the keys of up to `limit` tasks whose review is due at `time`, the most overdue first.
    pub(super) fn due_task_keys(&mut self, time: Timestamp, limit: usize) -> Result<Vec<TaskKey>> {
        let statement = "SELECT id, tenant, ended_at FROM tasks WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2";
        self.readable_page(&TASKS, statement, &[time.into()], limit as i64, key)
    }

    /// Locks and returns up to `limit` tasks whose review is due at `time`, and that no other transaction has locked.
    pub(super) fn claim_due_tasks(&mut self, time: Timestamp, limit: usize) -> Result<Vec<Task>> {
        let statement = format!("{SELECT} WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2 {}", self.sql.skip_locked());
        self.readable_page(&TASKS, &statement, &[time.into()], limit as i64, read_task)
    }

    /// True if other transactions can change tasks while the open one runs.
    pub(super) fn needs_task_locks(&self) -> bool {
        self.sql.database() == Database::Postgres && self.transaction != Some(Access::Snapshot)
    }

    /// Locks tasks until the transaction ends. `keys` must be sorted, so that transactions do not deadlock.
    ///
    /// A task that does not exist gets a placeholder, which the transaction must replace or delete. Otherwise two
    /// replicas could both create it, or one could hold a verdict for it while the other creates it.
    pub(super) fn lock_tasks(&mut self, keys: &[TaskKey]) -> Result<()> {
        let placeholders = keys.iter().map(|key| {
            let [id, tenant] = key_columns(key);
            [id, tenant, PLACEHOLDER.into(), Vec::new().into()]
        });
        // PostgreSQL locks a conflicting row even if the condition leaves it unchanged.
        let lock = "ON CONFLICT (id, tenant) DO UPDATE SET ended_at = tasks.ended_at WHERE FALSE";
        self.sql.insert("tasks (id, tenant, ended_at, body)", lock, &placeholders.collect::<Vec<_>>())
    }

    /// Returns the stored tasks with these ids, in no particular order. Other tenants' tasks with the same ids are
    /// included.
    pub(super) fn tasks_named<'a>(&mut self, keys: impl IntoIterator<Item = &'a TaskKey>) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        let statement = format!("{SELECT} WHERE id = ?* AND ended_at <> {PLACEHOLDER}");
        self.visit_readable(&TASKS, &statement, Bind::Keys(&distinct_ids(keys)), read_task, |task| {
            tasks.push(task);
            Ok(())
        })?;
        Ok(tasks)
    }

    /// Maps each of `keys` that is an alias to its task's own key.
    ///
    /// A request with no task id gets its own id as one. If the request then proves to be a retry or a further step of a
    /// conversation, it moves to that task, and the id that its client was given becomes an alias of that task.
    pub(super) fn aliases<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a TaskKey>,
    ) -> Result<BTreeMap<TaskKey, TaskKey>> {
        let ids: BTreeSet<_> = keys.into_iter().filter_map(|key| request_named_by(&key.id)).collect();
        let records = self.entries(&Vec::from_iter(ids), Gaps::Without)?.into_iter().map(|entry| entry.record);
        let joined = records
            .filter(|record| !record.task_source.is_named() && request_named_by(&record.task_id) != Some(record.id));
        let alias = |record: &Record| TaskKey { tenant: record.tenant.clone(), id: record.id.to_string() };
        Ok(joined.map(|record| (alias(&record), task::key_of(&record))).collect())
    }

    pub(super) fn delete_tasks<'a>(&mut self, keys: impl Iterator<Item = &'a TaskKey>) -> Result<()> {
        self.sql.delete("tasks", ["id", "tenant"], &keys.map(key_columns).collect::<Vec<_>>())
    }

    pub(super) fn put_tasks<'a>(&mut self, tasks: impl Iterator<Item = &'a Task>) -> Result<()> {
        let rows = tasks.map(|task| {
            let own_columns = [task.ended_at.into(), task.due_at.into(), codec::encode(task).into()];
            key_columns(&task.key).into_iter().chain(own_columns).chain(views::task_values(task))
        });
        views::TASKS.upsert(&mut self.sql, rows)
    }
}

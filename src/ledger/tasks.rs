//! Rows of tasks, and the names that they go by.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Gaps, Ledger, Page, codec,
    requests::request_named_by,
    sql::{Row, Value},
};
use crate::{
    record::{Record, TaskKey, TaskSource},
    task::{self, Task},
};

const SELECT: &str = "SELECT id, tenant, ended_at, due_at, body FROM tasks";

/// From the first two columns of a row.
pub(super) fn key(row: Row) -> Result<TaskKey> {
    let tenant = Some(row.text(1)?).filter(|tenant| !tenant.is_empty());
    Ok(TaskKey { id: row.text(0)?.to_owned(), tenant: tenant.map(str::to_owned) })
}

pub(super) fn key_columns(key: &TaskKey) -> [Value<'_>; 2] {
    [key.id.as_str().into(), key.tenant.as_deref().unwrap_or_default().into()]
}

/// Each id once, whatever the tenant.
pub(super) fn distinct_ids<'a>(keys: impl IntoIterator<Item = &'a TaskKey>) -> Vec<Value<'a>> {
    let mut ids: Vec<_> = keys.into_iter().map(|key| key.id.as_str()).collect();
    ids.sort_unstable();
    ids.dedup();
    ids.into_iter().map(Value::from).collect()
}

fn task(row: Row) -> Result<Task> {
    Ok(Task { key: key(row)?, ended_at: row.time(2)?, due_at: row.optional_time(3)?, ..codec::decode(row.blob(4)?)? })
}

impl Ledger {
    /// Also finds a task by the id that the proxy generated for a request which then joined it.
    pub fn task(&mut self, key: &TaskKey) -> Result<Option<Task>> {
        self.snapshot(|ledger| {
            let key = ledger.aliases([key])?.remove(key).unwrap_or_else(|| key.clone());
            let statement = format!("{SELECT} WHERE id = ?1 AND tenant = ?2");
            ledger.sql.row(&statement, &key_columns(&key), task)
        })
    }

    /// By the end of their last request. Open tasks are among them.
    pub fn tasks(&mut self, page: &Page) -> Result<Vec<Task>> {
        let (from, stop, [beyond, within, order]) = page.bounds();
        let statement = format!(
            "{SELECT} WHERE ended_at {beyond}= ?1 AND (ended_at, id, tenant) {beyond} (?1, ?2, ?3) \
             AND ended_at {within} ?4 ORDER BY ended_at {order}, id {order}, tenant {order} LIMIT ?5"
        );
        let [id, tenant] = key_columns(&from.task);
        self.sql.rows(&statement, &[from.at.into(), id, tenant, stop.into(), page.row_limit().into()], task)
    }

    /// Visits those that ended in `window`, oldest first, in constant memory. Open tasks are among them.
    pub fn scan_tasks(&mut self, window: Range<Timestamp>, mut visit: impl FnMut(Task) -> Result<()>) -> Result<()> {
        let statement = format!("{SELECT} WHERE ended_at >= ?1 AND ended_at < ?2 ORDER BY ended_at");
        self.sql.query(&statement, &[window.start.into(), window.end.into()], |row| visit(task(row)?))
    }

    /// Visits those that ended at one of `instants`, which are distinct and in order, by their end.
    pub(super) fn tasks_at(&mut self, instants: &[i64], mut visit: impl FnMut(Task) -> Result<()>) -> Result<()> {
        let keys: Vec<_> = instants.iter().copied().map(Value::Int).collect();
        self.sql.query_keys(&format!("{SELECT} WHERE ended_at = ?* ORDER BY ended_at"), &keys, |row| visit(task(row)?))
    }

    /// Those of `keys` that are stored, and any other tenant's tasks of the same ids, in no order.
    pub(super) fn tasks_named<'a>(&mut self, keys: impl IntoIterator<Item = &'a TaskKey>) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        let statement = format!("{SELECT} WHERE id = ?*");
        self.sql.query_keys(&statement, &distinct_ids(keys), |row| task(row).map(|task| tasks.push(task)))?;
        Ok(tasks)
    }

    /// For those of `keys` that are another name for a task, that task's own key.
    pub(super) fn aliases<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a TaskKey>,
    ) -> Result<BTreeMap<TaskKey, TaskKey>> {
        let ids: BTreeSet<_> = keys.into_iter().filter_map(|key| request_named_by(&key.id)).collect();
        let records = self.entries(&Vec::from_iter(ids), Gaps::Without)?.into_iter().map(|entry| entry.record);
        let joined = records.filter(|record| record.task_source == TaskSource::Own && record.call_id != record.id);
        let alias = |record: &Record| TaskKey { tenant: record.tenant.clone(), id: record.id.to_string() };
        Ok(joined.map(|record| (alias(&record), task::key_of(&record))).collect())
    }

    pub(super) fn delete_task(&mut self, key: &TaskKey) -> Result<()> {
        self.sql.execute("DELETE FROM tasks WHERE id = ?1 AND tenant = ?2", &key_columns(key)).map(drop)
    }

    pub(super) fn put_tasks<'a>(&mut self, new: &[&'a Task], changed: &[&'a Task]) -> Result<()> {
        let row = |&task: &&'a Task| {
            let [id, tenant] = key_columns(&task.key);
            [id, tenant, task.ended_at.into(), task.due_at.into(), codec::encode(task).into()]
        };
        let update = "ON CONFLICT (id, tenant) DO UPDATE SET ended_at = excluded.ended_at, due_at = excluded.due_at, \
            body = excluded.body";
        self.sql.insert("tasks", "", &new.iter().map(row).collect::<Vec<_>>())?;
        self.sql.insert("tasks", update, &changed.iter().map(row).collect::<Vec<_>>())
    }
}

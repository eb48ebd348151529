//! Rewrites the rows of an older format, which fills in their typed columns.
//!
//! Each step is one short transaction that also stores its position. Any process can therefore take the next step,
//! beside running servers and after any interruption. The last step creates the views, so that they never show a part
//! of the ledger as if it were the whole.

use std::{fmt, ops::Range};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::ledger::{
    Gaps, Ledger,
    hourly::MinuteCache,
    sql::{Lock, Value},
    summary,
    task_cache::TaskCache,
    tasks, views,
};
use crate::task;

const ROWS_PER_STEP: i64 = if cfg!(test) { 100 } else { 2000 };

struct Table {
    name: &'static str,
    /// The indexed column in whose order the rows are rewritten.
    time: &'static str,
    rewrite: fn(&mut Ledger, Range<Timestamp>) -> Result<()>,
}

const TABLES: [Table; 3] = [
    Table { name: "minutes", time: "minute", rewrite: rewrite_minutes },
    Table { name: "requests", time: "arrived_at", rewrite: rewrite_requests },
    Table { name: "tasks", time: "ended_at", rewrite: rewrite_tasks },
];

/// How far a migration has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    table: &'static str,
    reached: Timestamp,
    /// The share of the table's time span that is done.
    percent: i64,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} up to {:.0} ({}%)", self.table, self.reached, self.percent)
    }
}

impl Ledger {
    /// Notes which rows need rewriting. Those that are written from now on are complete.
    pub(super) fn start_backfill(&mut self) -> Result<()> {
        self.sql.execute("DELETE FROM backfills", &[])?;
        for Table { name, time, .. } in TABLES {
            let first = self.sql.int(&format!("SELECT MIN({time}) FROM {name}"), &[])?;
            let last = self.sql.int(&format!("SELECT MAX({time}) FROM {name}"), &[])?;
            if let Some((first, last)) = first.zip(last) {
                self.sql.insert("backfills", "", &[[name.into(), first.into(), first.into(), last.into()]])?;
            }
        }
        self.create_views_if_done()
    }

    pub fn needs_backfill(&mut self) -> Result<bool> {
        Ok(self.sql.int("SELECT 1 FROM backfills LIMIT 1", &[])?.is_some())
    }

    /// Takes the next step. Returns `None` if there was none left.
    pub fn backfill(&mut self) -> Result<Option<Progress>> {
        self.write(|ledger| {
            ledger.sql.lock(Lock::Amendments)?;
            ledger.known_format()?;
            let statement = "SELECT name, first_at, next_at, last_at FROM backfills ORDER BY name LIMIT 1";
            let found = ledger.sql.row(statement, &[], |row| {
                let name = row.text(0)?;
                let table = TABLES.iter().find(|table| table.name == name);
                let table = table.context("the ledger is corrupt: a migration names an unknown table")?;
                Ok((table, row.int(1)?, row.int(2)?..row.int(3)? + 1))
            })?;
            let Some((table, first, remaining)) = found else { return Ok(None) };
            let end = ledger.rewrite_oldest(table, remaining.clone())?;
            let percent = i128::from(end - first) * 100 / i128::from(remaining.end - first);
            Ok(Some(Progress {
                table: table.name,
                reached: Timestamp::from_microsecond(end)?,
                percent: percent as i64,
            }))
        })
    }

    /// Rewrites the first rows of `remaining`, and returns the time at which the next step starts.
    fn rewrite_oldest(&mut self, table: &Table, remaining: Range<i64>) -> Result<i64> {
        let Table { name, time, rewrite } = table;
        let statement = format!("SELECT {time} FROM {name} WHERE {time} >= ?1 ORDER BY {time} LIMIT 1 OFFSET ?2");
        let last = self.sql.int(&statement, &[remaining.start.into(), ROWS_PER_STEP.into()])?;
        let end = last.map_or(remaining.end, |last| remaining.end.min(last + 1));
        rewrite(self, Timestamp::from_microsecond(remaining.start)?..Timestamp::from_microsecond(end)?)?;

        let name = Value::from(*name);
        if end < remaining.end {
            self.sql.execute("UPDATE backfills SET next_at = ?1 WHERE name = ?2", &[end.into(), name])?;
        } else {
            self.sql.execute("DELETE FROM backfills WHERE name = ?1", &[name])?;
            self.create_views_if_done()?;
        }
        Ok(end)
    }

    fn create_views_if_done(&mut self) -> Result<()> {
        if self.needs_backfill()? { Ok(()) } else { views::create_views(&mut self.sql) }
    }
}

fn rewrite_requests(ledger: &mut Ledger, window: Range<Timestamp>) -> Result<()> {
    let mut entries = Vec::new();
    ledger.scan_requests(window, Gaps::Without, |entry| {
        entries.push(entry);
        Ok(())
    })?;
    ledger.put_requests(&entries)?;

    // A task gets its values in the newer dimensions from its requests.
    let mut task_cache = TaskCache::default();
    task_cache.load(ledger, entries.iter().map(|entry| task::key_of(&entry.record)))?;
    for entry in &entries {
        if let Some(task) = task_cache.task(&task::key_of(&entry.record)) {
            summary::fold_dimensions(&mut task.dimensions, &entry.record);
        }
    }
    task_cache.write_rows(ledger)
}

/// Rewrites the tasks whose requests have all expired. The others were rewritten with their requests.
fn rewrite_tasks(ledger: &mut Ledger, window: Range<Timestamp>) -> Result<()> {
    let statement = "SELECT id, tenant FROM tasks WHERE ended_at >= ?1 AND ended_at < ?2 AND task_source IS NULL";
    let keys = ledger.sql.rows(statement, &[window.start.into(), window.end.into()], tasks::key)?;
    let mut task_cache = TaskCache::default();
    task_cache.load(ledger, keys)?;
    task_cache.write_rows(ledger)
}

fn rewrite_minutes(ledger: &mut Ledger, window: Range<Timestamp>) -> Result<()> {
    let mut minutes = MinuteCache::default();
    minutes.load_as_changed(ledger, window)?;
    minutes.save(ledger)
}

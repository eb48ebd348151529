//! Keeps a row that cannot be decoded from stopping the work on all other rows.
//!
//! A write that meets such a row moves it to the table `unreadable_rows`. A read cannot, so it skips the row. Both log
//! its key, and reports on its time say that they are incomplete.

use std::{collections::BTreeSet, ops::Range};

use anyhow::Result;
use jiff::Timestamp;
use tracing::{error, warn};

use super::{
    Ledger,
    sql::{Access, Row, Value},
};

pub const SCHEMA: &str = "
    CREATE TABLE unreadable_rows (
        id BIGINT NOT NULL PRIMARY KEY, name TEXT NOT NULL, row_time BIGINT NOT NULL, body BYTEA);
    CREATE INDEX unreadable_rows_by_time ON unreadable_rows (row_time);
";

/// A read remembers this many of the rows that it skips, so a count of them is a lower bound.
const MAX_SKIPPED: usize = 10_000;
/// A transaction names this many rows in the log.
const MAX_LOGGED: usize = 20;

/// A table whose rows can be set aside. Each number is the position of a column in the table's queries.
pub(super) struct Table {
    pub name: &'static str,
    pub key: &'static [(&'static str, usize)],
    /// The column that places a row in a report's window.
    pub time: usize,
    /// Tells the summaries that a row with this time has gone.
    pub mark_removed: fn(&mut Ledger, Timestamp),
}

/// The values that a query is run with.
#[derive(Clone, Copy)]
pub(super) enum Bind<'a> {
    Parameters(&'a [Value<'a>]),
    /// The keys for `?*`.
    Keys(&'a [Value<'a>]),
}

/// The unreadable rows that one connection has met.
#[derive(Default)]
pub(super) struct UnreadableRows {
    /// The time and the name of each row that was skipped since the last transaction began.
    skipped: BTreeSet<(Timestamp, String)>,
    /// The names of the rows that the open transaction has set aside.
    uncommitted: Vec<String>,
    /// The number of rows that were set aside since `take_set_aside_count`.
    set_aside: u64,
}

struct UnreadableRow {
    /// The table and the key, such as `tasks (id "t-17", tenant "")`.
    name: String,
    key: Vec<Value<'static>>,
    time: Timestamp,
}

impl UnreadableRows {
    pub fn begin_transaction(&mut self) {
        self.skipped.clear();
        self.uncommitted.clear();
    }

    pub fn commit(&mut self) {
        for name in self.uncommitted.iter().take(MAX_LOGGED) {
            error!("a row of {name} cannot be read, so it was moved to the table unreadable_rows");
        }
        if self.uncommitted.len() > MAX_LOGGED {
            error!("{} more rows were moved to the table unreadable_rows", self.uncommitted.len() - MAX_LOGGED);
        }
        self.set_aside += self.uncommitted.len() as u64;
        self.uncommitted.clear();
    }

    fn skip(&mut self, row: UnreadableRow) {
        let is_new = self.skipped.len() < MAX_SKIPPED && self.skipped.insert((row.time, row.name.clone()));
        if is_new && self.skipped.len() <= MAX_LOGGED {
            warn!("a row of {} cannot be read, so it is left out", row.name);
        }
    }
}

impl UnreadableRow {
    fn new(table: &Table, row: Row) -> Self {
        let key: Vec<_> = table.key.iter().map(|&(_, column)| row.owned(column)).collect();
        let parts: Vec<_> = table.key.iter().map(|&(name, column)| format!("{name} {}", show(row, column))).collect();
        // A row whose time is damaged too counts for the time at which it was found.
        let time = row.time(table.time).unwrap_or_else(|_| Timestamp::now());
        Self { name: format!("{} ({})", table.name, parts.join(", ")), key, time }
    }
}

fn show(row: Row, column: usize) -> String {
    if let Ok(text) = row.text(column) {
        return format!("{text:?}");
    }
    if let Ok(id) = row.request_id(column) {
        return id.to_string();
    }
    match row.time(column) {
        Ok(time) => time.to_string(),
        Err(_) => format!("{:?}", row.owned(column)),
    }
}

impl Ledger {
    /// Visits the rows of a query that `decode` can read. Returns the number of the others, which are set aside in a
    /// write, and otherwise skipped.
    pub(super) fn visit_readable<T>(
        &mut self,
        table: &Table,
        statement: &str,
        bind: Bind,
        decode: impl Fn(Row) -> Result<T>,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<usize> {
        let is_write = self.transaction.is_some_and(|access| access != Access::Snapshot);
        let mut count = 0;
        let mut to_set_aside = Vec::new();
        let visit_row = |row: Row| {
            if let Ok(value) = decode(row) {
                return visit(value);
            }
            count += 1;
            if is_write {
                to_set_aside.push(UnreadableRow::new(table, row));
            } else {
                self.unreadable.skip(UnreadableRow::new(table, row));
            }
            Ok(())
        };
        match bind {
            Bind::Parameters(parameters) => self.sql.query(statement, parameters, visit_row)?,
            Bind::Keys(keys) => self.sql.query_keys(statement, keys, visit_row)?,
        }
        for row in to_set_aside {
            self.set_aside(table, row)?;
        }
        Ok(count)
    }

    /// Returns up to `limit` readable rows. The statement's last parameter is its limit, which `parameters` leaves out.
    pub(super) fn readable_page<T>(
        &mut self,
        table: &Table,
        statement: &str,
        parameters: &[Value],
        limit: i64,
        decode: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut extra = 0;
        loop {
            let parameters = [parameters, &[limit.saturating_add(extra).into()]].concat();
            let mut rows = Vec::new();
            let unreadable = self.visit_readable(table, statement, Bind::Parameters(&parameters), &decode, |row| {
                rows.push(row);
                Ok(())
            })?;
            // A short page would pass for the last one, so ask again for enough rows to fill it.
            if unreadable as i64 <= extra {
                rows.truncate(limit as usize);
                return Ok(rows);
            }
            extra = 2 * unreadable as i64;
        }
    }

    fn set_aside(&mut self, table: &Table, row: UnreadableRow) -> Result<()> {
        let conditions: Vec<_> =
            table.key.iter().enumerate().map(|(index, (name, _))| format!("{name} = ?{}", index + 1)).collect();
        let delete = format!("DELETE FROM {} WHERE {} RETURNING body", table.name, conditions.join(" AND "));
        let Some(body) = self.sql.row(&delete, &row.key, |deleted| Ok(deleted.owned(0)))? else { return Ok(()) };
        let values = [fastrand::i64(..).into(), row.name.as_str().into(), row.time.into(), body];
        self.sql.insert("unreadable_rows", "", &[values])?;
        (table.mark_removed)(self, row.time);
        self.unreadable.uncommitted.push(row.name);
        Ok(())
    }

    /// Returns the number of rows in `window` that have been set aside, or that the open snapshot has skipped so far.
    pub fn unreadable_rows(&mut self, window: Range<Timestamp>) -> Result<u64> {
        let statement = "SELECT COUNT(*) FROM unreadable_rows WHERE row_time >= ?1 AND row_time < ?2";
        let set_aside = self.sql.int(statement, &[window.start.into(), window.end.into()])?.unwrap_or(0);
        let skipped = self.unreadable.skipped.iter().filter(|(time, _)| window.contains(time)).count();
        Ok(set_aside as u64 + skipped as u64)
    }

    /// True if the open snapshot has skipped a row.
    pub fn has_skipped_rows(&self) -> bool {
        !self.unreadable.skipped.is_empty()
    }

    /// Returns the number of rows that this connection has set aside since the last call.
    pub fn take_set_aside_count(&mut self) -> u64 {
        std::mem::take(&mut self.unreadable.set_aside)
    }
}

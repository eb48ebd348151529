//! The journal of the changes that the caches do not have yet. Every write to a request or a task must be marked here.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    ledger::sql::{Row, Sql, Value},
    record::RequestId,
};

/// A row is the smallest unit that can be packed, so its size is limited.
const INSTANTS_PER_ROW: usize = 4096;

/// The instants at which one transaction added, changed or removed a request or a task.
///
/// The `Ledger` owns it. Code that writes a row calls a `mark_` method, and the ledger calls `write` just before it
/// commits.
#[derive(Default)]
pub struct DirtyJournal(pub(super) Changes);

/// The arrivals of changed requests and the ends of changed tasks, in microseconds since 1970.
#[derive(Default)]
pub struct Changes {
    pub requests: Vec<i64>,
    pub tasks: Vec<i64>,
}

impl DirtyJournal {
    pub fn mark_request(&mut self, arrived_at: Timestamp) {
        self.0.requests.push(arrived_at.as_microsecond());
    }

    /// If a task's end has moved, call this for both the old end and the new one.
    pub fn mark_task(&mut self, ended_at: Timestamp) {
        self.0.tasks.push(ended_at.as_microsecond());
    }

    /// Appends to the journal, within the transaction that made the changes.
    pub fn write(mut self, sql: &mut Sql) -> Result<()> {
        // Sorting makes each row of a large change fall in few blocks.
        self.0.sort();
        let mut requests = self.0.requests.chunks(INSTANTS_PER_ROW);
        let mut tasks = self.0.tasks.chunks(INSTANTS_PER_ROW);
        let mut rows = Vec::new();
        for _ in 0..requests.len().max(tasks.len()) {
            let id = RequestId::generate().as_bytes().to_vec();
            rows.push([id.into(), encode(requests.next()), encode(tasks.next())]);
        }
        sql.insert("summary_journal", "", &rows)
    }
}

impl Changes {
    /// Reads the whole journal.
    pub(super) fn read(sql: &mut Sql) -> Result<Self> {
        let mut changes = Self::default();
        sql.query("SELECT requests, tasks FROM summary_journal", &[], |row| changes.add(row))?;
        changes.sort();
        Ok(changes)
    }

    /// Removes the oldest rows of the journal, until they hold `limit` instants or none is left. The second result is
    /// true if more are left.
    pub(super) fn take_oldest(sql: &mut Sql, limit: usize) -> Result<(Self, bool)> {
        const ROWS_AT_ONCE: usize = 512;
        let sizes = "SELECT id, LENGTH(requests) + LENGTH(tasks) FROM summary_journal ORDER BY id LIMIT ?1";
        let rows = sql.rows(sizes, &[(ROWS_AT_ONCE as i64).into()], |row| Ok((row.owned(0), row.int(1)? as usize)))?;
        let mut has_more = rows.len() == ROWS_AT_ONCE;
        let mut ids = Vec::new();
        let mut instants = 0;
        for (id, bytes) in rows {
            if instants >= limit {
                has_more = true;
                break;
            }
            ids.push(id);
            instants += bytes / size_of::<i64>();
        }
        let mut changes = Self::default();
        let take = "DELETE FROM summary_journal WHERE id = ?* RETURNING requests, tasks";
        sql.query_keys(take, &ids, |row| changes.add(row))?;
        changes.sort();
        Ok((changes, has_more))
    }

    fn add(&mut self, row: Row) -> Result<()> {
        self.requests.extend(decode(row.blob(0)?));
        self.tasks.extend(decode(row.blob(1)?));
        Ok(())
    }

    fn sort(&mut self) {
        for instants in [&mut self.requests, &mut self.tasks] {
            instants.sort_unstable();
            instants.dedup();
        }
    }
}

/// Returns those of the sorted `instants` that lie in `range`.
pub fn within<'a>(instants: &'a [i64], range: &Range<i64>) -> &'a [i64] {
    let from_start = &instants[instants.partition_point(|&at| at < range.start)..];
    &from_start[..from_start.partition_point(|&at| at < range.end)]
}

fn encode(instants: Option<&[i64]>) -> Value<'static> {
    Value::from(instants.unwrap_or_default().iter().flat_map(|at| at.to_le_bytes()).collect::<Vec<u8>>())
}

fn decode(bytes: &[u8]) -> impl Iterator<Item = i64> {
    bytes.as_chunks().0.iter().map(|&at| i64::from_le_bytes(at))
}

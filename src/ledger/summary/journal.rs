//! The journal of the changes that have not been packed yet. Every write to a request or a task must be marked here.

use anyhow::Result;
use jiff::Timestamp;

use super::{
    RequestSummary, TaskSummary,
    block::{BlockBuilder, Summary},
};
use crate::{ledger::sql::Sql, record::Record, task::Task};

/// A row is the smallest unit that can be packed, so its size is limited.
const CHANGES_PER_ROW: usize = 4096;

/// The instants at which one transaction added, changed or removed a request or a task.
///
/// The `Ledger` owns it. Code that writes a row calls a `mark_` or `add_` method, and the ledger calls `write` just
/// before it commits.
#[derive(Default)]
pub struct DirtyJournal {
    requests: DirtyInstants,
    tasks: DirtyInstants,
}

#[derive(Default)]
struct DirtyInstants {
    changed: Vec<i64>,
    added: Vec<i64>,
    /// The summaries of the added rows, so that packing does not have to read them back.
    summaries: BlockBuilder,
}

impl DirtyJournal {
    pub fn mark_request(&mut self, arrived_at: Timestamp) {
        self.requests.changed.push(arrived_at.as_microsecond());
    }

    /// If a task's end has moved, call this for both the old end and the new one.
    pub fn mark_task(&mut self, ended_at: Timestamp) {
        self.tasks.changed.push(ended_at.as_microsecond());
    }

    /// Use this instead of `mark_request` for a request that had no row and has not been retried.
    pub fn add_request(&mut self, record: &Record, gap_counts: &[u8]) {
        let summary = RequestSummary::of(record, false, &mut self.requests.summaries.names);
        self.requests.add(&summary, gap_counts);
    }

    /// Use this instead of `mark_task` for a task that had no row.
    pub fn add_task(&mut self, task: &Task) {
        let summary = TaskSummary::of(task, &mut self.tasks.summaries.names);
        self.tasks.add(&summary, &[]);
    }

    /// Appends to the journal, within the transaction that made the changes. Only one process writes at a time, so the
    /// ids rise in commit order.
    pub fn write(self, sql: &mut Sql) -> Result<()> {
        let statement = "INSERT INTO summary_journal (id, requests, tasks, new_requests, new_tasks) \
            VALUES ((SELECT COALESCE(MAX(id), 0) + 1 FROM summary_journal), ?1, ?2, ?3, ?4)";
        let mut request_rows = self.requests.into_parts();
        let mut task_rows = self.tasks.into_parts();
        loop {
            let (requests, new_requests) = request_rows.next().unwrap_or_default();
            let (tasks, new_tasks) = task_rows.next().unwrap_or_default();
            if requests.is_empty() && tasks.is_empty() {
                return Ok(());
            }
            sql.execute(statement, &[requests, tasks, new_requests, new_tasks].map(Into::into))?;
        }
    }
}

impl DirtyInstants {
    fn add(&mut self, summary: &impl Summary, gaps: &[u8]) {
        self.added.push(summary.at());
        self.summaries.push(summary, gaps);
    }

    /// Returns the instants and the summaries of each journal row, followed by empty rows without end. The first row
    /// holds everything that was added.
    fn into_parts(mut self) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        // Sorting makes each row of a large change fall in few blocks.
        self.changed.sort_unstable();
        self.changed.dedup();
        (0..).map(move |part| {
            let changed = self.changed.chunks(CHANGES_PER_ROW).nth(part).unwrap_or_default();
            let added = std::mem::take(&mut self.added);
            let summaries = if added.is_empty() { Vec::new() } else { self.summaries.bytes() };
            (added.iter().chain(changed).flat_map(|at| at.to_le_bytes()).collect(), summaries)
        })
    }
}

pub(super) fn instants(bytes: &[u8]) -> impl Iterator<Item = i64> {
    bytes.as_chunks().0.iter().map(|&at| i64::from_le_bytes(at))
}

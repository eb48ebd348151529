//! The journal of what has changed since it was packed. Every write to a request or a task must be noted here.

use anyhow::Result;
use jiff::Timestamp;

use super::{
    RequestSummary, TaskSummary,
    block::{NewBlock, Summary},
};
use crate::{ledger::sql::Sql, record::Record, task::Task};

/// Keeps a row, and so the least that can be packed at once, small.
const CHANGES_IN_A_ROW: usize = 4096;

/// The instants at which one transaction added, changed or removed something.
#[derive(Default)]
pub struct Touched {
    requests: Marks,
    tasks: Marks,
}

#[derive(Default)]
struct Marks {
    changed: Vec<i64>,
    added: Vec<i64>,
    /// Of what was added, so that packing need not read it back.
    summaries: NewBlock,
}

impl Touched {
    pub fn request(&mut self, arrived_at: Timestamp) {
        self.requests.changed.push(arrived_at.as_microsecond());
    }

    /// Where a task's end has moved, both the old and the new one.
    pub fn task(&mut self, ended_at: Timestamp) {
        self.tasks.changed.push(ended_at.as_microsecond());
    }

    /// In place of `request`, for one that had no row and has no successor.
    pub fn new_request(&mut self, record: &Record, gap_counts: &[u8]) {
        let summary = RequestSummary::of(record, false, &mut self.requests.summaries.names);
        self.requests.add(&summary, gap_counts);
    }

    /// In place of `task`, for one that had no row.
    pub fn new_task(&mut self, task: &Task) {
        let summary = TaskSummary::of(task, &mut self.tasks.summaries.names);
        self.tasks.add(&summary, &[]);
    }

    /// In the transaction that makes the changes. Writers take turns, so ids rise in the order of their commits.
    pub fn write(self, sql: &mut Sql) -> Result<()> {
        let statement = "INSERT INTO summary_journal (id, requests, tasks, new_requests, new_tasks) \
            VALUES ((SELECT COALESCE(MAX(id), 0) + 1 FROM summary_journal), ?1, ?2, ?3, ?4)";
        let [mut requests, mut tasks] = [self.requests, self.tasks].map(Marks::into_parts);
        loop {
            let (requests, new_requests) = requests.next().unwrap_or_default();
            let (tasks, new_tasks) = tasks.next().unwrap_or_default();
            if requests.is_empty() && tasks.is_empty() {
                return Ok(());
            }
            sql.execute(statement, &[requests, tasks, new_requests, new_tasks].map(Into::into))?;
        }
    }
}

impl Marks {
    fn add(&mut self, summary: &impl Summary, gaps: &[u8]) {
        self.added.push(summary.at());
        self.summaries.push(summary, gaps);
    }

    /// For each row, its instants and its summaries. All that was added is in the first.
    fn into_parts(mut self) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        // Sorted, each row of a large change falls in few blocks.
        self.changed.sort_unstable();
        self.changed.dedup();
        (0..).map(move |part| {
            let changed = self.changed.chunks(CHANGES_IN_A_ROW).nth(part).unwrap_or_default();
            let added = std::mem::take(&mut self.added);
            let summaries = if added.is_empty() { Vec::new() } else { self.summaries.bytes() };
            (added.iter().chain(changed).flat_map(|at| at.to_le_bytes()).collect(), summaries)
        })
    }
}

pub(super) fn instants(bytes: &[u8]) -> impl Iterator<Item = i64> {
    bytes.as_chunks().0.iter().map(|&at| i64::from_le_bytes(at))
}

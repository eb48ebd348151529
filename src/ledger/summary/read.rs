//! Reads current summaries: from the blocks, but from the rows wherever there is no block or the journal lists a change.

use std::{collections::HashMap, ops::Range};

use anyhow::Result;

use super::{
    Changes, Names, RequestSummary, TaskSummary,
    block::{BlockHeader, Rows, Summary},
    journal::within,
    request::request_tag,
    task::task_tag,
};
use crate::{
    ledger::{Entry, Ledger},
    record::Record,
    task::Task,
};

/// While rows are read, their table of names is replaced once it has this many, so that memory stays bounded.
const MAX_NAMES: usize = 4096;

/// With more changes than this, reading a block's whole range from the rows is as quick, and needs no memory.
const MAX_CHANGES_TO_MERGE: usize = 1024;

/// Reads summaries within one snapshot of the ledger. It holds that snapshot's journal.
pub struct SummaryReader {
    pub changes: Changes,
}

impl SummaryReader {
    pub fn new(ledger: &mut Ledger) -> Result<Self> {
        Ok(Self { changes: Changes::read(&mut ledger.sql)? })
    }

    /// Visits the requests that arrived in `window`, in order, each with its gap counts.
    pub fn requests(
        &self,
        ledger: &mut Ledger,
        window: Range<i64>,
        mut visit: impl FnMut(&Names, &RequestSummary, &[u8]),
    ) -> Result<()> {
        self.read(ledger, window, i64::MAX, |names, request, gaps| visit(names, request, gaps))
    }

    /// Visits the tasks that ended in `window`.
    pub fn tasks(
        &self,
        ledger: &mut Ledger,
        window: Range<i64>,
        mut visit: impl FnMut(&Names, &TaskSummary),
    ) -> Result<()> {
        self.read(ledger, window, i64::MAX, |names, task, _| visit(names, task))
    }

    /// Visits the tasks that began before `time`, and ended at it or later.
    pub fn tasks_across(
        &self,
        ledger: &mut Ledger,
        time: i64,
        mut visit: impl FnMut(&Names, &TaskSummary),
    ) -> Result<()> {
        self.read(ledger, time..i64::MAX, time, |names, task, _| visit(names, task))
    }

    fn read<S: Summary>(
        &self,
        ledger: &mut Ledger,
        window: Range<i64>,
        started_before: i64,
        mut visit: impl FnMut(&Names, &mut S, &[u8]),
    ) -> Result<()> {
        let mut visit = |names: &Names, summary: &mut S, gaps: &[u8]| {
            if window.contains(&summary.at()) && summary.started_at() < started_before {
                visit(names, summary, gaps);
            }
        };
        let mut read_until = window.start;
        for block in BlockHeader::overlapping::<S>(ledger, &window, i64::MAX)? {
            visit_rows(ledger, Rows::Within(read_until..block.range.start), &mut visit)?;
            let covered = block.range.start.max(window.start)..block.range.end.min(window.end);
            let changed = within(S::changed(&self.changes), &covered);
            if block.is_current && block.earliest_start >= started_before {
                visit_rows(ledger, Rows::At(changed), &mut visit)?;
            } else if !merge(ledger, &block, changed, &mut visit)? {
                visit_rows(ledger, Rows::Within(covered), &mut visit)?;
            }
            read_until = block.range.end;
        }
        visit_rows(ledger, Rows::Within(read_until..window.end), &mut visit)
    }
}

/// Visits the summaries of a block in order, but takes those of the sorted `changed` instants from the rows. Returns
/// false, and visits nothing, if the block cannot be used.
pub(super) fn merge<S: Summary>(
    ledger: &mut Ledger,
    block: &BlockHeader,
    changed: &[i64],
    visit: &mut impl FnMut(&Names, &mut S, &[u8]),
) -> Result<bool> {
    if changed.len() > MAX_CHANGES_TO_MERGE {
        return Ok(false);
    }
    let mut fresh_names = Names::default();
    let mut fresh = Vec::new();
    S::from_rows(ledger, Rows::At(changed), &mut fresh_names, |_, summary, gaps| fresh.push((summary, gaps)))?;
    let mut fresh = fresh.into_iter().peekable();
    let is_usable = block.visit(ledger, |names, packed: &mut S, gaps| {
        while let Some((mut summary, gaps)) = fresh.next_if(|(summary, _)| summary.at() <= packed.at()) {
            visit(&fresh_names, &mut summary, &gaps);
        }
        if changed.binary_search(&packed.at()).is_err() {
            visit(names, packed, gaps);
        }
    })?;
    if is_usable {
        for (mut summary, gaps) in fresh {
            visit(&fresh_names, &mut summary, &gaps);
        }
    }
    Ok(is_usable)
}

pub(super) fn visit_rows<S: Summary>(
    ledger: &mut Ledger,
    rows: Rows,
    visit: &mut impl FnMut(&Names, &mut S, &[u8]),
) -> Result<()> {
    if matches!(&rows, Rows::Within(range) if range.is_empty()) {
        return Ok(());
    }
    S::from_rows(ledger, rows, &mut Names::default(), |names, mut summary, gaps| {
        visit(names, &mut summary, &gaps);
        if names.count() > MAX_NAMES {
            *names = Names::default();
        }
    })
}

/// Returns the requests that summaries stand for, without their gaps and in the order of `keys`. A key is a summary's
/// time and tag.
pub fn find_requests(ledger: &mut Ledger, keys: &[(i64, u64)]) -> Result<Vec<Record>> {
    let mut found = HashMap::new();
    ledger.requests_at(&instants(keys), |Entry { record, .. }| {
        found.insert((record.arrived_at.as_microsecond(), request_tag(&record).into()), record);
        Ok(())
    })?;
    Ok(keys.iter().filter_map(|key| found.remove(key)).collect())
}

/// Like `find_requests`, for tasks.
pub fn find_tasks(ledger: &mut Ledger, keys: &[(i64, u64)]) -> Result<Vec<Task>> {
    let mut found = HashMap::new();
    ledger.tasks_at(&instants(keys), |task| {
        found.insert((task.ended_at.as_microsecond(), task_tag(task.key.tenant.as_deref(), &task.key.id)), task);
        Ok(())
    })?;
    Ok(keys.iter().filter_map(|key| found.remove(key)).collect())
}

fn instants(keys: &[(i64, u64)]) -> Vec<i64> {
    let mut instants: Vec<_> = keys.iter().map(|&(at, _)| at).collect();
    instants.sort_unstable();
    instants.dedup();
    instants
}

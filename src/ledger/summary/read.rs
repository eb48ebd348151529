//! Reads current summaries: from the blocks, but from the rows wherever the journal lists a change.

use std::ops::Range;

use anyhow::Result;

use super::{
    Names, RequestSummary, TaskSummary,
    block::{BlockHeader, Summary},
    journal,
    request::request_tag,
    task::task_tag,
};
use crate::{ledger::Ledger, record::Record, task::Task};

const INSTANTS_AT_ONCE: usize = 1024;

/// Visits the requests that arrived in `window`, in order, each with its gap counts.
pub fn read_requests(
    ledger: &mut Ledger,
    window: Range<i64>,
    mut visit: impl FnMut(&Names, &RequestSummary, &[u8]),
) -> Result<()> {
    read(ledger, window.clone(), window.end, |names, request, gaps| visit(names, request, gaps))
}

/// Visits the tasks that ended in `window`, and those that began before its end but ended later.
pub fn read_tasks(ledger: &mut Ledger, window: Range<i64>, mut visit: impl FnMut(&Names, &TaskSummary)) -> Result<()> {
    read(ledger, window.start..i64::MAX, window.end, |names, task, _| visit(names, task))
}

fn read<S: Summary>(
    ledger: &mut Ledger,
    window: Range<i64>,
    started_before: i64,
    mut visit: impl FnMut(&Names, &mut S, &[u8]),
) -> Result<()> {
    ledger.snapshot(|ledger| {
        let mut changed = Vec::new();
        ledger.sql.query(&format!("SELECT {} FROM summary_journal", S::JOURNAL_COLUMN), &[], |row| {
            changed.extend(journal::instants(row.blob(0)?).filter(|at| window.contains(at)));
            Ok(())
        })?;
        changed.sort_unstable();
        changed.dedup();
        let from = block_before::<S>(ledger, window.start)?.map_or(window.start, |block| block.first_at);
        let rest = "first_at >= ?2 AND first_at < ?3 AND earliest_start < ?4 ORDER BY first_at";
        let blocks = BlockHeader::select::<S>(ledger, rest, &[from, window.end, started_before])?;
        merge(ledger, &blocks, &changed, |names, summary: &mut S, gaps| {
            if window.contains(&summary.at()) && summary.started_at() < started_before {
                visit(names, summary, gaps);
            }
        })
    })
}

/// Returns the last block that begins at or before `at`.
pub(super) fn block_before<S: Summary>(ledger: &mut Ledger, at: i64) -> Result<Option<BlockHeader>> {
    Ok(BlockHeader::select::<S>(ledger, "first_at <= ?2 ORDER BY first_at DESC LIMIT 1", &[at])?.pop())
}

/// Visits the summaries of `blocks` in order, but takes those of the `changed` instants from the rows. Both lists must
/// be sorted.
pub(super) fn merge<S: Summary>(
    ledger: &mut Ledger,
    blocks: &[BlockHeader],
    mut changed: &[i64],
    mut visit: impl FnMut(&Names, &mut S, &[u8]),
) -> Result<()> {
    for block in blocks {
        let (before, rest) = changed.split_at(changed.partition_point(|&at| at < block.first_at));
        let (within, rest) = rest.split_at(rest.partition_point(|&at| at <= block.last_at));
        changed = rest;
        visit_rows(ledger, before, &mut visit)?;

        let mut fresh_names = Names::default();
        let mut fresh = S::from_rows(ledger, within, &mut fresh_names)?.into_iter().peekable();
        block.visit(ledger, |names, packed: &mut S, gaps| {
            while let Some((mut summary, gaps)) = fresh.next_if(|(summary, _)| summary.at() <= packed.at()) {
                visit(&fresh_names, &mut summary, &gaps);
            }
            if within.binary_search(&packed.at()).is_err() {
                visit(names, packed, gaps);
            }
        })?;
    }
    visit_rows(ledger, changed, &mut visit)
}

fn visit_rows<S: Summary>(
    ledger: &mut Ledger,
    instants: &[i64],
    visit: &mut impl FnMut(&Names, &mut S, &[u8]),
) -> Result<()> {
    for instants in instants.chunks(INSTANTS_AT_ONCE) {
        let mut names = Names::default();
        for (mut summary, gaps) in S::from_rows(ledger, instants, &mut names)? {
            visit(&names, &mut summary, &gaps);
        }
    }
    Ok(())
}

/// Returns the request that a summary stands for, without its gaps.
pub fn find_request(ledger: &mut Ledger, arrived_at: i64, tag: u32) -> Result<Option<Record>> {
    let mut found = None;
    ledger.requests_at(&[arrived_at], |entry| {
        if found.is_none() && request_tag(&entry.record) == tag {
            found = Some(entry.record);
        }
        Ok(())
    })?;
    Ok(found)
}

pub fn find_task(ledger: &mut Ledger, ended_at: i64, tag: u64) -> Result<Option<Task>> {
    let mut found = None;
    ledger.tasks_at(&[ended_at], |task| {
        if found.is_none() && task_tag(task.key.tenant.as_deref(), &task.key.id) == tag {
            found = Some(task);
        }
        Ok(())
    })?;
    Ok(found)
}

//! Reads summaries as they are now: from blocks, but from the rows themselves wherever the journal notes a change.

use std::ops::Range;

use anyhow::Result;

use super::{
    Names, RequestSummary, TaskSummary,
    block::{Head, Summary},
    request::request_tag,
    task::task_tag,
    touched,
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
        ledger.sql.query(&format!("SELECT {} FROM summary_journal", S::COLUMN), &[], |row| {
            changed.extend(touched::instants(row.blob(0)?).filter(|at| window.contains(at)));
            Ok(())
        })?;
        changed.sort_unstable();
        changed.dedup();
        let from = block_before::<S>(ledger, window.start)?.map_or(window.start, |block| block.first_at);
        let rest = "first_at >= ?2 AND first_at < ?3 AND earliest_start < ?4 ORDER BY first_at";
        let blocks = Head::select::<S>(ledger, rest, &[from, window.end, started_before])?;
        merge(ledger, &blocks, &changed, |names, summary: &mut S, gaps| {
            if window.contains(&summary.at()) && summary.started_at() < started_before {
                visit(names, summary, gaps);
            }
        })
    })
}

/// The last block that begins at or before `at`.
pub(super) fn block_before<S: Summary>(ledger: &mut Ledger, at: i64) -> Result<Option<Head>> {
    Ok(Head::select::<S>(ledger, "first_at <= ?2 ORDER BY first_at DESC LIMIT 1", &[at])?.pop())
}

/// Visits what `blocks` hold, with what the rows now say in place of it at the `changed` instants. Both are sorted.
pub(super) fn merge<S: Summary>(
    ledger: &mut Ledger,
    blocks: &[Head],
    mut changed: &[i64],
    mut visit: impl FnMut(&Names, &mut S, &[u8]),
) -> Result<()> {
    for block in blocks {
        let (before, rest) = changed.split_at(changed.partition_point(|&at| at < block.first_at));
        let (within, rest) = rest.split_at(rest.partition_point(|&at| at <= block.last_at));
        changed = rest;
        visit_fresh(ledger, before, &mut visit)?;

        let mut fresh_names = Names::default();
        let mut fresh = S::fresh(ledger, within, &mut fresh_names)?.into_iter().peekable();
        block.visit(ledger, |names, packed: &mut S, gaps| {
            while let Some((mut summary, gaps)) = fresh.next_if(|(summary, _)| summary.at() <= packed.at()) {
                visit(&fresh_names, &mut summary, &gaps);
            }
            if within.binary_search(&packed.at()).is_err() {
                visit(names, packed, gaps);
            }
        })?;
    }
    visit_fresh(ledger, changed, &mut visit)
}

fn visit_fresh<S: Summary>(
    ledger: &mut Ledger,
    instants: &[i64],
    visit: &mut impl FnMut(&Names, &mut S, &[u8]),
) -> Result<()> {
    for instants in instants.chunks(INSTANTS_AT_ONCE) {
        let mut names = Names::default();
        for (mut summary, gaps) in S::fresh(ledger, instants, &mut names)? {
            visit(&names, &mut summary, &gaps);
        }
    }
    Ok(())
}

/// The request that a summary stands for, without its single gaps.
pub fn find_request(ledger: &mut Ledger, arrived_at: i64, tag: u32) -> Result<Option<Record>> {
    let mut found = None;
    ledger.requests_at(&[arrived_at], |entry| {
        found = found.take().or((request_tag(&entry.record) == tag).then_some(entry.record));
        Ok(())
    })?;
    Ok(found)
}

pub fn find_task(ledger: &mut Ledger, ended_at: i64, tag: u64) -> Result<Option<Task>> {
    let mut found = None;
    ledger.tasks_at(&[ended_at], |task| {
        found = found.take().or((task_tag(task.key.tenant.as_deref(), &task.key.id) == tag).then_some(task));
        Ok(())
    })?;
    Ok(found)
}

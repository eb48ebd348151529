//! Moves what the journal notes into blocks. Reports are right without this, but slower.

use anyhow::Result;

use super::{
    RequestSummary, TaskSummary,
    block::{Head, NewBlock, Summary},
    read::{block_before, merge},
    touched,
};
use crate::ledger::Ledger;

/// A report reads fewer changes than this in a few milliseconds, so they are not worth rewriting a block for.
const LEAST_INSTANTS: usize = 512;
/// For one transaction, which other writers wait for.
const MOST_INSTANTS: usize = 8192;
const BLOCK_ENTRIES: usize = 2048;

/// Does a bounded amount of work, and says whether more is waiting.
pub fn pack(ledger: &mut Ledger) -> Result<bool> {
    let statement = "SELECT CAST(SUM(bytes) AS BIGINT) FROM \
        (SELECT LENGTH(requests) + LENGTH(tasks) AS bytes FROM summary_journal LIMIT ?1) AS oldest";
    let bytes = ledger.sql.int(statement, &[(LEAST_INSTANTS as i64).into()])?.unwrap_or(0);
    if (bytes as usize) < LEAST_INSTANTS * size_of::<i64>() {
        return Ok(false);
    }
    ledger.write(|ledger| pack_oldest(ledger, BLOCK_ENTRIES))
}

pub fn pack_oldest(ledger: &mut Ledger, block_entries: usize) -> Result<bool> {
    let (mut requests, mut tasks, mut last_id) = (Vec::new(), Vec::new(), Vec::new());
    let statement = "SELECT id, requests, tasks FROM summary_journal WHERE id > ?1 ORDER BY id LIMIT 32";
    let is_full = loop {
        let (after, mut is_full) = (last_id.clone(), false);
        ledger.sql.query(statement, &[after.as_slice().into()], |row| {
            if !is_full {
                last_id = row.blob(0)?.to_vec();
                requests.extend(touched::instants(row.blob(1)?));
                tasks.extend(touched::instants(row.blob(2)?));
                is_full = requests.len() + tasks.len() >= MOST_INSTANTS;
            }
            Ok(())
        })?;
        if is_full || after == last_id {
            break is_full;
        }
    };
    ledger.sql.execute("DELETE FROM summary_journal WHERE id <= ?1", &[last_id.into()])?;
    repack::<RequestSummary>(ledger, requests, block_entries)?;
    repack::<TaskSummary>(ledger, tasks, block_entries)?;
    Ok(is_full)
}

/// A block takes in all that has changed from its beginning up to that of the next.
fn repack<S: Summary>(ledger: &mut Ledger, mut changed: Vec<i64>, block_entries: usize) -> Result<()> {
    changed.sort_unstable();
    changed.dedup();
    let mut rest = changed.as_slice();
    while let Some(&first) = rest.first() {
        let mut later = Head::select::<S>(ledger, "first_at > ?2 ORDER BY first_at LIMIT 2", &[first])?.into_iter();
        let block = block_before::<S>(ledger, first)?.or_else(|| later.next());
        let end = later.next().map_or(i64::MAX, |next| next.first_at);
        let (changed, after) = rest.split_at(rest.partition_point(|&at| at < end));
        rewrite::<S>(ledger, block, changed, block_entries)?;
        rest = after;
    }
    Ok(())
}

fn rewrite<S: Summary>(ledger: &mut Ledger, old: Option<Head>, changed: &[i64], block_entries: usize) -> Result<()> {
    // Even pieces, so that a late arrival in a full block does not leave a block of one behind it.
    let at_most = old.map_or(0, |old| old.entries) + changed.len();
    let piece = at_most.div_ceil(at_most.div_ceil(block_entries));
    let mut blocks: Vec<NewBlock> = Vec::new();
    merge(ledger, old.as_slice(), changed, |names, summary: &mut S, gaps| {
        // One instant is never split between blocks.
        if blocks.last().is_none_or(|last| last.head.entries >= piece && last.head.last_at < summary.at()) {
            blocks.push(NewBlock::default());
        }
        if let Some(last) = blocks.last_mut() {
            last.push(names, summary, gaps);
        }
    })?;
    if let Some(old) = old {
        let statement = "DELETE FROM summary_blocks WHERE kind = ?1 AND first_at = ?2";
        ledger.sql.execute(statement, &[S::KIND.into(), old.first_at.into()])?;
    }
    blocks.into_iter().try_for_each(|block| block.store::<S>(ledger))
}

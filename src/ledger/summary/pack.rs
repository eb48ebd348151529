//! Keeps the blocks up to date: it moves the journal's changes into them, and makes those that are missing. Reports are
//! correct without this, but slower.

use std::ops::Range;

use anyhow::Result;

use super::{
    Changes, Names, RequestSummary, TaskSummary,
    block::{BlockBuilder, BlockHeader, Rows, Summary},
    journal::within,
    read::{merge, visit_rows},
};
use crate::ledger::{Ledger, sql::Lock};

const BLOCK_ENTRIES: usize = 2048;

/// The limits of one transaction, since SQLite's other writers wait for it.
const MAX_INSTANTS: usize = 16_384;
const MAX_REWRITES: usize = 16;

/// Remembers how far the blocks are known to be complete. A new one checks them all again.
pub struct Packer {
    block_entries: usize,
    /// For each kind of summary, the time before which no block is missing.
    complete_until: [i64; 2],
}

impl Default for Packer {
    fn default() -> Self {
        Self::with_block_entries(BLOCK_ENTRIES)
    }
}

impl Packer {
    pub fn with_block_entries(block_entries: usize) -> Self {
        Self { block_entries, complete_until: [i64::MIN; 2] }
    }

    /// Does a bounded amount of work in one transaction. Returns true if more is waiting.
    ///
    /// Rows after `quiet_until` get no block yet, because they are likely to change again.
    pub fn step(&mut self, ledger: &mut Ledger, quiet_until: i64) -> Result<bool> {
        ledger.write(|ledger| {
            // Another replica is doing the same work.
            if !ledger.sql.try_lock(Lock::Summaries)? {
                return Ok(false);
            }
            ledger.known_format()?;
            let (changes, mut has_more) = Changes::take_oldest(&mut ledger.sql, MAX_INSTANTS)?;
            ledger.discard_rollups_of(&changes)?;
            // What does not fit in this transaction goes back into the journal.
            let requests = self.update_blocks::<RequestSummary>(ledger, &changes.requests)?;
            let tasks = self.update_blocks::<TaskSummary>(ledger, &changes.tasks)?;
            ledger.journal.0.requests.extend(requests);
            ledger.journal.0.tasks.extend(tasks);
            has_more |= !requests.is_empty() || !tasks.is_empty();

            has_more |= self.fill_next_gap::<RequestSummary>(ledger, quiet_until)?;
            has_more |= self.fill_next_gap::<TaskSummary>(ledger, quiet_until)?;
            Ok(has_more)
        })
    }

    /// Rewrites some of the blocks that have changes. Returns the instants that it has not come to.
    fn update_blocks<'a, S: Summary>(&mut self, ledger: &mut Ledger, mut changed: &'a [i64]) -> Result<&'a [i64]> {
        for _ in 0..MAX_REWRITES {
            let Some((&first, &last)) = changed.first().zip(changed.last()) else { break };
            let Some(block) = BlockHeader::overlapping::<S>(ledger, &(first..last + 1), 1)?.pop() else {
                return Ok(&[]);
            };
            let in_block = within(changed, &block.range);
            if !in_block.is_empty() {
                self.rewrite::<S>(ledger, &block, in_block)?;
            }
            changed = within(changed, &(block.range.end..i64::MAX));
        }
        Ok(changed)
    }

    fn rewrite<S: Summary>(&mut self, ledger: &mut Ledger, old: &BlockHeader, changed: &[i64]) -> Result<()> {
        let mut new = BlockBuilder::default();
        let mut keep = |names: &Names, summary: &mut S, gaps: &[u8]| new.copy(names, summary, gaps);
        let is_merged = merge(ledger, old, changed, &mut keep)?;
        old.delete::<S>(ledger)?;
        if is_merged && new.count <= 2 * self.block_entries {
            return new.store::<S>(ledger, &old.range);
        }
        // The range is now a gap, and gets new blocks of the usual size.
        let complete_until = &mut self.complete_until[S::KIND as usize];
        *complete_until = old.range.start.min(*complete_until);
        Ok(())
    }

    /// Makes one block where one is missing or outdated. Returns false if there is no such place.
    fn fill_next_gap<S: Summary>(&mut self, ledger: &mut Ledger, quiet_until: i64) -> Result<bool> {
        const HEADERS_AT_ONCE: usize = 1024;
        let start = &mut self.complete_until[S::KIND as usize];
        let blocks = BlockHeader::overlapping::<S>(ledger, &(*start..i64::MAX), HEADERS_AT_ONCE as i64)?;
        let mut next_block_at = None;
        for block in &blocks {
            if block.range.start > *start {
                next_block_at = Some(block.range.start);
                break;
            }
            if !block.is_current {
                block.delete::<S>(ledger)?;
                *start = block.range.start;
                return Ok(true);
            }
            *start = block.range.end;
        }
        if next_block_at.is_none() && blocks.len() == HEADERS_AT_ONCE {
            return Ok(true);
        }

        // After the last block, rows wait until they fill one.
        let gap = *start..next_block_at.unwrap_or(quiet_until);
        let Some(end) = end_of_full_block::<S>(ledger, &gap, self.block_entries)?.or(next_block_at) else {
            return Ok(false);
        };
        let range = gap.start..end;
        let mut block = BlockBuilder::default();
        let mut keep = |names: &Names, summary: &mut S, gaps: &[u8]| block.copy(names, summary, gaps);
        visit_rows(ledger, Rows::Within(range.clone()), &mut keep)?;
        block.store::<S>(ledger, &range)?;
        *start = end;
        Ok(true)
    }
}

/// Returns the time just after the first `entries` rows of `gap`, or `None` if it has fewer.
fn end_of_full_block<S: Summary>(ledger: &mut Ledger, gap: &Range<i64>, entries: usize) -> Result<Option<i64>> {
    let time = S::TIME_COLUMN;
    let statement =
        format!("SELECT {time} FROM {} WHERE {time} >= ?1 AND {time} < ?2 ORDER BY {time} LIMIT 1 OFFSET ?3", S::TABLE);
    let last = ledger.sql.int(&statement, &[gap.start, gap.end, entries as i64 - 1].map(Into::into))?;
    Ok(last.map(|last| last + 1))
}

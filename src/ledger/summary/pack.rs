//! Moves the journal's changes into blocks. Reports are correct without this, but slower.

use anyhow::Result;

use super::{
    Names, RequestSummary, TaskSummary,
    block::{self, BlockBuilder, BlockHeader, Summary},
    journal,
    numbers::Reader,
    read::{block_before, merge},
};
use crate::ledger::Ledger;

/// A report reads fewer changes than this in a few milliseconds, so they are not worth rewriting a block for.
const MIN_INSTANTS: usize = 512;
/// The limit for one transaction, since other writers wait for it.
const MAX_INSTANTS: usize = 8192;
const BLOCK_ENTRIES: usize = 2048;

/// Does a bounded amount of packing. Returns true if more is waiting.
pub fn pack(ledger: &mut Ledger) -> Result<bool> {
    let statement = "SELECT CAST(SUM(bytes) AS BIGINT) FROM \
        (SELECT LENGTH(requests) + LENGTH(tasks) AS bytes FROM summary_journal LIMIT ?1) AS oldest";
    let bytes = ledger.sql.int(statement, &[(MIN_INSTANTS as i64).into()])?.unwrap_or(0);
    if (bytes as usize) < MIN_INSTANTS * size_of::<i64>() {
        return Ok(false);
    }
    ledger.write(|ledger| pack_oldest(ledger, BLOCK_ENTRIES))
}

pub fn pack_oldest(ledger: &mut Ledger, block_entries: usize) -> Result<bool> {
    let mut requests = PendingChanges::default();
    let mut tasks = PendingChanges::default();
    let mut last_id = 0;
    let statement =
        "SELECT id, requests, new_requests, tasks, new_tasks FROM summary_journal WHERE id > ?1 ORDER BY id LIMIT 8";
    let mut is_full = false;
    while !is_full {
        let after = last_id;
        ledger.sql.query(statement, &[after.into()], |row| {
            if !is_full {
                last_id = row.int(0)?;
                requests.add::<RequestSummary>(row.blob(1)?, row.blob(2)?)?;
                tasks.add::<TaskSummary>(row.blob(3)?, row.blob(4)?)?;
                is_full = requests.instants.len() + tasks.instants.len() >= MAX_INSTANTS;
            }
            Ok(())
        })?;
        if last_id == after {
            break;
        }
    }
    ledger.sql.execute("DELETE FROM summary_journal WHERE id <= ?1", &[last_id.into()])?;
    requests.repack::<RequestSummary>(ledger, block_entries)?;
    tasks.repack::<TaskSummary>(ledger, block_entries)?;
    Ok(is_full)
}

/// The changes in the oldest rows of the journal, for one kind of summary.
#[derive(Default)]
struct PendingChanges {
    instants: Vec<i64>,
    /// The summaries of new rows, which the journal carries, under one set of names.
    carried: BlockBuilder,
    /// The instant of each carried summary, and its offset in `carried.entries`.
    offsets: Vec<(i64, usize)>,
}

impl PendingChanges {
    fn add<S: Summary>(&mut self, instants: &[u8], summaries: &[u8]) -> Result<()> {
        self.instants.extend(journal::instants(instants));
        if summaries.is_empty() {
            return Ok(());
        }
        block::visit(summaries, |names, summary: &mut S, gaps| {
            self.offsets.push((summary.at(), self.carried.entries.len()));
            self.carried.copy(names, summary, gaps);
        })
    }

    /// Rewrites every block that has changes. A block takes all changes from its own start up to the next block's
    /// start.
    fn repack<S: Summary>(mut self, ledger: &mut Ledger, block_entries: usize) -> Result<()> {
        self.instants.sort_unstable();
        // If an instant is listed twice, its row has changed since it was carried, or two rows share the instant. The
        // carried summary cannot be used in either case.
        let repeated: Vec<_> = self.instants.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
        self.offsets.retain(|(at, _)| repeated.binary_search(at).is_err());
        self.offsets.sort_unstable();
        self.instants.dedup();

        let mut rest = self.instants.as_slice();
        while let Some(&first) = rest.first() {
            let mut later =
                BlockHeader::select::<S>(ledger, "first_at > ?2 ORDER BY first_at LIMIT 2", &[first])?.into_iter();
            let block = block_before::<S>(ledger, first)?.or_else(|| later.next());
            let end = later.next().map_or(i64::MAX, |next| next.first_at);
            let (changed, after) = rest.split_at(rest.partition_point(|&at| at < end));
            self.rewrite::<S>(ledger, block, changed, block_entries)?;
            rest = after;
        }
        Ok(())
    }

    /// Replaces the block `old` with one or more blocks that include the `changed` instants.
    fn rewrite<S: Summary>(
        &self,
        ledger: &mut Ledger,
        old: Option<BlockHeader>,
        changed: &[i64],
        block_entries: usize,
    ) -> Result<()> {
        // Split evenly, so that a late arrival in a full block does not leave a block of one entry.
        let max_entries = old.map_or(0, |old| old.entries) + changed.len();
        let entries_per_block = max_entries.div_ceil(max_entries.div_ceil(block_entries));
        let mut blocks: Vec<BlockBuilder> = Vec::new();
        let mut keep = |names: &Names, summary: &mut S, gaps: &[u8]| {
            // One instant is never split between blocks.
            if blocks
                .last()
                .is_none_or(|last| last.header.entries >= entries_per_block && last.header.last_at < summary.at())
            {
                blocks.push(BlockBuilder::default());
            }
            if let Some(last) = blocks.last_mut() {
                last.copy(names, summary, gaps);
            }
        };

        // Carried summaries are safe to use beyond the old block. Any other row with the same instant is still listed
        // in a later row of the journal.
        let (within, beyond) = changed.split_at(old.map_or(0, |old| changed.partition_point(|&at| at <= old.last_at)));
        merge(ledger, old.as_slice(), within, &mut keep)?;
        self.visit_new(ledger, beyond, &mut keep)?;

        if let Some(old) = old {
            let statement = "DELETE FROM summary_blocks WHERE kind = ?1 AND first_at = ?2";
            ledger.sql.execute(statement, &[S::KIND.into(), old.first_at.into()])?;
        }
        for block in blocks {
            block.store::<S>(ledger)?;
        }
        Ok(())
    }

    /// Visits the summaries of `instants` in order. Those that the journal carries need no read of their rows.
    fn visit_new<S: Summary>(
        &self,
        ledger: &mut Ledger,
        instants: &[i64],
        visit: &mut impl FnMut(&Names, &mut S, &[u8]),
    ) -> Result<()> {
        let mut carried = Vec::new();
        let mut not_carried = Vec::new();
        for &instant in instants {
            match self.offsets.binary_search_by_key(&instant, |&(at, _)| at) {
                Ok(index) => carried.push(self.offsets[index]),
                Err(_) => not_carried.push(instant),
            }
        }

        let mut row_names = Names::default();
        let mut rows = S::from_rows(ledger, &not_carried, &mut row_names)?.into_iter().peekable();
        let mut carried_summary = S::default();
        for (at, offset) in carried {
            while let Some((mut summary, gaps)) = rows.next_if(|(summary, _)| summary.at() < at) {
                visit(&row_names, &mut summary, &gaps);
            }
            let gaps = block::read_entry(&mut Reader(&self.carried.entries[offset..]), &mut carried_summary)?;
            visit(&self.carried.names, &mut carried_summary, gaps);
        }
        for (mut summary, gaps) in rows {
            visit(&row_names, &mut summary, &gaps);
        }
        Ok(())
    }
}

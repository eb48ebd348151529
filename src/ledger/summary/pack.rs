//! Moves what the journal notes into blocks. Reports are right without this, but slower.

use anyhow::Result;

use super::{
    Names, RequestSummary, TaskSummary,
    block::{self, Head, NewBlock, Summary},
    numbers::Reader,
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
    let (mut requests, mut tasks, mut last_id) = (Backlog::default(), Backlog::default(), 0);
    let statement =
        "SELECT id, requests, new_requests, tasks, new_tasks FROM summary_journal WHERE id > ?1 ORDER BY id LIMIT 8";
    let is_full = loop {
        let (after, mut is_full) = (last_id, false);
        ledger.sql.query(statement, &[after.into()], |row| {
            if !is_full {
                last_id = row.int(0)?;
                requests.add::<RequestSummary>(row.blob(1)?, row.blob(2)?)?;
                tasks.add::<TaskSummary>(row.blob(3)?, row.blob(4)?)?;
                is_full = requests.instants.len() + tasks.instants.len() >= MOST_INSTANTS;
            }
            Ok(())
        })?;
        if is_full || after == last_id {
            break is_full;
        }
    };
    ledger.sql.execute("DELETE FROM summary_journal WHERE id <= ?1", &[last_id.into()])?;
    requests.repack::<RequestSummary>(ledger, block_entries)?;
    tasks.repack::<TaskSummary>(ledger, block_entries)?;
    Ok(is_full)
}

/// The oldest rows of the journal, for one kind of summary.
#[derive(Default)]
struct Backlog {
    instants: Vec<i64>,
    /// The summaries that the rows carry, all under one set of names; and for each, its instant and its place.
    carried: NewBlock,
    places: Vec<(i64, usize)>,
}

impl Backlog {
    fn add<S: Summary>(&mut self, instants: &[u8], summaries: &[u8]) -> Result<()> {
        self.instants.extend(touched::instants(instants));
        if summaries.is_empty() {
            return Ok(());
        }
        block::visit(summaries, |names, summary: &mut S, gaps| {
            self.places.push((summary.at(), self.carried.entries.len()));
            self.carried.copy(names, summary, gaps);
        })
    }

    /// A block takes in all that has changed from its beginning up to that of the next.
    fn repack<S: Summary>(mut self, ledger: &mut Ledger, block_entries: usize) -> Result<()> {
        self.instants.sort_unstable();
        // What was touched twice is no longer as it was carried, or shares its instant.
        let twice: Vec<_> = self.instants.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
        self.places.retain(|(at, _)| twice.binary_search(at).is_err());
        self.places.sort_unstable();
        self.instants.dedup();

        let mut rest = self.instants.as_slice();
        while let Some(&first) = rest.first() {
            let mut later = Head::select::<S>(ledger, "first_at > ?2 ORDER BY first_at LIMIT 2", &[first])?.into_iter();
            let block = block_before::<S>(ledger, first)?.or_else(|| later.next());
            let end = later.next().map_or(i64::MAX, |next| next.first_at);
            let (changed, after) = rest.split_at(rest.partition_point(|&at| at < end));
            self.rewrite::<S>(ledger, block, changed, block_entries)?;
            rest = after;
        }
        Ok(())
    }

    fn rewrite<S: Summary>(
        &self,
        ledger: &mut Ledger,
        old: Option<Head>,
        changed: &[i64],
        block_entries: usize,
    ) -> Result<()> {
        // Even pieces, so that a late arrival in a full block does not leave a block of one behind it.
        let at_most = old.map_or(0, |old| old.entries) + changed.len();
        let piece = at_most.div_ceil(at_most.div_ceil(block_entries));
        let mut blocks: Vec<NewBlock> = Vec::new();
        let mut keep = |names: &Names, summary: &mut S, gaps: &[u8]| {
            // One instant is never split between blocks.
            if blocks.last().is_none_or(|last| last.head.entries >= piece && last.head.last_at < summary.at()) {
                blocks.push(NewBlock::default());
            }
            if let Some(last) = blocks.last_mut() {
                last.copy(names, summary, gaps);
            }
        };

        // Past the block, nothing else has a carried summary's instant, or a later row of the journal still marks it.
        let (within, beyond) = changed.split_at(old.map_or(0, |old| changed.partition_point(|&at| at <= old.last_at)));
        merge(ledger, old.as_slice(), within, &mut keep)?;
        let place_of =
            |at: &i64| self.places.binary_search_by_key(at, |&(at, _)| at).ok().map(|index| self.places[index].1);
        let (carried, uncarried): (Vec<_>, Vec<_>) =
            beyond.iter().map(|at| (*at, place_of(at))).partition(|(_, place)| place.is_some());
        let (mut names, mut summary) = (Names::default(), S::default());
        let uncarried: Vec<_> = uncarried.into_iter().map(|(at, _)| at).collect();
        let mut fresh = S::fresh(ledger, &uncarried, &mut names)?.into_iter().peekable();
        for (at, place) in carried.into_iter().chain([(i64::MAX, None)]) {
            while let Some((mut summary, gaps)) = fresh.next_if(|(summary, _)| summary.at() < at) {
                keep(&names, &mut summary, &gaps);
            }
            if let Some(place) = place {
                let gaps = block::read_entry(&mut Reader(&self.carried.entries[place..]), &mut summary)?;
                keep(&self.carried.names, &mut summary, gaps);
            }
        }

        if let Some(old) = old {
            let statement = "DELETE FROM summary_blocks WHERE kind = ?1 AND first_at = ?2";
            ledger.sql.execute(statement, &[S::KIND.into(), old.first_at.into()])?;
        }
        blocks.into_iter().try_for_each(|block| block.store::<S>(ledger))
    }
}

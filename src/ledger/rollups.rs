//! Stores rollups, which are a report's running totals for past periods. `report::rollup` defines what they hold.
//!
//! A period's rollups are discarded when the journal lists a change in it, and readers pass over them until then. A
//! builder first *claims* the period, which adds a row that such a change deletes too. It can store its results only
//! while that row exists, so it never stores what has become stale while it worked.

use std::{collections::BTreeSet, ops::Range};

use anyhow::Result;

use super::{
    Ledger, checksum,
    minute::{MINUTE, floor},
    sql::{Lock, Value},
    summary::{Changes, within},
};

pub const SCHEMA: &str = "
    -- The directory lists a period's rollups. It is NULL until they are all stored.
    CREATE TABLE rollup_periods (
        start_at BIGINT NOT NULL, length BIGINT NOT NULL, claim BIGINT NOT NULL, directory BYTEA,
        PRIMARY KEY (start_at, length));
    CREATE TABLE rollups (
        start_at BIGINT NOT NULL, length BIGINT NOT NULL, number BIGINT NOT NULL, part BIGINT NOT NULL,
        data BYTEA NOT NULL, PRIMARY KEY (start_at, length, number, part));
";

const HOUR: i64 = 60 * MINUTE;

/// The lengths of periods, in microseconds. Each is a multiple of the one before.
pub const LENGTHS: [i64; 3] = [HOUR, 6 * HOUR, 24 * HOUR];

/// A rollup also depends on the requests that arrived this near its period, since they add to its backends' load.
pub const MARGIN: i64 = 10 * MINUTE;

/// It starts at a multiple of its length, counted in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    pub start: i64,
    pub length: i64,
}

/// The right to store the rollups of a period.
#[derive(Clone, Copy)]
pub struct Claim {
    period: Period,
    id: i64,
}

/// Names one part of one of a period's rollups.
#[derive(Clone, Copy, Debug)]
pub struct PartKey {
    pub period: Period,
    pub number: i64,
    pub part: i64,
}

/// A period's rollups are not as its directory describes them.
#[derive(Debug, thiserror::Error)]
#[error("a rollup is missing or damaged")]
pub struct DamagedRollup(pub Period);

impl Period {
    pub fn holding(time: i64, length: i64) -> Self {
        Self { start: floor(time, length), length }
    }

    pub fn end(self) -> i64 {
        self.start + self.length
    }

    pub fn range(self) -> Range<i64> {
        self.start..self.end()
    }

    pub fn range_with_margins(self) -> Range<i64> {
        self.start - MARGIN..self.end() + MARGIN
    }

    pub fn is_changed_by(self, changes: &Changes) -> bool {
        !within(&changes.requests, &self.range_with_margins()).is_empty()
            || !within(&changes.tasks, &self.range()).is_empty()
    }

    fn key(self) -> [Value<'static>; 2] {
        [self.start.into(), self.length.into()]
    }
}

impl Ledger {
    /// Returns the directory of each finished period that starts in `starts`. A damaged directory is left out.
    pub fn rollup_directories(&mut self, starts: Range<i64>) -> Result<Vec<(Period, Vec<u8>)>> {
        let statement = "SELECT start_at, length, directory FROM rollup_periods WHERE start_at >= ?1 AND start_at < ?2";
        let mut directories = Vec::new();
        self.sql.query(statement, &[starts.start.into(), starts.end.into()], |row| {
            if let Some(directory) = row.blob(2).ok().and_then(checksum::unseal) {
                directories.push((Period { start: row.int(0)?, length: row.int(1)? }, directory.to_vec()));
            }
            Ok(())
        })?;
        Ok(directories)
    }

    /// Visits parts of rollups in any order, with one of them in memory at a time. It fails with `DamagedRollup` if one
    /// cannot be read.
    pub fn read_rollups(
        &mut self,
        keys: &[PartKey],
        mut visit: impl FnMut(&PartKey, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let statement =
            "SELECT ?5, data FROM rollups WHERE start_at = ?1 AND length = ?2 AND number = ?3 AND part = ?4";
        let parameters = keys
            .iter()
            .zip(0_i64..)
            .map(|(key, index)| [key.period.start, key.period.length, key.number, key.part, index].map(Value::from));
        let mut is_read = vec![false; keys.len()];
        self.sql.query_each(statement, &parameters.collect::<Vec<_>>(), |row| {
            let index = row.int(0)? as usize;
            let Some(data) = row.blob(1).ok().and_then(checksum::unseal) else { return Ok(()) };
            is_read[index] = true;
            visit(&keys[index], data)
        })?;
        match is_read.iter().position(|is_read| !is_read) {
            Some(index) => Err(DamagedRollup(keys[index].period).into()),
            None => Ok(()),
        }
    }

    /// Discards a period's rollups, and takes the right to store new ones. Call it before reading what they will hold.
    pub fn claim_rollups(&mut self, period: Period) -> Result<Claim> {
        let id = fastrand::i64(..);
        self.write(|ledger| {
            ledger.discard_rollups(period)?;
            ledger.known_format()?;
            let row = [period.start, period.length, id].map(Value::from);
            ledger.sql.insert("rollup_periods (start_at, length, claim)", "", &[row])
        })?;
        Ok(Claim { period, id })
    }

    /// Stores the parts of one rollup, by their numbers. Returns false if the claim is lost.
    pub fn put_rollup(&mut self, claim: Claim, number: i64, parts: Vec<(i64, Vec<u8>)>) -> Result<bool> {
        self.while_claimed(claim, |ledger| {
            let rows = parts.into_iter().map(|(part, data)| {
                let [start, length] = claim.period.key();
                [start, length, number.into(), part.into(), checksum::seal(data).into()]
            });
            ledger.sql.insert("rollups", "", &rows.collect::<Vec<_>>())
        })
    }

    /// Makes a period's rollups visible to readers. Returns false if the claim is lost.
    pub fn finish_rollups(&mut self, claim: Claim, directory: Vec<u8>) -> Result<bool> {
        self.while_claimed(claim, |ledger| {
            let [start, length] = claim.period.key();
            let update = "UPDATE rollup_periods SET directory = ?3 WHERE start_at = ?1 AND length = ?2";
            ledger.sql.execute(update, &[start, length, checksum::seal(directory).into()])?;
            Ok(())
        })
    }

    fn while_claimed(&mut self, claim: Claim, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<bool> {
        self.write(|ledger| {
            ledger.sql.lock(Lock::Summaries)?;
            let statement = "SELECT claim FROM rollup_periods WHERE start_at = ?1 AND length = ?2";
            let is_claimed = ledger.sql.int(statement, &claim.period.key())? == Some(claim.id);
            if is_claimed {
                work(ledger)?;
            }
            Ok(is_claimed)
        })
    }

    pub fn discard_rollups(&mut self, period: Period) -> Result<()> {
        self.write(|ledger| {
            ledger.sql.lock(Lock::Summaries)?;
            ledger.delete_periods(&BTreeSet::from([period]))
        })
    }

    /// Discards the rollups that `changes` make stale. The transaction must hold `Lock::Summaries`.
    pub(super) fn discard_rollups_of(&mut self, changes: &Changes) -> Result<()> {
        let near_requests =
            changes.requests.iter().flat_map(|&at| [at.saturating_sub(MARGIN), at.saturating_add(MARGIN)]);
        let hours: BTreeSet<_> = near_requests.chain(changes.tasks.iter().copied()).map(|at| floor(at, HOUR)).collect();
        let periods = hours.into_iter().flat_map(|hour| LENGTHS.map(|length| Period::holding(hour, length)));
        self.delete_periods(&periods.collect())
    }

    fn delete_periods(&mut self, periods: &BTreeSet<Period>) -> Result<()> {
        let keys: Vec<_> = periods.iter().map(|period| period.key()).collect();
        self.sql.delete("rollup_periods", ["start_at", "length"], &keys)?;
        self.sql.delete("rollups", ["start_at", "length"], &keys)
    }

    /// Returns the latest arrival of a request, or end of a task, before `time`.
    pub fn last_activity_before(&mut self, time: i64) -> Result<Option<i64>> {
        let request = self.sql.int("SELECT MAX(arrived_at) FROM requests WHERE arrived_at < ?1", &[time.into()])?;
        let task = self.sql.int("SELECT MAX(ended_at) FROM tasks WHERE ended_at < ?1", &[time.into()])?;
        Ok(request.max(task))
    }

    pub fn first_arrival_in(&mut self, window: &Range<i64>) -> Result<Option<i64>> {
        let statement = "SELECT MIN(arrived_at) FROM requests WHERE arrived_at >= ?1 AND arrived_at < ?2";
        self.sql.int(statement, &[window.start.into(), window.end.into()])
    }
}

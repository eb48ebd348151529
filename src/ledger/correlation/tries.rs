//! The table `tries`, which indexes the requests that a retry may repeat.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::{
    ledger::{
        Ledger, earlier,
        sql::{Row, Value},
    },
    record::{Digest, Record, RequestId},
    task::retry::{self, RetryLikelihood},
};

const SELECT: &str =
    "SELECT id, fingerprint, try, doubt, invites_retry, call_began_at, arrived_at, answered_at, ended_at FROM tries";

/// An earlier try that a request may be a retry of.
#[derive(Clone, Copy, Debug)]
pub struct Try {
    pub id: RequestId,
    pub fingerprint: Digest,
    /// Its position in its call, from 0.
    pub number: i64,
    /// The number of its `RetryLikelihood`.
    pub likelihood: i64,
    pub invites_retry: bool,
    pub call_began_at: Timestamp,
    pub arrived_at: Timestamp,
    pub answered_at: Timestamp,
    pub ended_at: Timestamp,
}

pub type Tries = HashMap<RequestId, Try>;

impl Try {
    /// Returns `None` for a request that cannot be retried.
    pub fn of(record: &Record) -> Option<Self> {
        Some(Self {
            id: record.id,
            fingerprint: record.fingerprint.filter(|_| retry::can_be_retried(record))?,
            number: record.declared_retry.unwrap_or(0).into(),
            likelihood: RetryLikelihood::of(record) as i64,
            invites_retry: retry::invites_retry(record),
            call_began_at: record.arrived_at,
            arrived_at: record.arrived_at,
            answered_at: retry::answered_at(record),
            ended_at: record.ended_at(),
        })
    }

    /// Makes this try, whose request is `record`, the next of the call that `earlier` belongs to.
    pub fn follow(&mut self, earlier: &Self, record: &Record) {
        self.number = record.declared_retry.map_or(earlier.number + 1, i64::from);
        self.call_began_at = earlier.call_began_at;
    }

    fn read(row: Row) -> Result<Self> {
        Ok(Self {
            id: row.request_id(0)?,
            fingerprint: read_fingerprint(row, 1)?,
            number: row.int(2)?,
            likelihood: row.int(3)?,
            invites_retry: row.int(4)? != 0,
            call_began_at: row.time(5)?,
            arrived_at: row.time(6)?,
            answered_at: row.time(7)?,
            ended_at: row.time(8)?,
        })
    }

    fn values(&self) -> [Value<'_>; 9] {
        [
            (&self.id).into(),
            self.fingerprint.0.as_slice().into(),
            self.number.into(),
            self.likelihood.into(),
            self.invites_retry.into(),
            self.call_began_at.into(),
            self.arrived_at.into(),
            self.answered_at.into(),
            self.ended_at.into(),
        ]
    }
}

fn read_fingerprint(row: Row, column: usize) -> Result<Digest> {
    row.blob(column)?.try_into().map(Digest).context("the ledger is corrupt: a fingerprint has the wrong length")
}

/// What the requests of a batch that share a fingerprint may be retries of.
struct Wanted {
    first_arrival: Timestamp,
    last_arrival: Timestamp,
    requests: i64,
    /// The numbers of the tries that they say they follow.
    numbers: BTreeSet<i64>,
    follows_failure: bool,
}

impl Wanted {
    fn by_fingerprint(records: &[&Record]) -> HashMap<Digest, Self> {
        let mut all = HashMap::new();
        for record in records {
            let Some(fingerprint) = record.fingerprint else { continue };
            let wanted = all.entry(fingerprint).or_insert_with(|| Self {
                first_arrival: record.arrived_at,
                last_arrival: record.arrived_at,
                requests: 0,
                numbers: BTreeSet::new(),
                follows_failure: false,
            });
            wanted.first_arrival = wanted.first_arrival.min(record.arrived_at);
            wanted.last_arrival = wanted.last_arrival.max(record.arrived_at);
            wanted.requests += 1;
            wanted.numbers.extend(retry::declared_count(record).map(|count| i64::from(count) - 1));
            wanted.follows_failure |= retry::may_follow_failure(record);
        }
        all
    }

    /// Returns the periods in which a try may have ended, each with the number of its oldest tries that are needed.
    ///
    /// The oldest suitable try wins. The middle period is most of the retry window, and each try in it suits all of
    /// these requests, so one for each is enough. That keeps a long run of identical failures from being read again for
    /// every batch.
    fn periods(&self) -> impl Iterator<Item = (Timestamp, Timestamp, i64)> {
        let suits_all_from = earlier(self.last_arrival, retry::WINDOW).min(self.first_arrival);
        let periods = [
            (earlier(self.first_arrival, retry::WINDOW), suits_all_from, i64::MAX),
            (suits_all_from, self.first_arrival, self.requests),
            (self.first_arrival, Timestamp::MAX, i64::MAX),
        ];
        periods.into_iter().filter(|(from, until, _)| from < until)
    }
}

impl Ledger {
    /// Indexes the new records that a later request may retry.
    pub(in crate::ledger) fn index_tries(&mut self, records: &[&Record]) -> Result<()> {
        let tries: Vec<_> = records.iter().copied().filter_map(Try::of).collect();
        self.sql.insert("tries", "", &tries.iter().map(Try::values).collect::<Vec<_>>())
    }

    pub(super) fn update_tries<'a>(&mut self, tries: impl Iterator<Item = &'a Try>) -> Result<()> {
        let update = "ON CONFLICT (id) DO UPDATE SET try = excluded.try, call_began_at = excluded.call_began_at";
        self.sql.insert("tries", update, &tries.map(Try::values).collect::<Vec<_>>())
    }

    /// Returns those fingerprints of `records` for which a recent stored request invites a retry.
    pub(super) fn failed_fingerprints(&mut self, records: &[&Record]) -> Result<HashSet<Digest>> {
        let mut failed = HashSet::new();
        let has_followers = records.iter().any(|record| retry::may_follow_failure(record));
        if !has_followers || self.sql.int("SELECT 1 FROM tries WHERE invites_retry = 1 LIMIT 1", &[])?.is_none() {
            return Ok(failed);
        }
        let wanted = Wanted::by_fingerprint(records);
        let probes = wanted.iter().filter(|(_, wanted)| wanted.follows_failure).map(|(fingerprint, wanted)| {
            [fingerprint.0.as_slice().into(), earlier(wanted.first_arrival, retry::WINDOW).into()]
        });
        let statement = "SELECT fingerprint FROM tries WHERE fingerprint = ?1 AND invites_retry = 1 AND ended_at >= ?2 \
            ORDER BY ended_at LIMIT 1";
        self.sql.query_each(statement, &probes.collect::<Vec<_>>(), |row| {
            failed.insert(read_fingerprint(row, 0)?);
            Ok(())
        })?;
        Ok(failed)
    }

    /// Returns the tries that `records` may repeat, and the tries that those records are themselves.
    pub(super) fn tries_for(&mut self, records: &[&Record]) -> Result<Tries> {
        let all_wanted = Wanted::by_fingerprint(records);
        let mut by_count = Vec::new();
        let mut by_failure = Vec::new();
        for (fingerprint, wanted) in &all_wanted {
            let fingerprint = || Value::from(fingerprint.0.as_slice());
            for (from, until, limit) in wanted.periods() {
                let bounds = || [fingerprint(), from.into(), until.into(), wanted.last_arrival.into(), limit.into()];
                if wanted.follows_failure {
                    by_failure.push(bounds());
                }
                for &number in &wanted.numbers {
                    for likelihood in RetryLikelihood::ALL {
                        let [fingerprint, from, until, arrived_by, limit] = bounds();
                        by_count.push([
                            fingerprint,
                            from,
                            until,
                            arrived_by,
                            limit,
                            number.into(),
                            (likelihood as i64).into(),
                        ]);
                    }
                }
            }
        }

        let oldest = |condition: &str| {
            format!(
                "{SELECT} WHERE fingerprint = ?1 AND {condition} AND ended_at >= ?2 AND ended_at < ?3 \
                 AND arrived_at <= ?4 ORDER BY ended_at LIMIT ?5"
            )
        };
        let mut tries = Tries::new();
        let mut keep = |row: Row| {
            let found = Try::read(row)?;
            tries.insert(found.id, found);
            Ok(())
        };
        self.sql.query_each(&oldest("try = ?6 AND doubt = ?7"), &by_count, &mut keep)?;
        self.sql.query_each(&oldest("invites_retry = 1"), &by_failure, &mut keep)?;
        let own: Vec<_> = records.iter().map(|record| Value::from(&record.id)).collect();
        self.sql.query_keys(&format!("{SELECT} WHERE id = ?*"), &own, &mut keep)?;
        Ok(tries)
    }
}

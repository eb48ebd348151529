//! Tracks how far each replica has come, and what work is queued.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{IngestTransaction, Phase};
use crate::ledger::{Batch, Ledger, REPLICA_TIMEOUT, earlier};

/// The time at which the first entry of each queue is due.
pub struct Queues {
    pub first_retry: Option<Timestamp>,
    pub first_share: Option<Timestamp>,
    pub first_timing: Option<Timestamp>,
    /// True if readings are queued, or a minute has idle cost to count or shares to recompute.
    pub has_hourly_work: bool,
}

impl Ledger {
    /// Returns the id of the replica's last ingest transaction that committed, or 0 if there was none.
    pub fn last_committed_ingest(&mut self, replica: i64) -> Result<Option<i64>> {
        // Writing the replica's row waits for a commit that is still under way.
        let statement = "INSERT INTO replicas (id, turn, seen_at, stored_until) VALUES (?1, 0, 0, 0) \
            ON CONFLICT (id) DO UPDATE SET turn = replicas.turn RETURNING turn";
        self.dry_run(|ledger| ledger.sql.int(statement, &[replica.into()]))
    }

    /// Updates this replica's row. A replica that is stopping writes a `seen_at` of zero, so that nobody waits for it.
    pub(super) fn publish_progress(&mut self, input: &IngestTransaction) -> Result<()> {
        let seen_at = if input.phase == Phase::Leaving { Timestamp::UNIX_EPOCH } else { input.now };
        let row = [
            input.replica.into(),
            input.id.into(),
            seen_at.into(),
            input.stored_until.into(),
            input.oldest_attempt.into(),
        ];
        let update = "ON CONFLICT (id) DO UPDATE SET turn = excluded.turn, seen_at = excluded.seen_at, \
            stored_until = excluded.stored_until, oldest_attempt = excluded.oldest_attempt";
        self.sql.insert("replicas", update, &[row])
    }

    /// Returns the time up to which all live replicas except `replica` have stored everything, or `None` if there are
    /// none.
    pub fn others_stored_until(&mut self, replica: i64, now: Timestamp) -> Result<Option<Timestamp>> {
        self.stored_until_by_others(replica, earlier(now, REPLICA_TIMEOUT))
    }

    pub(super) fn stored_until_by_others(&mut self, replica: i64, alive_after: Timestamp) -> Result<Option<Timestamp>> {
        let others = "SELECT MIN(stored_until) FROM replicas WHERE id <> ?1 AND seen_at > ?2";
        let parameters = [replica.into(), alive_after.into()];
        Ok(self.sql.row(others, &parameters, |row| row.optional_time(0))?.flatten())
    }

    /// Returns the lowest id among the replicas that are alive. That replica builds the rollups.
    pub fn first_live_replica(&mut self, now: Timestamp) -> Result<Option<i64>> {
        self.sql.int("SELECT MIN(id) FROM replicas WHERE seen_at > ?1", &[earlier(now, REPLICA_TIMEOUT).into()])
    }

    /// Returns the batches that have not been stored before, and records the last batch number of each run.
    pub(super) fn new_batches(&mut self, offered: &[Arc<Batch>], now: Timestamp) -> Result<Vec<Arc<Batch>>> {
        // This locks the run's row, since a server that took over a spool may overlap with its former owner's commit.
        let lock = "INSERT INTO runs (id, last_batch, seen_at) VALUES (?1, 0, ?2) \
            ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at RETURNING last_batch";
        let mut new = Vec::new();
        for batches in offered.chunk_by(|one, next| one.run == next.run) {
            let run = batches[0].run;
            let stored = self.sql.int(lock, &[run.into(), now.into()])?.unwrap_or(0);
            new.extend(batches.iter().filter(|batch| batch.number > stored).cloned());
            let last = batches.iter().map(|batch| batch.number).fold(stored, i64::max);
            self.sql.execute("UPDATE runs SET last_batch = ?1 WHERE id = ?2", &[last.into(), run.into()])?;
        }
        Ok(new)
    }

    pub(super) fn queues(&mut self) -> Result<Queues> {
        let statement = "SELECT (SELECT MIN(due_at) FROM undecided), (SELECT MIN(due_at) FROM unshared), \
            (SELECT MIN(due_at) FROM held_timings), \
            EXISTS (SELECT 1 FROM pending_readings) OR EXISTS (SELECT 1 FROM minutes WHERE needs_work = 1)";
        let queues = self.sql.row(statement, &[], |row| {
            Ok(Queues {
                first_retry: row.optional_time(0)?,
                first_share: row.optional_time(1)?,
                first_timing: row.optional_time(2)?,
                has_hourly_work: row.int(3)? != 0,
            })
        })?;
        queues.context("the ledger did not describe its queues")
    }
}

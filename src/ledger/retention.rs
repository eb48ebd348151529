//! Removes what has expired, and says what a window lacks.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::{Ledger, Loss, REPLICA_TIMEOUT, earlier, engine};
use crate::{config::Retention, record::Elapsed};

const ROWS_PER_STEP: i64 = 2000;

const MINUTE: u64 = 60_000;
const DAY: Elapsed = Elapsed::from_millis(24 * 60 * MINUTE);

/// A retry is joined when it ends, which may be long after it arrived.
const UNSERVED_TRY_LIFE: Elapsed = Elapsed::from_millis(120 * MINUTE);
const SERVED_TRY_LIFE: Elapsed = Elapsed::from_millis(15 * MINUTE);

/// Why a window may be incomplete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missing {
    /// Dropped during spells that overlap the window, so some may have arrived outside it. It is 0 where only the use of
    /// hourly backends was.
    pub dropped_requests: Option<u64>,
    /// Set where retention has removed requests, tasks or hourly use of the window: the time before which it did.
    pub records_from: Option<Timestamp>,
    /// The same for single gaps.
    pub gaps_from: Option<Timestamp>,
}

impl Ledger {
    pub fn missing(&mut self, window: Range<Timestamp>) -> Result<Missing> {
        let dropped = "SELECT CAST(SUM(requests) AS BIGINT) FROM losses WHERE last_at >= ?1 AND first_at < ?2";
        let dropped_requests =
            self.sql.int(dropped, &[window.start.into(), window.end.into()])?.map(|count| count as u64);
        let mut kept_from = |name: &str| {
            let statement = "SELECT kept_from FROM expiries WHERE name = ?1 AND kept_from > ?2";
            self.sql.row(statement, &[name.into(), window.start.into()], |row| row.time(0))
        };
        Ok(Missing { dropped_requests, records_from: kept_from("records")?, gaps_from: kept_from("gaps")? })
    }

    /// The time up to which a server has stored its records, if it has not stopped in order and is well short of `end`.
    pub fn stored_only_until(&mut self, end: Timestamp) -> Result<Option<Timestamp>> {
        let earliest = "SELECT MIN(stored_until) FROM replicas WHERE seen_at > ?1 AND stored_until < ?2";
        let parameters = [Timestamp::UNIX_EPOCH.into(), earlier(end, REPLICA_TIMEOUT).into()];
        Ok(self.sql.row(earliest, &parameters, |row| row.optional_time(0))?.flatten())
    }

    /// For a replica whose spool another took over at `taken_at` and has stored, unless it has been seen since.
    pub fn retire(&mut self, replica: i64, taken_at: Timestamp) -> Result<()> {
        let update = "UPDATE replicas SET seen_at = ?1 WHERE id = ?2 AND seen_at < ?3";
        let parameters = [Timestamp::UNIX_EPOCH.into(), replica.into(), taken_at.into()];
        self.write(|ledger| ledger.sql.execute(update, &parameters).map(drop))
    }

    pub(super) fn put_loss(&mut self, loss: Loss) -> Result<()> {
        let row = [loss.id.into(), loss.first_at.into(), loss.last_at.into(), (loss.requests as i64).into()];
        let update = "ON CONFLICT (id) DO UPDATE SET first_at = excluded.first_at, last_at = excluded.last_at, \
            requests = excluded.requests";
        self.sql.insert("losses", update, &[row])
    }

    /// One short transaction. Says whether there is more to remove.
    pub fn expire(&mut self, retention: &Retention, now: Timestamp) -> Result<bool> {
        let records_from = earlier(now, retention.records.into());
        let gaps_from = earlier(now, retention.gaps.into()).max(records_from);
        self.write(|ledger| {
            ledger.known_format()?;
            let requests = ledger.remove("requests", "id", "arrived_at", "", records_from)?;
            let tasks = ledger.remove("tasks", "id, tenant", "ended_at", "", records_from)?;
            let whole_minutes_from = earlier(records_from, Elapsed::from_millis(MINUTE));
            let minutes = ledger.remove("minutes", "minute, backend, instance", "minute", "", whole_minutes_from)?;
            let gaps = ledger.remove("gaps", "arrived_at, id", "arrived_at", "", gaps_from)?;
            requests.iter().for_each(|&at| ledger.touched.request(at));
            tasks.iter().for_each(|&at| ledger.touched.task(at));
            if requests.len() + tasks.len() + minutes.len() > 0 {
                ledger.note_expiry("records", records_from)?;
            }
            if !gaps.is_empty() {
                ledger.note_expiry("gaps", gaps_from)?;
            }

            let mut most = [requests, tasks, minutes, gaps].iter().map(Vec::len).fold(0, usize::max);
            // What waits for a request must outlast a spool that is being stored.
            let live = "SELECT MIN(stored_until) FROM replicas WHERE seen_at > ?1";
            let horizon = ledger.sql.row(live, &[earlier(now, REPLICA_TIMEOUT).into()], |row| row.optional_time(0))?;
            let horizon = horizon.flatten().map_or(now, |horizon| horizon.min(now));
            for (table, key, time, condition, before) in [
                ("tries", "id", "ended_at", "doubt IN (0, 1) AND", earlier(horizon, UNSERVED_TRY_LIFE)),
                ("tries", "id", "ended_at", "doubt = 2 AND", earlier(horizon, SERVED_TRY_LIFE)),
                ("held_verdicts", "id, tenant", "reported_at", "", earlier(horizon, DAY)),
                ("held_timings", "id, tenant", "reported_at", "", earlier(horizon, DAY)),
                ("replicas", "id", "seen_at", "", earlier(now, DAY)),
                ("runs", "id", "seen_at", "", records_from.min(earlier(now, DAY))),
                ("stored_responses", "id", "arrived_at", "", records_from),
                ("losses", "id", "last_at", "", records_from),
            ] {
                most = most.max(ledger.remove(table, key, time, condition, before)?.len());
            }
            Ok(engine::expire(ledger, gaps_from)? || most == ROWS_PER_STEP as usize)
        })
    }

    /// Removes the oldest rows whose `time` is before `before`, and gives those times.
    fn remove(
        &mut self,
        table: &str,
        key: &str,
        time: &str,
        condition: &str,
        before: Timestamp,
    ) -> Result<Vec<Timestamp>> {
        let statement = format!(
            "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {condition} {time} < ?1 \
             ORDER BY {time} LIMIT {ROWS_PER_STEP}) RETURNING {time}"
        );
        self.sql.rows(&statement, &[before.into()], |row| row.time(0))
    }

    fn note_expiry(&mut self, name: &str, kept_from: Timestamp) -> Result<()> {
        let update = "ON CONFLICT (name) DO UPDATE SET kept_from = excluded.kept_from \
            WHERE expiries.kept_from < excluded.kept_from";
        self.sql.insert("expiries", update, &[[name.into(), kept_from.into()]])
    }
}

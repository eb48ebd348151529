//! Removes expired rows, and tells reports what data a window is missing.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    DropWindow, Ledger, REPLICA_TIMEOUT, earlier, engine_samples, spend_log,
    sql::{Database, Lock},
};
use crate::{config::Retention, record::Elapsed};

const ROWS_PER_STEP: i64 = 2000;

const MINUTE: u64 = 60_000;
const DAY: Elapsed = Elapsed::from_millis(24 * 60 * MINUTE);

/// How long a try stays a candidate for correlation. A retry is correlated when it ends, which may be long after it
/// arrived.
const UNSERVED_TRY_TTL: Elapsed = Elapsed::from_millis(120 * MINUTE);
const SERVED_TRY_TTL: Elapsed = Elapsed::from_millis(15 * MINUTE);

/// The reasons why a window may be incomplete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missing {
    /// The requests that were dropped in periods that overlap the window, so some may have arrived outside it. It is
    /// `Some(0)` if only hourly readings were dropped.
    pub dropped_requests: Option<u64>,
    /// Retention has removed requests, tasks or hourly use before this time. It is `None` if the window is not
    /// affected.
    pub records_from: Option<Timestamp>,
    /// The same as `records_from`, for the requests' individual gaps.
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

    /// Returns the time up to which the slowest server has stored its records, if that is well before `end`. Servers
    /// that stopped cleanly are ignored.
    pub fn stored_only_until(&mut self, end: Timestamp) -> Result<Option<Timestamp>> {
        let earliest = "SELECT MIN(stored_until) FROM replicas WHERE seen_at > ?1 AND stored_until < ?2";
        let parameters = [Timestamp::UNIX_EPOCH.into(), earlier(end, REPLICA_TIMEOUT).into()];
        Ok(self.sql.row(earliest, &parameters, |row| row.optional_time(0))?.flatten())
    }

    /// Marks a replica as stopped, once another has stored the spool that it took over at `taken_at`. It does nothing
    /// if the replica has been seen since.
    pub fn retire(&mut self, replica: i64, taken_at: Timestamp) -> Result<()> {
        let update = "UPDATE replicas SET seen_at = ?1 WHERE id = ?2 AND seen_at < ?3";
        let parameters = [Timestamp::UNIX_EPOCH.into(), replica.into(), taken_at.into()];
        self.write(|ledger| ledger.sql.execute(update, &parameters))?;
        Ok(())
    }

    pub(super) fn put_drops(&mut self, drops: DropWindow) -> Result<()> {
        let row = [drops.id.into(), drops.first_at.into(), drops.last_at.into(), (drops.requests as i64).into()];
        let update = "ON CONFLICT (id) DO UPDATE SET first_at = excluded.first_at, last_at = excluded.last_at, \
            requests = excluded.requests";
        self.sql.insert("losses", update, &[row])
    }

    /// Removes some expired rows in one short transaction. Returns true if there are more to remove.
    pub fn expire(&mut self, retention: &Retention, now: Timestamp) -> Result<bool> {
        let records_from = earlier(now, retention.records.into());
        let gaps_from = earlier(now, retention.gaps.into()).max(records_from);
        self.write(|ledger| {
            // Another replica is doing the same work.
            if !ledger.sql.try_lock(Lock::Retention)? {
                return Ok(false);
            }
            ledger.known_format()?;
            let requests = ledger.remove_before("requests", "id", "arrived_at", "", records_from)?;
            let tasks = ledger.remove_before("tasks", "id, tenant", "ended_at", "", records_from)?;
            let whole_minutes_from = earlier(records_from, Elapsed::from_millis(MINUTE));
            let minutes =
                ledger.remove_before("minutes", "minute, backend, instance", "minute", "", whole_minutes_from)?;
            let gaps = ledger.remove_before("gaps", "arrived_at, id", "arrived_at", "", gaps_from)?;
            for &arrived_at in &requests {
                ledger.journal.mark_request(arrived_at);
            }
            for &ended_at in &tasks {
                ledger.journal.mark_task(ended_at);
            }
            if requests.len() + tasks.len() + minutes.len() > 0 {
                ledger.note_expiry("records", records_from)?;
            }
            if !gaps.is_empty() {
                ledger.note_expiry("gaps", gaps_from)?;
            }

            let mut most_removed = [requests, tasks, minutes, gaps].iter().map(Vec::len).fold(0, usize::max);
            // Rows that wait for a request expire by the watermark, since the request may still be in a replica's
            // spool.
            let live = "SELECT MIN(stored_until) FROM replicas WHERE seen_at > ?1";
            let watermark =
                ledger.sql.row(live, &[earlier(now, REPLICA_TIMEOUT).into()], |row| row.optional_time(0))?;
            let watermark = watermark.flatten().map_or(now, |watermark| watermark.min(now));
            for (table, key, time, condition, before) in [
                ("tries", "id", "ended_at", "doubt IN (0, 1) AND", earlier(watermark, UNSERVED_TRY_TTL)),
                ("tries", "id", "ended_at", "doubt = 2 AND", earlier(watermark, SERVED_TRY_TTL)),
                ("open_calls", "call_key, known_at, id", "expires_at", "", watermark),
                ("cached_prompts", "scope, finished_at, id", "expires_at", "", watermark),
                ("held_verdicts", "id, tenant", "reported_at", "", earlier(watermark, DAY)),
                ("held_timings", "id, tenant", "reported_at", "", earlier(watermark, DAY)),
                ("replicas", "id", "seen_at", "", earlier(now, DAY)),
                ("runs", "id", "seen_at", "", records_from.min(earlier(now, DAY))),
                ("earlier_attempts", "arrived_at, request_id, attempt", "arrived_at", "", records_from),
                ("stored_responses", "id", "arrived_at", "", records_from),
                // Removing requests discards their rollups, which leaves only the periods that had none.
                ("rollup_periods", "start_at, length", "start_at", "", earlier(earlier(records_from, DAY), DAY)),
                ("spend_log", "writer, number", "written_at", "", earlier(now, spend_log::RETENTION)),
                ("losses", "id", "last_at", "", records_from),
                ("unreadable_rows", "id", "row_time", "", records_from),
            ] {
                most_removed = most_removed.max(ledger.remove_before(table, key, time, condition, before)?.len());
            }
            let has_more_samples = engine_samples::expire(ledger, gaps_from)?;
            Ok(has_more_samples || most_removed == ROWS_PER_STEP as usize)
        })
    }

    /// Removes the oldest rows whose column `time` is earlier than `before`, and returns their times. It leaves the rows
    /// that other transactions are working on.
    fn remove_before(
        &mut self,
        table: &str,
        key: &str,
        time: &str,
        condition: &str,
        before: Timestamp,
    ) -> Result<Vec<Timestamp>> {
        // SQLite reads the whole table to match a key of several columns against a subquery.
        let key = if self.sql.database() == Database::Sqlite { "rowid" } else { key };
        let statement = format!(
            "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {condition} {time} < ?1 \
             ORDER BY {time} LIMIT {ROWS_PER_STEP} {}) RETURNING {time}",
            self.sql.skip_locked()
        );
        self.sql.rows(&statement, &[before.into()], |row| row.time(0))
    }

    fn note_expiry(&mut self, name: &str, kept_from: Timestamp) -> Result<()> {
        let update = "ON CONFLICT (name) DO UPDATE SET kept_from = excluded.kept_from \
            WHERE expiries.kept_from < excluded.kept_from";
        self.sql.insert("expiries", update, &[[name.into(), kept_from.into()]])
    }
}

//! Stores the timings that clients report.
//!
//! A timing is held in a table until its request is found. It counts only if it comes from the request's own tenant.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Gaps, Ledger, Timing,
    sql::{Row, Value},
};
use crate::record::{Elapsed, Record, RequestId};

const SELECT: &str = "SELECT id, tenant, first_token, reported_at FROM held_timings";

/// The shortest wait before a timing is tried again. After that, each wait is as long as the timing has been held.
const FIRST_WAIT: Elapsed = Elapsed::from_millis(1000);

const UPDATE: &str =
    "ON CONFLICT (id, tenant) DO UPDATE SET first_token = excluded.first_token, due_at = excluded.due_at";

/// Timings by their request and their tenant, which is empty if there is none.
type Timings = BTreeMap<(RequestId, String), HeldTiming>;

struct HeldTiming {
    first_token: Elapsed,
    reported_at: Timestamp,
}

fn read_into(timings: &mut Timings, row: Row) -> Result<()> {
    let timing = HeldTiming { first_token: Elapsed::from_micros(row.int(2)? as u64), reported_at: row.time(3)? };
    timings.insert((row.request_id(0)?, row.text(1)?.to_owned()), timing);
    Ok(())
}

impl Ledger {
    /// Holds the `new` timings, and applies the held timings of `stored`, which are the records that this transaction
    /// has added.
    pub(super) fn store_timings(&mut self, new: &[&Timing], stored: &[&Record], now: Timestamp) -> Result<()> {
        let new = new.iter().map(|timing| {
            let key = (timing.request, timing.tenant.clone().unwrap_or_default());
            (key, HeldTiming { first_token: timing.first_token, reported_at: now })
        });
        self.hold_timings(&new.collect(), |_| now)?;
        if stored.is_empty() || self.sql.int("SELECT 1 FROM held_timings LIMIT 1", &[])?.is_none() {
            return Ok(());
        }
        // The rows are left for `apply_due_timings` to delete, so that two replicas never wait for each other's.
        let mut timings = Timings::new();
        let ids: Vec<_> = stored.iter().map(|record| Value::from(&record.id)).collect();
        self.sql.query_keys(&format!("{SELECT} WHERE id = ?*"), &ids, |row| read_into(&mut timings, row))?;
        self.apply_timings(&mut timings)?;
        Ok(())
    }

    /// Applies the due timings whose requests are stored, and postpones the others. They are tried again because a
    /// replica that stores a request cannot see a timing that another is storing at the same moment.
    pub(super) fn apply_due_timings(&mut self, now: Timestamp, limit: usize) -> Result<()> {
        let mut timings = Timings::new();
        let statement = format!("{SELECT} WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2 {}", self.sql.skip_locked());
        self.sql.query(&statement, &[now.into(), (limit as i64).into()], |row| read_into(&mut timings, row))?;
        let applied = self.apply_timings(&mut timings)?;
        let keys: Vec<_> = applied.iter().map(|(id, tenant)| [id.into(), tenant.as_str().into()]).collect();
        self.sql.delete("held_timings", ["id", "tenant"], &keys)?;
        self.hold_timings(&timings, |timing| Elapsed::between(timing.reported_at, now).max(FIRST_WAIT).after(now))
    }

    /// Moves the timings whose requests are stored into those requests, and returns their keys.
    fn apply_timings(&mut self, timings: &mut Timings) -> Result<Vec<(RequestId, String)>> {
        let mut ids: Vec<_> = timings.keys().map(|&(id, _)| id).collect();
        ids.dedup();
        let mut applied = Vec::new();
        let mut changed = Vec::new();
        for mut entry in self.entries(&ids, Gaps::Without)? {
            let key = (entry.record.id, entry.record.tenant.clone().unwrap_or_default());
            let Some(timing) = timings.remove(&key) else { continue };
            applied.push(key);
            if entry.record.client_first_token.replace(timing.first_token) != Some(timing.first_token) {
                changed.push(entry);
            }
        }
        self.rewrite_requests(&changed)?;
        Ok(applied)
    }

    fn hold_timings(&mut self, timings: &Timings, due_at: impl Fn(&HeldTiming) -> Timestamp) -> Result<()> {
        let rows = timings.iter().map(|((id, tenant), timing)| {
            let HeldTiming { first_token, reported_at } = *timing;
            [id.into(), tenant.as_str().into(), first_token.into(), reported_at.into(), due_at(timing).into()]
        });
        self.sql.insert("held_timings", UPDATE, &rows.collect::<Vec<_>>())
    }
}

//! Stores the timings that clients report. A timing that arrives before its request is stored is held for it.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use super::{Gaps, Ledger, Timing, sql::Value};
use crate::record::{Elapsed, Record, RequestId};

impl Ledger {
    /// Applies the `new` timings, and the held timings of `stored`, which are the records that this transaction has
    /// added. A timing counts only if it comes from the request's own tenant.
    pub(super) fn apply_timings(&mut self, new: &[&Timing], stored: &[&Record], now: Timestamp) -> Result<()> {
        let mut timings = BTreeMap::<(RequestId, String), Elapsed>::new();
        if !stored.is_empty() && self.sql.int("SELECT 1 FROM held_timings LIMIT 1", &[])?.is_some() {
            let ids: Vec<_> = stored.iter().map(|record| Value::from(&record.id)).collect();
            let release = "DELETE FROM held_timings WHERE id = ?* RETURNING id, tenant, first_token";
            self.sql.query_keys(release, &ids, |row| {
                timings.insert((row.request_id(0)?, row.text(1)?.to_owned()), Elapsed::from_micros(row.int(2)? as u64));
                Ok(())
            })?;
        }
        for timing in new {
            timings.insert((timing.request, timing.tenant.clone().unwrap_or_default()), timing.first_token);
        }

        let mut ids: Vec<_> = timings.keys().map(|&(id, _)| id).collect();
        ids.dedup();
        let mut entries = self.entries(&ids, Gaps::Without)?;
        for record in entries.iter_mut().map(|entry| &mut entry.record) {
            let timing = timings.remove(&(record.id, record.tenant.clone().unwrap_or_default()));
            record.client_first_token = timing.or(record.client_first_token);
        }
        self.rewrite_requests(&entries)?;

        let held = timings.iter().map(|((id, tenant), first_token)| {
            [id.into(), tenant.as_str().into(), (first_token.micros() as i64).into(), now.into()]
        });
        let update = "ON CONFLICT (id, tenant) DO UPDATE SET first_token = excluded.first_token";
        self.sql.insert("held_timings", update, &held.collect::<Vec<_>>())
    }
}

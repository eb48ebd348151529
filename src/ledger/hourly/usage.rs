//! Reads how the backends that are paid by the hour were used.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    endpoint,
    minute::{MINUTE, Minute, SECOND, Totals, floor},
};
use crate::{
    ledger::{Ledger, REPLICA_TIMEOUT, codec, earlier},
    record::{Elapsed, Endpoint, Usd},
};

/// One place during one minute. `allocated + idle + unshared` is its price times `watched`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HourlyUse {
    pub minute: Timestamp,
    pub endpoint: Endpoint,
    pub watched: Elapsed,
    /// Time with at least one attempt in flight.
    pub busy: Elapsed,
    /// The time of all attempts together.
    pub attempt_time: Elapsed,
    pub allocated: Usd,
    pub idle: Usd,
    /// What attempts that are in flight, or have only just ended, will be charged.
    pub unshared: Usd,
}

impl Ledger {
    /// Visits the minutes of `window` in order. Of those at its edges, it takes the seconds that begin in it.
    pub fn hourly_use(
        &mut self,
        window: Range<Timestamp>,
        now: Timestamp,
        mut visit: impl FnMut(HourlyUse),
    ) -> Result<()> {
        let (from, to) = (window.start.as_microsecond(), window.end.as_microsecond());
        // Attempt time from before this that has no share was lost in a crash, and its cost stays idle.
        let alive_after = earlier(now, REPLICA_TIMEOUT);
        let in_flight = "SELECT MIN(oldest_attempt) FROM replicas WHERE seen_at > ?1";
        let in_flight = self.sql.int(in_flight, &[alive_after.into()])?;
        let ended = self.sql.int("SELECT MIN(arrived_at) FROM unshared", &[])?;
        let open_from = in_flight.into_iter().chain(ended).min().map_or(i64::MAX, |time| floor(time, SECOND));

        let statement = "SELECT minute, backend, instance, totals, CASE WHEN minute < ?1 OR minute > ?3 THEN body END \
            FROM minutes WHERE minute >= ?4 AND minute < ?2 AND totals IS NOT NULL ORDER BY minute, backend, instance";
        let parameters = [from.into(), to.into(), (to.min(open_from) - MINUTE).into(), floor(from, MINUTE).into()];
        self.sql.query(statement, &parameters, |row| {
            let (totals, unshared) = if row.blob(4)?.is_empty() {
                (Some(codec::decode(row.blob(3)?)?), Usd::ZERO)
            } else {
                let (minute, start) = (codec::decode::<Minute>(row.blob(4)?)?, row.int(0)?);
                let seconds = || minute.seconds_from(start).filter(|(time, _)| (from..to).contains(time));
                let open = seconds().filter(|&(time, _)| time >= open_from);
                let unshared =
                    open.map(|(_, second)| second.share(second.attempt_time.saturating_sub(second.shared_time)));
                (Totals::of(seconds()), unshared.sum())
            };
            if let Some(Totals { watched, busy, attempt_time, cost, allocated }) = totals {
                let [watched, busy, attempt_time] = [watched, busy, attempt_time].map(Elapsed::from_micros);
                let (minute, endpoint, idle) = (row.time(0)?, endpoint(row)?, cost - allocated - unshared);
                visit(HourlyUse { minute, endpoint, watched, busy, attempt_time, allocated, idle, unshared });
            }
            Ok(())
        })
    }
}

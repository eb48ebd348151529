//! Reads the use and the cost of hourly backends, for reports.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    MINUTES,
    minute::{MINUTE, Minute, SECOND, Totals, floor},
    read_endpoint,
};
use crate::{
    ledger::{
        Ledger, REPLICA_TIMEOUT, codec, earlier,
        sql::{Row, Value},
        unreadable::Bind,
    },
    record::{Elapsed, Endpoint, Usd},
};

/// The use of one endpoint during one minute. `allocated + idle + unshared` equals its price times `watched`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HourlyUse {
    pub minute: Timestamp,
    pub endpoint: Endpoint,
    pub watched: Elapsed,
    /// When it was watched, in microseconds since 1970 and in order.
    pub watched_spans: Vec<Range<i64>>,
    /// The time with at least one attempt in flight.
    pub busy: Elapsed,
    /// The sum of all attempts' durations.
    pub attempt_time: Elapsed,
    pub allocated: Usd,
    pub idle: Usd,
    /// The cost that will go to attempts which are in flight or have only just ended.
    pub unshared: Usd,
}

impl Ledger {
    /// Visits the minutes of `window` in order. A minute at an edge includes only the seconds that begin in the window.
    pub fn hourly_use(
        &mut self,
        window: Range<Timestamp>,
        now: Timestamp,
        mut visit: impl FnMut(HourlyUse),
    ) -> Result<()> {
        let from = window.start.as_microsecond();
        let to = window.end.as_microsecond();
        // Attempt time from before `open_from` that has no share was lost in a crash, so its cost stays idle.
        let alive_after = earlier(now, REPLICA_TIMEOUT);
        let in_flight = "SELECT MIN(oldest_attempt) FROM replicas WHERE seen_at > ?1";
        let in_flight = self.sql.int(in_flight, &[alive_after.into()])?;
        let ended = self.sql.int("SELECT MIN(arrived_at) FROM unshared", &[])?;
        let open_from = in_flight.into_iter().chain(ended).min().map_or(i64::MAX, |time| floor(time, SECOND));

        // The large `body` is read only for minutes that are cut by the window, still open, or partly watched.
        let statement = "SELECT minute, backend, instance, totals, \
            CASE WHEN minute < ?1 OR minute > ?3 OR COALESCE(watched_us, 0) < ?5 THEN body END \
            FROM minutes WHERE minute >= ?4 AND minute < ?2 AND totals IS NOT NULL ORDER BY minute, backend, instance";
        let parameters = [from, to, to.min(open_from) - MINUTE, floor(from, MINUTE), MINUTE].map(Value::from);
        let decode = |row: Row| {
            let start = row.int(0)?;
            let mut watched_spans = Vec::new();
            let mut unshared = Usd::ZERO;
            let totals = if row.blob(4)?.is_empty() {
                watched_spans.push(start..start + MINUTE);
                Some(codec::decode::<Totals>(row.blob(3)?)?)
            } else {
                let minute = codec::decode::<Minute>(row.blob(4)?)?;
                let seconds = || minute.seconds_from(start).filter(|(time, _)| (from..to).contains(time));
                for (time, second) in seconds().filter(|(_, second)| second.hourly_price.is_some()) {
                    if second.watched() > 0 {
                        watched_spans.push(second.watched_span(time));
                    }
                    if time >= open_from {
                        unshared += second.share(second.attempt_time.saturating_sub(second.shared_time));
                    }
                }
                Totals::of(seconds())
            };
            let Some(totals) = totals else { return Ok(None) };
            Ok(Some(HourlyUse {
                minute: row.time(0)?,
                endpoint: read_endpoint(row)?,
                watched: Elapsed::from_micros(totals.watched),
                watched_spans,
                busy: Elapsed::from_micros(totals.busy),
                attempt_time: Elapsed::from_micros(totals.attempt_time),
                allocated: totals.allocated,
                idle: totals.cost - totals.allocated - unshared,
                unshared,
            }))
        };
        self.visit_readable(&MINUTES, statement, Bind::Parameters(&parameters), decode, |used| {
            if let Some(used) = used {
                visit(used);
            }
            Ok(())
        })?;
        Ok(())
    }
}

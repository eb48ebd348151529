//! Finds the time in which an hourly backend was configured, but no replica watched it. Times are microseconds since
//! 1970.
//!
//! A running replica stores every second of every backend that it has, priced or not. So a backend is configured from
//! its first priced second, and stays so until a replica runs without it, or without its price.

use std::{collections::BTreeMap, ops::Range};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    HourlyUse, MINUTES,
    minute::{HOUR, MINUTE, Minute, QUARTER_HOUR, SECOND, floor, split_at_multiples},
};
use crate::{
    ledger::{Ledger, REPLICA_TIMEOUT, codec, earlier, sql::Row, timestamps, unreadable::Bind},
    record::Usd,
};

/// A stopping replica may see its backends for the last time a moment apart. So a gap up to this long is ignored.
const TOLERANCE: i64 = SECOND;

/// A time in which no replica ran, and a backend that was presumably still being paid for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unwatched {
    pub backend: String,
    pub during: Range<i64>,
    /// The price of all the instances that the backend had when it was last watched.
    pub hourly_price: Usd,
}

impl Unwatched {
    /// Rounding is carried from 1970, so that parts add up to their whole.
    pub fn cost(&self) -> Usd {
        let until = |time: i64| self.hourly_price.scaled(time.unsigned_abs(), HOUR as u64).unwrap_or_default();
        until(self.during.end) - until(self.during.start)
    }

    /// Cuts it into parts that each lie within one hour of any zone.
    pub fn by_quarter_hour(&self) -> impl Iterator<Item = Self> {
        split_at_multiples(self.during.clone(), QUARTER_HOUR).map(|during| Self { during, ..self.clone() })
    }
}

/// The spans in which each backend was watched at a price.
#[derive(Default)]
struct WatchedSpans(BTreeMap<String, Vec<Range<i64>>>);

impl WatchedSpans {
    fn add(&mut self, used: &HourlyUse) {
        let spans = self.0.entry(used.endpoint.backend.clone()).or_default();
        for span in &used.watched_spans {
            match spans.last_mut().filter(|last| (last.start..=last.end).contains(&span.start)) {
                Some(last) => last.end = last.end.max(span.end),
                None => spans.push(span.clone()),
            }
        }
    }

    /// Returns each backend with each time at which the last of its instances stopped being watched.
    fn ends(self) -> Vec<(String, i64)> {
        let mut ends = Vec::new();
        for (backend, mut spans) in self.0 {
            spans.sort_by_key(|span| span.start);
            let mut reached = i64::MIN;
            for (index, span) in spans.iter().enumerate() {
                reached = reached.max(span.end);
                if spans.get(index + 1).is_none_or(|next| next.start > reached + TOLERANCE) {
                    ends.push((backend.clone(), reached));
                }
            }
        }
        ends
    }
}

impl Ledger {
    /// Does what [`hourly_use`](Self::hourly_use) does, and returns the unwatched parts of the window.
    pub fn hourly_use_and_gaps(
        &mut self,
        window: Range<Timestamp>,
        now: Timestamp,
        mut visit: impl FnMut(HourlyUse),
    ) -> Result<Vec<Unwatched>> {
        let since = window.start.as_microsecond();
        let until = window.end.min(now).as_microsecond();
        // The last minute in which any replica ran shows which backends were configured when the window began.
        let first_minute = floor(since, MINUTE);
        let last_run = self.sql.int("SELECT MAX(minute) FROM minutes WHERE minute < ?1", &[first_minute.into()])?;
        let mut watched = WatchedSpans::default();
        self.hourly_use(timestamps(last_run.unwrap_or(first_minute)..since), now, |used| watched.add(&used))?;
        self.hourly_use(window, now, |used| {
            watched.add(&used);
            visit(used);
        })?;

        // A running replica has not stored its last seconds yet, but it is watching them.
        let live = "SELECT MIN(stored_until) FROM replicas WHERE seen_at > ?1";
        let stored_until = self.sql.int(live, &[earlier(now, REPLICA_TIMEOUT).into()])?;
        let known_until = stored_until.map_or(now.as_microsecond(), |time| time - REPLICA_TIMEOUT.micros() as i64);

        let mut gaps = Vec::new();
        for (backend, start) in watched.ends().into_iter().filter(|&(_, start)| start < until) {
            let (hourly_price, next_run) = self.price_and_next_run(&backend, start)?;
            let end = next_run.unwrap_or(known_until);
            let during = start.max(since)..end.min(until);
            if end > start + TOLERANCE && !during.is_empty() {
                gaps.push(Unwatched { backend, during, hourly_price });
            }
        }
        Ok(gaps)
    }

    /// For a backend that was watched until `end`, returns its last price, and the next time at which any replica ran.
    fn price_and_next_run(&mut self, backend: &str, end: i64) -> Result<(Usd, Option<i64>)> {
        let statement = "SELECT minute, backend, instance, body FROM minutes \
            WHERE minute >= ?1 AND minute <= COALESCE((SELECT MIN(minute) FROM minutes WHERE minute > ?2), ?2)";
        let bounds = [floor(end - 1, MINUTE).into(), floor(end + TOLERANCE, MINUTE).into()];
        let decode = |row: Row| Ok((row.int(0)?, row.text(1)? == backend, codec::decode::<Minute>(row.blob(3)?)?));
        let mut hourly_price = Usd::ZERO;
        let mut runs = Vec::new();
        self.visit_readable(&MINUTES, statement, Bind::Parameters(&bounds), decode, |(start, is_own, minute)| {
            for (time, second) in minute.seconds_from(start).filter(|(_, second)| second.watched() > 0) {
                if is_own && time == floor(end - 1, SECOND) {
                    hourly_price += second.hourly_price.unwrap_or_default();
                }
                runs.push(second.watched_span(time));
            }
            Ok(())
        })?;
        let next_run = runs.iter().filter(|run| run.end > end + TOLERANCE).map(|run| run.start).min();
        Ok((hourly_price, next_run))
    }
}

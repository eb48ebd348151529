//! Applies corrected prices to a past window.
//!
//! It goes slice by slice, each in a transaction of its own, so that servers keep writing. Each also updates the audit
//! entry, and a run that was cut short can be repeated. A dry run does the same work and rolls each slice back.

mod audit;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::Result;
use jiff::Timestamp;

use self::audit::Idle;
pub use self::audit::{Change, Charge, Repricing, SCHEMA};
use super::{
    Entry, Gaps, Ledger,
    hourly::minute::{MINUTE, SECOND, floor},
};
use crate::{
    price::Pricer,
    record::{Elapsed, Record, RequestId},
};

/// A slice is whole minutes, so it may hold more.
const REQUESTS_PER_SLICE: i64 = if cfg!(test) { 3 } else { 2000 };
const LONGEST_SLICE: i64 = 6 * 60 * MINUTE;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Apply,
    DryRun,
}

struct Job<'a> {
    pricer: &'a Pricer,
    run: &'a mut Repricing,
    mode: Mode,
    /// An hourly share is known only once every slice that its request overlaps has been done.
    unfinished: BTreeMap<RequestId, Original>,
    /// Requests from outside the window that have a share in its seconds.
    outside: BTreeSet<RequestId>,
}

struct Original {
    record: Record,
    /// Every request that shares a second with it arrived at or after this.
    neighbours_from: Timestamp,
}

impl Ledger {
    /// Fills in `run`, which names the window.
    pub fn reprice(&mut self, pricer: &Pricer, run: &mut Repricing, mode: Mode) -> Result<()> {
        let Range { mut start, end } = self.occupied_part(run.since..run.until)?;
        let mut job = Job { pricer, run, mode, unfinished: BTreeMap::new(), outside: BTreeSet::new() };
        while start < end {
            let (slice, began) = (start..self.end_of_slice(start)?.min(end), Instant::now());
            let step = |ledger: &mut Self| job.step(ledger, &slice, slice.end == end);
            if mode == Mode::Apply { self.write(step) } else { self.rehearse(step) }?;
            start = slice.end;
            if start < end {
                // SQLite has no queue for its lock: a server gets it only if it finds it free.
                std::thread::sleep((began.elapsed() / 2).min(LONGEST_PAUSE));
            }
        }
        run.idle_changes.retain(|idle| idle.before_usd != idle.after_usd);
        if mode == Mode::Apply {
            run.completed = true;
            self.write_durably(|ledger| ledger.put_repricing(run))?;
        }
        Ok(())
    }

    fn occupied_part(&mut self, window: Range<Timestamp>) -> Result<Range<Timestamp>> {
        let mut edges = vec![];
        for (column, table) in [("arrived_at", "requests"), ("minute", "minutes")] {
            edges.extend(self.sql.int(&format!("SELECT MIN({column}) FROM {table}"), &[])?);
            edges.extend(self.sql.int(&format!("SELECT MAX({column}) FROM {table}"), &[])?.map(|last| last + MINUTE));
        }
        let time = |edge: Option<&i64>| Timestamp::from_microsecond(edge.copied().unwrap_or(0));
        Ok(window.start.max(time(edges.iter().min())?)..window.end.min(time(edges.iter().max())?))
    }

    fn end_of_slice(&mut self, start: Timestamp) -> Result<Timestamp> {
        let statement = "SELECT arrived_at FROM requests WHERE arrived_at >= ?1 ORDER BY arrived_at LIMIT 1 OFFSET ?2";
        let full_at = self.sql.int(statement, &[start.into(), REQUESTS_PER_SLICE.into()])?;
        let end = full_at.unwrap_or(i64::MAX).min(start.as_microsecond() + LONGEST_SLICE);
        Ok(Timestamp::from_microsecond(floor(end, MINUTE) + MINUTE)?)
    }

    /// With what is not shared out yet, which a price changes in the same way.
    fn idle_by_backend(&mut self, window: Range<Timestamp>, now: Timestamp) -> Result<Idle> {
        let mut idle = Idle::new();
        if !window.is_empty() {
            self.hourly_use(window, now, |used| {
                *idle.entry(used.endpoint.backend).or_default() += used.idle + used.unshared
            })?;
        }
        Ok(idle)
    }
}

impl Job<'_> {
    fn step(&mut self, ledger: &mut Ledger, slice: &Range<Timestamp>, is_last: bool) -> Result<()> {
        let earliest =
            |time: fn(&Original) -> Timestamp| self.unfinished.values().map(time).min().unwrap_or(slice.start);
        let neighbours_from = earliest(|original| original.record.arrived_at).max(self.run.since);
        // A dry run has rolled the earlier slices back, so it does again what unfinished requests depend on.
        let from = if self.mode == Mode::DryRun { earliest(|original| original.neighbours_from) } else { slice.start };

        let mut corrections = vec![];
        ledger.scan_requests(from..slice.end, Gaps::Without, |before| {
            let mut after = before.clone();
            self.pricer.reprice(&mut after.record);
            let backends = before.record.attempts.iter().map(|attempt| &attempt.backend);
            self.run.unnamed_backends.extend(backends.filter(|name| self.pricer.hourly_price(name).is_none()).cloned());
            if before.record.arrived_at >= slice.start {
                self.unfinished.insert(before.record.id, Original { record: before.record.clone(), neighbours_from });
            }
            corrections.extend((before != after).then_some((before, after)));
            Ok(())
        })?;

        // An attempt that becomes or stops being hourly changes the idle cost of all its seconds, also beyond the slice.
        let last_end = self.unfinished.values().map(|original| end_of_last_second(&original.record)).max();
        let reach =
            last_end.filter(|_| is_last || self.mode == Mode::Apply).map_or(slice.end, |end| end.max(slice.end));
        let now = self.run.started_at;
        let idle_before = ledger.idle_by_backend(slice.start..reach, now)?;
        ledger.correct_costs(&corrections)?;
        ledger.release_shares(&corrections)?;
        self.reprice_hours(ledger, from..slice.end)?;
        let idle_after = ledger.idle_by_backend(slice.start..reach, now)?;
        let seen_again = ledger.idle_by_backend(if is_last { reach } else { slice.end }..reach, now)?;
        self.run.note_idle(&idle_before, &idle_after, &seen_again);

        self.note_finished(ledger, (!is_last).then_some(slice.end))?;
        ledger.put_repricing(self.run)
    }

    fn reprice_hours(&mut self, ledger: &mut Ledger, window: Range<Timestamp>) -> Result<()> {
        let (since, until) = (self.run.since, self.run.until);
        ledger.reprice_hours(window, &|backend| self.pricer.hourly_price(backend), |Entry { record, .. }, _| {
            if !(since..until).contains(&record.arrived_at) && self.outside.insert(record.id) {
                self.unfinished.insert(record.id, Original { record: record.clone(), neighbours_from: since });
            }
        })
    }

    /// Compares the requests that ended by then, or else all, with what they were.
    fn note_finished(&mut self, ledger: &mut Ledger, by: Option<Timestamp>) -> Result<()> {
        let has_ended = |_: &_, original: &mut Original| by.is_none_or(|by| end_of_last_second(&original.record) <= by);
        let finished: BTreeMap<_, _> = self.unfinished.extract_if(.., has_ended).collect();
        for Entry { record, .. } in ledger.entries(&Vec::from_iter(finished.keys().copied()), Gaps::Without)? {
            for (before, after) in finished[&record.id].record.attempts.iter().zip(&record.attempts) {
                self.run.note_attempt(before, after);
            }
        }
        self.run.changes.sort_by(|one, other| one.order().cmp(&other.order()));
        Ok(())
    }
}

/// An attempt may outlast its request while the proxy reads on for the usage.
fn end_of_last_second(record: &Record) -> Timestamp {
    let length = record.attempts.iter().map(|attempt| attempt.ended).fold(record.total, Elapsed::max);
    let end = length.after(record.arrived_at).as_microsecond();
    Timestamp::from_microsecond(floor(end, SECOND) + SECOND).unwrap_or(Timestamp::MAX)
}

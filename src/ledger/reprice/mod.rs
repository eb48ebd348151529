//! Applies corrected prices to a past window.
//!
//! The window is repriced in slices, each in a transaction of its own, so that servers can keep writing. Each slice
//! also updates the audit entry, and a run that was cut short can be repeated. A dry run does the same work and rolls
//! each slice back.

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

use self::audit::IdleCosts;
pub use self::audit::{Change, Charge, Repricing, SCHEMA};
use super::{
    Entry, Gaps, Ledger,
    hourly::minute::{MINUTE, SECOND, floor},
};
use crate::{
    price::Pricer,
    record::{Elapsed, Record, RequestId},
};

/// The target size of a slice. A slice is made of whole minutes, so it may hold more.
const REQUESTS_PER_SLICE: i64 = if cfg!(test) { 3 } else { 2000 };
const LONGEST_SLICE: i64 = 6 * 60 * MINUTE;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Apply,
    DryRun,
}

/// The state of one repricing that carries over between slices. `step` is called for each slice in order.
struct Job<'a> {
    pricer: &'a Pricer,
    run: &'a mut Repricing,
    mode: Mode,
    /// The original copies of the requests whose new cost is not final. An hourly share is final only once every slice
    /// that its request overlaps has been repriced.
    unfinished: BTreeMap<RequestId, Original>,
    /// The requests from outside the window that have a share in its seconds.
    outside: BTreeSet<RequestId>,
}

struct Original {
    record: Record,
    /// Every request that shares a second with this one arrived at or after this time.
    neighbours_from: Timestamp,
}

impl Ledger {
    /// Reprices the window that `run` names, and records the changes in `run`.
    pub fn reprice(&mut self, pricer: &Pricer, run: &mut Repricing, mode: Mode) -> Result<()> {
        let Range { mut start, end } = self.occupied_part(run.since..run.until)?;
        let mut job = Job { pricer, run, mode, unfinished: BTreeMap::new(), outside: BTreeSet::new() };
        while start < end {
            let slice = start..self.end_of_slice(start)?.min(end);
            let began = Instant::now();
            let step = |ledger: &mut Self| job.step(ledger, &slice, slice.end == end);
            match mode {
                Mode::Apply => self.write(step)?,
                Mode::DryRun => self.dry_run(step)?,
            }
            start = slice.end;
            if start < end {
                // SQLite has no queue for its lock, so a server gets the lock only if we leave it free for a while.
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

    /// Narrows `window` to the time for which the ledger has data.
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

    /// Returns the idle cost of each backend. Cost that is not allocated yet is included, since a price changes it in
    /// the same way.
    fn idle_by_backend(&mut self, window: Range<Timestamp>, now: Timestamp) -> Result<IdleCosts> {
        let mut idle = IdleCosts::new();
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
        // A dry run has rolled the earlier slices back, so it repeats the part that unfinished requests depend on.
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
            if before != after {
                corrections.push((before, after));
            }
            Ok(())
        })?;

        // An attempt that becomes or stops being hourly changes the idle cost of all its seconds, including those
        // beyond the slice.
        let last_end = self.unfinished.values().map(|original| end_of_last_second(&original.record)).max();
        let mut idle_until = slice.end;
        if (is_last || self.mode == Mode::Apply)
            && let Some(last_end) = last_end
        {
            idle_until = idle_until.max(last_end);
        }
        let now = self.run.started_at;
        let idle_before = ledger.idle_by_backend(slice.start..idle_until, now)?;
        ledger.correct_costs(&corrections)?;
        ledger.release_shares(&corrections)?;
        self.reprice_hours(ledger, from..slice.end)?;
        let idle_after = ledger.idle_by_backend(slice.start..idle_until, now)?;
        let seen_again = ledger.idle_by_backend(if is_last { idle_until } else { slice.end }..idle_until, now)?;
        self.run.note_idle(&idle_before, &idle_after, &seen_again);

        let finished_by = if is_last { None } else { Some(slice.end) };
        self.note_finished(ledger, finished_by)?;
        ledger.put_repricing(self.run)
    }

    fn reprice_hours(&mut self, ledger: &mut Ledger, window: Range<Timestamp>) -> Result<()> {
        let since = self.run.since;
        let until = self.run.until;
        ledger.reprice_hours(window, &|backend| self.pricer.hourly_price(backend), |Entry { record, .. }, _| {
            if !(since..until).contains(&record.arrived_at) && self.outside.insert(record.id) {
                self.unfinished.insert(record.id, Original { record: record.clone(), neighbours_from: since });
            }
        })
    }

    /// Adds the requests that ended by `by` to the audit entry. With `None`, it adds all that are left.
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

/// Returns the end of the last second that the request overlaps. An attempt may outlast its request while the proxy
/// reads on for the usage.
fn end_of_last_second(record: &Record) -> Timestamp {
    let length = record.attempts.iter().map(|attempt| attempt.ended).fold(record.total, Elapsed::max);
    let end = length.after(record.arrived_at).as_microsecond();
    Timestamp::from_microsecond(floor(end, SECOND) + SECOND).unwrap_or(Timestamp::MAX)
}

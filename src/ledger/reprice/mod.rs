//! Applies corrected prices to a past window.
//!
//! The requests are repriced in order of arrival, one page in each transaction, so that servers can keep writing. Each
//! transaction also updates the audit entry, and a run that was cut short can be repeated. A dry run does the same
//! calculation, but writes nothing and takes no lock.

mod audit;
mod coverage;
mod shares;
mod tally;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, ops::Range};

use anyhow::Result;
use jiff::Timestamp;

pub use self::audit::{Change, Charge, Repricing, SCHEMA};
use self::shares::Shares;
use super::{
    Cursor, Entry, Gaps, Ledger, Page,
    hourly::minute::{MINUTE, SECOND, floor},
    sql::{Lock, Value},
};
use crate::{
    price::Pricer,
    record::{Elapsed, Record},
};

const REQUESTS_PER_PAGE: usize = if cfg!(test) { 3 } else { 1000 };

/// A page also ends after this time, because its transaction reprices every second that it spans.
const LONGEST_PAGE: i64 = 15 * MINUTE;

/// A survey reads this much further than it has to, so that the next pages need none.
const SURVEY_MARGIN: i64 = if cfg!(test) { 0 } else { 10 * SECOND };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Apply,
    DryRun,
}

/// One repricing. Call [`step`](Self::step) until it returns false. After an error, start a new job.
///
/// Besides the requests of the window, it visits those that share a second with the window or with one of its requests,
/// since their hourly shares may change too. Times are microseconds since 1970.
pub struct Job<'a> {
    pricer: &'a Pricer,
    run: &'a mut Repricing,
    mode: Mode,
    window: Range<i64>,
    /// The arrival times that are still to be visited. The end moves out when a request outlasts the window.
    remaining: Range<i64>,
    /// The last request that was visited.
    cursor: Option<Cursor>,
    /// `shares` has been shown every hourly attempt of the requests that arrived before this time.
    surveyed_until: i64,
    shares: Shares<'a>,
}

/// A request as it is stored, and its copy with the new prices.
struct Correction {
    before: Entry,
    after: Entry,
    /// True if a server has yet to allocate the request's hourly shares. It will do so from the corrected seconds.
    is_queued: bool,
}

enum PageResult {
    Repriced,
    /// Nothing was done, because the page's shares depend on the requests that arrived up to this time.
    NeedsSurvey(i64),
}

impl<'a> Job<'a> {
    /// Prepares to reprice the window that `run` names. The changes are recorded in `run`.
    pub fn new(ledger: &mut Ledger, pricer: &'a Pricer, run: &'a mut Repricing, mode: Mode) -> Result<Self> {
        let window = ledger.occupied_part(run.since.as_microsecond()..run.until.as_microsecond())?;
        let mut remaining = 0..0;
        if !window.is_empty() {
            remaining.start = ledger.earliest_arrival_with_share_from(window.start)?;
            remaining.end = floor(window.end - 1, SECOND) + SECOND;
        }
        let shares = Shares::new(pricer, window.clone(), mode);
        Ok(Self { pricer, run, mode, window, surveyed_until: remaining.start, remaining, cursor: None, shares })
    }

    /// Does a bounded amount of writing, in at most one transaction. Returns true if there is more to do.
    pub fn step(&mut self, ledger: &mut Ledger) -> Result<bool> {
        if self.remaining.is_empty() {
            self.finish(ledger)?;
            return Ok(false);
        }
        let result = match self.mode {
            Mode::Apply => ledger.write(|ledger| {
                ledger.sql.lock(Lock::Amendments)?;
                self.reprice_page(ledger)
            })?,
            Mode::DryRun => ledger.snapshot(|ledger| self.reprice_page(ledger))?,
        };
        if let PageResult::NeedsSurvey(until) = result {
            self.survey(ledger, until + SURVEY_MARGIN)?;
        }
        Ok(true)
    }

    fn reprice_page(&mut self, ledger: &mut Ledger) -> Result<PageResult> {
        let end = self.remaining.end.min(self.remaining.start + LONGEST_PAGE);
        let page = self.read_page(ledger, self.remaining.start..end, self.cursor.clone())?;
        let hourly = page.iter().filter(|correction| correction.after.hourly_spans().next().is_some());
        if let Some(needed) = hourly.map(|correction| end_of_last_second(&correction.after.record)).max()
            && needed > self.surveyed_until
        {
            return Ok(PageResult::NeedsSurvey(needed));
        }

        self.cursor = next_cursor(&page);
        self.remaining.start = self.cursor.as_ref().map_or(end, |cursor| cursor.at.as_microsecond());
        let mut changed = Vec::new();
        for mut correction in page {
            self.shares.recompute(ledger, &mut correction)?;
            let Correction { before, after, .. } = correction;
            let is_in_window = self.is_in_window(&before.record);
            if is_in_window {
                self.remaining.end = self.remaining.end.max(end_of_last_second(&before.record));
            }
            if is_in_window || before != after {
                self.note_request(&before.record, &after.record);
            }
            if before != after {
                changed.push((before, after));
            }
        }
        // Closing may ask a server to recompute a whole minute, which should find our part of that work done.
        let done_until =
            if self.remaining.is_empty() { self.remaining.end } else { floor(self.remaining.start, MINUTE) };
        self.shares.close_seconds_before(ledger, done_until)?;
        self.shares.save(ledger, self.run)?;
        self.run.changes.sort_by(|one, other| one.order().cmp(&other.order()));
        if self.mode == Mode::Apply {
            ledger.correct_costs(&changed)?;
            ledger.put_repricing(self.run)?;
        }
        Ok(PageResult::Repriced)
    }

    /// Reads ahead, without the write lock, to learn which attempts share each second before `until`.
    fn survey(&mut self, ledger: &mut Ledger, until: i64) -> Result<()> {
        let arrivals = self.surveyed_until.max(self.remaining.start)..until;
        let mut cursor = None;
        loop {
            let page = ledger.snapshot(|ledger| self.read_page(ledger, arrivals.clone(), cursor))?;
            for correction in &page {
                self.shares.survey(correction);
            }
            cursor = next_cursor(&page);
            if cursor.is_none() {
                self.surveyed_until = until;
                return Ok(());
            }
        }
    }

    fn read_page(&self, ledger: &mut Ledger, arrivals: Range<i64>, after: Option<Cursor>) -> Result<Vec<Correction>> {
        let window = Timestamp::from_microsecond(arrivals.start)?..Timestamp::from_microsecond(arrivals.end)?;
        let page = Page { window, newest_first: false, after, limit: REQUESTS_PER_PAGE };
        let entries = ledger.requests(&page, Gaps::Without)?;

        let pending = entries.iter().filter(|entry| !entry.record.cost_is_final());
        let pending_ids: Vec<_> = pending.map(|entry| Value::from(&entry.record.id)).collect();
        let mut queued = HashSet::new();
        ledger.sql.query_keys("SELECT id FROM unshared WHERE id = ?*", &pending_ids, |row| {
            queued.insert(row.request_id(0)?);
            Ok(())
        })?;

        let corrections = entries.into_iter().map(|before| {
            let mut after = before.clone();
            if self.is_in_window(&before.record) {
                self.pricer.reprice(&mut after.record);
            }
            Correction { is_queued: queued.contains(&before.record.id), before, after }
        });
        Ok(corrections.collect())
    }

    fn is_in_window(&self, record: &Record) -> bool {
        self.window.contains(&record.arrived_at.as_microsecond())
    }

    fn note_request(&mut self, before: &Record, after: &Record) {
        for (before, after) in before.attempts.iter().zip(&after.attempts) {
            self.run.note_attempt(before, after);
            if self.pricer.hourly_price(&before.backend).is_none() {
                self.run.unnamed_backends.insert(before.backend.clone());
            }
        }
    }

    fn finish(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.run.idle_changes.retain(|idle| idle.before_usd != idle.after_usd);
        if self.mode == Mode::DryRun {
            return Ok(());
        }
        self.run.completed = true;
        ledger.write_durably(|ledger| ledger.put_repricing(self.run))
    }
}

impl Ledger {
    /// Narrows `window` to the time for which the ledger has data.
    fn occupied_part(&mut self, window: Range<i64>) -> Result<Range<i64>> {
        let mut edges = vec![];
        for (column, table) in [("arrived_at", "requests"), ("minute", "minutes")] {
            edges.extend(self.sql.int(&format!("SELECT MIN({column}) FROM {table}"), &[])?);
            edges.extend(self.sql.int(&format!("SELECT MAX({column}) FROM {table}"), &[])?.map(|last| last + MINUTE));
        }
        let first = edges.iter().copied().min().unwrap_or(0);
        let last = edges.iter().copied().max().unwrap_or(0);
        Ok(window.start.max(first)..window.end.min(last))
    }
}

/// Returns `None` if the page is the last of its range.
fn next_cursor(page: &[Correction]) -> Option<Cursor> {
    page.get(REQUESTS_PER_PAGE - 1).map(|last| Cursor::from(&last.before.record))
}

/// Returns the end of the last second that the request overlaps. An attempt may outlast its request while the proxy
/// reads on for the usage.
fn end_of_last_second(record: &Record) -> i64 {
    let length = record.attempts.iter().map(|attempt| attempt.ended).fold(record.total, Elapsed::max);
    floor(length.after(record.arrived_at).as_microsecond(), SECOND) + SECOND
}

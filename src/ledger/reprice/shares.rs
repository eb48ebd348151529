//! Corrects the hourly prices of seconds, and the shares of the attempts in them, a page of requests at a time.
//!
//! A second gets its new price and figures on its first visit, in the same transaction as the first attempt that pays
//! them. So any share that a server computes from then on agrees with ours. Times are microseconds since 1970.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter, mem,
    ops::Range,
};

use anyhow::Result;

use super::{Correction, Mode, Repricing, coverage::length, tally::Tally};
use crate::{
    ledger::{
        Entry, Ledger, codec,
        hourly::MinuteCache,
        minute::{MINUTE, Minute, SECOND, Second, Totals, floor, index_of, split_at_multiples},
    },
    price::Pricer,
    record::{AppliedPrice, CostSource, Endpoint, Usd},
};

/// No attempt is taken to start later than this after its request's arrival.
const LONGEST_WAIT: i64 = 24 * 60 * MINUTE;

/// The hourly part of one repricing. It keeps a tally for each second that has been surveyed and is not closed yet, so
/// its size depends on how long requests last, and not on how many there are.
///
/// Call `survey` for every request that shares a second with a page. Then, in one transaction, call `recompute` for each
/// request of the page, `close_seconds_before` and `save`. Backends that the configuration does not name are left alone.
pub struct Shares<'a> {
    pricer: &'a Pricer,
    /// The seconds that begin in this window get the new price.
    window: Range<i64>,
    mode: Mode,
    closed_until: i64,
    /// The tallies of each second, by the start of their minute and their endpoint.
    tallies: BTreeMap<(i64, Endpoint), Vec<Tally>>,
    /// The minutes of the open transaction.
    minutes: MinuteCache,
    /// What the open transaction adds to each backend's idle cost in the audit entry.
    idle: BTreeMap<String, IdleCost>,
}

#[derive(Default)]
struct IdleCost {
    before: Usd,
    after: Usd,
}

impl<'a> Shares<'a> {
    pub fn new(pricer: &'a Pricer, window: Range<i64>, mode: Mode) -> Self {
        Self {
            pricer,
            closed_until: floor(window.start, SECOND),
            window,
            mode,
            tallies: BTreeMap::new(),
            minutes: MinuteCache::default(),
            idle: BTreeMap::new(),
        }
    }

    /// Notes the seconds that a request's hourly attempts cover. Requests must come in order of arrival.
    pub fn survey(&mut self, Correction { before, after, is_queued }: &Correction) {
        if *is_queued {
            return;
        }
        for (index, endpoint, span) in after.hourly_spans() {
            for in_minute in split_at_multiples(span, MINUTE) {
                let tallies = tallies_of(&mut self.tallies, &endpoint, in_minute.start);
                for part in split_at_multiples(in_minute, SECOND) {
                    let tally = &mut tallies[index_of(part.start)];
                    tally.gains_attempts |= !has_share(before, index);
                    tally.coverage.add(part, after.record.arrived_at.as_microsecond());
                }
            }
        }
    }

    /// Gives the hourly attempts of the corrected copy their costs, and releases those that stop being hourly.
    pub fn recompute(&mut self, ledger: &mut Ledger, correction: &mut Correction) -> Result<()> {
        let Correction { before, after, is_queued: false } = correction else { return Ok(()) };
        for (index, endpoint, span) in before.hourly_spans() {
            if has_share(before, index) && after.record.attempts[index].cost.source != CostSource::Hourly {
                self.visit_seconds(ledger, &endpoint, span, |tally, second, micros| {
                    tally.alter(second, |second| second.shared_time = second.shared_time.saturating_sub(micros));
                })?;
            }
        }

        let arrived_at = after.record.arrived_at;
        for (index, endpoint, span) in Vec::from_iter(after.hourly_spans()) {
            if self.pricer.hourly_price(&endpoint.backend).is_none() {
                continue;
            }
            let is_new = !has_share(before, index);
            let cost = &mut after.record.attempts[index].cost;
            let mut sum = Usd::ZERO;
            self.visit_seconds(ledger, &endpoint, span.clone(), |tally, second, micros| {
                if is_new {
                    tally.alter(second, |second| second.shared_time += micros);
                }
                sum += tally.count(second, micros);
                cost.price = second.hourly_price.map(AppliedPrice::Hourly).or(cost.price);
            })?;
            cost.usd = Some(sum);
            cost.pending = false;
            if is_new {
                for part in split_at_multiples(span, MINUTE) {
                    self.minutes.update(ledger, &endpoint, part.start, |minute| minute.note_arrival(arrived_at))?;
                }
            }
        }
        Ok(())
    }

    /// Finishes the seconds before `until`, including those with no attempts. Every request that arrived before
    /// `until` must have been recomputed.
    pub fn close_seconds_before(&mut self, ledger: &mut Ledger, until: i64) -> Result<()> {
        if until > self.closed_until {
            let statement = "SELECT DISTINCT minute FROM minutes WHERE minute >= ?1 AND minute < ?2";
            let starts = floor(self.closed_until, MINUTE)..until;
            // In a dry run, a minute that only an attempt has brought into being is not stored.
            let mut keys: BTreeSet<_> =
                self.tallies.keys().filter(|(start, _)| starts.contains(start)).cloned().collect();
            for start in ledger.sql.rows(statement, &[starts.start.into(), starts.end.into()], |row| row.int(0))? {
                keys.extend(self.minutes.endpoints_in(ledger, start)?.into_iter().map(|endpoint| (start, endpoint)));
            }
            for (start, endpoint) in keys {
                let span = start.max(self.closed_until)..until.min(start + MINUTE);
                self.visit_seconds(ledger, &endpoint, span, |tally, second, _| tally.close(second))?;
            }
            self.closed_until = until;
        }
        self.tallies.retain(|(start, _), _| start + MINUTE > until);
        Ok(())
    }

    /// Ends the transaction's work: stores the changed minutes, and adds their idle cost to the audit entry.
    pub fn save(&mut self, ledger: &mut Ledger, run: &mut Repricing) -> Result<()> {
        for (backend, idle) in mem::take(&mut self.idle) {
            run.note_idle(backend, idle.before, idle.after);
        }
        let minutes = mem::take(&mut self.minutes);
        if self.mode == Mode::Apply { minutes.save(ledger) } else { Ok(()) }
    }

    /// Calls `visit` with each second of `span`, already corrected, and with the length of the span's part in it.
    fn visit_seconds(
        &mut self,
        ledger: &mut Ledger,
        endpoint: &Endpoint,
        span: Range<i64>,
        mut visit: impl FnMut(&mut Tally, &mut Second, u64),
    ) -> Result<()> {
        let Some(hourly_price) = self.pricer.hourly_price(&endpoint.backend) else { return Ok(()) };
        let idle = self.idle.entry(endpoint.backend.clone()).or_default();
        for in_minute in split_at_multiples(span, MINUTE) {
            let tallies = tallies_of(&mut self.tallies, endpoint, in_minute.start);
            self.minutes.update(ledger, endpoint, in_minute.start, |minute| {
                for part in split_at_multiples(in_minute, SECOND) {
                    let start = floor(part.start, SECOND);
                    let tally = &mut tallies[index_of(start)];
                    let second = minute.second_at(start);
                    match (tally.latest, self.mode) {
                        (Some(latest), Mode::Apply) => tally.is_disturbed |= *second != latest,
                        (Some(latest), Mode::DryRun) => *second = latest,
                        (None, _) => {}
                    }

                    let found = *second;
                    let is_in_window = self.window.contains(&start);
                    if tally.latest.is_none() {
                        correct(tally, second, hourly_price, is_in_window);
                    }
                    visit(tally, second, length(&part));
                    // An attempt that crosses the window's edge brings seconds that count only if they change.
                    if !tally.is_audited && (is_in_window || idle_cost(second, start) != idle_cost(&found, start)) {
                        tally.is_audited = true;
                        idle.before += idle_cost(&found, start);
                        idle.after += idle_cost(&found, start);
                    }
                    if *second != found {
                        idle.after += idle_cost(second, start) - idle_cost(&found, start);
                    }
                    tally.latest = Some(*second);
                    minute.is_stale |= tally.needs_resharing;
                }
            })?;
        }
        Ok(())
    }
}

/// Gives a second its new price, and the time of the attempts that become hourly.
fn correct(tally: &mut Tally, second: &mut Second, hourly_price: Option<Usd>, is_in_window: bool) {
    let coverage = mem::take(&mut tally.coverage);
    let gains_attempts = tally.gains_attempts;
    tally.alter(second, |second| {
        if is_in_window && second.watched() > 0 {
            second.hourly_price = hourly_price;
        }
        if gains_attempts {
            coverage.raise(second, hourly_price);
        }
    });
}

fn tallies_of<'a>(
    all: &'a mut BTreeMap<(i64, Endpoint), Vec<Tally>>,
    endpoint: &Endpoint,
    time: i64,
) -> &'a mut [Tally] {
    let key = (floor(time, MINUTE), endpoint.clone());
    all.entry(key).or_insert_with(|| vec![Tally::default(); (MINUTE / SECOND) as usize])
}

/// True if the stored seconds count this attempt's time as shared.
fn has_share(entry: &Entry, attempt: usize) -> bool {
    let cost = &entry.record.attempts[attempt].cost;
    cost.source == CostSource::Hourly && !cost.pending
}

/// Cost that is not allocated yet is included, since a price changes it in the same way.
fn idle_cost(second: &Second, start: i64) -> Usd {
    Totals::of(iter::once((start, second))).map_or(Usd::ZERO, |totals| totals.cost - totals.allocated)
}

impl Ledger {
    /// Returns a time before which no request arrived that has a share in the second of `time`, or in a later one.
    pub(super) fn earliest_arrival_with_share_from(&mut self, time: i64) -> Result<i64> {
        let mut earliest = time;
        let statement = "SELECT body FROM minutes WHERE minute >= ?1 AND minute < ?2";
        self.sql.query(statement, &[floor(time, MINUTE).into(), (time + LONGEST_WAIT).into()], |row| {
            if let Some(arrival) = codec::decode::<Minute>(row.blob(0)?)?.earliest_arrival {
                earliest = earliest.min(arrival.as_microsecond());
            }
            Ok(())
        })?;
        Ok(earliest)
    }
}

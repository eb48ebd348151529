//! Splits the price of hourly backends among the attempts that used them.
//!
//! Each replica's readings are added to the seconds that they cover. The busy part of a second is divided among its
//! attempts in proportion to their time, and the rest is idle cost. An attempt's share depends only on the seconds that
//! it overlaps, so it can be recomputed when a price is corrected or a replica reports late.

pub mod minute;
mod readings;
mod reshare;
mod unwatched;
mod usage;

use std::{collections::BTreeMap, ops::Range};

use anyhow::Result;
use jiff::Timestamp;

use self::minute::{MINUTE, Minute, SECOND, Totals, floor, index_of, split_at_multiples};
pub use self::{unwatched::Unwatched, usage::HourlyUse};
use super::{
    Entry, Gaps, Ledger, codec,
    sql::{Row, Value},
    task_cache::{CounterUpdate, TaskCache},
    unreadable::{Bind, Table},
    views,
};
use crate::record::{AppliedPrice, Attempt, CostSource, Endpoint, Record, Usd};

/// A replica learns of an attempt's start a moment after it, so a second is complete only this long after its end.
const GRACE: i64 = SECOND / 4;

/// No summary holds a minute, so removing one needs no mark.
const MINUTES: Table =
    Table { name: "minutes", key: &[("minute", 0), ("backend", 1), ("instance", 2)], time: 0, mark_removed: |_, _| {} };

/// An increase in an attempt's cost, because its share has become known or has grown.
#[derive(Debug)]
pub struct Share {
    pub record: Record,
    pub attempt: usize,
    pub added: Usd,
}

/// A write-back cache of the minutes that one transaction works on, by their start and then by endpoint.
///
/// The transaction must hold `Lock::Amendments`. That of a server calls `add_pending_readings`, `allocate_shares`,
/// `count_idle` and `save`, in that order.
#[derive(Default)]
pub(super) struct MinuteCache(BTreeMap<i64, BTreeMap<Endpoint, Slot>>);

#[derive(Default)]
struct Slot {
    minute: Minute,
    is_changed: bool,
}

/// Returns the index, the endpoint and the time span of each attempt that is priced by the hour.
fn hourly_attempts(record: &Record) -> impl Iterator<Item = (usize, Endpoint, Range<i64>)> {
    let attempts = record.attempts.iter().enumerate().filter(|(_, attempt)| attempt.cost.source == CostSource::Hourly);
    attempts.map(|(index, attempt)| {
        let start = attempt.started.after(record.arrived_at).as_microsecond();
        let end = attempt.ended.after(record.arrived_at).as_microsecond();
        let endpoint = Endpoint { backend: attempt.backend.clone(), instance: attempt.instance.clone() };
        (index, endpoint, start..end.max(start))
    })
}

fn hourly_price(attempt: &Attempt) -> Option<Usd> {
    if let Some(AppliedPrice::Hourly(price)) = attempt.cost.price { Some(price) } else { None }
}

/// Reads an endpoint from the second and third columns of a row.
fn read_endpoint(row: Row) -> Result<Endpoint> {
    let instance = Some(row.text(2)?).filter(|instance| !instance.is_empty());
    Ok(Endpoint { backend: row.text(1)?.to_owned(), instance: instance.map(str::to_owned) })
}

impl Ledger {
    /// Queues the records that wait for a share. Each is due once the last second that it overlaps is complete.
    pub(super) fn queue_for_shares(&mut self, records: &[&Record]) -> Result<()> {
        let rows = records.iter().filter(|record| !record.cost_is_final()).filter_map(|record| {
            let end = hourly_attempts(record).map(|(_, _, span)| span.end).max()?;
            Some([(&record.id).into(), record.arrived_at.into(), (floor(end, SECOND) + SECOND + GRACE).into()])
        });
        self.sql.insert("unshared", "", &rows.collect::<Vec<_>>())
    }
}

impl MinuteCache {
    /// Returns every endpoint of the minute that holds `time`, and reads that minute on first use.
    fn endpoints(&mut self, ledger: &mut Ledger, time: i64) -> Result<&mut BTreeMap<Endpoint, Slot>> {
        let start = floor(time, MINUTE);
        if !self.0.contains_key(&start) {
            self.read(ledger, start..start + 1, false)?;
        }
        Ok(self.0.entry(start).or_default())
    }

    fn read(&mut self, ledger: &mut Ledger, starts: Range<i64>, is_changed: bool) -> Result<()> {
        let statement = "SELECT minute, backend, instance, body FROM minutes WHERE minute >= ?1 AND minute < ?2";
        let bounds = [starts.start.into(), starts.end.into()];
        let decode = |row: Row| Ok((row.int(0)?, read_endpoint(row)?, codec::decode(row.blob(3)?)?));
        ledger.visit_readable(
            &MINUTES,
            statement,
            Bind::Parameters(&bounds),
            decode,
            |(start, endpoint, minute)| {
                self.0.entry(start).or_default().insert(endpoint, Slot { minute, is_changed });
                Ok(())
            },
        )?;
        Ok(())
    }

    fn edit(&mut self, ledger: &mut Ledger, endpoint: &Endpoint, time: i64) -> Result<&mut Minute> {
        let slot = self.endpoints(ledger, time)?.entry(endpoint.clone()).or_default();
        slot.is_changed = true;
        Ok(&mut slot.minute)
    }

    /// Reads the minutes that start in `window`, so that `save` writes them all again.
    pub fn load_as_changed(&mut self, ledger: &mut Ledger, window: Range<Timestamp>) -> Result<()> {
        let bounds = window.start.as_microsecond()..window.end.as_microsecond();
        self.read(ledger, bounds, true)
    }

    /// Allocates shares to the queued requests whose seconds are complete.
    pub fn allocate_shares(
        &mut self,
        ledger: &mut Ledger,
        task_cache: &mut TaskCache,
        watermark: Timestamp,
        limit: usize,
    ) -> Result<Vec<Share>> {
        let due = "SELECT id FROM unshared WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2";
        let ids = ledger.sql.rows(due, &[watermark.into(), (limit as i64).into()], |row| row.request_id(0))?;
        let keys: Vec<_> = ids.iter().map(Value::from).collect();
        ledger.sql.query_keys("DELETE FROM unshared WHERE id = ?*", &keys, |_| Ok(()))?;
        let entries = ledger.entries(&ids, Gaps::Without)?;
        for record in entries.iter().map(|entry| &entry.record) {
            for (index, endpoint, span) in hourly_attempts(record) {
                for part in split_at_multiples(span, SECOND) {
                    let minute = self.edit(ledger, &endpoint, part.start)?;
                    minute.note_arrival(record.arrived_at);
                    let second = minute.second_at(part.start);
                    let length = (part.end - part.start) as u64;
                    second.hourly_price = second.hourly_price.or(hourly_price(&record.attempts[index]));
                    second.shared_time += length;
                    second.allocated += second.share(length);
                    // If some of this attempt's time was never reported, the other attempts' shares were too large.
                    minute.is_stale |= second.shared_time > second.attempt_time;
                }
            }
        }
        let mut pairs = self.recompute_costs(ledger, entries)?;
        ledger.rewrite_requests(pairs.iter().map(|(_, after)| after))?;

        // Recomputing a minute reads all of its requests, so each transaction does at most one.
        let loaded = self.load_minutes_needing_work(ledger)?;
        let is_stale = |start: &i64| self.0[start].values().any(|slot| slot.minute.is_stale);
        if let Some(start) = loaded.into_iter().find(is_stale) {
            pairs.extend(self.reshare(ledger, start)?);
        }
        task_cache.amend(ledger, &pairs, CounterUpdate::Emit)?;
        Ok(added_shares(pairs))
    }

    /// Computes the hourly costs of `entries` from their seconds. Returns each entry that changed, before and after.
    fn recompute_costs(&mut self, ledger: &mut Ledger, entries: Vec<Entry>) -> Result<Vec<(Entry, Entry)>> {
        let mut pairs = Vec::new();
        for before in entries {
            let mut after = before.clone();
            for (index, endpoint, span) in hourly_attempts(&before.record) {
                let cost = &mut after.record.attempts[index].cost;
                let mut sum = Usd::ZERO;
                for part in split_at_multiples(span, SECOND) {
                    let Some(slot) = self.endpoints(ledger, part.start)?.get_mut(&endpoint) else { continue };
                    let second = slot.minute.second_at(part.start);
                    sum += second.share((part.end - part.start) as u64);
                    cost.price = second.hourly_price.map(AppliedPrice::Hourly).or(cost.price);
                }
                cost.usd = Some(sum);
                cost.pending = false;
            }
            if after != before {
                pairs.push((before, after));
            }
        }
        Ok(pairs)
    }

    /// Reads some of the minutes that need work. Returns the start of every minute in the cache.
    fn load_minutes_needing_work(&mut self, ledger: &mut Ledger) -> Result<Vec<i64>> {
        let statement = "SELECT DISTINCT minute FROM minutes WHERE needs_work = 1 ORDER BY minute LIMIT 16";
        for start in ledger.sql.rows(statement, &[], |row| row.int(0))? {
            self.endpoints(ledger, start)?;
        }
        Ok(self.0.keys().copied().collect())
    }

    /// Returns the idle cost, by backend, of the complete seconds that have not been counted yet, and marks them as
    /// counted.
    pub fn count_idle(&mut self, ledger: &mut Ledger, watermark: Timestamp) -> Result<Vec<(String, Usd)>> {
        self.load_minutes_needing_work(ledger)?;
        let mut idle = BTreeMap::<String, Usd>::new();
        for (&start, endpoints) in &mut self.0 {
            for (endpoint, slot) in endpoints.iter_mut().filter(|(_, slot)| slot.minute.uncounted != 0) {
                let mut uncounted = slot.minute.uncounted;
                for (start, second) in slot.minute.seconds_from(start) {
                    let bit = 1 << index_of(start);
                    if uncounted & bit != 0 && start + SECOND + GRACE <= watermark.as_microsecond() {
                        uncounted &= !bit;
                        *idle.entry(endpoint.backend.clone()).or_default() += second.cost(start) - second.busy_cost();
                    }
                }
                slot.is_changed |= uncounted != slot.minute.uncounted;
                slot.minute.uncounted = uncounted;
            }
        }
        Ok(idle.into_iter().collect())
    }

    pub fn save(self, ledger: &mut Ledger) -> Result<()> {
        let mut changed = Vec::new();
        for (&start, endpoints) in &self.0 {
            for (endpoint, Slot { minute, .. }) in endpoints.iter().filter(|(_, slot)| slot.is_changed) {
                changed.push((start, endpoint, minute, Totals::of(minute.seconds_from(start))));
            }
        }
        let rows = changed.iter().map(|(start, endpoint, minute, totals)| {
            let own_columns = [
                (*start).into(),
                endpoint.backend.as_str().into(),
                endpoint.instance.as_deref().unwrap_or_default().into(),
                minute.needs_work().into(),
                totals.as_ref().map(codec::encode).into(),
                codec::encode(*minute).into(),
            ];
            own_columns.into_iter().chain(views::minute_values(totals.as_ref()))
        });
        views::MINUTES.upsert(&mut ledger.sql, rows)
    }
}

fn added_shares(pairs: Vec<(Entry, Entry)>) -> Vec<Share> {
    let mut shares = Vec::new();
    for (before, after) in pairs {
        for (attempt, (old, new)) in before.record.attempts.iter().zip(&after.record.attempts).enumerate() {
            let added = new.cost.usd.unwrap_or_default() - old.cost.usd.unwrap_or_default();
            if added > Usd::ZERO {
                shares.push(Share { record: after.record.clone(), attempt, added });
            }
        }
    }
    shares
}

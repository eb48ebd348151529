//! Recomputes hourly shares, after a replica has reported late or a price has been corrected.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    MinuteCache, hourly_attempts, hourly_price,
    minute::{MINUTE, SECOND, floor, split_at_multiples, union_length},
};
use crate::{
    ledger::{
        Entry, Gaps, Ledger,
        task_cache::{CounterUpdate, TaskCache},
    },
    record::{CostSource, Endpoint, RequestId, Usd},
};

impl Ledger {
    /// Corrects the hourly prices of the seconds that begin in `window`, and the shares of the attempts in them.
    ///
    /// `price_of` returns `None` for a backend that is to be left alone, and `Some(None)` for one that was not paid by
    /// the hour. `changed` is called with a request before and after each change to it.
    ///
    /// Call `correct_costs` first for the attempts that become or stop being hourly, to give them their new
    /// `cost.source`. Those that become hourly must be marked as pending.
    pub fn reprice_hours(
        &mut self,
        window: Range<Timestamp>,
        price_of: &dyn Fn(&str) -> Option<Option<Usd>>,
        mut changed: impl FnMut(&Entry, &Entry),
    ) -> Result<()> {
        let from = window.start.as_microsecond();
        let to = window.end.as_microsecond();
        self.write(|ledger| {
            let statement = "SELECT DISTINCT minute FROM minutes WHERE minute >= ?1 AND minute < ?2";
            for start in ledger.sql.rows(statement, &[floor(from, MINUTE).into(), to.into()], |row| row.int(0))? {
                let mut minutes = MinuteCache::default();
                for (endpoint, slot) in minutes.endpoints(ledger, start)? {
                    let Some(price) = price_of(&endpoint.backend) else { continue };
                    for time in
                        (start..start + MINUTE).step_by(SECOND as usize).filter(|time| (from..to).contains(time))
                    {
                        let second = slot.minute.second_at(time);
                        if second.watched() > 0 && second.hourly_price != price {
                            second.hourly_price = price;
                            slot.minute.is_stale = true;
                            slot.is_changed = true;
                        }
                    }
                }
                minutes.save(ledger)?;
            }
            ledger.mark_newly_hourly_minutes(window)?;

            let statement = "SELECT DISTINCT minute FROM minutes WHERE needs_work = 1 ORDER BY minute";
            for start in ledger.sql.rows(statement, &[], |row| row.int(0))? {
                let mut minutes = MinuteCache::default();
                let mut task_cache = TaskCache::default();
                let pairs = minutes.reshare(ledger, &mut task_cache, start, CounterUpdate::Suppress)?;
                for (before, after) in &pairs {
                    changed(before, after);
                }
                minutes.save(ledger)?;
                task_cache.save(ledger)?;
            }
            Ok(())
        })
    }

    /// Marks as stale the minutes of attempts that stop being hourly, including minutes outside the repriced window.
    pub fn release_shares(&mut self, corrections: &[(Entry, Entry)]) -> Result<()> {
        let mut minutes = MinuteCache::default();
        for (before, after) in corrections {
            let is_released = |index: usize| after.record.attempts[index].cost.source != CostSource::Hourly;
            for (_, endpoint, span) in hourly_attempts(&before.record).filter(|&(index, ..)| is_released(index)) {
                for part in split_at_multiples(span, MINUTE) {
                    minutes.edit(self, &endpoint, part.start)?.is_stale = true;
                }
            }
        }
        minutes.save(self)
    }

    /// Marks as stale the minutes of attempts that have just become hourly, so that those attempts get shares.
    fn mark_newly_hourly_minutes(&mut self, window: Range<Timestamp>) -> Result<()> {
        let pending = self.requests_awaiting_shares()?;
        let mut wanted = BTreeMap::<(i64, Endpoint), Timestamp>::new();
        self.scan_requests(window, Gaps::Without, |Entry { record, .. }| {
            if !record.cost_is_final() && !pending.contains(&record.id) {
                for (_, endpoint, span) in hourly_attempts(&record) {
                    for part in split_at_multiples(span, MINUTE) {
                        wanted.entry((floor(part.start, MINUTE), endpoint.clone())).or_insert(record.arrived_at);
                    }
                }
            }
            Ok(())
        })?;
        for ((start, endpoint), arrived_at) in wanted {
            let mut minutes = MinuteCache::default();
            let minute = minutes.edit(self, &endpoint, start)?;
            minute.note_arrival(arrived_at);
            minute.is_stale = true;
            minutes.save(self)?;
        }
        Ok(())
    }

    /// Returns the queued requests, whose shares a server will allocate.
    fn requests_awaiting_shares(&mut self) -> Result<HashSet<RequestId>> {
        Ok(self.sql.rows("SELECT id FROM unshared", &[], |row| row.request_id(0))?.into_iter().collect())
    }
}

impl MinuteCache {
    /// Recomputes the shares of the stale endpoints of one minute from the stored attempts. Returns each request that
    /// changed, before and after.
    pub(super) fn reshare(
        &mut self,
        ledger: &mut Ledger,
        task_cache: &mut TaskCache,
        start: i64,
        counters: CounterUpdate,
    ) -> Result<Vec<(Entry, Entry)>> {
        let pending = ledger.requests_awaiting_shares()?;
        let endpoints = self.endpoints(ledger, start)?;
        let mut stale: BTreeMap<_, _> = endpoints.iter_mut().filter(|(_, slot)| slot.minute.is_stale).collect();
        let end = Timestamp::from_microsecond(start + MINUTE)?;
        let earliest = stale.values().filter_map(|slot| slot.minute.earliest_arrival).min().unwrap_or(end);

        let mut entries = Vec::new();
        let mut spans = BTreeMap::<(Endpoint, i64), Vec<Range<i64>>>::new();
        ledger.scan_requests(earliest..end, Gaps::Without, |entry| {
            if pending.contains(&entry.record.id) {
                return Ok(());
            }
            let mut has_share = false;
            for (index, endpoint, span) in hourly_attempts(&entry.record) {
                let Some(slot) = stale.get_mut(&endpoint) else { continue };
                for part in split_at_multiples(span, SECOND).filter(|part| floor(part.start, MINUTE) == start) {
                    let second = slot.minute.second_at(part.start);
                    // A second that was watched already has its price, or is known to have none.
                    if second.watched() == 0 {
                        second.hourly_price = second.hourly_price.or(hourly_price(&entry.record.attempts[index]));
                    }
                    second.watch(&part);
                    spans.entry((endpoint.clone(), floor(part.start, SECOND))).or_default().push(part);
                    has_share = true;
                }
            }
            if has_share {
                entries.push(entry);
            }
            Ok(())
        })?;

        for (endpoint, slot) in stale {
            slot.minute.is_stale = false;
            slot.is_changed = true;
            for time in (start..start + MINUTE).step_by(SECOND as usize) {
                let mut spans = spans.remove(&(endpoint.clone(), time)).unwrap_or_default();
                let second = slot.minute.second_at(time);
                second.busy = second.busy.max(union_length(&mut spans));
                let lengths = spans.iter().map(|span| (span.end - span.start) as u64);
                second.shared_time = lengths.clone().sum();
                second.attempt_time = second.attempt_time.max(second.shared_time);
                second.allocated = lengths.map(|length| second.share(length)).sum();
            }
        }
        let pairs = self.recompute_costs(ledger, entries)?;
        task_cache.amend(ledger, &pairs, counters)?;
        Ok(pairs)
    }
}

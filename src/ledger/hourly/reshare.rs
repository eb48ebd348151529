//! Works shares out again: after a replica has reported late, and when a price is corrected.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Minutes, hourly_attempts, hourly_price,
    minute::{MINUTE, SECOND, covered, floor, parts},
};
use crate::{
    ledger::{
        Entry, Gaps, Ledger,
        changes::{Changes, Counters},
    },
    record::{CostSource, Endpoint, RequestId, Usd},
};

impl Ledger {
    /// Corrects the hourly prices of the seconds that begin in `window`, and the shares of the attempts in them.
    /// `price_of` a backend is `None` to leave it alone, and `Some(None)` if it was not paid by the hour.
    ///
    /// Attempts that become or stop being hourly must have been given their new `cost.source` with `correct_costs`
    /// before; the former as pending. `changed` is told each step from a request as it was to what it has become.
    pub fn reprice_hours(
        &mut self,
        window: Range<Timestamp>,
        price_of: &dyn Fn(&str) -> Option<Option<Usd>>,
        mut changed: impl FnMut(&Entry, &Entry),
    ) -> Result<()> {
        let (from, to) = (window.start.as_microsecond(), window.end.as_microsecond());
        self.write(|ledger| {
            let statement = "SELECT DISTINCT minute FROM minutes WHERE minute >= ?1 AND minute < ?2";
            for start in ledger.sql.rows(statement, &[floor(from, MINUTE).into(), to.into()], |row| row.int(0))? {
                let mut minutes = Minutes::default();
                for (endpoint, slot) in minutes.endpoints(ledger, start)? {
                    let Some(price) = price_of(&endpoint.backend) else { continue };
                    for time in
                        (start..start + MINUTE).step_by(SECOND as usize).filter(|time| (from..to).contains(time))
                    {
                        let second = slot.minute.second_at(time);
                        if second.watched() > 0 && second.hourly_price != price {
                            second.hourly_price = price;
                            (slot.minute.is_stale, slot.is_changed) = (true, true);
                        }
                    }
                }
                minutes.save(ledger)?;
            }
            ledger.enlist_newly_hourly(window)?;

            let statement = "SELECT DISTINCT minute FROM minutes WHERE needs_work = 1 ORDER BY minute";
            for start in ledger.sql.rows(statement, &[], |row| row.int(0))? {
                let (mut minutes, mut changes) = (Minutes::default(), Changes::default());
                let pairs = minutes.reshare(ledger, &mut changes, start, Counters::Ignore)?;
                pairs.iter().for_each(|(before, after)| changed(before, after));
                minutes.save(ledger)?;
                changes.save(ledger).map(drop)?;
            }
            Ok(())
        })
    }

    /// Makes the minutes of attempts that stop being hourly give up their shares, outside a repriced window too.
    pub fn release_shares(&mut self, corrections: &[(Entry, Entry)]) -> Result<()> {
        let mut minutes = Minutes::default();
        for (before, after) in corrections {
            let is_released = |index: usize| after.record.attempts[index].cost.source != CostSource::Hourly;
            for (_, endpoint, span) in hourly_attempts(&before.record).filter(|&(index, ..)| is_released(index)) {
                for part in parts(span, MINUTE) {
                    minutes.edit(self, &endpoint, part.start)?.is_stale = true;
                }
            }
        }
        minutes.save(self)
    }

    /// Makes the minutes of attempts that have just become hourly look for them.
    fn enlist_newly_hourly(&mut self, window: Range<Timestamp>) -> Result<()> {
        let waiting = self.unshared()?;
        let mut wanted = BTreeMap::<(i64, Endpoint), Timestamp>::new();
        self.scan_requests(window, Gaps::Without, |Entry { record, .. }| {
            if !record.cost_is_final() && !waiting.contains(&record.id) {
                for (_, endpoint, span) in hourly_attempts(&record) {
                    for part in parts(span, MINUTE) {
                        wanted.entry((floor(part.start, MINUTE), endpoint.clone())).or_insert(record.arrived_at);
                    }
                }
            }
            Ok(())
        })?;
        for ((start, endpoint), arrived_at) in wanted {
            let mut minutes = Minutes::default();
            let minute = minutes.edit(self, &endpoint, start)?;
            minute.note_arrival(arrived_at);
            minute.is_stale = true;
            minutes.save(self)?;
        }
        Ok(())
    }

    /// Requests that a server will give their shares.
    fn unshared(&mut self) -> Result<HashSet<RequestId>> {
        Ok(self.sql.rows("SELECT id FROM unshared", &[], |row| row.request_id(0))?.into_iter().collect())
    }
}

impl Minutes {
    /// Shares the stale places of one minute anew among the stored attempts, and gives the requests that changed.
    pub(super) fn reshare(
        &mut self,
        ledger: &mut Ledger,
        changes: &mut Changes,
        start: i64,
        counters: Counters,
    ) -> Result<Vec<(Entry, Entry)>> {
        let waiting = ledger.unshared()?;
        let endpoints = self.endpoints(ledger, start)?;
        let mut stale: BTreeMap<_, _> = endpoints.iter_mut().filter(|(_, slot)| slot.minute.is_stale).collect();
        let end = Timestamp::from_microsecond(start + MINUTE)?;
        let earliest = stale.values().filter_map(|slot| slot.minute.earliest_arrival).min().unwrap_or(end);

        let mut entries = Vec::new();
        let mut spans = BTreeMap::<(Endpoint, i64), Vec<Range<i64>>>::new();
        ledger.scan_requests(earliest..end, Gaps::Without, |entry| {
            let mut has_share = false;
            for (index, endpoint, span) in
                hourly_attempts(&entry.record).filter(|_| !waiting.contains(&entry.record.id))
            {
                let Some(slot) = stale.get_mut(&endpoint) else { continue };
                for part in parts(span, SECOND).filter(|part| floor(part.start, MINUTE) == start) {
                    let second = slot.minute.second_at(part.start);
                    // A second that was watched has its own price, or has none on purpose.
                    if second.watched() == 0 {
                        second.hourly_price = second.hourly_price.or(hourly_price(&entry.record.attempts[index]));
                    }
                    second.watch(&part);
                    spans.entry((endpoint.clone(), floor(part.start, SECOND))).or_default().push(part);
                    has_share = true;
                }
            }
            entries.extend(has_share.then_some(entry));
            Ok(())
        })?;

        for (endpoint, slot) in stale {
            (slot.minute.is_stale, slot.is_changed) = (false, true);
            for time in (start..start + MINUTE).step_by(SECOND as usize) {
                let mut spans = spans.remove(&(endpoint.clone(), time)).unwrap_or_default();
                let second = slot.minute.second_at(time);
                second.busy = second.busy.max(covered(&mut spans));
                let lengths = spans.iter().map(|span| (span.end - span.start) as u64);
                second.shared_time = lengths.clone().sum();
                second.attempt_time = second.attempt_time.max(second.shared_time);
                second.allocated = lengths.map(|length| second.share(length)).sum();
            }
        }
        let pairs = self.with_costs(ledger, entries)?;
        changes.amend(ledger, &pairs, counters)?;
        Ok(pairs)
    }
}

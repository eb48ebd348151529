//! Recomputes hourly shares, after a replica has reported late or a price has been corrected.

use std::{collections::BTreeMap, ops::Range};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    MinuteCache, hourly_attempts, hourly_price,
    minute::{MINUTE, Minute, SECOND, floor, split_at_multiples, union_length},
};
use crate::{
    ledger::{Entry, Gaps, Ledger},
    record::Endpoint,
};

const REQUESTS_AT_ONCE: usize = 1000;

impl Entry {
    /// Returns the index, the endpoint and the time span of each attempt that is priced by the hour.
    pub fn hourly_spans(&self) -> impl Iterator<Item = (usize, Endpoint, Range<i64>)> {
        hourly_attempts(&self.record)
    }
}

impl MinuteCache {
    /// Returns the endpoints that were used or watched in the minute that holds `time`.
    pub fn endpoints_in(&mut self, ledger: &mut Ledger, time: i64) -> Result<Vec<Endpoint>> {
        Ok(self.endpoints(ledger, time)?.keys().cloned().collect())
    }

    /// Lets `change` work on the minute that holds `time`. The minute is saved only if that made a difference.
    pub fn update(
        &mut self,
        ledger: &mut Ledger,
        endpoint: &Endpoint,
        time: i64,
        change: impl FnOnce(&mut Minute),
    ) -> Result<()> {
        let slot = self.endpoints(ledger, time)?.entry(endpoint.clone()).or_default();
        let unchanged = if slot.is_changed { None } else { Some(slot.minute.clone()) };
        change(&mut slot.minute);
        slot.is_changed = unchanged.is_none_or(|unchanged| unchanged != slot.minute);
        Ok(())
    }

    /// Recomputes the shares of the stale endpoints of one minute from the stored attempts. Returns each request that
    /// changed, before and after, and leaves their tasks to the caller.
    pub(super) fn reshare(&mut self, ledger: &mut Ledger, start: i64) -> Result<Vec<(Entry, Entry)>> {
        let endpoints = self.endpoints(ledger, start)?;
        let mut stale: BTreeMap<_, _> = endpoints.iter_mut().filter(|(_, slot)| slot.minute.is_stale).collect();
        let end = Timestamp::from_microsecond(start + MINUTE)?;
        let earliest = stale.values().filter_map(|slot| slot.minute.earliest_arrival).min().unwrap_or(end);

        let mut ids = Vec::new();
        let mut spans = BTreeMap::<(Endpoint, i64), Vec<Range<i64>>>::new();
        ledger.scan_requests(earliest..end, Gaps::Without, |entry| {
            // A request that is still queued is added to its seconds when it gets its share.
            if !entry.record.cost_is_final() {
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
                ids.push(entry.record.id);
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
        // Often few requests of a busy minute change, and only those are kept in memory.
        let mut pairs = Vec::new();
        for ids in ids.chunks(REQUESTS_AT_ONCE) {
            let entries = ledger.entries(ids, Gaps::Without)?;
            pairs.extend(self.recompute_costs(ledger, entries)?);
        }
        ledger.rewrite_requests(pairs.iter().map(|(_, after)| after))?;
        Ok(pairs)
    }
}

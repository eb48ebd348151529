//! Measures how attempts cover one second, without keeping the attempts.

use std::ops::Range;

use crate::{ledger::minute::Second, record::Usd};

/// The time that the hourly attempts of one endpoint take within one second. Times are microseconds since 1970.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// From the start of the first part to the end of the last.
    extent: Option<Range<i64>>,
    attempt_time: u64,
    /// The disjoint busy periods that a later attempt may still overlap.
    open_periods: Vec<Range<i64>>,
    /// The length of all other busy periods.
    closed_time: u64,
}

impl Coverage {
    /// Adds the part of an attempt that lies in this second. Requests must come in order of arrival.
    pub fn add(&mut self, part: Range<i64>, arrived_at: i64) {
        self.extent = Some(hull(self.extent.as_ref().unwrap_or(&part), &part));
        self.attempt_time += length(&part);
        let mut merged = part;
        self.open_periods.retain(|period| {
            // No attempt starts before its request arrives.
            if period.end <= arrived_at {
                self.closed_time += length(period);
                return false;
            }
            let overlaps = period.start <= merged.end && merged.start <= period.end;
            if overlaps {
                merged = hull(period, &merged);
            }
            !overlaps
        });
        self.open_periods.push(merged);
    }

    /// Raises the figures of `second` so that they include these attempts. A second that was watched already has its
    /// price, or is known to have none, and any other gets `hourly_price`.
    pub fn raise(&self, second: &mut Second, hourly_price: Option<Usd>) {
        let Some(extent) = &self.extent else { return };
        if second.watched() == 0 {
            second.hourly_price = second.hourly_price.or(hourly_price);
        }
        second.watch(extent);
        second.busy = second.busy.max(self.closed_time + self.open_periods.iter().map(length).sum::<u64>());
        second.attempt_time = second.attempt_time.max(self.attempt_time);
    }
}

pub fn length(span: &Range<i64>) -> u64 {
    (span.end - span.start) as u64
}

fn hull(one: &Range<i64>, other: &Range<i64>) -> Range<i64> {
    one.start.min(other.start)..one.end.max(other.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::minute::union_length;

    #[test]
    fn busy_time_is_the_union_of_the_attempts_and_few_of_them_are_kept() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut coverage = Coverage::default();
        let mut parts = Vec::new();
        for arrived_at in (0..900_000).step_by(100) {
            let start = arrived_at + rng.i64(0..500);
            let part = start..start + rng.i64(0..150);
            parts.push(part.clone());
            coverage.add(part, arrived_at);
            assert!(coverage.open_periods.len() <= 8);
        }
        let mut second = Second::default();
        coverage.raise(&mut second, None);
        assert_eq!(second.attempt_time, parts.iter().map(length).sum::<u64>());
        assert_eq!(second.busy, union_length(&mut parts));
    }
}

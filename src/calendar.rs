//! The hours, days and months of a time zone, which budgets run for and reports group by.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp, ToSpan, tz::TimeZone};

use crate::config::Period;

/// Returns the hour, day or month of `zone` that holds `time`. Where the clocks change, a day has 23 or 25 hours, and an
/// hour that comes twice is two periods.
pub fn period_holding(period: Period, zone: &TimeZone, time: Timestamp) -> Range<Timestamp> {
    bounds(period, zone, time).unwrap_or(time..Timestamp::MAX)
}

/// It fails only near the years -9999 and 9999.
fn bounds(period: Period, zone: &TimeZone, time: Timestamp) -> Result<Range<Timestamp>, jiff::Error> {
    let local = zone.to_datetime(time);
    let (first_day, length) = match period {
        Period::Hour => {
            let seconds = i64::from(local.minute()) * 60 + i64::from(local.second());
            let start = time.checked_sub(SignedDuration::new(seconds, local.subsec_nanosecond()))?;
            return Ok(start..start.checked_add(SignedDuration::from_hours(1))?);
        }
        Period::Day => (local.date(), 1.day()),
        Period::Month => (local.date().first_of_month(), 1.month()),
    };
    // Where the clocks skip midnight, this gives the first moment of the day.
    Ok(zone.to_timestamp(first_day.into())?..zone.to_timestamp(first_day.checked_add(length)?.into())?)
}

/// Finds the periods of many times, and is quick when each is near the one before. Times are microseconds since 1970.
#[derive(Clone, Debug)]
pub struct Calendar {
    period: Period,
    zone: TimeZone,
    latest: Range<i64>,
}

impl Calendar {
    pub fn new(period: Period, zone: &TimeZone) -> Self {
        Self { period, zone: zone.clone(), latest: 0..0 }
    }

    #[inline]
    pub fn period_holding(&mut self, at: i64) -> Range<i64> {
        if !self.latest.contains(&at) {
            let time = Timestamp::from_microsecond(at).unwrap_or_default();
            let found = period_holding(self.period, &self.zone, time);
            self.latest = found.start.as_microsecond()..found.end.as_microsecond();
        }
        self.latest.clone()
    }
}

//! The use of one endpoint during one minute, second by second. Times are microseconds since 1970.

use std::ops::Range;

use jiff::Timestamp;

use crate::record::Usd;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
/// Every zone's hours begin at a multiple of this.
pub const QUARTER_HOUR: i64 = 15 * MINUTE;
pub const HOUR: i64 = 60 * MINUTE;

/// The use of one endpoint during one second, summed over all replicas. Durations are microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Second {
    pub hourly_price: Option<Usd>,
    /// The offsets within the second of the first and the last moment that any replica watched.
    pub watched_from: u64,
    pub watched_to: u64,
    /// The sum of each replica's time with an attempt in flight.
    pub busy: u64,
    /// The sum of all attempts' durations.
    pub attempt_time: u64,
    /// The part of `attempt_time` whose attempts have been given their shares.
    pub shared_time: u64,
    /// The sum of those shares.
    pub allocated: Usd,
}

/// The body of one row of the table `minutes`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Minute {
    pub seconds: Seconds,
    /// One bit for each second whose idle cost the metrics have not counted yet.
    pub uncounted: u64,
    /// True if the figures have changed since shares were allocated, so that the shares must be recomputed.
    pub is_stale: bool,
    /// The earliest arrival among the requests that have a share in this minute.
    pub earliest_arrival: Option<Timestamp>,
}

/// The seconds are run-length encoded, so that the stored size grows with the number of requests and not with idle
/// time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seconds(pub [Second; 60]);

impl Default for Seconds {
    fn default() -> Self {
        Self([Second::default(); 60])
    }
}

/// The sums over those seconds that have an hourly price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub watched: u64,
    pub busy: u64,
    pub attempt_time: u64,
    pub cost: Usd,
    pub allocated: Usd,
}

impl Second {
    pub fn watched(&self) -> u64 {
        self.watched_to - self.watched_from
    }

    /// Returns the watched time, given the start of the second.
    pub fn watched_span(&self, start: i64) -> Range<i64> {
        start + self.watched_from as i64..start + self.watched_to as i64
    }

    /// Extends the watched time to cover `part`, which must lie within this second.
    pub fn watch(&mut self, part: &Range<i64>) {
        let from = part.start.rem_euclid(SECOND) as u64;
        let to = from + (part.end - part.start) as u64;
        if self.watched() == 0 {
            self.watched_from = from;
            self.watched_to = to;
        } else if to > from {
            self.watched_from = self.watched_from.min(from);
            self.watched_to = self.watched_to.max(to);
        }
    }

    fn price_of(&self, micros: u64) -> Usd {
        self.hourly_price.and_then(|price| price.scaled(micros, HOUR as u64)).unwrap_or_default()
    }

    /// Returns the price of the watched time. Rounding is carried through the hour, so that its seconds add up to the
    /// hourly price.
    pub fn cost(&self, start: i64) -> Usd {
        let into_hour = start.rem_euclid(HOUR) as u64;
        self.price_of(into_hour + self.watched_to) - self.price_of(into_hour + self.watched_from)
    }

    pub fn busy_cost(&self) -> Usd {
        self.price_of(self.busy.min(self.watched()))
    }

    /// Returns the cost of `micros` of attempt time. It is rounded down, and the remainder is idle cost.
    pub fn share(&self, micros: u64) -> Usd {
        self.busy_cost().scaled(micros, self.attempt_time.max(micros)).unwrap_or_default()
    }
}

impl Minute {
    /// Returns each second with its start, given the start of the minute.
    pub fn seconds_from(&self, start: i64) -> impl Iterator<Item = (i64, &Second)> {
        (start..).step_by(SECOND as usize).zip(&self.seconds.0)
    }

    pub fn second_at(&mut self, time: i64) -> &mut Second {
        &mut self.seconds.0[index_of(time)]
    }

    pub fn note_arrival(&mut self, at: Timestamp) {
        self.earliest_arrival = Some(self.earliest_arrival.map_or(at, |earliest| earliest.min(at)));
    }

    pub fn needs_work(&self) -> bool {
        self.is_stale || self.uncounted != 0
    }
}

impl Totals {
    /// Returns `None` if none of the seconds was watched at an hourly price.
    pub fn of<'a>(seconds: impl Iterator<Item = (i64, &'a Second)>) -> Option<Self> {
        let mut totals = Self::default();
        for (start, second) in seconds.filter(|(_, second)| second.hourly_price.is_some()) {
            totals.watched += second.watched();
            totals.busy += second.busy.min(second.watched());
            totals.attempt_time += second.attempt_time;
            totals.cost += second.cost(start);
            totals.allocated += second.allocated;
        }
        if totals.watched == 0 { None } else { Some(totals) }
    }
}

/// Returns the index, within its minute, of the second that holds `time`.
pub fn index_of(time: i64) -> usize {
    (time.rem_euclid(MINUTE) / SECOND) as usize
}

pub fn floor(time: i64, unit: i64) -> i64 {
    time - time.rem_euclid(unit)
}

/// Cuts `span` at every multiple of `unit`. An empty span gives one empty part.
pub fn split_at_multiples(span: Range<i64>, unit: i64) -> impl Iterator<Item = Range<i64>> {
    let starts = (floor(span.start, unit)..span.end.max(span.start + 1)).step_by(unit as usize);
    starts.map(move |start| start.max(span.start)..(start + unit).min(span.end))
}

/// Returns the length of time that at least one of `spans` covers.
pub fn union_length(spans: &mut [Range<i64>]) -> u64 {
    spans.sort_unstable_by_key(|span| span.start);
    let mut total = 0;
    let mut reached = i64::MIN;
    for span in spans {
        total += (span.end - span.start.max(reached)).max(0) as u64;
        reached = reached.max(span.end);
    }
    total
}

//! Measures the use of each endpoint second by second, so that the ledger can split hourly prices among attempts.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
};

use jiff::Timestamp;

use super::wall_clock::MIN_STEP;
use crate::{
    ledger::{
        HourlyReading,
        minute::{MINUTE, SECOND, floor, split_at_multiples, union_length},
        time_at,
    },
    record::{Elapsed, Endpoint, RequestId, Usd},
};

/// A longer gap between two readings means that the process was suspended, so that time does not count as watched.
const MAX_READING_GAP: i64 = 30 * SECOND;

/// Endpoints with no hourly price are watched only in case a repricing gives them one. Beyond this many, they are
/// reported once a minute, so that a large fleet does not add a row for each of them to every batch.
const MAX_PROMPT_UNPRICED: usize = 16;

/// The attempts on hourly backends whose time has not all been reported.
///
/// The inbox calls `began` and `ended` for each attempt, `recorded` when the request is submitted, and `take_until` at
/// each drain.
#[derive(Default)]
pub struct HourlyAttempts {
    in_flight: HashMap<(RequestId, usize), RunningAttempt>,
    ended: Vec<AttemptInterval>,
    /// The start of the first hourly attempt of each request in flight. An attempt gets no share until its request has
    /// ended.
    unrecorded: HashMap<RequestId, Timestamp>,
}

struct RunningAttempt {
    endpoint: Arc<Endpoint>,
    reported_until: Timestamp,
}

/// A part of an attempt's duration that has not been reported before.
pub struct AttemptInterval {
    endpoint: Arc<Endpoint>,
    time: Range<Timestamp>,
}

impl HourlyAttempts {
    pub fn began(&mut self, request: RequestId, attempt: usize, endpoint: Arc<Endpoint>, at: Timestamp) {
        self.in_flight.insert((request, attempt), RunningAttempt { endpoint, reported_until: at });
        self.unrecorded.entry(request).or_insert(at);
    }

    /// If the inbox has no room, the attempt's remaining time is not reported. The ledger then recovers it from the
    /// record.
    pub fn ended(&mut self, request: RequestId, attempt: usize, at: Timestamp, has_room: bool) {
        let Some(running) = self.in_flight.remove(&(request, attempt)) else { return };
        if has_room {
            self.ended.push(AttemptInterval { endpoint: running.endpoint, time: running.reported_until..at });
        }
    }

    pub fn recorded(&mut self, request: RequestId) {
        if !self.unrecorded.is_empty() {
            self.unrecorded.remove(&request);
        }
    }

    pub fn oldest(&self) -> Option<Timestamp> {
        self.unrecorded.values().copied().min()
    }

    /// `elapsed` is the time that has really passed since the last call.
    pub fn take_until(&mut self, now: Timestamp, elapsed: Elapsed) -> Vec<AttemptInterval> {
        let mut intervals = std::mem::take(&mut self.ended);
        for running in self.in_flight.values_mut() {
            let from = running.reported_until;
            // A record's times count from its arrival, so an attempt that began before a step of the wall clock goes
            // on in the time from before that step.
            let has_stepped =
                Elapsed::between(from, now) > elapsed + MIN_STEP || Elapsed::between(now, from) > MIN_STEP;
            let until = if has_stepped { elapsed.after(from) } else { now };
            if from < until {
                intervals.push(AttemptInterval { endpoint: running.endpoint.clone(), time: from..until });
                running.reported_until = until;
            }
        }
        intervals
    }
}

/// Turns attempt intervals into readings for the ledger. The collector owns it, and calls `read` once for each batch.
pub struct Meter {
    watched_until: Timestamp,
    /// The hourly price of each backend. Entries are never removed, because an attempt may outlast a reload that
    /// removes its backend.
    prices: HashMap<String, Option<Usd>>,
    fleet: Vec<(Endpoint, Option<Usd>)>,
    /// The endpoints of `fleet` that every batch reports, and those that are reported once a minute.
    prompt: Vec<Endpoint>,
    deferred: Vec<Endpoint>,
    /// The time for which the deferred endpoints have been watched, but not reported.
    unreported: Range<i64>,
}

impl Meter {
    pub fn new(now: Timestamp) -> Self {
        Self {
            watched_until: now,
            prices: HashMap::new(),
            fleet: Vec::new(),
            prompt: Vec::new(),
            deferred: Vec::new(),
            unreported: 0..0,
        }
    }

    /// Makes the next reading start at `time`, after the wall clock has stepped.
    pub fn resume_at(&mut self, time: Timestamp) {
        self.watched_until = time;
    }

    fn set_fleet(&mut self, fleet: &[(Endpoint, Option<Usd>)]) {
        self.fleet = fleet.to_vec();
        self.prices.extend(fleet.iter().map(|(endpoint, price)| (endpoint.backend.clone(), *price)));
        let having = |has_price| {
            fleet.iter().filter(move |(_, price)| price.is_some() == has_price).map(|(endpoint, _)| endpoint.clone())
        };
        self.prompt = having(true).chain(having(false).take(MAX_PROMPT_UNPRICED)).collect();
        self.deferred = having(false).skip(MAX_PROMPT_UNPRICED).collect();
    }

    /// Returns the readings that have been put off. Call it after the last `read`.
    pub fn flush(&mut self) -> Vec<HourlyReading> {
        let span = std::mem::take(&mut self.unreported);
        let reading = |endpoint: &Endpoint| HourlyReading {
            endpoint: endpoint.clone(),
            from: time_at(span.start),
            length: length_of(&span),
            ..HourlyReading::default()
        };
        if span.is_empty() { Vec::new() } else { self.deferred.iter().map(reading).collect() }
    }

    /// Returns the readings of each endpoint since the last call.
    ///
    /// `fleet` lists every endpoint with its hourly price. Endpoints without one are measured too, because a later
    /// repricing may give them a price.
    pub fn read(
        &mut self,
        fleet: &[(Endpoint, Option<Usd>)],
        intervals: &[AttemptInterval],
        now: Timestamp,
    ) -> Vec<HourlyReading> {
        let from = self.watched_until.as_microsecond();
        let to = now.as_microsecond();
        self.watched_until = self.watched_until.max(now);
        let watched = if to - from > MAX_READING_GAP { to..to } else { from..to };

        // A replica whose backends have all scaled to zero must still show that it ran, or that time would count as
        // unwatched.
        let no_backend = [(Endpoint::default(), None)];
        let fleet = if fleet.is_empty() { &no_backend } else { fleet };
        let has_changed = fleet != self.fleet;
        let goes_on = self.unreported.end == watched.start && watched.end - self.unreported.start < MINUTE;
        let mut readings = Vec::new();
        if has_changed || !goes_on {
            readings = self.flush();
            self.unreported.start = watched.start;
        }
        self.unreported.end = watched.end.max(watched.start);
        if has_changed {
            self.set_fleet(fleet);
        }

        let mut seconds = UseBySecond::new();
        for endpoint in &self.prompt {
            for part in nonempty_seconds(watched.clone()) {
                watch_second(&mut seconds, endpoint, &part);
            }
        }
        for AttemptInterval { endpoint, time } in intervals {
            for part in nonempty_seconds(time.start.as_microsecond()..time.end.as_microsecond()) {
                watch_second(&mut seconds, endpoint, &part).attempts.push(part);
            }
        }

        let of_seconds = seconds.into_iter().map(|((endpoint, _), mut second)| HourlyReading {
            endpoint: endpoint.clone(),
            hourly_price: self.prices.get(&endpoint.backend).copied().flatten(),
            from: Timestamp::from_microsecond(second.watched.start).unwrap_or(now),
            length: length_of(&second.watched),
            busy: Elapsed::from_micros(union_length(&mut second.attempts)),
            attempt_time: second.attempts.iter().map(length_of).sum(),
        });
        readings.extend(of_seconds);
        readings
    }
}

/// The key is the endpoint and the start of the second.
type UseBySecond<'a> = BTreeMap<(&'a Endpoint, i64), SecondUse>;

/// The use of one endpoint within one second. Times are microseconds since 1970.
struct SecondUse {
    watched: Range<i64>,
    attempts: Vec<Range<i64>>,
}

fn length_of(span: &Range<i64>) -> Elapsed {
    Elapsed::from_micros((span.end - span.start) as u64)
}

fn nonempty_seconds(span: Range<i64>) -> impl Iterator<Item = Range<i64>> {
    split_at_multiples(span, SECOND).filter(|part| !part.is_empty())
}

/// Extends the watched time of the second that holds `part`, and returns that second.
fn watch_second<'s, 'a>(
    seconds: &'s mut UseBySecond<'a>,
    endpoint: &'a Endpoint,
    part: &Range<i64>,
) -> &'s mut SecondUse {
    let key = (endpoint, floor(part.start, SECOND));
    let second = seconds.entry(key).or_insert(SecondUse { watched: part.clone(), attempts: Vec::new() });
    second.watched.start = second.watched.start.min(part.start);
    second.watched.end = second.watched.end.max(part.end);
    second
}

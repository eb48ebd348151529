//! Turns attempts in flight into what this replica watched of each place, second by second.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    ledger::{
        Watch,
        minute::{SECOND, covered, floor, parts},
    },
    record::{Elapsed, Endpoint, RequestId, Usd},
};

/// A longer time between two readings means that the process was suspended, and watched nothing.
const LONGEST_WATCH: i64 = 30 * SECOND;

/// Attempts on hourly backends, as the data path reports them.
#[derive(Default)]
pub struct Attempts {
    in_flight: HashMap<(RequestId, usize), Running>,
    ended: Vec<Stretch>,
    /// The start of each request's first attempt here. It gets no share before its request has ended.
    unrecorded: HashMap<RequestId, Timestamp>,
}

struct Running {
    endpoint: Arc<Endpoint>,
    reported_until: Timestamp,
}

/// A part of an attempt's time that has not been reported before.
pub type Stretch = (Arc<Endpoint>, Range<Timestamp>);

impl Attempts {
    pub fn began(&mut self, request: RequestId, attempt: usize, endpoint: Arc<Endpoint>, at: Timestamp) {
        self.in_flight.insert((request, attempt), Running { endpoint, reported_until: at });
        self.unrecorded.entry(request).or_insert(at);
    }

    /// Without `has_room` its time is not reported, and is made up for from its record.
    pub fn ended(&mut self, request: RequestId, attempt: usize, at: Timestamp, has_room: bool) {
        if let Some(running) = self.in_flight.remove(&(request, attempt)).filter(|_| has_room) {
            self.ended.push((running.endpoint, running.reported_until..at));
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

    pub fn take_until(&mut self, now: Timestamp) -> Vec<Stretch> {
        let mut stretches = std::mem::take(&mut self.ended);
        for running in self.in_flight.values_mut().filter(|running| running.reported_until < now) {
            stretches.push((running.endpoint.clone(), std::mem::replace(&mut running.reported_until, now)..now));
        }
        stretches
    }
}

pub struct Meter {
    watched_until: Timestamp,
    /// Kept for attempts that outlast their backend's place in the configuration.
    prices: HashMap<String, Option<Usd>>,
}

impl Meter {
    pub fn new(now: Timestamp) -> Self {
        Self { watched_until: now, prices: HashMap::new() }
    }

    /// `fleet` holds every place with its hourly price, if it has one: a price may be given to it afterwards.
    pub fn read(&mut self, fleet: &[(Endpoint, Option<Usd>)], stretches: &[Stretch], now: Timestamp) -> Vec<Watch> {
        let (from, to) = (self.watched_until.as_microsecond(), now.as_microsecond());
        self.watched_until = self.watched_until.max(now);
        let watched = if to - from > LONGEST_WATCH { to..to } else { from..to };

        let mut seconds = BTreeMap::<(&Endpoint, i64), (Range<i64>, Vec<Range<i64>>)>::new();
        let mut note = |endpoint, span: Range<i64>, is_attempt: bool| {
            for part in parts(span, SECOND).filter(|part| !part.is_empty()) {
                let second = seconds.entry((endpoint, floor(part.start, SECOND)));
                let (watched, attempts) = second.or_insert((part.clone(), Vec::new()));
                *watched = watched.start.min(part.start)..watched.end.max(part.end);
                attempts.extend(is_attempt.then_some(part));
            }
        };
        for (endpoint, price) in fleet {
            self.prices.insert(endpoint.backend.clone(), *price);
            note(endpoint, watched.clone(), false);
        }
        for (endpoint, span) in stretches {
            note(endpoint, span.start.as_microsecond()..span.end.as_microsecond(), true);
        }

        let length = |span: &Range<i64>| Elapsed::from_micros((span.end - span.start) as u64);
        let watches = seconds.into_iter().map(|((endpoint, _), (watched, mut attempts))| Watch {
            endpoint: endpoint.clone(),
            hourly_price: self.prices.get(&endpoint.backend).copied().flatten(),
            from: Timestamp::from_microsecond(watched.start).unwrap_or(now),
            length: length(&watched),
            busy: Elapsed::from_micros(covered(&mut attempts)),
            attempt_time: attempts.iter().map(length).sum(),
        });
        watches.collect()
    }
}

//! What the ledger knows of a window beside its requests: hourly backends, and what is missing.

use std::{collections::BTreeMap, fmt::Display};

use anyhow::Result;
use jiff::Timestamp;

use super::{HourlyBackend, Note, Window, idle::IdleStretch, ratio, text, window::MICROS_A_DAY};
use crate::{
    ledger::{HourlyUse, Ledger, Missing},
    record::{Elapsed, Usd},
};

const MINUTE: i64 = 60_000_000;
const HOUR: i64 = 60 * MINUTE;
/// A series that reaches further back than this has steps of an hour or more.
const BY_THE_MINUTE: i64 = 2 * MICROS_A_DAY;

pub(super) struct Setting {
    pub idle: Vec<IdleStretch>,
    pub hourly_backends: Vec<HourlyBackend>,
    pub is_incomplete: bool,
    pub notes: Vec<Note>,
}

/// One backend over the window.
#[derive(Default)]
struct Hours {
    /// Summed over its instances.
    watched: Elapsed,
    /// For the latest minute, the longest that an instance was watched; and the sum of that for those before.
    covered: (Timestamp, Elapsed, Elapsed),
    attempt_time: Elapsed,
    allocated: Usd,
    pending: Usd,
    idle: Vec<IdleStretch>,
}

impl Setting {
    pub fn read(ledger: &mut Ledger, window: Window, now: Timestamp) -> Result<Self> {
        let (range, end) = (window.since..window.until, window.until.min(now));
        let mut backends = BTreeMap::<String, Hours>::new();
        ledger.hourly_use(range.clone(), now, |used| {
            backends.entry(used.endpoint.backend.clone()).or_default().add(used, end.as_microsecond() - BY_THE_MINUTE);
        })?;
        let missing = ledger.missing(range)?;
        let unstored = note_on_unstored(ledger, end)?;
        let length = Elapsed::between(window.since, end);
        Ok(Self {
            hourly_backends: backends.iter().map(|(backend, hours)| hours.finish(backend, length)).collect(),
            idle: backends.into_values().flat_map(|hours| hours.idle).collect(),
            is_incomplete: missing.dropped_requests.is_some() || missing.records_from.is_some(),
            notes: notes_on(missing).into_iter().chain(unstored).collect(),
        })
    }

    pub fn has_idle_cost(&self) -> bool {
        self.idle.iter().any(|stretch| stretch.cost > Usd::ZERO)
    }
}

impl Hours {
    /// In order of time.
    fn add(&mut self, used: HourlyUse, by_the_minute_from: i64) {
        self.watched = self.watched + used.watched;
        self.covered = match self.covered {
            (minute, latest, before) if minute == used.minute => (minute, latest.max(used.watched), before),
            (_, latest, before) => (used.minute, used.watched, before + latest),
        };
        self.attempt_time = self.attempt_time + used.attempt_time;
        self.allocated += used.allocated;
        self.pending += used.unshared;

        let minute = used.minute.as_microsecond();
        let length = if minute < by_the_minute_from { HOUR } else { MINUTE };
        let at = minute - minute.rem_euclid(length);
        match self.idle.last_mut().filter(|last| last.during.start == at) {
            Some(last) => last.cost += used.idle,
            None => {
                self.idle.push(IdleStretch { backend: used.endpoint.backend, during: at..at + length, cost: used.idle })
            }
        }
    }

    fn finish(&self, backend: &str, window: Elapsed) -> HourlyBackend {
        HourlyBackend {
            backend: backend.to_owned(),
            hours_watched: self.watched.seconds() / 3600.0,
            hours_unwatched: (window - self.covered.1 - self.covered.2).seconds() / 3600.0,
            mean_concurrency: ratio(self.attempt_time.micros(), self.watched.micros()),
            allocated_cost_usd: self.allocated,
            pending_cost_usd: self.pending,
            idle_cost_usd: self.idle.iter().map(|stretch| stretch.cost).sum(),
        }
    }
}

/// What the window lacks: the kinds `dropped`, `expired`, `gaps_expired` and `unstored`.
pub fn notes_on_missing(ledger: &mut Ledger, window: Window) -> Result<Vec<Note>> {
    let unstored = note_on_unstored(ledger, window.until.min(Timestamp::now()))?;
    Ok(notes_on(ledger.missing(window.since..window.until)?).into_iter().chain(unstored).collect())
}

fn time(at: Timestamp) -> impl Display {
    at.strftime("%Y-%m-%d %H:%M:%S UTC")
}

fn note_on_unstored(ledger: &mut Ledger, end: Timestamp) -> Result<Option<Note>> {
    Ok(ledger.stored_only_until(end)?.map(|until| {
        let message = format!(
            "This window may be incomplete: a server has stored its records only up to {}. It has crashed, or cannot \
             keep the ledger up to date. Later records may wait in its spool.",
            time(until)
        );
        Note { kind: "unstored", message }
    }))
}

fn notes_on(missing: Missing) -> Vec<Note> {
    let dropped = missing.dropped_requests.map(|count| {
        let what = match count {
            0 => "some hourly cost".to_owned(),
            _ => format!("at least {}", text::counted(count, "request")),
        };
        let message = format!(
            "This window is incomplete: the ledger dropped {what} during or around it. Counts and spend may be too low. \
             Cost per success may be too low, or too high: successes and idle cost are not lost in proportion."
        );
        ("dropped", message)
    });
    let expired = missing.records_from.map(|from| {
        ("expired", format!("This window is incomplete: retention has removed the records from before {}.", time(from)))
    });
    let gaps = missing.gaps_from.filter(|&from| Some(from) > missing.records_from).map(|from| {
        (
            "gaps_expired",
            format!("Retention has removed the single gaps from before {}. ITL still counts them.", time(from)),
        )
    });
    [dropped, expired, gaps].into_iter().flatten().map(|(kind, message)| Note { kind, message }).collect()
}

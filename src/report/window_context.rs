//! What the ledger knows about a window apart from its requests and tasks: the use of hourly backends, and which
//! records are missing.

use std::{collections::BTreeMap, fmt::Display};

use anyhow::Result;
use jiff::Timestamp;

use super::{HourlyBackend, Note, Window, idle::IdleInterval, ratio, text, window::MICROS_PER_DAY};
use crate::{
    ledger::{
        HourlyUse, Ledger, Missing, Unwatched,
        minute::{MINUTE, QUARTER_HOUR},
    },
    record::{Elapsed, Usd},
};

/// Idle cost is kept by the minute for this long before the window's end, and by the quarter hour before that. A
/// series that reaches further back has steps of at least an hour.
const BY_THE_MINUTE: i64 = 2 * MICROS_PER_DAY;

/// The inputs of a report that do not depend on its filter or grouping. Read it before the summaries, because the
/// classifier must know whether there is idle cost.
pub(super) struct WindowContext {
    pub idle: Vec<IdleInterval>,
    /// What the backends presumably cost while no replica ran. No figure includes it unless the user asks for that.
    pub unwatched: Vec<IdleInterval>,
    /// The first moment of the window at which an hourly backend had a price, in microseconds since 1970.
    pub first_hourly_at: Option<i64>,
    pub hourly_backends: Vec<HourlyBackend>,
    pub is_incomplete: bool,
    pub notes: Vec<Note>,
}

/// The running totals of one hourly backend over the window.
#[derive(Default)]
struct HourlyAggregate {
    /// The watched time, summed over the backend's instances.
    watched: Elapsed,
    unwatched: Elapsed,
    unwatched_cost: Usd,
    attempt_time: Elapsed,
    allocated: Usd,
    pending: Usd,
    idle: Vec<IdleInterval>,
}

impl WindowContext {
    pub fn read(ledger: &mut Ledger, window: Window, now: Timestamp) -> Result<Self> {
        let range = window.since..window.until;
        let end = window.until.min(now);
        let mut backends = BTreeMap::<String, HourlyAggregate>::new();
        let mut first_watched = None;
        let gaps = ledger.hourly_use_and_gaps(range.clone(), now, |used| {
            first_watched = first_watched.or(used.watched_spans.first().map(|span| span.start));
            backends.entry(used.endpoint.backend.clone()).or_default().add(used, end.as_microsecond() - BY_THE_MINUTE);
        })?;
        for gap in &gaps {
            backends.entry(gap.backend.clone()).or_default().add_gap(gap);
        }
        let missing = ledger.missing(range)?;
        let unstored = note_on_unstored(ledger, end)?;
        Ok(Self {
            hourly_backends: backends.iter().map(|(backend, hours)| hours.finish(backend)).collect(),
            idle: backends.into_values().flat_map(|hours| hours.idle).collect(),
            unwatched: gaps.iter().flat_map(Unwatched::by_quarter_hour).map(interval_of).collect(),
            first_hourly_at: gaps.iter().map(|gap| gap.during.start).chain(first_watched).min(),
            is_incomplete: missing.dropped_requests.is_some() || missing.records_from.is_some(),
            notes: notes_on(missing).into_iter().chain(unstored).collect(),
        })
    }

    /// Call this after the summaries have been read, since that may come upon unreadable rows.
    pub fn note_unreadable_rows(&mut self, ledger: &mut Ledger, window: Window) -> Result<()> {
        if let Some(note) = note_on_unreadable(ledger, window)? {
            self.is_incomplete = true;
            self.notes.push(note);
        }
        Ok(())
    }

    pub fn has_idle_cost(&self) -> bool {
        self.idle.iter().any(|interval| interval.cost > Usd::ZERO)
    }
}

impl HourlyAggregate {
    /// Minutes must be added in time order.
    fn add(&mut self, used: HourlyUse, by_the_minute_from: i64) {
        self.watched = self.watched + used.watched;
        self.attempt_time = self.attempt_time + used.attempt_time;
        self.allocated += used.allocated;
        self.pending += used.unshared;

        let minute = used.minute.as_microsecond();
        let length = if minute < by_the_minute_from { QUARTER_HOUR } else { MINUTE };
        let at = minute - minute.rem_euclid(length);
        match self.idle.last_mut().filter(|last| last.during.start == at) {
            Some(last) => last.cost += used.idle,
            None => self.idle.push(IdleInterval {
                backend: used.endpoint.backend,
                during: at..at + length,
                cost: used.idle,
            }),
        }
    }

    fn add_gap(&mut self, gap: &Unwatched) {
        self.unwatched = self.unwatched + Elapsed::from_micros(gap.during.end.abs_diff(gap.during.start));
        self.unwatched_cost += gap.cost();
    }

    fn finish(&self, backend: &str) -> HourlyBackend {
        HourlyBackend {
            backend: backend.to_owned(),
            hours_watched: self.watched.seconds() / 3600.0,
            hours_unwatched: self.unwatched.seconds() / 3600.0,
            mean_concurrency: ratio(self.attempt_time.micros(), self.watched.micros()),
            allocated_cost_usd: self.allocated,
            pending_cost_usd: self.pending,
            idle_cost_usd: self.idle.iter().map(|interval| interval.cost).sum(),
            unwatched_cost_usd: self.unwatched_cost,
            matching: None,
        }
    }
}

fn interval_of(gap: Unwatched) -> IdleInterval {
    IdleInterval { cost: gap.cost(), backend: gap.backend, during: gap.during }
}

/// Returns notes on the records that the window lacks. Their kinds are `dropped`, `expired`, `gaps_expired`,
/// `unstored` and `unreadable`.
pub fn notes_on_missing(ledger: &mut Ledger, window: Window) -> Result<Vec<Note>> {
    let unstored = note_on_unstored(ledger, window.until.min(Timestamp::now()))?;
    let unreadable = note_on_unreadable(ledger, window)?;
    Ok(notes_on(ledger.missing(window.since..window.until)?).into_iter().chain(unstored).chain(unreadable).collect())
}

fn time(at: Timestamp) -> impl Display {
    at.strftime("%Y-%m-%d %H:%M:%S UTC")
}

fn note_on_unstored(ledger: &mut Ledger, end: Timestamp) -> Result<Option<Note>> {
    let Some(until) = ledger.stored_only_until(end)? else { return Ok(None) };
    let message = format!(
        "This window may be incomplete: a server has stored its records only up to {}. It has crashed or is falling \
         behind. Later records may still be in its spool.",
        time(until)
    );
    Ok(Some(Note { kind: "unstored", message }))
}

fn note_on_unreadable(ledger: &mut Ledger, window: Window) -> Result<Option<Note>> {
    let count = ledger.unreadable_rows(window.since..window.until)?;
    if count == 0 {
        return Ok(None);
    }
    let message = format!(
        "This window is incomplete: it leaves out {} that the ledger cannot read. Counts and spend may be too low, and \
         cost per success may be wrong in either direction.",
        text::counted(count, "damaged row")
    );
    Ok(Some(Note { kind: "unreadable", message }))
}

fn notes_on(missing: Missing) -> Vec<Note> {
    let mut notes = Vec::new();
    if let Some(count) = missing.dropped_requests {
        let what = match count {
            0 => "some hourly cost".to_owned(),
            _ => format!("at least {}", text::counted(count, "request")),
        };
        let message = format!(
            "This window is incomplete: the ledger dropped {what} during or around it. Counts and spend may be too \
             low. Cost per success may be too low, or too high, because successes and idle cost are not dropped in \
             the same proportion."
        );
        notes.push(Note { kind: "dropped", message });
    }
    if let Some(from) = missing.records_from {
        let message =
            format!("This window is incomplete: retention has removed the records from before {}.", time(from));
        notes.push(Note { kind: "expired", message });
    }
    if let Some(from) = missing.gaps_from
        && Some(from) > missing.records_from
    {
        let message = format!(
            "Retention has removed the individual token gaps from before {}. ITL percentiles still include them.",
            time(from)
        );
        notes.push(Note { kind: "gaps_expired", message });
    }
    notes
}

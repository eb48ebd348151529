//! The thread that drains the inbox, prices records, updates the request metrics and cuts batches.
//!
//! It never waits for the ledger, so metrics stay current during an outage.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use tracing::warn;

use super::{
    backlog::InFlight,
    inbox::{Drained, Pending},
    meter::Meter,
    shared::Shared,
    wall_clock::ClockReading,
};
use crate::{
    background,
    ledger::{Batch, earlier},
    ports::Fleet,
    record::{Endpoint, Record, Usd},
};

/// The usual time between two batches.
const TICK: Duration = Duration::from_millis(200);

/// An idle server still cuts a batch this often, which advances its watermark and shows that it is alive.
const IDLE_TICK: Duration = Duration::from_millis(950);

/// Returns once the inbox is closed and its last contents are in the backlog.
pub fn run(shared: &Shared, fleet: &dyn Fleet, started_at: Timestamp) {
    let mut collector =
        Collector { shared, fleet, meter: Meter::new(started_at), hourly_prices: Vec::new(), listed_at: None };
    let mut last_cut = Instant::now();
    loop {
        shared.inbox.wait(Instant::now() + TICK);
        if !shared.inbox.is_empty() || shared.backlog.needs_follow_up() || last_cut.elapsed() >= IDLE_TICK {
            last_cut = Instant::now();
            let drained = shared.inbox.drain();
            let is_last = drained.is_last;
            collector.cut_batch(drained);
            if is_last {
                return;
            }
        }
        shared.backlog.spool_overdue();
    }
}

struct Collector<'a> {
    shared: &'a Shared,
    fleet: &'a dyn Fleet,
    meter: Meter,
    /// Every endpoint with its hourly price, and when they were listed.
    hourly_prices: Vec<(Endpoint, Option<Usd>)>,
    listed_at: Option<Instant>,
}

impl Collector<'_> {
    fn cut_batch(&mut self, drained: Drained) {
        let Drained { batch_number, pending, clock, busy_tasks, attempt_intervals, oldest_attempt, is_last } = drained;
        let Pending { mut records, timings, verdicts, samples, drops, dropped_minor_items, .. } = pending;

        if let Some(step) = clock.step {
            self.note_clock_step(step, clock);
        }
        self.price_and_observe(&mut records);
        self.refresh_hourly_prices();
        let mut hourly_readings = self.meter.read(&self.hourly_prices, &attempt_intervals, clock.at);
        if is_last {
            hourly_readings.extend(self.meter.flush());
        }

        let batch = Batch {
            run: self.shared.inbox.run,
            number: batch_number,
            cut_at: clock.at,
            records,
            timings,
            hourly_readings,
        };
        let in_flight = InFlight { busy_tasks: Arc::new(busy_tasks.into_iter().collect()), oldest_attempt };
        let backlog = &self.shared.backlog;
        backlog.count_minor_drops(dropped_minor_items);
        if let Some(drops) = drops {
            backlog.count_request_drops(drops);
        }
        backlog.push(batch, in_flight, verdicts, samples);
    }

    /// Each verdict cuts a batch, and listing a large fleet that often would cost more than the verdicts do.
    fn refresh_hourly_prices(&mut self) {
        if self.listed_at.is_none_or(|at| at.elapsed() >= TICK / 2) {
            let instances = self.fleet.instances().into_iter();
            self.hourly_prices = instances.map(|instance| (instance.endpoint, instance.backend.hourly_usd)).collect();
            self.listed_at = Some(Instant::now());
        }
    }

    fn note_clock_step(&mut self, step: SignedDuration, clock: ClockReading) {
        let direction = if step.is_negative() { "back" } else { "forward" };
        warn!(
            "the wall clock has stepped {direction} by {:#}, to {:.0}; new records get that time, and retention deletes \
             nothing because of it",
            step.abs(),
            clock.at
        );
        self.meter.resume_at(earlier(clock.at, clock.elapsed));
    }

    /// A panic in pricing or in a metric is caught, because it must not keep any record from the ledger.
    fn price_and_observe(&self, records: &mut [Record]) {
        if records.is_empty() {
            return;
        }
        let settings = self.shared.settings.load();
        for record in records.iter_mut() {
            background::survive(|| settings.prices.price(record));
        }
        let observer = &self.shared.observer;
        if background::survive(|| observer.ended(records)).is_none() {
            observer.dropped("pipeline", records.len() as u64);
        }
    }
}

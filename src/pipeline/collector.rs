//! The thread that prices records, tells metrics, and cuts batches. It never waits for the ledger.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    Shared,
    backlog::Snapshot,
    inbox::{Delivery, Mail},
    meter::Meter,
};
use crate::{background, ledger::Batch, ports::Fleet};

const TICK: Duration = Duration::from_millis(200);

/// With nothing to store and nobody waiting, the ledger is still written this often.
const QUIET_TICK: Duration = Duration::from_millis(950);

pub fn run(shared: &Shared, fleet: &dyn Fleet, started_at: Timestamp) {
    let (run, mut number, mut meter) = (fastrand::i64(..), 0, Meter::new(started_at));
    let mut last_cut = Instant::now();
    loop {
        shared.inbox.wait(Instant::now() + TICK);
        if !shared.inbox.is_empty() || shared.backlog.is_awaited() || last_cut.elapsed() >= QUIET_TICK {
            last_cut = Instant::now();
            let Delivery { mail, at, busy, stretches, oldest_attempt, is_last } = shared.inbox.take();
            let Mail { mut records, timings, verdicts, samples, loss, dropped_notes, .. } = mail;

            let settings = shared.settings.load();
            // A fault in pricing or in a metric must not keep any record from the ledger.
            for record in &mut records {
                background::survive(|| settings.prices.price(record));
            }
            if !records.is_empty() && background::survive(|| shared.observer.ended(&records)).is_none() {
                shared.observer.dropped("pipeline", records.len() as u64);
            }
            let endpoints =
                fleet.instances().into_iter().map(|instance| (instance.endpoint, instance.backend.hourly_usd));
            let watches = meter.read(&endpoints.collect::<Vec<_>>(), &stretches, at);

            number += 1;
            let batch = Batch { run, number, cut_at: at, records, timings, watches };
            let snapshot = Snapshot { busy: Arc::new(busy.into_iter().collect()), oldest_attempt };
            shared.backlog.lose(loss, dropped_notes);
            shared.backlog.push(batch, snapshot, verdicts, samples);
            if is_last {
                return;
            }
        }
        shared.backlog.spool_overdue();
    }
}

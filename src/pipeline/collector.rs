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
use crate::{ledger::Batch, record::Fleet};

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
            records.iter_mut().for_each(|record| settings.prices.price(record));
            if !records.is_empty() {
                shared.observer.ended(&records);
            }
            let places = fleet.instances().into_iter().map(|instance| (instance.place, instance.backend.hourly_usd));
            let watches = meter.read(&places.collect::<Vec<_>>(), &stretches, at);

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

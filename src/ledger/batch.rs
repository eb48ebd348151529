//! The data that a server hands to the ledger.

use jiff::Timestamp;

use crate::record::{Elapsed, Endpoint, Record, RequestId, Usd};

/// Everything that one server collected between two ticks.
///
/// The ledger stores a batch once however often it is offered, provided that the batches of a run are offered in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    /// Identifies one start of a server.
    pub run: i64,
    /// The position of the batch in its run, starting at 1.
    pub number: i64,
    /// Every request of this run that ended before this time is in this batch or an earlier one.
    pub cut_at: Timestamp,
    pub records: Vec<Record>,
    pub timings: Vec<Timing>,
    pub hourly_readings: Vec<HourlyReading>,
}

impl Batch {
    /// Adds this batch to `drops`. A batch with no requests still counts if it holds hourly cost.
    pub fn add_to_drops(&self, drops: &mut Option<DropWindow>) {
        for record in &self.records {
            DropWindow::add_request(drops, record.arrived_at);
        }
        for reading in self.hourly_readings.iter().filter(|reading| reading.hourly_price.is_some()) {
            let at = reading.from;
            DropWindow::merge(drops, DropWindow { id: fastrand::i64(..), first_at: at, last_at: at, requests: 0 });
        }
    }
}

/// A time to first token that a client measured and reported itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    pub request: RequestId,
    pub tenant: Option<String>,
    pub first_token: Elapsed,
}

/// The use of one endpoint as one replica measured it. A reading with any attempt lies within one second.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HourlyReading {
    pub endpoint: Endpoint,
    pub hourly_price: Option<Usd>,
    pub from: Timestamp,
    pub length: Elapsed,
    /// The time with at least one attempt in flight.
    pub busy: Elapsed,
    /// The sum of all attempts' durations.
    pub attempt_time: Elapsed,
}

/// A period in which requests or hourly readings were dropped. Storing it again with the same `id` replaces its row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DropWindow {
    pub id: i64,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
    pub requests: u64,
}

impl DropWindow {
    pub fn add_request(drops: &mut Option<Self>, arrived_at: Timestamp) {
        Self::merge(drops, Self { id: fastrand::i64(..), first_at: arrived_at, last_at: arrived_at, requests: 1 });
    }

    /// Extends `drops` to cover `more`. The id of the first window is kept.
    pub fn merge(drops: &mut Option<Self>, more: Self) {
        let drops = drops.get_or_insert(Self { requests: 0, ..more });
        drops.first_at = drops.first_at.min(more.first_at);
        drops.last_at = drops.last_at.max(more.last_at);
        drops.requests += more.requests;
    }
}

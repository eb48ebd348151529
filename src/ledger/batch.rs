//! What a server hands to the ledger.

use jiff::Timestamp;

use crate::record::{Elapsed, Endpoint, Record, RequestId, Usd};

/// A batch is stored once however often it is offered, provided that the batches of a run are offered in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    /// Identifies one start of a server.
    pub run: i64,
    /// Counts from 1 in each run.
    pub number: i64,
    /// Every request that this run saw end before then is in this batch or an earlier one.
    pub cut_at: Timestamp,
    pub records: Vec<Record>,
    pub timings: Vec<Timing>,
    pub watches: Vec<Watch>,
}

impl Batch {
    /// Even without a request it may hold hourly cost.
    pub fn note_as_lost(&self, loss: &mut Option<Loss>) {
        self.records.iter().for_each(|record| Loss::note(loss, record.arrived_at));
        for watch in self.watches.iter().filter(|watch| watch.hourly_price.is_some()) {
            Loss::merge(loss, Loss { id: fastrand::i64(..), first_at: watch.from, last_at: watch.from, requests: 0 });
        }
    }
}

/// A client's own time to its first token.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    pub request: RequestId,
    pub tenant: Option<String>,
    pub first_token: Elapsed,
}

/// What one replica saw of a place during a part of one second.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Watch {
    pub endpoint: Endpoint,
    pub hourly_price: Option<Usd>,
    pub from: Timestamp,
    pub length: Elapsed,
    /// Time with at least one attempt in flight.
    pub busy: Elapsed,
    /// The time of all attempts together.
    pub attempt_time: Elapsed,
}

/// A spell in which requests, or the use of hourly backends, were dropped. Storing it again with the same `id` replaces it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    pub id: i64,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
    pub requests: u64,
}

impl Loss {
    pub fn note(loss: &mut Option<Self>, arrived_at: Timestamp) {
        Self::merge(loss, Self { id: fastrand::i64(..), first_at: arrived_at, last_at: arrived_at, requests: 1 });
    }

    pub fn merge(loss: &mut Option<Self>, more: Self) {
        let loss = loss.get_or_insert(Self { requests: 0, ..more });
        loss.first_at = loss.first_at.min(more.first_at);
        loss.last_at = loss.last_at.max(more.last_at);
        loss.requests += more.requests;
    }
}

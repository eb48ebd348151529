//! Decides when another replica counts as dead.

use std::ops::Range;

use jiff::Timestamp;

use crate::{
    ledger::{REPLICA_TIMEOUT, earlier},
    record::Elapsed,
};

/// A longer gap between two of our transactions counts as an outage, which may have kept other replicas out too.
const OUTAGE_THRESHOLD: Elapsed = Elapsed::from_millis(3000);

/// Tracks the ledger's outages as this replica saw them. After an outage, the other replicas get the whole of
/// `REPLICA_TIMEOUT` to come back before they count as dead.
pub struct Liveness {
    last_transaction_at: Timestamp,
    /// The last outage, until `REPLICA_TIMEOUT` has passed since its end.
    outage: Option<Range<Timestamp>>,
}

impl Liveness {
    pub fn new(now: Timestamp) -> Self {
        Self { last_transaction_at: now, outage: None }
    }

    /// Notes a transaction at `now`, and returns the time after which a replica must have been seen to count as alive.
    pub fn alive_after(&mut self, now: Timestamp) -> Timestamp {
        let previous = self.last_transaction_at;
        self.last_transaction_at = now;
        if self.outage.as_ref().is_some_and(|outage| Elapsed::between(outage.end, previous) >= REPLICA_TIMEOUT) {
            self.outage = None;
        }
        if Elapsed::between(previous, now) > OUTAGE_THRESHOLD {
            let start = self.outage.as_ref().map_or(previous, |outage| outage.start);
            self.outage = Some(start..now);
        }
        let reachable_until = self.outage.as_ref().map_or(now, |outage| outage.start);
        earlier(reachable_until, REPLICA_TIMEOUT)
    }
}

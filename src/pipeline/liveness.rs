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
        // An outage that ends in the future was a step of the wall clock, which has been corrected since.
        let is_over =
            |outage: &Range<Timestamp>| outage.end > now || Elapsed::between(outage.end, previous) >= REPLICA_TIMEOUT;
        if self.outage.as_ref().is_some_and(is_over) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::tests::at;

    #[test]
    fn a_corrected_clock_does_not_keep_dead_replicas_alive() {
        let mut liveness = Liveness::new(at(20_000));
        assert_eq!(liveness.alive_after(at(3_620_000)), at(10_000));
        assert_eq!(liveness.alive_after(at(22_000)), at(12_000));
    }
}

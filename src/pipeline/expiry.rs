//! Applies retention for the writer, by a clock that a wrong wall clock cannot move forward.

use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use tracing::warn;

use crate::{
    config::Retention,
    ledger::{Ledger, RetentionClock},
    record::Elapsed,
};

/// At the start, the wall clock is worth a warning if it is this far ahead of the ledger, or this far behind. Being
/// ahead is usual, because no server may have run for a while.
const SUSPICIOUS_LEAD: Elapsed = Elapsed::from_millis(7 * 86_400_000);
const SUSPICIOUS_LAG: Elapsed = Elapsed::from_millis(60_000);

/// Owns this replica's copy of the retention clock.
pub struct Expiry {
    clock: RetentionClock,
    advanced_at: Instant,
}

impl Expiry {
    /// Call this before the server's first write, which would put the wall clock's time in the ledger.
    pub fn start(ledger: &mut Ledger) -> Result<Self> {
        let wall = Timestamp::now();
        let clock = ledger.retention_clock(wall)?;
        let known = clock.now();
        if Elapsed::between(known, wall) > SUSPICIOUS_LEAD {
            warn!(
                "the wall clock says {wall:.0}, but the ledger was last known to be at {known:.0}; in case the clock \
                 is wrong, retention counts from the earlier time until servers have run for a day"
            );
        } else if Elapsed::between(wall, known) > SUSPICIOUS_LAG {
            warn!("the wall clock says {wall:.0}, but the ledger has been at {known:.0} already; check the clock");
        }
        Ok(Self { clock, advanced_at: Instant::now() })
    }

    /// Removes some expired rows. Returns true if there are more to remove.
    pub fn step(&mut self, ledger: &mut Ledger, retention: &Retention) -> Result<bool> {
        let now = Instant::now();
        self.clock.advance(Timestamp::now(), now.duration_since(self.advanced_at).into());
        self.advanced_at = now;
        ledger.write(|ledger| {
            let has_more = ledger.expire(retention, self.clock.now())?;
            ledger.save_retention_clock(self.clock)?;
            Ok(has_more)
        })
    }
}

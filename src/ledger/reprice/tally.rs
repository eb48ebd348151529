//! What a repricing remembers about one second of one endpoint, from one transaction to the next.

use super::coverage::Coverage;
use crate::{ledger::minute::Second, record::Usd};

/// The running totals of a second whose attempts may be spread over many pages.
///
/// Call `count` for each attempt, and then `close`. Every change to the second's figures goes through `alter`.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub coverage: Coverage,
    /// True if an attempt in this second becomes hourly, so that the stored figures do not include it.
    pub gains_attempts: bool,
    /// The second as the repricing last left it, or `None` before its first visit.
    pub latest: Option<Second>,
    /// True if a server has changed the second between two visits.
    pub is_disturbed: bool,
    /// True if `close` found that a server has to recompute the shares.
    pub needs_resharing: bool,
    /// True once the audit entry includes the second's idle cost.
    pub is_audited: bool,
    is_altered: bool,
    shared_time: u64,
    allocated: Usd,
}

impl Tally {
    /// Changes the figures of `second`. Until `close`, its `allocated` is then right but for the rounding of each share,
    /// so idle cost makes sense even if the run is cut short.
    pub fn alter(&mut self, second: &mut Second, change: impl FnOnce(&mut Second)) {
        let before = *second;
        change(second);
        if *second != before {
            second.allocated = second.share(second.shared_time);
            self.is_altered = true;
        }
    }

    /// Counts `micros` of one attempt, and returns their cost.
    pub fn count(&mut self, second: &Second, micros: u64) -> Usd {
        let share = second.share(micros);
        self.shared_time += micros;
        self.allocated += share;
        share
    }

    /// Sets the exact sum of the shares. That is not known if a server has worked on the second meanwhile, for example
    /// by storing a long request behind the pages that are done.
    pub fn close(&mut self, second: &mut Second) {
        let has_counted_all = self.shared_time == second.shared_time && self.shared_time <= second.attempt_time;
        if has_counted_all && !self.is_disturbed {
            second.allocated = self.allocated;
        } else {
            self.needs_resharing = self.is_altered;
        }
    }
}

//! Works out what the metrics' counters have not counted of a task yet.
//!
//! A task stores what was counted of it, so that each change is counted once, by whichever replica sees it.

use super::{Judgement, Task, Waste, WasteCause};
use crate::record::Usd;

/// What the counters have counted of a task so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CountedTotals {
    pub judgement: Judgement,
    pub cost: Usd,
    pub waste: Waste,
    pub extra_cost: Usd,
}

/// What the counters have to add for a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterDelta {
    /// True if the task has just settled for the first time.
    pub first_settling: bool,
    /// Set if the judgement has changed: the former one, and the cost that was counted under it.
    pub revised_from: Option<(Judgement, Usd)>,
    /// The cost that was added after the task settled.
    pub late_cost: Usd,
    /// The change in waste, which is negative if a revised verdict takes waste back.
    pub waste: Waste,
    /// The change in extra cost, which is negative if a lower one was reported.
    pub extra_cost: Usd,
}

impl Task {
    /// Returns what has changed since the last call, and marks it as counted. An open task has nothing to count.
    pub fn take_counter_delta(&mut self) -> Option<CounterDelta> {
        if !self.settled {
            return None;
        }
        let judgement = self.judgement?;
        let before =
            self.counted.unwrap_or(CountedTotals { judgement, cost: self.known_cost, ..CountedTotals::default() });
        // A share of an hourly price can go down, but a counter cannot.
        let after = CountedTotals {
            judgement,
            cost: self.known_cost.max(before.cost),
            waste: self.waste(),
            extra_cost: self.extra_cost.unwrap_or_default(),
        };
        let mut delta = CounterDelta {
            first_settling: self.counted.is_none(),
            revised_from: None,
            late_cost: after.cost - before.cost,
            waste: Waste::default(),
            extra_cost: after.extra_cost - before.extra_cost,
        };
        if before.judgement != judgement {
            delta.revised_from = Some((before.judgement, before.cost));
        }
        for cause in WasteCause::ALL {
            delta.waste[cause] = after.waste[cause] - before.waste[cause];
        }
        self.counted = Some(after);
        if delta == CounterDelta::default() { None } else { Some(delta) }
    }

    /// Makes a change that the counters must not see, such as a corrected price.
    pub fn without_counter_delta(&mut self, change: impl FnOnce(&mut Self)) {
        let cost = self.known_cost;
        let waste = self.waste();
        change(self);
        let new_cost = self.known_cost;
        let new_waste = self.waste();
        if let Some(counted) = &mut self.counted {
            counted.cost += new_cost - cost;
            for cause in WasteCause::ALL {
                counted.waste[cause] += new_waste[cause] - waste[cause];
            }
        }
    }
}

//! A task remembers what counters were told of it, so that each change is told once, by whichever replica sees it.

use super::{Judgement, Task, Waste, WasteCause};
use crate::record::Usd;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counted {
    pub judgement: Judgement,
    pub cost: Usd,
    pub waste: Waste,
}

/// What counters have not been told yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct News {
    pub first_settling: bool,
    /// The former judgement, and the cost that was counted under it.
    pub revised_from: Option<(Judgement, Usd)>,
    pub late_cost: Usd,
    /// Negative where a change takes waste back.
    pub waste: Waste,
}

impl Task {
    pub fn take_news(&mut self) -> Option<News> {
        let judgement = self.judgement.filter(|_| self.settled)?;
        let before = self.counted.unwrap_or(Counted { judgement, cost: self.known_cost, waste: Waste::default() });
        // Counters cannot go down, and a share of an hourly price can.
        let now = Counted { judgement, cost: self.known_cost.max(before.cost), waste: self.waste() };
        let mut news = News {
            first_settling: self.counted.is_none(),
            revised_from: (before.judgement != judgement).then_some((before.judgement, before.cost)),
            late_cost: now.cost - before.cost,
            waste: Waste::default(),
        };
        for cause in WasteCause::ALL {
            news.waste[cause] = now.waste[cause] - before.waste[cause];
        }
        self.counted = Some(now);
        (news != News::default()).then_some(news)
    }

    /// Makes a change that counters do not follow, such as a corrected price.
    pub fn without_news(&mut self, change: impl FnOnce(&mut Self)) {
        let (cost, waste) = (self.known_cost, self.waste());
        change(self);
        let (new_cost, new_waste) = (self.known_cost, self.waste());
        if let Some(counted) = &mut self.counted {
            counted.cost += new_cost - cost;
            for cause in WasteCause::ALL {
                counted.waste[cause] += new_waste[cause] - waste[cause];
            }
        }
    }
}

//! Decides which simulated requests get a fault.

/// Fires on a given share of calls. It spreads them evenly instead of at random, so that even a short run shows that
/// share.
#[derive(Default)]
pub struct FaultInjector {
    credit: f64,
}

impl FaultInjector {
    pub fn fires(&mut self, share: f64) -> bool {
        self.credit += share;
        let is_due = self.credit >= 0.5;
        if is_due {
            self.credit -= 1.0;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_calls_show_the_share() {
        for (share, expected) in [(0.0, 0), (0.2, 2), (0.6, 6), (1.0, 10)] {
            let mut injector = FaultInjector::default();
            assert_eq!((0..10).filter(|_| injector.fires(share)).count(), expected);
        }
    }
}

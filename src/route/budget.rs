//! How many retries the recent requests allow.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tower::retry::budget::{Budget as _, TpsBudget};

use crate::config::Retry;

const WINDOW: Duration = Duration::from_secs(10);

pub struct Budget {
    balance: TpsBudget,
    /// Free attempts that failed and are not paid for yet, and when that is forgiven.
    debt: Mutex<(u32, Instant)>,
}

impl Budget {
    pub fn new(retry: &Retry) -> Self {
        let balance = TpsBudget::new(WINDOW, retry.min_per_second, retry.budget);
        Self { balance, debt: Mutex::new((0, Instant::now())) }
    }

    pub fn deposit(&self) {
        self.balance.deposit();
    }

    /// For an attempt that was free in the hope that it would work.
    pub fn owe(&self, now: Instant) {
        let (owed, until) = &mut *self.debt.lock();
        (*owed, *until) = (if now < *until { owed.saturating_add(1) } else { 1 }, now + WINDOW);
    }

    /// Pays what is owed first.
    pub fn withdraw(&self, now: Instant) -> bool {
        let (owed, until) = &mut *self.debt.lock();
        while self.balance.withdraw() {
            if *owed == 0 || now >= *until {
                return true;
            }
            *owed -= 1;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_debt_is_paid_before_any_retry_or_else_forgiven_with_the_window() {
        let now = Instant::now();
        let retries_at = |then| {
            let budget = Budget::new(&Retry { budget: 1.0, min_per_second: 0, ..Config::default().retry });
            (0..5).for_each(|_| budget.deposit());
            (0..3).for_each(|_| budget.owe(now));
            (0..10).filter(|_| budget.withdraw(then)).count()
        };
        assert_eq!([retries_at(now), retries_at(now + WINDOW)], [2, 5]);
    }
}

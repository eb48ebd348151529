//! How many retries the recent requests allow.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tower::retry::budget::{Budget as _, TpsBudget};

use crate::config::Retry;

const WINDOW: Duration = Duration::from_secs(10);

/// Every request deposits a fraction of a retry, and every retry withdraws a whole one. All workers share it.
pub struct Budget {
    balance: TpsBudget,
    debt: Mutex<Debt>,
}

/// The free attempts that failed and are not paid for yet.
struct Debt {
    attempts: u32,
    forgiven_at: Instant,
}

impl Budget {
    pub fn new(retry: &Retry) -> Self {
        let balance = TpsBudget::new(WINDOW, retry.min_per_second, retry.budget);
        Self { balance, debt: Mutex::new(Debt { attempts: 0, forgiven_at: Instant::now() }) }
    }

    pub fn deposit(&self) {
        self.balance.deposit();
    }

    /// Charges for an attempt that was free in the hope that it would work, and that has failed.
    pub fn owe(&self, now: Instant) {
        let mut debt = self.debt.lock();
        if now >= debt.forgiven_at {
            debt.attempts = 0;
        }
        debt.attempts = debt.attempts.saturating_add(1);
        debt.forgiven_at = now + WINDOW;
    }

    /// True if the balance pays for one retry, after it has paid any debt.
    pub fn withdraw(&self, now: Instant) -> bool {
        let mut debt = self.debt.lock();
        while self.balance.withdraw() {
            if debt.attempts == 0 || now >= debt.forgiven_at {
                return true;
            }
            debt.attempts -= 1;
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

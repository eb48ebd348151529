//! Keeps a fault that hits every request from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const QUIET_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub fn allows(&self, now: Instant) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|last| now - last >= QUIET_FOR);
        if is_due {
            *last = Some(now);
        }
        is_due
    }
}

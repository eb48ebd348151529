//! Notices when a worker did not get to run.
//!
//! A read has one stamp, that of its last packet. Events that piled up behind a stopped or busy worker would all
//! look fresh by it, and the worker's stall would be put down to the backend.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

const TICK: Duration = Duration::from_millis(20);
/// A timer is this late at times without anything being wrong.
const SLACK: Duration = Duration::from_millis(3);

/// A timer that ticks while its worker has requests. A tick that comes late shows that the worker could not run.
#[derive(Default)]
pub struct LagMonitor {
    /// When the next tick is due; `None` while there is nothing to relay.
    due: Cell<Option<Instant>>,
    /// The start and the end of the latest lag.
    lag: Cell<Option<(Instant, Instant)>>,
    is_wanted: Notify,
}

impl LagMonitor {
    /// Makes `run` begin to tick, if it was idle.
    pub fn start(&self) {
        if self.due.get().is_none() {
            self.is_wanted.notify_one();
        }
    }

    pub async fn run(&self, is_busy: impl Fn() -> bool) {
        loop {
            self.is_wanted.notified().await;
            self.tick(Instant::now());
            while let Some(due) = self.due.get() {
                tokio::time::sleep_until(due.into()).await;
                self.tick(Instant::now());
                if !is_busy() {
                    self.due.set(None);
                }
            }
        }
    }

    fn tick(&self, now: Instant) {
        self.lag.set(self.latest_lag(now));
        self.due.set(Some(now + TICK));
    }

    /// From when until when the worker last ran late, which may be until now.
    pub fn latest_lag(&self, now: Instant) -> Option<(Instant, Instant)> {
        match self.due.get() {
            Some(due) if now > due + SLACK => Some((due, now)),
            _ => self.lag.get(),
        }
    }

    /// Since when a read of several events, stamped `received`, may have waited for this worker.
    pub fn waiting_since(&self, received: Instant, now: Instant) -> Instant {
        let lag = self.latest_lag(now).filter(|(_, until)| received <= *until + SLACK);
        lag.map_or(received, |(from, _)| from.min(received))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_has_waited_since_the_missed_tick_whichever_is_noticed_first() {
        let monitor = LagMonitor::default();
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        monitor.tick(at(0));
        assert_eq!(monitor.waiting_since(at(21), at(22)), at(21));
        assert_eq!(monitor.waiting_since(at(690), at(700)), at(20));
        monitor.tick(at(700));
        assert_eq!(monitor.waiting_since(at(690), at(701)), at(20));
        assert_eq!(monitor.waiting_since(at(710), at(711)), at(710));
    }
}

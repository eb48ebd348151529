//! Notices when a worker did not get to run.
//!
//! A read has one stamp, that of its last packet. Events that piled up behind a stopped or busy worker would all
//! look fresh by it, and the worker's stall would be put down to the backend.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

const BEAT: Duration = Duration::from_millis(20);
/// A timer is this late at times without anything being wrong.
const SLACK: Duration = Duration::from_millis(3);

#[derive(Default)]
pub struct Pulse {
    /// `None` while there is nothing to relay.
    due: Cell<Option<Instant>>,
    lapse: Cell<Option<(Instant, Instant)>>,
    is_wanted: Notify,
}

impl Pulse {
    pub fn rouse(&self) {
        if self.due.get().is_none() {
            self.is_wanted.notify_one();
        }
    }

    pub async fn run(&self, is_busy: impl Fn() -> bool) {
        loop {
            self.is_wanted.notified().await;
            self.beat(Instant::now());
            while let Some(due) = self.due.get() {
                tokio::time::sleep_until(due.into()).await;
                self.beat(Instant::now());
                self.due.set(self.due.get().filter(|_| is_busy()));
            }
        }
    }

    fn beat(&self, now: Instant) {
        if let Some(due) = self.due.replace(Some(now + BEAT)).filter(|due| now > *due + SLACK) {
            self.lapse.set(Some((due, now)));
        }
    }

    /// From when until when the worker last ran late, which may be until now.
    pub fn latest_lapse(&self, now: Instant) -> Option<(Instant, Instant)> {
        self.due.get().filter(|due| now > *due + SLACK).map(|due| (due, now)).or(self.lapse.get())
    }

    /// Since when a read of several events, stamped `received`, may have waited for this worker.
    pub fn waiting_since(&self, received: Instant, now: Instant) -> Instant {
        let lapse = self.latest_lapse(now).filter(|(_, until)| received <= *until + SLACK);
        lapse.map_or(received, |(from, _)| from.min(received))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_has_waited_since_the_missed_beat_whichever_is_noticed_first() {
        let (pulse, start) = (Pulse::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        pulse.beat(at(0));
        assert_eq!(pulse.waiting_since(at(21), at(22)), at(21));
        assert_eq!(pulse.waiting_since(at(690), at(700)), at(20));
        pulse.beat(at(700));
        assert_eq!(pulse.waiting_since(at(690), at(701)), at(20));
        assert_eq!(pulse.waiting_since(at(710), at(711)), at(710));
    }
}

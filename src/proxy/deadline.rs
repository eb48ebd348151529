//! Deadlines that move often.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use tokio::time::{Sleep, sleep_until};

const GRACE: Duration = Duration::from_millis(5);

/// Moving the deadline later costs nothing: the timer is set again only when it goes off too early.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Option<Instant>) -> Poll<()> {
        let Some(deadline) = deadline.map(tokio::time::Instant::from_std) else { return Poll::Pending };
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if sleep.deadline() > deadline {
            sleep.as_mut().reset(deadline);
        }
        loop {
            ready!(sleep.as_mut().poll(cx));
            if sleep.deadline() == deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}

/// A limit on waiting for a backend.
///
/// A proxy that was itself held up finds the time over while the answer waits unread. So a deadline passes only after
/// a short grace from when that is first noticed, in which the sockets are looked at again.
#[derive(Default)]
pub struct Deadline {
    at: Option<Instant>,
    is_in_grace: bool,
    alarm: Alarm,
}

impl Deadline {
    pub fn set(&mut self, at: Option<Instant>) {
        (self.at, self.is_in_grace) = (at, false);
    }

    pub fn postpone(&mut self, by: Duration) {
        self.set(self.at.and_then(|at| at.checked_add(by)));
    }

    /// For when there is nothing to read.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.alarm.poll(cx, self.at));
            if self.ends_grace() {
                return Poll::Ready(());
            }
        }
    }

    /// For when there is always something to read, and it is no progress.
    pub fn has_passed(&mut self, received: Instant) -> bool {
        self.at.is_some_and(|at| received > at) && self.ends_grace()
    }

    fn ends_grace(&mut self) -> bool {
        if !self.is_in_grace {
            self.at = Some(Instant::now() + GRACE);
        }
        std::mem::replace(&mut self.is_in_grace, true)
    }
}

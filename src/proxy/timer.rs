//! Timers for deadlines that move often.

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

/// The timer for a limit on waiting for a backend.
///
/// A proxy that was itself held up finds the time over while the answer waits unread. So a deadline passes only after
/// a short grace from when that is first noticed, in which the sockets are looked at again.
#[derive(Default)]
pub struct GraceTimer {
    grace: Option<Grace>,
    alarm: Alarm,
}

#[derive(Clone, Copy)]
struct Grace {
    for_deadline: Instant,
    until: Instant,
}

impl GraceTimer {
    /// Ready once the deadline has passed. It is for when there is nothing to read.
    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Option<Instant>) -> Poll<()> {
        let Some(deadline) = deadline else { return Poll::Pending };
        loop {
            let end_of_grace = self.end_of_grace(deadline);
            ready!(self.alarm.poll(cx, Some(end_of_grace.unwrap_or(deadline))));
            if end_of_grace.is_some() {
                return Poll::Ready(());
            }
            self.begin_grace(deadline);
        }
    }

    /// True if bytes that arrived at `received` came too late. It is for when there is always something to read.
    pub fn has_passed(&mut self, deadline: Option<Instant>, received: Instant) -> bool {
        let Some(deadline) = deadline else { return false };
        if received <= deadline {
            return false;
        }
        let end_of_grace = self.end_of_grace(deadline);
        if end_of_grace.is_none() {
            self.begin_grace(deadline);
        }
        end_of_grace.is_some_and(|until| received > until)
    }

    fn end_of_grace(&self, deadline: Instant) -> Option<Instant> {
        self.grace.filter(|grace| grace.for_deadline == deadline).map(|grace| grace.until)
    }

    fn begin_grace(&mut self, for_deadline: Instant) {
        self.grace = Some(Grace { for_deadline, until: Instant::now() + GRACE });
    }
}

//! What has been queued, written and delivered of one response.

use std::{
    collections::VecDeque,
    task::Waker,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::Response;

use crate::{
    net::Link,
    record::Elapsed,
    timeline::{Delivery, Timeline},
    wire::Token,
};

/// On HTTP/2 any read may have been the window update that a chunk waited for, so a shorter wait is not the client's.
const LEAST_H2_WAIT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyEnd {
    Clean,
    /// The connection or stream is broken, after every byte that was queued.
    Broken,
}

/// A token event that is delivered once the body has been, up to `end`.
pub struct Mark {
    pub end: u64,
    pub token: Token,
    pub received: Instant,
}

/// Since when hyper has had bytes that are not delivered, and the connection's count of waits at that time.
#[derive(Clone, Copy)]
pub struct Offer {
    pub since: Instant,
    pub client_waits: u64,
}

pub struct State {
    arrival: Instant,
    pub head: Option<Box<Response<()>>>,
    pub queue: VecDeque<Bytes>,
    pub marks: VecDeque<Mark>,
    pub end: Option<BodyEnd>,
    /// Bytes of the body that have come this far: each count is at most the one before.
    pub queued: u64,
    pub taken: u64,
    pub written: u64,
    pub end_is_taken: bool,
    pub awaits_flush: bool,
    /// hyper sends the body with HTTP/1.1's chunked framing.
    pub is_chunked: bool,
    pub offer: Option<Offer>,

    pub timeline: Timeline,
    pub first_byte: Option<Elapsed>,
    pub blocked: Duration,
    blocked_until: Instant,
    pub closed_at: Option<Instant>,
    pub was_cut: bool,

    pub hyper: Option<Waker>,
    pub exchange: Waker,
    pub wakes_on_progress: bool,
}

impl State {
    pub fn new(arrival: Instant) -> Self {
        Self {
            arrival,
            head: None,
            queue: VecDeque::new(),
            marks: VecDeque::new(),
            end: None,
            queued: 0,
            taken: 0,
            written: 0,
            end_is_taken: false,
            awaits_flush: false,
            is_chunked: false,
            offer: None,
            timeline: Timeline::default(),
            first_byte: None,
            blocked: Duration::ZERO,
            blocked_until: arrival,
            closed_at: None,
            was_cut: false,
            hyper: None,
            exchange: Waker::noop().clone(),
            wakes_on_progress: false,
        }
    }

    pub fn since_arrival(&self, at: Instant) -> Elapsed {
        at.saturating_duration_since(self.arrival).into()
    }

    pub fn before_arrival(&self, at: Instant) -> Elapsed {
        self.arrival.saturating_duration_since(at).into()
    }

    pub fn wake_hyper(&mut self) {
        if let Some(hyper) = self.hyper.take() {
            hyper.wake();
        }
    }

    pub fn is_delivered(&self) -> bool {
        self.written == self.queued && !self.awaits_flush
    }

    /// Counts `length` more bytes of the body as queued, which complete `tokens`.
    pub fn note_queued(&mut self, length: usize, tokens: &[Token], received: Instant) {
        let (start, length) = (self.queued, length as u64);
        self.queued += length;
        let mark = |&token: &Token| Mark { end: start + length.min(token.end.into()), token, received };
        self.marks.extend(tokens.iter().map(mark));
    }

    /// hyper has nothing of the response that the kernel lacks, and would only put framing around more of it.
    pub fn can_bypass_hyper(&self) -> bool {
        self.is_chunked && self.first_byte.is_some() && self.is_delivered() && self.closed_at.is_none()
    }

    pub fn deliver(&mut self, token: Token, received: Instant, now: Instant) {
        let held = now.saturating_duration_since(received.max(self.blocked_until)).into();
        self.timeline.deliver(token, Delivery { at: self.since_arrival(now), held, blocked: self.blocked.into() });
    }

    pub fn flushed(&mut self, link: &Link, now: Instant) {
        self.awaits_flush = false;
        if self.closed_at.is_some() {
            return;
        }
        self.note_accepted(link, now);
        match self.end {
            Some(BodyEnd::Clean) if self.end_is_taken && self.is_delivered() => self.close(link, now),
            Some(BodyEnd::Broken) => self.wake_hyper(),
            _ => {}
        }
    }

    /// Unlike a flush, this says nothing of the head before the body has begun, or of the framing after it.
    pub fn advanced(&mut self, link: &Link, now: Instant) {
        if self.written > 0 && self.closed_at.is_none() {
            self.note_accepted(link, now);
        }
    }

    fn note_accepted(&mut self, link: &Link, now: Instant) {
        let accepted = self.written.saturating_sub(link.unsent_of_chunk());
        self.count_wait(link, now);
        self.offer = (accepted < self.taken).then(|| Offer { since: now, client_waits: link.client_waits() });
        if self.first_byte.is_none() {
            self.first_byte = Some(self.since_arrival(now));
            // The socket is gone at the end if the client hangs up first.
            link.round_trip(now);
        }

        let had_no_token = self.timeline.first_token().is_none();
        while let Some(mark) = self.marks.pop_front_if(|mark| mark.end <= accepted) {
            self.deliver(mark.token, mark.received, now);
        }
        if self.wakes_on_progress || (had_no_token && self.timeline.first_token().is_some()) {
            self.exchange.wake_by_ref();
        }
    }

    /// The first call counts.
    pub fn close(&mut self, link: &Link, now: Instant) {
        if self.closed_at.is_some() {
            return;
        }
        self.closed_at = Some(now);
        self.count_wait(link, now);
        self.queue = VecDeque::new();
        link.request_ended(now);
        self.exchange.wake_by_ref();
        self.wake_hyper();
    }

    fn count_wait(&mut self, link: &Link, now: Instant) {
        let Some(offer) = self.offer.take() else { return };
        let wait = now.saturating_duration_since(offer.since);
        let may_be_the_clients =
            link.client_waits() != offer.client_waits || (link.is_h2() && self.closed_at.is_some());
        if may_be_the_clients && (!link.is_h2() || wait >= LEAST_H2_WAIT) {
            self.blocked += wait;
            self.blocked_until = now;
        }
    }
}

//! What has been queued, written and delivered of one response.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    task::Waker,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::Response;

use super::conn::{AwaitsFlush, DownstreamConn};
use crate::{
    record::{Elapsed, Stall},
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

/// A token event that counts as delivered once the kernel has the first `end` bytes of the body.
pub struct PendingToken {
    pub end: u64,
    pub token: Token,
    pub received: Instant,
}

/// Since when hyper has had bytes that are not delivered, and the connection's count of waits at that time.
#[derive(Clone, Copy)]
pub struct Unflushed {
    pub since: Instant,
    pub client_waits: u64,
}

/// One response, as the `ResponseWriter`, hyper and the connection share it.
pub struct SharedResponse {
    pub conn: Rc<DownstreamConn>,
    pub state: RefCell<DeliveryState>,
}

impl SharedResponse {
    pub fn await_flush(self: &Rc<Self>) {
        let was_awaiting = std::mem::replace(&mut self.state.borrow_mut().awaits_flush, true);
        if !was_awaiting {
            self.conn.await_flush(self.clone());
        }
    }

    pub fn close(&self) {
        self.state.borrow_mut().close(&self.conn, Instant::now());
    }
}

impl AwaitsFlush for SharedResponse {
    fn flushed(&self, now: Instant) {
        self.state.borrow_mut().flushed(&self.conn, now);
    }

    fn advanced(&self, now: Instant) {
        self.state.borrow_mut().advanced(&self.conn, now);
    }

    fn connection_closed(&self) {
        self.close();
    }
}

/// Follows each byte of a response from the queue to the kernel, and owns the timeline of its token events.
///
/// The writer queues bytes, hyper takes and writes them, and the connection reports the flush, at which the token events
/// that they complete are timed. `close` ends all that, whoever calls it first.
pub struct DeliveryState {
    arrival: Instant,
    /// The head of the response, until hyper takes it.
    pub head: Option<Box<Response<()>>>,
    pub queue: VecDeque<Bytes>,
    pub pending_tokens: VecDeque<PendingToken>,
    pub end: Option<BodyEnd>,
    /// The bytes of the body that the writer has queued.
    pub queued: u64,
    /// Those of them that hyper has taken.
    pub taken: u64,
    /// Those of them that hyper has written to the transport.
    pub written: u64,
    pub end_is_taken: bool,
    pub awaits_flush: bool,
    /// True if hyper sends the body with HTTP/1.1's chunked framing.
    pub is_chunked: bool,
    /// True once `takeover` writes the body. All that is said of hyper here then holds for that.
    pub is_taken_over: bool,
    pub unflushed: Option<Unflushed>,

    pub timeline: Timeline,
    pub first_byte: Option<Elapsed>,
    /// How long output has waited for the client in all, and when the latest such wait ended.
    pub blocked: Duration,
    blocked_until: Instant,
    pub closed_at: Option<Instant>,
    pub was_too_slow: bool,

    /// Wakes hyper when there is more for it to take.
    pub hyper: Option<Waker>,
    /// Wakes the request's task at the first token, at the end, and on any progress if `wakes_on_progress`.
    pub handler: Waker,
    pub wakes_on_progress: bool,
}

impl DeliveryState {
    pub fn new(arrival: Instant) -> Self {
        Self {
            arrival,
            head: None,
            queue: VecDeque::new(),
            pending_tokens: VecDeque::new(),
            end: None,
            queued: 0,
            taken: 0,
            written: 0,
            end_is_taken: false,
            awaits_flush: false,
            is_chunked: false,
            is_taken_over: false,
            unflushed: None,
            timeline: Timeline::default(),
            first_byte: None,
            blocked: Duration::ZERO,
            blocked_until: arrival,
            closed_at: None,
            was_too_slow: false,
            hyper: None,
            handler: Waker::noop().clone(),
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

    /// True if output has been waiting for the client for as long as a stall lasts.
    pub fn awaits_client(&self, now: Instant) -> bool {
        self.unflushed.is_some_and(|unflushed| now >= unflushed.since + Duration::from(Stall::SHORTEST))
    }

    /// Counts `length` more bytes of the body as queued, which complete `tokens`.
    pub fn note_queued(&mut self, length: usize, tokens: &[Token], received: Instant) {
        let start = self.queued;
        let length = length as u64;
        self.queued += length;
        let pending = |&token: &Token| PendingToken { end: start + length.min(token.end.into()), token, received };
        self.pending_tokens.extend(tokens.iter().map(pending));
    }

    /// True if the writer may put a chunk on the connection itself.
    pub fn can_send_directly(&self) -> bool {
        self.is_taken_over && self.is_delivered() && self.closed_at.is_none()
    }

    /// Times a token event that the kernel accepted at `now`. The time to the first token is stamped here.
    pub fn deliver(&mut self, token: Token, received: Instant, now: Instant) {
        let held = now.saturating_duration_since(received.max(self.blocked_until)).into();
        self.timeline.deliver(token, Delivery { at: self.since_arrival(now), held, blocked: self.blocked.into() });
    }

    pub fn flushed(&mut self, conn: &DownstreamConn, now: Instant) {
        self.awaits_flush = false;
        if self.closed_at.is_some() {
            return;
        }
        self.note_accepted(conn, now);
        match self.end {
            Some(BodyEnd::Clean) if self.end_is_taken && self.is_delivered() => self.close(conn, now),
            Some(BodyEnd::Broken) => self.wake_hyper(),
            _ => {}
        }
    }

    /// Unlike a flush, this says nothing of the head before the body has begun, or of the framing after it.
    pub fn advanced(&mut self, conn: &DownstreamConn, now: Instant) {
        if self.written > 0 && self.closed_at.is_none() {
            self.note_accepted(conn, now);
        }
    }

    fn note_accepted(&mut self, conn: &DownstreamConn, now: Instant) {
        let accepted = self.written.saturating_sub(conn.unsent_of_chunk());
        self.count_wait(conn, now);
        if accepted < self.taken {
            self.unflushed = Some(Unflushed { since: now, client_waits: conn.client_waits() });
        }
        if self.first_byte.is_none() {
            self.first_byte = Some(self.since_arrival(now));
            // The socket is gone at the end if the client hangs up first.
            conn.round_trip(now);
        }

        let had_no_token = self.timeline.first_token().is_none();
        while let Some(pending) = self.pending_tokens.pop_front_if(|pending| pending.end <= accepted) {
            self.deliver(pending.token, pending.received, now);
        }
        if self.wakes_on_progress || (had_no_token && self.timeline.first_token().is_some()) {
            self.handler.wake_by_ref();
        }
    }

    /// Ends the response. Later calls do nothing.
    pub fn close(&mut self, conn: &DownstreamConn, now: Instant) {
        if self.closed_at.is_some() {
            return;
        }
        self.closed_at = Some(now);
        self.count_wait(conn, now);
        self.queue = VecDeque::new();
        conn.request_ended(now);
        self.handler.wake_by_ref();
        self.wake_hyper();
    }

    fn count_wait(&mut self, conn: &DownstreamConn, now: Instant) {
        let Some(unflushed) = self.unflushed.take() else { return };
        let wait = now.saturating_duration_since(unflushed.since);
        let may_be_the_clients =
            conn.client_waits() != unflushed.client_waits || (conn.is_h2() && self.closed_at.is_some());
        if may_be_the_clients && (!conn.is_h2() || wait >= LEAST_H2_WAIT) {
            self.blocked += wait;
            self.blocked_until = now;
        }
    }
}

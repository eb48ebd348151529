//! Sends one response to its client, and tells how its delivery went.

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::pin,
    rc::Rc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Response, StatusCode, header};

use super::{
    conn::{DownstreamConn, Sent},
    delivery::{BodyEnd, DeliveryState, SharedResponse},
    hyper_body::PendingResponse,
};
use crate::{live::InFlightRequest, record::Elapsed, timeline::Timeline, wire::Token};

/// How far the backend is read ahead of a slow client, so that its own timing stays visible.
const READ_AHEAD: u64 = 256 << 10;

/// How often within `send_timeout` the proxy checks whether a client has taken anything.
const PROGRESS_CHECKS: u32 = 8;

/// The client's connection or stream has ended before its answer did.
#[derive(Clone, Copy, Debug)]
pub struct ClientGone;

/// How the response reached the client.
pub struct Delivered {
    pub timeline: Timeline,
    pub first_byte: Option<Elapsed>,
    pub total: Elapsed,
    /// How much earlier than its stamp the request is known to have arrived.
    pub wait_before_stamp: Elapsed,
    pub client_blocked: Elapsed,
    pub client_rtt: Option<Elapsed>,
    pub undelivered_token_events: u32,
    /// True if some of the response was never sent.
    pub left_bytes_behind: bool,
    /// True if the client was dropped for reading nothing.
    pub was_too_slow: bool,
}

/// The handler's end of a response; hyper holds the other end, a `PendingResponse`.
///
/// Call `begin` with the head, `send` or `send_directly` with each piece of the body, `end`, and then `close`, which
/// waits for the delivery. Nothing but `close` and `room` ever waits. Dropping it ends the response.
pub struct ResponseWriter(Rc<SharedResponse>);

/// Lets the list of requests in flight read how far a response has come.
pub struct ResponseProgress(Rc<SharedResponse>);

impl ResponseProgress {
    pub fn add_to(&self, request: InFlightRequest, now: Instant) -> InFlightRequest {
        let state = self.0.state.borrow();
        InFlightRequest {
            age: state.since_arrival(now),
            token_events: state.timeline.events(),
            last_token: state.timeline.last_token(),
            awaits_client: state.awaits_client(now),
            ..request
        }
    }
}

impl ResponseWriter {
    pub fn new(conn: Rc<DownstreamConn>, arrival: Instant) -> (Self, PendingResponse) {
        conn.request_began();
        let shared = Rc::new(SharedResponse { conn, state: RefCell::new(DeliveryState::new(arrival)) });
        (Self(shared.clone()), PendingResponse::new(shared))
    }

    pub fn progress(&self) -> ResponseProgress {
        ResponseProgress(self.0.clone())
    }

    pub fn request_was_read(&self) {
        self.0.conn.request_was_read();
    }

    /// `takes_chunks` says that the request was HTTP/1.1, and not `HEAD`.
    pub fn begin(&self, head: Response<()>, takes_chunks: bool) {
        let mut state = self.0.state.borrow_mut();
        state.is_chunked =
            takes_chunks && head.status() == StatusCode::OK && !head.headers().contains_key(header::CONTENT_LENGTH);
        state.head = Some(Box::new(head));
        state.wake_hyper();
    }

    /// `tokens` are the events that `bytes` complete, and `received` is when they came from the backend.
    pub fn send(&self, bytes: Bytes, tokens: &[Token], received: Instant) {
        let mut state = self.0.state.borrow_mut();
        state.note_queued(bytes.len(), tokens, received);
        if !bytes.is_empty() && state.closed_at.is_none() {
            state.queue.push_back(bytes);
            state.wake_hyper();
        }
    }

    /// As `send`, but writes to the socket itself where it can, which saves waking the connection's task for each token.
    pub fn send_directly(&self, bytes: Bytes, tokens: &[Token], received: Instant) {
        let mut state = self.0.state.borrow_mut();
        let conn = &self.0.conn;
        let sent = if state.can_send_directly() { conn.send_chunk(&bytes) } else { Sent::Nothing };
        match sent {
            Sent::All(now) => {
                state.queued += bytes.len() as u64;
                state.taken = state.queued;
                state.written = state.queued;
                for &token in tokens {
                    state.deliver(token, received, now);
                }
            }
            Sent::Part(_) | Sent::Encrypted => {
                state.note_queued(bytes.len(), tokens, received);
                state.taken = state.queued;
                state.written = state.queued;
                if let Sent::Part(now) = sent {
                    state.advanced(conn, now);
                }
                drop(state);
                self.0.await_flush();
            }
            Sent::Nothing => {
                drop(state);
                self.send(bytes, tokens, received);
            }
        }
    }

    pub fn end(&self, end: BodyEnd) {
        let mut state = self.0.state.borrow_mut();
        state.end.get_or_insert(end);
        state.wake_hyper();
    }

    pub fn first_token(&self) -> Option<Elapsed> {
        self.0.state.borrow().timeline.first_token()
    }

    /// Ready once the response is over for the client, one way or another. The caller is woken at the first token too.
    pub fn poll_closed(&self, cx: &Context<'_>) -> Poll<Instant> {
        let mut state = self.0.state.borrow_mut();
        state.handler.clone_from(cx.waker());
        state.closed_at.map_or(Poll::Pending, Poll::Ready)
    }

    /// Runs `work`, and gives it up when the client leaves.
    pub async fn unless_gone<T>(&self, work: impl Future<Output = T>) -> Result<T, ClientGone> {
        let mut work = pin!(work);
        poll_fn(|cx| match self.poll_closed(cx) {
            Poll::Ready(_) => Poll::Ready(Err(ClientGone)),
            Poll::Pending => work.as_mut().poll(cx).map(Ok),
        })
        .await
    }

    /// As `unless_gone`, but work that can be finished at once is, even for a client that has left.
    pub async fn until_gone<T>(&self, work: impl Future<Output = T>) -> Result<T, ClientGone> {
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(done) => Poll::Ready(Ok(done)),
            Poll::Pending => self.poll_closed(cx).map(|_| Err(ClientGone)),
        })
        .await
    }

    /// True if the backend should not be read until the client has caught up.
    pub fn is_full(&self) -> bool {
        let state = self.0.state.borrow();
        state.closed_at.is_none() && state.queued - state.written > READ_AHEAD
    }

    /// Waits until the client has caught up, or is gone.
    pub async fn room(&self, send_timeout: Duration) {
        self.0.state.borrow_mut().wakes_on_progress = true;
        self.wait_for_client(send_timeout, || !self.is_full()).await;
        self.0.state.borrow_mut().wakes_on_progress = false;
    }

    /// Waits until all has been delivered, or never will be.
    pub async fn close(&self, send_timeout: Duration) -> Delivered {
        self.wait_for_client(send_timeout, || false).await;
        let mut state = self.0.state.borrow_mut();
        let closed_at = state.closed_at.unwrap_or_else(Instant::now);
        let timeline = std::mem::take(&mut state.timeline);
        let undelivered = state.pending_tokens.iter().filter(|pending| !pending.token.same_event);
        Delivered {
            timeline,
            first_byte: state.first_byte,
            total: state.since_arrival(closed_at),
            wait_before_stamp: self.0.conn.had_sent_all_by().map_or(Elapsed::ZERO, |at| state.before_arrival(at)),
            client_blocked: state.blocked.into(),
            client_rtt: self.0.conn.round_trip(closed_at).map(Into::into),
            undelivered_token_events: undelivered.count().try_into().unwrap_or(u32::MAX),
            left_bytes_behind: state.written < state.queued || self.0.conn.unsent_of_chunk() > 0,
            was_too_slow: state.was_too_slow,
        }
    }

    /// Drops a client that takes nothing for as long as `send_timeout`.
    async fn wait_for_client(&self, send_timeout: Duration, is_enough: impl Fn() -> bool) {
        let poll = |cx: &mut Context<'_>| if is_enough() { Poll::Ready(()) } else { self.poll_closed(cx).map(drop) };
        let progress = || (self.0.state.borrow().written, self.0.conn.unsent_of_chunk());
        let mut idle_checks = 0;
        loop {
            let before = progress();
            if tokio::time::timeout(send_timeout / PROGRESS_CHECKS, poll_fn(poll)).await.is_ok() {
                return;
            }
            idle_checks = if progress() == before { idle_checks + 1 } else { 0 };
            if idle_checks == PROGRESS_CHECKS {
                self.0.state.borrow_mut().was_too_slow = true;
                self.end(BodyEnd::Broken);
                self.0.close();
                if !self.0.conn.is_h2() {
                    self.0.conn.cut();
                }
            }
        }
    }

    /// Breaks the response off without waiting for the client.
    pub fn abandon(&self) {
        self.end(BodyEnd::Broken);
        self.0.close();
    }
}

impl Drop for ResponseWriter {
    fn drop(&mut self) {
        let mut state = self.0.state.borrow_mut();
        state.close(&self.0.conn, Instant::now());
        // The waker would keep the finished task in memory for as long as hyper keeps a chunk.
        state.handler = std::task::Waker::noop().clone();
    }
}

//! The way from an exchange to its client, and the clock of delivery.
//!
//! hyper takes a chunk long before it sends it. A chunk therefore reports when it has been written, and the
//! connection reports when the kernel has accepted what was written: only then is a token event timed.

mod hyper_side;
mod state;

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

use self::state::State;
pub use self::{
    hyper_side::{Body, PendingResponse},
    state::BodyEnd,
};
use crate::{
    net::{Link, Sent},
    record::Elapsed,
    timeline::Timeline,
    wire::Token,
};

/// How far the backend is read ahead of a slow client, so that its own timing stays visible.
const READ_AHEAD: u64 = 256 << 10;

/// How often in its patience the proxy looks whether a client has taken anything.
const LOOKS: u32 = 8;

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
    pub left_tokens_behind: bool,
    /// Some of the response was never sent.
    pub left_bytes_behind: bool,
    /// The client was dropped for taking nothing.
    pub was_cut: bool,
}

struct Shared {
    link: Rc<Link>,
    state: RefCell<State>,
}

pub struct Outlet(Rc<Shared>);

impl Outlet {
    pub fn new(link: Rc<Link>, arrival: Instant) -> (Self, PendingResponse) {
        link.request_began();
        let shared = Rc::new(Shared { link, state: RefCell::new(State::new(arrival)) });
        (Self(shared.clone()), PendingResponse::new(shared))
    }

    pub fn request_was_read(&self) {
        self.0.link.request_was_read();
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

    /// As `send`, but writes to the socket itself where it can, which saves waking hyper for each token.
    pub fn send_at_once(&self, bytes: Bytes, tokens: &[Token], received: Instant) {
        let (mut state, link) = (self.0.state.borrow_mut(), &self.0.link);
        match if state.can_bypass_hyper() { link.send_chunk(&bytes) } else { Sent::Nothing } {
            Sent::All(now) => {
                state.queued += bytes.len() as u64;
                (state.taken, state.written) = (state.queued, state.queued);
                tokens.iter().for_each(|&token| state.deliver(token, received, now));
            }
            Sent::Part(now) => {
                state.note_queued(bytes.len(), tokens, received);
                (state.taken, state.written) = (state.queued, state.queued);
                state.advanced(link, now);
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

    /// When the response was over for the client, one way or another. Wakes the caller then, and at the first token.
    pub fn poll_closed(&self, cx: &Context<'_>) -> Poll<Instant> {
        let mut state = self.0.state.borrow_mut();
        state.exchange.clone_from(cx.waker());
        state.closed_at.map_or(Poll::Pending, Poll::Ready)
    }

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

    pub fn is_full(&self) -> bool {
        let state = self.0.state.borrow();
        state.closed_at.is_none() && state.queued - state.written > READ_AHEAD
    }

    /// Waits until the client has caught up, or is gone.
    pub async fn room(&self, patience: Duration) {
        self.0.state.borrow_mut().wakes_on_progress = true;
        self.wait_for_client(patience, || !self.is_full()).await;
        self.0.state.borrow_mut().wakes_on_progress = false;
    }

    /// Waits until all has been delivered, or never will be.
    pub async fn close(&self, patience: Duration) -> Delivered {
        self.wait_for_client(patience, || false).await;
        let mut state = self.0.state.borrow_mut();
        let closed_at = state.closed_at.unwrap_or_else(Instant::now);
        Delivered {
            timeline: std::mem::take(&mut state.timeline),
            first_byte: state.first_byte,
            total: state.since_arrival(closed_at),
            wait_before_stamp: self.0.link.had_sent_all_by().map_or(Elapsed::ZERO, |at| state.before_arrival(at)),
            client_blocked: state.blocked.into(),
            client_rtt: self.0.link.round_trip(closed_at).map(Into::into),
            left_tokens_behind: !state.marks.is_empty(),
            left_bytes_behind: state.written < state.queued || self.0.link.unsent_of_chunk() > 0,
            was_cut: state.was_cut,
        }
    }

    /// Drops a client that takes nothing for as long as `patience`.
    async fn wait_for_client(&self, patience: Duration, is_enough: impl Fn() -> bool) {
        let poll = |cx: &mut Context<'_>| if is_enough() { Poll::Ready(()) } else { self.poll_closed(cx).map(drop) };
        let progress = || (self.0.state.borrow().written, self.0.link.unsent_of_chunk());
        let mut vain_looks = 0;
        loop {
            let before = progress();
            if tokio::time::timeout(patience / LOOKS, poll_fn(poll)).await.is_ok() {
                return;
            }
            vain_looks = if progress() == before { vain_looks + 1 } else { 0 };
            if vain_looks == LOOKS {
                self.0.state.borrow_mut().was_cut = true;
                self.end(BodyEnd::Broken);
                self.0.close();
                if !self.0.link.is_h2() {
                    self.0.link.cut();
                }
            }
        }
    }

    pub fn abandon(&self) {
        self.end(BodyEnd::Broken);
        self.0.close();
    }
}

impl Shared {
    fn close(&self) {
        self.state.borrow_mut().close(&self.link, Instant::now());
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        let mut state = self.0.state.borrow_mut();
        state.close(&self.0.link, Instant::now());
        // The waker would keep the finished task in memory for as long as hyper keeps a chunk.
        state.exchange = std::task::Waker::noop().clone();
    }
}

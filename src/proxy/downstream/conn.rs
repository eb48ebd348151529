//! A client's connection, as the requests on it see it.

use std::{
    cell::{Cell, OnceCell, RefCell},
    io::{Cursor, IoSlice, Write},
    pin::Pin,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use socket2::SockRef;
use tokio::{
    io::{AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::{client_io::TLS_RECORD, delivery::SharedResponse, hyper_body::Body};
use crate::net::{Socket, SocketClock, Stamp, Transport, os, send_together};

/// A round trip is asked of the kernel at most this often.
const ROUND_TRIP_LIFE: Duration = Duration::from_secs(1);

/// A response that has bytes in hyper's or TLS's buffers.
pub trait AwaitsFlush {
    /// The kernel has accepted all that was written.
    fn flushed(&self, now: Instant);

    /// The kernel has accepted what hyper has let go of, apart from `DownstreamConn::unsent_of_chunk`. More may wait behind that.
    fn advanced(&self, now: Instant);

    /// The connection will send no more.
    fn connection_closed(&self);
}

/// How much of a chunk the kernel took at once, and when.
pub enum Sent {
    All(Instant),
    /// The rest goes before anything else that is written, and with the next flush.
    Part(Instant),
    /// TLS has all of it, and gives it to the kernel with the next flush.
    Encrypted,
    Nothing,
}

/// The state of one client connection that hyper does not expose.
///
/// Three parties on one thread share it: the task that drives the connection, the `ClientIo` under hyper, and the
/// `ResponseWriter` of each request. It does not own the socket. A request calls `request_began`, `request_was_read` and
/// `request_ended` in that order, and the driving task calls `closed` last.
pub struct DownstreamConn {
    pub(super) clock: Rc<SocketClock>,
    stream: Weak<TcpStream>,
    pub(super) is_h2: Cell<bool>,
    /// It is set if the connection is encrypted.
    pub(super) tls: OnceCell<Weak<RefCell<Transport>>>,
    /// The chunked response whose head hyper has taken, until `take_over_stream` has returned it.
    pub(super) chunked_response: RefCell<Weak<SharedResponse>>,
    /// False once a request has said that it is the last.
    keeps_alive: Cell<bool>,
    /// What the kernel did not take of the last chunk that `send_chunk` wrote.
    pub(super) rest_of_chunk: RefCell<Vec<u8>>,
    /// The responses to tell when the next flush completes.
    pub(super) awaiting_flush: RefCell<Vec<Rc<dyn AwaitsFlush>>>,
    client_waits: Cell<u64>,
    /// The requests under way, of which only HTTP/2 has more than one.
    requests: Cell<usize>,
    /// True until the body of the latest request has been read.
    awaits_body: Cell<bool>,
    /// True if `poll_unnoticed_close` must run again once that body has been read.
    has_skipped_peek: Cell<bool>,
    idle_since: Cell<Instant>,
    /// When the kernel was last asked for the round-trip time, and its answer.
    round_trip: Cell<Option<(Instant, Duration)>>,
    had_sent_all_by: Cell<Option<Instant>>,
    pub(super) head_was_too_large: Cell<bool>,
    is_cut: Cell<bool>,
    /// True if hyper is waiting to read, and so will notice by itself when the client leaves.
    pub(super) is_being_read: Cell<bool>,
    is_closed: Cell<bool>,
    /// Wakes the task that drives the connection.
    task: RefCell<Option<Waker>>,
}

impl DownstreamConn {
    pub fn new(socket: &Socket) -> Rc<Self> {
        let stream = socket.stream();
        if let Some(stream) = stream.upgrade() {
            os::limit_unsent(&SockRef::from(&*stream));
        }
        Rc::new(Self {
            clock: socket.clock(),
            stream,
            is_h2: Cell::new(false),
            tls: OnceCell::new(),
            chunked_response: RefCell::default(),
            keeps_alive: Cell::new(true),
            rest_of_chunk: RefCell::default(),
            awaiting_flush: RefCell::default(),
            client_waits: Cell::new(0),
            requests: Cell::new(0),
            awaits_body: Cell::new(false),
            has_skipped_peek: Cell::new(false),
            idle_since: Cell::new(Instant::now()),
            round_trip: Cell::new(None),
            had_sent_all_by: Cell::new(None),
            head_was_too_large: Cell::new(false),
            is_cut: Cell::new(false),
            is_being_read: Cell::new(false),
            is_closed: Cell::new(false),
            task: RefCell::new(None),
        })
    }

    pub fn is_h2(&self) -> bool {
        self.is_h2.get()
    }

    /// When the request that has just been parsed began to arrive.
    pub fn arrival(&self) -> Stamp {
        self.clock.burst_began()
    }

    /// When the client's last byte arrived. It is known only of a client that has left with a request under way.
    pub fn had_sent_all_by(&self) -> Option<Instant> {
        self.had_sent_all_by.get()
    }

    /// Keeps the socket open for as long as it is held.
    pub fn stream(&self) -> Option<Rc<TcpStream>> {
        self.stream.upgrade()
    }

    pub fn requests_in_flight(&self) -> usize {
        self.requests.get()
    }

    pub fn request_began(&self) {
        self.requests.set(self.requests.get() + 1);
        self.awaits_body.set(true);
    }

    /// On HTTP/1.1, what is read from now on belongs to the next request, even before this one is answered.
    pub fn request_was_read(&self) {
        self.awaits_body.set(false);
        if self.has_skipped_peek.replace(false) {
            self.wake();
        }
        if !self.is_h2() {
            self.clock.end_burst();
        }
    }

    pub fn request_ended(&self, now: Instant) {
        self.requests.set(self.requests.get() - 1);
        self.idle_since.set(now);
        if self.is_h2() {
            // Its streams run in other tasks, so the connection would not see that its idle time has begun.
            self.wake();
        }
    }

    /// `None` while a request is under way.
    pub fn idle_since(&self) -> Option<Instant> {
        if self.requests.get() == 0 { Some(self.idle_since.get()) } else { None }
    }

    pub fn close_after_response(&self) {
        self.keeps_alive.set(false);
    }

    pub fn keeps_alive(&self) -> bool {
        self.keeps_alive.get()
    }

    /// Returns the body of a stream once hyper has flushed all that it had of it. The caller must then drop hyper's
    /// connection, and pass the body to `finish_stream`.
    pub fn take_over_stream(&self) -> Option<Body> {
        let response = self.chunked_response.borrow().upgrade()?;
        let body = Body::take_over(response)?;
        self.chunked_response.take();
        Some(body)
    }

    /// Writes one chunk of a stream that has been taken over, and of which nothing else waits to be written.
    pub fn send_chunk(&self, data: &[u8]) -> Sent {
        let mut size_line = Cursor::new([0; 18]);
        if data.is_empty() || write!(size_line, "{:X}\r\n", data.len()).is_err() {
            return Sent::Nothing;
        }
        let parts = [&size_line.get_ref()[..size_line.position() as usize], data, b"\r\n"];
        let length = parts.iter().map(|part| part.len()).sum();
        // After an error nothing counts as sent. The connection's task then meets the same error, and knows what to do.
        let sent = match self.tls.get() {
            None => self.send_plain(parts, length),
            Some(tls) if length <= TLS_RECORD => tls.upgrade().and_then(|tls| self.send_encrypted(&tls, parts)),
            Some(_) => None,
        };
        if matches!(sent, Some(Sent::Part(_) | Sent::Encrypted)) {
            self.wake();
        }
        sent.unwrap_or(Sent::Nothing)
    }

    fn send_plain(&self, parts: [&[u8]; 3], length: usize) -> Option<Sent> {
        let stream = self.stream.upgrade()?;
        let now = Instant::now();
        let sent = send_together(&SockRef::from(&*stream), &parts.map(IoSlice::new)).ok()?;
        if sent == length {
            return Some(Sent::All(now));
        }
        self.rest_of_chunk.replace(parts.concat().split_off(sent));
        Some(Sent::Part(now))
    }

    /// The parts must fit in one record, so that TLS takes all of them or none.
    fn send_encrypted(&self, tls: &RefCell<Transport>, parts: [&[u8]; 3]) -> Option<Sent> {
        let tls = &mut *tls.borrow_mut();
        let cx = &mut Context::from_waker(Waker::noop());
        let Poll::Ready(Ok(1..)) = Pin::new(&mut *tls).poll_write_vectored(cx, &parts.map(IoSlice::new)) else {
            return None;
        };
        match Pin::new(tls).poll_flush(cx) {
            Poll::Ready(Ok(())) => Some(Sent::All(self.clock.take_written_at().unwrap_or_else(Instant::now))),
            _ => Some(Sent::Encrypted),
        }
    }

    /// What the kernel has yet to take of a chunk that was sent in part.
    pub fn unsent_of_chunk(&self) -> u64 {
        self.rest_of_chunk.borrow().len() as u64
    }

    pub fn await_flush(&self, response: Rc<dyn AwaitsFlush>) {
        if self.is_closed.get() {
            return response.connection_closed();
        }
        self.awaiting_flush.borrow_mut().push(response);
    }

    /// Goes up whenever output may have waited for the client: for room in the socket or, on HTTP/2, for a window.
    pub fn client_waits(&self) -> u64 {
        self.client_waits.get()
    }

    pub fn round_trip(&self, now: Instant) -> Option<Duration> {
        if self.round_trip.get().is_none_or(|(asked, _)| now - asked > ROUND_TRIP_LIFE)
            && let Some(stream) = self.stream.upgrade()
            && let Some(round_trip) = os::round_trip(&SockRef::from(&*stream))
        {
            self.round_trip.set(Some((now, round_trip)));
        }
        self.round_trip.get().map(|(_, round_trip)| round_trip)
    }

    /// hyper wanted to refuse a head, and was kept from sending its own answer, which does not name the limit.
    pub fn head_was_too_large(&self) -> bool {
        self.head_was_too_large.get()
    }

    /// Ends the connection without waiting for the client.
    pub fn cut(&self) {
        self.is_cut.set(true);
        self.wake();
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut.get()
    }

    /// Ready if the client has left without hyper noticing. hyper stops watching for that while it holds bytes of a
    /// further request, so this is called each time that hyper has run.
    pub fn poll_unnoticed_close(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_being_read.replace(false) || self.is_h2() || self.requests.get() == 0 {
            return Poll::Pending;
        }
        // What hyper holds may be the rest of the body, without which the record has no model.
        if self.awaits_body.get() {
            self.has_skipped_peek.set(true);
            return Poll::Pending;
        }
        let Some(stream) = self.stream.upgrade() else { return Poll::Ready(()) };
        match ready!(stream.poll_peek(cx, &mut ReadBuf::new(&mut [0]))) {
            Ok(1..) => Poll::Pending,
            Ok(0) | Err(_) => {
                self.note_closing();
                Poll::Ready(())
            }
        }
    }

    /// Names the task that drives the connection.
    pub fn driven_by(&self, task: &Waker) {
        self.task.replace(Some(task.clone()));
    }

    pub fn wake(&self) {
        if let Some(task) = &*self.task.borrow() {
            task.wake_by_ref();
        }
    }

    /// No more of any response will be sent.
    pub fn closed(&self) {
        self.is_closed.set(true);
        self.task.take();
        for response in self.awaiting_flush.take() {
            response.connection_closed();
        }
    }

    /// A slow client keeps a flush from finishing for long, so what a write got out is timed before the next is tried.
    pub(super) fn note_advance(&self) {
        if let Some(now) = self.clock.take_written_at() {
            for response in self.awaiting_flush.borrow().iter() {
                response.advanced(now);
            }
        }
    }

    /// A FIN overwrites the receive timestamp of unread bytes, so their age is taken from `tcpi_last_data_recv`.
    pub(super) fn note_closing(&self) {
        let age = self.stream.upgrade().and_then(|stream| os::age_of_data(&SockRef::from(&*stream)));
        self.had_sent_all_by.set(age.and_then(|age| Instant::now().checked_sub(age)));
    }

    pub(super) fn note_client_wait(&self) {
        self.client_waits.set(self.client_waits.get() + 1);
    }
}

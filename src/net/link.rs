//! A client's connection, as the requests on it see it.

use std::{
    cell::{Cell, RefCell},
    io::{self, IoSlice},
    pin::Pin,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::{Socket, SocketClock, Stamp, Transport, os};

/// A round trip is asked of the kernel at most this often.
const ROUND_TRIP_LIFE: Duration = Duration::from_secs(1);

/// A response that has bytes in hyper's or TLS's buffers.
pub trait AwaitsFlush {
    /// The kernel has accepted all that was written.
    fn flushed(&self, now: Instant);

    /// It never will.
    fn connection_closed(&self);
}

pub struct Link {
    clock: Rc<SocketClock>,
    stream: Weak<TcpStream>,
    is_h2: Cell<bool>,
    awaiting_flush: RefCell<Vec<Rc<dyn AwaitsFlush>>>,
    client_waits: Cell<u64>,
    requests: Cell<usize>,
    idle_since: Cell<Instant>,
    round_trip: Cell<Option<(Instant, Duration)>>,
    head_was_too_large: Cell<bool>,
    is_cut: Cell<bool>,
    is_being_read: Cell<bool>,
    is_closed: Cell<bool>,
    task: RefCell<Option<Waker>>,
}

impl Link {
    pub fn new(socket: &Socket) -> Rc<Self> {
        let stream = socket.stream();
        if let Some(stream) = stream.upgrade() {
            os::limit_unsent(&SockRef::from(&*stream));
        }
        Rc::new(Self {
            clock: socket.clock(),
            stream,
            is_h2: Cell::new(false),
            awaiting_flush: RefCell::default(),
            client_waits: Cell::new(0),
            requests: Cell::new(0),
            idle_since: Cell::new(Instant::now()),
            round_trip: Cell::new(None),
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

    pub fn request_began(&self) {
        self.requests.set(self.requests.get() + 1);
    }

    /// On HTTP/1.1, what is read from now on belongs to the next request, even before this one is answered.
    pub fn request_was_read(&self) {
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
        (self.requests.get() == 0).then(|| self.idle_since.get())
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

    /// For after hyper has run: it stops watching for the client's leaving while it holds bytes of a further request.
    pub fn poll_unnoticed_close(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_being_read.replace(false) || self.is_h2() || self.requests.get() == 0 {
            return Poll::Pending;
        }
        let Some(stream) = self.stream.upgrade() else { return Poll::Ready(()) };
        match ready!(stream.poll_peek(cx, &mut ReadBuf::new(&mut [0]))) {
            Ok(1..) => Poll::Pending,
            Ok(0) | Err(_) => Poll::Ready(()),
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

    fn note_client_wait(&self) {
        self.client_waits.set(self.client_waits.get() + 1);
    }
}

/// What hyper reads and writes. It stands above TLS, so that a finished flush means that the kernel has the bytes.
pub struct ClientIo {
    transport: Transport,
    link: Rc<Link>,
}

impl ClientIo {
    pub fn new(transport: Transport, link: Rc<Link>, is_h2: bool) -> Self {
        link.is_h2.set(is_h2);
        link.clock.restart();
        Self { transport, link }
    }

    pub fn into_transport(self) -> Transport {
        self.transport
    }

    fn is_bare_refusal(&self, bytes: &[u8]) -> bool {
        self.link.requests.get() == 0
            && !self.link.is_h2()
            && bytes.starts_with(b"HTTP/1.")
            && matches!(bytes.get(8..13), Some(b" 431 " | b" 414 "))
    }
}

impl AsyncRead for ClientIo {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.transport).poll_read(cx, buffer);
        self.link.is_being_read.set(result.is_pending());
        match (self.link.is_h2(), result.is_ready()) {
            (true, true) => self.link.note_client_wait(),
            // Requests share the connection, so each belongs to the burst that brought its head.
            (true, false) => self.link.clock.end_burst(),
            (false, _) => {}
        }
        result
    }
}

impl AsyncWrite for ClientIo {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if slices.first().is_some_and(|bytes| self.is_bare_refusal(bytes)) {
            self.link.head_was_too_large.set(true);
            return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
        }
        let result = Pin::new(&mut self.transport).poll_write_vectored(cx, slices);
        if result.is_pending() {
            self.link.note_client_wait();
        } else if !self.link.is_h2() {
            // On HTTP/1.1, what is read after an answer begins the next request.
            self.link.clock.end_burst();
        }
        result
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.transport).poll_flush(cx);
        if result.is_pending() {
            self.link.note_client_wait();
        }
        ready!(result)?;
        let mut awaiting = self.link.awaiting_flush.borrow_mut();
        let written_at = self.link.clock.take_written_at();
        if !awaiting.is_empty() {
            let now = written_at.unwrap_or_else(Instant::now);
            awaiting.drain(..).for_each(|response| response.flushed(now));
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}

//! A TCP stream whose reads are stamped with their time of arrival.

use std::{
    cell::Cell,
    io::{self, IoSlice},
    net::Shutdown,
    pin::Pin,
    rc::{Rc, Weak},
    task::{Context, Poll, ready},
    time::{Duration, Instant, SystemTime},
};

use smallvec::SmallVec;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};

use super::os;
use crate::record::ArrivalClock;

/// A stamp that seems older than this means that the wall clock was set in between.
const MAX_CREDIBLE_AGE: Duration = Duration::from_mins(10);

/// Up to this size, joining an event to its framing costs less than having the kernel gather them.
const JOINED_WRITE: usize = 1024;

/// When bytes arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub at: Instant,
    pub clock: ArrivalClock,
}

impl Stamp {
    /// The kernel stamps by the wall clock, so a stamp reaches the monotonic one by its age.
    fn of_read(kernel: Option<SystemTime>, wall_now: SystemTime, now: Instant) -> Self {
        let age = kernel.and_then(|stamp| wall_now.duration_since(stamp).ok()).filter(|age| *age < MAX_CREDIBLE_AGE);
        match age.and_then(|age| now.checked_sub(age)) {
            Some(at) => Self { at, clock: ArrivalClock::Kernel },
            None => Self { at: now, clock: ArrivalClock::Read },
        }
    }
}

/// When a socket's bytes came and went, for those who reach it through TLS and hyper.
pub struct SocketClock {
    latest: Cell<Stamp>,
    burst_began: Cell<Stamp>,
    burst_is_over: Cell<bool>,
    written_at: Cell<Option<Instant>>,
}

impl SocketClock {
    pub fn latest(&self) -> Stamp {
        self.latest.get()
    }

    /// The first read of the latest burst.
    pub fn burst_began(&self) -> Stamp {
        self.burst_began.get()
    }

    pub fn is_between_bursts(&self) -> bool {
        self.burst_is_over.get()
    }

    pub fn end_burst(&self) {
        self.burst_is_over.set(true);
    }

    /// What has been read last counts as the start of a message, unless more is read before it is needed.
    pub fn restart(&self) {
        self.burst_began.set(self.latest());
        self.end_burst();
    }

    /// When the latest write was made, if there was one since this was last asked. It is timed as it begins: it does
    /// not block, and a reader that it wakes may take the core before it has returned.
    pub fn take_written_at(&self) -> Option<Instant> {
        self.written_at.take()
    }

    fn note(&self, stamp: Stamp) {
        self.latest.set(stamp);
        if self.burst_is_over.replace(false) {
            self.burst_began.set(stamp);
        }
    }
}

pub struct Socket {
    stream: Rc<TcpStream>,
    clock: Rc<SocketClock>,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        let _ = stream.set_nodelay(true);
        let now = Cell::new(Stamp { at: Instant::now(), clock: ArrivalClock::Read });
        let clock = SocketClock {
            latest: now.clone(),
            burst_began: now,
            burst_is_over: Cell::new(true),
            written_at: Cell::new(None),
        };
        Self { stream: Rc::new(stream), clock: Rc::new(clock) }
    }

    pub fn clock(&self) -> Rc<SocketClock> {
        self.clock.clone()
    }

    pub fn stream(&self) -> Weak<TcpStream> {
        Rc::downgrade(&self.stream)
    }

    /// Whether the client opens with HTTP/2's preface. Consumes nothing.
    pub async fn opens_with_h2(&self) -> io::Result<bool> {
        const PREFACE: &[u8] = b"PRI ";
        let mut start = [0; PREFACE.len()];
        loop {
            let length = self.stream.peek(&mut start).await?;
            if length == 0 || length == PREFACE.len() || !PREFACE.starts_with(&start[..length]) {
                return Ok(start == PREFACE);
            }
            // Peeked bytes keep the socket readable, so there is no event to wait for.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn poll_send(
        &self,
        cx: &mut Context<'_>,
        send: impl Fn(SockRef<'_>) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let began = Instant::now();
            match self.stream.try_io(Interest::WRITABLE, || send(SockRef::from(&*self.stream))) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ready!(self.stream.poll_write_ready(cx))?,
                result => {
                    self.clock.written_at.set(Some(began));
                    return Poll::Ready(result);
                }
            }
        }
    }
}

pub fn send_together(socket: &SockRef<'_>, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    if slices.iter().map(|slice| slice.len()).sum::<usize>() > JOINED_WRITE {
        return socket.send_vectored(slices);
    }
    let mut joined = SmallVec::<[u8; JOINED_WRITE]>::new();
    slices.iter().for_each(|slice| joined.extend_from_slice(slice));
    socket.send(&joined)
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (length, kernel) = loop {
            ready!(self.stream.poll_read_ready(cx))?;
            // SAFETY: `receive` only writes bytes, so nothing becomes uninitialised.
            let room = unsafe { buffer.unfilled_mut() };
            let mut received = None;
            let result = self.stream.try_io(Interest::READABLE, || {
                let (length, _) = *received.insert(os::receive(&SockRef::from(&*self.stream), room)?);
                // A short read has emptied the socket. Saying so saves the call that would only find that out.
                if 0 < length && length < room.len() { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            match (received, result) {
                (Some(received), _) => break received,
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => return Poll::Ready(Err(error)),
                (None, _) => {}
            }
        };
        // SAFETY: the kernel has written `length` bytes at the start of the unfilled part.
        unsafe { buffer.assume_init(length) };
        buffer.advance(length);
        if length > 0 {
            self.clock.note(Stamp::of_read(kernel, SystemTime::now(), Instant::now()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |socket| socket.send(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |socket| send_together(&socket, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&*self.stream).shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_counts_only_while_its_age_is_credible() {
        let wall = SystemTime::now();
        let now = Instant::now() + Duration::from_hours(2);
        let age = Duration::from_millis(300);
        assert_eq!(Stamp::of_read(Some(wall - age), wall, now), Stamp { at: now - age, clock: ArrivalClock::Kernel });
        for kernel in [None, Some(wall + age), Some(wall - Duration::from_hours(1))] {
            assert_eq!(Stamp::of_read(kernel, wall, now), Stamp { at: now, clock: ArrivalClock::Read });
        }
    }
}

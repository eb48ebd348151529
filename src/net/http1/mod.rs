//! The client's side of HTTP/1.1.
//!
//! hyper's client would keep 16 KiB of buffers for each stream and pass every chunk through a channel. This one reads
//! into a buffer that a thread's connections share, and gives all that one read held as one piece.

mod body;
mod head;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    future::poll_fn,
    io::{self, IoSlice},
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::Instant,
};

use bytes::Bytes;
use http::response::Parts;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use self::{body::Decoder, head::Head};
use super::{SocketClock, Transport};

const READ_SIZE: usize = 64 << 10;

thread_local! {
    static READ_BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_SIZE].into());
}

/// A request as it goes on the wire.
pub struct WireRequest {
    pub head: Vec<u8>,
    pub body: SmallVec<[Bytes; 5]>,
}

/// It has no task of its own, so dropping it closes the socket at once.
pub struct Http1 {
    transport: Transport,
    clock: Rc<SocketClock>,
    /// A request that was accepted before all of it was sent, and how much of it was.
    unsent: Option<Box<(WireRequest, usize)>>,
    /// What came with the head of the response.
    unread: Vec<u8>,
    body: Decoder,
    keeps_alive: bool,
}

impl Http1 {
    pub fn new(transport: Transport, clock: Rc<SocketClock>) -> Self {
        Self { transport, clock, unsent: None, unread: vec![], body: Decoder::of_length(0), keeps_alive: true }
    }

    /// `once_sent` runs when the socket has taken what it can of the request, while the server thinks.
    pub async fn send(&mut self, request: WireRequest, once_sent: impl FnOnce()) -> io::Result<Parts> {
        let wants_head_only = request.head.starts_with(b"HEAD ");
        let mut unsent = Some((request, 0));
        let mut once_sent = Some(once_sent);
        self.keeps_alive = true;
        poll_fn(|cx| {
            // A server may refuse a request before all of it is sent, so even after a failed write the read decides.
            if let Some((request, sent)) = &mut unsent
                && let Poll::Ready(result) = self.poll_write(cx, request, sent)
            {
                self.keeps_alive = result.is_ok();
                unsent = None;
            }
            once_sent.take().into_iter().for_each(|run| run());
            let head = ready!(self.poll_head(cx, wants_head_only))?;
            self.keeps_alive &= head.keeps_alive && unsent.is_none();
            self.unsent = unsent.take().filter(|_| head.parts.status.is_success()).map(Box::new);
            self.body = head.body;
            Poll::Ready(Ok(head.parts))
        })
        .await
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, request: &WireRequest, sent: &mut usize) -> Poll<io::Result<()>> {
        let pieces = [&request.head[..]].into_iter().chain(request.body.iter().map(|piece| &piece[..]));
        let mut slices: SmallVec<[_; 6]> = pieces.map(IoSlice::new).collect();
        let mut rest = &mut slices[..];
        IoSlice::advance_slices(&mut rest, *sent);
        while !rest.is_empty() {
            let written = ready!(Pin::new(&mut self.transport).poll_write_vectored(cx, rest))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            *sent += written;
            IoSlice::advance_slices(&mut rest, written);
        }
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_head(&mut self, cx: &mut Context<'_>, wants_head_only: bool) -> Poll<io::Result<Head>> {
        loop {
            if ready!(poll_read(&mut self.transport, cx, |bytes| {
                self.unread.extend_from_slice(bytes);
                bytes.is_empty()
            }))? {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")));
            }
            if let Some(head) = head::take(&mut self.unread, wants_head_only).map_err(io::Error::other)? {
                return Poll::Ready(Ok(head));
            }
        }
    }

    /// The next bytes of the response's body, or `None` at its end. An error comes after every byte before it.
    pub fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        if let Some(mut unsent) = self.unsent.take()
            && self.poll_write(cx, &unsent.0, &mut unsent.1).is_pending()
        {
            self.unsent = Some(unsent);
        }
        let unread = std::mem::take(&mut self.unread);
        let mut data = if unread.is_empty() { vec![] } else { self.body.decode(&unread) };
        while data.is_empty() {
            if let Some(end) = self.body.end() {
                return Poll::Ready(end.err().map(|cause| Err(io::Error::other(cause))));
            }
            data = ready!(poll_read(&mut self.transport, cx, |bytes| self.body.decode(bytes)))?;
        }
        Poll::Ready(Some(Ok(data.into())))
    }

    /// All of the body has been given.
    pub fn has_ended(&self) -> bool {
        self.body.end() == Some(Ok(()))
    }

    /// When the last of the latest data reached this machine.
    pub fn received_at(&self) -> Instant {
        self.clock.latest().at
    }

    /// The latest data was sent as several chunks, so some of it may have come earlier.
    pub fn was_several_chunks(&self) -> bool {
        self.body.latest_chunks() > 1
    }

    pub fn can_be_kept(&self) -> bool {
        self.keeps_alive && self.body.has_ended_exactly()
    }

    /// For an idle connection: the server has neither closed it nor sent anything, as far as is known.
    pub fn is_quiet(&mut self) -> bool {
        // A task that has used up its turn would get `Pending` even from a closed socket.
        let read = tokio::task::coop::unconstrained(poll_fn(|cx| poll_read(&mut self.transport, cx, |_| ())));
        pin!(read).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}

/// `take` gets no bytes at the end of the stream.
fn poll_read<T>(transport: &mut Transport, cx: &mut Context<'_>, take: impl FnOnce(&[u8]) -> T) -> Poll<io::Result<T>> {
    READ_BUFFER.with_borrow_mut(|buffer| {
        let mut buffer = ReadBuf::new(buffer);
        Poll::Ready(match ready!(Pin::new(transport).poll_read(cx, &mut buffer)) {
            // Many servers end TLS without notice. The body's framing tells whether it is whole.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(take(buffer.filled())),
        })
    })
}

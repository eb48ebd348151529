//! What hyper reads and writes.

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Instant,
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

use super::conn::DownstreamConn;
use crate::net::Transport;

/// TLS takes one record at a time: a client can read no part of one, and each is timed on its own.
pub(super) const TLS_RECORD: usize = 16 << 10;

/// The socket as hyper sees it. It owns the transport and reports reads, writes and flushes to the `DownstreamConn`. It
/// stands above TLS, so that a finished flush means that the kernel has the bytes.
#[derive(Clone)]
pub struct ClientIo {
    transport: Rc<RefCell<Transport>>,
    conn: Rc<DownstreamConn>,
    /// What was read during a stream, and belongs to the next request.
    unread: Bytes,
}

impl ClientIo {
    pub fn new(mut transport: Transport, conn: Rc<DownstreamConn>, is_h2: bool) -> Self {
        if let Transport::Tls(stream) = &mut transport
            && let TlsStream::Server(stream) = &mut **stream
        {
            stream.get_mut().1.set_buffer_limit(Some(TLS_RECORD));
        }
        conn.is_h2.set(is_h2);
        conn.clock.restart();
        let is_tls = matches!(transport, Transport::Tls(_));
        let transport = Rc::new(RefCell::new(transport));
        if is_tls {
            conn.tls.get_or_init(|| Rc::downgrade(&transport));
        }
        Self { transport, conn, unread: Bytes::new() }
    }

    /// Makes `unread` the next bytes to be read.
    pub fn put_back(&mut self, unread: Bytes) {
        self.unread = [unread, std::mem::take(&mut self.unread)].concat().into();
    }

    /// Returns `None` while there is a clone.
    pub fn into_transport(self) -> Option<Transport> {
        Rc::into_inner(self.transport).map(RefCell::into_inner)
    }

    fn poll_finish_chunk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.conn.unsent_of_chunk() > 0 {
            self.conn.note_advance();
            let mut rest = self.conn.rest_of_chunk.borrow_mut();
            let Poll::Ready(written) = Pin::new(&mut *self.transport.borrow_mut()).poll_write(cx, &rest)? else {
                self.conn.note_client_wait();
                return Poll::Pending;
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            *rest = rest.split_off(written);
        }
        Poll::Ready(Ok(()))
    }

    /// Gives the kernel all that has been taken from hyper.
    fn poll_catch_up(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_finish_chunk(cx))?;
        let result = Pin::new(&mut *self.transport.borrow_mut()).poll_flush(cx);
        if result.is_pending() {
            self.conn.note_client_wait();
        }
        result
    }

    /// True for hyper's own answer to a head that is too large, which has no body to name the limit.
    fn is_bare_refusal(&self, bytes: &[u8]) -> bool {
        self.conn.requests_in_flight() == 0
            && !self.conn.is_h2()
            && bytes.starts_with(b"HTTP/1.")
            && matches!(bytes.get(8..13), Some(b" 431 " | b" 414 "))
    }
}

impl AsyncRead for ClientIo {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        let begins_burst = self.conn.clock.is_between_bursts();
        let result = Pin::new(&mut *self.transport.borrow_mut()).poll_read(cx, buffer);
        let read = &buffer.filled()[before..];
        let is_idle = self.conn.requests_in_flight() == 0;
        self.conn.is_being_read.set(result.is_pending());
        match (self.conn.is_h2(), result.is_ready()) {
            (true, true) => self.conn.note_client_wait(),
            // Requests share the connection, so each belongs to the burst that brought its head.
            (true, false) => self.conn.clock.end_burst(),
            (false, true) if read.is_empty() && !is_idle => self.conn.note_closing(),
            // Empty lines between requests are allowed, and begin none.
            (false, true) if begins_burst && read.iter().all(|byte| b"\r\n".contains(byte)) => {
                self.conn.clock.end_burst()
            }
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
            self.conn.head_was_too_large.set(true);
            return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
        }
        // HTTP/2 flushes after every few frames by itself.
        if !self.conn.is_h2() {
            ready!(self.poll_catch_up(cx))?;
            self.conn.note_advance();
        }
        let result = Pin::new(&mut *self.transport.borrow_mut()).poll_write_vectored(cx, slices);
        if result.is_pending() {
            self.conn.note_client_wait();
        } else if !self.conn.is_h2() {
            // On HTTP/1.1, what is read after an answer begins the next request.
            self.conn.clock.end_burst();
        }
        result
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_catch_up(cx))?;
        let mut awaiting = self.conn.awaiting_flush.borrow_mut();
        let written_at = self.conn.clock.take_written_at();
        if !awaiting.is_empty() {
            let now = written_at.unwrap_or_else(Instant::now);
            for response in awaiting.drain(..) {
                response.flushed(now);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// hyper flushes its last bytes only on the way here. An HTTP/1.1 connection is then taken back, and closed in order.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.conn.is_h2() {
            Pin::new(&mut *self.transport.borrow_mut()).poll_shutdown(cx)
        } else {
            Poll::Ready(Ok(()))
        }
    }
}

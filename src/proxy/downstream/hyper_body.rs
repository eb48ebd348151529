//! The response, its body and its chunks, as hyper holds them. Dropping one too early says that the client has left.

use std::{
    io,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::Instant,
};

use bytes::{Buf, Bytes};
use http::Response;
use hyper::body::Frame;

use super::delivery::{BodyEnd, SharedResponse, Unflushed};

fn broken<T>() -> io::Result<T> {
    Err(io::ErrorKind::ConnectionAborted.into())
}

pub struct PendingResponse(Option<Body>);

impl PendingResponse {
    pub(super) fn new(shared: Rc<SharedResponse>) -> Self {
        Self(Some(Body { response: shared, is_hypers: true }))
    }
}

impl Future for PendingResponse {
    type Output = io::Result<Response<Body>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(body) = self.0.take() else { return Poll::Ready(broken()) };
        let mut state = body.response.state.borrow_mut();
        match state.head.take() {
            Some(head) => {
                if state.is_chunked {
                    body.response.conn.chunked_response.replace(Rc::downgrade(&body.response));
                }
                drop(state);
                body.response.await_flush();
                Poll::Ready(Ok(head.map(|()| body)))
            }
            None if state.closed_at.is_some() => Poll::Ready(broken()),
            None => {
                state.hyper = Some(cx.waker().clone());
                drop(state);
                self.0 = Some(body);
                Poll::Pending
            }
        }
    }
}

pub struct Body {
    response: Rc<SharedResponse>,
    is_hypers: bool,
}

impl Body {
    /// Returns a body that replaces hyper's, if hyper has sent the head and holds nothing of an unfinished stream.
    pub(super) fn take_over(response: Rc<SharedResponse>) -> Option<Self> {
        let mut state = response.state.borrow_mut();
        let is_under_way = state.first_byte.is_some() && state.end.is_none() && state.closed_at.is_none();
        if !is_under_way || !state.is_delivered() {
            return None;
        }
        state.is_taken_over = true;
        drop(state);
        Some(Self { response, is_hypers: false })
    }
}

impl hyper::body::Body for Body {
    type Data = Chunk;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Chunk>>>> {
        let mut state = self.response.state.borrow_mut();
        if let Some(bytes) = state.queue.pop_front() {
            state.taken += bytes.len() as u64;
            state.unflushed.get_or_insert_with(|| Unflushed {
                since: Instant::now(),
                client_waits: self.response.conn.client_waits(),
            });
            return Poll::Ready(Some(Ok(Frame::data(Chunk { bytes, of: self.response.clone() }))));
        }
        match state.end {
            _ if state.closed_at.is_some() => Poll::Ready(Some(broken())),
            Some(BodyEnd::Clean) => Poll::Ready(None),
            // hyper gives up what it has queued when a body fails.
            Some(BodyEnd::Broken) if state.is_delivered() => Poll::Ready(Some(broken())),
            _ => {
                state.hyper.get_or_insert_with(|| cx.waker().clone());
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        let state = self.response.state.borrow();
        state.end == Some(BodyEnd::Clean) && state.taken == state.queued && state.head.is_none()
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if self.is_hypers && self.response.state.borrow().is_taken_over {
            return;
        }
        if !hyper::body::Body::is_end_stream(self) {
            return self.response.close();
        }
        self.response.state.borrow_mut().end_is_taken = true;
        self.response.await_flush();
        if self.response.conn.is_h2() {
            // A stream that was reset just now gives the connection no reason of its own to flush.
            self.response.conn.wake();
        }
    }
}

pub struct Chunk {
    bytes: Bytes,
    of: Rc<SharedResponse>,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.of.state.borrow_mut().written += count as u64;
        self.of.await_flush();
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            self.of.close();
        }
    }
}

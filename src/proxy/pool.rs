//! HTTP/1.1 connections to backends, and those of a worker that are idle.
//!
//! A connection has no task of its own. Whoever uses it drives it, so dropping the user closes the socket at once.

use std::{
    cell::RefCell,
    collections::HashMap,
    convert::Infallible,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Request, Response};
use hyper::{
    body::{Body, Frame, Incoming, SizeHint},
    client::conn::http1,
};
use hyper_util::rt::TokioIo;
use smallvec::SmallVec;

use super::upstream::Upstream;
use crate::{
    net::{SocketClock, Transport},
    route::{Grant, InstanceId},
};

/// Engines close an idle connection after about 5 s, and a close that races a request would fail it.
const IDLE_LIFE: Duration = Duration::from_secs(4);
/// Providers keep connections far longer, and a new handshake would add to the time to the first token.
const TLS_IDLE_LIFE: Duration = Duration::from_secs(30);
/// Of a chunk and a TLS record.
const MAX_FRAMING: usize = 40;
const MAX_IDLE_PER_INSTANCE: usize = 1024;

/// A request body that is sent without being joined.
pub struct Pieces(smallvec::IntoIter<[Bytes; 5]>);

impl From<SmallVec<[Bytes; 5]>> for Pieces {
    fn from(mut pieces: SmallVec<[Bytes; 5]>) -> Self {
        pieces.retain(|piece| !piece.is_empty());
        Self(pieces.into_iter())
    }
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_slice().is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_slice().iter().map(|piece| piece.len() as u64).sum())
    }
}

pub struct Connection {
    sender: http1::SendRequest<Pieces>,
    driver: Option<http1::Connection<TokioIo<Transport>, Pieces>>,
    clock: Rc<SocketClock>,
    instance: InstanceId,
    idle_life: Duration,
}

impl Connection {
    pub async fn open(upstream: &Upstream, grant: &Grant) -> io::Result<Box<Self>> {
        let (transport, clock) = upstream.dialer.dial(grant.address).await?;
        let (sender, driver) = http1::handshake(TokioIo::new(transport)).await.map_err(io::Error::other)?;
        let idle_life = if upstream.dialer.is_tls() { TLS_IDLE_LIFE } else { IDLE_LIFE };
        Ok(Box::new(Self { sender, driver: Some(driver), clock, instance: grant.id, idle_life }))
    }

    /// `once_sent` runs when the socket has taken what it can of the request, while the backend thinks.
    pub async fn send(
        &mut self,
        request: Request<Pieces>,
        once_sent: impl FnOnce(),
    ) -> hyper::Result<Response<Incoming>> {
        let mut response = pin!(self.sender.send_request(request));
        let mut once_sent = Some(once_sent);
        poll_fn(|cx| {
            self.drive(cx);
            once_sent.take().into_iter().for_each(|run| run());
            response.as_mut().poll(cx)
        })
        .await
    }

    /// The next bytes of a response's body, or `None` at its end.
    pub fn poll_data(&mut self, cx: &mut Context<'_>, body: &mut Incoming) -> Poll<Option<hyper::Result<Bytes>>> {
        self.drive(cx);
        Pin::new(body).poll_frame(cx).map_ok(|frame| frame.into_data().unwrap_or_default())
    }

    /// When the bytes that were read last reached this machine.
    pub fn received_at(&self) -> Instant {
        self.clock.latest().at
    }

    /// Whether the latest read can have held nothing but `data` and its framing.
    pub fn was_whole_read(&self, data: &[u8]) -> bool {
        self.clock.latest_length() <= data.len() + MAX_FRAMING
    }

    /// hyper hands any error to the response or its body.
    fn drive(&mut self, cx: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
            self.driver = None;
        }
    }

    fn is_usable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

/// A connection, and until when it may be used.
type Idle = (Box<Connection>, Instant);

#[derive(Default)]
pub struct Pool(RefCell<HashMap<InstanceId, Vec<Idle>>>);

impl Pool {
    pub fn take(&self, instance: InstanceId, now: Instant) -> Option<Box<Connection>> {
        let mut pool = self.0.borrow_mut();
        let idle = pool.get_mut(&instance)?;
        std::iter::from_fn(|| idle.pop())
            .find_map(|(mut connection, until)| (now < until && connection.is_usable()).then_some(connection))
    }

    /// For a connection whose response has been read to its end.
    pub fn put(&self, mut connection: Box<Connection>, now: Instant) {
        let mut pool = self.0.borrow_mut();
        let idle = pool.entry(connection.instance).or_default();
        if idle.len() < MAX_IDLE_PER_INSTANCE && connection.is_usable() {
            let until = now + connection.idle_life;
            idle.push((connection, until));
        }
    }

    pub fn close_expired(&self, now: Instant) {
        self.0.borrow_mut().retain(|_, idle| {
            idle.retain(|(_, until)| now < *until);
            !idle.is_empty()
        });
    }

    pub fn close_all(&self) {
        self.0.borrow_mut().clear();
    }
}

//! One client's connection, from its handshake to its closing.

use std::{
    cell::RefCell,
    collections::HashMap,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::Request;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    net::{Socket, Transport},
    proxy::{
        downstream::{Body, ClientIo, DownstreamConn, PendingResponse, finish_stream},
        handler,
        local::refusal::Refusal,
        state::Worker,
        timer::Alarm,
    },
};

/// A client is given this long to stop sending and read its answer: closing on unread bytes would reset it.
pub const CLOSING_TIME: Duration = Duration::from_secs(5);
/// A connection past the limit has this long to send a request, which is then refused.
const SURPLUS_HEAD_TIME: Duration = Duration::from_secs(1);
const MAX_H2_STREAMS: u32 = 1000;
/// hyper's usual limit on its buffers, which must also hold a whole head.
const BUFFER_LIMIT: usize = 408 << 10;

/// The connections of one worker, so that it can find them at shutdown.
#[derive(Default)]
pub struct OpenConnections(RefCell<HashMap<*const DownstreamConn, Rc<DownstreamConn>>>);

/// The responses of a connection are over when this is dropped.
struct Registration<'a> {
    open: &'a OpenConnections,
    conn: &'a Rc<DownstreamConn>,
}

impl OpenConnections {
    fn register<'a>(&'a self, conn: &'a Rc<DownstreamConn>) -> Registration<'a> {
        self.0.borrow_mut().insert(Rc::as_ptr(conn), conn.clone());
        Registration { open: self, conn }
    }

    pub fn for_each(&self, action: impl Fn(&DownstreamConn)) {
        for conn in self.0.borrow().values() {
            action(conn);
        }
    }

    pub fn any(&self, holds: impl Fn(&DownstreamConn) -> bool) -> bool {
        self.0.borrow().values().any(|conn| holds(conn))
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.open.0.borrow_mut().remove(&Rc::as_ptr(self.conn));
        self.conn.closed();
    }
}

#[derive(Clone)]
struct Service {
    worker: Rc<Worker>,
    conn: Rc<DownstreamConn>,
    /// The limit on connections, where this one is past it.
    exceeded_limit: Option<usize>,
}

impl hyper::service::Service<Request<Incoming>> for Service {
    type Response = http::Response<Body>;
    type Error = io::Error;
    type Future = PendingResponse;

    fn call(&self, request: Request<Incoming>) -> PendingResponse {
        let refuse = |limit| {
            Refusal::overloaded(format!(
                "the proxy is at its limit of {limit} connections (limits.max_connections, ulimit -n)"
            ))
        };
        handler::start(&self.worker, &self.conn, request, self.exceeded_limit.map(refuse))
    }
}

#[derive(Clone)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

pub async fn serve(
    worker: Rc<Worker>,
    open_connections: &OpenConnections,
    stream: TcpStream,
    exceeded_limit: Option<usize>,
) {
    let socket = Socket::new(stream);
    let service = Service { conn: DownstreamConn::new(&socket), worker, exceeded_limit };
    let registration = open_connections.register(&service.conn);
    let limits = &service.worker.shared.settings.load_full().config.limits.clone();
    let head_timeout = if exceeded_limit.is_some() { SURPLUS_HEAD_TIME } else { limits.head_timeout };
    let mut watch = IdleWatch { service: &service, head_timeout, alarm: Alarm::default() };

    let mut opening = Box::pin(open(&service, socket));
    let opened = poll_fn(|cx| {
        service.conn.driven_by(cx.waker());
        if service.worker.is_draining() || watch.poll_cut(cx).is_ready() {
            return Poll::Ready(None);
        }
        opening.as_mut().poll(cx).map(Result::ok)
    });
    let Some(io) = opened.await else { return };
    drop(opening);

    if service.conn.is_h2() {
        let stream = service.conn.stream();
        let has_ended = Box::pin(serve_h2(io, &mut watch, limits.max_head)).await;
        service.conn.closed();
        if has_ended && let Some(stream) = stream.and_then(Rc::into_inner) {
            let _ = Box::pin(timeout(CLOSING_TIME, close_in_order(stream))).await;
        }
        return;
    }
    let Some((io, unread)) = serve_http1(io, &mut watch, limits.max_head).await else { return };
    drop(registration);
    if let Some(transport) = io.into_transport() {
        let _ = Box::pin(timeout(CLOSING_TIME, close(&service, transport, unread, limits.max_head))).await;
    }
}

/// Returns the connection and the bytes that were read but not used, or `None` if it was cut.
async fn serve_http1(mut io: ClientIo, watch: &mut IdleWatch<'_>, max_head: usize) -> Option<(ClientIo, Bytes)> {
    let service = watch.service;
    loop {
        let (returned, mut unread, stream) = Box::pin(run_hyper(io, watch, max_head)).await?;
        io = returned;
        let Some(body) = stream else { return Some((io, unread)) };
        let result = watch.unless_cut(finish_stream(&io, body, &mut unread)).await?;
        if result.is_err() || !service.conn.keeps_alive() || service.worker.is_draining() {
            return Some((io, unread));
        }
        io.put_back(unread);
    }
}

/// Lets hyper serve requests until the connection ends, or until a stream can be taken over. In that case it also
/// returns the stream's body.
async fn run_hyper(
    io: ClientIo,
    watch: &mut IdleWatch<'_>,
    max_head: usize,
) -> Option<(ClientIo, Bytes, Option<Body>)> {
    let service = watch.service;
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        // Delivery is timed as hyper lets go of a chunk, which it would do too early if it copied chunks into a buffer.
        .writev(true)
        .max_header_size(max_head)
        .max_buf_size(BUFFER_LIMIT.max(max_head))
        .keep_alive(service.exceeded_limit.is_none())
        .serve_connection(TokioIo::new(io), service.clone());
    let stream = watch.unless_cut(poll_fn(|cx| {
        if service.worker.is_draining() {
            Pin::new(&mut connection).graceful_shutdown();
        }
        if Pin::new(&mut connection).poll(cx).is_ready() {
            return Poll::Ready(None);
        }
        service.conn.take_over_stream().map_or(Poll::Pending, |body| Poll::Ready(Some(body)))
    }));
    let stream = stream.await?;
    let parts = connection.into_parts();
    // A slice would keep all of hyper's buffer.
    Some((parts.io.into_inner(), Bytes::copy_from_slice(&parts.read_buf), stream))
}

/// Does the TLS handshake, if any, and learns the protocol.
async fn open(service: &Service, socket: Socket) -> io::Result<ClientIo> {
    let (is_h2, transport) = match service.worker.shared.settings.load_full().tls.clone() {
        Some(acceptor) => {
            let stream = acceptor.accept(socket).await?;
            (stream.get_ref().1.alpn_protocol() == Some(b"h2"), Transport::Tls(Box::new(stream.into())))
        }
        None => (socket.opens_with_h2().await?, Transport::Plain(socket)),
    };
    Ok(ClientIo::new(transport, service.conn.clone(), is_h2))
}

/// False if the connection was cut.
async fn serve_h2(io: ClientIo, watch: &mut IdleWatch<'_>, max_head: usize) -> bool {
    let service = watch.service;
    let mut connection = pin!(
        http2::Builder::new(OnThisThread)
            .max_concurrent_streams(MAX_H2_STREAMS)
            .max_header_list_size(max_head.saturating_mul(4).try_into().unwrap_or(u32::MAX))
            .serve_connection(TokioIo::new(io), service.clone())
    );
    let mut is_closing = false;
    let serving = poll_fn(|cx| {
        let wants_closing = service.worker.is_draining() || service.exceeded_limit.is_some();
        if wants_closing && !is_closing {
            is_closing = true;
            connection.as_mut().graceful_shutdown();
        }
        connection.as_mut().poll(cx)
    });
    watch.unless_cut(serving).await.is_some()
}

/// Notices when a connection should be dropped without an orderly close: it was cut, the client has left, or it has been
/// idle for too long.
struct IdleWatch<'a> {
    service: &'a Service,
    head_timeout: Duration,
    alarm: Alarm,
}

impl IdleWatch<'_> {
    async fn unless_cut<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(done) => Poll::Ready(Some(done)),
            Poll::Pending => self.poll_cut(cx).map(|()| None),
        })
        .await
    }

    /// Bytes that trickle in do not count: only a whole head ends the wait.
    fn poll_cut(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let conn = &self.service.conn;
        if conn.is_cut() || conn.poll_unnoticed_close(cx).is_ready() {
            return Poll::Ready(());
        }
        self.alarm.poll(cx, conn.idle_since().and_then(|since| since.checked_add(self.head_timeout)))
    }
}

async fn close(service: &Service, mut transport: Transport, unread: Bytes, max_head: usize) -> io::Result<()> {
    if service.conn.head_was_too_large() {
        transport.write_all(&handler::refuse_large_head(&service.worker, &service.conn, &unread, max_head)).await?;
    }
    drop(unread);
    close_in_order(transport).await
}

async fn close_in_order(mut transport: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    transport.shutdown().await?;
    let mut ignored = Vec::with_capacity(16 << 10);
    while transport.read_buf(&mut ignored).await? > 0 {
        ignored.clear();
    }
    Ok(())
}

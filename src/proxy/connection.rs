//! One client's connection, from its handshake to its closing.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use http::{HeaderValue, Method, Request, header};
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

use super::{
    deadline::Alarm,
    exchange,
    outlet::{Body, PendingResponse},
    recording::Recording,
    refusal::Refusal,
    target::Target,
    worker::Worker,
};
use crate::{
    net::{ClientIo, Link, Socket, Transport},
    record::Outcome,
};

/// A client is given this long to stop sending and read its answer: closing on unread bytes would reset it.
pub const CLOSING_TIME: Duration = Duration::from_secs(5);
/// A connection past the limit has this long to ask, and be told so.
const SURPLUS_HEAD_TIME: Duration = Duration::from_secs(1);
const MAX_H2_STREAMS: u32 = 1000;
/// hyper's usual limit on its buffers, which must also hold a whole head.
const BUFFER_LIMIT: usize = 408 << 10;

#[derive(Clone)]
struct Service {
    worker: Rc<Worker>,
    link: Rc<Link>,
    /// The limit on connections, where this one is past it.
    surplus_of: Option<usize>,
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
        exchange::start(&self.worker, &self.link, request, self.surplus_of.map(refuse))
    }
}

#[derive(Clone)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

pub async fn serve(worker: Rc<Worker>, stream: TcpStream, surplus_of: Option<usize>) {
    let socket = Socket::new(stream);
    let service = Service { link: Link::new(&socket), worker, surplus_of };
    let registration = service.worker.register(&service.link);
    let limits = &service.worker.shared.settings.load_full().config.limits.clone();
    let head_timeout = if surplus_of.is_some() { SURPLUS_HEAD_TIME } else { limits.head_timeout };
    let mut watch = Watch { service: &service, head_timeout, alarm: Alarm::default() };

    let mut opening = Box::pin(open(&service, socket));
    let opened = poll_fn(|cx| {
        service.link.driven_by(cx.waker());
        if service.worker.is_draining() || watch.poll_cut(cx).is_ready() {
            return Poll::Ready(None);
        }
        opening.as_mut().poll(cx).map(Result::ok)
    });
    let Some(io) = opened.await else { return };
    drop(opening);

    if service.link.is_h2() {
        let stream = service.link.stream();
        let has_ended = Box::pin(serve_h2(io, &mut watch, limits.max_head)).await;
        service.link.closed();
        if let Some(stream) = stream.and_then(Rc::into_inner).filter(|_| has_ended) {
            let _ = Box::pin(timeout(CLOSING_TIME, close_in_order(stream))).await;
        }
        return;
    }
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(limits.max_head)
        .max_buf_size(BUFFER_LIMIT.max(limits.max_head))
        .keep_alive(surplus_of.is_none())
        .serve_connection(TokioIo::new(io), service.clone());
    let has_ended = poll_fn(|cx| {
        if service.worker.is_draining() {
            Pin::new(&mut connection).graceful_shutdown();
        }
        match Pin::new(&mut connection).poll(cx) {
            Poll::Ready(_) => Poll::Ready(true),
            Poll::Pending => watch.poll_cut(cx).map(|()| false),
        }
    });
    if has_ended.await {
        let parts = connection.into_parts();
        drop(registration);
        let closing = close(&service, parts.io.into_inner().into_transport(), parts.read_buf, limits.max_head);
        let _ = Box::pin(timeout(CLOSING_TIME, closing)).await;
    }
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
    Ok(ClientIo::new(transport, service.link.clone(), is_h2))
}

/// False if the connection was cut.
async fn serve_h2(io: ClientIo, watch: &mut Watch<'_>, max_head: usize) -> bool {
    let service = watch.service;
    let mut connection = pin!(
        http2::Builder::new(OnThisThread)
            .max_concurrent_streams(MAX_H2_STREAMS)
            .max_header_list_size(max_head.saturating_mul(4).try_into().unwrap_or(u32::MAX))
            .serve_connection(TokioIo::new(io), service.clone())
    );
    let mut is_closing = false;
    poll_fn(|cx| {
        let wants_closing = service.worker.is_draining() || service.surplus_of.is_some();
        if wants_closing && !std::mem::replace(&mut is_closing, true) {
            connection.as_mut().graceful_shutdown();
        }
        if connection.as_mut().poll(cx).is_ready() { Poll::Ready(true) } else { watch.poll_cut(cx).map(|()| false) }
    })
    .await
}

/// Decides when a connection is dropped without further ado.
struct Watch<'a> {
    service: &'a Service,
    head_timeout: Duration,
    alarm: Alarm,
}

impl Watch<'_> {
    /// Bytes that trickle in do not count: only a whole head ends the wait.
    fn poll_cut(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let link = &self.service.link;
        if link.is_cut() || link.poll_unnoticed_close(cx).is_ready() {
            return Poll::Ready(());
        }
        self.alarm.poll(cx, link.idle_since().and_then(|since| since.checked_add(self.head_timeout)))
    }
}

async fn close(service: &Service, mut transport: Transport, unread: bytes::Bytes, max_head: usize) -> io::Result<()> {
    if service.link.head_was_too_large() {
        transport.write_all(&refuse_head(service, &unread, max_head)).await?;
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

/// Records a request whose head hyper would not parse, as far as its first line tells, and writes out its refusal.
fn refuse_head(service: &Service, head: &[u8], max_head: usize) -> Vec<u8> {
    let path = head.strip_prefix(b"POST ").and_then(|rest| rest.split(|byte| b" ?".contains(byte)).next());
    let api = path.and_then(|path| Target::of(&Method::POST, str::from_utf8(path).ok()?).ok()?.api());
    let (mut response, body) = Refusal::head_too_large(max_head).response(api).into_parts();
    response.headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    if let Some(api) = api {
        let config = &service.worker.shared.settings.load().config;
        let mut recording =
            Recording::begin(service.worker.clone(), api, service.link.arrival(), &Default::default(), config);
        (recording.record.outcome, recording.record.status) = (Outcome::Refused, Some(response.status.as_u16()));
        recording.record.first_byte = Some(recording.since_arrival(Instant::now()));
        exchange::add_ids(&mut response.headers, &recording.record);
    }
    let mut wire = format!("HTTP/1.1 {}\r\n", response.status).into_bytes();
    for (name, value) in &response.headers {
        wire.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    [&wire[..], b"\r\n", &body].concat()
}

//! Drives one request from its head to its record. It does I/O only, and leaves every decision to `route`.
//!
//! `admit` reads the request, and `limits` holds it to its tenant's limits and its budgets.
//! `forward` asks a `RetryState` where each attempt goes, `attempt` sends it, and `relay` passes
//! the response on as a `ResponsePolicy` says. Each request runs as a task of its own, so it ends in good order even when
//! hyper drops the response.

mod admit;
mod attempt;
mod context;
mod failure;
mod forward;
mod limits;
mod relay;
mod routing;

use std::{rc::Rc, time::Instant};

use http::{HeaderMap, HeaderValue, Method, Request, header};
use hyper::body::Incoming;
use tracing::Instrument;

use self::{admit::Arrived, context::RequestContext};
use super::{
    downstream::{DownstreamConn, PendingResponse},
    headers,
    local::refusal::Refusal,
    recorder::Recorder,
    request::Target,
    state::Worker,
};

/// Starts the task of a request that has just been parsed. `refusal` is one that holds for its whole connection.
pub fn start(
    worker: &Rc<Worker>,
    conn: &Rc<DownstreamConn>,
    request: Request<Incoming>,
    mut refusal: Option<Refusal>,
) -> PendingResponse {
    let mut stream_permit = None;
    if conn.is_h2() && conn.requests_in_flight() > 0 && refusal.is_none() {
        stream_permit = worker.shared.descriptors.take_further_stream();
        if stream_permit.is_none() {
            refusal = Some(Refusal::out_of_descriptors());
        }
    }
    if headers::has_connection_option(request.headers(), "close") {
        conn.close_after_response();
    }
    let busy = worker.begin_request();
    let arrival = conn.arrival();
    let target = Target::of(request.method(), request.uri().path(), request.headers());
    let error_dialect = Target::error_dialect(&target, request.uri().path());
    let (mut context, response) =
        RequestContext::new(worker.clone(), conn.clone(), &request, error_dialect, arrival.at);
    // The span puts the request's id on each line of the debug log. At other levels it is not made.
    let span = tracing::debug_span!("request", id = tracing::field::Empty);
    if let Some(dialect) = target.as_ref().ok().and_then(Target::recorded_dialect) {
        span.in_scope(|| context.begin_record(dialect, arrival, request.uri(), request.headers()));
    }
    let arrived = Box::new(Arrived { request, arrival, target, refusal });
    let task = async move {
        // The first and the last step are boxed, so that a stream does not keep their memory.
        let result = match Box::pin(admit::admit(&mut context, arrived)).await {
            Ok(Some(mut request)) => forward::forward(&mut context, &mut request).await,
            Ok(None) => Ok(()),
            Err(abort) => Err(abort),
        };
        Box::pin(context.finish(result)).await;
        drop(stream_permit);
        drop(busy);
    };
    tokio::task::spawn_local(task.instrument(span));
    response
}

/// Records a request whose head hyper would not parse, as far as its first line tells, and gives its refusal as bytes.
pub fn refuse_large_head(worker: &Rc<Worker>, conn: &DownstreamConn, head: &[u8], max_head: usize) -> Vec<u8> {
    let path = head.strip_prefix(b"POST ").and_then(|rest| rest.split(|byte| b" ?".contains(byte)).next());
    let path = path.and_then(|path| str::from_utf8(path).ok()).unwrap_or_default();
    let target = Target::of(&Method::POST, path, &HeaderMap::new());
    let error_dialect = Target::error_dialect(&target, path);
    let (mut response, body) = Refusal::head_too_large(max_head).response(error_dialect).into_parts();
    response.headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    if let Some(dialect) = target.as_ref().ok().and_then(Target::recorded_dialect) {
        let config = &worker.shared.settings.load().config;
        let mut recorder = Recorder::begin(worker.clone(), dialect, conn.arrival(), path, &HeaderMap::new(), config);
        recorder.head_sent(response.status, &mut response.headers);
        recorder.refused_unparsed(Instant::now());
    }
    let mut wire = format!("HTTP/1.1 {}\r\n", response.status).into_bytes();
    for (name, value) in &response.headers {
        wire.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    [&wire[..], b"\r\n", &body].concat()
}

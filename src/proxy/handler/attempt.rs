//! Sends a request to one backend, and hands the response to a `Relay`.

use std::{future::poll_fn, io, pin::pin, task::Poll, time::Instant};

use http::response;

use super::{
    context::RequestContext,
    failure::{Failure, Reply, late_first_token},
    relay::{AttemptTarget, Relay},
};
use crate::{
    descriptors, live,
    net::{DialError, Http1, cause_of_failed_exchange},
    proxy::{
        downstream::ResponseWriter, local::refusal::Refusal, recorder::Answer, request::BufferedRequest,
        timer::GraceTimer,
    },
    record::{Endpoint, ErrorCause, ErrorDetail, Outcome},
    route::{FailureCause, Health},
};

/// Why there is no response.
enum AttemptError {
    ClientGone,
    Late,
    Connect(DialError),
    Exchange(io::Error),
    BodyReleased,
}

/// `None` once the response has gone to the client, or the client has gone.
pub async fn run(
    context: &mut RequestContext,
    request: &mut BufferedRequest,
    target: &AttemptTarget<'_>,
    now: Instant,
) -> Option<Box<Failure>> {
    let grant = &target.lease.grant;
    if tracing::enabled!(tracing::Level::DEBUG) {
        let Endpoint { backend, instance } = grant.endpoint();
        tracing::debug!(backend, instance, model = request.model_for(target.tier), "an attempt began");
    }
    if let Some(recorder) = &mut context.recorder {
        recorder.attempt_began(grant, request.model_for(target.tier), now);
    }
    let mut was_sent = false;
    let mut relay = match Box::pin(send(context, request, target, &mut was_sent)).await {
        Ok((connection, head)) => Relay::new(context, request, target, connection, head),
        Err(error) => return without_response(context, target, error, was_sent),
    };
    let end = relay.run().await;
    relay.conclude(end)
}

/// Connects if need be, sends the request, and waits for the head of the response.
async fn send(
    context: &mut RequestContext,
    request: &mut BufferedRequest,
    target: &AttemptTarget<'_>,
    was_sent: &mut bool,
) -> Result<(Http1, response::Parts), AttemptError> {
    let AttemptTarget { lease, tier, params, .. } = target;
    let deadline = params.first_token_deadline;
    let mut timer = GraceTimer::default();
    let mut connection = match context.worker.pool.take(lease, Instant::now()) {
        Some(connection) => connection,
        None => {
            let dial = Box::pin(lease.upstream.dialer.dial(lease.grant.address));
            race(&context.writer, &mut timer, deadline, dial).await?.map_err(AttemptError::Connect)?
        }
    };
    if let Some(record) = context.record()
        && let Some(trace) = &record.trace
        && trace.has_span()
    {
        request.continue_trace(trace.of_attempt(record.attempts.len() - 1), trace.parent_span_id.is_some());
    }
    let wire = request.to_wire(&lease.upstream, tier, params.asks_for_usage).ok_or(AttemptError::BodyReleased)?;
    let once_sent = || {
        *was_sent = true;
        if !params.may_need_body_again() {
            request.release();
        }
        if let Some(recorder) = &mut context.recorder {
            recorder.request_sent();
        }
    };
    let head = race(&context.writer, &mut timer, deadline, connection.send(wire, once_sent)).await?;
    Ok((connection, head.map_err(AttemptError::Exchange)?))
}

/// Runs `work` until it is done, the client leaves or the deadline passes.
async fn race<T>(
    writer: &ResponseWriter,
    timer: &mut GraceTimer,
    deadline: Option<Instant>,
    work: impl Future<Output = T>,
) -> Result<T, AttemptError> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        if writer.poll_closed(cx).is_ready() {
            return Poll::Ready(Err(AttemptError::ClientGone));
        }
        match work.as_mut().poll(cx) {
            Poll::Ready(done) => Poll::Ready(Ok(done)),
            Poll::Pending => timer.poll(cx, deadline).map(|()| Err(AttemptError::Late)),
        }
    })
    .await
}

fn without_response(
    context: &mut RequestContext,
    target: &AttemptTarget<'_>,
    error: AttemptError,
    was_sent: bool,
) -> Option<Box<Failure>> {
    let (cause, refusal) = match error {
        AttemptError::ClientGone => {
            let outcome = if context.worker.is_interrupting() { Outcome::Interrupted } else { Outcome::Cancelled };
            record_missing(context, outcome, None, was_sent);
            return None;
        }
        AttemptError::Late => (FailureCause::NoToken, late_first_token(target.lease, target.plan)),
        AttemptError::Connect(DialError { error, .. }) if descriptors::are_exhausted(&error) => {
            context.worker.pool.close_all();
            (FailureCause::Local, Refusal::out_of_descriptors())
        }
        AttemptError::Connect(DialError { cause, error }) => {
            (FailureCause::NotSent, unreachable(target, cause, &error))
        }
        AttemptError::Exchange(error) => {
            (FailureCause::ConnectionLost, unreachable(target, cause_of_failed_exchange(&error), &error))
        }
        AttemptError::BodyReleased => {
            (FailureCause::Local, Refusal::unreachable(ErrorCause::Other, "the request cannot be sent again"))
        }
    };
    let error = context.detail_of(&refusal.error());
    let failure = live::Failure { at: Instant::now(), status: None, error: error.clone(), is_mid_stream: false };
    context.report_failure(target.lease, Health::without_response(cause), failure);
    record_missing(context, refusal.outcome, Some(Box::new(error)), was_sent);
    Some(Box::new(Failure { cause, reply: Reply::Own(refusal) }))
}

fn record_missing(context: &mut RequestContext, outcome: Outcome, error: Option<Box<ErrorDetail>>, was_sent: bool) {
    if let Some(recorder) = &mut context.recorder {
        recorder.attempt_ended(Answer::Missing { outcome, error, was_sent }, None, Instant::now());
    }
}

fn unreachable(target: &AttemptTarget<'_>, cause: ErrorCause, error: &io::Error) -> Refusal {
    let backend = &target.lease.grant.backend.name;
    let reason = error.to_string();
    if target.lease.upstream.log_limiter.allows(Instant::now()) {
        tracing::warn!(backend, cause = cause.as_str(), reason, "no response");
    }
    Refusal::unreachable(cause, format!("no response from backend {backend}: {reason}"))
}

//! Reads a backend's response, and passes it on or holds it back as a `ResponsePolicy` decides.

use std::{
    future::poll_fn,
    task::{Context, Poll},
    time::Instant,
};

use bytes::Bytes;
use http::{HeaderValue, Response, Version, header, response};
use jiff::Timestamp;

use super::{
    context::RequestContext,
    failure::{Failure, HeldResponse, Reply, late_first_token},
    routing,
};
use crate::{
    live,
    net::Http1,
    proxy::{
        downstream::BodyEnd,
        headers::{self, ACCEL_BUFFERING},
        recorder::Answer,
        request::BufferedRequest,
        timer::GraceTimer,
        upstream::Lease,
    },
    record::ErrorCause,
    route::{self, AttemptParams, Health, Plan, ResponseHead, ResponsePolicy, ResponseSoFar, Tier},
    wire::{End, Progress, Reader, Token},
};

/// A response that grows past this is passed on after all.
const MAX_HELD: usize = 1 << 20;
/// So much of an HTTP error's body is kept to learn what kind of error it is.
const MAX_ERROR_BODY: usize = 1 << 20;

/// Where an attempt goes, and on what terms.
pub struct AttemptTarget<'a> {
    pub lease: &'a Lease,
    pub plan: &'a Plan,
    pub tier: &'a Tier,
    pub params: AttemptParams,
}

enum Event {
    Data(Bytes),
    ClientIsSlow,
    Deadline,
    Ended(End),
}

/// Owns the connection to a backend from the head of its response to the end. Call `new`, `run` and `conclude`.
pub struct Relay<'a> {
    context: &'a mut RequestContext,
    request: &'a mut BufferedRequest,
    target: &'a AttemptTarget<'a>,
    connection: Http1,
    policy: ResponsePolicy,
    timer: GraceTimer,
    /// `None` for a call that is not recorded.
    reader: Option<Box<Reader>>,
    /// What the client has not been given, for as long as the policy holds the response.
    held: Option<Box<HeldResponse>>,
    /// `Some` for an HTTP error.
    error_body: Option<Vec<u8>>,
    /// When the first token event came from the backend.
    first_token: Option<Instant>,
    /// True until the balancer has been told of the first token.
    unreported_first_token: bool,
    /// True until the response's id has been noted, where a follow-up could go to another instance.
    awaits_response_id: bool,
}

impl<'a> Relay<'a> {
    pub fn new(
        context: &'a mut RequestContext,
        request: &'a mut BufferedRequest,
        target: &'a AttemptTarget<'a>,
        connection: Http1,
        mut head: response::Parts,
    ) -> Self {
        let AttemptTarget { lease, plan, tier, params } = target;
        let backend = &lease.grant.backend;
        let is_success = head.status.is_success();
        let reader =
            context.recorder.as_mut().map(|recorder| recorder.response_began(&head, backend, params.asks_for_usage));
        if is_success && params.follows_usage_rejection {
            context.worker.shared.backends.refuses_usage(backend, request.model_for(tier));
        }
        // A conversation is in no answer's id, so finding it is the only way to learn where it is.
        if is_success
            && params.reveals_holder
            && let Some(id) = &request.stored_id
        {
            routing::remember_holder(context, request, lease, id);
        }
        let mut facts = ResponseHead { status: head.status.as_u16(), ..ResponseHead::default() };
        if !is_success {
            facts.retry_after = route::retry_after(&head.headers, Timestamp::now());
            facts.forbids_retry = route::forbids_retry(&head.headers);
        }
        let mut policy = ResponsePolicy::new(*params, facts, Instant::now());
        if !reader.as_ref().is_some_and(|reader| reader.may_be_stream()) {
            policy.on_whole_body();
        }
        tracing::debug!(status = facts.status, held = policy.is_holding(), "the backend answered");

        // Removing the usage event changes a stream's length. Gateways label some streams as JSON, so the head of what
        // is probably a whole answer waits for the first byte of its body to tell.
        let mut length_if_whole = None;
        if let Some(reader) = &reader
            && reader.strips()
        {
            let length = head.headers.remove(header::CONTENT_LENGTH);
            if !reader.is_stream() {
                length_if_whole = length;
            }
        }
        prepare_head(&mut head, reader.as_deref());
        lease.upstream.relocate(&mut head.headers);
        let head = Response::from_parts(head, ());
        let mut held = None;
        if policy.is_holding() || length_if_whole.is_some() {
            held = Some(Box::new(HeldResponse { head, body: Vec::new(), length_if_whole }));
        } else {
            context.begin_response(head);
            request.release();
        }
        let has_other_holders = plan.has_alternatives || context.settings.config.backends.len() > 1;
        Self {
            awaits_response_id: is_success && request.may_use_stored && has_other_holders,
            context,
            request,
            target,
            connection,
            policy,
            timer: GraceTimer::default(),
            reader,
            held,
            error_body: if is_success { None } else { Some(Vec::new()) },
            first_token: None,
            unreported_first_token: false,
        }
    }

    /// Runs until no more of the body will come.
    pub async fn run(&mut self) -> End {
        loop {
            let end = match poll_fn(|cx| self.poll_event(cx)).await {
                Event::Data(bytes) => self.on_data(bytes),
                Event::Deadline => self.on_deadline(),
                Event::Ended(end) => Some(end),
                Event::ClientIsSlow => {
                    let waited_from = Instant::now();
                    Box::pin(self.context.writer.room(self.context.settings.config.limits.send_timeout)).await;
                    self.policy.on_client_wait(waited_from.elapsed());
                    None
                }
            };
            if let Some(end) = end {
                return end;
            }
        }
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        self.note_first_delivery();
        if !self.policy.client_has_left() && self.context.writer.poll_closed(cx).is_ready() {
            let is_shutdown = self.context.worker.is_interrupting();
            if let Some(end) = self.policy.on_client_left(self.progress(), is_shutdown, Instant::now()) {
                return Poll::Ready(Event::Ended(end));
            }
        }
        if self.context.writer.is_full() {
            return Poll::Ready(Event::ClientIsSlow);
        }
        match self.connection.poll_data(cx) {
            Poll::Ready(Some(Ok(bytes))) => Poll::Ready(Event::Data(bytes)),
            Poll::Ready(Some(Err(_))) => Poll::Ready(Event::Ended(self.policy.on_body_end(End::Broken))),
            Poll::Ready(None) => Poll::Ready(Event::Ended(self.policy.on_body_end(End::Clean))),
            Poll::Pending => self.timer.poll(cx, self.policy.deadline()).map(|()| Event::Deadline),
        }
    }

    fn note_first_delivery(&mut self) {
        if let Some(recorder) = &mut self.context.recorder
            && recorder.record().first_token.is_none()
            && let Some(at) = self.context.writer.first_token()
        {
            recorder.first_token_delivered(at);
        }
    }

    /// Gives the end if this was the last of the body, or came too late.
    fn on_data(&mut self, bytes: Bytes) -> Option<End> {
        let received = self.connection.received_at();
        if let Some(error_body) = &mut self.error_body
            && error_body.len() < MAX_ERROR_BODY
        {
            error_body.extend_from_slice(&bytes);
        }
        if let Some(held) = &mut self.held
            && let Some(length) = held.length_if_whole.take()
            && bytes.trim_ascii_start().starts_with(b"{")
        {
            held.head.headers_mut().insert(header::CONTENT_LENGTH, length);
        }
        match self.reader.take() {
            Some(mut reader) => {
                self.feed(&mut reader, bytes, received);
                self.reader = Some(reader);
            }
            None => self.emit(bytes, &[], received),
        }
        if let Some(at) = self.first_token.filter(|_| self.unreported_first_token) {
            self.unreported_first_token = !self.target.lease.try_report_first_token(at);
        }
        if self.connection.has_ended() {
            return Some(self.policy.on_body_end(End::Clean));
        }
        // A backend that sends only comments and pings is late, however fast they come.
        if self.timer.has_passed(self.policy.deadline(), received) { self.on_deadline() } else { None }
    }

    /// Parses one read, passes it on, and tells the policy what it held.
    fn feed(&mut self, reader: &mut Reader, bytes: Bytes, received: Instant) {
        let steps_before = reader.steps();
        let awaits_error = self.policy.is_holding() && !reader.progress().failed;
        reader.feed(bytes, &mut |bytes, tokens| self.emit(bytes, tokens, received));
        if self.awaits_response_id
            && let Some(id) = reader.response_id()
        {
            self.remember_holder(id);
            routing::publish_holder(self.context, self.request, self.target.lease, id);
        }
        if !reader.is_stream() {
            self.policy.on_whole_body();
        }
        // In a stream that cannot be parsed, any read may hold a token.
        if reader.steps() != steps_before || reader.is_blind() {
            self.policy.on_progress(Instant::now());
            self.follow_hold();
        }
        if awaits_error && reader.progress().failed {
            self.policy.on_stream_error(Instant::now());
        }
    }

    /// `tokens` are the events that `bytes` complete.
    fn emit(&mut self, bytes: Bytes, tokens: &[Token], received: Instant) {
        // A stall counts from the present, since `received` is long past where a slow client kept the proxy from reading.
        if !tokens.is_empty() && self.policy.on_token(Instant::now()) {
            self.first_token = Some(received);
            self.unreported_first_token = true;
        }
        if let Some(held) = &mut self.held {
            if held.body.len() + bytes.len() > MAX_HELD {
                self.policy.on_hold_full();
            }
            if self.policy.is_holding() {
                held.body.extend_from_slice(&bytes);
                return;
            }
            self.pass_on_held();
        }
        let is_backlog = !tokens.is_empty() && (tokens.len() > 1 || self.connection.was_several_chunks());
        let lag_monitor = &self.context.worker.lag_monitor;
        let waiting_since = if is_backlog { lag_monitor.waiting_since(received, Instant::now()) } else { received };
        if self.connection.has_ended() {
            // The last bytes go in one write with the body's end, so a client that stops at `[DONE]` can keep its
            // connection.
            self.context.writer.send(bytes, tokens, waiting_since);
        } else {
            self.context.writer.send_directly(bytes, tokens, waiting_since);
        }
    }

    fn on_deadline(&mut self) -> Option<End> {
        let end = self.policy.on_deadline(so_far(self.reader.as_deref(), &self.error_body));
        self.follow_hold();
        end
    }

    /// Passes on what is held if the policy has ended the hold.
    fn follow_hold(&mut self) {
        if !self.policy.is_holding() {
            self.pass_on_held();
        }
    }

    fn pass_on_held(&mut self) {
        if let Some(held) = self.held.take() {
            tracing::debug!(bytes = held.body.len(), "the held response is passed on, and cannot fail over");
            held.send(self.context);
            self.request.release();
        }
    }

    fn progress(&self) -> Progress {
        self.reader.as_ref().map(|reader| reader.progress()).unwrap_or_default()
    }

    fn remember_holder(&mut self, response_id: &str) {
        self.awaits_response_id = false;
        routing::remember_holder(self.context, self.request, self.target.lease, response_id);
    }

    fn report_health(&self, health: Health, end: End, now: Instant) {
        let lease = self.target.lease;
        if let Some(at) = self.first_token.filter(|_| self.unreported_first_token) {
            lease.report_first_token(at);
        }
        let status = self.policy.status();
        let error = match (health, &self.reader) {
            (Health::Succeeded, _) => return lease.succeeded(now),
            (Health::NoEvidence, None) => return,
            (_, Some(reader)) => self.context.detail_of(&reader.error(end)),
            (_, None) => ErrorCause::of_status(status).into(),
        };
        let is_mid_stream = self.first_token.is_some();
        self.context.report_failure(
            lease,
            health,
            live::Failure { at: now, status: Some(status), error, is_mid_stream },
        );
    }

    /// Ends the attempt. Gives its failure if the client has seen nothing of it and another attempt may do better.
    pub fn conclude(mut self, end: End) -> Option<Box<Failure>> {
        let now = Instant::now();
        if let Some(rest) = self.reader.as_mut().and_then(|reader| reader.release()) {
            self.emit(rest, &[], now);
        }
        let error_body = self.error_body.take();
        let so_far = so_far(self.reader.as_deref(), &error_body);
        let health = self.policy.health(end, so_far);
        tracing::debug!(?end, ?health, "the backend's response ended");
        self.report_health(health, end, now);

        let mut answer = self.reader.take().map(|reader| Answer::Unread(reader, end));
        // The id of a whole answer must be known before the client can send a follow-up.
        if self.policy.needs_outcome() || self.awaits_response_id {
            answer = answer.map(Answer::read);
        }
        let reading = answer.as_ref().and_then(Answer::reading);
        if self.awaits_response_id
            && let Some(id) = reading.and_then(|reading| reading.response_id())
        {
            self.remember_holder(id);
        }
        let cause = self.policy.failure(end, so_far, reading.map(|reading| reading.outcome));
        let body_end = if end == End::Clean { BodyEnd::Clean } else { BodyEnd::Broken };
        let mut failure = None;
        if let Some(cause) = cause
            && let Some(held) = self.held.take()
        {
            let reply = match end {
                End::TimedOut => Reply::Own(late_first_token(self.target.lease, self.target.plan)),
                _ => Reply::Held(held, body_end),
            };
            failure = Some(Box::new(Failure { cause, reply }));
        } else {
            self.pass_on_held();
            self.context.writer.end(body_end);
        }
        if let Some(recorder) = &mut self.context.recorder
            && let Some(answer) = answer
        {
            recorder.attempt_ended(answer, self.first_token, now);
        }
        self.context.worker.pool.put(self.target.lease, self.connection, now);
        failure
    }
}

fn so_far<'a>(reader: Option<&Reader>, error_body: &'a Option<Vec<u8>>) -> ResponseSoFar<'a> {
    ResponseSoFar {
        progress: reader.map(Reader::progress).unwrap_or_default(),
        is_blind: reader.is_some_and(Reader::is_blind),
        may_end_at_finish_reason: reader.is_some_and(|reader| reader.dialect().may_end_at_finish_reason),
        error_body: error_body.as_deref().unwrap_or_default(),
    }
}

fn prepare_head(head: &mut response::Parts, reader: Option<&Reader>) {
    headers::forward_response(&mut head.headers, head.version);
    // The client's connection has a version of its own, which hyper chooses.
    head.version = Version::default();
    let is_declared_stream =
        || head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    if reader.map_or_else(is_declared_stream, Reader::is_stream) {
        head.headers.insert(ACCEL_BUFFERING, HeaderValue::from_static("no"));
    }
}

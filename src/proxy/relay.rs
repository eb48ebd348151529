//! Passes a backend's response on as it comes, or holds it back while another attempt could still replace it.

use std::{
    future::poll_fn,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderValue, Response, header};
use jiff::Timestamp;
use memchr::memmem;

use super::{
    attempt::{Cause, Failure, Reply, Terms, late},
    call::Call,
    deadline::Deadline,
    exchange::Exchange,
    headers::{self, ACCEL_BUFFERING, BACKEND_ID_HEADERS, SHOULD_RETRY},
    outlet::{BodyEnd, Outlet},
    recording::Answer,
};
use crate::{
    net::Http1,
    record::{Api, Outcome, text},
    route::{self, Fault},
    wire::{End, Expect, Progress, Reader, Token},
};

/// A response that grows past this is passed on after all.
const MAX_HELD: usize = 1 << 20;
/// How long an error's body is waited for before the next attempt.
const ERROR_BODY_TIME: Duration = Duration::from_secs(2);
/// The same for the end of a stream that has sent an error.
const AFTER_ERROR_TIME: Duration = Duration::from_millis(250);
/// How long the backend is read on for its usage, once it has finished and the client has left.
const LINGER: Duration = Duration::from_millis(500);

/// A response that the client has seen nothing of.
pub struct Held {
    head: Response<()>,
    body: Vec<u8>,
    /// What it will count as if it is the failure that it may be.
    cause: Cause,
}

enum Step {
    Data(Bytes),
    ClientIsSlow,
    Ended(End),
}

pub struct Relay<'a> {
    exchange: &'a mut Exchange,
    terms: &'a Terms<'a>,
    call: &'a mut Call,
    connection: Http1,
    status: u16,
    /// `None` for what is not measured.
    reader: Option<Box<Reader>>,
    is_work: bool,
    held: Option<Box<Held>>,
    first_token: Option<Instant>,
    deadline: Deadline,
    client_is_gone: bool,
}

impl<'a> Relay<'a> {
    pub fn new(
        exchange: &'a mut Exchange,
        terms: &'a Terms<'a>,
        call: &'a mut Call,
        connection: Http1,
        mut head: http::response::Parts,
        first_token_deadline: Option<Instant>,
    ) -> Self {
        let (status, backend) = (head.status.as_u16(), &terms.lease.grant.backend);
        let reader = exchange.recording.as_mut().map(|recording| {
            let record = &mut recording.record;
            if let Some(attempt) = record.attempts.last_mut() {
                let id = BACKEND_ID_HEADERS.iter().find_map(|name| head.headers.get(name));
                attempt.backend_request_id = id.and_then(|id| text::name(id.as_bytes(), text::MAX_ID_BYTES));
                attempt.status = Some(status);
            }
            if terms.follows_refusal && head.status.is_success() {
                exchange.worker.shared.backends.refuses_usage(backend, call.model_for(terms.tier));
            }
            let expect = Expect {
                api: record.api,
                streamed: record.streamed,
                choices: recording.choices,
                require_finish_reason: backend.require_finish_reason,
                strip_usage: terms.ask_for_usage,
                is_prewarm: false,
            };
            Box::new(Reader::new(expect, status, &head.headers))
        });

        let is_stream = reader.as_ref().is_some_and(|reader| reader.is_stream());
        prepare_head(&mut head, reader.as_deref());
        terms.lease.upstream.relocate(&mut head.headers);
        let is_retryable = route::is_retryable_status(status);
        let retry_after = is_retryable.then(|| route::retry_after(&head.headers, Timestamp::now())).flatten();
        // A pause that is too long for the proxy is left to the client.
        let retry = &exchange.settings.config.retry;
        if retry.stop_client_retries && is_retryable && terms.follows_failure && retry_after <= Some(retry.max_backoff)
        {
            head.headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        let error_deadline = || Some(Instant::now() + ERROR_BODY_TIME);
        let (hold_as, deadline) = match status {
            400 | 422 if terms.ask_for_usage => (Some(Cause::RefusedUsage), error_deadline()),
            _ if is_retryable && terms.may_retry => {
                (Some(Cause::Status { retry_after, is_rate_limit: status == 429 }), error_deadline())
            }
            200..300 => (first_token_deadline.map(|_| Cause::NoToken), first_token_deadline.filter(|_| is_stream)),
            _ => (None, None),
        };
        let mut relay = Self {
            exchange,
            terms,
            is_work: call.is_work(),
            call,
            connection,
            status,
            reader,
            held: None,
            first_token: None,
            deadline: Deadline::default(),
            client_is_gone: false,
        };
        relay.deadline.set(deadline);
        let head = Response::from_parts(head, ());
        match hold_as {
            Some(cause) => relay.held = Some(Box::new(Held { head, body: vec![], cause })),
            None => {
                relay.exchange.begin_response(head);
                relay.call.release();
            }
        }
        relay
    }

    /// Runs until no more of the body will come.
    pub async fn run(&mut self) -> End {
        loop {
            match poll_fn(|cx| self.poll_step(cx)).await {
                Step::Data(bytes) => {
                    if let Some(end) = self.pass_on(bytes) {
                        return end;
                    }
                }
                Step::ClientIsSlow => {
                    let waited_from = Instant::now();
                    Box::pin(self.exchange.outlet.room(self.exchange.settings.config.limits.send_timeout)).await;
                    self.deadline.postpone(waited_from.elapsed());
                }
                Step::Ended(end) => return end,
            }
        }
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Step> {
        self.announce_first_token();
        if !self.client_is_gone && self.exchange.outlet.poll_closed(cx).is_ready() {
            let progress = self.progress();
            if self.exchange.worker.is_interrupting() {
                return Poll::Ready(Step::Ended(End::Interrupted));
            }
            self.client_is_gone = true;
            if !progress.finished || progress.failed {
                return Poll::Ready(Step::Ended(End::ClientLeft));
            }
            self.deadline.set(Some(Instant::now() + LINGER));
        }
        if self.exchange.outlet.is_full() {
            return Poll::Ready(Step::ClientIsSlow);
        }
        Poll::Ready(match self.connection.poll_data(cx) {
            Poll::Ready(Some(Ok(bytes))) => Step::Data(bytes),
            Poll::Ready(Some(Err(_))) => Step::Ended(self.unless_client_left(End::Broken)),
            Poll::Ready(None) => Step::Ended(self.unless_client_left(End::Clean)),
            Poll::Pending => return self.deadline.poll(cx).map(|()| Step::Ended(self.deadline_passed())),
        })
    }

    fn announce_first_token(&mut self) {
        if let Some(recording) = &mut self.exchange.recording
            && recording.record.first_token.is_none()
            && let Some(at) = self.exchange.outlet.first_token()
        {
            recording.first_token_delivered(at);
            recording.digest.start(&self.exchange.worker.shared.digester);
        }
    }

    /// Gives the end if this was the last of the body, or came too late.
    fn pass_on(&mut self, bytes: Bytes) -> Option<End> {
        let (received, had_failed) = (self.connection.received_at(), self.progress().failed);
        match self.reader.take() {
            Some(mut reader) => {
                reader.feed(bytes, &mut |bytes, tokens| self.emit(bytes, tokens, received));
                if reader.is_blind() && !self.client_is_gone {
                    self.stop_holding();
                    self.await_next_token();
                }
                self.reader = Some(reader);
            }
            None => self.emit(bytes, &[], received),
        }
        if self.connection.has_ended() {
            return Some(self.unless_client_left(End::Clean));
        }
        if self.held.is_some() && !had_failed && self.progress().failed {
            self.deadline.set(Some(Instant::now() + AFTER_ERROR_TIME));
        }
        // Comments and pings are no progress, however fast they come.
        self.deadline.has_passed(received).then(|| self.deadline_passed())
    }

    fn emit(&mut self, bytes: Bytes, tokens: &[Token], received: Instant) {
        if !tokens.is_empty() && !self.client_is_gone {
            if self.first_token.is_none() {
                self.first_token = Some(received);
                self.terms.lease.began_answer();
            }
            self.await_next_token();
        }
        if let Some(held) = &mut self.held {
            if tokens.is_empty() && held.body.len() + bytes.len() <= MAX_HELD {
                return held.body.extend_from_slice(&bytes);
            }
            self.stop_holding();
        }
        let is_backlog = !tokens.is_empty() && (tokens.len() > 1 || self.connection.was_several_chunks());
        let pulse = &self.exchange.worker.pulse;
        let waiting_since = if is_backlog { pulse.waiting_since(received, Instant::now()) } else { received };
        // The last bytes go in one write with the body's end: a client that stops at `[DONE]` can keep its connection.
        let send = if self.connection.has_ended() { Outlet::send } else { Outlet::send_at_once };
        send(&self.exchange.outlet, bytes, tokens, waiting_since);
    }

    /// From now: the time of arrival may be long past where a slow client has kept the proxy from reading.
    fn await_next_token(&mut self) {
        self.deadline.set(self.terms.plan.stall_timeout.and_then(|limit| Instant::now().checked_add(limit)));
    }

    fn stop_holding(&mut self) {
        if let Some(held) = self.held.take() {
            if held.cause != Cause::NoToken {
                self.deadline.set(None);
            }
            self.exchange.send_held(*held);
            self.call.release();
        }
    }

    fn progress(&self) -> Progress {
        self.reader.as_ref().map(|reader| reader.progress()).unwrap_or_default()
    }

    fn deadline_passed(&self) -> End {
        let progress = self.progress();
        // Without its usage and `[DONE]` a chat answer is still whole, and breaking it would fail it for the client.
        let ends_at_finish = self.exchange.record().is_some_and(|record| record.api != Api::Messages);
        self.unless_client_left(match () {
            () if progress.terminal => End::Clean,
            () if progress.failed || Outcome::of_status(self.status).is_some() => End::Broken,
            () if progress.finished && ends_at_finish => End::Clean,
            () => End::TimedOut,
        })
    }

    fn unless_client_left(&self, end: End) -> End {
        if self.client_is_gone { End::ClientLeft } else { end }
    }

    /// Ends the attempt. Gives its failure if the client has seen nothing of it and another attempt may do better.
    pub fn conclude(mut self, end: End) -> Option<Box<Failure>> {
        let now = Instant::now();
        if let Some(rest) = self.reader.as_mut().and_then(|reader| reader.release()) {
            self.emit(rest, &[], now);
        }
        self.judge_health(end);
        let has_died = end == End::Broken && self.status < 300 && !self.progress().failed;
        let body_end = if end == End::Clean { BodyEnd::Clean } else { BodyEnd::Broken };
        let mut answer = self.reader.take().map(|reader| Answer::Unread(reader, end));
        let is_wanted = !matches!(end, End::ClientLeft | End::Interrupted);
        let cause = self.held.as_ref().filter(|_| is_wanted).and_then(|held| held.failure(&mut answer));
        let failure = cause.and_then(|cause| {
            let held = self.held.take()?;
            let reply = match end {
                End::TimedOut => Reply::Own(late(self.terms)),
                _ => Reply::Held(held, body_end),
            };
            Some(Box::new(Failure { cause: if has_died { Cause::Broke } else { cause }, reply }))
        });
        if failure.is_none() {
            self.stop_holding();
            self.exchange.outlet.end(body_end);
        }
        if let (Some(recording), Some(answer)) = (&mut self.exchange.recording, answer) {
            recording.attempt_ended(answer, self.first_token, now);
        }
        self.exchange.worker.pool.put(self.terms.lease, self.connection, now);
        failure
    }

    fn judge_health(&self, end: End) {
        let (progress, is_measured) = (self.progress(), self.reader.is_some());
        let has_begun = self.first_token.is_some();
        let is_unfinished = match end {
            End::Broken => !progress.finished,
            End::Clean => !progress.finished && has_begun && self.terms.lease.grant.backend.require_finish_reason,
            _ => end == End::TimedOut,
        };
        let has_failed =
            matches!(self.status, 408 | 500..) || ((is_unfinished || progress.failed) && !progress.blames_request);
        let has_answered = has_begun || (end == End::Clean && self.status < 300 && (is_measured || self.is_work));
        // An engine may well answer 501 to a route that it does not have, and list its models while it cannot generate.
        if has_failed && is_measured {
            self.exchange.blame(self.terms.lease, if has_begun { Fault::MidStream } else { Fault::AtStart });
        } else if self.status == 429 {
            self.terms.lease.rate_limited();
        } else if has_answered && !progress.failed {
            self.terms.lease.worked();
        }
    }
}

impl Held {
    /// Whether it has turned out to be a failure. Reads the answer if that is what it takes to tell.
    fn failure(&self, answer: &mut Option<Answer>) -> Option<Cause> {
        let is_failure = match self.cause {
            Cause::RefusedUsage => ["stream_options", "include_usage"]
                .iter()
                .any(|field| memmem::find(&self.body, field.as_bytes()).is_some()),
            Cause::NoToken => {
                *answer = answer.take().map(Answer::read);
                let is_retryable =
                    |outcome| matches!(outcome, Outcome::Timeout | Outcome::StreamError | Outcome::Truncated);
                matches!(answer, Some(Answer::Read(reading, _)) if is_retryable(reading.outcome))
            }
            _ => true,
        };
        is_failure.then_some(self.cause)
    }
}

impl Exchange {
    pub fn send_held(&mut self, held: Held) {
        self.begin_response(held.head);
        self.outlet.send(held.body.into(), &[], Instant::now());
    }
}

fn prepare_head(head: &mut http::response::Parts, reader: Option<&Reader>) {
    headers::strip_response(&mut head.headers);
    if reader.is_some_and(Reader::strips) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let is_declared_stream =
        || head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    if reader.map_or_else(is_declared_stream, Reader::is_stream) {
        head.headers.insert(ACCEL_BUFFERING, HeaderValue::from_static("no"));
    }
}

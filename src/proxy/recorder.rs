//! Writes the record of a request. No other file of `proxy` changes a `Record`; the token times come from `timeline`.

use std::{
    cell::LazyCell,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use http::{HeaderMap, HeaderValue, StatusCode, request, response};
use jiff::Timestamp;

use super::{
    downstream::{Delivered, ResponseProgress},
    error_secrets,
    headers::{BACKEND_ID_HEADERS, REQUEST_ID, TASK_ID, TRACESTATE},
    in_flight::InFlightKey,
    request::{
        BackendCall, RequestBody,
        client::Client,
        digest::{Content, DigestJob},
        labels,
        task_context::{self, TaskContext},
    },
    state::Worker,
};
use crate::{
    background::survive,
    budget::Claim,
    config::{Backend, Config},
    live::{CurrentAttempt, InFlightRequest},
    net::Stamp,
    record::{
        Api, Attempt, Elapsed, ErrorDetail, Outcome, Record, RequestId, TaskKey, TaskSource, Trace, Usage, UsageSource,
        text,
    },
    route::{self, Grant, RequestEnd},
    task::{cache, conversation},
    timeline::Output,
    wire::{
        End, Expect, Reader, Reading, ReportedError, cost_in_headers,
        dialect::Dialect,
        outline::{MadeCalls, Needs},
    },
};

/// The W3C recommendation lets longer ones be cut.
const MAX_TRACESTATE: usize = 512;
const MAX_PATH: usize = 256;

/// What is known of an attempt's answer. Counts are settled at the end, when the prompt's estimate is known.
pub enum Answer {
    /// There was no response. A request that was sent may have been worked on all the same.
    Missing {
        outcome: Outcome,
        error: Option<Box<ErrorDetail>>,
        was_sent: bool,
    },
    /// Reading a whole body is left until the client has it.
    Unread(Box<Reader>, End),
    Read {
        reading: Box<Reading>,
        is_stream: bool,
    },
}

impl Answer {
    pub fn read(self) -> Self {
        let Self::Unread(reader, end) = self else { return self };
        Self::Read { is_stream: reader.is_stream(), reading: Box::new(reader.finish(end)) }
    }

    pub fn reading(&self) -> Option<&Reading> {
        match self {
            Self::Read { reading, .. } => Some(reading),
            Self::Missing { .. } | Self::Unread(..) => None,
        }
    }
}

/// Owns the record of one request while that is under way, and submits it exactly once, when it is dropped.
///
/// It is called in this order: `begin`; `admitted` or `not_admitted`; `body_read` and `label_from_body`;
/// `budgets_claimed`; `routed`; for each attempt `attempt_began`, `request_sent`, `response_began` and `attempt_ended`;
/// and `finish`. `backs_off`, `refused`, `head_sent` and `first_token_delivered` come when those happen. A request may leave out any step after
/// the first.
pub struct Recorder {
    record: Record,
    worker: Rc<Worker>,
    arrival: Instant,
    dialect: &'static Dialect,
    digest: DigestJob,
    /// How many choices a whole answer has.
    choices: u32,
    is_prewarm: bool,
    links_conversations: bool,
    /// The tool calls in the answer of the last attempt.
    made_calls: Option<Box<MadeCalls>>,
    has_unreadable_request: bool,
    /// One for each attempt that has ended.
    answers: Vec<Answer>,
    /// The attempt whose response the client got, where that is not the last one.
    replying_attempt: Option<usize>,
    /// True while the attempt under way is on a backend with an hourly price.
    is_hourly_attempt: bool,
    /// The request's reservations, which become its cost when the record is submitted.
    claim: Option<Box<Claim>>,
    /// Its place among the worker's requests in flight, once it has been admitted.
    in_flight: Option<InFlightKey>,
    /// The keys to remove from the messages of errors. It is `None` unless those are recorded.
    secrets: Option<Vec<String>>,
}

impl Recorder {
    pub fn begin(
        worker: Rc<Worker>,
        dialect: &'static Dialect,
        arrival: Stamp,
        path: &str,
        headers: &HeaderMap,
        config: &Config,
    ) -> Box<Self> {
        let api = dialect.api;
        let now = Timestamp::now();
        let arrived_at = now.as_microsecond() - Elapsed::from(arrival.at.elapsed()).micros() as i64;
        let id = RequestId::generate();
        let trace_state = headers.get(TRACESTATE).and_then(|state| state.to_str().ok());
        let trace_state = trace_state.filter(|state| state.len() <= MAX_TRACESTATE);
        let TaskContext { task_source, task_id, task_type, session_id, mut labels, declared_retry } =
            TaskContext::read(headers, &config.tasks, id, api);
        labels.extend(labels::in_head(&config.labels, headers));
        let caller = task_context::trace_parent(headers);
        let trace = worker.shared.consumers.probe.start_trace(caller, trace_state);
        let trace = trace.map(|trace| Trace {
            path: text::name(path.as_bytes(), MAX_PATH),
            is_https: config.tls.is_some(),
            ..trace
        });
        let client = Client::read(headers);
        let record = Record {
            id,
            call_id: id,
            task_source,
            task_id,
            task_type,
            session_id,
            labels,
            client: client.name,
            client_version: client.version,
            subagent: client.subagent,
            subagent_id: client.subagent_id,
            declared_retry,
            api,
            arrived_at: Timestamp::from_microsecond(arrived_at).unwrap_or(now),
            arrival_clock: arrival.clock,
            // This outcome is kept if the request's task is dropped before it has ended.
            outcome: Outcome::Interrupted,
            trace: trace.or_else(|| caller.map(Trace::without_span)),
            ..Record::default()
        };
        worker.shared.backends.requests_in_flight.fetch_add(1, Relaxed);
        Box::new(Self {
            record,
            worker,
            arrival: arrival.at,
            dialect,
            digest: DigestJob::NoBody,
            choices: 1,
            is_prewarm: false,
            links_conversations: config.tasks.link_conversations,
            made_calls: None,
            has_unreadable_request: false,
            answers: Vec::with_capacity(1),
            replying_attempt: None,
            is_hourly_attempt: false,
            claim: None,
            in_flight: None,
            secrets: None,
        })
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    fn since_arrival(&self, at: Instant) -> Elapsed {
        at.saturating_duration_since(self.arrival).into()
    }

    /// `secrets` are the client's keys.
    pub fn keep_error_messages(&mut self, secrets: Vec<String>) {
        self.secrets = Some(secrets);
    }

    pub fn secrets(&self) -> Option<&[String]> {
        self.secrets.as_deref()
    }

    fn update_in_flight(&self, change: impl FnOnce(&mut InFlightRequest)) {
        if let Some(key) = self.in_flight {
            self.worker.in_flight.update(key, change);
        }
    }

    pub fn admitted(&mut self, tenant: Option<String>, config: &Config, response: ResponseProgress) {
        self.record.tenant = tenant;
        self.join_run();
        self.fix_labels(config);
        let tenant = self.record.tenant.as_deref().map(Arc::from);
        let mut request = InFlightRequest { id: self.record.id, tenant, ..InFlightRequest::default() };
        if self.record.task_source != TaskSource::Own {
            request.named_task = Some(self.record.task_id.as_str().into());
            let task = TaskKey { tenant: self.record.tenant.clone(), id: self.record.task_id.clone() };
            self.worker.shared.consumers.intake.task_request_began(self.record.id, task);
        }
        self.in_flight = Some(self.worker.in_flight.insert(request, response));
    }

    fn join_run(&mut self) {
        let Some(run) = &self.worker.shared.consumers.run else { return };
        let record = &mut self.record;
        if record.task_type.as_deref().is_none_or(|task_type| task_type == record.api.as_str()) {
            record.task_type.clone_from(&run.task_type);
        }
        record.task_source = TaskSource::Run;
        record.task_id.clone_from(&run.id);
        run.note_request(record.tenant.clone());
    }

    /// Sets the labels that nothing in a request can override.
    fn fix_labels(&mut self, config: &Config) {
        let of_run = self.worker.shared.consumers.run.iter().flat_map(|run| &run.labels);
        let tenant = config.tenants.iter().find(|tenant| self.record.tenant.as_ref() == Some(&tenant.name));
        for (name, value) in of_run.chain(tenant.into_iter().flat_map(|tenant| &tenant.labels)) {
            self.record.labels.insert(name.clone(), value.clone());
        }
    }

    /// A stranger's request is counted, but it joins no task and adds no names of its own.
    pub fn not_admitted(&mut self) {
        let record = &mut self.record;
        record.task_source = TaskSource::Own;
        record.task_id = record.id.to_string();
        record.task_type = Some(record.api.as_str().into());
        record.session_id = None;
        record.labels.clear();
        record.client = None;
        record.client_version = None;
        record.subagent = None;
        record.subagent_id = None;
    }

    pub fn body_read(&mut self, head: &request::Parts, call: &BackendCall, body: &RequestBody) {
        self.change_dialect(call.dialect);
        let content = Content::new(self.worker.shared.hash_key, self.dialect, &self.record, head, body.plain.clone());
        self.digest = DigestJob::Waiting(Box::new(content));
        self.has_unreadable_request = body.is_unreadable;
        self.record.model = call.model_in_path.clone().or_else(|| body.model());
        let asks_for_stream = call.path_asks_for_stream || body.fields.as_ref().is_some_and(|fields| fields.stream);
        self.record.streamed = asks_for_stream && self.dialect.has_token_events;
        if let Some(fields) = &body.fields {
            self.choices = fields.choices();
            self.is_prewarm = fields.is_prewarm;
            self.record.sampling = fields.sampling.clone();
        }
        self.update_in_flight(|request| {
            request.model = self.record.model.as_deref().map(Arc::from);
            request.streamed = self.record.streamed;
        });
    }

    /// The body may show another dialect than the path did. A task that is named after its API follows.
    fn change_dialect(&mut self, dialect: &'static Dialect) {
        let record = &mut self.record;
        let is_named_after_api =
            record.task_source == TaskSource::Own && record.task_type.as_deref() == Some(record.api.as_str());
        if dialect.api != record.api && is_named_after_api {
            record.task_type = Some(dialect.api.as_str().into());
        }
        record.api = dialect.api;
        self.dialect = dialect;
    }

    pub fn label_from_body(&mut self, body: &RequestBody, config: &Config) {
        let mut found = labels::in_body(&config.labels, &body.plain).peekable();
        if found.peek().is_some() {
            self.record.labels.extend(found);
            self.fix_labels(config);
        }
    }

    /// It is there from `body_read` until the request is sent.
    pub fn content(&self) -> Option<&Content> {
        match &self.digest {
            DigestJob::Waiting(content) => Some(content),
            _ => None,
        }
    }

    pub fn budgets_claimed(&mut self, claim: Claim) {
        self.claim = Some(Box::new(claim));
    }

    pub fn routed(&mut self, pattern: Option<&String>) {
        self.record.route = pattern.cloned();
    }

    pub fn attempt_began(&mut self, grant: &Grant, model: Option<&str>, now: Instant) {
        let started = self.since_arrival(now);
        let endpoint = grant.endpoint();
        self.record.dispatch.get_or_insert(started);
        self.is_hourly_attempt = grant.backend.hourly_usd.is_some();
        if self.is_hourly_attempt {
            let index = self.record.attempts.len();
            let at = started.after(self.record.arrived_at);
            self.worker.shared.consumers.intake.hourly_attempt_began(self.record.id, index, endpoint.clone(), at);
        }
        self.record.attempts.reserve_exact(1);
        self.record.attempts.push(Attempt {
            backend: endpoint.backend,
            instance: endpoint.instance,
            model: model.map(Into::into),
            concurrency: grant.in_flight.try_into().unwrap_or(u32::MAX),
            started,
            ended: started,
            outcome: Outcome::Interrupted,
            ..Attempt::default()
        });
        self.update_in_flight(|request| {
            request.attempts += 1;
            request.attempt = Some(CurrentAttempt { backend: grant.backend.clone(), address: grant.address, started });
        });
        if let Some(secrets) = &mut self.secrets {
            secrets.extend(error_secrets::of_backend(&grant.backend));
        }
    }

    pub fn request_sent(&mut self) {
        self.digest.start_if_small(&self.worker.shared.digester);
    }

    /// Notes the head of a backend's response, and gives the reader for its body.
    pub fn response_began(&mut self, head: &response::Parts, backend: &Backend, strip_usage: bool) -> Box<Reader> {
        let status = head.status.as_u16();
        if let Some(attempt) = self.record.attempts.last_mut() {
            let id = BACKEND_ID_HEADERS.iter().find_map(|name| head.headers.get(name));
            attempt.backend_request_id = id.and_then(|id| text::name(id.as_bytes(), text::MAX_ID_BYTES));
            attempt.status = Some(status);
            // The head of a stream is sent before its cost is known.
            if head.status.is_success() && !self.record.streamed {
                attempt.backend_cost = cost_in_headers(&head.headers);
            }
        }
        let expect = Expect {
            dialect: self.dialect,
            streamed: self.record.streamed,
            choices: self.choices,
            require_finish_reason: backend.require_finish_reason,
            strip_usage,
            is_prewarm: self.is_prewarm,
        };
        Box::new(Reader::new(expect, status, &head.headers).with_finish_reasons(backend.finish_reasons.clone()))
    }

    pub fn attempt_ended(&mut self, answer: Answer, first_token: Option<Instant>, now: Instant) {
        let first_token = first_token.map(|at| self.since_arrival(at));
        let ended = self.since_arrival(now);
        let Some(attempt) = self.record.attempts.last_mut() else { return };
        attempt.first_token = first_token;
        attempt.ended = ended.max(attempt.started);
        if self.is_hourly_attempt {
            let at = attempt.ended.after(self.record.arrived_at);
            self.worker.shared.consumers.intake.hourly_attempt_ended(self.record.id, self.answers.len(), at);
        }
        self.answers.push(answer);
    }

    /// Says that another attempt is to follow the one that has ended, after this pause.
    pub fn backs_off(&mut self, pause: Duration) {
        if let Some(attempt) = self.record.attempts.last_mut() {
            attempt.backoff = Some(pause.into());
        }
        self.update_in_flight(|request| request.attempt = None);
    }

    /// Says that the client gets an error of the proxy's own.
    pub fn refused(&mut self, error: &ReportedError) {
        self.record.error = Some(Box::new(error.detail(self.secrets())));
    }

    /// Says that the client gets the failure of this attempt, although later ones were made.
    pub fn reply_is_from(&mut self, attempt: usize) {
        self.replying_attempt = Some(attempt);
    }

    /// Notes the status that goes to the client, and adds the ids of the request and its task to the headers.
    pub fn head_sent(&mut self, status: StatusCode, headers: &mut HeaderMap) {
        self.record.status = Some(status.as_u16());
        for (name, id) in [(REQUEST_ID, self.record.id.to_string()), (TASK_ID, self.record.task_id.clone())] {
            if let Ok(value) = HeaderValue::try_from(id.into_bytes()) {
                headers.insert(name, value);
            }
        }
    }

    /// Metrics learn of the first token at once, since a long stream would otherwise report it minutes late.
    pub fn first_token_delivered(&mut self, at: Elapsed) {
        self.record.first_token = Some(at);
        let backend = self.record.last_attempt().map_or("", |attempt| &attempt.backend);
        self.worker.shared.consumers.probe.first_token(&self.record, backend);
        self.digest.start(&self.worker.shared.digester);
    }

    /// Ends the record of a request that was refused before hyper could parse it, in place of `finish`.
    pub fn refused_unparsed(&mut self, now: Instant) {
        self.record.outcome = Outcome::Refused;
        self.record.first_byte = Some(self.since_arrival(now));
    }

    pub async fn finish(&mut self, mut delivered: Box<Delivered>, end: RequestEnd) {
        if self.record.first_token.is_none()
            && let Some(at) = delivered.timeline.first_token()
        {
            self.first_token_delivered(at);
        }
        let lag = self.worker.lag_monitor.latest_lag(Instant::now());
        let lag = lag.map(|(from, until)| self.since_arrival(from)..self.since_arrival(until)).unwrap_or_default();
        self.digest.finish(&self.worker.shared.digester).await;
        let mut output = self.settle_attempts();
        output.undelivered = delivered.undelivered_token_events > 0;

        let record = &mut self.record;
        if let DigestJob::Done(digested) = &self.digest {
            record.fingerprint = Some(digested.fingerprint);
            record.prompt_hash = digested.prompt_hash;
        }
        record.partial |= self.has_unreadable_request || matches!(self.digest, DigestJob::Panicked);
        let replying = self.replying_attempt.and_then(|index| record.attempts.get(index)).or(record.attempts.last());
        record.outcome = route::final_outcome(replying.map(|attempt| attempt.outcome), end);
        if let Some(attempt) = replying.filter(|attempt| end.refusal.is_none() && attempt.outcome == record.outcome) {
            record.error = attempt.error.clone();
        }
        record.undelivered_token_events = delivered.undelivered_token_events;
        record.first_byte = delivered.first_byte;
        record.total = delivered.total;
        if record.first_byte.is_none() {
            record.status = None;
        }
        // A client that left before the proxy had read its request has waited longer than the stamp of arrival says.
        if record.dispatch.is_none() && record.first_byte.is_none() {
            record.arrived_at -= Duration::from(delivered.wait_before_stamp);
            record.total = record.total + delivered.wait_before_stamp;
        }
        record.client_blocked = delivered.client_blocked;
        record.client_rtt = delivered.client_rtt;
        delivered.timeline.note_last_silence(record, lag);
        delivered.timeline.write_to(record, output);
        record.caller_wait = record.first_token;
        self.add_outline();
    }

    /// Gives the record the hashes by which the ledger relates it to other requests. Most requests need none.
    fn add_outline(&mut self) {
        let DigestJob::Done(digested) = &mut self.digest else { return };
        let Some(prompt) = digested.outline.take() else { return };
        let record = &mut self.record;
        let is_in_named_task = record.task_source.is_named();
        let links = self.links_conversations && !is_in_named_task;
        let made = self.made_calls.as_deref().filter(|_| links && conversation::can_be_continued(record));
        let response_id = record.last_attempt().and_then(|attempt| attempt.response_id.as_deref());
        let stored_as = response_id.filter(|_| self.dialect.stores_responses);
        let needs = Needs { links, is_comparable: cache::is_comparable(record), is_in_named_task };
        let continues_stored = prompt.continues_stored();
        record.outline = prompt.into_outline(made, stored_as, needs);
        record.continues_stored = continues_stored;
        record.awaits_tool_result = made.is_some();
    }

    /// Fills in every attempt from its answer, and describes the output of the last one.
    fn settle_attempts(&mut self) -> Output {
        let estimated_input = LazyCell::new(|| match &self.digest {
            DigestJob::Done(digested) => digested.estimated_tokens(),
            _ => 0,
        });
        let record = &mut self.record;
        let mut output = Output::default();
        for (attempt, answer) in record.attempts.iter_mut().zip(self.answers.drain(..)) {
            self.made_calls = None;
            let (is_stream, mut reading) = match answer {
                Answer::Missing { outcome, error, was_sent } => {
                    attempt.outcome = outcome;
                    attempt.error = error;
                    let may_be_billed = was_sent && outcome != Outcome::Unreachable;
                    if may_be_billed && record.api == Api::Other {
                        attempt.has_unknown_usage = true;
                    } else if may_be_billed {
                        let output = if record.streamed { Some(0) } else { None };
                        attempt.usage = Usage { input: Some(*estimated_input), output, ..Usage::default() };
                        attempt.usage_source = UsageSource::Estimated;
                    }
                    record.answered = false;
                    record.partial = false;
                    continue;
                }
                Answer::Unread(reader, end) => (reader.is_stream(), reader.finish(end)),
                Answer::Read { reading, is_stream } => (is_stream, *reading),
            };
            // A backend may answer whole what was asked for as a stream. That has no first token to miss.
            let is_token_stream = is_stream && self.dialect.has_token_events;
            record.streamed = is_token_stream || (record.streamed && !reading.outcome.is_served(reading.answered));
            record.answered = reading.answered;
            record.partial = reading.partial;
            output.reasoning_hidden = reading.reasoning_hidden;
            output.several_choices = reading.choices > 1;
            let estimate = if reading.wants_estimate() { *estimated_input } else { 0 };
            self.made_calls = reading.made_calls.take();
            reading.fill(attempt, estimate, self.secrets.as_deref());
            if attempt.backend_request_id.is_none() {
                attempt.backend_request_id.clone_from(&attempt.response_id);
            }
        }
        output
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.record.total == Elapsed::ZERO {
            self.record.total = self.arrival.elapsed().into();
        }
        self.worker.shared.backends.requests_in_flight.fetch_sub(1, Relaxed);
        if let Some(key) = self.in_flight {
            self.worker.in_flight.remove(key);
        }
        let cost = self.claim.as_mut().and_then(|claim| survive(|| claim.ended(&self.record)));
        let batch = self.worker.shared.consumers.intake.submit(std::mem::take(&mut self.record));
        if let Some(claim) = self.claim.take() {
            claim.settle(cost.unwrap_or_default(), batch);
        }
    }
}

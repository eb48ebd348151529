//! Writes the record of a request. No other module of `proxy` changes a `Record`; the token times come from `timeline`.

mod attempts;
mod finish;
mod request;

use std::{rc::Rc, sync::atomic::Ordering::Relaxed, time::Instant};

use http::{HeaderMap, HeaderValue, StatusCode};
use jiff::Timestamp;

pub use self::attempts::Answer;
use super::{
    headers::{REQUEST_ID, TASK_ID, TRACESTATE},
    in_flight::InFlightKey,
    request::{
        client::Client,
        digest::DigestJob,
        labels,
        task_context::{self, TaskContext},
    },
    state::Worker,
};
use crate::{
    background::survive,
    budget::Claim,
    config::Config,
    live::InFlightRequest,
    net::Stamp,
    record::{Elapsed, Outcome, Record, RequestId, Trace, text},
    wire::{ReportedError, dialect::Dialect, outline::MadeCalls},
};

/// The W3C recommendation lets longer ones be cut.
const MAX_TRACESTATE: usize = 512;
const MAX_PATH: usize = 256;

/// Owns the record of one request while that is under way, and submits it exactly once, when it is dropped.
///
/// It is called in this order: `begin`; `admitted` or `not_admitted`; `body_read` and `label_from_body`;
/// `budgets_claimed`; `routed`; for each attempt `attempt_began`, `request_sent`, `response_began` and `attempt_ended`;
/// and `finish`. `backs_off`, `refused`, `head_sent` and `first_token_delivered` come when those happen. A request may
/// leave out any step after the first.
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

//! Turns requests and tasks into spans.

use std::{
    ops::Range,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use opentelemetry::{
    Array, InstrumentationScope, StringValue, Value,
    trace::{Event, Link, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState},
};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use serde_json::json;

use super::{attributes::Attributes, fields, names};
use crate::{
    config::Config,
    record::{Attempt, Elapsed, Outcome, Record, Trace, UsageSource, Usd, Verdict},
    task::{self, Judgement, Task},
    uri,
};

static SCOPE: LazyLock<InstrumentationScope> = LazyLock::new(|| {
    InstrumentationScope::builder(env!("CARGO_PKG_NAME")).with_version(env!("CARGO_PKG_VERSION")).build()
});

/// An entry of the export queue. Its spans are several times larger, so they are built on the exporter's thread.
pub enum SpanSource {
    Request(Box<Record>, Trace),
    Task(Box<Task>),
    /// A settled task whose verdict has changed.
    Revision {
        task: Box<Task>,
        from: Judgement,
        at: SystemTime,
    },
}

impl SpanSource {
    pub fn span_count(&self) -> usize {
        match self {
            Self::Request(record, _) => 1 + record.attempts.len(),
            Self::Task(_) | Self::Revision { .. } => 1,
        }
    }

    pub fn build(self, config: &Config, spans: &mut Vec<SpanData>) {
        match self {
            Self::Request(record, trace) => {
                spans.push(request_span(&record, &trace));
                spans.extend((0..record.attempts.len()).map(|index| attempt_span(config, &record, &trace, index)));
            }
            Self::Task(task) => spans.push(task_span(&task)),
            Self::Revision { task, from, at } => spans.push(revision_span(&task, from, at)),
        }
    }
}

fn request_span(record: &Record, trace: &Trace) -> SpanData {
    let route = names::route(record.api);
    // Only the attempts' spans have `gen_ai.usage.*`, so that tools which add it up count each token once.
    let mut attributes = fields::record_attributes(record);
    attributes.set(names::HTTP_METHOD, "POST");
    attributes.set(names::HTTP_ROUTE, route);
    attributes.set(names::URL_SCHEME, if trace.is_https { "https" } else { "http" });
    attributes.set_optional(names::URL_PATH, trace.path.clone());
    attributes.set_optional(names::HTTP_STATUS, record.status.map(i64::from));
    attributes.set(names::OPERATION, names::operation(record.api));
    attributes.set_optional(names::REQUEST_MODEL, record.model.clone());
    attributes.set_optional(names::CONVERSATION, record.session_id.clone());
    attributes.set(names::SESSION, task::trace_session(record).to_owned());
    mark_as_no_model_call(&mut attributes);
    let status = status_of(record.outcome, record.answered, &mut attributes);

    let mut events = SpanEvents::default();
    if let Some(at) = record.first_token {
        events.events.push(Event::new("first_token", time_of(record, at), Vec::new(), 0));
    }
    for stall in &record.stalls {
        events.events.push(Event::new("stall", time_of(record, stall.at), Attributes::from_json(stall).0, 0));
    }

    let times = time_of(record, Elapsed::ZERO)..time_of(record, record.total);
    SpanData {
        parent_span_id: trace.parent_span_id.map_or(SpanId::INVALID, SpanId::from),
        parent_span_is_remote: trace.parent_span_id.is_some(),
        span_kind: SpanKind::Server,
        events,
        status,
        ..span(context_in(trace, trace.span_id), format!("POST {route}"), times, attributes)
    }
}

fn attempt_span(config: &Config, record: &Record, trace: &Trace, index: usize) -> SpanData {
    let attempt = &record.attempts[index];
    let backend = config.backends.iter().find(|backend| backend.name == attempt.backend);
    let operation = names::operation(record.api);
    let mut attributes = fields::attempt_attributes(attempt);
    attributes.set(names::OPERATION, operation);
    let provider = names::provider(backend.and_then(|backend| backend.provider.as_deref()), record.api);
    attributes.set(names::PROVIDER, provider.to_owned());
    if let Some(backend) = backend {
        attributes.set(names::SERVER_ADDRESS, uri::host(&backend.url).to_owned());
        attributes.set(names::SERVER_PORT, i64::from(uri::port(&backend.url)));
    }
    add_request_attributes(&mut attributes, record, attempt);
    add_response_attributes(&mut attributes, attempt);
    add_viewer_attributes(&mut attributes, record, attempt);
    let is_last = index + 1 == record.attempts.len();
    let status = status_of(attempt.outcome, is_last && record.answered, &mut attributes);

    let name = attempt.model.as_ref().map_or_else(|| operation.to_owned(), |model| format!("{operation} {model}"));
    let times = time_of(record, attempt.started)..time_of(record, attempt.ended);
    SpanData {
        parent_span_id: trace.span_id.into(),
        span_kind: SpanKind::Client,
        status,
        ..span(context_in(trace, trace.of_attempt(index).span_id), name, times, attributes)
    }
}

fn add_request_attributes(attributes: &mut Attributes, record: &Record, attempt: &Attempt) {
    let sampling = &record.sampling;
    attributes.set_optional(names::REQUEST_MODEL, attempt.model.clone());
    attributes.set_optional(names::CONVERSATION, record.session_id.clone());
    if record.streamed {
        attributes.set(names::STREAM, true);
    }
    attributes.set_count(names::MAX_TOKENS, sampling.max_tokens);
    attributes.set_optional(names::TEMPERATURE, sampling.temperature);
    attributes.set_optional(names::TOP_P, sampling.top_p);
    attributes.set_optional(names::CHOICES, sampling.choices.filter(|&choices| choices != 1).map(i64::from));
    attributes.set_optional(names::REASONING_LEVEL, sampling.reasoning_effort.clone());
}

fn add_response_attributes(attributes: &mut Attributes, attempt: &Attempt) {
    attributes.set_optional(names::HTTP_STATUS, attempt.status.map(i64::from));
    attributes.set_optional(names::RESPONSE_ID, attempt.response_id.clone());
    attributes.set_optional(names::RESPONSE_MODEL, attempt.served_model.clone());
    let reasons = attempt.finish_reason.clone().map(|reason| Array::from(vec![StringValue::from(reason)]));
    attributes.set_optional(names::FINISH_REASONS, reasons.map(Value::Array));
    attributes.set_optional(names::FIRST_CHUNK, attempt.first_token.map(|at| (at - attempt.started).seconds()));
    // The conventions cannot mark a count as an estimate, so only reported counts get their names.
    if attempt.usage_source == UsageSource::Reported {
        attributes.set_count(names::INPUT_TOKENS, attempt.usage.input);
        attributes.set_count(names::CACHE_READ_TOKENS, attempt.usage.cached_input);
        attributes.set_count(names::CACHE_WRITE_TOKENS, attempt.usage.cache_write);
        attributes.set_count(names::OUTPUT_TOKENS, attempt.usage.output);
        attributes.set_count(names::REASONING_TOKENS, attempt.usage.reasoning);
    }
}

fn add_viewer_attributes(attributes: &mut Attributes, record: &Record, attempt: &Attempt) {
    attributes.set(names::SESSION, task::trace_session(record).to_owned());
    let first_token = attempt.first_token.map(|at| format!("{:.6}", at.after(record.arrived_at)));
    attributes.set_optional(names::LANGFUSE_FIRST_TOKEN, first_token);
    // A viewer cannot show that a cost is only a lower bound.
    if !attempt.cost.pending && !attempt.cost_is_partial() {
        attributes.set_optional(names::COST, attempt.cost.usd.map(Usd::to_f64));
    }
}

/// Viewers take any span with a `gen_ai.operation.name` for a model call, and would count a request beside its attempts.
fn mark_as_no_model_call(attributes: &mut Attributes) {
    attributes.set(names::PHOENIX_KIND, "CHAIN");
    attributes.set(names::LANGFUSE_TYPE, "span");
}

fn task_span(task: &Task) -> SpanData {
    let mut attributes = Attributes::from_json(task);
    attributes.set(names::TASK_ID, task.key.id.clone());
    linked_root_span(task, "task", system_time(task.started_at)..system_time(task.ended_at), attributes)
}

/// A revision's span has no cost or counts, so that sums over spans take each task once.
fn revision_span(task: &Task, from: Judgement, at: SystemTime) -> SpanData {
    let attributes = Attributes::from_json(&json!({
        "task_id": task.key.id,
        "tenant": task.key.tenant,
        "task_type": task.task_type,
        "verdict": task.judgement.map(|judgement| judgement.verdict),
        "verdict_source": task.judgement.map(|judgement| judgement.source),
        "from_verdict": from.verdict,
        "from_verdict_source": from.source,
    }));
    linked_root_span(task, "revise", at..at, attributes)
}

/// A task's requests may be in many traces, so a span about the task starts its own trace and links to theirs.
fn linked_root_span(task: &Task, verb: &str, times: Range<SystemTime>, mut attributes: Attributes) -> SpanData {
    attributes.set(names::SESSION, task.trace_session.as_ref().unwrap_or(&task.key.id).clone());
    mark_as_no_model_call(&mut attributes);
    let mut links = SpanLinks::default();
    for &(trace_id, span_id) in &task.links {
        links.links.push(Link::with_context(context(trace_id, span_id, TraceState::NONE)));
    }
    let has_failed = task.verdict() == Some(Verdict::Failure);
    let status = if has_failed { mark_error(Verdict::Failure.as_str(), &mut attributes) } else { Status::Unset };
    let name = task.task_type.as_ref().map_or_else(|| verb.to_owned(), |task_type| format!("{verb} {task_type}"));
    let context = context(fastrand::u128(1..), fastrand::u64(1..), TraceState::NONE);
    SpanData { links, status, ..span(context, name, times, attributes) }
}

/// Returns the span's status, and sets `error.type` if it is an error.
fn status_of(outcome: Outcome, answered: bool, attributes: &mut Attributes) -> Status {
    if outcome.is_error(answered) { mark_error(outcome.as_str(), attributes) } else { Status::Unset }
}

fn mark_error(kind: &'static str, attributes: &mut Attributes) -> Status {
    attributes.set(names::ERROR_TYPE, kind);
    Status::error(kind)
}

fn time_of(record: &Record, elapsed: Elapsed) -> SystemTime {
    system_time(elapsed.after(record.arrived_at))
}

fn system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from(Elapsed::between(Timestamp::UNIX_EPOCH, time))
}

fn context_in(trace: &Trace, span_id: u64) -> SpanContext {
    let members = trace.state.iter().flat_map(|state| state.split(','));
    let state = TraceState::from_key_value(members.filter_map(|member| member.trim().split_once('=')));
    context(trace.trace_id, span_id, state.unwrap_or_default())
}

fn context(trace_id: u128, span_id: u64, state: TraceState) -> SpanContext {
    SpanContext::new(trace_id.into(), span_id.into(), TraceFlags::SAMPLED, false, state)
}

fn span(span_context: SpanContext, name: String, times: Range<SystemTime>, attributes: Attributes) -> SpanData {
    SpanData {
        span_context,
        parent_span_id: SpanId::INVALID,
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: name.into(),
        start_time: times.start,
        end_time: times.end,
        attributes: attributes.0,
        dropped_attributes_count: 0,
        events: SpanEvents::default(),
        links: SpanLinks::default(),
        status: Status::Unset,
        instrumentation_scope: SCOPE.clone(),
    }
}

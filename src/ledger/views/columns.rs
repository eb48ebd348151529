//! The typed columns: their public names, which are those of the exports, and where their values come from.
//!
//! To add a column, put it in its list and add a format. The migration then creates it and fills it in.

use std::collections::BTreeMap;

use serde::Serialize;

use self::Kind::{Boolean, Integer, Json, Millis, Money, Real, Text, Time};
use crate::{
    ledger::{
        minute::Totals,
        sql::{Value, storable_text},
        summary::{self, TaskDimensions},
    },
    record::{AppliedPrice, Attempt, Elapsed, Labels, Record},
    task::Task,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Integer,
    Real,
    Boolean,
    /// A duration, which is stored in microseconds and shown in milliseconds.
    Millis,
    Money,
    Time,
    /// A JSON object, which is stored as NULL if it is empty.
    Json,
}

/// A column's public name, its kind, and the function that gives its value.
pub struct Column<T>(pub &'static str, pub Kind, pub fn(&T) -> Value<'_>);

pub const OF_REQUESTS: &[Column<Record>] = &[
    Column("tenant", Text, |request| request.tenant.as_deref().into()),
    Column("task_type", Text, |request| request.task_type.as_deref().into()),
    Column("task_source", Text, |request| request.task_source.as_str().into()),
    Column("session_id", Text, |request| request.session_id.as_deref().into()),
    Column("labels", Json, |request| labels_of(&request.labels)),
    Column("client", Text, |request| request.client.as_deref().into()),
    Column("client_version", Text, |request| request.client_version.as_deref().into()),
    Column("subagent", Text, |request| request.subagent.as_deref().into()),
    Column("subagent_id", Text, |request| request.subagent_id.as_deref().into()),
    Column("model", Text, |request| request.model.as_deref().into()),
    Column("route", Text, |request| request.route.as_deref().into()),
    Column("api", Text, |request| request.api.as_str().into()),
    Column("streamed", Boolean, |request| request.streamed.into()),
    Column("status", Integer, |request| request.status.map(i64::from).into()),
    Column("outcome", Text, |request| request.outcome.as_str().into()),
    Column("served", Boolean, |request| request.is_served().into()),
    Column("partial", Boolean, |request| request.partial.into()),
    Column("dispatch_ms", Millis, |request| request.dispatch.into()),
    Column("first_byte_ms", Millis, |request| request.first_byte.into()),
    Column("first_token_ms", Millis, |request| request.first_token.into()),
    Column("first_answer_ms", Millis, |request| request.first_answer.into()),
    Column("last_token_ms", Millis, |request| request.last_token.into()),
    Column("total_ms", Millis, |request| request.total.into()),
    Column("token_events", Integer, |request| i64::from(request.token_events).into()),
    Column("max_gap_ms", Millis, |request| request.max_gap.into()),
    Column("tpot_ms", Millis, |request| request.tpot.into()),
    Column("client_retry", Integer, |request| i64::from(request.client_retry).into()),
    Column("caller_wait_ms", Millis, |request| request.caller_wait.into()),
    Column("proxy_delay_ms", Millis, |request| request.proxy_delay.into()),
    Column("client_blocked_ms", Millis, |request| request.client_blocked.into()),
    Column("client_rtt_ms", Millis, |request| request.client_rtt.into()),
    Column("client_first_token_ms", Millis, |request| request.client_first_token.into()),
    Column("cost_usd", Money, |request| request.cost().into()),
    Column("cost_source", Text, |request| request.cost_source().map(|source| source.as_str()).into()),
    Column("cost_final", Boolean, |request| request.cost_is_final().into()),
    Column("cost_is_partial", Boolean, |request| request.cost_is_partial().into()),
    Column("max_tokens", Integer, |request| request.sampling.max_tokens.into()),
    Column("temperature", Real, |request| request.sampling.temperature.into()),
    Column("top_p", Real, |request| request.sampling.top_p.into()),
    Column("choices", Integer, |request| request.sampling.choices.map(i64::from).into()),
    Column("reasoning_effort", Text, |request| request.sampling.reasoning_effort.as_deref().into()),
    Column("prompt_hash", Text, |request| request.prompt_hash.map(|hash| hash.to_string()).into()),
    Column("trace_id", Text, |request| request.trace.as_ref().map(|trace| format!("{:032x}", trace.trace_id)).into()),
    Column("attempts", Integer, |request| (request.attempts.len() as i64).into()),
    Column("cache_miss_cause", Text, |request| request.cache_miss.map(|miss| miss.cause.as_str()).into()),
    Column("cache_missed_tokens", Integer, |request| request.cache_miss.map(|miss| miss.tokens).into()),
    Column("cache_miss_cost_usd", Money, |request| request.cache_miss_cost().into()),
    Column("cache_predecessor_id", Text, |request| request.cache_miss.map(|miss| miss.predecessor.to_string()).into()),
    Column("cache_changed_message", Integer, |request| {
        request.cache_miss.and_then(|miss| miss.changed_message).map(i64::from).into()
    }),
    Column("error_cause", Text, |request| request.error_cause().map(|cause| cause.as_str()).into()),
    Column("error_code", Text, |request| request.error_code().into()),
    Column("error_message", Text, |request| request.error_message().into()),
    Column("undelivered_token_events", Integer, |request| i64::from(request.undelivered_token_events).into()),
    Column("longest_silence_ms", Millis, |request| request.longest_silence().into()),
];

pub const OF_ATTEMPTS: &[Column<Attempt>] = &[
    Column("backend", Text, |attempt| attempt.backend.as_str().into()),
    Column("instance", Text, |attempt| attempt.instance.as_deref().into()),
    Column("model", Text, |attempt| attempt.model.as_deref().into()),
    Column("served_model", Text, |attempt| attempt.served_model.as_deref().into()),
    Column("service_tier", Text, |attempt| attempt.service_tier.as_deref().into()),
    Column("backend_request_id", Text, |attempt| attempt.backend_request_id.as_deref().into()),
    Column("response_id", Text, |attempt| attempt.response_id.as_deref().into()),
    Column("concurrency", Integer, |attempt| i64::from(attempt.concurrency).into()),
    Column("started_ms", Millis, |attempt| attempt.started.into()),
    Column("first_token_ms", Millis, |attempt| attempt.first_token.into()),
    Column("ended_ms", Millis, |attempt| attempt.ended.into()),
    Column("status", Integer, |attempt| attempt.status.map(i64::from).into()),
    Column("outcome", Text, |attempt| attempt.outcome.as_str().into()),
    Column("finish_reason", Text, |attempt| attempt.finish_reason.as_deref().into()),
    Column("engine_queue_ms", Millis, |attempt| attempt.engine.queue.into()),
    Column("engine_prefill_ms", Millis, |attempt| attempt.engine.prefill.into()),
    Column("engine_decode_ms", Millis, |attempt| attempt.engine.decode.into()),
    Column("input_tokens", Integer, |attempt| attempt.usage.input.into()),
    Column("cached_input_tokens", Integer, |attempt| attempt.usage.cached_input.into()),
    Column("cache_write_tokens", Integer, |attempt| attempt.usage.cache_write.into()),
    Column("cache_write_1h_tokens", Integer, |attempt| attempt.usage.cache_write_1h.into()),
    Column("output_tokens", Integer, |attempt| attempt.usage.output.into()),
    Column("reasoning_tokens", Integer, |attempt| attempt.usage.reasoning.into()),
    Column("extra_usage", Json, |attempt| json_of(&attempt.usage.extras)),
    Column("usage_source", Text, |attempt| attempt.usage_source.as_str().into()),
    Column("cost_usd", Money, |attempt| attempt.cost.usd.into()),
    Column("cost_source", Text, |attempt| attempt.cost.source.as_str().into()),
    Column("cost_final", Boolean, |attempt| (!attempt.cost.pending).into()),
    Column("cost_is_partial", Boolean, |attempt| attempt.cost_is_partial().into()),
    Column("missing_price", Text, |attempt| attempt.cost.missing_price.as_deref().into()),
    Column("unknown_usage_field", Text, |attempt| attempt.unknown_usage_field.as_deref().into()),
    Column("region", Text, |attempt| attempt.region.as_deref().into()),
    Column("catalog_date", Text, |attempt| attempt.cost.catalog_date.map(|date| date.to_string()).into()),
    Column("other_models_cost_usd", Money, |attempt| attempt.cost.other_models_usd.into()),
    Column("backend_cost_usd", Money, |attempt| attempt.backend_cost.into()),
    Column("hourly_usd", Money, |attempt| match attempt.cost.price {
        Some(AppliedPrice::Hourly(price)) => price.into(),
        _ => Value::Null,
    }),
    Column("error_cause", Text, |attempt| attempt.error_cause().map(|cause| cause.as_str()).into()),
    Column("error_code", Text, |attempt| attempt.error_code().into()),
    Column("error_message", Text, |attempt| attempt.error_message().into()),
    Column("backoff_ms", Millis, |attempt| attempt.backoff.into()),
];

pub const OF_TASKS: &[Column<Task>] = &[
    Column("task_type", Text, |task| task.task_type.as_deref().into()),
    Column("task_source", Text, |task| task.source.as_str().into()),
    Column("labels", Json, |task| labels_of(&task.labels)),
    Column("model", Text, |task| common_value(task, summary::Column::Model)),
    Column("backend", Text, |task| common_value(task, summary::Column::Backend)),
    Column("client", Text, |task| common_value(task, summary::Column::Client)),
    Column("settled", Boolean, |task| task.settled.into()),
    Column("verdict", Text, |task| task.judgement.map(|judgement| judgement.verdict.as_str()).into()),
    Column("verdict_source", Text, |task| task.judgement.map(|judgement| judgement.source.as_str()).into()),
    Column("verdict_reason", Text, |task| task.reason.as_deref().into()),
    Column("calls", Integer, |task| task.calls.into()),
    Column("requests", Integer, |task| task.requests.into()),
    Column("attempts", Integer, |task| task.attempts.into()),
    Column("started_at", Time, |task| task.started_at.into()),
    Column("duration_ms", Millis, |task| task.duration().into()),
    Column("cost_usd", Money, |task| task.cost().into()),
    Column("cost_final", Boolean, |task| task.cost_is_final().into()),
    Column("cost_is_partial", Boolean, |task| task.cost_is_partial().into()),
    Column("wasted_cost_usd", Money, |task| task.wasted_cost().into()),
    Column("model_ms", Millis, |task| task.time_split().map(|time| time.model).into()),
    Column("retry_wait_ms", Millis, |task| task.time_split().map(|time| time.retry_wait).into()),
    Column("between_calls_ms", Millis, |task| task.time_split().map(|time| time.between_calls).into()),
    Column("repeated_calls", Integer, |task| task.repeated_calls().into()),
    Column("first_input_tokens", Integer, |task| task.prompt_growth().map(|(first, _)| first).into()),
    Column("max_input_tokens", Integer, |task| task.prompt_growth().map(|(_, largest)| largest).into()),
    Column("cache_miss_cost_usd", Money, |task| task.cache_miss_cost().into()),
    Column("extra_cost_usd", Money, |task| task.extra_cost.into()),
];

pub const OF_MINUTES: &[Column<Totals>] = &[
    Column("watched_ms", Millis, |totals| Elapsed::from_micros(totals.watched).into()),
    Column("busy_ms", Millis, |totals| Elapsed::from_micros(totals.busy).into()),
    Column("cost_usd", Money, |totals| (totals.cost - totals.allocated).into()),
    Column("allocated_cost_usd", Money, |totals| totals.allocated.into()),
];

/// Returns one value for each column. All are NULL if there is no `source`.
fn values<'a, T>(columns: &'static [Column<T>], source: Option<&'a T>) -> impl Iterator<Item = Value<'a>> {
    columns.iter().map(move |Column(_, _, value_of)| source.map_or(Value::Null, value_of))
}

/// A request's row also holds its last attempt, so that most requests take only one row.
pub fn request_values(record: &Record) -> impl Iterator<Item = Value<'_>> {
    values(OF_REQUESTS, Some(record)).chain(values(OF_ATTEMPTS, record.last_attempt()))
}

pub fn attempt_values(attempt: &Attempt) -> impl Iterator<Item = Value<'_>> {
    values(OF_ATTEMPTS, Some(attempt))
}

pub fn task_values(task: &Task) -> impl Iterator<Item = Value<'_>> {
    values(OF_TASKS, Some(task))
}

pub fn minute_values(totals: Option<&Totals>) -> impl Iterator<Item = Value<'_>> {
    values(OF_MINUTES, totals)
}

fn json_of<T: Serialize + Default + PartialEq>(object: &T) -> Value<'static> {
    if *object == T::default() { Value::Null } else { serde_json::to_string(object).ok().into() }
}

fn labels_of(labels: &Labels) -> Value<'static> {
    // PostgreSQL's JSON cannot hold a NUL, and one such label would make every query of the labels fail.
    let storable: BTreeMap<_, _> =
        labels.iter().map(|(name, value)| (storable_text(name), storable_text(value))).collect();
    json_of(&storable)
}

/// Returns the value that all of a task's requests have in a dimension.
fn common_value(task: &Task, column: summary::Column) -> Value<'_> {
    match TaskDimensions::read(&task.dimensions).unwrap_or_default().value(column) {
        summary::Value::Missing => Value::Null,
        summary::Value::One(text) => text.into(),
        summary::Value::Mixed => summary::MIXED.into(),
    }
}

//! Says what becomes of every field of a record and an attempt in their spans.
//!
//! A span's `streamgauge.*` attributes are generated from the public JSON, except for its lists. The patterns
//! here have no `..`, so a new field does not compile until it is placed in one of their groups.

use super::attributes::Attributes;
use crate::record::{Attempt, Record};

pub fn record_attributes(record: &Record) -> Attributes {
    let Record {
        // These become attributes through the JSON.
        id: _,
        call_id: _,
        task_id: _,
        task_source: _,
        tenant: _,
        task_type: _,
        labels: _,
        session_id: _,
        client: _,
        client_version: _,
        subagent: _,
        subagent_id: _,
        api: _,
        model: _,
        route: _,
        streamed: _,
        sampling: _,
        status: _,
        outcome: _,
        partial: _,
        arrived_at: _,
        arrival_clock: _,
        dispatch: _,
        first_byte: _,
        first_token: _,
        first_answer: _,
        last_token: _,
        total: _,
        token_events: _,
        max_gap: _,
        tpot: _,
        proxy_delay: _,
        client_blocked: _,
        client_rtt: _,
        client_first_token: _,
        prompt_hash: _,
        client_retry: _,
        caller_wait: _,
        cache_miss: _,
        error: _,
        undelivered_token_events: _,

        // These become the span's context, its events and its child spans, in `build.rs`.
        trace: _,
        stalls: _,
        attempts: _,
        // This decides `streamgauge.served` and the span's status.
        answered: _,
        reasoning_hidden: _,
        // This is left out because a span must not grow with the length of its stream.
        gaps: _,
        // These are left out because they are only inputs to retry correlation.
        declared_retry: _,
        fingerprint: _,
        // These are left out because they are only inputs to conversations, repeated calls and cache misses.
        awaits_tool_result: _,
        continues_stored: _,
        outline: _,
    } = record;
    Attributes::from_json(record)
}

pub fn attempt_attributes(attempt: &Attempt) -> Attributes {
    let Attempt {
        // These become attributes through the JSON.
        backend: _,
        instance: _,
        model: _,
        served_model: _,
        service_tier: _,
        backend_request_id: _,
        response_id: _,
        finish_reason: _,
        concurrency: _,
        started: _,
        first_token: _,
        ended: _,
        status: _,
        outcome: _,
        engine: _,
        usage: _,
        usage_source: _,
        region: _,
        unknown_usage_field: _,
        backend_cost: _,
        cost: _,
        error: _,
        backoff: _,

        // This is left out because it is a list. Its cost is part of the attempt's.
        other_models: _,

        // This is left out because the span shows it as the outcome `unmeasured`, beside the finish reason itself.
        has_unknown_finish_reason: _,
        // This is left out because it is only an input to pricing, whose result the span has.
        has_unknown_usage: _,
    } = attempt;
    Attributes::from_json(attempt)
}

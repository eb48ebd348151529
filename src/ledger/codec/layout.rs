//! The stored layout of every struct.
//!
//! A list of fields may only grow at its end, and only together with a new format number. Each struct is destructured
//! without `..`, so a field that is missing from its list does not compile.

use jiff::Timestamp;

use super::{Stored, stored_as};
use crate::{
    ledger::{
        DropWindow, HourlyReading, Timing,
        minute::{Minute, Second, Seconds, Totals},
    },
    record::{
        Api, AppliedPrice, ArrivalClock, Attempt, CacheMiss, CacheMissCause, CallKeys, CatalogDate, CodedEnum, Cost,
        CostSource, Elapsed, Endpoint, EngineTimings, ErrorCause, ErrorDetail, Extra, Extras, OtherModel, Outcome,
        Outline, PromptShape, Rates, Record, RequestId, Sampling, Stall, TaskKey, TaskSource, Trace, Usage,
        UsageSource, Usd, Verdict, VerdictSource,
    },
    task::{AnsweredPrompt, CountedTotals, Judgement, Pause, Pauses, Prompts, Task, Waste, cache::CachedPrompt},
};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The first field is the lowest bit.
fn presence_mask(present: &[bool]) -> u64 {
    present.iter().rev().fold(0, |mask, &is_present| mask << 1 | u64::from(is_present))
}

/// Implements `Stored` for a struct, with its fields in the given order.
///
/// The fields under `columns` are left out of the encoded body, because they have SQL columns or tables of their own.
/// The macro declares a struct that holds them, so that every reader of the body has to supply all of them.
macro_rules! layout {
    ($name:ident { $($field:ident),* $(,)? } $(columns $columns:ident { $($column:ident: $type:ty),* $(,)? })?) => {
        impl Stored for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let Self { $($field,)* $($($column: _,)*)? } = self;
                let present = [$(!is_default($field)),*];
                presence_mask(&present).put(out);
                let mut present = present.into_iter();
                $(if present.next() == Some(true) {
                    $field.put_field(out);
                })*
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let mut mask = u64::take(input)?;
                let mut is_present = || {
                    let bit = mask & 1;
                    mask >>= 1;
                    bit == 1
                };
                let value = Self {
                    $($field: if is_present() { Stored::take_field(input)? } else { Default::default() },)*
                    $($($column: Default::default(),)*)?
                };
                // A bit that is left over stands for a field that this build does not know.
                if mask != 0 {
                    return None;
                }
                Some(value)
            }
        }

        $(
            /// The fields that are stored outside the encoded body.
            pub struct $columns {
                $(pub $column: $type,)*
            }

            impl $columns {
                /// Fills these fields into a decoded body.
                pub fn complete(self, mut body: $name) -> $name {
                    $(body.$column = self.$column;)*
                    body
                }
            }
        )?
    };
}

/// Stores each of these enums as its one-byte code.
macro_rules! enums {
    ($($name:ty),*) => {$(stored_as!($name, u8, |word| word.code(), CodedEnum::from_code);)*};
}

enums!(
    Api,
    ArrivalClock,
    CacheMissCause,
    CostSource,
    ErrorCause,
    Extra,
    Outcome,
    TaskSource,
    UsageSource,
    Verdict,
    VerdictSource
);

layout!(Record {
    task_source, tenant, task_type, labels, session_id, api, model, route, streamed, sampling, status, outcome,
    answered, partial, arrival_clock, dispatch, first_byte, first_token, first_answer, last_token, total, token_events,
    max_gap, stalls, tpot, proxy_delay, client_blocked, client_rtt, client_first_token, declared_retry, fingerprint,
    prompt_hash, client_retry, caller_wait, trace, attempts, reasoning_hidden,
    client, client_version, subagent, subagent_id,
    awaits_tool_result, continues_stored, cache_miss,
    error, undelivered_token_events,
} columns RecordColumns {
    id: RequestId, call_id: RequestId, arrived_at: Timestamp, task_id: String, gaps: Vec<Elapsed>,
    outline: Option<Box<Outline>>,
});

layout!(Attempt {
    backend,
    instance,
    model,
    served_model,
    service_tier,
    backend_request_id,
    response_id,
    finish_reason,
    concurrency,
    started,
    first_token,
    ended,
    status,
    outcome,
    engine,
    usage,
    usage_source,
    backend_cost,
    cost,
    has_unknown_finish_reason,
    has_unknown_usage,
    region,
    other_models,
    unknown_usage_field,
    error,
    backoff,
});

layout!(Usage { input, output, cached_input, cache_write, cache_write_1h, reasoning, extras });
layout!(OtherModel { model, declined, usage });
layout!(Cost { usd, source, pending, price, extra_rates, other_models_usd, missing_price, catalog_date });
layout!(Rates { input, cached_input, cache_write, cache_write_1h, output });
layout!(Sampling { max_tokens, temperature, top_p, choices, reasoning_effort });
layout!(EngineTimings { queue, prefill, decode });
layout!(ErrorDetail { cause, code, message });
layout!(Stall { at, gap, proxy, client });
layout!(Trace { trace_id, span_id, parent_span_id, sampled, state, path, is_https });
layout!(Endpoint { backend, instance });
layout!(TaskKey { tenant, id });

layout!(CacheMiss { cause, tokens, predecessor, changed_message });
layout!(Outline { made, handed_back, prompt });
layout!(CallKeys { keys, likeness });
layout!(PromptShape {
    tools,
    system,
    messages,
    message_count,
    leading_messages,
    has_cache_marker,
    cache_minutes,
    continues,
    stored_as,
});
layout!(CachedPrompt { id, arrived_at, finished_at, model, endpoint, input, used_cache, shape });

layout!(Task {
    task_type, source, labels, settled, judgement, reason, reported_at, inferred, last_request, retry_until,
    correlation_pending, calls, requests, attempts, started_at, priced_attempts, unpriced_requests, pending_requests,
    known_cost, failed_spend, counted, links, dimensions, trace_session,
    expects_request, is_tracked, pauses, prompts, cache_misses, priced_cache_misses, known_cache_miss_cost, extra_cost,
} columns TaskColumns { key: TaskKey, ended_at: Timestamp, due_at: Option<Timestamp> });

layout!(Pause { from, length, retry_wait, between_calls });
stored_as!(Pauses, Vec<Pause>, |pauses| pauses.0.clone(), |pauses| Some(Pauses(pauses)));
layout!(Prompts { answered, repeated_calls, first_input, max_input, first_input_at });
layout!(AnsweredPrompt { hash, last_asked_at, first_answered_at });
layout!(Judgement { verdict, source });
layout!(Waste { retried, cancelled, failed_request, failed_task });
layout!(CountedTotals { judgement, cost, waste, extra_cost });

stored_as!(CatalogDate, u16, |date| date.0, |days| Some(CatalogDate(days)));
stored_as!(Extras<u32>, Vec<(Extra, u32)>, |extras| extras.used().collect(), |used| {
    let mut extras = Extras::default();
    for (extra, count) in used {
        extras[extra] = count;
    }
    Some(extras)
});

impl Stored for AppliedPrice {
    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Hourly(price) => (0_u8, price).put(out),
            Self::Tokens(rates) => (1_u8, rates).put(out),
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        match u8::take(input)? {
            0 => Usd::take(input).map(Self::Hourly),
            1 => Rates::take(input).map(Self::Tokens),
            _ => None,
        }
    }
}

layout!(Timing { request, tenant, first_token });
layout!(HourlyReading { endpoint, hourly_price, from, length, busy, attempt_time });
layout!(DropWindow { id, first_at, last_at, requests });
layout!(Second { hourly_price, watched_from, watched_to, busy, attempt_time, shared_time, allocated });
layout!(Minute { seconds, uncounted, is_stale, earliest_arrival });
layout!(Totals { watched, busy, attempt_time, cost, allocated });

impl Stored for Seconds {
    fn put(&self, out: &mut Vec<u8>) {
        for run in self.0.chunk_by(PartialEq::eq) {
            (run.len() as u8, run[0]).put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let mut seconds = Self::default();
        let mut unread = seconds.0.as_mut_slice();
        while !unread.is_empty() {
            let (length, second) = <(u8, Second)>::take(input)?;
            unread.split_off_mut(..usize::from(length))?.fill(second);
        }
        Some(seconds)
    }
}

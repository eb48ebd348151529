//! The stored layout of every struct. A list may grow at its end, with a new format number, and never otherwise.

use super::{Stored, stored_as};
use crate::{
    ledger::{
        Loss, Timing, Watch,
        minute::{Minute, Second, Seconds, Totals},
    },
    record::{
        Api, AppliedPrice, ArrivalClock, Attempt, Cost, CostSource, Endpoint, EngineTimings, Outcome, Rates, Record,
        Sampling, Stall, TaskKey, TaskSource, Trace, Usage, UsageSource, Usd, Verdict, VerdictSource, Word,
    },
    task::{Counted, Judgement, Task, Waste},
};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Fields after `apart` are stored elsewhere, and are read as their defaults.
macro_rules! layout {
    ($name:ident { $($field:ident),* $(,)? } $(apart { $($apart:ident),* })?) => {
        impl Stored for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let present = [$(!is_default(&self.$field)),*];
                present.iter().rev().fold(0_u64, |mask, &is_present| mask << 1 | u64::from(is_present)).put(out);
                let mut present = present.into_iter();
                $(if present.next() == Some(true) {
                    self.$field.put_field(out);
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
                    $($($apart: Default::default(),)*)?
                };
                (mask == 0).then_some(value)
            }
        }
    };
}

macro_rules! words {
    ($($name:ty),*) => {$(stored_as!($name, u8, |word| word.code(), Word::from_code);)*};
}

words!(Api, ArrivalClock, CostSource, Outcome, TaskSource, UsageSource, Verdict, VerdictSource);

layout!(Record {
    task_source, tenant, task_type, labels, session_id, api, model, route, streamed, sampling, status, outcome,
    answered, partial, arrival_clock, dispatch, first_byte, first_token, first_answer, last_token, total, token_events,
    max_gap, stalls, tpot, proxy_delay, client_blocked, client_rtt, client_first_token, declared_retry, fingerprint,
    prompt_hash, client_retry, caller_wait, trace, attempts,
} apart { id, call_id, task_id, arrived_at, gaps });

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
});

layout!(Usage { input, output, cached_input, cache_write, cache_write_1h, reasoning });
layout!(Cost { usd, source, pending, price });
layout!(Rates { input, cached_input, cache_write, cache_write_1h, output });
layout!(Sampling { max_tokens, temperature, top_p, choices, reasoning_effort });
layout!(EngineTimings { queue, prefill, decode });
layout!(Stall { at, gap, proxy, client });
layout!(Trace { trace_id, span_id, parent_span_id, sampled, state });
layout!(Endpoint { backend, instance });
layout!(TaskKey { tenant, id });

layout!(Task {
    task_type, source, labels, settled, judgement, reason, reported_at, inferred, last_request, retry_until, undecided,
    calls, requests, attempts, started_at, priced_attempts, unpriced_requests, pending_requests, known_cost,
    failed_spend, counted, links, traits,
} apart { key, ended_at, due_at });

layout!(Judgement { verdict, source });
layout!(Waste { retried, cancelled, failed_request, failed_task });
layout!(Counted { judgement, cost, waste });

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
layout!(Watch { endpoint, hourly_price, from, length, busy, attempt_time });
layout!(Loss { id, first_at, last_at, requests });
layout!(Second { hourly_price, watched_from, watched_to, busy, attempt_time, shared_time, allocated });
layout!(Minute { seconds, uncounted, is_stale, earliest_arrival });
layout!(Totals { watched, busy, attempt_time, cost, allocated });

impl Stored for Seconds {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.chunk_by(PartialEq::eq).for_each(|run| (run.len() as u8, run[0]).put(out));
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

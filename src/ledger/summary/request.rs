//! The summary of a request, as reports read it. Times are microseconds.

use anyhow::Result;

use super::{
    Changes, Column, Name, Names, Value,
    block::{Rows, Summary},
    dimensions::labels_of,
    task::task_tag,
};
use crate::{
    ledger::{Entry, Gaps, Ledger, timestamps},
    record::{
        Attempt, CacheMissCause, CatalogDate, CostSource, Elapsed, ErrorCause, Outcome, Record, Sampling, UsageSource,
        Usd,
    },
    slo::{Timings, streamed_tokens},
    task::WasteCause,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestSummary {
    pub arrived_at: i64,
    /// Tells this request from others that arrived in the same microsecond.
    pub tag: u32,
    pub task_tag: u64,
    /// The start of its `prompt_hash`. It is `None` if that covers only the messages after a stored response.
    pub prompt: Option<u64>,
    pub task_id: Name,
    /// The `id_hash` of its trace id, or 0.
    pub trace_hash: u32,
    pub columns: [Name; Column::OF_REQUESTS.len()],
    pub labels: Name,
    /// The sampling settings other than `max_tokens`, as a line of text.
    pub sampling: Name,
    pub max_tokens: Option<u64>,
    pub streamed: bool,
    pub answered: bool,
    pub outcome: Outcome,
    pub error_cause: Option<ErrorCause>,
    pub timings: Timings,
    pub caller_wait: Option<u64>,
    pub token_events: u32,
    /// The number of tokens that those events carried, if it is known.
    pub streamed_tokens: Option<u64>,
    pub cache_miss: Option<MissSummary>,
    pub attempts: Vec<AttemptSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissSummary {
    pub cause: CacheMissCause,
    pub tokens: u64,
    pub cost: Option<Usd>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AttemptSummary {
    pub columns: [Name; Column::OF_ATTEMPTS.len()],
    pub instance: Name,
    pub concurrency: u32,
    pub started: u64,
    pub first_token: Option<u64>,
    pub ended: u64,
    /// The proxy's pause after it.
    pub backoff: u64,
    pub outcome: Outcome,
    pub error_cause: Option<ErrorCause>,
    pub input: Option<u64>,
    pub cached_input: Option<u64>,
    pub output: u64,
    pub cost: Option<Usd>,
    /// The bits that are defined below, and the waste cause from `WASTE_SHIFT` up.
    pub(super) flags: u8,
    /// The queue, prefill and decode times from the engine's response.
    pub engine: Option<[Option<u64>; 3]>,
    /// The finish reason, if it is not one that the proxy knows.
    pub unknown_finish_reason: Name,
    pub catalog_date: Option<CatalogDate>,
    /// The `id_hash` of the backend's id for the request and of its id for the response, or 0.
    pub id_hashes: [u32; 2],
}

const HOURLY: u8 = 1;
const PENDING: u8 = 1 << 1;
const PARTIAL_COST: u8 = 1 << 2;
const ESTIMATED_COST: u8 = 1 << 3;
const ESTIMATED_COUNTS: u8 = 1 << 4;
const WASTE_SHIFT: u32 = 5;

/// Shortens an id that people search for. Two ids may have the same hash.
pub fn id_hash(id: &[u8]) -> u32 {
    crc32fast::hash(id)
}

/// It is the end of the request's id, which is random.
pub fn request_tag(record: &Record) -> u32 {
    u128::from_be_bytes(*record.id.as_bytes()) as u32
}

fn prompt_tag(record: &Record) -> Option<u64> {
    let hash = record.prompt_hash.filter(|_| !record.continues_stored)?;
    // One bit is dropped so that `from_optional` can add one.
    Some(u128::from_le_bytes(hash.0) as u64 >> 1)
}

impl RequestSummary {
    /// `superseded` is true if the client retried the request.
    pub fn of(record: &Record, superseded: bool, names: &mut Names) -> Self {
        let attempts = record.attempts.iter().enumerate().map(|(index, attempt)| {
            AttemptSummary::of(record, attempt, WasteCause::of(record, index, superseded, None), names)
        });
        Self {
            attempts: attempts.collect(),
            arrived_at: record.arrived_at.as_microsecond(),
            tag: request_tag(record),
            task_tag: task_tag(record.tenant.as_deref(), &record.task_id),
            prompt: prompt_tag(record),
            task_id: names.add(Value::One(&record.task_id)),
            trace_hash: record.trace.as_ref().map_or(0, |trace| id_hash(&trace.trace_id.to_be_bytes())),
            columns: Column::OF_REQUESTS.map(|column| names.add(column.value(record, None).into())),
            labels: names.add_labels(&labels_of(record)),
            sampling: describe(&record.sampling).map_or(Name::MISSING, |text| names.add(Value::One(&text))),
            max_tokens: record.sampling.max_tokens,
            streamed: record.streamed,
            answered: record.answered,
            outcome: record.outcome,
            error_cause: record.error_cause(),
            timings: Timings::of(record),
            caller_wait: record.caller_wait.map(Elapsed::micros),
            token_events: record.token_events,
            streamed_tokens: streamed_tokens(record),
            cache_miss: record.cache_miss.map(|miss| MissSummary {
                cause: miss.cause,
                tokens: miss.tokens,
                cost: record.cache_miss_cost(),
            }),
        }
    }

    /// Returns the time per output token, even for a request that has no TPOT.
    #[inline]
    pub fn pace(&self) -> Option<u64> {
        let estimate =
            || self.attempts.last().filter(|attempt| attempt.has_estimated_counts()).map(|attempt| attempt.output);
        self.timings.pace(self.token_events, || self.streamed_tokens.or_else(estimate))
    }
}

impl Summary for RequestSummary {
    const KIND: i64 = 0;
    const TABLE: &str = "requests";
    const TIME_COLUMN: &str = "arrived_at";

    fn at(&self) -> i64 {
        self.arrived_at
    }

    fn started_at(&self) -> i64 {
        self.arrived_at
    }

    fn changed(changes: &Changes) -> &[i64] {
        &changes.requests
    }

    fn from_rows(
        ledger: &mut Ledger,
        rows: Rows,
        names: &mut Names,
        mut visit: impl FnMut(&mut Names, Self, Vec<u8>),
    ) -> Result<()> {
        let summarize = |entry: Entry| {
            let summary = Self::of(&entry.record, entry.superseded, names);
            visit(names, summary, entry.itl);
            Ok(())
        };
        match rows {
            Rows::Within(range) => ledger.scan_requests(timestamps(range), Gaps::Without, summarize),
            Rows::At(instants) => ledger.requests_at(instants, summarize),
        }
    }

    fn names_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        let of_attempts = self.attempts.iter_mut().flat_map(|attempt| {
            attempt.columns.iter_mut().chain([&mut attempt.instance, &mut attempt.unknown_finish_reason])
        });
        self.columns.iter_mut().chain([&mut self.labels, &mut self.sampling, &mut self.task_id]).chain(of_attempts)
    }
}

impl AttemptSummary {
    fn of(record: &Record, attempt: &Attempt, waste: Option<WasteCause>, names: &mut Names) -> Self {
        let is_by_token = !matches!(attempt.cost.source, CostSource::Hourly | CostSource::Backend);
        let has_estimated_counts = attempt.usage_source == UsageSource::Estimated;
        let conditions = [
            (HOURLY, attempt.cost.source == CostSource::Hourly),
            (PENDING, attempt.cost.pending),
            (PARTIAL_COST, attempt.cost_is_partial()),
            (ESTIMATED_COST, is_by_token && has_estimated_counts),
            (ESTIMATED_COUNTS, has_estimated_counts),
        ];
        let flags: u8 = conditions.into_iter().map(|(bit, is_set)| bit * u8::from(is_set)).sum();
        let engine = [attempt.engine.queue, attempt.engine.prefill, attempt.engine.decode];
        let has_engine_timings = engine.iter().any(Option::is_some);
        let unknown_finish_reason =
            if attempt.has_unknown_finish_reason { attempt.finish_reason.as_deref() } else { None };
        Self {
            columns: Column::OF_ATTEMPTS.map(|column| names.add(column.value(record, Some(attempt)).into())),
            instance: names.add(attempt.instance.as_deref().into()),
            concurrency: attempt.concurrency,
            started: attempt.started.micros(),
            first_token: attempt.first_token.map(Elapsed::micros),
            ended: attempt.ended.micros(),
            backoff: attempt.backoff.map_or(0, Elapsed::micros),
            outcome: attempt.outcome,
            error_cause: attempt.error_cause(),
            id_hashes: [&attempt.backend_request_id, &attempt.response_id]
                .map(|id| id.as_ref().map_or(0, |id| id_hash(id.as_bytes()))),
            input: attempt.usage.input,
            cached_input: attempt.usage.cached_input,
            output: attempt.usage.output.unwrap_or(0),
            cost: attempt.cost.usd,
            catalog_date: attempt.cost.catalog_date,
            unknown_finish_reason: names.add(unknown_finish_reason.into()),
            flags: flags | waste.map_or(0, |cause| cause as u8 + 1) << WASTE_SHIFT,
            engine: if has_engine_timings { Some(engine.map(|time| time.map(Elapsed::micros))) } else { None },
        }
    }

    pub fn backend(&self) -> Name {
        self.columns[0]
    }

    pub fn length(&self) -> u64 {
        self.ended.saturating_sub(self.started)
    }

    pub fn is_hourly(&self) -> bool {
        self.flags & HOURLY != 0
    }

    pub fn is_pending(&self) -> bool {
        self.flags & PENDING != 0
    }

    pub fn is_unpriced(&self) -> bool {
        self.cost_is_partial() && self.cost.is_none()
    }

    pub fn cost_is_partial(&self) -> bool {
        self.flags & PARTIAL_COST != 0
    }

    pub fn has_estimated_cost(&self) -> bool {
        self.flags & ESTIMATED_COST != 0
    }

    pub fn has_estimated_counts(&self) -> bool {
        self.flags & ESTIMATED_COUNTS != 0
    }

    /// Returns the cause if the attempt is waste whatever its task's verdict is.
    pub fn waste(&self) -> Option<WasteCause> {
        WasteCause::ALL.get(usize::from(self.flags >> WASTE_SHIFT).checked_sub(1)?).copied()
    }
}

fn describe(sampling: &Sampling) -> Option<String> {
    let settings = [
        sampling.temperature.map(|value| format!("temperature={value}")),
        sampling.top_p.map(|value| format!("top_p={value}")),
        sampling.choices.filter(|&choices| choices != 1).map(|value| format!("n={value}")),
        sampling.reasoning_effort.as_ref().map(|value| format!("reasoning_effort={value}")),
    ];
    settings.into_iter().flatten().reduce(|line, setting| line + " " + &setting)
}

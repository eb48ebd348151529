//! The request record, from which every metric, span and report is derived, and the types of its fields.

pub mod amount;
mod cache_miss;
mod catalog_date;
mod elapsed;
mod enums;
mod error;
mod extras;
mod id;
mod json;
mod money;
mod outline;
pub mod redact;
pub mod text;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    cache_miss::CacheMiss,
    catalog_date::CatalogDate,
    elapsed::Elapsed,
    enums::{
        Api, ArrivalClock, CacheMissCause, CodedEnum, CostSource, ErrorCause, Extra, Family, Outcome, TaskSource,
        UsageSource, Verdict, VerdictSource,
    },
    error::ErrorDetail,
    extras::{Extras, OtherModel},
    id::{Digest, Endpoint, RequestId, TaskKey, Trace, TraceParent},
    money::Usd,
    outline::{CallKeys, Outline, PromptShape},
};

pub type Labels = BTreeMap<String, String>;

/// Everything that is known about one HTTP request from a client, including its attempts. It holds no prompt, answer
/// or key, unless an error's message is recorded and quotes the prompt. Times count from the request's arrival, and a time is `None` if its event did not happen.
///
/// The data path fills a record and submits it when the request ends. The pipeline prices it, and the ledger correlates
/// it with the client's other requests, which makes its call, its task, `caller_wait` and `cache_miss` final.
///
/// A new field does not compile until `json.rs` and `telemetry/spans/fields.rs` say what becomes of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub id: RequestId,
    /// The id of the call, which is a request together with the client's own retries of it.
    pub call_id: RequestId,
    /// If the client named no task, the call is a task of its own, and this is the call's id as text.
    pub task_id: String,
    pub task_source: TaskSource,
    pub tenant: Option<String>,
    pub task_type: Option<String>,
    pub labels: Labels,
    /// The conversation id that the client sent, whether or not it named the task.
    pub session_id: Option<String>,
    /// The program that sent the request, from its User-Agent.
    pub client: Option<String>,
    pub client_version: Option<String>,
    /// The kind of subagent that made the request, such as `Explore`, if a coding agent said so.
    pub subagent: Option<String>,
    /// Tells apart the subagents of one session.
    pub subagent_id: Option<String>,

    pub api: Api,
    /// The model that the client asked for.
    pub model: Option<String>,
    /// The `model` pattern of the route that matched.
    pub route: Option<String>,
    pub streamed: bool,
    pub sampling: Sampling,
    /// The HTTP status that was sent to the client.
    pub status: Option<u16>,
    pub outcome: Outcome,
    /// The error that the client got. Read it with `error_cause`, which knows the errors that have none.
    pub error: Option<Box<ErrorDetail>>,
    /// True if the response held output other than reasoning.
    pub answered: bool,
    /// True if reasoning was billed, but was not streamed in full.
    pub reasoning_hidden: bool,
    /// True if some of the response could not be parsed.
    pub partial: bool,

    pub arrived_at: Timestamp,
    pub arrival_clock: ArrivalClock,
    /// When the first attempt started, after the upload and any queueing.
    pub dispatch: Option<Elapsed>,
    pub first_byte: Option<Elapsed>,
    pub first_token: Option<Elapsed>,
    pub first_answer: Option<Elapsed>,
    pub last_token: Option<Elapsed>,
    pub total: Elapsed,
    pub token_events: u32,
    /// The token events that came from the backend, but that the client's connection never took.
    pub undelivered_token_events: u32,
    /// The gaps between token events, in order of delivery. The list is empty once retention has removed them.
    pub gaps: Vec<Elapsed>,
    pub max_gap: Option<Elapsed>,
    /// The longest waits after a token, in order of time.
    pub stalls: Vec<Stall>,
    pub tpot: Option<Elapsed>,
    /// The longest that the proxy held a token event, not counting waits for the client.
    pub proxy_delay: Option<Elapsed>,
    /// The time spent waiting for a client that did not read.
    pub client_blocked: Elapsed,
    pub client_rtt: Option<Elapsed>,
    /// The time to first token by the client's own clock, if the client reported it.
    pub client_first_token: Option<Elapsed>,

    /// The count in `x-stainless-retry-count`.
    pub declared_retry: Option<u32>,
    /// A keyed hash of the credential, path, task header and body. A client's retries have the same fingerprint.
    pub fingerprint: Option<Digest>,
    /// A keyed hash of the prompt alone, so it is the same across models and settings.
    pub prompt_hash: Option<Digest>,
    /// The request's position in its call: 0 for the first try, 1 for the client's first retry.
    pub client_retry: u32,
    /// The time from the arrival of the call's first try to the first token.
    pub caller_wait: Option<Elapsed>,
    /// True if the client named no task and the answer called a tool, so that a later request may continue this one.
    pub awaits_tool_result: bool,
    /// True if the earlier messages are stored at the backend, so that `prompt_hash` covers only the latest ones.
    pub continues_stored: bool,
    /// A stored request has none.
    pub outline: Option<Box<Outline>>,
    pub cache_miss: Option<CacheMiss>,

    pub trace: Option<Trace>,
    pub attempts: Vec<Attempt>,
}

/// One exchange with one backend. Times count from the arrival of its request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attempt {
    pub backend: String,
    /// The instance's address, if the backend's instances are discovered.
    pub instance: Option<String>,
    /// The model that the backend was asked for, which a fallback may have replaced.
    pub model: Option<String>,
    pub served_model: Option<String>,
    pub service_tier: Option<String>,
    /// The backend's request id header, or else the id in its response body.
    pub backend_request_id: Option<String>,
    /// The id in the response body.
    pub response_id: Option<String>,
    pub finish_reason: Option<String>,
    /// True if the finish reason is neither standard nor configured, which makes the outcome `unmeasured`.
    pub has_unknown_finish_reason: bool,
    /// How many attempts this replica had in flight on the instance at dispatch, including this one.
    pub concurrency: u32,

    pub started: Elapsed,
    /// When the first token arrived from the backend. `Record::first_token` is when it was delivered to the client.
    pub first_token: Option<Elapsed>,
    pub ended: Elapsed,
    pub status: Option<u16>,
    pub outcome: Outcome,
    pub error: Option<Box<ErrorDetail>>,
    /// How long the proxy paused after this attempt, if it meant to make another. Any further wait was in a queue.
    pub backoff: Option<Elapsed>,
    pub engine: EngineTimings,

    pub usage: Usage,
    pub usage_source: UsageSource,
    /// True if the attempt may have been billed, but its usage was not reported and cannot be estimated.
    pub has_unknown_usage: bool,
    /// Where the backend says that it ran the model, which may change the price.
    pub region: Option<String>,
    pub other_models: Vec<OtherModel>,
    /// The name of a field in the usage that looks billable, but that the proxy does not know.
    pub unknown_usage_field: Option<String>,
    /// What the backend said that it charged.
    pub backend_cost: Option<Usd>,
    pub cost: Cost,
}

/// Token counts. Cached and written tokens are part of input, and reasoning is part of output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: Option<u64>,
    pub cached_input: Option<u64>,
    pub cache_write: Option<u64>,
    /// The part of `cache_write` that is kept for an hour, which Anthropic prices apart.
    pub cache_write_1h: Option<u64>,
    pub output: Option<u64>,
    pub reasoning: Option<u64>,
    /// Each count of tokens is part of the count that it is named after, and cached audio is part of input audio too.
    /// Citations are the exception: they are neither input nor output.
    pub extras: Extras<u32>,
}

/// What an attempt cost, with the price that was used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub usd: Option<Usd>,
    pub source: CostSource,
    /// True while the attempt's share of an hourly price is not known yet.
    pub pending: bool,
    pub price: Option<AppliedPrice>,
    /// The rates of the extras that were charged apart, by their keys in `[prices]`.
    pub extra_rates: BTreeMap<String, Usd>,
    /// The part of `usd` that other models' turns cost.
    pub other_models_usd: Option<Usd>,
    /// The first billable thing that had no price. `usd` is then a lower bound.
    pub missing_price: Option<String>,
    /// The date of the catalog, if any rate came from it.
    pub catalog_date: Option<CatalogDate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppliedPrice {
    Hourly(Usd),
    Tokens(Rates),
}

/// USD per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rates {
    pub input: Usd,
    pub cached_input: Usd,
    pub cache_write: Usd,
    pub cache_write_1h: Usd,
    pub output: Usd,
}

/// A verdict that a client or a file gave for a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerdictReport {
    pub task: TaskKey,
    pub verdict: Verdict,
    pub reason: Option<String>,
    /// A cost outside the model, such as human review. `None` keeps the one that was reported before.
    pub extra_cost: Option<Usd>,
}

/// The settings that decide how much work a request is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sampling {
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub choices: Option<u32>,
    pub reasoning_effort: Option<String>,
}

/// The durations that some engines put in their answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EngineTimings {
    pub queue: Option<Elapsed>,
    pub prefill: Option<Elapsed>,
    pub decode: Option<Elapsed>,
}

/// A long gap, split by who caused it. The part that neither the proxy nor the client caused is the backend's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stall {
    /// When the gap ended.
    pub at: Elapsed,
    pub gap: Elapsed,
    pub proxy: Elapsed,
    pub client: Elapsed,
}

impl Stall {
    /// A silence this long is a stall.
    pub const SHORTEST: Elapsed = Elapsed::from_millis(250);
    /// A record keeps this many, the longest ones.
    pub const MAX_KEPT: usize = 32;

    /// True if the silence after a stream's last token counts toward its longest. Every served stream takes a moment to
    /// end, so there it counts only if it is a stall.
    pub fn counts_at_end(silence: Elapsed, is_served: bool) -> bool {
        !is_served || silence >= Self::SHORTEST
    }

    pub fn backend(&self) -> Elapsed {
        self.gap - self.proxy - self.client
    }
}

impl Record {
    pub fn last_attempt(&self) -> Option<&Attempt> {
        self.attempts.last()
    }

    pub fn ended_at(&self) -> Timestamp {
        self.total.after(self.arrived_at)
    }

    pub fn is_served(&self) -> bool {
        self.outcome.is_served(self.answered)
    }

    pub fn is_error(&self) -> bool {
        self.outcome.is_error(self.answered)
    }

    /// True for a stream whose client waited for tokens, so that it counts in latency figures and against the SLO.
    pub fn awaited_tokens(&self) -> bool {
        self.streamed && !self.outcome.needed_no_token(self.answered, self.first_token.is_some())
    }

    /// The longest gap, or the silence at the end of the stream if that is longer.
    pub fn longest_silence(&self) -> Option<Elapsed> {
        let at_end = self.last_token.map(|last| self.total - last);
        self.max_gap.max(at_end.filter(|&silence| Stall::counts_at_end(silence, self.is_served())))
    }

    /// The token counts of the last attempt.
    pub fn usage(&self) -> Usage {
        self.last_attempt().map(|attempt| attempt.usage).unwrap_or_default()
    }

    pub fn usage_source(&self) -> UsageSource {
        self.last_attempt().map(|attempt| attempt.usage_source).unwrap_or_default()
    }

    /// The known cost of all attempts.
    pub fn cost(&self) -> Option<Usd> {
        self.attempts.iter().filter_map(|attempt| attempt.cost.usd).reduce(|sum, usd| sum + usd)
    }

    /// Returns `Mixed` if the attempts' sources differ, and `None` if there was no attempt.
    pub fn cost_source(&self) -> Option<CostSource> {
        let sources = self.attempts.iter().map(|attempt| attempt.cost.source);
        sources.reduce(|one, other| if one == other { one } else { CostSource::Mixed })
    }

    pub fn cost_is_final(&self) -> bool {
        !self.attempts.iter().any(|attempt| attempt.cost.pending)
    }

    /// True if any attempt used tokens that have no known price.
    pub fn is_unpriced(&self) -> bool {
        self.attempts.iter().any(Attempt::is_unpriced)
    }

    pub fn cost_is_partial(&self) -> bool {
        self.attempts.iter().any(Attempt::cost_is_partial)
    }
}

impl Attempt {
    /// True if it may have been billed and has no known price. An HTTP error is not billed.
    pub fn is_unpriced(&self) -> bool {
        self.cost.source == CostSource::Unpriced && (self.usage_source != UsageSource::None || self.has_unknown_usage)
    }

    /// True if all or some of what may have been billed has no known price.
    pub fn cost_is_partial(&self) -> bool {
        self.is_unpriced() || self.cost.missing_price.is_some()
    }
}

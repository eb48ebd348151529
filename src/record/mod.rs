//! The request record, which every metric, span and report is derived from, and the words that it is made of.

mod elapsed;
mod enums;
mod id;
mod json;
mod money;
pub mod text;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    elapsed::Elapsed,
    enums::{Api, ArrivalClock, CostSource, Family, Outcome, TaskSource, UsageSource, Verdict, VerdictSource, Word},
    id::{Digest, Endpoint, RequestId, TaskKey, Trace, TraceParent},
    money::Usd,
};

pub type Labels = BTreeMap<String, String>;

/// One HTTP request from a client. Times count from its arrival; what did not happen is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub id: RequestId,
    pub call_id: RequestId,
    /// For a task of its own, the id of the call as text.
    pub task_id: String,
    pub task_source: TaskSource,
    pub tenant: Option<String>,
    pub task_type: Option<String>,
    pub labels: Labels,
    /// The conversation id that the client sent, whether or not it named the task.
    pub session_id: Option<String>,

    pub api: Api,
    /// As requested.
    pub model: Option<String>,
    /// The `model` pattern of the route that matched.
    pub route: Option<String>,
    pub streamed: bool,
    pub sampling: Sampling,
    /// As sent to the client.
    pub status: Option<u16>,
    pub outcome: Outcome,
    /// The answer held output other than reasoning.
    pub answered: bool,
    pub partial: bool,

    pub arrived_at: Timestamp,
    pub arrival_clock: ArrivalClock,
    pub dispatch: Option<Elapsed>,
    pub first_byte: Option<Elapsed>,
    pub first_token: Option<Elapsed>,
    pub first_answer: Option<Elapsed>,
    pub last_token: Option<Elapsed>,
    pub total: Elapsed,
    pub token_events: u32,
    /// In order of delivery. Empty once retention has removed them.
    pub gaps: Vec<Elapsed>,
    pub max_gap: Option<Elapsed>,
    /// The longest waits after a token, in order of time.
    pub stalls: Vec<Stall>,
    pub tpot: Option<Elapsed>,
    pub proxy_delay: Option<Elapsed>,
    pub client_blocked: Elapsed,
    pub client_rtt: Option<Elapsed>,
    /// On the client's own clock, if it told us.
    pub client_first_token: Option<Elapsed>,

    /// The count in `x-stainless-retry-count`.
    pub declared_retry: Option<u32>,
    /// Keyed hash of credential, path, task header and body: equal for a client's retries.
    pub fingerprint: Option<Digest>,
    /// Keyed hash of the prompt alone: equal across models and settings.
    pub prompt_hash: Option<Digest>,
    pub client_retry: u32,
    pub caller_wait: Option<Elapsed>,

    pub trace: Option<Trace>,
    pub attempts: Vec<Attempt>,
}

/// One exchange with one backend. Times count from the arrival of its request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attempt {
    pub backend: String,
    /// The address, where the backend's instances are discovered.
    pub instance: Option<String>,
    /// As the backend was asked.
    pub model: Option<String>,
    pub served_model: Option<String>,
    pub service_tier: Option<String>,
    /// The backend's request id header, else the id in its answer.
    pub backend_request_id: Option<String>,
    /// The id in the answer.
    pub response_id: Option<String>,
    pub finish_reason: Option<String>,
    /// The finish reason is on no list, so the outcome is `unmeasured`.
    pub has_unknown_finish_reason: bool,
    /// Attempts that this replica had on the instance at dispatch, this one included.
    pub concurrency: u32,

    pub started: Elapsed,
    /// When it came from the backend; the request's figure is when it was delivered.
    pub first_token: Option<Elapsed>,
    pub ended: Elapsed,
    pub status: Option<u16>,
    pub outcome: Outcome,
    pub engine: EngineTimings,

    pub usage: Usage,
    pub usage_source: UsageSource,
    /// It may have been billed, but nothing was reported and nothing can be estimated.
    pub has_unknown_usage: bool,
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
}

/// What an attempt cost, with the price that was used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub usd: Option<Usd>,
    pub source: CostSource,
    /// The share of an hourly price is not known yet.
    pub pending: bool,
    pub price: Option<AppliedPrice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppliedPrice {
    Hourly(Usd),
    Tokens(Rates),
}

/// USD for a million tokens.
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

/// A long gap, split by who caused it. What is neither the proxy's nor the client's is the backend's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stall {
    /// When the gap ended.
    pub at: Elapsed,
    pub gap: Elapsed,
    pub proxy: Elapsed,
    pub client: Elapsed,
}

impl Stall {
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

    /// `None` without attempts.
    pub fn cost_source(&self) -> Option<CostSource> {
        let sources = self.attempts.iter().map(|attempt| attempt.cost.source);
        sources.reduce(|one, other| if one == other { one } else { CostSource::Mixed })
    }

    pub fn cost_is_final(&self) -> bool {
        !self.attempts.iter().any(|attempt| attempt.cost.pending)
    }

    /// Some attempt used tokens that have no known price.
    pub fn is_unpriced(&self) -> bool {
        self.attempts.iter().any(Attempt::is_unpriced)
    }
}

impl Attempt {
    /// True if it may have been billed and has no known price. An HTTP error is not billed.
    pub fn is_unpriced(&self) -> bool {
        self.cost.source == CostSource::Unpriced && (self.usage_source != UsageSource::None || self.has_unknown_usage)
    }
}

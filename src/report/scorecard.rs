//! The finished scorecard. Its field names are those of the JSON and CSV output, so they are a public interface.

use std::collections::BTreeSet;

use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize, Serializer};

use super::{
    CacheUse, Dimension, Distribution, ErrorCauses, FirstTokenParts, LoadCurve, Profile, Series, Steps,
    ranking::TopAggregate,
};
use crate::{
    ledger::engine_samples::EngineSummary,
    record::{Elapsed, Outcome, Record, Usd},
    task::{Task, Waste},
};

/// The kind of a note that is a hint rather than a warning.
pub(super) const NO_SLO: &str = "no_slo";

/// The figures of one query. The CLI, the JSON API and the dashboard all render this type.
#[derive(Clone, Debug, Serialize)]
pub struct Scorecard {
    pub since: Timestamp,
    pub until: Timestamp,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub timezone: TimeZone,
    pub by: Vec<Dimension>,
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    pub profile: Option<Profile>,
    /// True if each group's `requests` counts attempts.
    pub counts_attempts: bool,
    /// True if records of the window were dropped or have expired.
    pub incomplete: bool,
    /// The number of settled tasks that are `(mixed)` in a dimension of the query, and have a request in some group.
    pub mixed_tasks: u64,
    pub notes: Vec<Note>,
    pub groups: Vec<Group>,
    /// All groups merged into one.
    pub total: Group,
    pub hourly_backends: Vec<HourlyBackend>,
    pub engines: Vec<EngineSummary>,
    pub load: Vec<LoadCurve>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slowest_requests: Vec<SlowRequest>,
    /// The tasks with the most repeated calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub looping_tasks: Vec<LoopingTask>,
    #[serde(skip)]
    pub series: Series,
    #[serde(skip)]
    pub top: Option<TopAggregate>,
    /// The names of the labels that the window's requests have, whether or not they match the filter.
    #[serde(skip)]
    pub label_names: BTreeSet<String>,
}

/// Something that the reader must know to trust the figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    pub kind: &'static str,
    pub message: String,
}

/// The figures of the rows and tasks that share one value in each dimension of `by`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Group {
    #[serde(serialize_with = "as_map")]
    pub key: Vec<(Dimension, String)>,
    pub requests: u64,
    #[serde(serialize_with = "as_map")]
    pub outcomes: Vec<(Outcome, u64)>,
    pub errors: u64,
    pub error_rate: Option<f64>,

    pub ttft_ms: Distribution,
    pub no_first_token_ms: Distribution,
    pub first_answer_ms: Distribution,
    pub itl_ms: Distribution,
    pub tpot_ms: Distribution,
    pub max_gap_ms: Distribution,
    pub longest_silence_ms: Distribution,
    pub caller_wait_ms: Distribution,
    pub total_ms: Distribution,
    pub dispatch_ms: Distribution,
    pub engine_queue_ms: Distribution,
    pub engine_prefill_ms: Distribution,
    pub engine_decode_ms: Distribution,
    /// The part of an attempt's wait for its first token that the engine's own timings do not explain.
    pub outside_engine_ms: Distribution,
    pub task_duration_ms: Distribution,
    /// The percentiles that have too few samples, such as `ttft_ms.p99`.
    pub few_samples: Vec<String>,

    pub tokens_per_event: Option<f64>,
    pub below_reading_speed_share: Option<f64>,
    pub slo_attainment: Option<f64>,
    /// True if attainment reached the SLO's percentile.
    pub slo_held: Option<bool>,

    /// The time from the first arrival to the last completion. Rates are divided by this.
    pub elapsed_ms: Option<Elapsed>,
    pub input_tokens: u64,
    pub cached_input_tokens: Option<u64>,
    pub output_tokens: u64,
    pub estimated_output_share: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub goodput_tokens_per_s: Option<f64>,

    pub tasks: TaskCounts,
    pub pass_rate: Option<f64>,
    pub successes_per_hour: Option<f64>,
    pub reported_verdict_share: Option<f64>,
    #[serde(skip)]
    pub reported_success_share: Option<f64>,
    pub tasks_with_slow_request_share: Option<f64>,

    pub cost_usd: Option<Usd>,
    pub wasted_cost_usd: Option<Usd>,
    pub waste_usd: Option<Waste>,
    pub idle_cost_usd: Usd,
    pub estimated_cost_share: Option<f64>,
    pub unpriced_requests: u64,
    pub cost_is_partial: bool,
    /// True if no share of an hourly price is still pending.
    pub cost_is_final: bool,
    pub task_cost_usd: Option<Usd>,
    /// The idle cost allocated to the attempts of this group's tasks, whichever groups those attempts are in.
    pub task_idle_cost_usd: Usd,
    pub cost_per_successful_task_usd: Option<Usd>,
    pub cost_per_reported_success_usd: Option<Usd>,

    pub cache: CacheUse,
    pub steps: Steps,
    #[serde(serialize_with = "ErrorCauses::by_name")]
    pub error_causes: ErrorCauses,
    pub before_first_token: FirstTokenParts,
    /// The cost outside the model that came with the verdicts of settled tasks.
    pub extra_cost_usd: Usd,
    /// True if the idle cost, and so the cost per success, leaves out time that no replica watched.
    #[serde(skip)]
    pub lacks_unwatched_cost: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskCounts {
    pub success: u64,
    pub failure: u64,
    pub abandoned: u64,
    pub unknown: u64,
    pub open: u64,
    /// The settled tasks whose verdict was reported, not inferred.
    pub reported: u64,
}

/// The use of a backend that is paid by the hour. It covers all of the backend's traffic, whatever the filter.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HourlyBackend {
    pub backend: String,
    /// The hours in which a replica watched the backend, summed over its instances.
    pub hours_watched: f64,
    /// The hours of the window in which the backend was configured, and no replica ran.
    pub hours_unwatched: f64,
    pub mean_concurrency: Option<f64>,
    pub allocated_cost_usd: Usd,
    /// The cost that will be charged to attempts that are in flight or have only just ended.
    pub pending_cost_usd: Usd,
    pub idle_cost_usd: Usd,
    /// The price of the unwatched hours, which no other figure includes.
    pub unwatched_cost_usd: Usd,
    /// The share of the traffic that matches the filter, if that names more than backends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matching: Option<HourlyCost>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HourlyCost {
    pub allocated_cost_usd: Usd,
    pub idle_cost_usd: Usd,
    pub unwatched_cost_usd: Usd,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SlowRequest {
    pub id: String,
    pub task_id: String,
    pub model: Option<String>,
    pub outcome: Outcome,
    pub first_token_ms: Option<Elapsed>,
    pub total_ms: Elapsed,
}

impl Scorecard {
    /// Explains why streams were not judged, for a report that was given no configuration.
    pub fn note_missing_slo(&mut self) {
        if self.total.ttft_ms.count + self.total.no_first_token_ms.count > 0 {
            let message = "No SLO was applied. If you have one, name its file with --config.";
            self.notes.push(Note { kind: NO_SLO, message: message.into() });
        }
    }
}

impl From<&Record> for SlowRequest {
    fn from(record: &Record) -> Self {
        Self {
            id: record.id.to_string(),
            task_id: record.task_id.clone(),
            model: record.model.clone(),
            outcome: record.outcome,
            first_token_ms: record.first_token,
            total_ms: record.total,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoopingTask {
    pub id: String,
    pub tenant: Option<String>,
    pub calls: u64,
    pub repeated_calls: u64,
    pub cost_usd: Option<Usd>,
    /// True if `cost_usd` is a lower bound.
    pub cost_is_partial: bool,
}

impl From<&Task> for LoopingTask {
    fn from(task: &Task) -> Self {
        Self {
            id: task.key.id.clone(),
            tenant: task.key.tenant.clone(),
            calls: task.calls,
            repeated_calls: task.prompts.repeated_calls,
            cost_usd: task.cost(),
            cost_is_partial: task.cost_is_partial() || !task.cost_is_final(),
        }
    }
}

impl TaskCounts {
    /// Counts the tasks that are known to have passed or failed.
    pub fn judged(&self) -> u64 {
        self.success + self.failure + self.abandoned
    }

    pub fn settled(&self) -> u64 {
        self.judged() + self.unknown
    }

    /// True if over 2% of the tasks are open. Successes tend to settle first, so the pass rate may then be too high.
    pub fn has_many_open(&self) -> bool {
        self.open * 50 > self.settled() + self.open
    }
}

impl Group {
    /// Joins the values of the key, as in `small-1 / 2026-03-01`.
    pub fn name(&self) -> String {
        self.key.iter().map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(" / ")
    }

    pub fn is_empty(&self) -> bool {
        self.requests + self.tasks.settled() + self.tasks.open == 0 && self.idle_cost_usd == Usd::ZERO
    }

    /// True if the group's costs must be shown with "at least".
    pub fn cost_is_lower_bound(&self) -> bool {
        self.cost_is_partial || !self.cost_is_final
    }

    pub fn cost_per_success_is_lower_bound(&self) -> bool {
        self.cost_is_lower_bound() || self.lacks_unwatched_cost
    }

    /// Returns the sum of spend, idle cost and extra cost.
    pub fn total_cost(&self) -> Usd {
        self.cost_usd.unwrap_or_default() + self.idle_cost_usd + self.extra_cost_usd
    }

    /// Returns each distribution with the name of its field.
    pub fn distributions(&self) -> [(&'static str, &Distribution); 17] {
        [
            ("ttft_ms", &self.ttft_ms),
            ("no_first_token_ms", &self.no_first_token_ms),
            ("first_answer_ms", &self.first_answer_ms),
            ("itl_ms", &self.itl_ms),
            ("tpot_ms", &self.tpot_ms),
            ("max_gap_ms", &self.max_gap_ms),
            ("longest_silence_ms", &self.longest_silence_ms),
            ("caller_wait_ms", &self.caller_wait_ms),
            ("total_ms", &self.total_ms),
            ("dispatch_ms", &self.dispatch_ms),
            ("engine_queue_ms", &self.engine_queue_ms),
            ("engine_prefill_ms", &self.engine_prefill_ms),
            ("engine_decode_ms", &self.engine_decode_ms),
            ("outside_engine_ms", &self.outside_engine_ms),
            ("task_duration_ms", &self.task_duration_ms),
            ("cache.hit_ttft_ms", &self.cache.hit_ttft_ms),
            ("cache.miss_ttft_ms", &self.cache.miss_ttft_ms),
        ]
    }
}

pub(super) fn as_map<S: Serializer>(
    pairs: &[(impl Serialize, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

//! The name and meaning of every series. `docs/metrics.md` is tested against what these produce.

use prometheus::proto::MetricType::{self, COUNTER, GAUGE, HISTOGRAM};

pub const PREFIX: &str = "streamgauge_";

pub struct Series {
    pub kind: MetricType,
    pub name: &'static str,
    pub help: &'static str,
}

const fn series(kind: MetricType, name: &'static str, help: &'static str) -> Series {
    Series { kind, name, help }
}

pub const FIRST_TOKEN: Series =
    series(HISTOGRAM, "time_to_first_token_seconds", "From arrival to delivery of the first token event.");
pub const FIRST_ANSWER: Series =
    series(HISTOGRAM, "time_to_first_answer_seconds", "From arrival to the first token event that is not reasoning.");
pub const CALLER_WAIT: Series =
    series(HISTOGRAM, "caller_wait_seconds", "From the arrival of a call's first try to the first token event.");
pub const NO_FIRST_TOKEN: Series =
    series(HISTOGRAM, "no_first_token_seconds", "How long streams lasted that never got a token.");
pub const GAP: Series = series(HISTOGRAM, "inter_token_latency_seconds", "Every gap between token events.");
pub const MAX_GAP: Series = series(HISTOGRAM, "max_token_gap_seconds", "The longest gap of each stream.");
pub const SILENCE: Series =
    series(HISTOGRAM, "longest_silence_seconds", "Each stream's longest gap, or wait for a token that never came.");
pub const TPOT: Series =
    series(HISTOGRAM, "time_per_output_token_seconds", "Each stream's mean time for a token after the first.");
pub const DURATION: Series = series(HISTOGRAM, "request_duration_seconds", "From arrival to the ending.");
pub const PROXY_DELAY: Series =
    series(HISTOGRAM, "proxy_delay_seconds", "The longest that the proxy held a token event of each stream.");

pub const REQUESTS: Series = series(COUNTER, "requests_total", "Requests that ended, by outcome.");
pub const REQUEST_ERRORS: Series =
    series(COUNTER, "request_errors_total", "Requests that were not served, cancelled or unmeasured.");
pub const ATTEMPTS: Series = series(COUNTER, "attempts_total", "Exchanges with a backend, by outcome.");
pub const ATTEMPT_ERRORS: Series =
    series(COUNTER, "attempt_errors_total", "Exchanges with a backend that failed, by cause.");
pub const CLIENT_RETRIES: Series =
    series(COUNTER, "client_retries_total", "Requests that were a client's own retry of an earlier one.");
pub const SLO_REQUESTS: Series = series(COUNTER, "slo_requests_total", "Streamed requests that met or missed the SLO.");
pub const TOKENS: Series =
    series(COUNTER, "tokens_total", "Tokens of all attempts. Input and output include the other kinds.");
pub const COST: Series = series(COUNTER, "cost_usd_total", "The known cost of all attempts, without idle cost.");
pub const IDLE_COST: Series =
    series(COUNTER, "idle_cost_usd_total", "The hourly price of a backend while nothing was in flight on it.");
pub const UNPRICED: Series = series(COUNTER, "unpriced_requests_total", "Requests that used tokens of no known price.");
pub const CACHE_MISSES: Series =
    series(COUNTER, "cache_misses_total", "Requests that missed the backend's prompt cache, by cause.");
pub const CACHE_MISSED_TOKENS: Series =
    series(COUNTER, "cache_missed_tokens_total", "Input tokens that should have been read from the cache, by cause.");
pub const CACHE_MISS_COST: Series =
    series(COUNTER, "cache_miss_cost_usd_total", "What missed tokens cost above the cached rate, by cause.");
pub const WASTE: Series = series(COUNTER, "wasted_cost_usd_total", "Spend that bought no success, by cause.");
pub const WASTE_REVERSED: Series =
    series(COUNTER, "wasted_cost_reversed_usd_total", "Waste that was taken back, as when a verdict changes.");
pub const TASKS: Series = series(COUNTER, "tasks_total", "Tasks, by their verdict when they first settled.");
pub const TASK_COST: Series =
    series(COUNTER, "task_cost_usd_total", "The cost of settled tasks, by their verdict when it was counted.");
pub const EXTRA_COST: Series =
    series(COUNTER, "task_extra_cost_usd_total", "Costs outside the model, such as review, that came with verdicts.");
pub const EXTRA_COST_REVERSED: Series =
    series(COUNTER, "task_extra_cost_reversed_usd_total", "Extra cost that was taken back by reporting a lower one.");
pub const REVISIONS: Series = series(COUNTER, "task_revisions_total", "Changes to the verdict of a settled task.");
pub const COST_REVISIONS: Series =
    series(COUNTER, "task_cost_revisions_usd_total", "The cost that changed verdicts took with them.");
pub const PASSTHROUGH: Series =
    series(COUNTER, "passthrough_requests_total", "Free calls, such as counting tokens, which have no record.");
pub const RELOADS: Series =
    series(COUNTER, "config_reloads_total", "Reloads of the configuration, by whether they were applied or refused.");
pub const DROPPED: Series = series(COUNTER, "dropped_total", "Measurements that a sink lost.");

pub const IN_FLIGHT: Series = series(GAUGE, "requests_in_flight", "Measured requests between arrival and ending.");
pub const QUEUED: Series = series(GAUGE, "requests_queued", "Requests that wait for a backend with room.");
pub const BACKEND_INSTANCES: Series = series(GAUGE, "backend_instances", "The instances of a backend.");
pub const BACKEND_HEALTHY: Series = series(GAUGE, "backend_healthy", "The instances that are not ejected.");
pub const BACKEND_FAILING: Series = series(GAUGE, "backend_failing", "The instances whose latest attempts all failed.");
pub const BACKEND_SILENT: Series =
    series(GAUGE, "backend_silent", "The instances that have overdue attempts, and send nothing to any other.");
pub const BACKEND_IN_FLIGHT: Series = series(GAUGE, "backend_in_flight", "Attempts in flight on a backend.");
pub const SLO_TARGET: Series =
    series(GAUGE, "slo_target_ratio", "The share of streams that are to meet the SLO; the lowest where routes differ.");
pub const LAST_RELOAD_SUCCESSFUL: Series =
    series(GAUGE, "config_last_reload_successful", "0 if the latest reload of the configuration was refused, else 1.");
pub const BUILD_INFO: Series = series(GAUGE, "build_info", "Always 1; its label gives the version.");

pub const ENGINE_STALE: Series = series(GAUGE, "engine_stale", "The instances whose metrics page could not be read.");
pub const ENGINE_KV_CACHE: Series =
    series(GAUGE, "engine_kv_cache_usage_ratio", "KV-cache occupancy of the fullest instance, from 0 to 1.");
pub const ENGINE_WAITING: Series = series(GAUGE, "engine_requests_waiting", "Requests in the engine's own queue.");
pub const ENGINE_RUNNING: Series = series(GAUGE, "engine_requests_running", "Requests that the engine works on.");
pub const ENGINE_PREEMPTIONS: Series =
    series(COUNTER, "engine_preemptions_total", "Preemptions that the engine counted while this replica watched.");

pub const BUDGET_LIMIT: Series = series(GAUGE, "budget_limit_usd", "The amount of a budget.");
pub const BUDGET_SPENT: Series =
    series(GAUGE, "budget_spent_usd", "What a tenant or all traffic has spent, or the highest task or label value.");
pub const BUDGET_EXHAUSTIONS: Series =
    series(COUNTER, "budget_exhaustions_total", "Tasks, tenants and label values that were seen to reach a budget.");
pub const BUDGET_REFUSALS: Series = series(COUNTER, "budget_refusals_total", "Requests that a budget refused.");
pub const BUDGETS_STALE: Series =
    series(GAUGE, "budgets_stale", "1 while budgets cannot read the ledger, and go on from what this replica knows.");

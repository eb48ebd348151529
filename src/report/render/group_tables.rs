//! The columns of the tables that have one row for each group.

use super::{
    agent_tables::cost_of_misses,
    document::{Column, FEW_SAMPLES, UNKNOWN},
};
use crate::{
    record::{Elapsed, Usd},
    report::{Distribution, Group, ratio, text},
    task::WasteCause,
};

pub fn or_dash<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), show)
}

pub fn millis(time: Elapsed) -> String {
    text::number(time.millis())
}

pub fn percentile(distribution: &Distribution, percentile: u8, show: fn(Elapsed) -> String) -> String {
    mark_few_samples(or_dash(distribution.percentile(percentile), show), distribution.has_too_few_for(percentile))
}

pub fn mark_few_samples(mut cell: String, has_few_samples: bool) -> String {
    if has_few_samples {
        cell.push(FEW_SAMPLES);
    }
    cell
}

/// Makes a column for each percentile. If the heading ends in `, ms` the cells are bare numbers, and otherwise each
/// cell has its own unit.
pub fn percentiles<T>(
    heading: &'static str,
    rows: &[T],
    of: impl Fn(&T) -> &Distribution,
    which: &[u8],
) -> Vec<Column> {
    let show = if heading.ends_with(", ms") { millis } else { text::time };
    which
        .iter()
        .map(|&p| Column::figures(heading, &format!("p{p}"), rows, |row| percentile(of(row), p, show)))
        .collect()
}

pub fn at_least(is_lower_bound: bool, amount: String) -> String {
    if is_lower_bound { format!("at least {amount}") } else { amount }
}

fn cost_with_bound(group: &Group, cost: Usd) -> String {
    at_least(group.cost_is_lower_bound(), text::usd(cost))
}

/// Shows a cost that includes idle cost.
fn whole_cost_with_bound(group: &Group, cost: Usd) -> String {
    at_least(group.cost_per_success_is_lower_bound(), text::usd(cost))
}

/// Builds the columns of each table for a list of groups.
pub struct GroupColumns<'a> {
    pub groups: &'a [&'a Group],
    /// The word for a row, either `requests` or `attempts`.
    pub counted: &'static str,
}

impl GroupColumns<'_> {
    fn count(&self, heading: &'static str, name: &str, of: impl Fn(&Group) -> u64) -> Column {
        Column::figures(heading, name, self.groups, |group| text::count(of(group)))
    }

    fn share(&self, heading: &'static str, name: &str, of: impl Fn(&Group) -> Option<f64>) -> Column {
        Column::figures(heading, name, self.groups, |group| or_dash(of(group), text::percent))
    }

    fn number(&self, heading: &'static str, name: &str, of: impl Fn(&Group) -> Option<f64>) -> Column {
        Column::figures(heading, name, self.groups, |group| or_dash(of(group), text::number))
    }

    /// Makes a column of costs. Where a cost is unknown although `is_expected` holds, the cell says why.
    fn cost(
        &self,
        name: &str,
        of: impl Fn(&Group) -> Option<Usd>,
        is_expected: impl Fn(&Group) -> bool,
        show: fn(&Group, Usd) -> String,
    ) -> Column {
        Column::figures("", name, self.groups, |group| match of(group) {
            None if is_expected(group) && group.cost_is_partial => "unpriced".to_owned(),
            None if is_expected(group) && !group.cost_is_final => "pending".to_owned(),
            cost => or_dash(cost, |cost| show(group, cost)),
        })
    }

    fn times(&self, heading: &'static str, of: fn(&Group) -> &Distribution, which: &[u8]) -> Vec<Column> {
        percentiles(heading, self.groups, |group| of(group), which)
    }

    /// These columns go beside every latency, so that a backend cannot look fast by failing.
    fn count_and_errors(&self) -> Vec<Column> {
        vec![self.count("", self.counted, |group| group.requests), self.share("", "errors", |group| group.error_rate)]
    }

    pub fn latency(&self) -> Vec<Column> {
        [
            self.count_and_errors(),
            self.times("TTFT, ms", |group| &group.ttft_ms, &[50, 95, 99]),
            vec![self.count("no first token", "count", |group| group.no_first_token_ms.count)],
            percentiles("no first token", self.groups, |group| &group.no_first_token_ms, &[95]),
            self.times("ITL, ms", |group| &group.itl_ms, &[50, 95, 99]),
        ]
        .concat()
    }

    pub fn streams(&self) -> Vec<Column> {
        [
            self.times("answer, ms", |group| &group.first_answer_ms, &[50, 95]),
            self.times("TPOT, ms", |group| &group.tpot_ms, &[50, 95]),
            self.times("silence, ms", |group| &group.longest_silence_ms, &[50, 95]),
            self.times("total, ms", |group| &group.total_ms, &[50, 95]),
            self.times("caller, ms", |group| &group.caller_wait_ms, &[95]),
        ]
        .concat()
    }

    pub fn reading(&self) -> Vec<Column> {
        [
            self.times("first answer, ms", |group| &group.first_answer_ms, &[50, 95]),
            self.times("silence, ms", |group| &group.longest_silence_ms, &[50, 95]),
            self.times("total, ms", |group| &group.total_ms, &[50, 95]),
            vec![self.share("", "below reading speed", |group| group.below_reading_speed_share)],
        ]
        .concat()
    }

    pub fn engine_timings(&self) -> Vec<Column> {
        [
            self.times("proxy, ms", |group| &group.dispatch_ms, &[50, 95]),
            self.times("engine queue, ms", |group| &group.engine_queue_ms, &[50, 95]),
            self.times("prefill, ms", |group| &group.engine_prefill_ms, &[50, 95]),
            self.times("other, ms", |group| &group.outside_engine_ms, &[50, 95]),
            self.times("decode, ms", |group| &group.engine_decode_ms, &[50]),
        ]
        .concat()
    }

    pub fn throughput(&self) -> Vec<Column> {
        let mut columns = vec![
            self.number("", &format!("{}/s", self.counted), |group| group.requests_per_s),
            self.number("", "tokens/s", |group| group.output_tokens_per_s),
            self.number("", "tokens/event", |group| group.tokens_per_event),
        ];
        if self.groups.iter().any(|group| group.slo_attainment.is_some()) {
            columns.push(self.share("within SLO", "streams", |group| group.slo_attainment));
            columns.push(self.number("within SLO", "tokens/s", |group| group.goodput_tokens_per_s));
        }
        columns.push(Column::text("outcomes", self.groups, |group| outcomes(group)));
        columns
    }

    pub fn tasks(&self) -> Vec<Column> {
        vec![
            self.count("", "success", |group| group.tasks.success),
            self.count("", "failure", |group| group.tasks.failure),
            self.count("", "abandoned", |group| group.tasks.abandoned),
            self.count("", "unknown", |group| group.tasks.unknown),
            self.count("", "open", |group| group.tasks.open),
            self.share("", "pass rate", |group| group.pass_rate),
        ]
    }

    pub fn task_times(&self) -> Vec<Column> {
        [
            vec![
                self.count("", "tasks", |group| group.tasks.settled()),
                self.share("", "pass rate", |group| group.pass_rate),
            ],
            self.times("time to finish", |group| &group.task_duration_ms, &[50, 95, 99]),
            self.times("request", |group| &group.total_ms, &[99]),
            vec![self.share("had a request", "over p99", |group| group.tasks_with_slow_request_share)],
        ]
        .concat()
    }

    pub fn steps(&self) -> Vec<Column> {
        vec![
            self.count("", "tasks", |group| group.steps.tasks),
            self.number("", "calls", |group| ratio(group.steps.calls, group.steps.tasks)),
            self.share("time", "model", |group| group.steps.share(group.steps.model_ms)),
            self.share("time", "retry waits", |group| group.steps.share(group.steps.retry_wait_ms)),
            self.share("time", "between calls", |group| group.steps.share(group.steps.between_calls_ms)),
            self.number("prompt, tokens", "first", |group| group.steps.mean_first_input_tokens),
            self.number("prompt, tokens", "largest", |group| group.steps.mean_max_input_tokens),
            self.count("", "repeats", |group| group.steps.repeated_calls),
        ]
    }

    pub fn cache(&self) -> Vec<Column> {
        [
            vec![
                self.share("", "hit rate", |group| group.cache.hit_rate),
                self.count("misses", "count", |group| group.cache.misses.requests),
                self.count("misses", "tokens", |group| group.cache.misses.tokens),
                Column::figures("misses", "extra cost", self.groups, |group| cost_of_misses(&group.cache.misses)),
            ],
            self.times("TTFT of hits, ms", |group| &group.cache.hit_ttft_ms, &[50, 95]),
            self.times("TTFT of misses, ms", |group| &group.cache.miss_ttft_ms, &[50, 95]),
        ]
        .concat()
    }

    pub fn batch(&self) -> Vec<Column> {
        let progress = vec![
            self.count("", "successes", |group| group.tasks.success),
            self.number("", "per hour", |group| group.successes_per_hour),
            self.count("", "failures", |group| group.tasks.failure + group.tasks.abandoned),
            self.count("", "open", |group| group.tasks.open),
            Column::figures("", "elapsed", self.groups, |group| or_dash(group.elapsed_ms, text::time)),
        ];
        [progress, self.count_and_errors(), vec![self.number("", "tokens/s", |group| group.output_tokens_per_s)]]
            .concat()
    }

    pub fn cost_per_success(&self) -> Vec<Column> {
        vec![
            self.cost(
                "per success",
                |group| group.cost_per_successful_task_usd,
                |group| group.tasks.success > 0,
                whole_cost_with_bound,
            ),
            self.cost(
                "per reported success",
                |group| group.cost_per_reported_success_usd,
                |_| false,
                whole_cost_with_bound,
            ),
            self.share("verdicts", "reported", |group| group.reported_verdict_share),
            self.share("cost", "estimated", |group| group.estimated_cost_share),
            self.share(self.counted, "unpriced", |group| ratio(group.unpriced_requests, group.requests)),
        ]
    }

    pub fn spend(&self) -> Vec<Column> {
        let mut columns = vec![self.cost("spent", |group| group.cost_usd, |group| group.requests > 0, cost_with_bound)];
        if self.groups.iter().any(|group| group.idle_cost_usd > Usd::ZERO) {
            columns.push(Column::figures("", "idle", self.groups, |group| {
                at_least(group.lacks_unwatched_cost, text::usd(group.idle_cost_usd))
            }));
        }
        if self.groups.iter().any(|group| group.extra_cost_usd > Usd::ZERO) {
            columns.push(Column::figures("", "extra", self.groups, |group| text::usd(group.extra_cost_usd)));
        }
        if columns.len() > 1 {
            let total = |group: &&Group| whole_cost_with_bound(group, group.total_cost());
            columns.push(Column::figures("", "total", self.groups, total));
        }
        let wasted = Column::figures("wasted", "total", self.groups, |group| {
            or_dash(group.wasted_cost_usd, |cost| cost_with_bound(group, cost))
        });
        columns.push(wasted);
        columns.extend(WasteCause::ALL.map(|cause| {
            let name = cause.as_str().replace('_', " ");
            Column::figures("wasted", &name, self.groups, |group| {
                or_dash(group.waste_usd, |waste| cost_with_bound(group, waste[cause]))
            })
        }));
        columns
    }
}

/// Lists outcomes with the most common first, as in `120 ok, 3 timeout`.
pub fn outcomes(group: &Group) -> String {
    let mut outcomes: Vec<_> = group.outcomes.iter().filter(|&&(_, count)| count > 0).collect();
    outcomes.sort_by_key(|&&(_, count)| std::cmp::Reverse(count));
    outcomes.iter().map(|(outcome, count)| format!("{} {outcome}", text::count(*count))).collect::<Vec<_>>().join(", ")
}

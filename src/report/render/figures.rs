//! The tables that have a row for each group.

use super::document::{Column, FEW_SAMPLES, UNKNOWN};
use crate::{
    record::{Elapsed, Usd},
    report::{Distribution, Group, ratio, text},
    task::WasteCause,
};

pub fn known<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), show)
}

pub fn millis(time: Elapsed) -> String {
    text::number(time.millis())
}

pub fn percentile(distribution: &Distribution, percentile: u8, show: fn(Elapsed) -> String) -> String {
    let mut cell = known(distribution.percentile(percentile), show);
    cell.extend(distribution.has_too_few_for(percentile).then_some(FEW_SAMPLES));
    cell
}

/// In milliseconds, unless the heading leaves the unit to the cells.
pub fn percentiles<T>(over: &'static str, rows: &[T], of: impl Fn(&T) -> &Distribution, which: &[u8]) -> Vec<Column> {
    let show = if over.ends_with(", ms") { millis } else { text::time };
    which.iter().map(|&p| Column::of(over, &format!("p{p}"), rows, |row| percentile(of(row), p, show))).collect()
}

fn bound(group: &Group, cost: Usd) -> String {
    if group.cost_is_lower_bound() { format!("at least {}", text::usd(cost)) } else { text::usd(cost) }
}

pub struct Figures<'a> {
    pub groups: &'a [&'a Group],
    /// `requests` or `attempts`.
    pub counted: &'static str,
}

impl Figures<'_> {
    fn count(&self, over: &'static str, name: &str, of: impl Fn(&Group) -> u64) -> Column {
        Column::of(over, name, self.groups, |group| text::count(of(group)))
    }

    fn share(&self, over: &'static str, name: &str, of: impl Fn(&Group) -> Option<f64>) -> Column {
        Column::of(over, name, self.groups, |group| known(of(group), text::percent))
    }

    fn number(&self, over: &'static str, name: &str, of: impl Fn(&Group) -> Option<f64>) -> Column {
        Column::of(over, name, self.groups, |group| known(of(group), text::number))
    }

    /// A cost that says when it is only a lower bound, and why it is unknown.
    fn cost(&self, name: &str, of: impl Fn(&Group) -> Option<Usd>, is_due: impl Fn(&Group) -> bool) -> Column {
        Column::of("", name, self.groups, |group| match of(group) {
            None if is_due(group) && group.cost_is_partial => "unpriced".to_owned(),
            None if is_due(group) && !group.cost_is_final => "pending".to_owned(),
            cost => known(cost, |cost| bound(group, cost)),
        })
    }

    fn times(&self, over: &'static str, of: fn(&Group) -> &Distribution, which: &[u8]) -> Vec<Column> {
        percentiles(over, self.groups, |group| of(group), which)
    }

    /// These stand beside every latency, so that a backend cannot look fast by failing.
    fn load_and_errors(&self) -> Vec<Column> {
        vec![self.count("", self.counted, |group| group.requests), self.share("", "errors", |group| group.error_rate)]
    }

    pub fn latency(&self) -> Vec<Column> {
        [
            self.load_and_errors(),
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

    pub fn start(&self) -> Vec<Column> {
        [
            self.times("proxy, ms", |group| &group.dispatch_ms, &[50, 95]),
            self.times("engine queue, ms", |group| &group.engine_queue_ms, &[50, 95]),
            self.times("prefill, ms", |group| &group.engine_prefill_ms, &[50, 95]),
            self.times("the rest, ms", |group| &group.outside_engine_ms, &[50, 95]),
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

    pub fn finishing(&self) -> Vec<Column> {
        [
            vec![
                self.count("", "tasks", |group| group.tasks.settled()),
                self.share("", "pass rate", |group| group.pass_rate),
            ],
            self.times("time to finish", |group| &group.task_duration_ms, &[50, 95, 99]),
            self.times("request", |group| &group.total_ms, &[99]),
            vec![self.share("met one slower", "tasks", |group| group.tasks_with_slow_request_share)],
        ]
        .concat()
    }

    pub fn batch(&self) -> Vec<Column> {
        let progress = vec![
            self.count("", "successes", |group| group.tasks.success),
            self.number("", "an hour", |group| group.successes_per_hour),
            self.count("", "failures", |group| group.tasks.failure + group.tasks.abandoned),
            self.count("", "open", |group| group.tasks.open),
            Column::of("", "elapsed", self.groups, |group| known(group.elapsed_ms, text::time)),
        ];
        [progress, self.load_and_errors(), vec![self.number("", "tokens/s", |group| group.output_tokens_per_s)]]
            .concat()
    }

    pub fn cost_per_success(&self) -> Vec<Column> {
        vec![
            self.cost("per success", |group| group.cost_per_successful_task_usd, |group| group.tasks.success > 0),
            self.cost("per reported success", |group| group.cost_per_reported_success_usd, |_| false),
            self.share("verdicts", "reported", |group| group.reported_verdict_share),
            self.share("cost", "estimated", |group| group.estimated_cost_share),
            self.share(self.counted, "unpriced", |group| ratio(group.unpriced_requests, group.requests)),
        ]
    }

    pub fn spend(&self) -> Vec<Column> {
        let mut columns = vec![self.cost("spent", |group| group.cost_usd, |group| group.requests > 0)];
        if self.groups.iter().any(|group| group.idle_cost_usd > Usd::ZERO) {
            columns.push(Column::of("", "idle", self.groups, |group| text::usd(group.idle_cost_usd)));
        }
        let wasted = Column::of("wasted", "in all", self.groups, |group| {
            known(group.wasted_cost_usd, |cost| bound(group, cost))
        });
        columns.push(wasted);
        columns.extend(WasteCause::ALL.map(|cause| {
            let name = cause.as_str().replace('_', " ");
            Column::of("wasted", &name, self.groups, |group| known(group.waste_usd, |waste| bound(group, waste[cause])))
        }));
        columns
    }
}

/// The commonest first: `120 ok, 3 timeout`.
pub fn outcomes(group: &Group) -> String {
    let mut outcomes: Vec<_> = group.outcomes.iter().filter(|&&(_, count)| count > 0).collect();
    outcomes.sort_by_key(|&&(_, count)| std::cmp::Reverse(count));
    outcomes.iter().map(|(outcome, count)| format!("{} {outcome}", text::count(*count))).collect::<Vec<_>>().join(", ")
}

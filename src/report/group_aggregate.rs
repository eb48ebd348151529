//! The running totals of one group, and the figures that are computed from them.

use serde::{Deserialize, Serialize};

use super::{
    Dimension, Distribution, ErrorCauses, Group, Histogram,
    attainment::Attainment,
    cache_use::CacheAggregate,
    first_token::FirstTokenAggregate,
    ratio,
    row::Row,
    spend::{GroupIdle, Spend, TaskAggregate},
};
use crate::{
    record::{CodedEnum, Elapsed, Outcome, Usd},
    slo::nearest_rank,
};

/// The reading speed that streams are compared with: ten tokens per second.
const READING_MICROS_PER_TOKEN: u64 = 100_000;

/// Names a histogram of `GroupAggregate`. The last variant sets the length of the array.
#[derive(Clone, Copy)]
pub(super) enum Timing {
    Ttft,
    NoFirstToken,
    FirstAnswer,
    Itl,
    Tpot,
    MaxGap,
    LongestSilence,
    CallerWait,
    Total,
    Dispatch,
    EngineQueue,
    EnginePrefill,
    EngineDecode,
    OutsideEngine,
}

/// Names a counter of `GroupAggregate`. The last variant sets the length of the array.
#[derive(Clone, Copy)]
pub(super) enum Counter {
    Requests,
    /// The rows counted in `Requests` that are single attempts.
    Attempts,
    Errors,
    /// The sum of the rows' total times.
    Micros,
    Input,
    CachedInput,
    /// The rows whose backend reported a count of cached tokens.
    CacheReports,
    Output,
    EstimatedOutput,
    /// The output tokens of rows that met their SLO.
    GoodOutput,
    StreamedTokens,
    TokenEvents,
    /// The streams with a known time per output token.
    PacedStreams,
    /// The streams that were slower than reading speed.
    SlowStreams,
}

/// The earliest start and the latest end, in microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct TimeSpan(Option<(i64, i64)>);

impl TimeSpan {
    #[inline]
    pub fn cover(&mut self, from: i64, to: i64) {
        self.0 = Some(self.0.map_or((from, to), |(first, last)| (first.min(from), last.max(to))));
    }

    pub fn merge(&mut self, other: Self) {
        if let Some((from, to)) = other.0 {
            self.cover(from, to);
        }
    }

    fn length(self) -> Option<Elapsed> {
        self.0.map(|(from, to)| Elapsed::from_micros(to.abs_diff(from)))
    }
}

/// Owns the histograms, counters and costs of one group.
///
/// Rows go in through `add`, tasks through `tasks.add` and idle cost through `idle.merge`, in any order. `merge`
/// combines two aggregates, and `finish` turns one into a `Group`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct GroupAggregate {
    histograms: [Histogram; Timing::OutsideEngine as usize + 1],
    counters: [u64; Counter::SlowStreams as usize + 1],
    outcomes: [u64; Outcome::ALL.len()],
    pub error_causes: ErrorCauses,
    first_token: FirstTokenAggregate,
    span: TimeSpan,
    pub attainment: Attainment,
    pub spend: Spend,
    cache: CacheAggregate,
    pub tasks: TaskAggregate,
    /// A rollup has none, because idle cost is allocated over a whole window.
    #[serde(skip)]
    pub idle: GroupIdle,
}

impl GroupAggregate {
    pub fn histogram(&self, timing: Timing) -> &Histogram {
        &self.histograms[timing as usize]
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }

    #[inline]
    fn observe(&mut self, timing: Timing, micros: Option<u64>) {
        if let Some(micros) = micros {
            self.histograms[timing as usize].add(micros);
        }
    }

    #[inline]
    fn increment(&mut self, counter: Counter, added: u64) {
        self.counters[counter as usize] = self.counter(counter).saturating_add(added);
    }

    pub fn add(&mut self, row: &Row<'_>, task_failed: bool) {
        let request = row.request;
        let timings = &row.timings;
        self.increment(Counter::Requests, 1);
        self.increment(Counter::Attempts, (!row.is_whole).into());
        self.increment(Counter::Errors, row.is_error().into());
        self.increment(Counter::Micros, timings.total);
        self.outcomes[usize::from(row.outcome.code())] += 1;
        self.span.cover(row.began_at, row.ended_at());
        self.spend.add(row, task_failed);
        self.cache.add(row);
        self.error_causes.add(row);
        self.first_token.add(row);

        self.observe(Timing::Ttft, timings.first_token);
        self.observe(Timing::NoFirstToken, row.time_without_token());
        self.observe(Timing::FirstAnswer, timings.first_answer);
        self.observe(Timing::Tpot, timings.tpot);
        self.observe(Timing::MaxGap, timings.max_gap);
        self.observe(Timing::LongestSilence, row.longest_silence());
        self.observe(Timing::Total, Some(timings.total));
        if let Some(gaps) = row.gaps {
            self.histograms[Timing::Itl as usize].add_gaps(gaps, timings.max_gap);
        }
        if row.is_whole {
            self.observe(Timing::CallerWait, request.caller_wait);
            self.observe(Timing::Dispatch, row.attempts.first().map(|attempt| attempt.started));
        }
        if let Some((slo, is_met)) = row.slo_result {
            self.attainment.add(slo, is_met);
            if is_met {
                self.increment(Counter::GoodOutput, row.output());
            }
        }
        if row.is_last {
            self.add_pace(row);
        }

        let Some(attempt) = row.attempts.last() else { return };
        self.increment(Counter::Input, attempt.input.unwrap_or(0));
        self.increment(Counter::CachedInput, attempt.cached_input.unwrap_or(0));
        self.increment(Counter::CacheReports, attempt.cached_input.is_some().into());
        self.increment(Counter::Output, attempt.output);
        if attempt.has_estimated_counts() {
            self.increment(Counter::EstimatedOutput, attempt.output);
        }
        if let Some([queue, prefill, decode]) = attempt.engine {
            self.observe(Timing::EngineQueue, queue);
            self.observe(Timing::EnginePrefill, prefill);
            self.observe(Timing::EngineDecode, decode);
            let explained =
                prefill.map(|prefill| attempt.started.saturating_add(prefill).saturating_add(queue.unwrap_or(0)));
            self.observe(
                Timing::OutsideEngine,
                attempt.first_token.zip(explained).map(|(at, known)| at.saturating_sub(known)),
            );
        }
    }

    #[inline]
    fn add_pace(&mut self, row: &Row<'_>) {
        let request = row.request;
        if let Some(tokens) = request.streamed_tokens {
            self.increment(Counter::StreamedTokens, tokens);
            self.increment(Counter::TokenEvents, request.token_events.into());
        }
        let pace = request.pace();
        self.increment(Counter::PacedStreams, pace.is_some().into());
        self.increment(Counter::SlowStreams, (pace > Some(READING_MICROS_PER_TOKEN)).into());
    }

    pub fn merge(&mut self, other: &Self) {
        for (histogram, other) in self.histograms.iter_mut().zip(&other.histograms) {
            histogram.merge(other);
        }
        for (counter, other) in self.counters.iter_mut().zip(other.counters) {
            *counter = counter.saturating_add(other);
        }
        for (count, other) in self.outcomes.iter_mut().zip(other.outcomes) {
            *count += other;
        }
        self.span.merge(other.span);
        self.attainment.merge(&other.attainment);
        self.spend.merge(&other.spend);
        self.cache.merge(&other.cache);
        self.error_causes.merge(&other.error_causes);
        self.first_token.merge(&other.first_token);
        self.tasks.merge(&other.tasks);
        self.idle.merge(&other.idle);
    }

    /// Makes it as if its rows had had no SLO.
    pub fn forget_slo(&mut self) {
        self.attainment = Attainment::default();
        self.counters[Counter::GoodOutput as usize] = 0;
    }

    /// Returns the p99 of total time, above which a task's request counts as slow.
    pub fn p99(&self) -> Option<Elapsed> {
        let totals = self.histogram(Timing::Total);
        // With too few requests p99 is the longest one, so nothing could be slower.
        if nearest_rank(99.0, totals.count()) >= totals.count() {
            return None;
        }
        // Attempts leave out the wait in the queue, so their p99 cannot be compared with a task's requests.
        if self.counter(Counter::Attempts) > 0 {
            return None;
        }
        totals.percentile(99.0)
    }

    /// A group that has tasks but no requests, such as `(mixed)`, has no p99 of its own and uses `overall_p99`.
    pub fn finish(mut self, key: Vec<(Dimension, String)>, overall_p99: Option<Elapsed>) -> Group {
        let p99 = if self.counter(Counter::Requests) == 0 { overall_p99 } else { self.p99() };
        let mut distribution =
            |timing: Timing| Distribution::from(std::mem::take(&mut self.histograms[timing as usize]));
        let counter = |counter: Counter| self.counters[counter as usize];
        let spend = &self.spend;
        let tasks = &self.tasks;
        let counts = tasks.counts;
        let elapsed = self.span.length().or(tasks.span.length());
        let per_second = |amount: u64| ratio(amount, elapsed?.micros()).map(|rate| rate * 1e6);
        let requests = counter(Counter::Requests);
        let cost = spend.cost.known();
        let task_idle = self.idle.of_tasks.cost;
        let reported_idle = self.idle.of_tasks.of_reported(&counts);

        let mut group = Group {
            key,
            requests,
            outcomes: Outcome::ALL.iter().copied().zip(self.outcomes).collect(),
            errors: counter(Counter::Errors),
            error_rate: ratio(counter(Counter::Errors), requests),
            ttft_ms: distribution(Timing::Ttft),
            no_first_token_ms: distribution(Timing::NoFirstToken),
            first_answer_ms: distribution(Timing::FirstAnswer),
            itl_ms: distribution(Timing::Itl),
            tpot_ms: distribution(Timing::Tpot),
            max_gap_ms: distribution(Timing::MaxGap),
            longest_silence_ms: distribution(Timing::LongestSilence),
            caller_wait_ms: distribution(Timing::CallerWait),
            total_ms: distribution(Timing::Total),
            dispatch_ms: distribution(Timing::Dispatch),
            engine_queue_ms: distribution(Timing::EngineQueue),
            engine_prefill_ms: distribution(Timing::EnginePrefill),
            engine_decode_ms: distribution(Timing::EngineDecode),
            outside_engine_ms: distribution(Timing::OutsideEngine),
            task_duration_ms: tasks.durations.clone().into(),
            few_samples: Vec::new(),
            tokens_per_event: ratio(counter(Counter::StreamedTokens), counter(Counter::TokenEvents)),
            below_reading_speed_share: ratio(counter(Counter::SlowStreams), counter(Counter::PacedStreams)),
            slo_attainment: self.attainment.share(),
            slo_held: self.attainment.held(),
            elapsed_ms: elapsed,
            input_tokens: counter(Counter::Input),
            cached_input_tokens: if counter(Counter::CacheReports) > 0 {
                Some(counter(Counter::CachedInput))
            } else {
                None
            },
            output_tokens: counter(Counter::Output),
            estimated_output_share: ratio(counter(Counter::EstimatedOutput), counter(Counter::Output)),
            requests_per_s: if requests > 0 { per_second(requests) } else { None },
            output_tokens_per_s: if requests > 0 { per_second(counter(Counter::Output)) } else { None },
            goodput_tokens_per_s: if self.attainment.judged > 0 {
                per_second(counter(Counter::GoodOutput))
            } else {
                None
            },
            tasks: counts,
            pass_rate: ratio(counts.success, counts.judged()),
            successes_per_hour: per_second(counts.success).map(|rate| rate * 3600.0),
            reported_verdict_share: ratio(counts.reported, counts.settled()),
            reported_success_share: ratio(tasks.reported_successes, counts.success),
            tasks_with_slow_request_share: p99.and_then(|p99| ratio(tasks.slowest.count_above(p99), counts.settled())),
            cost_usd: cost,
            wasted_cost_usd: cost.map(|_| spend.waste.total()),
            waste_usd: cost.map(|_| spend.waste),
            idle_cost_usd: self.idle.of_attempts,
            estimated_cost_share: cost
                .filter(|&cost| cost > Usd::ZERO)
                .map(|cost| spend.estimated.to_f64() / cost.to_f64()),
            unpriced_requests: spend.cost.unpriced,
            cost_is_partial: spend.is_partial || tasks.cost.unpriced > 0,
            cost_is_final: spend.cost.pending + tasks.cost.pending == 0,
            task_cost_usd: tasks.cost.known(),
            task_idle_cost_usd: task_idle,
            cost_per_successful_task_usd: tasks.cost.per_success(task_idle + tasks.extra_cost, counts.success),
            cost_per_reported_success_usd: tasks
                .reported_cost
                .per_success(reported_idle + tasks.extra_cost, tasks.reported_successes),
            cache: self.cache.finish(),
            steps: tasks.steps.finish(),
            error_causes: self.error_causes,
            before_first_token: self.first_token.finish(),
            extra_cost_usd: tasks.extra_cost,
            lacks_unwatched_cost: false,
        };
        group.few_samples = percentiles_with_few_samples(&group);
        group
    }
}

fn percentiles_with_few_samples(group: &Group) -> Vec<String> {
    let mut names = Vec::new();
    for (name, distribution) in group.distributions() {
        for percentile in Distribution::PERCENTILES {
            if distribution.has_too_few_for(percentile) {
                names.push(format!("{name}.p{percentile}"));
            }
        }
    }
    names
}

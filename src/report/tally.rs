//! The running totals of one group, and the figures that they come to.

use super::{
    Dimension, Distribution, Group, Histogram,
    attainment::Attainment,
    ratio,
    row::Row,
    spend::{GroupIdle, Spend, TaskTally},
};
use crate::{
    record::{Elapsed, Outcome, Usd, Word},
    slo::nearest_rank,
};

/// Ten tokens a second.
const READING_MICROS_A_TOKEN: u64 = 100_000;

/// The distributions of requests.
#[derive(Clone, Copy)]
pub(super) enum Time {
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

/// The sums of requests.
#[derive(Clone, Copy)]
pub(super) enum Sum {
    Requests,
    /// Those of `Requests` that are single attempts.
    Attempts,
    Errors,
    Micros,
    Input,
    CachedInput,
    CacheReports,
    Output,
    EstimatedOutput,
    GoodOutput,
    StreamedTokens,
    TokenEvents,
    PacedStreams,
    SlowStreams,
}

/// From the first beginning to the last ending, in microseconds since 1970.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span(Option<(i64, i64)>);

impl Span {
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

#[derive(Clone, Default)]
pub(super) struct Tally {
    times: [Histogram; Time::OutsideEngine as usize + 1],
    sums: [u64; Sum::SlowStreams as usize + 1],
    outcomes: [u64; Outcome::ALL.len()],
    span: Span,
    pub attainment: Attainment,
    pub spend: Spend,
    pub tasks: TaskTally,
    pub idle: GroupIdle,
}

impl Tally {
    pub fn time(&self, time: Time) -> &Histogram {
        &self.times[time as usize]
    }

    pub fn sum(&self, sum: Sum) -> u64 {
        self.sums[sum as usize]
    }

    #[inline]
    fn note(&mut self, time: Time, micros: Option<u64>) {
        if let Some(micros) = micros {
            self.times[time as usize].add(micros);
        }
    }

    #[inline]
    fn count(&mut self, sum: Sum, added: u64) {
        self.sums[sum as usize] = self.sum(sum).saturating_add(added);
    }

    pub fn add(&mut self, row: &Row<'_>, task_failed: bool) {
        let (request, timings) = (row.request, &row.timings);
        self.count(Sum::Requests, 1);
        self.count(Sum::Attempts, (!row.is_whole).into());
        self.count(Sum::Errors, row.is_error().into());
        self.count(Sum::Micros, timings.total);
        self.outcomes[usize::from(row.outcome.code())] += 1;
        self.span.cover(row.began_at, row.ended_at());
        self.spend.add(row, task_failed);

        self.note(Time::Ttft, timings.first_token);
        self.note(Time::NoFirstToken, row.time_without_token());
        self.note(Time::FirstAnswer, timings.first_answer);
        self.note(Time::Tpot, timings.tpot);
        self.note(Time::MaxGap, timings.max_gap);
        self.note(Time::LongestSilence, timings.longest_silence(row.outcome.is_served(request.answered)));
        self.note(Time::Total, Some(timings.total));
        if let Some(gaps) = row.gaps {
            self.times[Time::Itl as usize].add_gaps(gaps, timings.max_gap);
        }
        if row.is_whole {
            self.note(Time::CallerWait, request.caller_wait);
            self.note(Time::Dispatch, row.attempts.first().map(|attempt| attempt.started));
        }
        if let Some((slo, is_met)) = row.judgement {
            self.attainment.add(slo, is_met);
            self.count(Sum::GoodOutput, if is_met { row.output() } else { 0 });
        }
        if row.is_last {
            self.add_pace(row);
        }

        let Some(attempt) = row.attempts.last() else { return };
        self.count(Sum::Input, attempt.input.unwrap_or(0));
        self.count(Sum::CachedInput, attempt.cached_input.unwrap_or(0));
        self.count(Sum::CacheReports, attempt.cached_input.is_some().into());
        self.count(Sum::Output, attempt.output);
        self.count(Sum::EstimatedOutput, if attempt.has_estimated_counts() { attempt.output } else { 0 });
        if let Some([queue, prefill, decode]) = attempt.engine {
            self.note(Time::EngineQueue, queue);
            self.note(Time::EnginePrefill, prefill);
            self.note(Time::EngineDecode, decode);
            let explained =
                prefill.map(|prefill| attempt.started.saturating_add(prefill).saturating_add(queue.unwrap_or(0)));
            self.note(
                Time::OutsideEngine,
                attempt.first_token.zip(explained).map(|(at, known)| at.saturating_sub(known)),
            );
        }
    }

    #[inline]
    fn add_pace(&mut self, row: &Row<'_>) {
        let (request, events) = (row.request, u64::from(row.request.token_events));
        if let Some(tokens) = request.streamed_tokens {
            self.count(Sum::StreamedTokens, tokens);
            self.count(Sum::TokenEvents, events);
        }
        let pace = request.pace();
        self.count(Sum::PacedStreams, pace.is_some().into());
        self.count(Sum::SlowStreams, (pace > Some(READING_MICROS_A_TOKEN)).into());
    }

    pub fn merge(&mut self, other: &Self) {
        self.times.iter_mut().zip(&other.times).for_each(|(histogram, other)| histogram.merge(other));
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, other)| *sum = sum.saturating_add(other));
        self.outcomes.iter_mut().zip(other.outcomes).for_each(|(count, other)| *count += other);
        self.span.merge(other.span);
        self.attainment.merge(&other.attainment);
        self.spend.merge(&other.spend);
        self.tasks.merge(&other.tasks);
        self.idle.merge(&other.idle);
    }

    /// Of total time. With too few requests it would be the longest, which nothing can be slower than. That of attempts
    /// is no measure for a task's requests, whose times take in the queue.
    pub fn p99(&self) -> Option<Elapsed> {
        let totals = self.time(Time::Total);
        let has_enough = nearest_rank(99.0, totals.count()) < totals.count();
        totals.percentile(99.0).filter(|_| has_enough && self.sum(Sum::Attempts) == 0)
    }

    /// A group that has tasks but no requests, as `(mixed)` does, measures them against `overall_p99` of total time.
    pub fn finish(mut self, key: Vec<(Dimension, String)>, overall_p99: Option<Elapsed>) -> Group {
        let p99 = if self.sum(Sum::Requests) == 0 { overall_p99 } else { self.p99() };
        let mut distribution = |time: Time| Distribution::from(std::mem::take(&mut self.times[time as usize]));
        let sum = |sum: Sum| self.sums[sum as usize];
        let (spend, tasks, counts) = (&self.spend, &self.tasks, self.tasks.counts);
        let elapsed = self.span.length().or(tasks.span.length());
        let per_second = |amount: u64| ratio(amount, elapsed?.micros()).map(|rate| rate * 1e6);
        let (requests, cost) = (sum(Sum::Requests), spend.cost.known());
        let (task_idle, reported_idle) = (self.idle.of_tasks.cost, self.idle.of_tasks.of_reported(&counts));

        let mut group = Group {
            key,
            requests,
            outcomes: Outcome::ALL.iter().copied().zip(self.outcomes).collect(),
            errors: sum(Sum::Errors),
            error_rate: ratio(sum(Sum::Errors), requests),
            ttft_ms: distribution(Time::Ttft),
            no_first_token_ms: distribution(Time::NoFirstToken),
            first_answer_ms: distribution(Time::FirstAnswer),
            itl_ms: distribution(Time::Itl),
            tpot_ms: distribution(Time::Tpot),
            max_gap_ms: distribution(Time::MaxGap),
            longest_silence_ms: distribution(Time::LongestSilence),
            caller_wait_ms: distribution(Time::CallerWait),
            total_ms: distribution(Time::Total),
            dispatch_ms: distribution(Time::Dispatch),
            engine_queue_ms: distribution(Time::EngineQueue),
            engine_prefill_ms: distribution(Time::EnginePrefill),
            engine_decode_ms: distribution(Time::EngineDecode),
            outside_engine_ms: distribution(Time::OutsideEngine),
            task_duration_ms: tasks.durations.clone().into(),
            few_samples: Vec::new(),
            tokens_per_event: ratio(sum(Sum::StreamedTokens), sum(Sum::TokenEvents)),
            below_reading_speed_share: ratio(sum(Sum::SlowStreams), sum(Sum::PacedStreams)),
            slo_attainment: self.attainment.share(),
            slo_held: self.attainment.held(),
            elapsed_ms: elapsed,
            input_tokens: sum(Sum::Input),
            cached_input_tokens: (sum(Sum::CacheReports) > 0).then(|| sum(Sum::CachedInput)),
            output_tokens: sum(Sum::Output),
            estimated_output_share: ratio(sum(Sum::EstimatedOutput), sum(Sum::Output)),
            requests_per_s: per_second(requests).filter(|_| requests > 0),
            output_tokens_per_s: per_second(sum(Sum::Output)).filter(|_| requests > 0),
            goodput_tokens_per_s: per_second(sum(Sum::GoodOutput)).filter(|_| self.attainment.judged > 0),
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
            cost_is_partial: spend.cost.unpriced + tasks.cost.unpriced > 0,
            cost_is_final: spend.cost.pending + tasks.cost.pending == 0,
            task_cost_usd: tasks.cost.known(),
            task_idle_cost_usd: task_idle,
            cost_per_successful_task_usd: tasks.cost.per_success(task_idle, counts.success),
            cost_per_reported_success_usd: tasks.reported_cost.per_success(reported_idle, tasks.reported_successes),
        };
        let thin = group.distributions().into_iter().flat_map(|(name, distribution)| {
            let thin = Distribution::PERCENTILES.into_iter().filter(|&p| distribution.has_too_few_for(p));
            thin.map(move |percentile| format!("{name}.p{percentile}"))
        });
        group.few_samples = thin.collect();
        group
    }
}

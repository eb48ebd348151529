//! The position of each field in a summary's bytes. A change here needs a new `VERSION`.

use super::{
    AttemptSummary, MissSummary, Name, RequestSummary, TaskSteps, TaskSummary,
    block::Layout,
    numbers::{Reader, Writer, from_cost, from_optional, to_cost, to_optional},
};
use crate::{
    record::{CatalogDate, CodedEnum, ErrorCause, Usd},
    slo::Timings,
};

/// The bits that say which optional parts follow an attempt.
const HAS_ENGINE: u64 = 1;
const HAS_UNKNOWN_FINISH_REASON: u64 = 2;
const HAS_CATALOG_DATE: u64 = 4;
const HAS_BACKOFF: u64 = 8;

fn from_cause(cause: Option<ErrorCause>) -> u64 {
    from_optional(cause.map(|cause| cause.code().into()))
}

#[inline]
fn to_cause(number: u64) -> Option<ErrorCause> {
    ErrorCause::from_code(to_optional(number)? as u8)
}

impl Layout for RequestSummary {
    fn write(&self, out: &mut Writer<'_>) {
        let Timings { first_token, first_answer, last_token, total, tpot, max_gap } = self.timings;
        out.run([self.arrived_at as u64, self.task_tag, from_optional(self.prompt)]);
        out.run(self.columns.map(Name::number));
        out.run([self.labels, self.sampling, self.task_id].map(Name::number));
        out.run([
            self.streamed.into(),
            self.answered.into(),
            self.outcome.code().into(),
            self.attempts.len() as u64,
            from_optional(self.cache_miss.map(|miss| miss.cause.code().into())),
            from_cause(self.error_cause),
        ]);
        out.run([first_token, first_answer, last_token, tpot, max_gap, self.caller_wait].map(from_optional));
        out.run([total, self.tag.into(), self.trace_hash.into()]);
        out.run([self.token_events.into(), from_optional(self.streamed_tokens), from_optional(self.max_tokens)]);
        if let Some(miss) = self.cache_miss {
            let [is_priced, cost_high, cost_low] = from_cost(miss.cost);
            out.run([miss.tokens, is_priced, cost_high, cost_low]);
        }
        for attempt in &self.attempts {
            attempt.write(out);
        }
    }

    #[inline]
    fn read(&mut self, from: &mut Reader<'_>) -> Option<()> {
        let [arrived_at, task_tag, prompt] = from.run()?;
        self.arrived_at = arrived_at as i64;
        self.task_tag = task_tag;
        self.prompt = to_optional(prompt);
        self.columns = from.run()?.map(Name::numbered);
        let [labels, sampling, task_id] = from.run()?;
        self.task_id = Name::numbered(task_id);
        self.labels = Name::numbered(labels);
        self.sampling = Name::numbered(sampling);
        let [streamed, answered, outcome, attempts, miss_cause, error_cause] = from.run()?;
        self.error_cause = to_cause(error_cause);
        self.streamed = streamed != 0;
        self.answered = answered != 0;
        self.outcome = CodedEnum::from_code(outcome as u8)?;
        let [first_token, first_answer, last_token, tpot, max_gap, caller_wait] = from.run()?;
        let [total, tag, trace_hash] = from.run()?;
        self.trace_hash = trace_hash as u32;
        self.timings = Timings {
            first_token: to_optional(first_token),
            first_answer: to_optional(first_answer),
            last_token: to_optional(last_token),
            total,
            tpot: to_optional(tpot),
            max_gap: to_optional(max_gap),
        };
        self.caller_wait = to_optional(caller_wait);
        self.tag = tag as u32;
        let [events, tokens, max_tokens] = from.run()?;
        self.token_events = events as u32;
        self.streamed_tokens = to_optional(tokens);
        self.max_tokens = to_optional(max_tokens);
        self.cache_miss = None;
        if let Some(code) = to_optional(miss_cause) {
            let [tokens, cost @ ..] = from.run::<4>()?;
            self.cache_miss =
                Some(MissSummary { cause: CodedEnum::from_code(code as u8)?, tokens, cost: to_cost(cost) });
        }
        self.attempts.resize_with((attempts as usize).min(from.0.len()), AttemptSummary::default);
        for attempt in &mut self.attempts {
            attempt.read(from)?;
        }
        Some(())
    }
}

impl Layout for AttemptSummary {
    fn write(&self, out: &mut Writer<'_>) {
        let [is_priced, cost_high, cost_low] = from_cost(self.cost);
        let has_reason = self.unknown_finish_reason != Name::MISSING;
        let optional_parts = (HAS_ENGINE * u64::from(self.engine.is_some()))
            | (HAS_UNKNOWN_FINISH_REASON * u64::from(has_reason))
            | (HAS_CATALOG_DATE * u64::from(self.catalog_date.is_some()))
            | (HAS_BACKOFF * u64::from(self.backoff > 0));
        out.run(self.columns.map(Name::number));
        out.run([
            self.instance.number(),
            self.outcome.code().into(),
            self.flags.into(),
            optional_parts,
            is_priced,
            cost_high,
            from_cause(self.error_cause),
        ]);
        out.run([self.started, from_optional(self.first_token), self.ended]);
        out.run([self.concurrency.into(), from_optional(self.input), from_optional(self.cached_input), self.output]);
        out.run(self.id_hashes.map(u64::from));
        out.0.extend_from_slice(&cost_low.to_le_bytes());
        if let Some(engine) = self.engine {
            out.run(engine.map(from_optional));
        }
        if has_reason {
            out.run([self.unknown_finish_reason.number()]);
        }
        if let Some(date) = self.catalog_date {
            out.run([date.0.into()]);
        }
        if self.backoff > 0 {
            out.run([self.backoff]);
        }
    }

    #[inline]
    fn read(&mut self, from: &mut Reader<'_>) -> Option<()> {
        self.columns = from.run()?.map(Name::numbered);
        let [instance, outcome, flags, optional_parts, is_priced, cost_high, error_cause] = from.run()?;
        self.error_cause = to_cause(error_cause);
        self.instance = Name::numbered(instance);
        self.outcome = CodedEnum::from_code(outcome as u8)?;
        self.flags = flags as u8;
        let [started, first_token, ended] = from.run()?;
        self.started = started;
        self.first_token = to_optional(first_token);
        self.ended = ended;
        let [concurrency, input, cached_input, output] = from.run()?;
        self.concurrency = concurrency as u32;
        self.input = to_optional(input);
        self.cached_input = to_optional(cached_input);
        self.output = output;
        self.id_hashes = from.run()?.map(|hash| hash as u32);
        let cost_low = u64::from_le_bytes(from.0.split_off(..8)?.try_into().ok()?);
        self.cost = to_cost([is_priced, cost_high, cost_low]);
        self.engine = if optional_parts & HAS_ENGINE == 0 { None } else { Some(from.run()?.map(to_optional)) };
        self.unknown_finish_reason = Name::MISSING;
        if optional_parts & HAS_UNKNOWN_FINISH_REASON != 0 {
            let [reason] = from.run()?;
            self.unknown_finish_reason = Name::numbered(reason);
        }
        self.catalog_date = None;
        if optional_parts & HAS_CATALOG_DATE != 0 {
            let [days] = from.run()?;
            self.catalog_date = Some(CatalogDate(days as u16));
        }
        [self.backoff] = if optional_parts & HAS_BACKOFF == 0 { [0] } else { from.run()? };
        Some(())
    }
}

impl Layout for TaskSummary {
    fn write(&self, out: &mut Writer<'_>) {
        let [is_priced, cost_high, cost_low] = from_cost(self.cost);
        let verdict = from_optional(self.verdict.map(|verdict| verdict.code().into()));
        let has_extra_cost = self.extra_cost != Usd::ZERO;
        out.run([self.ended_at as u64, self.tag, cost_low]);
        out.run([self.duration, self.slowest, self.id.number()]);
        out.run(self.of_requests.map(Name::number));
        out.run(self.of_attempts.map(Name::number));
        out.run([
            self.labels.number(),
            verdict,
            self.is_reported.into(),
            self.is_unpriced.into(),
            self.is_pending.into(),
            is_priced,
            cost_high,
            self.steps.is_some().into(),
            has_extra_cost.into(),
        ]);
        if has_extra_cost {
            out.run(from_cost(Some(self.extra_cost)));
        }
        if let Some(steps) = self.steps {
            let (first_input, max_input) = steps.prompt_growth.unzip();
            out.run([steps.calls, steps.repeated_calls, from_optional(first_input), from_optional(max_input)]);
            out.run([steps.retry_wait, steps.between_calls]);
        }
    }

    #[inline]
    fn read(&mut self, from: &mut Reader<'_>) -> Option<()> {
        let [ended_at, tag, cost_low] = from.run()?;
        self.ended_at = ended_at as i64;
        self.tag = tag;
        let [duration, slowest, id] = from.run()?;
        self.id = Name::numbered(id);
        self.duration = duration;
        self.slowest = slowest;
        self.of_requests = from.run()?.map(Name::numbered);
        self.of_attempts = from.run()?.map(Name::numbered);
        let [labels, verdict, is_reported, is_unpriced, is_pending, is_priced, cost_high, has_steps, has_extra_cost] =
            from.run()?;
        self.labels = Name::numbered(labels);
        self.cost = to_cost([is_priced, cost_high, cost_low]);
        self.verdict = to_optional(verdict).and_then(|code| CodedEnum::from_code(code as u8));
        self.is_reported = is_reported != 0;
        self.is_unpriced = is_unpriced != 0;
        self.is_pending = is_pending != 0;
        self.extra_cost = if has_extra_cost == 0 { Usd::ZERO } else { to_cost(from.run()?)? };
        self.steps = None;
        if has_steps != 0 {
            let [calls, repeated_calls, first_input, max_input] = from.run()?;
            let [retry_wait, between_calls] = from.run()?;
            let prompt_growth = to_optional(first_input).zip(to_optional(max_input));
            self.steps = Some(TaskSteps { calls, repeated_calls, retry_wait, between_calls, prompt_growth });
        }
        Some(())
    }
}

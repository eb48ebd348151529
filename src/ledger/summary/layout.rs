//! Where each field of a summary stands in its bytes. This is part of the ledger's format.

use super::{
    AttemptSummary, Name, RequestSummary, TaskSummary,
    numbers::{Reader, Writer, from_cost, from_optional, to_cost, to_optional},
};
use crate::{record::Word, slo::Timings};

/// The bits that say which optional parts follow an attempt.
const HAS_ENGINE: u64 = 1;
const HAS_UNKNOWN_FINISH_REASON: u64 = 2;

pub trait Layout: Default {
    fn write(&self, out: &mut Writer<'_>);

    /// Sets every field, so that one value can be used for a whole block. `None` for bytes that `write` never gives.
    fn read(&mut self, from: &mut Reader<'_>) -> Option<()>;
}

impl Layout for RequestSummary {
    fn write(&self, out: &mut Writer<'_>) {
        let Timings { first_token, first_answer, last_token, total, tpot, max_gap } = self.timings;
        out.run([self.arrived_at as u64, self.task_tag]);
        out.run(self.columns.map(Name::number));
        out.run([self.labels, self.sampling].map(Name::number));
        out.run([self.streamed.into(), self.answered.into(), self.outcome.code().into(), self.attempts.len() as u64]);
        out.run([first_token, first_answer, last_token, tpot, max_gap, self.caller_wait].map(from_optional));
        out.run([total, self.tag.into()]);
        out.run([self.token_events.into(), from_optional(self.streamed_tokens), from_optional(self.max_tokens)]);
        self.attempts.iter().for_each(|attempt| attempt.write(out));
    }

    #[inline]
    fn read(&mut self, from: &mut Reader<'_>) -> Option<()> {
        let [arrived_at, task_tag] = from.run()?;
        (self.arrived_at, self.task_tag) = (arrived_at as i64, task_tag);
        self.columns = from.run()?.map(Name::numbered);
        [self.labels, self.sampling] = from.run()?.map(Name::numbered);
        let [streamed, answered, outcome, attempts] = from.run()?;
        (self.streamed, self.answered, self.outcome) = (streamed != 0, answered != 0, Word::from_code(outcome as u8)?);
        let [first_token, first_answer, last_token, tpot, max_gap, caller_wait] = from.run()?;
        let [total, tag] = from.run()?;
        self.timings = Timings {
            first_token: to_optional(first_token),
            first_answer: to_optional(first_answer),
            last_token: to_optional(last_token),
            total,
            tpot: to_optional(tpot),
            max_gap: to_optional(max_gap),
        };
        (self.caller_wait, self.tag) = (to_optional(caller_wait), tag as u32);
        let [events, tokens, max_tokens] = from.run()?;
        (self.token_events, self.streamed_tokens, self.max_tokens) =
            (events as u32, to_optional(tokens), to_optional(max_tokens));
        self.attempts.resize_with((attempts as usize).min(from.0.len()), AttemptSummary::default);
        self.attempts.iter_mut().try_for_each(|attempt| attempt.read(from))
    }
}

impl Layout for AttemptSummary {
    fn write(&self, out: &mut Writer<'_>) {
        let [is_priced, cost_high, cost_low] = from_cost(self.cost);
        let has_reason = self.unknown_finish_reason != Name::MISSING;
        let optional_parts =
            (HAS_ENGINE * u64::from(self.engine.is_some())) | (HAS_UNKNOWN_FINISH_REASON * u64::from(has_reason));
        out.run(self.columns.map(Name::number));
        out.run([
            self.instance.number(),
            self.outcome.code().into(),
            self.facts.into(),
            optional_parts,
            is_priced,
            cost_high,
        ]);
        out.run([self.started, from_optional(self.first_token), self.ended]);
        out.run([self.concurrency.into(), from_optional(self.input), from_optional(self.cached_input), self.output]);
        out.0.extend_from_slice(&cost_low.to_le_bytes());
        if let Some(engine) = self.engine {
            out.run(engine.map(from_optional));
        }
        if has_reason {
            out.run([self.unknown_finish_reason.number()]);
        }
    }

    #[inline]
    fn read(&mut self, from: &mut Reader<'_>) -> Option<()> {
        self.columns = from.run()?.map(Name::numbered);
        let [instance, outcome, facts, optional_parts, is_priced, cost_high] = from.run()?;
        (self.instance, self.outcome, self.facts) =
            (Name::numbered(instance), Word::from_code(outcome as u8)?, facts as u8);
        let [started, first_token, ended] = from.run()?;
        (self.started, self.first_token, self.ended) = (started, to_optional(first_token), ended);
        let [concurrency, input, cached_input, output] = from.run()?;
        (self.concurrency, self.input, self.cached_input, self.output) =
            (concurrency as u32, to_optional(input), to_optional(cached_input), output);
        self.cost = to_cost([is_priced, cost_high, u64::from_le_bytes(from.0.split_off(..8)?.try_into().ok()?)]);
        self.engine = if optional_parts & HAS_ENGINE == 0 { None } else { Some(from.run()?.map(to_optional)) };
        self.unknown_finish_reason = Name::MISSING;
        if optional_parts & HAS_UNKNOWN_FINISH_REASON != 0 {
            [self.unknown_finish_reason] = from.run()?.map(Name::numbered);
        }
        Some(())
    }
}

impl Layout for TaskSummary {
    fn write(&self, out: &mut Writer<'_>) {
        let [is_priced, cost_high, cost_low] = from_cost(self.cost);
        let verdict = from_optional(self.verdict.map(|verdict| verdict.code().into()));
        out.run([self.ended_at as u64, self.tag, cost_low]);
        out.run([self.duration, self.slowest]);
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
        ]);
    }

    #[inline]
    fn read(&mut self, from: &mut Reader<'_>) -> Option<()> {
        let [ended_at, tag, cost_low] = from.run()?;
        (self.ended_at, self.tag) = (ended_at as i64, tag);
        [self.duration, self.slowest] = from.run()?;
        self.of_requests = from.run()?.map(Name::numbered);
        self.of_attempts = from.run()?.map(Name::numbered);
        let [labels, verdict, is_reported, is_unpriced, is_pending, is_priced, cost_high] = from.run()?;
        (self.labels, self.cost) = (Name::numbered(labels), to_cost([is_priced, cost_high, cost_low]));
        self.verdict = to_optional(verdict).and_then(|code| Word::from_code(code as u8));
        (self.is_reported, self.is_unpriced, self.is_pending) = (is_reported != 0, is_unpriced != 0, is_pending != 0);
        Some(())
    }
}

//! The verdict on a response that has ended: its outcome and its counts.

use super::{
    tally::{Expect, Tally},
    usage::with_parts_in_bounds,
};
use crate::record::{Api, Attempt, Outcome, Usage, UsageSource};

/// Reasoning counts as summarised where the bill is over twice what was shown, plus this many tokens.
const SUMMARY_SLACK: u64 = 32;

/// Why no more of a body comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Clean,
    Broken,
    ClientLeft,
    Interrupted,
    TimedOut,
}

/// How much of a body there was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// A stream, which may stop in the middle of an event.
    Events {
        has_cut_event: bool,
    },
    WholeBody,
    /// A body that is cut or cannot be read.
    Nothing,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub outcome: Outcome,
    /// There was output other than reasoning.
    pub answered: bool,
    /// Some of the response could not be parsed.
    pub partial: bool,
    /// How many choices the response had.
    pub choices: u32,
    /// Reasoning was billed but not streamed in full. Its count may be unknown.
    pub reasoning_hidden: bool,
    /// The fields that `fill` sets.
    attempt: Attempt,
}

impl Reading {
    /// An HTTP error, which uses no tokens.
    pub(super) fn of_error(outcome: Outcome, end: End) -> Self {
        Self { outcome: if end == End::TimedOut { Outcome::Timeout } else { outcome }, ..Self::default() }
    }

    pub(super) fn new(tally: Tally, expect: &Expect, extent: Extent, end: End) -> Self {
        let is_complete = is_complete(&tally, expect, extent, end);
        let outcome = outcome(&tally, expect, end, is_complete);
        let (usage, usage_source) = usage(&tally, extent, outcome, is_complete);
        let is_low_estimate = tally.has_cut_text && usage_source == UsageSource::Estimated;
        let is_flawed = tally.has_bad_encoding || tally.report.had_bad_figure || tally.tool_calls.has_overflowed;
        Self {
            outcome,
            answered: tally.answered,
            partial: tally.has_loss || is_flawed || is_low_estimate,
            choices: tally.seen_choices,
            reasoning_hidden: is_reasoning_hidden(&tally, expect.api, usage),
            attempt: Attempt {
                usage,
                usage_source,
                served_model: tally.model,
                service_tier: tally.service_tier,
                response_id: tally.id,
                finish_reason: tally.ending.map(|(_, reason)| reason),
                backend_cost: tally.report.cost.filter(|_| usage_source == UsageSource::Reported),
                engine: tally.report.engine,
                ..Attempt::default()
            },
        }
    }

    /// `fill` will use the estimate of the prompt.
    pub fn wants_estimate(&self) -> bool {
        self.attempt.usage_source == UsageSource::Estimated && self.attempt.usage.input.is_none()
    }

    pub fn fill(self, attempt: &mut Attempt, estimated_input: u64) {
        let input = if self.wants_estimate() { Some(estimated_input) } else { self.attempt.usage.input };
        attempt.outcome = self.outcome;
        attempt.usage = with_parts_in_bounds(Usage { input, ..self.attempt.usage });
        attempt.usage_source = self.attempt.usage_source;
        attempt.served_model = self.attempt.served_model;
        attempt.service_tier = self.attempt.service_tier;
        attempt.response_id = self.attempt.response_id;
        attempt.finish_reason = self.attempt.finish_reason;
        attempt.backend_cost = self.attempt.backend_cost;
        attempt.engine = self.attempt.engine;
    }
}

/// The backend said all that it had to say.
fn is_complete(tally: &Tally, expect: &Expect, extent: Extent, end: End) -> bool {
    let ended_properly = tally.terminal || (end == End::Clean && extent == Extent::Events { has_cut_event: false });
    let has_finished = tally.all_seen_are_finished();
    let is_excused = !expect.require_finish_reason && tally.recognised && ended_properly && !tally.has_loss;
    is_excused
        || match expect.api {
            // A backend that ignores `n` sends fewer choices, so only its own ending tells that there are no more.
            Api::Chat | Api::Completions => has_finished && (ended_properly || tally.seen_choices >= expect.choices),
            Api::Messages => has_finished && (tally.terminal || matches!(end, End::ClientLeft | End::Interrupted)),
            Api::Responses => has_finished,
            Api::Embeddings => tally.recognised,
        }
}

/// The first row that applies wins.
fn outcome(tally: &Tally, expect: &Expect, end: End, is_complete: bool) -> Outcome {
    let was_going_on = !tally.progress(expect).finished;
    let ended_cleanly = end == End::Clean || tally.terminal;
    let unless_loss = |outcome| if tally.has_loss { Outcome::Unmeasured } else { outcome };
    match tally.ending {
        _ if end == End::TimedOut => Outcome::Timeout,
        _ if tally.failed => Outcome::StreamError,
        _ if was_going_on && end == End::ClientLeft => Outcome::Cancelled,
        _ if was_going_on && end == End::Interrupted => Outcome::Interrupted,
        _ if tally.deferred => Outcome::Unmeasured,
        _ if !is_complete && ended_cleanly => unless_loss(Outcome::Truncated),
        _ if !is_complete => Outcome::Truncated,
        Some((outcome, _)) if outcome != Outcome::Ok => outcome,
        _ if tally.tool_calls.any_is_malformed() => unless_loss(Outcome::MalformedToolCall),
        _ if !tally.answered && tally.reasoning.is_empty() => unless_loss(Outcome::Empty),
        _ => Outcome::Ok,
    }
}

/// The input count is left out where only the prompt can give it.
fn usage(tally: &Tally, extent: Extent, outcome: Outcome, is_complete: bool) -> (Usage, UsageSource) {
    let mut usage = tally.report.counts();
    let per_choice = tally.choices.iter().filter_map(|choice| choice.output_tokens.map(u64::from));
    usage.output = usage.output.max(per_choice.reduce(|sum, count| sum + count));
    let is_final = tally.counts_are_closing || is_complete || tally.all_seen_are_finished();
    // An answer that was seen cannot have taken no token at all.
    let is_filler = (usage.input, usage.output) == (Some(0), Some(0)) && tally.answered && tally.report.cost.is_none();
    if tally.counts_are_current && is_final && usage.input.is_some() && !is_filler {
        return (usage, UsageSource::Reported);
    }
    let (reasoning, answer) = (tally.reasoning.tokens(), tally.answer.tokens());
    if outcome == Outcome::StreamError && reasoning + answer == 0 {
        return (Usage::default(), UsageSource::None);
    }
    // Some gateways fill in zeros for what they do not know.
    usage.input = usage.input.filter(|&input| input > 0);
    if !tally.counts_are_current || usage.output == Some(0) {
        let is_unknown = reasoning + answer == 0 && (tally.has_loss || tally.deferred || extent == Extent::Nothing);
        usage.output = usage.output.max((!is_unknown).then_some(reasoning + answer));
        usage.reasoning = usage.reasoning.max((reasoning > 0).then_some(reasoning));
    }
    (usage, UsageSource::Estimated)
}

fn is_reasoning_hidden(tally: &Tally, api: Api, usage: Usage) -> bool {
    let far_exceeds = |billed: u64, shown: u64| billed > 2 * shown + SUMMARY_SLACK;
    let shown = tally.reasoning.tokens();
    match usage.reasoning {
        Some(0) => false,
        _ if tally.reasoning_withheld => true,
        Some(billed) => shown == 0 || far_exceeds(billed, shown),
        None if shown == 0 => tally.reasoning_was_begun,
        // Anthropic does not mark a summary, and does not always count thinking apart.
        None => api == Api::Messages && far_exceeds(usage.output.unwrap_or(0), shown + tally.answer.tokens()),
    }
}

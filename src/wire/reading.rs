//! Works out the outcome and the token counts of a response that has ended.

use super::{
    dialect::{Dialect, Ending},
    outline::MadeCalls,
    reported_error::ReportedError,
    state::{End, Expect, StreamState},
    usage::with_parts_in_bounds,
};
use crate::record::{Attempt, ErrorCause, Outcome, Usage, UsageSource};

/// Reasoning counts as summarised where the bill is over twice what was shown, plus this many tokens.
const SUMMARY_SLACK: u64 = 32;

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

/// What a response came to. `Reader::finish` makes it, and `fill` copies it into the attempt's part of a record.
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
    /// The calls of the client's own tools, if there were any.
    pub made_calls: Option<Box<MadeCalls>>,
    /// It is `Some` exactly if the outcome is an error.
    error: Option<Box<ReportedError>>,
    /// The fields that `fill` sets.
    attempt: Attempt,
}

impl Reading {
    /// An HTTP error, which uses no tokens.
    pub(super) fn of_error(outcome: Outcome, error: ReportedError, end: End) -> Self {
        let outcome = if end == End::TimedOut { Outcome::Timeout } else { outcome };
        Self { outcome, error: Some(Box::new(error)), ..Self::default() }
    }

    /// Gives a failed response the error that its backend described, or else the one that its ending shows.
    pub(super) fn with_error(mut self, reported: Option<Box<ReportedError>>, end: End) -> Self {
        if self.outcome.is_error(self.answered) {
            let was_cut = matches!(self.outcome, Outcome::Truncated | Outcome::Timeout);
            let cause = if was_cut { end.error_cause() } else { ErrorCause::Other };
            self.error = Some(reported.unwrap_or_else(|| Box::new(cause.into())));
        }
        self
    }

    pub(super) fn new(state: StreamState, dialect: &Dialect, expect: &Expect, extent: Extent, end: End) -> Self {
        let Some(is_complete_in_dialect) = dialect.is_complete else { return Self::of_unknown_content(state, end) };
        let is_proper = state.terminal || (end == End::Clean && extent == Extent::Events { has_cut_event: false });
        let is_excused = !expect.require_finish_reason && state.recognised && is_proper && !state.has_loss;
        let ending = Ending { end, is_proper, expected_choices: expect.choices };
        let is_complete = is_excused || is_complete_in_dialect(&state, ending);
        let outcome = outcome(&state, expect, end, is_complete);
        let (usage, usage_source) = usage(&state, extent, outcome, is_complete);
        let is_low_estimate = state.has_cut_text && usage_source == UsageSource::Estimated;
        let is_flawed = state.has_bad_encoding || state.usage.had_bad_figure || state.tool_calls.has_overflowed;
        let reasoning_hidden = is_reasoning_hidden(&state, dialect, usage);
        let mut attempt = Attempt {
            usage,
            usage_source,
            served_model: state.model,
            service_tier: state.service_tier,
            response_id: state.id,
            has_unknown_finish_reason: matches!(state.ending, Some((Outcome::Unmeasured, _))),
            finish_reason: state.ending.map(|(_, reason)| reason),
            backend_cost: state.usage.cost.filter(|_| usage_source == UsageSource::Reported),
            engine: state.usage.engine,
            ..Attempt::default()
        };
        state.usage.describe(&mut attempt);
        Self {
            outcome,
            answered: state.answered,
            partial: state.has_loss || is_flawed || is_low_estimate,
            choices: state.seen_choices,
            reasoning_hidden,
            made_calls: state.tool_calls.into_made(),
            error: None,
            attempt,
        }
    }

    /// For an API whose answers are not understood. Nothing is estimated, since it may not be billed by tokens.
    fn of_unknown_content(state: StreamState, end: End) -> Self {
        let outcome = match end {
            End::Clean | End::Broken | End::ClientLeft if state.failed => Outcome::StreamError,
            End::Clean => Outcome::Ok,
            End::ClientLeft | End::Interrupted if state.terminal => Outcome::Ok,
            End::ClientLeft => Outcome::Cancelled,
            End::Interrupted => Outcome::Interrupted,
            End::Broken => Outcome::Truncated,
            End::TimedOut => Outcome::Timeout,
        };
        let has_usage = state.counts_are_current;
        let mut attempt = Attempt {
            usage: if has_usage { state.usage.counts() } else { Usage::default() },
            usage_source: if has_usage { UsageSource::Reported } else { UsageSource::None },
            has_unknown_usage: !has_usage,
            served_model: state.model,
            service_tier: state.service_tier,
            response_id: state.id,
            backend_cost: state.usage.cost,
            ..Attempt::default()
        };
        state.usage.describe(&mut attempt);
        // Most such answers are not meant to be parsed, so a loss matters only where the dialect knew what to expect.
        let partial = state.recognised && state.has_loss;
        Self { outcome, answered: outcome == Outcome::Ok, partial, attempt, ..Self::default() }
    }

    /// For a response that could not be read at all. It may have used any number of tokens.
    pub(super) fn unmeasured() -> Self {
        let attempt = Attempt { has_unknown_usage: true, ..Attempt::default() };
        Self { outcome: Outcome::Unmeasured, partial: true, attempt, ..Self::default() }
    }

    pub fn response_id(&self) -> Option<&str> {
        self.attempt.response_id.as_deref()
    }

    /// True if `fill` will use the estimate of the prompt.
    pub fn wants_estimate(&self) -> bool {
        self.attempt.usage_source == UsageSource::Estimated && self.attempt.usage.input.is_none()
    }

    /// The attempt gets its error's message only if the `secrets` to remove from it are given.
    pub fn fill(self, attempt: &mut Attempt, estimated_input: u64, secrets: Option<&[String]>) {
        let input = if self.wants_estimate() { Some(estimated_input) } else { self.attempt.usage.input };
        // Every field is named, so that a new one cannot be forgotten here. The proxy sets those that are ignored.
        let Attempt {
            usage,
            usage_source,
            has_unknown_usage,
            region,
            other_models,
            unknown_usage_field,
            served_model,
            service_tier,
            response_id,
            finish_reason,
            has_unknown_finish_reason,
            backend_cost,
            engine,
            outcome: _,
            error: _,
            backoff: _,
            backend: _,
            instance: _,
            model: _,
            backend_request_id: _,
            concurrency: _,
            started: _,
            first_token: _,
            ended: _,
            status: _,
            cost: _,
        } = self.attempt;
        attempt.outcome = self.outcome;
        attempt.error = self.error.map(|error| Box::new(error.detail(secrets)));
        attempt.usage = with_parts_in_bounds(Usage { input, ..usage });
        attempt.usage_source = usage_source;
        attempt.has_unknown_usage = has_unknown_usage;
        attempt.served_model = served_model;
        attempt.service_tier = service_tier;
        attempt.response_id = response_id;
        attempt.finish_reason = finish_reason;
        attempt.has_unknown_finish_reason = has_unknown_finish_reason;
        attempt.region = region;
        attempt.other_models = other_models;
        attempt.unknown_usage_field = unknown_usage_field;
        // The proxy has already set a cost that came in a header.
        attempt.backend_cost = backend_cost.or(attempt.backend_cost);
        attempt.engine = engine;
    }
}

/// The first row that applies wins.
fn outcome(state: &StreamState, expect: &Expect, end: End, is_complete: bool) -> Outcome {
    let was_going_on = !state.progress(expect).finished;
    let ended_cleanly = end == End::Clean || state.terminal;
    let has_no_output = !state.answered && state.reasoning.is_empty();
    let unless_loss = |outcome| if state.has_loss { Outcome::Unmeasured } else { outcome };
    match state.ending {
        _ if end == End::TimedOut => Outcome::Timeout,
        _ if state.failed => Outcome::StreamError,
        _ if was_going_on && end == End::ClientLeft => Outcome::Cancelled,
        _ if was_going_on && end == End::Interrupted => Outcome::Interrupted,
        _ if state.deferred => Outcome::Unmeasured,
        _ if !is_complete && ended_cleanly => unless_loss(Outcome::Truncated),
        _ if !is_complete => Outcome::Truncated,
        None | Some((Outcome::Ok | Outcome::Length, _)) if expect.is_prewarm && has_no_output => Outcome::Ok,
        Some((outcome, _)) if outcome != Outcome::Ok => outcome,
        _ if state.tool_calls.any_is_malformed() => unless_loss(Outcome::MalformedToolCall),
        _ if has_no_output && !state.compacted => unless_loss(Outcome::Empty),
        _ => Outcome::Ok,
    }
}

/// The input count is left out where only the prompt can give it.
fn usage(state: &StreamState, extent: Extent, outcome: Outcome, is_complete: bool) -> (Usage, UsageSource) {
    let mut usage = state.usage.counts();
    let per_choice = state.choices.iter().filter_map(|choice| choice.output_tokens.map(u64::from));
    usage.output = usage.output.max(per_choice.reduce(|sum, count| sum + count));
    let is_final = state.counts_are_closing || is_complete || state.all_seen_are_finished();
    // An answer that was seen cannot have taken no token at all.
    let is_filler = (usage.input, usage.output) == (Some(0), Some(0)) && state.answered && state.usage.cost.is_none();
    if state.counts_are_current && is_final && usage.input.is_some() && !is_filler {
        return (usage, UsageSource::Reported);
    }
    let reasoning = state.reasoning.tokens();
    let answer = state.answer.tokens();
    if outcome == Outcome::StreamError && reasoning + answer == 0 {
        return (Usage::default(), UsageSource::None);
    }
    // Some gateways fill in zeros for what they do not know.
    usage.input = usage.input.filter(|&input| input > 0);
    if !state.counts_are_current || usage.output == Some(0) {
        let is_unknown = reasoning + answer == 0 && (state.has_loss || state.deferred || extent == Extent::Nothing);
        usage.output = usage.output.max((!is_unknown).then_some(reasoning + answer));
        usage.reasoning = usage.reasoning.max((reasoning > 0).then_some(reasoning));
    }
    (usage, UsageSource::Estimated)
}

fn is_reasoning_hidden(state: &StreamState, dialect: &Dialect, usage: Usage) -> bool {
    let far_exceeds = |billed: u64, shown: u64| billed > 2 * shown + SUMMARY_SLACK;
    let shown = state.reasoning.tokens();
    match usage.reasoning {
        Some(0) => false,
        _ if state.reasoning_withheld => true,
        Some(billed) => shown == 0 || far_exceeds(billed, shown),
        None if shown == 0 => state.reasoning_was_begun,
        None => {
            dialect.hides_reasoning_unmarked && far_exceeds(usage.output.unwrap_or(0), shown + state.answer.tokens())
        }
    }
}

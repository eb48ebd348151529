//! What a response has said so far, in terms that all APIs share.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    dialect::Dialect,
    estimate::SeenOutput,
    finish_reason::{self, FinishReasons},
    json::{Json, Text},
    reported_error::ReportedError,
    think::Think,
    tool_calls::{CallKey, ToolCalls},
    usage::UsageReport,
};
use crate::record::{ErrorCause, Outcome};

/// A choice with a higher index cannot be read.
const MAX_CHOICES: u32 = 2048;

/// What is known before the response comes.
#[derive(Clone, Copy, Debug)]
pub struct Expect {
    pub dialect: &'static Dialect,
    /// The request asked for a stream.
    pub streamed: bool,
    pub choices: u32,
    pub require_finish_reason: bool,
    /// The proxy asked for usage, and the client did not.
    pub strip_usage: bool,
    /// The request only writes its prompt to the cache, so an answer with no output is what it asked for.
    pub is_prewarm: bool,
}

/// Why no more of a body comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Clean,
    Broken,
    ClientLeft,
    Interrupted,
    TimedOut,
}

impl End {
    /// The cause of a failure that the backend did not describe.
    pub fn error_cause(self) -> ErrorCause {
        match self {
            Self::Broken => ErrorCause::Reset,
            Self::TimedOut => ErrorCause::Timeout,
            Self::Clean | Self::ClientLeft | Self::Interrupted => ErrorCause::Other,
        }
    }
}

/// One choice's part of a token event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// Below 2,048.
    pub choice: u32,
    pub is_answer: bool,
    /// It came in the same event as the token before it.
    pub same_event: bool,
    /// Where its event ends in the bytes that it is handed on with. Any greater number means their end.
    pub end: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Every choice has its finish reason, or a terminal event came.
    pub finished: bool,
    /// The last event, such as `[DONE]`, came.
    pub terminal: bool,
    pub failed: bool,
    /// The failure is the request's fault, like a 400, and so says nothing of the backend's health.
    pub blames_request: bool,
}

/// What a piece of generated text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Answer,
    /// An answer that may begin with reasoning in `<think>` tags.
    Content,
    Reasoning,
    Arguments(CallKey),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    pub is_seen: bool,
    pub is_finished: bool,
    think: Think,
    /// llama.cpp counts each choice apart.
    pub output_tokens: Option<u32>,
}

/// Everything that one response has said so far.
///
/// The parser calls `begin_event` before each event, and a dialect then reports what the event holds through `output`,
/// `finish`, `identify` and the public fields. `Reading::new` consumes the state when the response has ended.
#[derive(Debug, Default, PartialEq)]
pub struct StreamState {
    /// The tokens of the events that have not been handed on yet.
    pub tokens: SmallVec<[Token; 2]>,
    event_start: usize,
    pub answer: SeenOutput,
    pub reasoning: SeenOutput,
    /// There was an answer, with or without text.
    pub answered: bool,
    /// Reasoning came as a summary, or encrypted.
    pub reasoning_withheld: bool,
    /// A block or item of reasoning was opened, with or without text.
    pub reasoning_was_begun: bool,
    pub tool_calls: ToolCalls,
    /// Counts events that are no tokens, but show that the work goes on: a partial image, or a step of a compaction.
    pub steps: u32,
    /// The answer is a summary of the context, which is a result even though it has no text to show.
    pub compacted: bool,

    pub choices: SmallVec<[Choice; 1]>,
    pub seen_choices: u32,
    pub finished_choices: u32,
    pub last_finished: u32,
    /// The worst outcome that a finish reason has stood for, and that reason. An unknown reason gives `Unmeasured`.
    pub ending: Option<(Outcome, String)>,
    pub configured_reasons: Option<Arc<FinishReasons>>,
    pub terminal: bool,
    pub failed: bool,
    /// The first error that the backend described.
    pub error: Option<Box<ReportedError>>,
    /// The failure is the request's fault, like a 400.
    pub blames_request: bool,
    /// The work goes on in the background, where the proxy cannot see it.
    pub deferred: bool,

    pub usage: UsageReport,
    /// No output has come since the counts did.
    pub counts_are_current: bool,
    /// The counts came in the place where final ones come.
    pub counts_are_closing: bool,
    pub id: Option<String>,
    pub model: Option<String>,
    pub service_tier: Option<String>,

    /// Something came that belongs to this API.
    pub recognised: bool,
    /// Something came that could not be read.
    pub has_loss: bool,
    /// What is being read was too long to keep whole.
    pub is_abridged: bool,
    /// Generated text was cut short, so an estimate from it is too low.
    pub has_cut_text: bool,
    pub has_bad_encoding: bool,
}

impl StreamState {
    pub fn begin_event(&mut self) {
        self.event_start = self.tokens.len();
    }

    pub fn event_ends_at(&mut self, end: usize) {
        let end = end.try_into().unwrap_or(u32::MAX);
        self.tokens.iter_mut().skip(self.event_start).for_each(|token| token.end = end);
    }

    /// Notes that a choice exists. `None` if it cannot.
    pub fn choice(&mut self, index: u32) -> Option<&mut Choice> {
        if index >= MAX_CHOICES {
            self.has_loss = true;
            return None;
        }
        if self.choices.len() <= index as usize {
            self.choices.resize(index as usize + 1, Choice::default());
        }
        let choice = &mut self.choices[index as usize];
        self.seen_choices += u32::from(!std::mem::replace(&mut choice.is_seen, true));
        Some(choice)
    }

    /// Generated text. An empty one is no output.
    pub fn output(&mut self, index: u32, part: Part, text: Text) {
        if text.is_empty() {
            return;
        }
        let Some(choice) = self.choice(index) else { return };
        let is_answer = match part {
            Part::Answer => true,
            Part::Content => choice.think.is_answer(text),
            Part::Reasoning => false,
            Part::Arguments(call) => {
                self.tool_calls.has_overflowed |= self.is_abridged;
                self.tool_calls.push(call, text);
                true
            }
        };
        let seen = if is_answer { &mut self.answer } else { &mut self.reasoning };
        seen.add(text);
        self.answered |= is_answer;
        self.has_cut_text |= self.is_abridged;
        self.counts_are_current = false;
        let of_event = &mut self.tokens[self.event_start..];
        let same_event = !of_event.is_empty();
        match of_event.iter_mut().rfind(|token| token.choice == index) {
            Some(token) => token.is_answer |= is_answer,
            None => self.tokens.push(Token { choice: index, is_answer, same_event, end: u32::MAX }),
        }
    }

    /// Generated audio in base64. Its length says nothing of its tokens, so it counts as one.
    pub fn media(&mut self, index: u32, data: Json) {
        let data = data.text().0;
        self.output(index, Part::Answer, Text(&data[..data.len().min(1)]));
    }

    /// The whole arguments of a tool call, as a string or as the object itself.
    pub fn whole_arguments(&mut self, index: u32, arguments: Json) {
        if arguments.is_object() {
            self.tool_calls.whole_object(arguments.raw());
            return self.output(index, Part::Answer, Text(arguments.raw()));
        }
        self.output(index, Part::Answer, arguments.text());
        self.tool_calls.has_overflowed |= self.is_abridged && !arguments.text().is_empty();
        self.tool_calls.whole(arguments.text());
    }

    /// A choice's finish reason. An empty one is none.
    pub fn finish(&mut self, index: u32, reason: Json) {
        if let Some(reason) = reason.label() {
            self.finish_as(index, self.outcome_of(&reason), reason);
        }
    }

    /// A reason that nobody has listed may be a failure, so it is `Unmeasured` and never a success.
    pub fn outcome_of(&self, reason: &str) -> Outcome {
        let configured = self.configured_reasons.as_deref().unwrap_or_default();
        finish_reason::outcome_of(reason, configured).unwrap_or(Outcome::Unmeasured)
    }

    pub fn finish_as(&mut self, index: u32, outcome: Outcome, reason: String) {
        let Some(choice) = self.choice(index) else { return };
        self.finished_choices += u32::from(!std::mem::replace(&mut choice.is_finished, true));
        self.last_finished = index;
        if outcome == Outcome::StreamError {
            self.failed = true;
            self.blames_request |= finish_reason::is_caused_by_request(&reason);
        }
        let severity = finish_reason::severity;
        if self.ending.as_ref().is_none_or(|(worst, _)| severity(outcome) > severity(*worst)) {
            self.ending = Some((outcome, reason));
        }
    }

    /// Notes that an output count came. `is_closing` is true if it came where final counts do.
    pub fn counted(&mut self, is_closing: bool) {
        self.counts_are_current = true;
        self.counts_are_closing = is_closing;
    }

    /// Looks for the description of the failure, if there is one, in an event or a body that has just been read.
    pub fn find_error_in(&mut self, data: &[u8]) {
        if self.failed && self.error.is_none() {
            self.error = ReportedError::in_success(data).map(Box::new);
        }
    }

    pub fn step(&mut self) {
        self.steps = self.steps.wrapping_add(1);
    }

    /// What the backend calls the response, the model and the tier. An empty value changes nothing.
    pub fn identify(&mut self, id: Json, model: Json, service_tier: Json) {
        for (known, value) in [(&mut self.id, id), (&mut self.model, model), (&mut self.service_tier, service_tier)] {
            if !value.text().is_empty() && known.as_ref().is_none_or(|known| known.as_bytes() != value.text().0) {
                *known = value.label();
            }
        }
    }

    pub fn all_seen_are_finished(&self) -> bool {
        self.finished_choices > 0 && self.finished_choices == self.seen_choices
    }

    pub fn progress(&self, expect: &Expect) -> Progress {
        let all_are_finished = self.all_seen_are_finished() && self.seen_choices >= expect.choices;
        let &Self { terminal, failed, blames_request, .. } = self;
        Progress { finished: terminal || all_are_finished, terminal, failed, blames_request }
    }
}

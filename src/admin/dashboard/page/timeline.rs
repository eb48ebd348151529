//! Requests and their attempts as lanes of a waterfall, for the pages of a request and of a task.

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        chart::{Lane, Span, Tone, legend},
        figure,
        widget::outcome,
    },
    record::{Attempt, Elapsed, Record},
    report::text,
};

type Phase = (Tone, &'static str);

const QUEUED: Phase = (Tone::Grey, "Upload and queue");
const WAITING: Phase = (Tone::Pale, "Waiting");
const REASONING: Phase = (Tone::Violet, "Reasoning");
const STREAMING: Phase = (Tone::Blue, "Streaming");
const STALLED: Phase = (Tone::Amber, "Stall");
const FAILED: Phase = (Tone::Red, "Failed before a token");

/// Only the phases that `lanes` show.
pub fn key(lanes: &[Lane]) -> Markup {
    let is_shown = |(tone, _): &Phase| lanes.iter().flat_map(|lane| &lane.spans).any(|span| span.tone == *tone);
    legend([QUEUED, WAITING, REASONING, STREAMING, STALLED, FAILED].into_iter().filter(is_shown))
}

/// The request as its client saw it. `offset` is its arrival on the waterfall's axis.
pub fn request_lane(record: &Record, offset: Elapsed, depth: u8, name: Markup) -> Lane {
    let summary = html! { (outcome(record.outcome)) span.soft { " · " (figure::time(record.total)) } };
    let mut lane = Lane::new(depth, name, summary);
    let mut add = |phase, from, to| lane.spans.push(span(phase, offset + from, offset + to));
    let dispatch = record.dispatch.unwrap_or(record.total);
    add(QUEUED, Elapsed::ZERO, dispatch);
    match record.first_token {
        None => add(if record.is_error() { FAILED } else { WAITING }, dispatch, record.total),
        Some(first_token) => {
            add(WAITING, dispatch, first_token);
            if record.first_answer != record.first_token {
                add(REASONING, first_token, record.first_answer.unwrap_or(record.total));
            }
            if let Some(first_answer) = record.first_answer {
                add(STREAMING, first_answer, record.total);
            }
        }
    }
    for stall in &record.stalls {
        add(STALLED, stall.at - stall.gap, stall.at);
    }
    lane
}

pub fn attempt_lanes(record: &Record, offset: Elapsed, depth: u8) -> impl Iterator<Item = Lane> {
    record.attempts.iter().zip(1..).map(move |(attempt, number)| {
        let name = html! { span.soft { "Attempt " (number) " · " } (figure::name(&*attempt.backend)) };
        let length = figure::time(attempt.ended - attempt.started);
        let summary = html! { (outcome(attempt.outcome)) span.soft { " · " (length) " · " (attempt_cost(attempt)) } };
        let mut lane = Lane::new(depth, name, summary);
        let mut add = |phase, from, to| lane.spans.push(span(phase, offset + from, offset + to));
        match attempt.first_token {
            None if attempt.outcome.is_error(true) => add(FAILED, attempt.started, attempt.ended),
            None => add(WAITING, attempt.started, attempt.ended),
            Some(first_token) => {
                add(WAITING, attempt.started, first_token);
                add(STREAMING, first_token, attempt.ended);
            }
        }
        lane
    })
}

pub fn attempt_cost(attempt: &Attempt) -> Markup {
    figure::running_cost(attempt.cost.usd, attempt.is_unpriced(), !attempt.cost.pending)
}

fn span((tone, name): Phase, from: Elapsed, to: Elapsed) -> Span {
    Span { from, to, tone, reading: format!("{name}: {}", text::time(to - from)) }
}

//! Turns requests and their attempts into lanes of a waterfall, for the request and task pages.

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        chart::{Color, Lane, Span, legend},
        figure,
        widget::outcome,
    },
    record::{Attempt, Elapsed, Record},
    report::text,
};

type Phase = (Color, &'static str);

const QUEUED: Phase = (Color::Grey, "Upload and queue");
const WAITING: Phase = (Color::Pale, "Waiting");
const REASONING: Phase = (Color::Violet, "Reasoning");
const STREAMING: Phase = (Color::Blue, "Streaming");
const STALLED: Phase = (Color::Amber, "Stall");
const FAILED: Phase = (Color::Red, "Failed before a token");

/// Returns a legend of the phases that appear in `lanes`.
pub fn phase_legend(lanes: &[Lane]) -> Markup {
    let is_shown = |(color, _): &Phase| lanes.iter().flat_map(|lane| &lane.spans).any(|span| span.color == *color);
    legend([QUEUED, WAITING, REASONING, STREAMING, STALLED, FAILED].into_iter().filter(is_shown))
}

/// Shows the request as its client saw it. `offset` is its arrival time on the waterfall's axis.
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
    figure::running_cost(attempt.cost.usd, attempt.cost_is_partial(), !attempt.cost.pending)
}

fn span((color, name): Phase, from: Elapsed, to: Elapsed) -> Span {
    Span { from, to, color, tooltip: format!("{name}: {}", text::time(to - from)) }
}

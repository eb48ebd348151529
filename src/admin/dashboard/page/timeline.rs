//! Turns requests and their attempts into lanes of a waterfall, for the request and task pages.

use std::ops::Range;

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        chart::{Color, Lane, Span, legend},
        figure,
        widget::outcome,
    },
    record::{Attempt, Elapsed, Record, Stall},
    report::text,
};

#[cfg(test)]
mod tests;

/// A shorter wait between attempts is only the proxy's own work.
const LEAST_WAIT: Elapsed = Elapsed::from_millis(5);

type Phase = (Color, &'static str);

const QUEUED: Phase = (Color::Grey, "Upload, queue or back-off");
const WAITING: Phase = (Color::Pale, "Waiting");
const REASONING: Phase = (Color::Violet, "Reasoning");
const STREAMING: Phase = (Color::Blue, "Streaming");
const STALLED: Phase = (Color::Amber, "Stall");
const UNPLACED_STALLS: Phase = (Color::Sand, "Streaming, with further stalls");
const FAILED: Phase = (Color::Red, "Failed before a token");

/// Returns a legend of the phases that appear in `lanes`.
pub fn phase_legend(lanes: &[Lane]) -> Markup {
    let is_shown = |(color, _): &Phase| lanes.iter().flat_map(|lane| &lane.spans).any(|span| span.color == *color);
    legend([QUEUED, WAITING, REASONING, STREAMING, UNPLACED_STALLS, STALLED, FAILED].into_iter().filter(is_shown))
}

/// Shows the request as its client saw it. `offset` is its arrival time on the waterfall's axis.
pub fn request_lane(record: &Record, offset: Elapsed, depth: u8, name: Markup) -> Lane {
    let summary = html! { (outcome(record.outcome)) span.soft { " · " (figure::time(record.total)) } };
    let mut lane = Lane::new(depth, name, summary);
    let mut add = |phase, from, to| lane.spans.push(span(phase, offset + from, offset + to));
    let dispatch = record.dispatch.unwrap_or(record.total);
    add((QUEUED.0, "Upload and queue"), Elapsed::ZERO, dispatch);
    match record.first_token {
        None => add(if record.is_error() { FAILED } else { WAITING }, dispatch, record.total),
        Some(first_token) => {
            add(WAITING, dispatch, first_token);
            let end = end_of_output(record.last_token, record.total);
            if record.first_answer != record.first_token {
                add(REASONING, first_token, record.first_answer.unwrap_or(end));
            }
            if let Some(first_answer) = record.first_answer {
                add(STREAMING, first_answer, end);
            }
        }
    }
    for (phase, during) in (0..record.attempts.len()).flat_map(|index| waits_after(record, index)) {
        add(phase, during.start, during.end);
    }
    for (phase, during) in stalls(record, |_| true) {
        add(phase, during.start, during.end);
    }
    lane
}

/// Returns a lane for each attempt, and for each wait between two.
pub fn attempt_lanes(record: &Record, offset: Elapsed, depth: u8) -> Vec<Lane> {
    let mut lanes = Vec::new();
    for index in 0..record.attempts.len() {
        lanes.push(attempt_lane(record, index, offset, depth));
        for (phase, during) in waits_after(record, index) {
            let length = figure::time(during.end - during.start);
            let mut lane = Lane::new(depth, html! { span.soft { (phase.1) } }, html! { span.soft { (length) } });
            lane.spans.push(span(phase, offset + during.start, offset + during.end));
            lanes.push(lane);
        }
    }
    lanes
}

fn attempt_lane(record: &Record, index: usize, offset: Elapsed, depth: u8) -> Lane {
    let attempt = &record.attempts[index];
    let name = html! { span.soft { "Attempt " (index + 1) " · " } (figure::name(&*attempt.backend)) };
    let length = figure::time(attempt.ended - attempt.started);
    let summary = html! { (outcome(attempt.outcome)) span.soft { " · " (length) " · " (attempt_cost(attempt)) } };
    let mut lane = Lane::new(depth, name, summary);
    let mut add = |phase, from, to| lane.spans.push(span(phase, offset + from, offset + to));
    let Some(first_token) = attempt.first_token else {
        add(if attempt.outcome.is_error(true) { FAILED } else { WAITING }, attempt.started, attempt.ended);
        return lane;
    };
    add(WAITING, attempt.started, first_token);
    add(STREAMING, first_token, attempt.ended);
    // The backend may have gone on sending while the client or the proxy stalled.
    let is_the_backends = |stall: &Stall| stall.backend() >= stall.proxy.max(stall.client);
    for (phase, during) in stalls(record, is_the_backends) {
        if during.start < attempt.ended {
            add(phase, during.start, during.end.min(attempt.ended));
        }
    }
    lane
}

/// A stream counts as streaming up to its end, unless the silence before that is a stall.
fn end_of_output(last_token: Option<Elapsed>, end: Elapsed) -> Elapsed {
    last_token.filter(|&last| end - last >= Stall::SHORTEST).unwrap_or(end)
}

/// Names the time from the end of an attempt to the start of the next, or to the request's giving up on one.
fn waits_after(record: &Record, index: usize) -> Vec<(Phase, Range<Elapsed>)> {
    let attempt = &record.attempts[index];
    let next = record.attempts.get(index + 1);
    let end = next.map_or(record.first_byte.unwrap_or(record.total), |next| next.started);
    let mut waits = Vec::new();
    match (attempt.backoff, next) {
        (Some(backoff), _) => {
            let resumed = end.min(attempt.ended + backoff);
            let is_other_backend = next.is_some_and(|next| next.backend != attempt.backend);
            let queue = if is_other_backend { "Queue for the next backend" } else { "Queue for a retry" };
            waits.push(((QUEUED.0, "Back-off"), attempt.ended..resumed));
            waits.push(((QUEUED.0, queue), resumed..end));
        }
        // Version 0.1.0 did not record which it was.
        (None, Some(_)) => waits.push(((QUEUED.0, "Back-off or queue"), attempt.ended..end)),
        (None, None) => {}
    }
    waits.retain(|(_, during)| during.end - during.start >= LEAST_WAIT);
    waits
}

/// Returns when the stream stalled, from back to front. Of the stalls whose cause was kept, `is_wanted` chooses.
fn stalls(record: &Record, is_wanted: impl Fn(&Stall) -> bool) -> Vec<(Phase, Range<Elapsed>)> {
    let Some((first_token, last_token)) = record.first_token.zip(record.last_token) else { return Vec::new() };
    let mut silences = Vec::new();
    let mut stalls = Vec::new();
    // Only the gaps of a single choice follow each other.
    if record.gaps.len() + 1 == record.token_events as usize {
        let mut from = first_token;
        for &gap in &record.gaps {
            silences.extend((gap >= Stall::SHORTEST).then_some(from..from + gap));
            from = from + gap;
        }
    } else if record.stalls.len() >= Stall::MAX_KEPT {
        stalls.push((UNPLACED_STALLS, first_token..last_token));
    }
    if record.total - last_token >= Stall::SHORTEST {
        silences.push(last_token..record.total);
    }
    silences.retain(|silence| record.stalls.iter().all(|kept| kept.at != silence.end));
    silences.extend(record.stalls.iter().filter(|kept| is_wanted(kept)).map(|kept| kept.at - kept.gap..kept.at));
    stalls.extend(silences.into_iter().map(|silence| (STALLED, silence)));
    stalls
}

pub fn attempt_cost(attempt: &Attempt) -> Markup {
    figure::running_cost(attempt.cost.usd, attempt.cost_is_partial(), !attempt.cost.pending)
}

fn span((color, name): Phase, from: Elapsed, to: Elapsed) -> Span {
    Span { from, to, color, tooltip: format!("{name}: {}", text::time(to - from)) }
}

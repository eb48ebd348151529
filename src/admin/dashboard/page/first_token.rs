//! Splits each group's mean time to first token into what the proxy, the engine and nothing known account for.

use maud::{Markup, html};

use super::groups;
use crate::{
    admin::dashboard::{
        Context,
        chart::{Color, Lane, Span, legend, waterfall},
        figure::{self, time},
        widget::{self, Table, aside},
    },
    ledger::engine_samples::EngineSummary,
    record::Elapsed,
    report::{Dimension, FirstTokenParts, Group, Scorecard, text},
};

/// A part's colour, its name, and its length if that is known.
type Part = (Color, &'static str, fn(&FirstTokenParts) -> Option<Elapsed>);

const PARTS: [Part; 5] = [
    (Color::Grey, "Proxy's queue and upload", |wait| wait.proxy_ms),
    (Color::Red, "Failed attempts and back-off", |wait| wait.retries_ms),
    (Color::Amber, "Engine's queue", |wait| wait.engine_queue_ms),
    (Color::Violet, "Reading the prompt", |wait| wait.engine_prefill_ms),
    (Color::Pale, "Unexplained", |wait| wait.unexplained_ms),
];

pub fn render(context: &Context, card: &Scorecard) -> Markup {
    let mut groups = groups::shown(&context.view, card);
    groups.retain(|group| group.before_first_token.streams > 0);
    if groups.is_empty() {
        return html! {};
    }
    // An engine's own metrics cover all its traffic, so beside a part of that they would suggest a wrong cause.
    let is_all_traffic = context.query.filter.dimensions().all(|dimension| *dimension == Dimension::BACKEND);
    let engine_of = |group: &Group| match group.key.as_slice() {
        [(Dimension::BACKEND, backend)] if is_all_traffic => {
            card.engines.iter().find(|engine| engine.backend == *backend)
        }
        _ => None,
    };
    let mut lanes = Vec::new();
    for group in &groups {
        let wait = &group.before_first_token;
        lanes.push(lane(0, figure::name(&*group.name()), time(wait.mean_ms), wait));
        lanes.extend(engine_of(group).and_then(whole_engine_lane));
    }
    let explanation = "The mean time from arrival to first token, of the streams that got one. The engine's parts are \
        those that it reported in these streams' own answers. Unexplained is the rest: the network, and any queue or \
        work that the engine did not report.";
    let body = html! {
        (waterfall(&lanes))
        (legend(PARTS.map(|(color, name, _)| (color, name))))
        (table(card, &groups))
        @if lanes.len() > groups.len() {
            (aside("A line for the whole engine comes from its metrics page. It covers all of that engine's traffic, \
                from any model or sender, and is no part of the sum."))
        }
        @for group in &groups {
            @if let Some(note) = engine_of(group).and_then(|engine| untimed_queue(engine, group)) { (note) }
        }
    };
    widget::card("Before the first token", explanation, body)
}

fn table(card: &Scorecard, groups: &[&Group]) -> Markup {
    let by: Vec<_> = card.by.iter().map(ToString::to_string).collect();
    let mut table = Table::of(groups)
        .text(&by.join(" / "), |group| figure::name(&*group.name()))
        .figure("Streams", |group| figure::count(group.before_first_token.streams))
        .figure("Mean TTFT", |group| time(group.before_first_token.mean_ms));
    for (_, name, length_in) in PARTS {
        table = table.figure(name, |group| time(length_in(&group.before_first_token)));
    }
    table.draw()
}

fn lane(depth: u8, name: Markup, summary: Markup, wait: &FirstTokenParts) -> Lane {
    let mut lane = Lane::new(depth, name, summary);
    let mut from = Elapsed::ZERO;
    for (color, name, length_in) in PARTS {
        let Some(length) = length_in(wait).filter(|&length| length > Elapsed::ZERO) else { continue };
        lane.spans.push(Span { from, to: from + length, color, tooltip: format!("{name}: {}", text::time(length)) });
        from = from + length;
    }
    lane
}

fn whole_engine_lane(engine: &EngineSummary) -> Option<Lane> {
    let queue = engine.queue_ms.and_then(Elapsed::from_millis_f64);
    let prefill = engine.prefill_ms.and_then(Elapsed::from_millis_f64);
    queue.or(prefill)?;
    let wait = FirstTokenParts { engine_queue_ms: queue, engine_prefill_ms: prefill, ..FirstTokenParts::default() };
    let summary = html! { span.soft { "queue " (time(queue)) " · prompt " (time(prefill)) } };
    Some(lane(1, html! { span.soft { "whole engine" } }, summary, &wait))
}

/// llama.cpp says how many requests wait for a slot, but not for how long.
fn untimed_queue(engine: &EngineSummary, group: &Group) -> Option<Markup> {
    let is_timed = engine.queue_ms.is_some() || group.before_first_token.engine_queue_ms.is_some();
    let peak = engine.waiting.map(|level| level.max as u64).filter(|&peak| peak > 0 && !is_timed)?;
    Some(aside(html! {
        "The engine of " (figure::name(&*engine.backend)) " had up to " (text::counted(peak, "request"))
        " in its own queue. It does not report how long they waited, so that time is in Unexplained."
    }))
}

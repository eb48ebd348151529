//! The engines' own metrics beside the proxy's. They show whether a slow first token was due to the queue, the prefill
//! or the network.

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        chart::{Color, Lane, Span, legend, waterfall},
        figure,
        widget::{self, Table, aside, state},
    },
    ledger::engine_samples::{EngineSummary, Level},
    record::Elapsed,
    report::{Distribution, Group, Scorecard, text},
};

const PARTS: [(Color, &str); 3] = [
    (Color::Amber, "In the engine's queue"),
    (Color::Violet, "Reading the prompt"),
    (Color::Pale, "Network and the rest"),
];

/// The mean duration of each of `PARTS`, where it is known.
type Wait = [Option<Elapsed>; 3];

pub fn render(card: &Scorecard) -> Markup {
    let engine_of = |group: &Group| card.engines.iter().find(|engine| engine.backend == group.name());
    let lanes = card.groups.iter().filter_map(|group| {
        let wait =
            from_responses(group).or_else(|| from_metrics(group, engine_of(group)?, card.conditions.is_empty()))?;
        Some(lane(group, wait))
    });
    let lanes: Vec<_> = lanes.collect();
    let explanation = "Mean times per attempt. The engine reports the queue and prompt times. The rest is the proxy's \
        time to first token minus those two.";
    let engines = match card.engines.as_slice() {
        [] => aside(
            html! { "Set a backend's " code { "metrics_url" } " to see its KV cache, queue and prefix cache here." },
        ),
        engines => table(engines),
    };
    html! {
        @if !lanes.is_empty() {
            (widget::card("Before the first token", explanation, html! { (waterfall(&lanes)) (legend(PARTS)) }))
        }
        (widget::card("Engines", "The engines' own metrics, which cover all of their traffic.", engines))
    }
}

/// Uses the timings that the engine put in its responses. They explain TTFT only if at least 98% of them come from
/// streams, because other responses have no TTFT.
fn from_responses(group: &Group) -> Option<Wait> {
    let wait = [&group.engine_queue_ms, &group.engine_prefill_ms, &group.outside_engine_ms].map(mean);
    let is_of_streams = group.outside_engine_ms.count * 50 >= group.engine_prefill_ms.count * 49;
    if wait[1].is_some() && is_of_streams { Some(wait) } else { None }
}

/// Uses the engine's metrics page, which covers all of its traffic. The remainder of TTFT is known only if the proxy
/// timed about the same traffic: there is no filter, and at least 90% of the attempts have a TTFT.
fn from_metrics(group: &Group, engine: &EngineSummary, is_all_traffic: bool) -> Option<Wait> {
    let [queue, prefill] = [engine.queue_ms, engine.prefill_ms].map(millis);
    if queue.is_none() && prefill.is_none() {
        return None;
    }
    let inside = queue.zip(prefill).map(|(queue, prefill)| queue + prefill);
    let is_comparable = is_all_traffic && group.ttft_ms.count * 10 >= group.requests * 9;
    let rest = match (mean(&group.ttft_ms), inside) {
        (Some(ttft), Some(inside)) if is_comparable && ttft >= inside => Some(ttft - inside),
        _ => None,
    };
    Some([queue, prefill, rest])
}

fn lane(group: &Group, wait: Wait) -> Lane {
    let summary = html! {
        @for ((color, _), length) in PARTS.into_iter().zip(wait) { span.part { (state(color, figure::time(length))) } }
    };
    let mut lane = Lane::new(0, figure::name(&*group.name()), summary);
    let mut from = Elapsed::ZERO;
    for ((color, name), length) in PARTS.into_iter().zip(wait) {
        let Some(length) = length else { continue };
        lane.spans.push(Span { from, to: from + length, color, tooltip: format!("{name}: {}", text::time(length)) });
        from = from + length;
    }
    lane
}

fn table(engines: &[EngineSummary]) -> Markup {
    let table = Table::of(engines)
        .text("backend", |engine| figure::name(&*engine.backend))
        .text("Engine", |engine| {
            html! { (figure::name(engine.engine.as_deref())) @if engine.stale { " " (state(Color::Amber, "stale")) } }
        })
        .figure("KV cache", |engine| level(engine.kv_cache_usage, text::percent))
        .figure("Waiting", |engine| level(engine.waiting, few_digits))
        .figure("Running", |engine| level(engine.running, few_digits))
        .figure("Preemptions", |engine| figure::count(engine.preemptions))
        .figure("Prefix hits", |engine| figure::percent(engine.prefix_cache_hit_rate))
        .figure("Tokens/step", |engine| figure::number(engine.tokens_per_step))
        .figure("Queue", |engine| figure::time(millis(engine.queue_ms)))
        .figure("Prefill", |engine| figure::time(millis(engine.prefill_ms)))
        .figure("Decode", |engine| figure::time(millis(engine.decode_ms)));
    html! {
        (table.draw())
        @for engine in engines.iter().filter(|engine| engine.stale_samples > 0) {
            (aside(html! {
                (figure::name(&*engine.backend)) ": " (text::count(engine.stale_samples)) " of "
                (text::counted(engine.samples, "scrape")) " failed"
                @if let Some(reason) = &engine.stale_reason { ", because " (reason) } "."
            }))
        }
    }
}

fn level(level: Option<Level>, format: fn(f64) -> String) -> Markup {
    html! {
        (figure::or_dash(level.map(|level| level.mean), format))
        @if let Some(level) = level { span.soft { " peak " (format(level.max)) } }
    }
}

fn few_digits(requests: f64) -> String {
    if requests.fract() == 0.0 { text::count(requests as u64) } else { format!("{requests:.1}") }
}

fn millis(millis: Option<f64>) -> Option<Elapsed> {
    millis.and_then(Elapsed::from_millis_f64)
}

fn mean(distribution: &Distribution) -> Option<Elapsed> {
    if distribution.count == 0 {
        return None;
    }
    let sum: f64 = distribution.histogram.values().map(|(micros, count)| micros as f64 * count as f64).sum();
    Some(Elapsed::from_micros((sum / distribution.count as f64) as u64))
}

//! The engines' own view, set beside the proxy's: was a slow start the queue, the prompt or the network?

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        chart::{Lane, Span, Tone, legend, waterfall},
        figure,
        widget::{self, Table, aside, state},
    },
    ledger::engine::{EngineSummary, Level},
    record::Elapsed,
    report::{Distribution, Group, Scorecard, text},
};

const PARTS: [(Tone, &str); 3] = [
    (Tone::Amber, "In the engine's queue"),
    (Tone::Violet, "Reading the prompt"),
    (Tone::Pale, "Network and the rest"),
];

/// The mean lengths of `PARTS`, as far as they are known.
type Wait = [Option<Elapsed>; 3];

pub fn render(card: &Scorecard) -> Markup {
    let engine_of = |group: &Group| card.engines.iter().find(|engine| engine.backend == group.name());
    let lanes = card.groups.iter().filter_map(|group| {
        let wait =
            from_answers(group).or_else(|| from_metrics(group, engine_of(group)?, card.conditions.is_empty()))?;
        Some(lane(group, wait))
    });
    let lanes: Vec<_> = lanes.collect();
    let explanation = "Means for an attempt. Queue and prompt are the engine's own figures; the rest is what remains \
        of the time to first token that the proxy measured.";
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
        (widget::card("Engines", "What they say of themselves, about all their traffic.", engines))
    }
}

/// Timings in answers are parts of TTFT, unless many come from answers that were not streamed and so have none.
fn from_answers(group: &Group) -> Option<Wait> {
    let wait = [&group.engine_queue_ms, &group.engine_prefill_ms, &group.outside_engine_ms].map(mean);
    let is_of_streams = group.outside_engine_ms.count * 50 >= group.engine_prefill_ms.count * 49;
    (wait[1].is_some() && is_of_streams).then_some(wait)
}

/// An engine's page covers all its traffic, so the rest is unknown where that is plainly not what the proxy timed.
fn from_metrics(group: &Group, engine: &EngineSummary, is_all_traffic: bool) -> Option<Wait> {
    let [queue, prefill] = [engine.queue_ms, engine.prefill_ms].map(millis);
    let inside = queue.zip(prefill).map(|(queue, prefill)| queue + prefill);
    let is_comparable = is_all_traffic && group.ttft_ms.count * 10 >= group.requests * 9;
    let rest = mean(&group.ttft_ms).zip(inside).filter(|(whole, inside)| is_comparable && whole >= inside);
    queue.or(prefill).map(|_| [queue, prefill, rest.map(|(whole, inside)| whole - inside)])
}

fn lane(group: &Group, wait: Wait) -> Lane {
    let summary = html! {
        @for ((tone, _), length) in PARTS.into_iter().zip(wait) { span.part { (state(tone, figure::time(length))) } }
    };
    let mut lane = Lane::new(0, figure::name(&*group.name()), summary);
    let mut from = Elapsed::ZERO;
    for ((tone, name), length) in PARTS.into_iter().zip(wait) {
        let Some(length) = length else { continue };
        lane.spans.push(Span { from, to: from + length, tone, reading: format!("{name}: {}", text::time(length)) });
        from = from + length;
    }
    lane
}

fn table(engines: &[EngineSummary]) -> Markup {
    let table = Table::of(engines)
        .text("backend", |engine| figure::name(&*engine.backend))
        .text("Engine", |engine| {
            html! { (figure::name(engine.engine.as_deref())) @if engine.stale { " " (state(Tone::Amber, "stale")) } }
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
                (text::counted(engine.samples, "reading")) " failed"
                @if let Some(reason) = &engine.stale_reason { ", because " (reason) } "."
            }))
        }
    }
}

fn level(level: Option<Level>, format: fn(f64) -> String) -> Markup {
    html! {
        (figure::known(level.map(|level| level.mean), format))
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
    let sum: f64 = distribution.histogram.values().map(|(micros, count)| micros as f64 * count as f64).sum();
    (distribution.count > 0).then(|| Elapsed::from_micros((sum / distribution.count as f64) as u64))
}

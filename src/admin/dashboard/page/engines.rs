//! The engines' own metrics.

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        chart::Color,
        figure,
        widget::{self, Table, aside, state},
    },
    ledger::engine_samples::{EngineSummary, Level},
    record::Elapsed,
    report::{Scorecard, text},
};

pub fn render(card: &Scorecard) -> Markup {
    let engines = match card.engines.as_slice() {
        [] => aside(
            html! { "Set a backend's " code { "metrics_url" } " to see its KV cache, queue and prefix cache here." },
        ),
        engines => table(engines),
    };
    let explanation = "Each figure is for the whole engine: all its models and all its traffic, whatever the filters.";
    widget::card("Engines", explanation, engines)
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

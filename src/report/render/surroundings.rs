//! The tables of a scorecard that are not about its groups: slow requests, backends and their engines.

use super::{
    document::{Column, Document, FEW_SAMPLES},
    figures::{known, percentiles},
};
use crate::{
    ledger::{
        engine::{EngineSummary, Level},
        summary,
    },
    report::{Dimension, HourlyBackend, LoadCurve, Scorecard, SlowRequest, text},
};

pub fn add(document: &mut Document, card: &Scorecard) {
    slowest(document, &card.slowest_requests);
    hourly(document, &card.hourly_backends);
    engines(document, &card.engines);
    if shows_load(card) {
        load(document, &card.load);
    }
    if card.total.slo_attainment.is_some() {
        best_within_slo(document, &card.load);
    }
}

pub fn shows_load(card: &Scorecard) -> bool {
    !card.load.is_empty() && card.by.contains(&Dimension::Column(summary::Column::Concurrency))
}

fn slowest(document: &mut Document, rows: &[SlowRequest]) {
    let figures = vec![
        Column::of("", "total", rows, |row| text::time(row.total_ms)),
        Column::of("", "TTFT", rows, |row| known(row.first_token_ms, text::time)),
        Column::text("outcome", rows, |row| row.outcome.to_string()),
        Column::text("model", rows, |row| known(row.model.as_deref(), str::to_owned)),
    ];
    // As a figure, an id is never wrapped, and so can be copied.
    document.table("Slowest requests", vec![Column::of("", "request", rows, |row| row.id.clone())], figures);
}

fn hourly(document: &mut Document, rows: &[HourlyBackend]) {
    let figures = vec![
        Column::of("hours", "watched", rows, |row| text::number(row.hours_watched)),
        Column::of("hours", "unwatched", rows, |row| text::number(row.hours_unwatched)),
        Column::of("", "mean concurrency", rows, |row| known(row.mean_concurrency, text::number)),
        Column::of("", "allocated", rows, |row| text::usd(row.allocated_cost_usd)),
        Column::of("", "idle", rows, |row| text::usd(row.idle_cost_usd)),
    ];
    document.table(
        "Backends paid by the hour",
        vec![Column::text("backend", rows, |row| row.backend.clone())],
        figures,
    );
}

fn engines(document: &mut Document, rows: &[EngineSummary]) {
    let level = |over, of: fn(&EngineSummary) -> Option<Level>, show: fn(f64) -> String| {
        let mean = Column::of(over, "mean", rows, |row| known(of(row), |level| show(level.mean)));
        vec![mean, Column::of(over, "max", rows, |row| known(of(row), |level| show(level.max)))]
    };
    let number = |over, name, of: fn(&EngineSummary) -> Option<f64>| {
        Column::of(over, name, rows, |row| known(of(row), text::number))
    };
    let rest = vec![
        Column::of("", "preempted", rows, |row| known(row.preemptions, text::count)),
        Column::of("", "prefix hits", rows, |row| known(row.prefix_cache_hit_rate, text::percent)),
        number("", "tokens/step", |row| row.tokens_per_step),
        number("mean, ms", "queue", |row| row.queue_ms),
        number("mean, ms", "prefill", |row| row.prefill_ms),
        number("mean, ms", "decode", |row| row.decode_ms),
    ];
    let figures = [
        level("KV cache", |row| row.kv_cache_usage, text::percent),
        level("waiting", |row| row.waiting, text::number),
        level("running", |row| row.running, text::number),
        rest,
    ];
    let name = |row: &EngineSummary| row.backend.clone() + if row.stale { " (stale)" } else { "" };
    document.table("Engines, by their own metrics", vec![Column::text("backend", rows, name)], figures.concat());
}

fn load(document: &mut Document, curves: &[LoadCurve]) {
    for LoadCurve { backend, levels, .. } in curves {
        let mut figures = vec![
            Column::of("", "attempts", levels, |level| text::count(level.attempts)),
            Column::of("", "errors", levels, |level| known(level.error_rate, text::percent)),
            Column::of("", "tokens/s", levels, |level| text::number(level.output_tokens_per_s)),
        ];
        figures.extend(percentiles("TTFT, ms", levels, |level| &level.ttft_ms, &[50, 99]));
        figures.push(Column::of("", "no token", levels, |level| text::count(level.no_first_token_ms.count)));
        figures.extend(percentiles("ITL, ms", levels, |level| &level.itl_ms, &[50, 99]));
        if levels.iter().any(|level| level.slo_attainment.is_some()) {
            figures.push(Column::of("", "within SLO", levels, |level| {
                marked(known(level.slo_attainment, text::percent), level.few_samples)
            }));
        }
        let key = Column::text("concurrency", levels, |level| level.concurrency.to_owned());
        document.table(&format!("Load on {backend}"), vec![key], figures);
    }
}

fn best_within_slo(document: &mut Document, curves: &[LoadCurve]) {
    let rows: Vec<_> =
        curves.iter().filter(|curve| curve.levels.iter().any(|level| level.slo_held.is_some())).collect();
    let best = |curve: &&LoadCurve| curve.best_within_slo.clone();
    let throughput = |curve: &&LoadCurve| match best(curve) {
        Some(level) => marked(text::number(level.output_tokens_per_s), level.few_samples),
        None => "never held".to_owned(),
    };
    let figures = vec![
        Column::of("", "tokens/s", &rows, throughput),
        Column::of("", "at concurrency", &rows, |curve| known(best(curve), |level| level.concurrency.to_owned())),
        Column::of("", "attempts", &rows, |curve| known(best(curve), |level| text::count(level.attempts))),
    ];
    let key = Column::text("backend", &rows, |curve| curve.backend.clone());
    document.table("Highest throughput at which the SLO held", vec![key], figures);
}

fn marked(mut cell: String, has_few_samples: bool) -> String {
    cell.extend(has_few_samples.then_some(FEW_SAMPLES));
    cell
}

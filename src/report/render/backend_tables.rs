//! The tables of a scorecard that do not have a row for each group: backends, their engines and the slowest requests.

use super::{
    document::{Column, Document, TOTAL},
    group_tables::{mark_few_samples, or_dash, percentiles},
};
use crate::{
    ledger::{
        engine_samples::{EngineSummary, Level},
        summary,
    },
    record::Usd,
    report::{Dimension, HourlyBackend, LoadCurve, Scorecard, SlowRequest, scorecard::HourlyCost, text},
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
        Column::figures("", "total", rows, |row| text::time(row.total_ms)),
        Column::figures("", "TTFT", rows, |row| or_dash(row.first_token_ms, text::time)),
        Column::text("outcome", rows, |row| row.outcome.to_string()),
        Column::text("model", rows, |row| or_dash(row.model.as_deref(), str::to_owned)),
    ];
    // The id is a figure column, so that it is never wrapped and can be copied.
    document.table("Slowest requests", vec![Column::figures("", "request", rows, |row| row.id.clone())], figures);
}

fn hourly(document: &mut Document, backends: &[HourlyBackend]) {
    let shown: Vec<_> = backends.iter().filter(|hourly| hourly.is_shown()).collect();
    // `None` is the row of totals.
    let mut rows: Vec<_> = shown.iter().copied().map(Some).collect();
    if rows.len() > 1 {
        rows.push(None);
    }
    let summed = |row: &Option<_>| row.map_or_else(|| shown.clone(), |hourly| vec![hourly]);
    let hours = |name, of: fn(&HourlyBackend) -> f64| {
        Column::figures("hours", name, &rows, |row| text::number(summed(row).into_iter().map(of).sum()))
    };
    let heading = if shown.iter().any(|hourly| hourly.matching.is_some()) { "this filter's share" } else { "cost" };
    let cost = |name, of: fn(HourlyCost) -> Usd| {
        let sum = |row: &Option<_>| summed(row).into_iter().map(|hourly| of(hourly.shown_cost())).sum();
        Column::figures(heading, name, &rows, |row| text::usd(sum(row)))
    };
    let figures = vec![
        hours("watched", |hourly| hourly.hours_watched),
        hours("unwatched", |hourly| hourly.hours_unwatched),
        Column::figures("", "mean concurrency", &rows, |row| {
            or_dash(row.and_then(|hourly| hourly.mean_concurrency), text::number)
        }),
        cost("allocated", |cost| cost.allocated_cost_usd),
        cost("idle", |cost| cost.idle_cost_usd),
        cost("unwatched", |cost| cost.unwatched_cost_usd),
    ];
    let key = Column::text("backend", &rows, |row| row.map_or(TOTAL, |hourly| &hourly.backend).to_owned());
    document.table("Backends paid by the hour", vec![key], figures);
}

fn engines(document: &mut Document, rows: &[EngineSummary]) {
    let level = |heading, of: fn(&EngineSummary) -> Option<Level>, show: fn(f64) -> String| {
        let mean = Column::figures(heading, "mean", rows, |row| or_dash(of(row), |level| show(level.mean)));
        vec![mean, Column::figures(heading, "max", rows, |row| or_dash(of(row), |level| show(level.max)))]
    };
    let number = |heading, name, of: fn(&EngineSummary) -> Option<f64>| {
        Column::figures(heading, name, rows, |row| or_dash(of(row), text::number))
    };
    let rest = vec![
        Column::figures("", "preempted", rows, |row| or_dash(row.preemptions, text::count)),
        Column::figures("", "prefix hits", rows, |row| or_dash(row.prefix_cache_hit_rate, text::percent)),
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
            Column::figures("", "attempts", levels, |level| text::count(level.attempts)),
            Column::figures("", "errors", levels, |level| or_dash(level.error_rate, text::percent)),
            Column::figures("", "tokens/s", levels, |level| text::number(level.output_tokens_per_s)),
        ];
        figures.extend(percentiles("TTFT, ms", levels, |level| &level.ttft_ms, &[50, 99]));
        figures.push(Column::figures("", "no token", levels, |level| text::count(level.no_first_token_ms.count)));
        figures.extend(percentiles("ITL, ms", levels, |level| &level.itl_ms, &[50, 99]));
        if levels.iter().any(|level| level.slo_attainment.is_some()) {
            figures.push(Column::figures("", "within SLO", levels, |level| {
                mark_few_samples(or_dash(level.slo_attainment, text::percent), level.few_samples)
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
        Some(level) => mark_few_samples(text::number(level.output_tokens_per_s), level.few_samples),
        None => "never held".to_owned(),
    };
    let figures = vec![
        Column::figures("", "tokens/s", &rows, throughput),
        Column::figures("", "at concurrency", &rows, |curve| {
            or_dash(best(curve), |level| level.concurrency.to_owned())
        }),
        Column::figures("", "attempts", &rows, |curve| or_dash(best(curve), |level| text::count(level.attempts))),
    ];
    let key = Column::text("backend", &rows, |curve| curve.backend.clone());
    document.table("Highest throughput at which the SLO held", vec![key], figures);
}

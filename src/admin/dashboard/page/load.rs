//! The load cards: each backend's throughput and latency at each level of concurrency.

use maud::{Markup, html};

use super::groups;
use crate::{
    admin::dashboard::{
        chart::Color,
        figure::{self, percentile},
        widget::{self, Table, aside, state},
    },
    report::{LoadCurve, LoadLevel, Scorecard, text},
};

pub fn render(card: &Scorecard) -> Markup {
    html! { div.columns { @for curve in &card.load { (curve_card(curve)) } } }
}

fn curve_card(curve: &LoadCurve) -> Markup {
    let table = Table::of(&curve.levels)
        .text("In flight", |level| html! { (level.concurrency) })
        .figure("Attempts", |level| figure::count(level.attempts))
        .figure("Errors", |level| groups::error_rate(level.error_rate))
        .figure("Tokens/s", |level| figure::number(level.output_tokens_per_s))
        .figure("TTFT p95", |level| percentile(&level.ttft_ms, 95))
        .figure("No token", |level| figure::count(level.no_first_token_ms.count))
        .figure("Gap p95", |level| percentile(&level.itl_ms, 95))
        .figure("In SLO", attainment)
        .draw();
    let title = html! { (figure::name(&*curve.backend)) " under load" };
    let body = html! {
        (table)
        (figure::few_samples_note(&table))
        @if curve.levels.iter().any(|level| level.slo_held.is_some()) {
            (aside("TTFT is counted from dispatch, but the SLO also counts the wait before dispatch. A level holds \
                the SLO only if the attempts that ran alongside it did too. In flight is counted per replica, and \
                tokens across all replicas."))
        }
    };
    widget::card(title, &conclusion(curve), body)
}

fn attainment(level: &LoadLevel) -> Markup {
    let share = figure::percent(level.slo_attainment);
    match level.slo_held {
        Some(true) => state(Color::Green, share),
        Some(false) => state(Color::Red, share),
        None => share,
    }
}

fn conclusion(curve: &LoadCurve) -> String {
    match &curve.best_within_slo {
        Some(best) => format!(
            "The SLO held up to {} tokens per second, at {} in flight{}.",
            text::number(best.output_tokens_per_s),
            best.concurrency,
            if best.few_samples { " (few samples)" } else { "" },
        ),
        None if curve.levels.iter().any(|level| level.slo_held.is_some()) => {
            "The SLO did not hold at any level.".into()
        }
        None => "Grouped by the number of attempts in flight at dispatch.".into(),
    }
}

//! The Latency page: percentiles for each group, and a histogram of each timing.

use maud::{Markup, html};

use super::{first_token, groups};
use crate::{
    admin::dashboard::{
        Context,
        chart::{Axis, Color, Plot, Slot, Unit},
        figure::{self, percentile},
        view::View,
        widget::{self, aside},
    },
    record::Elapsed,
    report::{Distribution, Scorecard, text},
};

const BINS: usize = 48;

pub fn render(context: &Context, card: &Scorecard) -> Markup {
    let total = &card.total;
    let slo = context.slo();
    let distributions = [
        (
            "Time to first token",
            "From arrival until the first token event is delivered.",
            &total.ttft_ms,
            slo.and_then(|slo| slo.ttft),
        ),
        ("No first token", "The duration of streams that never got a token.", &total.no_first_token_ms, None),
        (
            "First answer",
            "From arrival until the first token that is not reasoning.",
            &total.first_answer_ms,
            slo.and_then(|slo| slo.first_answer),
        ),
        (
            "Gap between tokens (ITL)",
            "One sample for each gap. The first bar includes gaps of 0.",
            &total.itl_ms,
            slo.and_then(|slo| slo.itl),
        ),
        ("Time per output token (TPOT)", "One sample for each stream.", &total.tpot_ms, slo.and_then(|slo| slo.tpot)),
        (
            "Longest gap",
            "The longest gap between tokens in each stream.",
            &total.max_gap_ms,
            slo.and_then(|slo| slo.max_gap),
        ),
        ("Caller's wait", "Time to first token, counted from the client's first try.", &total.caller_wait_ms, None),
        ("Total time", "The duration of every request, streamed or not.", &total.total_ms, None),
        ("Task duration", "From a task's first request to the end of its last.", &total.task_duration_ms, None),
    ];
    html! {
        (by_group(&context.view, card))
        (first_token::render(context, card))
        div.columns.three {
            @for (title, explanation, distribution, limit) in distributions {
                (widget::card(title, explanation, histogram(title, distribution, limit)))
            }
        }
    }
}

fn by_group(view: &View, card: &Scorecard) -> Markup {
    let table = groups::table(view, card, &groups::shown(view, card))
        .figure("TTFT p50", |group| percentile(&group.ttft_ms, 50))
        .figure("TTFT p95", |group| percentile(&group.ttft_ms, 95))
        .figure("TTFT p99", |group| percentile(&group.ttft_ms, 99))
        .figure("No first token", |group| groups::no_first_token(&group.no_first_token_ms))
        .figure("Gap p50", |group| percentile(&group.itl_ms, 50))
        .figure("Gap p99", |group| percentile(&group.itl_ms, 99))
        .figure("Longest silence p95", |group| percentile(&group.longest_silence_ms, 95))
        .figure("TPOT p50", |group| percentile(&group.tpot_ms, 50))
        .figure("Total p50", |group| percentile(&group.total_ms, 50))
        .figure("Tokens/event", |group| figure::number(group.tokens_per_event))
        .draw();
    let explanation = "Where Tokens/event is above 1, gaps are measured between bursts of tokens, not between single \
        tokens.";
    widget::card("Percentiles", explanation, html! { (table) (groups::footnotes(view, card, &table)) })
}

fn histogram(title: &str, distribution: &Distribution, limit: Option<Elapsed>) -> Markup {
    let bins = distribution.histogram.bins(BINS.min(8 + distribution.count as usize));
    let (Some(first), Some(last)) = (bins.first(), bins.last()) else { return aside("None in this window.") };
    // The first bin may start at zero, which a logarithmic axis cannot show, so it is drawn as wide as the last bin.
    let lowest = first.to.millis() * last.from.millis().max(0.09) / last.to.millis();
    let x = Axis::logarithmic(lowest, last.to.millis());
    let y = Axis::linear(bins.iter().map(|bin| bin.count as f64), Unit::Count);
    let mut plot = Plot::new(format!("{title}: samples by length, on a logarithmic scale"), x, y);
    for bin in bins.iter().filter(|bin| bin.count > 0) {
        let slot = Slot { from: bin.from.millis().max(lowest), to: bin.to.millis() };
        let is_beyond = limit.is_some_and(|limit| bin.from >= limit);
        plot.column(slot, &[(if is_beyond { Color::Amber } else { Color::Blue }, bin.count as f64)]);
        let samples = text::counted(bin.count, "sample");
        plot.tooltip(slot, &format!("{} to {}\n{samples}", text::time(bin.from), text::time(bin.to)));
    }
    if let Some(limit) = limit {
        plot.mark_x(limit.millis(), "SLO");
    }
    html! {
        dl.summary {
            @for rank in Distribution::PERCENTILES { div { dt { "p" (rank) } dd { (percentile(distribution, rank)) } } }
            div { dt { "Samples" } dd { (text::count(distribution.count)) } }
        }
        (plot.draw())
    }
}

//! The Overview page: how long users waited, how requests ended, and what a success cost.

use maud::{Markup, html};

use super::{cost, errors, groups, time_series};
use crate::{
    admin::dashboard::{
        Context,
        chart::{Part, stacked_bar},
        figure::{self, percentile},
        view::View,
        widget::{self, outcome_color, tile},
    },
    report::{Distribution, Group, Scorecard, text},
};

pub fn render(context: &Context, card: &Scorecard) -> Markup {
    let slo = context.slo();
    let ttft_limit = slo.and_then(|slo| slo.ttft);
    let itl_limit = slo.and_then(|slo| slo.itl);
    html! {
        (tiles(card))
        (scorecard(&context.view, card))
        div.columns.three {
            (time_series::requests(card, groups::unit(card)))
            (time_series::latency(card, "Time to first token", |point| &point.ttft_ms, ttft_limit))
            (time_series::latency(card, "Gap between tokens", |point| &point.itl_ms, itl_limit))
        }
        div.notices { @if card.total.errors > 0 { (errors::render(&context.view, card)) } }
        div.columns.three {
            (time_series::output(card))
            (time_series::spend(card))
            (outcomes_card(&context.view, card))
        }
    }
}

fn tiles(card: &Scorecard) -> Markup {
    let total = &card.total;
    let load = [
        html! { (groups::error_rate(total.error_rate)) " ended in an error" },
        html! { (figure::number(total.requests_per_s)) " per second" },
    ];
    let no_token = html! { (text::counted(total.no_first_token_ms.count, "stream")) " got no token" };
    let longest = html! { "Longest silence: p95 " (percentile(&total.longest_silence_ms, 95)) };
    let slo = match total.slo_attainment {
        Some(_) => vec![
            html! { "Of all streams, including failed ones" },
            html! {
                (figure::number(total.goodput_tokens_per_s)) " of "
                (figure::number(total.output_tokens_per_s)) " tokens per second"
            },
        ],
        None => vec![html! { "No stream was checked against an " code { "[slo]" } }],
    };
    html! {
        dl.tiles {
            (tile(groups::unit(card), figure::count(total.requests), &load))
            (latency_tile("Time to first token", &total.ttft_ms, no_token))
            (latency_tile("Gap between tokens", &total.itl_ms, longest))
            (tile("Within the SLO", figure::percent(total.slo_attainment), &slo))
            (cost::per_success_tile(total))
        }
    }
}

fn latency_tile(name: &str, distribution: &Distribution, detail: Markup) -> Markup {
    let tail = html! { "p95 " (percentile(distribution, 95)) " · p99 " (percentile(distribution, 99)) };
    tile(name, html! { (percentile(distribution, 50)) small { " p50" } }, &[tail, detail])
}

fn scorecard(view: &View, card: &Scorecard) -> Markup {
    let table = groups::table(view, card, &groups::shown(view, card))
        .figure("TTFT p50", |group| percentile(&group.ttft_ms, 50))
        .figure("TTFT p95", |group| percentile(&group.ttft_ms, 95))
        .figure("No first token", |group| groups::no_first_token(&group.no_first_token_ms))
        .figure("Gap p50", |group| percentile(&group.itl_ms, 50))
        .figure("Gap p95", |group| percentile(&group.itl_ms, 95))
        .figure("In SLO", |group| figure::percent(group.slo_attainment))
        .figure("Tokens/s", |group| figure::number(group.output_tokens_per_s))
        .figure("Tasks passed", |group| passed(group))
        .figure("Cost per success", |group| groups::cost_per_success(group))
        .draw();
    widget::card("Scorecard", "", html! { (table) (groups::footnotes(view, card, &table)) })
}

pub fn passed(group: &Group) -> Markup {
    html! { (figure::count(group.tasks.success)) span.soft { " of " (text::count(group.tasks.settled())) } }
}

fn outcomes_card(view: &View, card: &Scorecard) -> Markup {
    let mut outcomes: Vec<_> = card.total.outcomes.iter().collect();
    outcomes.sort_by_key(|(outcome, count)| (outcome.is_error(true), std::cmp::Reverse(*count)));
    let parts =
        outcomes.into_iter().map(|&(outcome, count)| Part::counted(outcome_color(outcome), outcome.as_str(), count));
    let failed = |path| view.link(path).with("list", "failed");
    let body = html! {
        h3 { (groups::unit(card)) a.more href=(failed("/requests")) { "Failed requests" } }
        (stacked_bar(parts.collect()))
        h3 { "Tasks" a.more href=(failed("/tasks")) { "Failed tasks" } }
        (cost::verdicts(&card.total))
    };
    widget::card("How they ended", "", body)
}

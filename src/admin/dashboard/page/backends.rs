//! The Backends page: each backend's state, its attempts in total and over time, its engine's metrics and its load curve.

use std::time::Instant;

use jiff::Timestamp;
use maud::{Markup, html};

use super::{engines, errors, first_token, groups, load, time_series};
use crate::{
    admin::dashboard::{
        Context,
        chart::Color,
        figure::{self, percentile},
        live::Snapshot,
        view::{IN_FLIGHT, View},
        widget::{self, Table, aside, state},
    },
    live::InstanceState,
    ports::InstanceStatus,
    report::{MIXED, NONE, Scorecard, text},
};

/// A filter brings any further backend's charts.
const MAX_CHARTED: usize = 12;

pub fn render(context: &Context, card: &Scorecard) -> Markup {
    html! {
        (right_now(&context.view, &Snapshot::take(&context.state)))
        @if card.total.requests > 0 { (attempts(&context.view, card)) }
        (first_token::render(context, card))
        (engines::render(card))
        (over_time(card))
        (load::render(card))
    }
}

fn attempts(view: &View, card: &Scorecard) -> Markup {
    let mut backends = groups::shown(view, card);
    // The `(mixed)` group holds tasks that used several backends, and has no attempts.
    backends.retain(|group| group.name() != MIXED);
    let table = groups::table(view, card, &backends)
        .figure("TTFT p50", |group| percentile(&group.ttft_ms, 50))
        .figure("TTFT p95", |group| percentile(&group.ttft_ms, 95))
        .figure("No first token", |group| groups::no_first_token(&group.no_first_token_ms))
        .figure("Gap p50", |group| percentile(&group.itl_ms, 50))
        .figure("Gap p99", |group| percentile(&group.itl_ms, 99))
        .figure("Tokens/s", |group| figure::number(group.output_tokens_per_s))
        .figure("Spend", |group| groups::cost(group, group.cost_usd))
        .figure("Idle", |group| figure::usd(group.idle_cost_usd))
        .draw();
    let explanation =
        "Each attempt is timed from its own start, so a fallback is not blamed for the backend before it.";
    widget::card("Attempts", explanation, html! { (table) (groups::footnotes(view, card, &table)) })
}

fn over_time(card: &Scorecard) -> Markup {
    let mut backends: Vec<_> = card.series.backends.iter().collect();
    // `(none)` holds the requests that the proxy refused, which reached no backend.
    backends.retain(|(name, _)| name != NONE);
    html! {
        @for (name, series) in backends.iter().take(MAX_CHARTED) {
            div.columns {
                (errors::over_time(card, series, &format!("Attempts on {name}"), true))
                (time_series::latency_of(card, series, &format!("Time to first token on {name}"), |point| &point.ttft_ms, None))
            }
        }
        @if backends.len() > MAX_CHARTED {
            (aside(format!("The charts show {MAX_CHARTED} of {} backends. Filter by one to see its own.", backends.len())))
        }
    }
}

fn right_now(view: &View, snapshot: &Snapshot) -> Markup {
    let table = Table::of(&snapshot.instances)
        .text("backend", |(instance, _)| figure::name(&*instance.endpoint.backend))
        .text("Address", |(instance, _)| {
            let host = instance.backend.url.authority().map(|authority| authority.as_str());
            figure::name(instance.endpoint.instance.as_deref().or(host))
        })
        .text("State", |(instance, state)| state_of(instance, *state))
        .text("Last success", |(instance, _)| moment(view, instance.history.last_success))
        .text("Last failure", |(instance, _)| {
            moment(view, instance.history.last_failure.as_ref().map(|failure| failure.at))
        })
        .text("Its cause", |(instance, _)| {
            instance.history.last_failure.as_ref().map(errors::of_failure).unwrap_or_default()
        })
        .figure("In flight", |(instance, _)| {
            let limit = instance.backend.max_in_flight;
            html! { (instance.in_flight) @if let Some(limit) = limit { span.soft { " of " (limit) } } }
        })
        .figure("Price", |(instance, _)| match instance.backend.hourly_usd {
            Some(price) => html! { (text::usd(price)) " per hour" },
            None => html! { "per token" },
        });
    let in_flight = text::counted(snapshot.in_flight.requests.len() as u64, "request");
    let body = html! {
        (table.draw())
        @for backend in &snapshot.unresolved {
            p { (state(Color::Red, figure::name(&**backend))) " has no instance: its name gives no address." }
        }
        @for (instance, _) in snapshot.instances.iter().filter(|(_, state)| *state == InstanceState::Failing) {
            @if let Some(message) = instance.history.last_failure.as_ref().and_then(|last| last.error.message.as_deref()) {
                (aside(html! { (figure::name(&*instance.endpoint.backend)) ": " q { (figure::name(message)) } }))
            }
        }
        (aside(html! { "This replica has " a href=(view.link(IN_FLIGHT.path)) { (in_flight) " in flight" } "." }))
    };
    widget::card(
        "Right now",
        "As this replica has seen them since it started, whatever the window and the filters.",
        body,
    )
}

fn state_of(instance: &InstanceStatus, current: InstanceState) -> Markup {
    let failures = text::count(instance.history.failures_in_a_row().into());
    match current {
        InstanceState::Untried => state(Color::Grey, "no answer yet"),
        InstanceState::Working => state(Color::Green, "in use"),
        InstanceState::Unsteady => state(Color::Amber, "last attempt failed"),
        InstanceState::Silent(silence) => {
            html! { (state(Color::Amber, "silent")) small { " for " (figure::time(silence)) } }
        }
        InstanceState::Failing => html! {
            (state(Color::Red, "failing")) small { " " (failures) " in a row" @if !instance.healthy { ", ejected" } }
        },
    }
}

fn moment(view: &View, at: Option<Instant>) -> Markup {
    match at {
        Some(at) => figure::moment(Timestamp::now() - at.elapsed(), &view.zone),
        None => html! { span.soft { "none" } },
    }
}

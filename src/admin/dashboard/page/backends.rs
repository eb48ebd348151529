//! The Backends page: each backend's attempts, its engine's metrics, its current state and its load curve.

use maud::{Markup, html};

use super::{engines, groups, load};
use crate::{
    admin::dashboard::{
        Context,
        chart::Color,
        figure::{self, percentile},
        view::View,
        widget::{self, Table, state},
    },
    ports::Fleet,
    report::{MIXED, Scorecard, text},
};

pub fn render(context: &Context, card: &Scorecard) -> Markup {
    html! {
        @if card.total.requests > 0 { (attempts(&context.view, card)) }
        (engines::render(card))
        (right_now(&*context.state.fleet))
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

fn right_now(fleet: &dyn Fleet) -> Markup {
    let table = Table::of(&fleet.instances())
        .text("backend", |instance| figure::name(&*instance.endpoint.backend))
        .text("Address", |instance| {
            let host = instance.backend.url.authority().map(|authority| authority.as_str());
            figure::name(instance.endpoint.instance.as_deref().or(host))
        })
        .text(
            "State",
            |instance| if instance.healthy { state(Color::Green, "in use") } else { state(Color::Red, "ejected") },
        )
        .figure("In flight", |instance| {
            let limit = instance.backend.max_in_flight;
            html! { (instance.in_flight) @if let Some(limit) = limit { span.soft { " of " (limit) } } }
        })
        .figure("Price", |instance| match instance.backend.hourly_usd {
            Some(price) => html! { (text::usd(price)) " per hour" },
            None => html! { "per token" },
        })
        .draw();
    let in_flight = text::counted(fleet.requests_in_flight() as u64, "request");
    let explanation = format!("This replica has {in_flight} in flight and {} in its queue.", fleet.requests_queued());
    widget::card("Right now", &explanation, table)
}

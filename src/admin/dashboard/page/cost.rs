//! The Cost page: what a success cost, and what was wasted.

use maud::{Markup, html};

use super::{budgets, cache, groups, overview::passed, time_series};
use crate::{
    admin::dashboard::{
        Context,
        chart::{Color, Part, stacked_bar},
        figure,
        view::View,
        widget::{self, Table, aside, tile, verdict_color},
    },
    record::{Usd, Verdict},
    report::{Group, Scorecard, text},
    task::Waste,
};

pub fn render(context: &Context, card: &Scorecard) -> Markup {
    let view = &context.view;
    let total = &card.total;
    let causes = match (total.cost_usd, &total.waste_usd) {
        (Some(cost), Some(causes)) => waste(cost, causes, Some(total.idle_cost_usd)),
        _ if total.idle_cost_usd > Usd::ZERO => waste(Usd::ZERO, &Waste::default(), Some(total.idle_cost_usd)),
        _ => {
            aside(html! { "No cost is known. Set " code { "[prices]" } ", or a backend's " code { "hourly_usd" } "." })
        }
    };
    let costliest = view.link("/tasks").with("list", "dearest");
    html! {
        (tiles(total))
        (budgets::render(context))
        (by_group(view, card))
        div.columns {
            (time_series::spend(card))
            (widget::card("Where the money went", "Waste counts under the first cause that applies.", html! {
                (causes)
                h3 { "Tasks" a.more href=(costliest) { "Most expensive tasks" } }
                (verdicts(total))
            }))
        }
        @if total.waste_usd.is_some() { (waste_by_group(view, card)) }
        @if total.cache.is_in_use() { (cache::of_window(view, card)) }
        @if card.hourly_backends.iter().any(|backend| backend.is_shown()) { (hourly(card)) }
    }
}

pub fn per_success_tile(total: &Group) -> Markup {
    let details = [
        html! { (figure::percent(total.reported_verdict_share)) " of verdicts reported" },
        html! {
            (figure::percent(total.estimated_cost_share)) " of cost estimated"
            @if total.unpriced_requests > 0 { ", " span.bad { (text::count(total.unpriced_requests)) " unpriced" } }
        },
    ];
    tile("Cost per successful task", groups::cost_per_success(total), &details)
}

fn tiles(total: &Group) -> Markup {
    let reported = html! { "Based on " (text::counted(total.tasks.reported, "reported verdict")) };
    let spend = html! { "Excludes idle cost" };
    let share = total.wasted_cost_usd.zip(total.cost_usd).filter(|(_, cost)| *cost > Usd::ZERO);
    let share = html! { (figure::percent(share.map(|(wasted, cost)| wasted.to_f64() / cost.to_f64()))) " of spend" };
    html! {
        dl.tiles {
            (per_success_tile(total))
            (tile("Per reported success", per_reported_success(total), &[reported]))
            (tile("Spend", spent(total, total.cost_usd), &[spend]))
            (tile("Wasted", spent(total, total.wasted_cost_usd), &[share]))
            (tile("Idle", idle(total), &[html! { "Paid with nothing in flight" }]))
        }
    }
}

fn idle(group: &Group) -> Markup {
    figure::running_cost(Some(group.idle_cost_usd), group.lacks_unwatched_cost, true)
}

fn per_reported_success(group: &Group) -> Markup {
    match group.cost_per_reported_success_usd {
        Some(amount) => groups::whole_cost(group, Some(amount)),
        None => figure::usd(None),
    }
}

/// A group with tasks but no requests has no spend of its own, so it shows a dash instead of "unpriced".
fn spent(group: &Group, amount: Option<Usd>) -> Markup {
    if group.requests == 0 { figure::usd(None) } else { groups::cost(group, amount) }
}

fn by_group(view: &View, card: &Scorecard) -> Markup {
    let table = groups::table(view, card, &groups::shown(view, card))
        .figure("Tasks passed", |group| passed(group))
        .figure("Verdicts reported", |group| figure::percent(group.reported_verdict_share))
        .figure("Spend", |group| spent(group, group.cost_usd))
        .figure("Estimated", |group| figure::percent(group.estimated_cost_share))
        .figure("Unpriced", |group| figure::count(group.unpriced_requests))
        .figure("Idle", |group| idle(group))
        .figure("Per reported success", |group| per_reported_success(group))
        .figure("Per success", |group| html! { b { (groups::cost_per_success(group)) } })
        .draw();
    let explanation = "The cost of all settled tasks, whatever their verdict, plus idle and extra cost, divided by the \
        number of successes.";
    widget::card("Cost per success", explanation, html! { (table) (groups::footnotes(view, card, &table)) })
}

fn waste_by_group(view: &View, card: &Scorecard) -> Markup {
    let cause = |of: fn(Waste) -> Usd| move |group: &&Group| spent(group, group.waste_usd.map(of));
    let table = groups::table(view, card, &groups::shown(view, card))
        .figure("Retried", cause(|waste| waste.retried))
        .figure("Cancelled", cause(|waste| waste.cancelled))
        .figure("Failed request", cause(|waste| waste.failed_request))
        .figure("Failed task", cause(|waste| waste.failed_task))
        .figure("Wasted", |group| html! { b { (spent(group, group.wasted_cost_usd)) } })
        .draw();
    widget::card("Waste by cause", "", table)
}

fn hourly(card: &Scorecard) -> Markup {
    let hours = |hours: f64| figure::time(crate::record::Elapsed::from_micros((hours * 3.6e9) as u64));
    let backends: Vec<_> = card.hourly_backends.iter().filter(|backend| backend.is_shown()).collect();
    let table = Table::of(&backends)
        .text("backend", |backend| figure::name(&*backend.backend))
        .figure("Watched", |backend| hours(backend.hours_watched))
        .figure("Unwatched", |backend| hours(backend.hours_unwatched))
        .figure("Mean concurrency", |backend| figure::number(backend.mean_concurrency))
        .figure("Allocated", |backend| figure::usd(backend.shown_cost().allocated_cost_usd))
        .figure("Idle", |backend| figure::usd(backend.shown_cost().idle_cost_usd))
        .figure("Unwatched cost", |backend| figure::usd(backend.shown_cost().unwatched_cost_usd))
        .draw();
    widget::card(
        "Paid by the hour",
        "Costs are the share of this page's filter. No other figure includes the time in which no proxy was running.",
        table,
    )
}

/// Draws `cost` as a bar, split by the cause of waste.
pub fn waste(cost: Usd, waste: &Waste, idle: Option<Usd>) -> Markup {
    let parts = [
        (Color::Blue, "Not wasted", cost - waste.total()),
        (Color::Violet, "Retried", waste.retried),
        (Color::Pale, "Cancelled", waste.cancelled),
        (Color::Amber, "Failed request", waste.failed_request),
        (Color::Red, "Failed task", waste.failed_task),
    ];
    let parts = parts.into_iter().chain(idle.map(|idle| (Color::Grey, "Idle", idle)));
    stacked_bar(parts.map(|(color, name, amount)| Part::new(color, name, amount.to_f64(), text::usd(amount))).collect())
}

pub fn verdicts(Group { tasks, .. }: &Group) -> Markup {
    let settled = [
        (Verdict::Success, tasks.success),
        (Verdict::Failure, tasks.failure),
        (Verdict::Abandoned, tasks.abandoned),
        (Verdict::Unknown, tasks.unknown),
    ];
    let parts = settled.map(|(verdict, count)| Part::counted(verdict_color(verdict), verdict.as_str(), count));
    stacked_bar(parts.into_iter().chain([Part::counted(Color::Pale, "open", tasks.open)]).collect())
}

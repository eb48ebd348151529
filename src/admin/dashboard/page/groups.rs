//! What the tables of the scorecard's groups share.

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        figure,
        view::View,
        widget::{Table, aside},
    },
    record::Usd,
    report::{Distribution, Group, Scorecard, text},
};

const MAX_GROUPS: usize = 100;

/// The groups in their own order; of very many, those with the most requests.
pub fn shown(card: &Scorecard) -> Vec<&Group> {
    let mut groups: Vec<_> = card.groups.iter().collect();
    if groups.len() > MAX_GROUPS {
        groups.sort_by_key(|group| std::cmp::Reverse(group.requests));
        groups.truncate(MAX_GROUPS);
    }
    groups
}

/// A table that begins with the group, its load and its errors, so that latency never stands without them.
pub fn table<'a, 'g>(view: &View, card: &Scorecard, groups: &'a [&'g Group]) -> Table<'a, &'g Group> {
    let by: Vec<_> = card.by.iter().map(ToString::to_string).collect();
    Table::of(groups)
        .text(&by.join(" / "), |group| link(view, group))
        .figure(unit(card), |group| figure::count(group.requests))
        .figure("Errors", |group| error_rate(group.error_rate))
}

pub fn unit(card: &Scorecard) -> &'static str {
    if card.counts_attempts { "Attempts" } else { "Requests" }
}

pub fn error_rate(rate: Option<f64>) -> Markup {
    html! { span.bad[rate.is_some_and(|rate| rate > 0.0)] { (figure::percent(rate)) } }
}

pub fn cost(group: &Group, amount: Option<Usd>) -> Markup {
    figure::running_cost(amount, group.cost_is_partial, group.cost_is_final)
}

/// Without a success there is no ratio, whatever is known of prices.
pub fn cost_per_success(group: &Group) -> Markup {
    match group.tasks.success {
        0 => html! { span.soft { "no success" } },
        _ => cost(group, group.cost_per_successful_task_usd),
    }
}

/// How many streams never got a token, and how long the longer ones lasted.
pub fn no_first_token(lengths: &Distribution) -> Markup {
    html! {
        @if lengths.count == 0 { "0" } @else {
            (text::count(lengths.count)) span.soft { ", p95 " (figure::percentile(lengths, 95)) }
        }
    }
}

/// What a table of groups leaves out or marks.
pub fn footnotes(card: &Scorecard, table: &Markup) -> Markup {
    html! {
        @if card.groups.len() > MAX_GROUPS {
            @let all = text::count(card.groups.len() as u64);
            (aside(format!("The {MAX_GROUPS} busiest of {all} groups. The API has all.")))
        }
        (figure::few_samples_note(table))
    }
}

/// Narrows the page to the group.
fn link(view: &View, group: &Group) -> Markup {
    let narrowed = group.key.iter().fold(view.here(), |link, (dimension, value)| {
        let prefix = format!("{dimension}=");
        let others = view.parameters.all("where").filter(|condition| condition.starts_with(&prefix));
        others.fold(link, |link, other| link.without_pair("where", other)).and("where", &format!("{prefix}{value}"))
    });
    html! { a href=(narrowed) { (figure::name(&*group.name())) } }
}

//! The parts that all tables of scorecard groups share.

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        figure,
        view::{MAX_ROWS, View},
        widget::{Table, aside},
    },
    record::Usd,
    report::{Distribution, Group, Scorecard, text},
};

pub const DEFAULT_ROWS: usize = 100;

/// Returns the groups in scorecard order or, if there are too many, those with the most requests.
pub fn shown<'a>(view: &View, card: &'a Scorecard) -> Vec<&'a Group> {
    let mut groups: Vec<_> = card.groups.iter().collect();
    if groups.len() > rows(view) {
        groups.sort_by_key(|group| std::cmp::Reverse(group.requests));
        groups.truncate(rows(view));
    }
    groups
}

fn rows(view: &View) -> usize {
    view.rows(DEFAULT_ROWS).unwrap_or(DEFAULT_ROWS)
}

/// Starts a table with each group's name, count and error rate, so that latency is never shown without them.
pub fn table<'a, 'g>(view: &View, card: &Scorecard, groups: &'a [&'g Group]) -> Table<'a, &'g Group> {
    let by: Vec<_> = card.by.iter().map(ToString::to_string).collect();
    let mut table = Table::of(groups);
    if card.groups.len() > rows(view) {
        table = table.part_of(view.current_link());
    }
    table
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

/// Shows a cost that includes idle cost, which lacks the time that no replica watched.
pub fn whole_cost(group: &Group, amount: Option<Usd>) -> Markup {
    figure::running_cost(amount, group.cost_is_partial || group.lacks_unwatched_cost, group.cost_is_final)
}

/// A group without a success shows "no success", even if it is also unpriced.
pub fn cost_per_success(group: &Group) -> Markup {
    match group.tasks.success {
        0 => html! { span.soft { "no success" } },
        _ => whole_cost(group, group.cost_per_successful_task_usd),
    }
}

/// Shows how many streams never got a token, and the p95 of how long they lasted.
pub fn no_first_token(lengths: &Distribution) -> Markup {
    html! {
        (figure::count(lengths.count))
        @if lengths.count > 0 { span.soft { ", p95 " (figure::percentile(lengths, 95)) } }
    }
}

/// Explains the groups that a table leaves out, and its marks.
pub fn footnotes(view: &View, card: &Scorecard, table: &Markup) -> Markup {
    html! {
        @if card.groups.len() > rows(view) {
            (aside(html! {
                "Showing the " (rows(view)) " busiest of " (text::count(card.groups.len() as u64)) " groups. "
                a href=(view.current_link().with("rows", &MAX_ROWS.to_string())) { "Show all" }
            }))
        }
        (figure::few_samples_note(table))
    }
}

/// Links to this page, filtered to the group.
fn link(view: &View, group: &Group) -> Markup {
    let mut narrowed = view.current_link();
    for (dimension, value) in &group.key {
        let name = dimension.to_string();
        let is_on_it = |condition: &&str| condition.split_once('=').is_some_and(|(left, _)| left.trim() == name);
        for condition in view.parameters.all("where").filter(is_on_it) {
            narrowed = narrowed.without_pair("where", condition);
        }
        narrowed = narrowed.with("where", &format!("{name}={value}"));
    }
    html! { a href=(narrowed) { (figure::name(&*group.name())) } }
}

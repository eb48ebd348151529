//! The card that says what is wrong at this moment, whatever the page's window and filters are.

#[cfg(test)]
mod tests;

use std::time::Instant;

use maud::{Markup, html};

use super::errors;
use crate::{
    admin::dashboard::{
        chart::Color,
        figure::{name, time},
        live::{RECENT_MINUTES, Snapshot},
        view::{BACKENDS, IN_FLIGHT, REQUESTS, View},
        widget::card,
    },
    live::{InFlight, InFlightRequest, InstanceState, RequestState},
    ports::InstanceStatus,
    record::Elapsed,
    report::{Group, text},
};

/// Some requests always fail or are slow. They are a problem from this share of all.
const LEAST_SHARE: f64 = 0.05;
/// An outage of a large fleet must not push the rest of the page out of sight.
const MAX_INSTANCES: usize = 8;

type Problem = (Color, Markup);

/// `recent` holds the figures of the last few minutes, if the ledger was read.
pub fn render(view: &View, snapshot: &Snapshot, recent: Option<&Group>) -> Markup {
    let mut problems = of_backends(view, snapshot);
    problems.extend(recent.and_then(|recent| of_recent_errors(view, recent)));
    problems.extend(of_overdue_requests(view, &snapshot.in_flight));
    if snapshot.in_flight.incomplete {
        problems.push((Color::Red, html! { "A thread of the proxy did not answer, so its requests are not counted." }));
    }
    let body = html! {
        @if !problems.is_empty() {
            ul.problems { @for (color, problem) in &problems { li class=(color) { (problem) } } }
        }
        p { (load(view, &snapshot.in_flight)) @if problems.is_empty() { " No backend is known to be failing." } }
    };
    card("Right now", "", body)
}

fn of_backends(view: &View, snapshot: &Snapshot) -> Vec<Problem> {
    let link = |backend: &str| html! { a href=(view.link(BACKENDS.path)) { b { (name(backend)) } } };
    let mut problems = Vec::new();
    for backend in &snapshot.unresolved {
        problems.push((Color::Red, html! { (link(backend)) " has no instance: its name gives no address." }));
    }
    for (instance, state) in &snapshot.instances {
        let (color, problem) = match state {
            InstanceState::Failing => (Color::Red, failing(instance, snapshot.at)),
            InstanceState::Silent(silence) => (Color::Amber, silent(instance, *silence)),
            InstanceState::Untried | InstanceState::Working | InstanceState::Unsteady => continue,
        };
        let address = instance.endpoint.instance.as_ref().map(|address| format!(" at {address}"));
        problems.push((color, html! { (link(&instance.endpoint.backend)) (address.unwrap_or_default()) (problem) }));
    }
    problems.sort_by_key(|(color, _)| *color != Color::Red);
    if problems.len() > MAX_INSTANCES {
        let rest = problems.split_off(MAX_INSTANCES - 1);
        let more =
            html! { a href=(view.link(BACKENDS.path)) { (rest.len()) " more instances" } " are failing or silent." };
        problems.push((rest[0].0, more));
    }
    problems
}

fn failing(instance: &InstanceStatus, now: Instant) -> Markup {
    let history = &instance.history;
    let ago = |at: Instant| time(Elapsed::from(now.saturating_duration_since(at)));
    html! {
        " is failing" @if !instance.healthy { " and ejected" }
        @if let Some(failure) = &history.last_failure {
            ": " (failure.error.cause.meaning()) " (" (errors::of_failure(failure)) "). "
            (text::counted(history.failures_in_a_row().into(), "failure")) " in a row, the last " (ago(failure.at)) " ago"
        }
        ". "
        @match history.last_success {
            Some(at) => { "Its last success was " (ago(at)) " ago." }
            None => { "It has had no success since this replica started." }
        }
    }
}

fn silent(instance: &InstanceStatus, silence: Elapsed) -> Markup {
    let attempts = text::counted(instance.in_flight as u64, "attempt");
    html! { " is silent: it has " (attempts) " in flight, and has kept one waiting for " (time(silence)) "." }
}

fn of_recent_errors(view: &View, recent: &Group) -> Option<Problem> {
    let rate = recent.error_rate.filter(|&rate| rate >= LEAST_SHARE)?;
    let window = format!("{RECENT_MINUTES}m");
    let link = view.keeping(&["tz"], view.bare_link(REQUESTS.path)).with("since", &window);
    let problem = html! {
        a href=(link.clone().with("list", "failed")) {
            b { (text::count(recent.errors)) " of " (text::counted(recent.requests, "request")) }
        }
        " failed in the last " (RECENT_MINUTES) " minutes: "
        @for (index, (cause, count)) in recent.error_causes.ranked().into_iter().enumerate() {
            @if index > 0 { ", " }
            (text::count(count)) " " (errors::link(link.clone(), cause))
        }
        "."
    };
    Some((if rate >= 0.5 { Color::Red } else { Color::Amber }, problem))
}

fn of_overdue_requests(view: &View, in_flight: &InFlight) -> Option<Problem> {
    let overdue: Vec<_> = in_flight.requests.iter().filter(|request| request.is_overdue()).collect();
    let longest = overdue.iter().map(|request| request.silence()).max()?;
    if (overdue.len() as f64) < LEAST_SHARE * in_flight.requests.len() as f64 {
        return None;
    }
    let problem = html! {
        a href=(view.link(IN_FLIGHT.path)) { b { (text::counted(overdue.len() as u64, "request")) } }
        @if overdue.len() == 1 { " is" } @else { " are" } " overdue, with nothing for up to " (time(longest)) "."
    };
    Some((Color::Amber, problem))
}

/// Says how many requests are in each state, so that a backend that has only just hung shows too.
fn load(view: &View, in_flight: &InFlight) -> Markup {
    let requests = &in_flight.requests;
    if requests.is_empty() {
        return html! { "This replica has no request in flight." };
    }
    let mut parts = Vec::new();
    for state in [RequestState::Queued, RequestState::Waiting, RequestState::Streaming] {
        let in_state = || requests.iter().filter(|request| request.state() == state);
        let Some(longest) = in_state().map(InFlightRequest::silence).max() else { continue };
        let count = text::count(in_state().count() as u64);
        parts.push(match state {
            RequestState::Queued => format!("{count} queued in the proxy for up to {}", text::time(longest)),
            RequestState::Waiting => format!("{count} waiting on a backend for up to {}", text::time(longest)),
            RequestState::Streaming => format!("{count} streaming"),
        });
    }
    html! {
        "This replica has "
        a href=(view.link(IN_FLIGHT.path)) { (text::counted(requests.len() as u64, "request")) " in flight" }
        ": " (parts.join(", ")) "."
    }
}

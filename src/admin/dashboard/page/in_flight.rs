//! The requests that have not ended yet: their list, and what the pages of a request and a task show of them.

use maud::{Markup, html};

use super::right_now;
use crate::{
    admin::{
        dashboard::{
            Context,
            chart::Color,
            figure::{self, count, name, time},
            live::Snapshot,
            view::{IN_FLIGHT, MAX_ROWS, View},
            widget::{Table, aside, card, facts, state, tile},
        },
        error::AdminError,
    },
    live::{InFlightRequest, RequestState},
    report::text,
};

const DEFAULT_ROWS: usize = 200;

pub fn render(view: &View, snapshot: &Snapshot) -> Result<Markup, AdminError> {
    let explanation = "Oldest first. A queued request has no backend yet, or is between two attempts. Silence counts \
        from the last token, or from the arrival.";
    let requests = &snapshot.in_flight.requests;
    let shown = requests.len().min(view.rows(DEFAULT_ROWS).map_err(AdminError::bad_parameter)?);
    let body = html! {
        (table(view, &requests[..shown]).part_of(view.current_link()).draw())
        @if shown < requests.len() {
            (aside(html! {
                "Showing the " (shown) " oldest of " (text::count(requests.len() as u64)) ". "
                a href=(view.current_link().with("rows", &MAX_ROWS.to_string())) { "Show all" }
            }))
        }
    };
    Ok(html! {
        (right_now::render(view, snapshot, None))
        @if !requests.is_empty() { (card("Requests", explanation, body)) }
    })
}

/// Renders the requests of a task, or those that a search has found.
pub fn some(view: &View, requests: &[InFlightRequest]) -> Markup {
    card("In flight", "A request counts in its task's figures once it has ended.", table(view, requests).draw())
}

pub fn request(view: &View, request: &InFlightRequest) -> Markup {
    let attempts = html! { (text::counted(request.attempts.into(), "attempt")) " so far" };
    let events = html! { (text::counted(request.token_events.into(), "token event")) " so far" };
    let identity = facts([
        ("Id", html! { code { (request.id) } }),
        ("Task", task_link(view, request)),
        ("Tenant", name(request.tenant.as_deref())),
        ("Model", name(request.model.as_deref())),
        ("Backend", name(request.backend())),
    ]);
    html! {
        dl.tiles {
            (tile("State", progress(request), &[attempts]))
            (tile("Age", time(request.age), &[html! { "Since it arrived" }]))
            (tile("Silent for", silence(request), &[events]))
        }
        (card("In flight", "Its record appears here once it has ended.", identity))
    }
}

/// Stands in for the card of an empty window, whose advice would mislead while requests are under way.
pub fn instead_of_nothing(context: &Context) -> Option<Markup> {
    let in_flight = context.state.fleet.requests_in_flight() as u64;
    if in_flight == 0 || context.view.parameters.get("where").is_some() {
        return None;
    }
    let link =
        html! { a href=(context.view.link(IN_FLIGHT.path)) { (text::counted(in_flight, "request")) " in flight" } };
    let body = html! { p { "This replica has " (link) ". A request counts here once it has ended." } };
    Some(card("No request of this window has ended", "", body))
}

fn table<'a>(view: &View, requests: &'a [InFlightRequest]) -> Table<'a, InFlightRequest> {
    let mut table = Table::of(requests)
        .text("Request", |request| html! { a href=(view.request_link(request.id)) { (figure::short_id(request.id)) } })
        .text("Task", |request| task_link(view, request));
    if requests.iter().any(|request| request.tenant.is_some()) {
        table = table.text("Tenant", |request| name(request.tenant.as_deref()));
    }
    table
        .text("Model", |request| name(request.model.as_deref()))
        .text("Backend", |request| {
            let is_retry = request.attempt.is_some() && request.attempts > 1;
            html! { (name(request.backend())) @if is_retry { small { " attempt " (request.attempts) } } }
        })
        .text("State", |request| {
            html! {
                (progress(request))
                @if request.awaits_client { small { " client is not reading" } }
                @else if !request.streamed { small { " not streamed" } }
            }
        })
        .figure("Age", |request| time(request.age))
        .figure("Token events", |request| count(u64::from(request.token_events)))
        .figure("Silent for", silence)
}

fn task_link(view: &View, request: &InFlightRequest) -> Markup {
    let label = request.named_task.as_deref().map_or_else(|| figure::short_id(request.id), name);
    html! { a href=(view.task_link(request.tenant.as_deref(), &request.task_id())) { (label) } }
}

fn progress(request: &InFlightRequest) -> Markup {
    let color = match request.state() {
        _ if request.is_overdue() => Color::Amber,
        RequestState::Queued => Color::Grey,
        RequestState::Waiting => Color::Pale,
        RequestState::Streaming => Color::Blue,
    };
    state(color, request.state().as_str())
}

fn silence(request: &InFlightRequest) -> Markup {
    html! { span.bad[request.is_overdue()] { (time(request.silence())) } }
}

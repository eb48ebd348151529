//! Gathers what the pages show of this replica right now, which the ledger does not have.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use axum::{
    extract::State,
    http::Uri,
    response::{IntoResponse, Redirect, Response},
};
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use tokio::task::spawn_blocking;

use super::{
    Context,
    page::{in_flight, right_now},
    respond,
    view::{IN_FLIGHT, View},
};
use crate::{
    admin::{AdminState, error::AdminError},
    ledger::Ledger,
    live::{InFlight, InFlightRequest, InstanceState},
    ports::InstanceStatus,
    record::{RequestId, TaskKey, text},
    report::{self, Extras, Query, Window},
};

/// How far back the errors reach that count as happening now.
pub const RECENT_MINUTES: i64 = 5;
/// The digits of a request's id that lists show.
const SHORT_ID: usize = 8;

/// The requests and the instances of this replica at one moment.
pub struct Snapshot {
    pub at: Instant,
    pub in_flight: InFlight,
    pub instances: Vec<(InstanceStatus, InstanceState)>,
    /// The backends whose names have no address, and which so have no instance.
    pub unresolved: Vec<String>,
}

impl Snapshot {
    /// This blocks.
    pub fn take(state: &AdminState) -> Self {
        let mut snapshot = Self::new(state.fleet.list_requests(), state.fleet.instances(), Instant::now());
        for backend in &state.config.load().backends {
            if snapshot.instances.iter().all(|(instance, _)| instance.endpoint.backend != backend.name) {
                snapshot.unresolved.push(backend.name.clone());
            }
        }
        snapshot
    }

    pub fn new(in_flight: InFlight, instances: Vec<InstanceStatus>, at: Instant) -> Self {
        let with_state = |instance| {
            let state = InstanceState::of(&instance, &in_flight, at);
            (instance, state)
        };
        let instances = instances.into_iter().map(with_state).collect();
        Self { at, in_flight, instances, unresolved: Vec::new() }
    }
}

/// Renders the card that the Overview opens with. This blocks.
pub fn right_now(context: &Context, ledger: &mut Ledger) -> Result<Markup> {
    let now = Timestamp::now();
    let query = Query::new(Window { since: now - SignedDuration::from_mins(RECENT_MINUTES), until: now });
    let recent = report::scorecard_with(ledger, &context.config, &query, Extras::default())?;
    Ok(right_now::render(&context.view, &Snapshot::take(&context.state), Some(&recent.total)))
}

/// It does not read the ledger, so it works while that is down.
pub async fn in_flight_page(State(state): State<Arc<AdminState>>, uri: Uri) -> Response {
    let view = View::new(IN_FLIGHT, &uri, &state.config.load());
    let snapshot = spawn_blocking(move || Snapshot::take(&state)).await.map_err(AdminError::from);
    respond(&view, Some(IN_FLIGHT.title), snapshot.and_then(|snapshot| in_flight::render(&view, &snapshot)))
}

/// Returns the requests in flight that `is_wanted` accepts, oldest first.
async fn find(
    state: &AdminState,
    is_wanted: impl Fn(&InFlightRequest) -> bool,
) -> Result<Vec<InFlightRequest>, AdminError> {
    let fleet = state.fleet.clone();
    let mut requests = spawn_blocking(move || fleet.list_requests()).await?.requests;
    requests.retain(is_wanted);
    Ok(requests)
}

/// Answers a search for an id that the ledger does not have, if a request in flight or its task has it.
pub async fn search(state: &AdminState, view: &View) -> Option<Response> {
    let id = text::task_id(view.parameters.get("q")?.as_bytes())?;
    let end_of_id = id.trim_start_matches(['…', '.']).to_ascii_lowercase();
    let is_of_task = |request: &InFlightRequest| request.named_task.as_deref() == Some(&id);
    let has_id =
        |request: &InFlightRequest| end_of_id.len() >= SHORT_ID && request.id.to_string().ends_with(&end_of_id);
    let found = find(state, |request| is_of_task(request) || has_id(request)).await.ok()?;
    let first = found.first()?;
    let link = match &found[..] {
        all if all.iter().all(|other| is_of_task(other) && other.tenant == first.tenant) => {
            view.task_link(first.tenant.as_deref(), &id)
        }
        [only] => view.request_link(only.id),
        several => return Some(respond(view, Some("Search"), Ok(in_flight::some(view, several)))),
    };
    Some(Redirect::to(&link.to_string()).into_response())
}

/// Renders the page of a request, if it is still in flight.
pub async fn request(state: &AdminState, view: &View, id: RequestId) -> Result<Option<Markup>, AdminError> {
    let found = find(state, |request| request.id == id).await?;
    Ok(found.first().map(|request| in_flight::request(view, request)))
}

/// Renders the card of a task's requests in flight, if it has any.
pub async fn requests_of_task(state: &AdminState, view: &View, task: &TaskKey) -> Result<Option<Markup>, AdminError> {
    let found = find(state, |request| request.is_of_task(task)).await?;
    Ok((!found.is_empty()).then(|| in_flight::some(view, &found)))
}

/// Puts that card above what the ledger has of the task. The ledger has nothing until the first request has ended.
pub fn task(running: Option<Markup>, stored: Option<Markup>) -> Option<Markup> {
    if running.is_none() && stored.is_none() {
        return None;
    }
    // The element is always there, so that a live refresh finds the rest of the page where it was.
    Some(html! { div.notices { (running.unwrap_or_default()) } (stored.unwrap_or_default()) })
}

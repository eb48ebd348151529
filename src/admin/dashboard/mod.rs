//! The dashboard: pages rendered on the server, with one stylesheet and a few small scripts.
//!
//! Each handler parses the URL into a `View`, and then reads the ledger and renders the content on a reader's thread.
//! `respond` puts that content, or an error, into the common layout.

mod banners;
mod chart;
mod figure;
mod filters;
mod layout;
mod live;
mod page;
mod table;
#[cfg(test)]
mod tests;
mod view;
mod widget;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{
        StatusCode, Uri,
        header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE},
    },
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{MethodRouter, get},
};
use jiff::Timestamp;
use maud::{Markup, html};

use self::{
    page::{backends, budgets, cost, empty, groups, latency, list, overview, request, search, statement, task},
    view::{BACKENDS, COST, ELSEWHERE, FILTERS, IN_FLIGHT, LATENCY, OVERVIEW, REQUESTS, Section, TASKS, View},
    widget::{card, prose},
};
use super::{AdminState, api, error::AdminError};
use crate::{
    config::{Config, Slo},
    ledger::Ledger,
    report::{self, Dimension, Extras, Query, Scorecard},
};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 7] = [
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/assets/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/assets/live.js", SCRIPT, include_str!("assets/live.js")),
    ("/assets/charts.js", SCRIPT, include_str!("assets/charts.js")),
    ("/assets/tables.js", SCRIPT, include_str!("assets/tables.js")),
    ("/assets/csv.js", SCRIPT, include_str!("assets/csv.js")),
];

/// Everything that a page is rendered from, apart from the ledger.
struct Context {
    view: View,
    query: Query,
    config: Arc<Config>,
    state: Arc<AdminState>,
}

impl Context {
    /// `own` lists the parameters that the page accepts in addition to the filters.
    fn new(state: &Arc<AdminState>, view: &View, own: &[&str]) -> Result<Self, AdminError> {
        if let Some(rejected) = view.rejected.first() {
            return Err(AdminError::bad_parameter(&rejected.reason));
        }
        view.parameters.allow(&[&FILTERS, own].concat())?;
        let filters = view.parameters.pairs().filter(|(name, _)| FILTERS.contains(name));
        let mut query =
            Query::from_pairs(filters, &state.config.load(), Timestamp::now()).map_err(AdminError::bad_parameter)?;
        query.by = match view.section {
            BACKENDS => vec![Dimension::BACKEND],
            Section { is_grouped: false, .. } => vec![],
            _ if query.by.is_empty() => Dimension::parse_list(&["model"]).map_err(AdminError::bad_parameter)?,
            _ => query.by,
        };
        Ok(Self { view: view.clone(), query, config: state.config.load_full(), state: state.clone() })
    }

    fn slo(&self) -> Option<&Slo> {
        report::common_slo(&self.config, &self.query.filter)
    }
}

pub fn routes() -> Router<Arc<AdminState>> {
    Router::new()
        .route(OVERVIEW.path, scorecard_page(OVERVIEW, overview::render))
        .route(LATENCY.path, scorecard_page(LATENCY, latency::render))
        .route(COST.path, scorecard_page(COST, cost::render))
        .route(BACKENDS.path, scorecard_page(BACKENDS, backends::render))
        .route(IN_FLIGHT.path, get(live::in_flight_page))
        .route(TASKS.path, list_page(TASKS))
        .route(REQUESTS.path, list_page(REQUESTS))
        .route("/task", get(task_page))
        .route("/requests/{id}", get(request_page))
        .route("/search", get(search_page))
}

pub fn assets() -> Router<Arc<AdminState>> {
    let mut router = Router::new();
    for (path, content_type, text) in ASSETS {
        router = router.route(path, get(([(CONTENT_TYPE, content_type)], text)));
    }
    router
}

/// Middleware that gives a browser a page in place of an error's JSON, outside the API.
pub async fn show_errors_as_pages(State(state): State<Arc<AdminState>>, request: Request, next: Next) -> Response {
    let accepted = request.headers().get(ACCEPT).and_then(|types| types.to_str().ok()).unwrap_or_default();
    let wants_page = accepted.contains("text/html") && !request.uri().path().starts_with("/api/");
    let uri = request.uri().clone();
    let mut response = next.run(request).await;
    let Some(error) = response.extensions_mut().remove::<AdminError>().filter(|_| wants_page) else { return response };

    // Someone who has no token must learn nothing about the configuration, not even its zone.
    let config = if error.status == StatusCode::NOT_FOUND { state.config.load_full() } else { Arc::default() };
    let title = error.status.canonical_reason().unwrap_or("Error");
    let page = respond(&View::new(ELSEWHERE, &uri, &config), Some(title), Err(error));
    let (mut head, _) = response.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    head.headers.extend(page.headers().clone());
    Response::from_parts(head, page.into_body())
}

fn scorecard_page(section: Section, render: fn(&Context, &Scorecard) -> Markup) -> MethodRouter<Arc<AdminState>> {
    get(async move |State(state): State<Arc<AdminState>>, uri: Uri| {
        let mut view = View::new(section, &uri, &state.config.load());
        let content = scorecard_content(&state, &mut view, render).await;
        respond(&view, None, content)
    })
}

async fn scorecard_content(
    state: &Arc<AdminState>,
    view: &mut View,
    render: fn(&Context, &Scorecard) -> Markup,
) -> Result<Markup, AdminError> {
    let section = view.section;
    let context = Context::new(state, view, &["rows"])?;
    view.rows(groups::DEFAULT_ROWS).map_err(AdminError::bad_parameter)?;
    let extras = Extras { series: section != LATENCY, top: 0, load: section == BACKENDS };
    let read = move |ledger: &mut Ledger| {
        let card = report::scorecard_with(ledger, &context.config, &context.query, extras)?;
        if section == COST {
            context.state.task_costs.refresh(ledger, &context.config.budgets)?;
        }
        let content = html! {
            // All notices share one element, so that a live refresh finds the rest of the page where it was.
            div.notices {
                @if section == OVERVIEW { (live::right_now(&context, ledger)?) }
                @if card.total.requests == 0 { (empty::render(&context)) }
                (banners::render(section, &card.notes))
            }
            @if !card.total.is_empty() || section == BACKENDS { (render(&context, &card)) }
            @else if section == COST { (budgets::render(&context)) }
            @if section == COST { (statement::read(ledger, &context)?) }
        };
        Ok((content, card.label_names))
    };
    let (content, label_names) = state.readers.report(read).await?;
    view.label_names = label_names;
    Ok(content)
}

fn list_page(section: Section) -> MethodRouter<Arc<AdminState>> {
    get(async move |State(state): State<Arc<AdminState>>, uri: Uri| {
        let view = View::new(section, &uri, &state.config.load());
        let content = async {
            let context = Context::new(&state, &view, &list::PARAMETERS)?;
            let choice = list::Choice::of(&view).map_err(AdminError::bad_parameter)?;
            state.readers.report(move |ledger: &mut Ledger| list::read(ledger, &context, &choice)).await
        };
        respond(&view, None, content.await)
    })
}

async fn request_page(State(state): State<Arc<AdminState>>, id: api::PathId, uri: Uri) -> Response {
    let view = View::new(REQUESTS, &uri, &state.config.load());
    let content = async {
        let id = api::request_id(id)?;
        if let Some(running) = live::request(&state, &view, id).await? {
            return Ok(running);
        }
        let view = view.clone();
        let read = move |ledger: &mut Ledger| Ok(ledger.request(id)?.map(|record| request::render(&view, &record)));
        state.readers.look_up(read).await?.ok_or_else(AdminError::no_such_request)
    };
    respond(&view, Some("Request"), content.await)
}

async fn task_page(State(state): State<Arc<AdminState>>, uri: Uri) -> Response {
    let view = View::new(TASKS, &uri, &state.config.load());
    let id = view.parameters.get("id");
    let content = async {
        let id = id.ok_or_else(|| AdminError::bad_parameter("name the task with ?id=ID"))?;
        let key = api::task_key(id, &view.parameters)?;
        let rows = task::rows_to_show(&view).map_err(AdminError::bad_parameter)?;
        let running = live::requests_of_task(&state, &view, &key).await?;
        let view = view.clone();
        let read = move |ledger: &mut Ledger| ledger.snapshot(|ledger| task::read(ledger, &view, &key, rows.clone()));
        Ok(live::task(running, state.readers.look_up(read).await?))
    };
    let content = match content.await {
        Ok(None) if view.parameters.get("tenant").is_none() => {
            return Redirect::to(&view.link("/search").with("q", id.unwrap_or_default()).to_string()).into_response();
        }
        Ok(content) => content.ok_or_else(AdminError::no_such_task),
        Err(error) => Err(error),
    };
    let title = format!("Task {}", report::text::for_terminal(id.unwrap_or_default()));
    respond(&view, Some(&title), content)
}

async fn search_page(State(state): State<Arc<AdminState>>, uri: Uri) -> Response {
    let view = View::new(ELSEWHERE, &uri, &state.config.load());
    let id = view.parameters.get("q").unwrap_or_default().to_owned();
    let found = match state.readers.report(move |ledger: &mut Ledger| report::search(ledger, &id)).await {
        Ok(found) => found,
        Err(error) => return respond(&view, Some("Search"), Err(error)),
    };
    if found.tasks.is_empty()
        && found.requests.is_empty()
        && let Some(running) = live::search(&state, &view).await
    {
        return running;
    }
    match search::only_result(&view, &found) {
        Some(link) => Redirect::to(&link.to_string()).into_response(),
        None => respond(&view, Some("Search"), search::render(&view, &found)),
    }
}

fn respond(view: &View, subject: Option<&str>, content: Result<Markup, AdminError>) -> Response {
    let (status, content) = match content {
        Ok(content) => (StatusCode::OK, content),
        Err(error) => (error.status, error_card(view, &error)),
    };
    (status, Html(layout::page(view, subject, &content, Timestamp::now()).into_string())).into_response()
}

fn error_card(view: &View, error: &AdminError) -> Markup {
    let title = match error.status {
        StatusCode::BAD_REQUEST => "Invalid parameter",
        StatusCode::UNAUTHORIZED => "The dashboard needs the admin token",
        StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED => "Not allowed",
        StatusCode::NOT_FOUND => "Nothing was found",
        _ => "The ledger cannot be read right now",
    };
    let way_on = if view.rejected.is_empty() { "Start again" } else { "Go on without it" };
    card(
        title,
        "",
        html! { p role="alert" { (prose(&error.message)) } p { a href=(view.link(view.section.path)) { (way_on) } } },
    )
}

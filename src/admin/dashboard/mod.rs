//! The dashboard: pages rendered on the server, with one stylesheet and one small script.
//!
//! Each handler parses the URL into a `View`, and then reads the ledger and renders the content on a reader's thread.
//! `respond` puts that content, or an error, into the common layout.

mod chart;
mod figure;
mod layout;
mod page;
mod view;
mod widget;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{Html, IntoResponse, Response},
    routing::{MethodRouter, get},
};
use jiff::Timestamp;
use maud::{Markup, html};

use self::{
    page::{backends, budgets, cost, empty, latency, list, overview, request, statement, task},
    view::{BACKENDS, COST, FILTERS, LATENCY, OVERVIEW, REQUESTS, Section, TASKS, View},
    widget::{card, notice},
};
use super::{AdminState, api, error::AdminError, listing::Listing, parameters::Parameters};
use crate::{
    config::{Config, Slo},
    ledger::{Gaps, Ledger},
    report::{self, Dimension, Extras, Query, Scorecard},
};

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/assets/refresh.js", "text/javascript; charset=utf-8", include_str!("assets/refresh.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];
/// The kinds of note that need no banner. An empty page explains itself, and a pending cost is marked "at least".
const SHOWN_IN_PLACE: [&str; 2] = ["empty", "cost_pending"];
const LIST_ROWS: usize = report::TOP_LENGTH;
const MAX_REQUESTS_OF_TASK: usize = 300;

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
    let mut router = Router::new()
        .route(OVERVIEW.path, scorecard_page(OVERVIEW, overview::render))
        .route(LATENCY.path, scorecard_page(LATENCY, latency::render))
        .route(COST.path, scorecard_page(COST, cost::render))
        .route(BACKENDS.path, scorecard_page(BACKENDS, backends::render))
        .route(TASKS.path, list_page(TASKS))
        .route(REQUESTS.path, list_page(REQUESTS))
        .route("/task", get(task_page))
        .route("/requests/{id}", get(request_page));
    for (path, content_type, text) in ASSETS {
        router = router.route(path, get(([(CONTENT_TYPE, content_type)], text)));
    }
    router
}

fn scorecard_page(section: Section, render: fn(&Context, &Scorecard) -> Markup) -> MethodRouter<Arc<AdminState>> {
    get(async move |State(state): State<Arc<AdminState>>, parameters| {
        let view = View { section, parameters };
        let extras = Extras { series: section == OVERVIEW || section == COST, top: 0, load: section == BACKENDS };
        let content = async {
            let context = Context::new(&state, &view, &[])?;
            let read = move |ledger: &mut Ledger| {
                let card = report::scorecard_with(ledger, &context.config, &context.query, extras)?;
                if section == COST {
                    context.state.task_costs.refresh(ledger, &context.config.budgets)?;
                }
                let is_empty = card.total.requests == 0;
                Ok(html! {
                    // All notices share one element, so that a live refresh finds the rest of the page where it was.
                    div.notices {
                        @if is_empty { (empty::render(&context)) }
                        @for note in card.notes.iter().filter(|note| needs_banner(note.kind, section)) {
                            (notice(&note.message))
                        }
                    }
                    @if !card.total.is_empty() || section == BACKENDS { (render(&context, &card)) }
                    @else if section == COST { (budgets::render(&context)) }
                    @if section == COST { (statement::read(ledger, &context)?) }
                })
            };
            state.readers.report(read).await
        };
        respond(&view, None, content.await)
    })
}

/// The date of a catalog that is still fresh is no warning, so only the page about cost gives it. Unwatched hours
/// change only costs, which other pages mark "at least".
fn needs_banner(note_kind: &str, section: Section) -> bool {
    !SHOWN_IN_PLACE.contains(&note_kind) && (!["catalog", "unwatched"].contains(&note_kind) || section == COST)
}

fn list_page(section: Section) -> MethodRouter<Arc<AdminState>> {
    get(async move |State(state): State<Arc<AdminState>>, parameters| {
        let view = View { section, parameters };
        respond(&view, None, list_content(&state, &view).await)
    })
}

async fn list_content(state: &Arc<AdminState>, view: &View) -> Result<Markup, AdminError> {
    let context = Context::new(state, view, &["list", "cursor"])?;
    if let Some(ranking) = list::ranking(view)? {
        let extras = Extras { series: false, top: LIST_ROWS, load: false };
        let read = move |ledger: &mut Ledger| {
            let card = report::scorecard_with(ledger, &context.config, &context.query, extras)?;
            Ok(list::ranked(&context, ranking, &card))
        };
        return state.readers.report(read).await;
    }
    let listing = Listing::new(context.query.window, context.query.filter.clone(), LIST_ROWS, &view.parameters)?;
    let read = move |ledger: &mut Ledger| {
        Ok(if context.view.section == TASKS {
            list::newest_tasks(&context, &listing.tasks(ledger)?)
        } else {
            list::newest_requests(&context, &listing.requests(ledger, Gaps::Without)?)
        })
    };
    state.readers.look_up(read).await
}

async fn request_page(State(state): State<Arc<AdminState>>, id: api::PathId, parameters: Parameters) -> Response {
    let view = View { section: REQUESTS, parameters };
    let content = async {
        let id = api::request_id(id)?;
        let view = view.clone();
        let read = move |ledger: &mut Ledger| Ok(ledger.request(id)?.map(|record| request::render(&view, &record)));
        state.readers.look_up(read).await?.ok_or_else(AdminError::no_such_request)
    };
    respond(&view, Some("Request"), content.await)
}

async fn task_page(State(state): State<Arc<AdminState>>, parameters: Parameters) -> Response {
    let view = View { section: TASKS, parameters };
    let id = view.parameters.get("id");
    let content = async {
        let id = id.ok_or_else(|| AdminError::bad_parameter("name the task with ?id=ID"))?;
        let key = api::task_key(id, &view.parameters)?;
        let view = view.clone();
        let read = move |ledger: &mut Ledger| {
            let Some(task) = ledger.task(&key)? else { return Ok(None) };
            let entries = ledger.requests_of_task(&task.key, Gaps::Without, MAX_REQUESTS_OF_TASK)?;
            let requests: Vec<_> = entries.into_iter().map(|entry| entry.record).collect();
            Ok(Some(task::render(&view, &task, &requests)))
        };
        state
            .readers
            .look_up(move |ledger: &mut Ledger| ledger.snapshot(&read))
            .await?
            .ok_or_else(AdminError::no_such_task)
    };
    let title = format!("Task {}", report::text::for_terminal(id.unwrap_or_default()));
    respond(&view, Some(&title), content.await)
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
        StatusCode::NOT_FOUND => "Not found",
        _ => "The ledger cannot be read right now",
    };
    card(title, "", html! { p role="alert" { (error.message) } p { a href=(view.section.path) { "Start again" } } })
}

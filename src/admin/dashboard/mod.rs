//! The dashboard: pages rendered on the server, one stylesheet and one small script.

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
    page::{backends, cost, empty, latency, list, overview, request, task},
    view::{BACKENDS, COST, FILTERS, LATENCY, OVERVIEW, REQUESTS, Section, TASKS, View},
    widget::{card, notice},
};
use super::{Shared, api, failure::Failure, listing::Listing, parameters::Parameters};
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
/// Notes that need no banner: an empty page says so itself, and a cost that is not final says "at least".
const SHOWN_IN_PLACE: [&str; 2] = ["empty", "cost_pending"];
const LIST_ROWS: usize = 50;
const MAX_REQUESTS_OF_TASK: usize = 300;

/// What a page is drawn from, besides the ledger.
struct Context {
    view: View,
    query: Query,
    config: Arc<Config>,
    shared: Arc<Shared>,
}

impl Context {
    fn slo(&self) -> Option<&Slo> {
        report::common_slo(&self.config, &self.query.filter)
    }
}

pub fn routes() -> Router<Arc<Shared>> {
    let pages = Router::new()
        .route(OVERVIEW.path, scorecard_page(OVERVIEW, overview::render))
        .route(LATENCY.path, scorecard_page(LATENCY, latency::render))
        .route(COST.path, scorecard_page(COST, cost::render))
        .route(BACKENDS.path, scorecard_page(BACKENDS, backends::render))
        .route(TASKS.path, list_page(TASKS))
        .route(REQUESTS.path, list_page(REQUESTS))
        .route("/task", get(task_page))
        .route("/requests/{id}", get(request_page));
    ASSETS.into_iter().fold(pages, |routes, (path, kind, text)| routes.route(path, get(([(CONTENT_TYPE, kind)], text))))
}

fn scorecard_page(section: Section, render: fn(&Context, &Scorecard) -> Markup) -> MethodRouter<Arc<Shared>> {
    get(async move |State(shared): State<Arc<Shared>>, parameters| {
        let view = View { section, parameters };
        let extras = Extras { series: section == OVERVIEW || section == COST, top: 0, load: section == BACKENDS };
        let content = async {
            let context = Context::new(&shared, &view, &[])?;
            let read = move |ledger: &mut Ledger| {
                let card = report::scorecard_with(ledger, &context.config, &context.query, extras)?;
                let is_empty = card.total.requests == 0;
                Ok(html! {
                    // One element for them all, so that a refresh finds the rest of the page where it was.
                    div.notices {
                        @if is_empty { (empty::render(&context)) }
                        @for note in card.notes.iter().filter(|note| !SHOWN_IN_PLACE.contains(&note.kind)) {
                            (notice(&note.message))
                        }
                    }
                    @if !card.total.is_empty() || section == BACKENDS { (render(&context, &card)) }
                })
            };
            shared.readers.report(read).await
        };
        respond(&view, None, content.await)
    })
}

fn list_page(section: Section) -> MethodRouter<Arc<Shared>> {
    get(async move |State(shared): State<Arc<Shared>>, parameters| {
        let view = View { section, parameters };
        respond(&view, None, list_content(&shared, &view).await)
    })
}

async fn list_content(shared: &Arc<Shared>, view: &View) -> Result<Markup, Failure> {
    let context = Context::new(shared, view, &["list", "cursor"])?;
    if let Some(ranking) = list::ranking(view)? {
        let extras = Extras { series: false, top: LIST_ROWS, load: false };
        let read = move |ledger: &mut Ledger| {
            let card = report::scorecard_with(ledger, &context.config, &context.query, extras)?;
            Ok(list::ranked(&context, ranking, &card))
        };
        return shared.readers.report(read).await;
    }
    let listing = Listing::new(context.query.window, context.query.filter.clone(), LIST_ROWS, &view.parameters)?;
    let read = move |ledger: &mut Ledger| {
        Ok(if context.view.section == TASKS {
            list::newest_tasks(&context, &listing.tasks(ledger)?)
        } else {
            list::newest_requests(&context, &listing.requests(ledger, Gaps::Without)?)
        })
    };
    shared.readers.look_up(read).await
}

async fn request_page(State(shared): State<Arc<Shared>>, id: api::Id, parameters: Parameters) -> Response {
    let view = View { section: REQUESTS, parameters };
    let content = async {
        let (id, view) = (api::request_id(id)?, view.clone());
        let read = move |ledger: &mut Ledger| Ok(ledger.request(id)?.map(|record| request::render(&view, &record)));
        shared.readers.look_up(read).await?.ok_or_else(Failure::no_such_request)
    };
    respond(&view, Some("Request"), content.await)
}

async fn task_page(State(shared): State<Arc<Shared>>, parameters: Parameters) -> Response {
    let view = View { section: TASKS, parameters };
    let id = view.parameters.get("id");
    let content = async {
        let id = id.ok_or_else(|| Failure::bad_parameter("name the task with ?id=ID"))?;
        let (key, view) = (api::task_key(id, &view.parameters)?, view.clone());
        let read = move |ledger: &mut Ledger| {
            let Some(task) = ledger.task(&key)? else { return Ok(None) };
            let entries = ledger.requests_of_task(&task.key, Gaps::Without, MAX_REQUESTS_OF_TASK)?;
            let requests: Vec<_> = entries.into_iter().map(|entry| entry.record).collect();
            Ok(Some(task::render(&view, &task, &requests)))
        };
        shared
            .readers
            .look_up(move |ledger: &mut Ledger| ledger.snapshot(&read))
            .await?
            .ok_or_else(Failure::no_such_task)
    };
    let title = format!("Task {}", report::text::for_terminal(id.unwrap_or_default()));
    respond(&view, Some(&title), content.await)
}

impl Context {
    /// `own` are the parameters that the page takes besides the filters.
    fn new(shared: &Arc<Shared>, view: &View, own: &[&str]) -> Result<Self, Failure> {
        view.parameters.allow(&[&FILTERS, own].concat())?;
        let filters = view.parameters.pairs().filter(|(name, _)| FILTERS.contains(name));
        let mut query = Query::from_pairs(filters, Timestamp::now()).map_err(Failure::bad_parameter)?;
        query.by = match view.section {
            BACKENDS => vec![Dimension::BACKEND],
            Section { is_grouped: false, .. } => vec![],
            _ if query.by.is_empty() => Dimension::parse_list(&["model"]).map_err(Failure::bad_parameter)?,
            _ => query.by,
        };
        Ok(Self { view: view.clone(), query, config: shared.config.load_full(), shared: shared.clone() })
    }
}

fn respond(view: &View, subject: Option<&str>, content: Result<Markup, Failure>) -> Response {
    let status = content.as_ref().map_or_else(|failure| failure.status, |_| StatusCode::OK);
    let content = content.unwrap_or_else(|failure| {
        let title = match failure.status {
            StatusCode::BAD_REQUEST => "That cannot be shown",
            StatusCode::NOT_FOUND => "Not found",
            _ => "The ledger cannot be read just now",
        };
        card(
            title,
            "",
            html! { p role="alert" { (failure.message) } p { a href=(view.section.path) { "Start again" } } },
        )
    });
    (status, Html(layout::page(view, subject, &content, Timestamp::now()).into_string())).into_response()
}

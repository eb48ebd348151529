//! The JSON API.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State, rejection::PathRejection},
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
    routing::get,
};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Shared,
    failure::Failure,
    listing::{Listing, Rows},
    parameters::Parameters,
};
use crate::{
    ledger::Gaps,
    record::{Record, RequestId, TaskKey, text},
    report::{self, Filter, Format, Query, Window},
    task::Task,
};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

pub type Id = Result<Path<String>, PathRejection>;

/// JSON that was written on a reader's thread, since a page of long streams is megabytes.
struct Written(Bytes);

#[derive(Serialize)]
struct Requests {
    requests: Vec<Record>,
    next: Option<String>,
}

#[derive(Serialize)]
struct Tasks {
    tasks: Vec<Task>,
    next: Option<String>,
}

pub fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/api/v1/requests", get(requests))
        .route("/api/v1/requests/{id}", get(request))
        .route("/api/v1/tasks", get(tasks))
        .route("/api/v1/tasks/{*id}", get(task))
        .route("/api/v1/scorecard", get(scorecard))
}

async fn requests(State(shared): State<Arc<Shared>>, parameters: Parameters) -> Result<Written, Failure> {
    let listing = listing(&parameters)?;
    shared
        .readers
        .look_up(move |ledger| {
            let Rows { rows, next } = listing.requests(ledger, Gaps::With)?;
            Written::of(&Requests { requests: rows, next: next.map(|cursor| cursor.to_string()) })
        })
        .await
}

async fn tasks(State(shared): State<Arc<Shared>>, parameters: Parameters) -> Result<Written, Failure> {
    let listing = listing(&parameters)?;
    shared
        .readers
        .look_up(move |ledger| {
            let Rows { rows, next } = listing.tasks(ledger)?;
            Written::of(&Tasks { tasks: rows, next: next.map(|cursor| cursor.to_string()) })
        })
        .await
}

async fn request(State(shared): State<Arc<Shared>>, id: Id, parameters: Parameters) -> Result<Written, Failure> {
    parameters.allow(&[])?;
    let id = request_id(id)?;
    let found = shared.readers.look_up(move |ledger| ledger.request(id)?.as_ref().map(Written::of).transpose());
    found.await?.ok_or_else(Failure::no_such_request)
}

async fn task(State(shared): State<Arc<Shared>>, id: Id, parameters: Parameters) -> Result<Written, Failure> {
    parameters.allow(&["tenant"])?;
    let key = task_key(&id.map_err(Failure::bad_parameter)?, &parameters)?;
    let found = shared.readers.look_up(move |ledger| ledger.task(&key)?.as_ref().map(Written::of).transpose());
    found.await?.ok_or_else(Failure::no_such_task)
}

async fn scorecard(State(shared): State<Arc<Shared>>, parameters: Parameters) -> Result<Response, Failure> {
    parameters.allow(&["since", "until", "by", "where", "profile", "format"])?;
    let (format, kind) = match parameters.get("format").unwrap_or("json") {
        "json" => (Format::Json, "application/json"),
        "csv" => (Format::Csv, "text/csv; charset=utf-8"),
        "markdown" => (Format::Markdown, "text/markdown; charset=utf-8"),
        "table" => (Format::Table, "text/plain; charset=utf-8"),
        other => {
            return Err(Failure::bad_parameter(format!("{other:?} is not a format; use json, csv, markdown or table")));
        }
    };
    let pairs = parameters.pairs().filter(|(name, _)| *name != "format");
    let query = Query::from_pairs(pairs, Timestamp::now()).map_err(Failure::bad_parameter)?;
    let config = shared.config.load_full();
    let text =
        shared.readers.report(move |ledger| report::render(&report::scorecard(ledger, &config, &query)?, format));
    Ok(([(CONTENT_TYPE, kind)], text.await?).into_response())
}

/// An id that the proxy cannot have made names no request.
pub fn request_id(id: Id) -> Result<RequestId, Failure> {
    let unknown = || Failure::not_found("that is not a request id; responses carry one in x-streamgauge-request-id");
    id.ok().and_then(|id| id.parse().ok()).ok_or_else(unknown)
}

/// Odd text is mended as it was when the task was stored.
pub fn task_key(id: &str, parameters: &Parameters) -> Result<TaskKey, Failure> {
    let tenant = parameters.get("tenant").and_then(|tenant| text::name(tenant.as_bytes(), usize::MAX));
    Ok(TaskKey { tenant, id: text::task_id(id.as_bytes()).ok_or_else(Failure::no_such_task)? })
}

/// Unlike a report, a list reaches as far back as the ledger does by default.
fn listing(parameters: &Parameters) -> Result<Listing, Failure> {
    parameters.allow(&["since", "until", "where", "limit", "cursor"])?;
    let since = parameters.get("since").or(Some("1970-01-01"));
    let window = Window::parse(since, parameters.get("until"), Timestamp::now()).map_err(Failure::bad_parameter)?;
    let filter = Filter::parse(&parameters.all("where").collect::<Vec<_>>()).map_err(Failure::bad_parameter)?;
    let limit = parameters.get("limit").map_or(Ok(DEFAULT_LIMIT), |text| {
        let limit = text.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
        limit.ok_or_else(|| Failure::bad_parameter(format!("limit: {text:?} is not a number from 1 to {MAX_LIMIT}")))
    })?;
    Listing::new(window, filter, limit, parameters)
}

impl Written {
    fn of(value: &impl Serialize) -> anyhow::Result<Self> {
        Ok(Self(serde_json::to_vec(value)?.into()))
    }
}

impl IntoResponse for Written {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

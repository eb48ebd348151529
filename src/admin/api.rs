//! The JSON API under `/api/v1`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State, rejection::PathRejection},
    http::header::{CONTENT_DISPOSITION, CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    AdminState,
    budgets::BudgetReport,
    error::AdminError,
    listing::{Listing, Rows},
    parameters::Parameters,
};
use crate::{
    config::{Config, Per},
    ledger::Ledger,
    record::{Record, RequestId, TaskKey, text},
    report::{
        self, Format, Query,
        statement::{Refusal, StatementFlags},
    },
    task::Task,
};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
/// How long the budgets wait for the one figure of theirs that comes from the ledger.
const TASK_COSTS_TIMEOUT: Duration = Duration::from_secs(2);

pub type PathId = Result<Path<String>, PathRejection>;

/// A JSON response that was serialized on a reader's thread. A page of long streams is megabytes, which would stall the
/// listener's thread.
struct JsonBody(Bytes);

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

pub fn routes() -> Router<Arc<AdminState>> {
    Router::new()
        .route("/api/v1/requests", get(requests))
        .route("/api/v1/requests/{id}", get(request))
        .route("/api/v1/tasks", get(tasks))
        .route("/api/v1/tasks/{*id}", get(task))
        .route("/api/v1/scorecard", get(scorecard))
        .route("/api/v1/statement", get(statement))
        .route("/api/v1/in-flight", get(in_flight))
        .route("/api/v1/budgets", get(budgets))
}

async fn requests(State(state): State<Arc<AdminState>>, parameters: Parameters) -> Result<JsonBody, AdminError> {
    let listing = listing(&state.config.load(), &parameters)?;
    state
        .readers
        .look_up(move |ledger| {
            let Rows { rows, next } = listing.requests(ledger)?;
            JsonBody::of(&Requests { requests: rows, next: next.map(|cursor| cursor.to_string()) })
        })
        .await
}

async fn tasks(State(state): State<Arc<AdminState>>, parameters: Parameters) -> Result<JsonBody, AdminError> {
    let listing = listing(&state.config.load(), &parameters)?;
    state
        .readers
        .look_up(move |ledger| {
            let Rows { rows, next } = listing.tasks(ledger)?;
            JsonBody::of(&Tasks { tasks: rows, next: next.map(|cursor| cursor.to_string()) })
        })
        .await
}

async fn request(
    State(state): State<Arc<AdminState>>,
    id: PathId,
    parameters: Parameters,
) -> Result<JsonBody, AdminError> {
    parameters.allow(&[])?;
    let id = request_id(id)?;
    let found = state.readers.look_up(move |ledger| ledger.request(id)?.as_ref().map(JsonBody::of).transpose());
    found.await?.ok_or_else(AdminError::no_such_request)
}

async fn task(
    State(state): State<Arc<AdminState>>,
    id: PathId,
    parameters: Parameters,
) -> Result<JsonBody, AdminError> {
    parameters.allow(&["tenant"])?;
    let key = task_key(&id.map_err(AdminError::bad_parameter)?, &parameters)?;
    let found = state.readers.look_up(move |ledger| ledger.task(&key)?.as_ref().map(JsonBody::of).transpose());
    found.await?.ok_or_else(AdminError::no_such_task)
}

async fn scorecard(State(state): State<Arc<AdminState>>, parameters: Parameters) -> Result<Response, AdminError> {
    parameters.allow(&["since", "until", "by", "where", "tz", "profile", "format"])?;
    let (format, content_type) = format(&parameters)?;
    let pairs = parameters.pairs().filter(|(name, _)| *name != "format");
    let config = state.config.load_full();
    let query = Query::from_pairs(pairs, &config, Timestamp::now()).map_err(AdminError::bad_parameter)?;
    let text = state
        .readers
        .report(move |ledger| report::render(&report::scorecard(ledger, &config, &query, format)?, format));
    Ok(([(CONTENT_TYPE, content_type)], text.await?).into_response())
}

async fn statement(State(state): State<Arc<AdminState>>, parameters: Parameters) -> Result<Response, AdminError> {
    parameters.allow(&["month", "by", "where", "tz", "invoice", "charge_unwatched", "format"])?;
    let (format, content_type) = format(&parameters)?;
    let config = state.config.load_full();
    let now = Timestamp::now();
    let spec = StatementFlags::from_pairs(parameters.pairs()).and_then(|flags| flags.parse(&config, now));
    let spec = spec.map_err(AdminError::bad_parameter)?;
    let download = (format == Format::Csv)
        .then(|| [(CONTENT_DISPOSITION, format!("attachment; filename=\"statement-{}.csv\"", spec.month_name()))]);
    let read = move |ledger: &mut Ledger| match report::statement::statement(ledger, &config, &spec, now) {
        Ok(statement) => report::render(&statement, format).map(Ok),
        Err(error) => error.downcast::<Refusal>().map(Err),
    };
    let text = state.readers.report(read).await?.map_err(AdminError::bad_parameter)?;
    Ok(([(CONTENT_TYPE, content_type)], download, text).into_response())
}

/// Returns the format that the parameters ask for, with its content type.
fn format(parameters: &Parameters) -> Result<(Format, &'static str), AdminError> {
    match parameters.get("format").unwrap_or("json") {
        "json" => Ok((Format::Json, "application/json")),
        "csv" => Ok((Format::Csv, "text/csv; charset=utf-8")),
        "markdown" => Ok((Format::Markdown, "text/markdown; charset=utf-8")),
        "table" => Ok((Format::Table, "text/plain; charset=utf-8")),
        other => Err(AdminError::bad_parameter(format!("{other:?} is not a format; use json, csv, markdown or table"))),
    }
}

async fn in_flight(State(state): State<Arc<AdminState>>, parameters: Parameters) -> Result<JsonBody, AdminError> {
    parameters.allow(&[])?;
    let body = tokio::task::spawn_blocking(move || JsonBody::of(&state.fleet.list_requests()));
    body.await?.map_err(AdminError::ledger_unavailable)
}

async fn budgets(State(state): State<Arc<AdminState>>, parameters: Parameters) -> Result<JsonBody, AdminError> {
    parameters.allow(&["limit"])?;
    let limit = parameters.get("limit").map_or(Ok(DEFAULT_LIMIT), parse_limit)?;
    let config = state.config.load_full();
    if config.budgets.iter().any(|budget| budget.per == Per::Task) && !state.budgets.is_stale(Instant::now()) {
        let shared = state.clone();
        let refresh = move |ledger: &mut Ledger| shared.task_costs.refresh(ledger, &config.budgets);
        // If this fails, the p99 is an older one or null, and the other figures are still worth having.
        let _ = tokio::time::timeout(TASK_COSTS_TIMEOUT, state.readers.report(refresh)).await;
    }
    let body = tokio::task::spawn_blocking(move || JsonBody::of(&BudgetReport::new(&state, limit)));
    body.await?.map_err(AdminError::ledger_unavailable)
}

/// A malformed id gives 404, not 400, because no request can have it.
pub fn request_id(id: PathId) -> Result<RequestId, AdminError> {
    let unknown = || AdminError::not_found("that is not a request id; responses carry one in x-streamgauge-request-id");
    id.ok().and_then(|id| id.parse().ok()).ok_or_else(unknown)
}

/// Sanitizes the id and the tenant in the same way as when the task was stored, so that they match.
pub fn task_key(id: &str, parameters: &Parameters) -> Result<TaskKey, AdminError> {
    let tenant = parameters.get("tenant").and_then(|tenant| text::name(tenant.as_bytes(), usize::MAX));
    Ok(TaskKey { tenant, id: text::task_id(id.as_bytes()).ok_or_else(AdminError::no_such_task)? })
}

/// By default a list covers the whole ledger, whereas a report covers 24 hours.
fn listing(config: &Config, parameters: &Parameters) -> Result<Listing, AdminError> {
    parameters.allow(&["since", "until", "where", "tz", "limit", "cursor"])?;
    let selection = parameters.pairs().filter(|(name, _)| !["limit", "cursor"].contains(name));
    let pairs = [("since", "1970-01-01T00:00Z")].into_iter().chain(selection);
    let Query { window, filter, .. } =
        Query::from_pairs(pairs, config, Timestamp::now()).map_err(AdminError::bad_parameter)?;
    let limit = match parameters.get("limit") {
        None => DEFAULT_LIMIT,
        Some(text) => parse_limit(text)?,
    };
    Listing::new(window, filter, limit, parameters)
}

fn parse_limit(text: &str) -> Result<usize, AdminError> {
    match text.parse() {
        Ok(limit @ 1..=MAX_LIMIT) => Ok(limit),
        _ => Err(AdminError::bad_parameter(format!("limit: {text:?} is not a number from 1 to {MAX_LIMIT}"))),
    }
}

impl JsonBody {
    fn of(value: &impl Serialize) -> anyhow::Result<Self> {
        Ok(Self(serde_json::to_vec(value)?.into()))
    }
}

impl IntoResponse for JsonBody {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

//! Why a request to the admin listener got no answer.

use std::fmt::Display;

use axum::{
    Json,
    http::{
        HeaderValue, StatusCode,
        header::{RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use serde_json::json;
use tokio::task::JoinError;

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub status: StatusCode,
    /// For programs; part of the public interface.
    pub code: &'static str,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: format!("{message:#}") }
    }

    pub fn bad_parameter(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_parameter", message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn no_such_request() -> Self {
        Self::not_found("the ledger has no such request; a record can be read within a second of its request's end")
    }

    pub fn no_such_task() -> Self {
        Self::not_found("the ledger has no such task; where there are tenants, name the task's with ?tenant=NAME")
    }

    pub fn ledger_unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ledger_unavailable", message)
    }
}

impl From<JoinError> for Failure {
    fn from(_: JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "the answer could not be worked out; see the log")
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = Json(json!({"error": {"code": self.code, "message": self.message}}));
        let mut response = (self.status, body).into_response();
        let headers = response.headers_mut();
        if self.status == StatusCode::UNAUTHORIZED {
            // Basic makes a browser ask for the token. Unlike a cookie, it is not sent to the host's other ports.
            headers.append(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="streamgauge", charset="UTF-8""#));
            headers.append(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer realm="streamgauge""#));
        } else if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("2"));
        }
        response
    }
}

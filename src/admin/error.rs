//! The admin listener's error responses.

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

/// An error for the client. The API sends it as JSON, and the dashboard shows it as a page. A response that is made
/// from one has it among its extensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdminError {
    pub status: StatusCode,
    /// The machine-readable code, which is part of the public interface.
    pub code: &'static str,
    pub message: String,
}

impl AdminError {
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
        Self::not_found(
            "the ledger has no such request; a record can take up to a second to appear after its request ends",
        )
    }

    pub fn no_such_task() -> Self {
        Self::not_found("the ledger has no such task; if it belongs to a tenant, add ?tenant=NAME")
    }

    pub fn ledger_unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ledger_unavailable", message)
    }
}

impl From<JoinError> for AdminError {
    fn from(_: JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "an internal error occurred; see the log")
    }
}

impl IntoResponse for AdminError {
    fn into_response(self) -> Response {
        let body = Json(json!({"error": {"code": self.code, "message": self.message}}));
        let mut response = (self.status, body).into_response();
        let headers = response.headers_mut();
        if self.status == StatusCode::UNAUTHORIZED {
            // Basic makes a browser prompt for the token. Unlike a cookie, it is not sent to the host's other ports.
            headers.append(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="streamgauge", charset="UTF-8""#));
            headers.append(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer realm="streamgauge""#));
        } else if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("2"));
        }
        response.extensions_mut().insert(self);
        response
    }
}

//! The answers that the proxy gives by itself when it cannot pass a request on.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};

use crate::{
    proxy::downstream::ClientGone,
    record::{ErrorCause, Outcome},
    wire::{
        ReportedError,
        dialect::{Dialect, ErrorReply, INSUFFICIENT_QUOTA},
    },
};

/// Why a request gets no answer from a backend.
pub enum Abort {
    Refused(Refusal),
    ClientGone,
}

impl From<Refusal> for Abort {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<ClientGone> for Abort {
    fn from(_: ClientGone) -> Self {
        Self::ClientGone
    }
}

/// An error of the proxy's own. It is sent in the shape of the API that was called.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub outcome: Outcome,
    pub cause: ErrorCause,
    pub code: &'static str,
    pub message: String,
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let outcome = match status {
            StatusCode::BAD_GATEWAY => Outcome::Unreachable,
            StatusCode::SERVICE_UNAVAILABLE => Outcome::Overloaded,
            StatusCode::GATEWAY_TIMEOUT => Outcome::Timeout,
            _ => Outcome::Refused,
        };
        let cause = match code {
            INSUFFICIENT_QUOTA => ErrorCause::Quota,
            "model_not_found" => ErrorCause::ModelNotFound,
            "origin_not_allowed" => ErrorCause::Other,
            _ => ErrorCause::of_status(status.as_u16()),
        };
        Self { status, outcome, cause, code, message: message.into(), headers: Vec::new() }
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn overloaded(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message)
    }

    pub fn unreachable(cause: ErrorCause, message: impl Into<String>) -> Self {
        Self { cause, ..Self::new(StatusCode::BAD_GATEWAY, "backend_unreachable", message) }
    }

    pub fn out_of_descriptors() -> Self {
        Self::overloaded("the proxy is at its limit of open files (ulimit -n)")
    }

    pub fn head_too_large(limit: usize) -> Self {
        let message = format!(
            "the request's head is over the limit of {} (limits.max_head), or has over {MAX_HEADERS} fields",
            size(limit)
        );
        Self::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "head_too_large", message)
    }

    /// It has no code, since a record's `error_code` is always a backend's.
    pub fn error(&self) -> ReportedError {
        ReportedError { cause: self.cause, code: None, text: Some(self.message.clone()) }
    }

    pub fn response(&self, dialect: &Dialect) -> Response<Bytes> {
        let message = format!("streamgauge: {}", self.message);
        let ErrorReply { body, header } = (dialect.error)(self.status.as_u16(), self.code, &message);
        let mut response = json(self.status, body.to_string().into());
        if let Some((name, value)) = header {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        let hint = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "POST")),
            StatusCode::UPGRADE_REQUIRED => Some((header::UPGRADE, "HTTP/1.1")),
            _ => None,
        };
        response.headers_mut().extend(hint.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.headers_mut().extend(self.headers.iter().cloned());
        response
    }
}

/// This is hyper's own limit, up to which it parses a head without allocating.
const MAX_HEADERS: usize = 100;

pub fn json(status: StatusCode, body: Bytes) -> Response<Bytes> {
    let length = body.len();
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    response
}

/// A size as it would be written in the configuration, and in bytes.
pub fn size(bytes: usize) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(unit, _)| bytes.is_multiple_of(*unit)) {
        Some((unit, name)) => format!("{} {name} ({bytes} bytes)", bytes / unit),
        None => format!("{bytes} bytes"),
    }
}

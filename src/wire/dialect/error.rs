//! The shapes of errors, which several APIs share.

use serde_json::{Value, json};

/// The code of an error for a budget that is spent.
pub const INSUFFICIENT_QUOTA: &str = "insufficient_quota";
/// The same for Codex, which knows it by this name.
pub const USAGE_LIMIT_REACHED: &str = "usage_limit_reached";

/// What tells a client which error it got, beside the status.
#[derive(Debug)]
pub struct ErrorReply {
    pub body: Value,
    pub header: Option<(&'static str, &'static str)>,
}

impl From<Value> for ErrorReply {
    fn from(body: Value) -> Self {
        Self { body, header: None }
    }
}

pub fn openai(status: u16, code: &str, message: &str) -> ErrorReply {
    let kind = match code {
        INSUFFICIENT_QUOTA | USAGE_LIMIT_REACHED => code,
        _ if status >= 500 => "server_error",
        _ => client_error_type(status),
    };
    json!({"error": {"message": message, "type": kind, "param": null, "code": code}}).into()
}

pub fn anthropic(status: u16, code: &str, message: &str) -> ErrorReply {
    let kind = match status {
        404 => "not_found_error",
        413 => "request_too_large",
        503 | 529 => "overloaded_error",
        504 => "timeout_error",
        500.. => "api_error",
        _ => client_error_type(status),
    };
    json!({"type": "error", "error": {"type": kind, "message": message, "code": code}}).into()
}

fn client_error_type(status: u16) -> &'static str {
    match status {
        401 => "authentication_error",
        403 => "permission_error",
        429 => "rate_limit_error",
        _ => "invalid_request_error",
    }
}

#[cfg(test)]
mod tests {
    use crate::{record::Api, wire::dialect};

    #[test]
    fn an_error_has_the_shape_of_the_api_that_was_called() {
        let body = |api, status, code, message| (dialect::of(api).error)(status, code, message).body.to_string();
        assert_eq!(
            body(Api::Messages, 404, "model_not_found", "no \"m\""),
            r#"{"type":"error","error":{"type":"not_found_error","message":"no \"m\"","code":"model_not_found"}}"#
        );
        for api in [Api::Other, Api::Chat, Api::Responses] {
            assert_eq!(
                body(api, 502, "unreachable", "down"),
                r#"{"error":{"message":"down","type":"server_error","param":null,"code":"unreachable"}}"#
            );
        }
    }
}

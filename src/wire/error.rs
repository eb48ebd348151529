//! The proxy's own errors, in the shape that makes each SDK raise its usual exception.

use bytes::Bytes;
use serde_json::json;

use crate::record::Api;

/// OpenAI's shape, unless the Messages API was called.
pub fn error_body(api: Option<Api>, status: u16, code: &str, message: &str) -> Bytes {
    let is_anthropic = api == Some(Api::Messages);
    let kind = match (status, is_anthropic) {
        (401, _) => "authentication_error",
        (403, _) => "permission_error",
        (429, _) => "rate_limit_error",
        (404, true) => "not_found_error",
        (413, true) => "request_too_large",
        (503 | 529, true) => "overloaded_error",
        (504, true) => "timeout_error",
        (500.., true) => "api_error",
        (500.., false) => "server_error",
        _ => "invalid_request_error",
    };
    let body = if is_anthropic {
        json!({"type": "error", "error": {"type": kind, "message": message, "code": code}})
    } else {
        json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
    };
    body.to_string().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_has_the_shape_of_the_api_that_was_called() {
        assert_eq!(
            error_body(Some(Api::Messages), 404, "model_not_found", "no \"m\""),
            r#"{"type":"error","error":{"type":"not_found_error","message":"no \"m\"","code":"model_not_found"}}"#
        );
        for api in [None, Some(Api::Chat), Some(Api::Responses)] {
            assert_eq!(
                error_body(api, 502, "unreachable", "down"),
                r#"{"error":{"message":"down","type":"server_error","param":null,"code":"unreachable"}}"#
            );
        }
    }
}

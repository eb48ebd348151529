use serde_json::{Value, json};

use super::*;

fn read(status: u16, error: Value) -> ReportedError {
    ReportedError::of_response(status, None, json!({"error": error}).to_string().as_bytes())
}

#[test]
fn the_errors_of_providers_and_engines_get_their_cause_and_code() {
    let bad_gemini_key = json!({"code": 400, "status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]});
    for (status, error, cause, code) in [
        (500, json!({"message": "CUDA out of memory.", "type": "internal_error"}), OutOfMemory, Some("internal_error")),
        (500, json!("model requires more system memory (19 GiB) than is available"), OutOfMemory, None),
        (429, json!({"type": "insufficient_quota", "code": null}), Quota, Some("insufficient_quota")),
        (400, json!({"message": "Your credit balance is too low"}), Quota, None),
        (429, json!({"type": "tokens", "code": "rate_limit_exceeded"}), RateLimit, Some("rate_limit_exceeded")),
        (429, json!({"code": "429"}), RateLimit, None),
        (429, json!({"message": "The engine is currently overloaded"}), Overloaded, None),
        (401, json!({"type": "invalid_request_error", "code": "invalid_api_key"}), Auth, Some("invalid_api_key")),
        (400, bad_gemini_key, Auth, Some("API_KEY_INVALID")),
        (
            400,
            json!({"code": 400, "type": "exceed_context_size_error"}),
            ContextLength,
            Some("exceed_context_size_error"),
        ),
        (400, json!({"message": "This model's maximum context length is 4096 tokens."}), ContextLength, None),
        (400, json!({"message": "prompt is too long: 210000 tokens > 200000 maximum"}), ContextLength, None),
        (404, json!({"type": "not_found_error", "message": "model: claude-0"}), ModelNotFound, Some("not_found_error")),
        (404, json!("model 'smol' not found"), ModelNotFound, None),
        (529, json!({"type": "overloaded_error"}), Overloaded, Some("overloaded_error")),
        (504, json!(null), Timeout, None),
    ] {
        let found = read(status, error.clone());
        assert_eq!((found.cause, found.code.as_deref()), (cause, code), "{status} {error}");
    }
}

#[test]
fn an_error_that_only_resembles_a_cause_has_none() {
    for (status, message) in [
        (400, "Invalid role: 'CUDA out of memory'"),
        (422, "Unknown field `overloaded`"),
        (403, "Your input was flagged"),
        (404, "Not Found"),
        (503, "Loading model"),
        (500, "Internal server error"),
    ] {
        assert_eq!(read(status, json!({"message": message})).cause, Other, "{message}");
    }
}

#[test]
fn a_code_that_is_prose_or_a_key_is_dropped() {
    let code = |code: &str| read(400, json!({"code": code, "type": "bad_request"})).code.unwrap();
    assert_eq!([code("cannot read: my diary"), code("sk-abc123")], ["bad_request"; 2]);
}

#[test]
fn a_body_that_is_not_json_gives_its_text_or_its_title() {
    let text = |body: &[u8]| ReportedError::of_response(502, None, body).text;
    assert_eq!(text(b"upstream gone\n").as_deref(), Some("upstream gone"));
    assert_eq!(text(b"<html><title>502 Bad Gateway</title><body>...").as_deref(), Some("502 Bad Gateway"));
    assert_eq!([text(b"\x1f\x8b\x08"), text(b"{\"error\": {\"mess"), text(b"")], [None, None, None]);
}

#[test]
fn an_answer_is_never_taken_for_the_message_of_an_error() {
    for event in [
        json!({"choices": [{"delta": {"content": "out of memory"}, "finish_reason": "abort"}]}),
        json!({"message": {"content": "out of memory"}, "response": "out of memory", "done_reason": "error"}),
        json!({"type": "message_delta", "delta": {"stop_reason": "error"}}),
    ] {
        assert_eq!(ReportedError::in_success(event.to_string().as_bytes()), None, "{event}");
    }
}

#[test]
fn the_message_is_kept_only_if_it_is_asked_for() {
    let error = read(401, json!({"message": "Bad key hunter2"}));
    assert_eq!(error.detail(None).message, None);
    assert_eq!(error.detail(Some(&["hunter2".into()])).message.as_deref(), Some("Bad key [removed]"));
}

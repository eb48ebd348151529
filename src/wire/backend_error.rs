//! What a backend's HTTP error says, where that changes what the proxy does next.
//!
//! Providers disagree about statuses: an exhausted account is a 429 at OpenAI and a 400 at Anthropic. So the body has to
//! be read. Only the error's own code and the start of its message are trusted, since the rest may quote the prompt.

use memchr::memmem;

use super::json::Json;

/// Codes and types of errors that say that the key is bad.
const KEY_CODES: [&str; 4] = ["invalid_api_key", "api_key_invalid", "authentication_error", "account_deactivated"];

/// Those that say that the account has nothing left.
const QUOTA_CODES: [&str; 8] = [
    "billing_error",
    "billing_not_active",
    "billing_hard_limit_reached",
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "exceeded_current_quota_error",
];

/// How messages that say the same begin, at providers that give no code for it.
const KEY_MESSAGES: [&str; 6] = [
    "incorrect api key",
    "invalid api key",
    "api key not valid",
    "api key expired",
    "the security token included in the request is",
    "authentication failed: please make sure your api key",
];

const QUOTA_MESSAGES: [&str; 5] = [
    "your credit balance is too low",
    "you have reached your specified",
    "key limit exceeded",
    "insufficient credits",
    "insufficient balance",
];

/// The parts of an error's body, in lower case.
pub(super) struct ErrorBody {
    pub codes: Vec<String>,
    pub message: String,
}

impl ErrorBody {
    fn read(body: &[u8]) -> Self {
        let whole = Json::parse(body).unwrap_or_default();
        // Gemini wraps its errors in an array.
        let whole = whole.elements().next().unwrap_or(whole);
        let nested = whole.get("error");
        let error = if nested.is_object() { nested } else { whole };
        let [message, aws_message] = error.pick(["message", "Message"]);
        // xAI's `error` is the message itself.
        Self::new(codes_in(error), &message.or(aws_message).or(nested).label().unwrap_or_default())
    }

    pub fn new(codes: impl Iterator<Item = String>, message: &str) -> Self {
        Self { codes: codes.map(|code| code.to_ascii_lowercase()).collect(), message: message.to_ascii_lowercase() }
    }

    pub fn says_key_is_bad(&self) -> bool {
        self.codes.iter().any(|code| KEY_CODES.contains(&code.as_str()))
            || KEY_MESSAGES.iter().any(|start| self.message.starts_with(start))
    }

    pub fn says_quota_is_spent(&self) -> bool {
        self.codes.iter().any(|code| QUOTA_CODES.contains(&code.as_str()) || code.ends_with("_spend_limit_exceeded"))
            || QUOTA_MESSAGES.iter().any(|start| self.message.starts_with(start))
    }
}

/// Returns the names that an error's object gives its kind, the most specific first.
pub(super) fn codes_in(error: Json<'_>) -> impl Iterator<Item = String> {
    let [code, kind, status, tgi_kind, details] = error.pick(["code", "type", "status", "error_type", "details"]);
    let reasons = details.elements().map(|detail| detail.get("reason"));
    let codes = [code, details.get("error_code")].into_iter().chain(reasons).chain([kind, status, tgi_kind]);
    codes.filter_map(Json::label)
}

/// True if every request with this key would fail alike: the key is bad, or its account is exhausted. A refusal of one
/// request, such as moderation or a model that the key may not use, is not that.
pub fn is_account_failure(status: u16, body: &[u8]) -> bool {
    match status {
        // OpenAI's restricted keys get a 401 on the routes that they may not use, such as the list of models.
        401 => !ErrorBody::read(body).message.contains("missing scopes"),
        // OpenRouter refuses a request whose `max_tokens` the remaining credit could not pay for.
        402 => !ErrorBody::read(body).message.contains("fewer max_tokens"),
        400 | 403 | 429 => {
            let error = ErrorBody::read(body);
            error.says_key_is_bad() || error.says_quota_is_spent()
        }
        _ => false,
    }
}

/// True if the backend does not have the stored response, conversation, item or file that the request refers to.
pub fn is_unknown_stored_item(status: u16, body: &[u8]) -> bool {
    const NOUNS: [&str; 4] = ["response", "conversation", "item", "file"];
    const UNKNOWN: [&str; 7] =
        ["not found", "not_found", "no such", "not exist", "not find", "unknown previous", "invalid previous"];
    if !matches!(status, 400 | 404 | 422) {
        return false;
    }
    let error = ErrorBody::read(body);
    let is_about_state = |text: &str| NOUNS.iter().any(|noun| text.contains(noun));
    let says_unknown = |text: &str| UNKNOWN.iter().any(|words| text.contains(words));
    error.codes.iter().chain([&error.message]).any(|text| is_about_state(text) && says_unknown(text))
}

/// True if the backend rejects the option with which the proxy asks for usage.
pub fn rejects_usage_option(status: u16, body: &[u8]) -> bool {
    let names = |field: &str| memmem::find(body, field.as_bytes()).is_some();
    matches!(status, 400 | 422) && (names("stream_options") || names("include_usage"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn error(fields: Value) -> Vec<u8> {
        json!({"error": fields}).to_string().into_bytes()
    }

    #[test]
    fn a_bad_key_or_an_exhausted_account_is_known_under_any_status() {
        let gemini = json!([{"error": {"code": 400, "details": [{"reason": "API_KEY_INVALID"}]}}]);
        for (status, body) in [
            (401, b"<html>".to_vec()),
            (402, error(json!({"message": "Add credit"}))),
            (429, error(json!({"type": "insufficient_quota"}))),
            (429, error(json!({"code": "project_spend_limit_exceeded"}))),
            (429, error(json!({"details": {"error_code": "enforced_spend_limit_reached"}}))),
            (400, error(json!({"message": "Your credit balance is too low to access the API."}))),
            (400, error(json!("Incorrect API key provided: xa***"))),
            (400, gemini.to_string().into_bytes()),
            (403, error(json!({"message": "Key limit exceeded"}))),
            (403, br#"{"Message": "Authentication failed: Please make sure your API Key is valid."}"#.to_vec()),
        ] {
            assert!(is_account_failure(status, &body), "{status} {}", String::from_utf8_lossy(&body));
        }
    }

    #[test]
    fn a_refusal_of_one_request_is_no_account_failure_whatever_its_prompt_says() {
        for (status, body) in [
            (403, error(json!({"message": "Flagged", "metadata": {"flagged_input": "invalid_api_key"}}))),
            (403, error(json!({"type": "permission_error"}))),
            (401, error(json!({"message": "You have insufficient permissions. Missing scopes: api.model.read"}))),
            (402, error(json!({"message": "This request requires more credits, or fewer max_tokens."}))),
            (400, error(json!({"message": "Invalid role: 'your credit balance is too low'"}))),
            (429, error(json!({"code": "rate_limit_exceeded"}))),
            (500, error(json!({"code": "insufficient_quota"}))),
        ] {
            assert!(!is_account_failure(status, &body), "{status} {}", String::from_utf8_lossy(&body));
        }
    }

    #[test]
    fn an_unknown_stored_item_is_told_from_other_errors() {
        let says = |status, fields| is_unknown_stored_item(status, &error(fields));
        assert!(says(400, json!({"code": "previous_response_not_found"})));
        assert!(says(404, json!({"message": "Response with id 'resp_1' not found.", "code": 404})));
        assert!(says(404, json!({"message": "Item with id 'rs_1' not found."})));
        assert!(says(422, json!({"message": "Invalid previous_response_id"})));
        assert!(says(400, json!({"message": "File file-1 does not exist"})));
        assert!(!says(404, json!({"message": "The model `m` was not found", "code": "model_not_found"})));
        assert!(!says(400, json!({"message": "Invalid response_format"})));
    }
}

//! Reads the cause, the code and the message of an error that a backend reports, in a body or in an event.

#[cfg(test)]
mod tests;

use super::{
    backend_error::{ErrorBody, codes_in},
    json::{Json, MAX_LABEL, Text},
};
use crate::record::{
    ErrorCause::{self, *},
    ErrorDetail, redact,
};

/// More of a message than a record keeps is read, so that a key is still whole when it is looked for.
const MAX_TEXT_BYTES: usize = 4096;

/// Codes and types that name a cause, in lower case.
const CODES: [(ErrorCause, &[&str]); 7] = [
    (ContextLength, &["context_length_exceeded", "exceed_context_size_error"]),
    (OutOfMemory, &["out_of_memory", "outofmemoryerror"]),
    (ModelNotFound, &["model_not_found", "deploymentnotfound"]),
    (Overloaded, &["overloaded", "overloaded_error", "server_is_overloaded", "serviceunavailableexception"]),
    (RateLimit, &["rate_limit_exceeded", "rate_limit_error", "resource_exhausted", "throttlingexception"]),
    (Timeout, &["timeout_error", "deadline_exceeded", "modeltimeoutexception"]),
    (Auth, &["permission_error", "permission_denied", "unauthenticated", "accessdeniedexception"]),
];

/// What the messages of providers and engines that give no such code say.
const TOO_LONG: [&str; 11] = [
    "maximum context length",
    "model's context length",
    "maximum prompt length",
    "maximum model length",
    "prompt is too long",
    "input is too long",
    "exceed context limit",
    "exceeds the context window",
    "exceeds the available context size",
    "exceeds the maximum number of tokens allowed",
    "`inputs` tokens + `max_new_tokens` must be",
];
const NO_MEMORY: [&str; 3] = ["out of memory", "outofmemory", "requires more system memory"];
const NO_ROOM: [&str; 2] = ["overloaded", "over capacity"];
const NO_MODEL: [&str; 4] = ["not found", "does not exist", "not a valid model", "model identifier is invalid"];

/// An error in the backend's own words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReportedError {
    pub cause: ErrorCause,
    pub code: Option<String>,
    /// It may quote the prompt or a key, so it must never be stored or logged as it is.
    pub text: Option<String>,
}

impl From<ErrorCause> for ReportedError {
    fn from(cause: ErrorCause) -> Self {
        Self { cause, ..Self::default() }
    }
}

impl ReportedError {
    /// Reads an HTTP error. `kind` is the name that AWS gives it in a header.
    pub(super) fn of_response(status: u16, kind: Option<&str>, body: &[u8]) -> Self {
        match Json::parse(body) {
            Ok(whole) => {
                let whole = whole.elements().next().unwrap_or(whole);
                Self::new(Some(status), kind, find_error(whole).unwrap_or(whole), None)
            }
            Err(_) => Self::new(Some(status), kind, Json::default(), plain_text(body)),
        }
    }

    /// Reads an event or a body that failed a 200 response. It is `None` if that holds no error, as where only a finish
    /// reason says so.
    pub(super) fn in_success(data: &[u8]) -> Option<Self> {
        let whole = Json::parse(data).ok()?;
        let error = find_error(whole.elements().next().unwrap_or(whole))?;
        Some(Self::new(None, None, error, None))
    }

    /// Reads an event that its framing marks as an error, and that need not be JSON.
    pub(super) fn of_error_event(data: &[u8]) -> Self {
        Self::in_success(data).unwrap_or_else(|| Self::new(None, None, Json::default(), plain_text(data)))
    }

    /// Adds the name that AWS's event stream gives an error outside its JSON.
    pub(super) fn named(self, kind: &str) -> Self {
        let named = Self::new(None, Some(kind), Json::default(), self.text);
        Self { code: named.code.or(self.code), ..named }
    }

    fn new(status: Option<u16>, kind: Option<&str>, error: Json, plain: Option<String>) -> Self {
        let mut codes: Vec<_> = kind.map(str::to_owned).into_iter().chain(codes_in(error)).collect();
        // This is the type of an event, and says nothing of the error.
        codes.retain(|code| code != "error");
        let text = plain.or_else(|| message_in(error));
        let opening = text.as_deref().map_or("", |text| &text[..text.floor_char_boundary(MAX_LABEL)]);
        let body = ErrorBody::new(codes.iter().cloned(), opening);
        // An error inside a 200 often has the status that it would otherwise have had as its code.
        let status = status.or_else(|| error.get("code").whole()?.try_into().ok());
        let cause = cause_in_codes(&body).or_else(|| cause_in_message(&body.message, status));
        Self {
            cause: cause.or(status.map(ErrorCause::of_status)).unwrap_or(Other),
            code: codes.into_iter().find(|code| redact::is_identifier(code)),
            text,
        }
    }

    /// Returns what a record may hold. It has the message only if the `secrets` to remove from it are given.
    pub fn detail(&self, secrets: Option<&[String]>) -> ErrorDetail {
        let message = self.text.as_deref().zip(secrets).and_then(|(text, secrets)| redact::message(text, secrets));
        ErrorDetail { cause: self.cause, code: self.code.clone(), message }
    }
}

/// Returns the object that describes the error, wherever the API puts it.
fn find_error(whole: Json<'_>) -> Option<Json<'_>> {
    let [response, groq, choices] = whole.pick(["response", "x_groq", "choices"]);
    let holders = [whole, response, groq].into_iter().chain(choices.elements());
    for holder in holders {
        let error = holder.get("error");
        if error.is_object() {
            return Some(error);
        }
        if !error.text().is_empty() {
            return Some(holder);
        }
    }
    message_in(whole).map(|_| whole)
}

fn message_in(error: Json) -> Option<String> {
    let texts = error.pick(["message", "Message", "error", "detail"]).map(Json::text);
    let Text(raw) = texts.into_iter().find(|text| !text.is_empty())?;
    Some(String::from_utf8_lossy(&Text(&raw[..raw.len().min(MAX_TEXT_BYTES)]).decode()).into_owned())
}

/// Of a gateway's HTML page only the title is a message. JSON that is cut, and compressed bytes, are none.
fn plain_text(body: &[u8]) -> Option<String> {
    let text = str::from_utf8(body).ok()?.trim();
    let text = match text.as_bytes().first()? {
        b'<' => text.split_once("<title>")?.1.split_once("</title>")?.0,
        b'{' | b'[' => return None,
        _ => text,
    };
    Some(text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned())
}

fn cause_in_codes(body: &ErrorBody) -> Option<ErrorCause> {
    if body.says_quota_is_spent() {
        return Some(Quota);
    }
    if body.says_key_is_bad() {
        return Some(Auth);
    }
    let cause_of = |code: &String| CODES.iter().find(|(_, codes)| codes.contains(&code.as_str()));
    body.codes.iter().find_map(cause_of).map(|&(cause, _)| cause)
}

/// `Some(Other)` keeps the status from giving a wrong cause.
fn cause_in_message(message: &str, status: Option<u16>) -> Option<ErrorCause> {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    // The rejection of a request may quote it, so its words say nothing of the engine's state.
    let is_rejection = matches!(status, Some(400 | 403 | 404 | 413 | 422));
    match status {
        _ if says(&TOO_LONG) => Some(ContextLength),
        _ if !is_rejection && says(&NO_MEMORY) => Some(OutOfMemory),
        _ if !is_rejection && says(&NO_ROOM) => Some(Overloaded),
        _ if message.starts_with("you exceeded your current quota") => Some(Quota),
        Some(404) if says(&["model"]) => Some(ModelNotFound),
        Some(400) | None if says(&["model"]) && says(&NO_MODEL) => Some(ModelNotFound),
        Some(403) if says(&["flagged", "moderation"]) => Some(Other),
        Some(503) if message.starts_with("loading model") => Some(Other),
        _ => None,
    }
}

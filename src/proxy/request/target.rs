//! What a request's method and path ask for.

use std::borrow::Cow;

use http::{HeaderMap, Method, StatusCode};
use percent_encoding::{percent_decode, percent_decode_str};

use crate::{
    proxy::{headers::ANTHROPIC_VERSION, local::refusal::Refusal},
    record::{Api, Family, text},
    wire::{dialect, request::id_from_path},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Target {
    Backend(BackendCall),
    ModelList,
    Verdict(String),
    Timings(String),
}

/// What the path tells about a request that goes on to a backend.
#[derive(Debug, PartialEq, Eq)]
pub struct BackendCall {
    pub charge: Charge,
    /// The API by whose rules the body is read.
    pub body_api: Api,
    /// `None` for a path that several families share, or that is not known.
    pub family: Option<Family>,
    pub routed_by: RoutedBy,
    pub model_in_path: Option<String>,
    pub stored_id_in_path: Option<String>,
}

/// How much routing depends on a call's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoutedBy {
    /// The body is expected to name a model.
    Model,
    /// The body rarely names a model, so the call goes on even if that cannot be read.
    ModelIfAny,
    /// The body is a file, and is not inflated.
    Path,
}

/// Whether a call may cost money, and so is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    Paid,
    /// The path is not known, so the call is taken to be paid for if its body names a model.
    IfItNamesAModel,
    Free,
}

impl Target {
    pub fn of(method: &Method, path: &str) -> Result<Self, Refusal> {
        if let Some(rest) = path.strip_prefix("/v1/") {
            return Self::of_backend_path(method, rest);
        }
        let id_between = |start: &str, end: &str| {
            let id: Cow<'_, [u8]> = percent_decode_str(path.strip_prefix(start)?.strip_suffix(end)?).into();
            text::task_id(&id)
        };
        let verdict = id_between("/streamgauge/v1/tasks/", "/verdict").map(Self::Verdict);
        match verdict.or_else(|| id_between("/streamgauge/v1/requests/", "/timings").map(Self::Timings)) {
            Some(target) if method == Method::POST => Ok(target),
            Some(_) => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this route takes POST")),
            None => {
                let message = "no such route; API paths begin with /v1/, and the dashboard is on the admin listener";
                Err(Refusal::new(StatusCode::NOT_FOUND, "not_found", message))
            }
        }
    }

    /// Judges the path as any backend might read it, so that no spelling escapes the base path or the measuring.
    fn of_backend_path(method: &Method, rest: &str) -> Result<Self, Refusal> {
        if method == Method::POST
            && let Some(api) = dialect::api_at(rest)
        {
            return Ok(Self::Backend(BackendCall::measured(api)));
        }
        // The answer to TRACE would show the backend's key.
        if matches!(*method, Method::TRACE | Method::CONNECT) {
            let message = "TRACE and CONNECT are not passed on";
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message));
        }
        let once: Vec<u8> = percent_decode_str(rest).collect();
        let twice = percent_decode(&once).decode_utf8_lossy();
        let segments =
            twice.split(['/', '\\']).map(|segment| segment.split([';', '\0', '?', '#']).next().unwrap_or(""));
        let segments: Vec<_> = segments.map(str::trim).filter(|segment| !matches!(*segment, "" | ".")).collect();
        if segments.contains(&"..") {
            return Err(Refusal::bad_request("the path may not contain `..`"));
        }
        Ok(match dialect::api_at(&segments.join("/").to_ascii_lowercase()) {
            Some(api) if method == Method::POST => Self::Backend(BackendCall::measured(api)),
            _ if method == Method::GET && segments == ["models"] => Self::ModelList,
            _ => Self::Backend(BackendCall::unmeasured(method, &segments)),
        })
    }

    /// The API of its record, if the path alone says that there will be one.
    pub fn recorded_api(&self) -> Option<Api> {
        match self {
            Self::Backend(call) => call.recorded_api(),
            _ => None,
        }
    }
}

impl BackendCall {
    fn measured(api: Api) -> Self {
        let family = Some(dialect::of(api).family);
        Self {
            charge: Charge::Paid,
            body_api: api,
            family,
            routed_by: RoutedBy::Model,
            model_in_path: None,
            stored_id_in_path: None,
        }
    }

    pub fn unmeasured(method: &Method, segments: &[&str]) -> Self {
        let charge = if method == Method::POST { charge_of_post(segments) } else { Charge::Free };
        let mut call = Self {
            charge,
            body_api: Api::Other,
            family: family_of(segments),
            routed_by: routed_by(charge, segments),
            model_in_path: None,
            stored_id_in_path: None,
        };
        match segments {
            ["models", name @ ..] if !name.is_empty() => call.model_in_path = Some(name.join("/")),
            // Its body is that of a request for a response, and may continue a stored one.
            ["responses", "input_tokens"] => call.body_api = Api::Responses,
            ["responses" | "videos", id, ..] => call.stored_id_in_path = Some(id_from_path(id)),
            _ => {}
        }
        call
    }

    pub fn recorded_api(&self) -> Option<Api> {
        if self.charge == Charge::Paid { Some(self.body_api) } else { None }
    }

    /// The API, if it is one that has a reader of its own.
    pub fn measured_api(&self) -> Option<Api> {
        self.recorded_api().filter(|&api| api != Api::Other)
    }

    /// Where the path does not decide, the header that Anthropic's clients always send does.
    pub fn family(&self, headers: &HeaderMap) -> Family {
        let by_header = || if headers.contains_key(ANTHROPIC_VERSION) { Family::Anthropic } else { Family::OpenAi };
        self.family.unwrap_or_else(by_header)
    }
}

fn charge_of_post(segments: &[&str]) -> Charge {
    match segments {
        [.., "count_tokens" | "input_tokens" | "tokenize" | "detokenize" | "cancel"]
        | ["moderations" | "models" | "files" | "uploads" | "vector_stores" | "assistants" | "conversations", ..]
        | ["realtime", "sessions" | "transcription_sessions" | "client_secrets"] => Charge::Free,
        // These have a default model, so they cost money even if they name none.
        ["images", _] | ["audio", "speech" | "transcriptions" | "translations"] | ["videos", ..] | ["rerank"] => {
            Charge::Paid
        }
        _ => Charge::IfItNamesAModel,
    }
}

fn routed_by(charge: Charge, segments: &[&str]) -> RoutedBy {
    match segments {
        ["files" | "uploads", ..] => RoutedBy::Path,
        [.., "count_tokens" | "input_tokens" | "tokenize" | "detokenize"] | ["moderations"] => RoutedBy::Model,
        _ if charge == Charge::Free => RoutedBy::ModelIfAny,
        _ => RoutedBy::Model,
    }
}

fn family_of(segments: &[&str]) -> Option<Family> {
    match *segments.first()? {
        "messages" | "complete" => Some(Family::Anthropic),
        "chat" | "completions" | "responses" | "conversations" | "embeddings" | "batches" | "uploads" | "images"
        | "audio" | "videos" | "moderations" | "vector_stores" | "assistants" | "threads" | "fine_tuning" => {
            Some(Family::OpenAi)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(path: &str) -> Result<Target, u16> {
        Target::of(&Method::POST, path).map_err(|refusal| refusal.status.as_u16())
    }

    fn call(method: Method, path: &str) -> BackendCall {
        let Ok(Target::Backend(call)) = Target::of(&method, path) else { panic!("{path}") };
        call
    }

    #[test]
    fn a_call_is_recorded_if_it_may_cost_money() {
        let charge = |rest| call(Method::POST, &format!("/v1/{rest}")).charge;
        assert_eq!(["responses/compact", "images/edits", "audio/speech", "rerank"].map(charge), [Charge::Paid; 4]);
        assert_eq!(
            ["moderations", "files", "responses/input_tokens", "responses/r/cancel"].map(charge),
            [Charge::Free; 4]
        );
        assert_eq!(["ocr", "batches", "fine_tuning/jobs"].map(charge), [Charge::IfItNamesAModel; 3]);
    }

    #[test]
    fn the_path_decides_the_family_and_else_the_header_does() {
        let marked = [(ANTHROPIC_VERSION, "2023-06-01".parse().unwrap())].into_iter().collect();
        let families = |path| [&HeaderMap::new(), &marked].map(|headers| call(Method::GET, path).family(headers));
        assert_eq!(families("/v1/batches"), [Family::OpenAi; 2]);
        assert_eq!(families("/v1/messages/batches"), [Family::Anthropic; 2]);
        assert_eq!(families("/v1/files/f"), [Family::OpenAi, Family::Anthropic]);
    }

    #[test]
    fn no_spelling_climbs_out_of_the_base_path() {
        for rest in ["../admin", "a/../../b", "%2e%2E/x", "..%2fx", "%252e%252e/x", "..\\x", "..;a/x", "a/.."] {
            assert_eq!(post(&format!("/v1/{rest}")), Err(400), "{rest}");
        }
        assert_eq!(post("//host/v1/models"), Err(404));
        assert_eq!(call(Method::POST, "/v1/files/a..b").charge, Charge::Free);
    }

    #[test]
    fn no_spelling_escapes_the_measuring() {
        for rest in ["chat/completions", "chat/completions/", "/chat//completions", "./Chat/%63ompletions"] {
            assert_eq!(post(&format!("/v1/{rest}")), Ok(Target::Backend(BackendCall::measured(Api::Chat))), "{rest}");
        }
        assert_eq!(call(Method::POST, "/v1/messages/count_tokens").charge, Charge::Free);
        assert_eq!(call(Method::GET, "/v1/responses").charge, Charge::Free);
    }

    #[test]
    fn trace_and_connect_are_refused() {
        for method in [Method::TRACE, Method::CONNECT] {
            assert_eq!(Target::of(&method, "/v1/models").unwrap_err().status, 405);
        }
    }

    #[test]
    fn ids_in_paths_are_decoded() {
        assert_eq!(post("/streamgauge/v1/tasks/run%201%2Fa/b/verdict"), Ok(Target::Verdict("run 1/a/b".into())));
        assert_eq!(post("/streamgauge/v1/tasks//verdict"), Err(404));
        assert_eq!(call(Method::GET, "/v1/models/org%2Fm").model_in_path.as_deref(), Some("org/m"));
        assert_eq!(call(Method::GET, "/v1/responses/r%5F1/input_items").stored_id_in_path.as_deref(), Some("r_1"));
    }
}

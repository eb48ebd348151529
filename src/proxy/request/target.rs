//! What a request's method and path ask for.

use std::borrow::Cow;

use http::{HeaderMap, Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_decode_str, utf8_percent_encode};

use crate::{
    proxy::local::refusal::Refusal,
    record::{Api, CodedEnum, Family, text},
    wire::{
        dialect::{self, Dialect, Found, ModelInPath, Purpose, Spelling},
        request::id_from_path,
    },
};

#[derive(Debug)]
pub enum Target {
    Backend(BackendCall),
    ModelList(BackendCall),
    Verdict(String),
    Timings(String),
}

/// What the head tells about a request that goes on to a backend.
#[derive(Debug)]
pub struct BackendCall {
    pub charge: Charge,
    /// The rules by which the request and its answer are read.
    pub dialect: &'static Dialect,
    pub family: Family,
    pub routed_by: RoutedBy,
    pub path_asks_for_stream: bool,
    /// It goes before a model in the body, as it does at the provider.
    pub model_in_path: Option<String>,
    /// The path, if a fallback's model can be swapped into it.
    pub swappable_path: Option<ModelInPath>,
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
    pub fn of(method: &Method, path: &str, headers: &HeaderMap) -> Result<Self, Refusal> {
        if let Some(found) = dialect::find(method, path, Spelling::Exact) {
            return Ok(Self::of_route(found));
        }
        if let Some(rest) = path.strip_prefix("/v1/") {
            return Self::of_unlisted_path(method, rest, headers);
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
                let message = match dialect::family_near(path) {
                    Some(family) => {
                        format!("no such route; only the inference paths of the {family} API are passed on")
                    }
                    None => {
                        "no such route; API paths begin with /v1/, and the dashboard is on the admin listener".into()
                    }
                };
                Err(Refusal::new(StatusCode::NOT_FOUND, "not_found", message))
            }
        }
    }

    fn of_route(found: Found) -> Self {
        let Found { family, purpose, dialect, model, stored_id } = found;
        let (charge, routed_by) = match purpose {
            Purpose::Paid | Purpose::PaidStream => (Charge::Paid, RoutedBy::Model),
            Purpose::FreeForModel => (Charge::Free, RoutedBy::Model),
            Purpose::Free | Purpose::ModelList => (Charge::Free, RoutedBy::ModelIfAny),
        };
        let call = BackendCall {
            charge,
            dialect,
            family,
            routed_by: if model.is_some() { RoutedBy::ModelIfAny } else { routed_by },
            path_asks_for_stream: purpose == Purpose::PaidStream,
            model_in_path: model.as_ref().map(ModelInPath::name),
            swappable_path: model,
            stored_id_in_path: stored_id,
        };
        if purpose == Purpose::ModelList { Self::ModelList(call) } else { Self::Backend(call) }
    }

    /// Judges a path under `/v1/` as any backend might read it, so that no spelling escapes the base path or the
    /// measuring.
    fn of_unlisted_path(method: &Method, rest: &str, headers: &HeaderMap) -> Result<Self, Refusal> {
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
        let escaped: Vec<_> = segments.iter().map(|segment| escape(segment)).collect();
        if let Some(found) = dialect::find(method, &format!("/v1/{}", escaped.join("/")), Spelling::Loose) {
            return Ok(Self::of_route(found));
        }
        let call = BackendCall::unmeasured(method, &segments, headers);
        Ok(if method == Method::GET && segments == ["models"] { Self::ModelList(call) } else { Self::Backend(call) })
    }

    /// The dialect of its record, if the path alone says that there will be one.
    pub fn recorded_dialect(&self) -> Option<&'static Dialect> {
        match self {
            Self::Backend(call) if call.charge == Charge::Paid => Some(call.dialect),
            _ => None,
        }
    }

    /// The dialect whose shape the proxy's own errors take, even on a path that is refused.
    pub fn error_dialect(target: &Result<Self, Refusal>, path: &str) -> &'static Dialect {
        match target {
            Ok(Self::Backend(call) | Self::ModelList(call)) => call.dialect,
            _ => dialect::spec(dialect::family_near(path).unwrap_or_default()).other,
        }
    }
}

impl BackendCall {
    fn unmeasured(method: &Method, segments: &[&str], headers: &HeaderMap) -> Self {
        let charge = if method == Method::POST { charge_of_post(segments) } else { Charge::Free };
        let family = family_of(segments).unwrap_or_else(|| family_by_header(headers));
        let mut call = Self {
            charge,
            dialect: dialect::spec(family).other,
            family,
            routed_by: routed_by(charge, segments),
            path_asks_for_stream: false,
            model_in_path: None,
            swappable_path: None,
            stored_id_in_path: None,
        };
        match segments {
            ["models", name @ ..] if !name.is_empty() => {
                let name = name.join("/");
                let model = if charge == Charge::Paid { name.rsplit_once(':').unzip().0 } else { None };
                call.model_in_path = text::name(model.unwrap_or(&name).as_bytes(), text::MAX_ID_BYTES);
            }
            // Its body is that of a request for a response, and may continue a stored one.
            ["responses", "input_tokens"] => call.dialect = dialect::of(Api::Responses),
            ["responses" | "videos", id, ..] => call.stored_id_in_path = Some(id_from_path(id)),
            _ => {}
        }
        call
    }

    /// Settles the dialect, on a path where that depends on the body.
    pub fn settle_dialect(&mut self, body: &[u8]) {
        self.dialect = self.dialect.for_request(self.model_in_path.as_deref().unwrap_or_default(), body);
    }
}

/// Escapes all but what a pattern may have in its literal parts.
fn escape(segment: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b':');
    utf8_percent_encode(segment, ESCAPED).to_string()
}

/// Where the path does not decide, a header that a family's clients always send does.
fn family_by_header(headers: &HeaderMap) -> Family {
    let is_marked =
        |&family: &Family| dialect::spec(family).marker_header.is_some_and(|name| headers.contains_key(name));
    Family::ALL.iter().copied().find(is_marked).unwrap_or(Family::OpenAi)
}

fn charge_of_post(segments: &[&str]) -> Charge {
    match segments {
        // A custom method that has no route of its own, such as `:predictLongRunning`, is work for the model.
        ["models", .., last] if last.contains(':') => Charge::Paid,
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

    fn target(method: Method, path: &str) -> Result<Target, u16> {
        Target::of(&method, path, &HeaderMap::new()).map_err(|refusal| refusal.status.as_u16())
    }

    fn refusal_of_post(path: &str) -> Option<u16> {
        target(Method::POST, path).err()
    }

    fn call(method: Method, path: &str) -> BackendCall {
        let Ok(Target::Backend(call)) = target(method, path) else { panic!("{path}") };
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
        let marked = |name: &str| [(name.parse().unwrap(), "1".parse().unwrap())].into_iter().collect();
        let family = |path, headers: &HeaderMap| match Target::of(&Method::GET, path, headers) {
            Ok(Target::Backend(call) | Target::ModelList(call)) => call.family,
            other => panic!("{other:?}"),
        };
        let families = |path| [HeaderMap::new(), marked("anthropic-version")].map(|headers| family(path, &headers));
        assert_eq!(family("/v1/models", &marked("x-goog-api-client")), Family::Gemini);
        // Other servers have paths like Azure's and Gemini's, and want their key as a bearer token.
        for path in ["/v1/deployments/owner/name/predictions", "/v1/models/m:predict"] {
            assert_eq!(call(Method::POST, path).family, Family::OpenAi, "{path}");
        }
        assert_eq!(families("/v1/batches"), [Family::OpenAi; 2]);
        assert_eq!(families("/v1/messages/batches"), [Family::Anthropic; 2]);
        assert_eq!(families("/v1/files/f"), [Family::OpenAi, Family::Anthropic]);
    }

    #[test]
    fn no_spelling_climbs_out_of_the_base_path() {
        for rest in ["../admin", "a/../../b", "%2e%2E/x", "..%2fx", "%252e%252e/x", "..\\x", "..;a/x", "a/.."] {
            assert_eq!(refusal_of_post(&format!("/v1/{rest}")), Some(400), "{rest}");
        }
        assert_eq!(refusal_of_post("//host/v1/models"), Some(404));
        assert_eq!(call(Method::POST, "/v1/files/a..b").charge, Charge::Free);
    }

    #[test]
    fn no_spelling_escapes_the_measuring() {
        for rest in ["chat/completions", "chat/completions/", "/chat//completions", "./Chat/%63ompletions"] {
            let call = call(Method::POST, &format!("/v1/{rest}"));
            assert_eq!(
                (call.charge, call.dialect.api, call.family),
                (Charge::Paid, Api::Chat, Family::OpenAi),
                "{rest}"
            );
        }
        for (rest, api, model) in [
            ("models//M-1.5%3AgenerateContent/", Api::Gemini, "M-1.5"),
            ("Deployments/my%20model/chat/completions", Api::Chat, "my model"),
            ("projects/p/./locations/l/publishers/anthropic/models/c@1:RAWpredict", Api::Messages, "c@1"),
            ("models/org/m:generateContent", Api::Other, "org/m"),
            ("models/veo:predictLongRunning", Api::Other, "veo"),
        ] {
            let call = call(Method::POST, &format!("/v1/{rest}"));
            assert_eq!((call.charge, call.dialect.api, call.model_in_path), (Charge::Paid, api, Some(model.into())));
        }
        assert_eq!(call(Method::POST, "/v1/messages/count_tokens").charge, Charge::Free);
        assert_eq!(call(Method::GET, "/v1/responses").charge, Charge::Free);
    }

    #[test]
    fn trace_and_connect_are_refused() {
        for method in [Method::TRACE, Method::CONNECT] {
            assert_eq!(target(method, "/v1/models").err(), Some(405));
        }
    }

    #[test]
    fn ids_in_paths_are_decoded() {
        let verdict = target(Method::POST, "/streamgauge/v1/tasks/run%201%2Fa/b/verdict");
        assert!(matches!(verdict, Ok(Target::Verdict(id)) if id == "run 1/a/b"));
        assert_eq!(refusal_of_post("/streamgauge/v1/tasks//verdict"), Some(404));
        assert_eq!(call(Method::GET, "/v1/models/org%2Fm").model_in_path.as_deref(), Some("org/m"));
        assert_eq!(call(Method::GET, "/v1/responses/r%5F1/input_items").stored_id_in_path.as_deref(), Some("r_1"));
    }
}

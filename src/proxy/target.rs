//! What a request's method and path ask for.

use std::borrow::Cow;

use http::{Method, StatusCode};
use percent_encoding::{percent_decode, percent_decode_str};

use super::refusal::Refusal;
use crate::record::{Api, text};

#[derive(Debug, PartialEq, Eq)]
pub enum Target {
    Measured(Api),
    ModelList,
    /// With the model, where the path names one.
    PassThrough(Option<String>),
    Verdict(String),
    Timings(String),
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
        let own = id_between("/streamgauge/v1/tasks/", "/verdict").map(Self::Verdict);
        match own.or_else(|| id_between("/streamgauge/v1/requests/", "/timings").map(Self::Timings)) {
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
        if let Some(api) = measured_api(rest).filter(|_| method == Method::POST) {
            return Ok(Self::Measured(api));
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
        let plain = segments.join("/");
        Ok(match measured_api(&plain.to_ascii_lowercase()) {
            Some(api) if method == Method::POST => Self::Measured(api),
            _ if method == Method::GET && plain == "models" => Self::ModelList,
            _ => Self::PassThrough(plain.strip_prefix("models/").map(Into::into)),
        })
    }

    pub fn api(&self) -> Option<Api> {
        match self {
            Self::Measured(api) => Some(*api),
            _ => None,
        }
    }
}

fn measured_api(rest: &str) -> Option<Api> {
    match rest {
        "chat/completions" => Some(Api::Chat),
        "completions" => Some(Api::Completions),
        "responses" => Some(Api::Responses),
        "embeddings" => Some(Api::Embeddings),
        "messages" => Some(Api::Messages),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(path: &str) -> Result<Target, u16> {
        Target::of(&Method::POST, path).map_err(|refusal| refusal.status.as_u16())
    }

    #[test]
    fn no_spelling_climbs_out_of_the_base_path() {
        for rest in ["../admin", "a/../../b", "%2e%2E/x", "..%2fx", "%252e%252e/x", "..\\x", "..;a/x", "a/.."] {
            assert_eq!(post(&format!("/v1/{rest}")), Err(400), "{rest}");
        }
        assert_eq!(post("//host/v1/models"), Err(404));
        assert_eq!(post("/v1/files/a..b"), Ok(Target::PassThrough(None)));
    }

    #[test]
    fn no_spelling_escapes_the_measuring() {
        for rest in ["chat/completions", "chat/completions/", "/chat//completions", "./Chat/%63ompletions"] {
            assert_eq!(post(&format!("/v1/{rest}")), Ok(Target::Measured(Api::Chat)), "{rest}");
        }
        assert_eq!(post("/v1/messages/count_tokens"), Ok(Target::PassThrough(None)));
        assert_eq!(Target::of(&Method::GET, "/v1/responses").unwrap(), Target::PassThrough(None));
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
        assert_eq!(Target::of(&Method::GET, "/v1/models/org%2Fm").unwrap(), Target::PassThrough(Some("org/m".into())));
    }
}

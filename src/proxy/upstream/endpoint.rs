//! A backend as the proxy talks to it: where to connect, and what a request looks like on its way there.

use std::{future::poll_fn, net::SocketAddr, sync::Arc};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use smallvec::SmallVec;

use crate::{
    config::Backend,
    credentials::{is_credential, is_credential_parameter},
    logging::LogLimiter,
    net::{Dialer, WireRequest},
    proxy::headers::is_checksum,
    record::{CodedEnum, Family},
    uri::{parameters, with_query},
    wire::dialect::{self, KeyContext},
};

/// What is taken off the end of a backend's URL to find its root. The first that fits counts.
const API_SUFFIXES: [&str; 4] = ["/openai/v1", "/v1beta/openai", "/v1beta", "/v1"];
/// The largest answer that `fetch` reads.
const MAX_FETCHED: usize = 8 << 20;

/// What is kept of the head of a client's request for sending it on.
#[derive(Clone, Default)]
pub struct OutgoingHead {
    pub method: Method,
    /// Its path is the one that the client asked for.
    pub uri: Uri,
    pub headers: HeaderMap,
    pub family: Family,
}

#[derive(Default)]
pub struct OutgoingBody {
    pub pieces: SmallVec<[Bytes; 5]>,
    /// True if it is not the client's bytes. An edited body is never compressed, and the client's checksums do not hold.
    pub is_edited: bool,
}

/// One backend of one configuration. It owns the dialer and the headers that go with every request.
pub struct Upstream {
    pub dialer: Dialer,
    pub backend: Arc<Backend>,
    pub log_limiter: LogLimiter,
    /// The configured headers, and `host` unless that is among them.
    headers: Vec<(HeaderName, HeaderValue)>,
    /// In the order of `Family::ALL`.
    key_headers: Vec<Vec<(HeaderName, HeaderValue)>>,
}

impl Upstream {
    pub fn new(backend: Arc<Backend>) -> anyhow::Result<Self> {
        let key_headers = Family::ALL.iter().map(|&family| key_headers(&backend, family)).collect::<Result<_, _>>()?;
        let host = backend.url.authority().context("its URL has no host")?.as_str().try_into()?;
        let mut headers = backend.headers.clone();
        if headers.iter().all(|(name, _)| name != header::HOST) {
            headers.insert(0, (header::HOST, host));
        }
        Ok(Self { dialer: Dialer::new(&backend)?, backend, log_limiter: LogLimiter::default(), headers, key_headers })
    }

    /// A client's own key goes only to a backend that it `is_meant` for, and that has no key of its own.
    pub fn request(&self, outgoing: &OutgoingHead, body: OutgoingBody, is_meant: bool) -> WireRequest {
        let passes_credentials = is_meant && !self.backend.has_key;
        let mut head = Vec::with_capacity(512);
        let target = self.path_and_query(outgoing, passes_credentials);
        for part in [outgoing.method.as_str(), " ", &target, " HTTP/1.1\r\n"] {
            head.extend_from_slice(part.as_bytes());
        }

        let mut computed: SmallVec<[_; 3]> = self.key_headers(outgoing.family).into();
        let length: usize = body.pieces.iter().map(Bytes::len).sum();
        if length > 0 || matches!(outgoing.method, Method::POST | Method::PUT | Method::PATCH) {
            computed.push((header::CONTENT_LENGTH, length.into()));
        }
        let is_not_computed = |(name, _): &&(HeaderName, _)| computed.iter().all(|(other, _)| other != name);
        let ours = || self.headers.iter().filter(is_not_computed).chain(&computed).map(|(name, value)| (name, value));
        let is_withheld = |name: &HeaderName| {
            (!passes_credentials && is_credential(name))
                || (body.is_edited && (is_checksum(name) || name == header::CONTENT_ENCODING))
                || ours().any(|(own, _)| own == name)
        };
        for (name, value) in ours().chain(outgoing.headers.iter().filter(|(name, _)| !is_withheld(name))) {
            for part in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
                head.extend_from_slice(part);
            }
        }
        head.extend_from_slice(b"\r\n");
        WireRequest { head, body: body.pieces }
    }

    /// Sends a request that has no body on a connection of its own, and reads the whole answer. It has no time limit.
    pub async fn fetch(
        &self,
        address: Option<SocketAddr>,
        mut outgoing: OutgoingHead,
        is_meant: bool,
    ) -> Option<(StatusCode, Bytes)> {
        outgoing.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let mut connection = self.dialer.dial(address).await.ok()?;
        let head = connection.send(self.request(&outgoing, OutgoingBody::default(), is_meant), || ()).await.ok()?;
        let mut body = Vec::new();
        while let Some(data) = poll_fn(|cx| connection.poll_data(cx)).await {
            if body.len() >= MAX_FETCHED {
                return None;
            }
            body.extend_from_slice(&data.ok()?);
        }
        Some((head.status, body.into()))
    }

    /// Makes a redirect within the backend lead through the proxy, and keeps the query of the backend's URL out of it.
    pub fn relocate(&self, response: &mut HeaderMap) {
        let Some(location) = response.get(header::LOCATION).and_then(|value| Uri::try_from(value.as_bytes()).ok())
        else {
            return;
        };
        let base = &self.backend.url;
        if location.host().is_some_and(|host| !host.eq_ignore_ascii_case(base.host().unwrap_or_default())) {
            return;
        }
        let path = match location.path().strip_prefix(base.path().trim_end_matches('/')) {
            Some(rest) if rest.starts_with('/') && location.port().is_none_or(|port| Some(port) == base.port()) => {
                format!("/v1{rest}")
            }
            _ => location.to_string().split('?').next().unwrap_or_default().to_owned(),
        };
        let target = with_query(path, parameters(&location).filter(|parameter| !self.sets(parameter)));
        if let Ok(target) = HeaderValue::try_from(target) {
            response.insert(header::LOCATION, target);
        }
    }

    /// The headers that carry the backend's own key on a call of this family.
    pub fn key_headers(&self, family: Family) -> &[(HeaderName, HeaderValue)] {
        &self.key_headers[family as usize]
    }

    fn path_and_query(&self, outgoing: &OutgoingHead, passes_credentials: bool) -> String {
        let asked = &outgoing.uri;
        let base = &self.backend.url;
        let path = backend_path(base.path().trim_end_matches('/'), asked.path(), outgoing.family);
        let passes = |theirs: &&str| !self.sets(theirs) && (passes_credentials || !is_credential_parameter(theirs));
        with_query(path, parameters(base).chain(parameters(asked).filter(passes)))
    }

    /// True if the backend's URL has a parameter of that name.
    fn sets(&self, parameter: &str) -> bool {
        parameters(&self.backend.url).any(|ours| ours.split('=').next() == parameter.split('=').next())
    }
}

fn key_headers(backend: &Backend, family: Family) -> anyhow::Result<Vec<(HeaderName, HeaderValue)>> {
    let Some(key) = backend.api_key.as_ref().map(|key| key.0.as_str()) else { return Ok(Vec::new()) };
    let context =
        KeyContext { provider: backend.provider.as_deref(), host: backend.url.host().unwrap_or_default(), key };
    let names = match &backend.api_key_header {
        Some(name) => vec![name.clone()],
        None => (dialect::spec(family).key_headers)(context).iter().map(|name| HeaderName::from_static(name)).collect(),
    };
    let with_value = |name: HeaderName| {
        let scheme = if name == header::AUTHORIZATION { "Bearer " } else { "" };
        let mut value = HeaderValue::try_from([scheme, key].concat()).context("its key cannot stand in a header")?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    names.into_iter().map(with_value).collect()
}

/// `/v1` stands for the backend's base path. Any other path goes to the backend's root as it is.
fn backend_path(base: &str, asked: &str, family: Family) -> String {
    if let Some(rest) = asked.strip_prefix("/v1").filter(|rest| rest.starts_with('/')) {
        let is_of_compatible_api = dialect::spec(family).compatible_url_end.is_some_and(|end| base.ends_with(end));
        return match base.rsplit_once('/') {
            Some((own_api, _)) if is_of_compatible_api => [own_api, rest].concat(),
            _ => [base, rest].concat(),
        };
    }
    // A URL may also end in the segment that the path begins with, such as Azure's `/openai` or Ollama's `/api`.
    let first_segment = asked.match_indices('/').nth(1).map_or(asked, |(end, _)| &asked[..end]);
    let root = API_SUFFIXES.iter().chain([&first_segment]).find_map(|suffix| base.strip_suffix(suffix));
    [root.unwrap_or(base), asked].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_goes_to_the_base_or_to_the_root() {
        use Family::*;
        for (base, asked, family, expected) in [
            ("/openai/v1", "/v1/chat/completions", OpenAi, "/openai/v1/chat/completions"),
            ("/openai/v1", "/v1/deployments/d/embeddings", Azure, "/openai/deployments/d/embeddings"),
            ("/openai", "/v1/deployments/d/embeddings", Azure, "/openai/deployments/d/embeddings"),
            ("/openai", "/openai/responses", Azure, "/openai/responses"),
            ("/gateway/openai/v1", "/openai/responses", Azure, "/gateway/openai/responses"),
            ("/v1beta/openai", "/v1/chat/completions", OpenAi, "/v1beta/openai/chat/completions"),
            ("/v1beta/openai", "/v1/models/m:countTokens", Gemini, "/v1beta/models/m:countTokens"),
            ("/v1beta/openai", "/v1beta/models", Gemini, "/v1beta/models"),
            ("/v1", "/v1beta/models", Gemini, "/v1beta/models"),
            ("/v1beta", "/v1alpha/models", Gemini, "/v1alpha/models"),
            ("/v1", "/model/a%2Fb/invoke", Bedrock, "/model/a%2Fb/invoke"),
            ("/api/v1", "/api/chat", Ollama, "/api/api/chat"),
            ("/api", "/api/chat", Ollama, "/api/chat"),
            ("/ollama", "/api/chat", Ollama, "/ollama/api/chat"),
        ] {
            assert_eq!(backend_path(base, asked, family), expected, "{base} {asked}");
        }
    }
}

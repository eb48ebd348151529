//! A backend as the proxy talks to it: where to connect, and what a request looks like on its way there.

use std::{future::poll_fn, net::SocketAddr, sync::Arc};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use smallvec::{SmallVec, smallvec};

use crate::{
    config::Backend,
    credentials::{X_API_KEY, is_credential, is_credential_parameter},
    logging::LogLimiter,
    net::{Dialer, WireRequest},
    proxy::headers::is_checksum,
    record::Family,
};

/// The largest answer that `fetch` reads.
const MAX_FETCHED: usize = 8 << 20;

/// What is kept of the head of a client's request for sending it on.
#[derive(Clone, Default)]
pub struct OutgoingHead {
    pub method: Method,
    /// Its path begins with `/v1/`.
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
    key: Option<Key>,
}

/// A backend's own key, in both the forms that a header may want.
struct Key {
    bare: HeaderValue,
    bearer: HeaderValue,
}

impl Upstream {
    pub fn new(backend: Arc<Backend>) -> anyhow::Result<Self> {
        let secret = |text: String| {
            let mut value = HeaderValue::try_from(text).context("its key cannot stand in a header")?;
            value.set_sensitive(true);
            anyhow::Ok(value)
        };
        let key = match &backend.api_key {
            Some(key) => Some(Key { bare: secret(key.0.clone())?, bearer: secret(format!("Bearer {}", key.0))? }),
            None => None,
        };
        let host = backend.url.authority().context("its URL has no host")?.as_str().try_into()?;
        let mut headers = backend.headers.clone();
        if headers.iter().all(|(name, _)| name != header::HOST) {
            headers.insert(0, (header::HOST, host));
        }
        Ok(Self { dialer: Dialer::new(&backend)?, backend, log_limiter: LogLimiter::default(), headers, key })
    }

    /// A client's own key goes only to a backend that it `is_meant` for, and that has no key of its own.
    pub fn request(&self, outgoing: &OutgoingHead, body: OutgoingBody, is_meant: bool) -> WireRequest {
        let passes_credentials = is_meant && !self.backend.has_key;
        let mut head = Vec::with_capacity(512);
        let target = self.path_and_query(&outgoing.uri, passes_credentials);
        for part in [outgoing.method.as_str(), " ", &target, " HTTP/1.1\r\n"] {
            head.extend_from_slice(part.as_bytes());
        }

        let mut computed = self.key_headers(outgoing.family);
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

    /// On Anthropic's API, vLLM and SGLang read only `Authorization`, and many gateways only `x-api-key`. So both are
    /// sent, except to the hosts that are known to want `x-api-key` and may refuse a request that has both.
    fn key_headers(&self, family: Family) -> SmallVec<[(HeaderName, HeaderValue); 3]> {
        let Some(key) = &self.key else { return SmallVec::new() };
        let bearer = || (header::AUTHORIZATION, key.bearer.clone());
        match (&self.backend.api_key_header, family) {
            (Some(name), _) if name == header::AUTHORIZATION => smallvec![bearer()],
            (Some(name), _) => smallvec![(name.clone(), key.bare.clone())],
            (None, Family::OpenAi) => smallvec![bearer()],
            (None, Family::Anthropic) if self.hosts_claude() => smallvec![(X_API_KEY, key.bare.clone())],
            (None, Family::Anthropic) => smallvec![(X_API_KEY, key.bare.clone()), bearer()],
        }
    }

    fn hosts_claude(&self) -> bool {
        let host = self.backend.url.host().unwrap_or_default();
        matches!(self.backend.provider.as_deref(), Some("anthropic" | "aws" | "azure"))
            || [".anthropic.com", ".api.aws", ".amazonaws.com", ".azure.com"]
                .iter()
                .any(|suffix| host.ends_with(suffix))
    }

    fn path_and_query(&self, asked: &Uri, passes_credentials: bool) -> String {
        let base = &self.backend.url;
        let path = [base.path().trim_end_matches('/'), asked.path().strip_prefix("/v1").unwrap_or("/")].concat();
        let passes = |theirs: &&str| !self.sets(theirs) && (passes_credentials || !is_credential_parameter(theirs));
        with_query(path, parameters(base).chain(parameters(asked).filter(passes)))
    }

    /// True if the backend's URL has a parameter of that name.
    fn sets(&self, parameter: &str) -> bool {
        parameters(&self.backend.url).any(|ours| ours.split('=').next() == parameter.split('=').next())
    }
}

fn parameters(uri: &Uri) -> impl Iterator<Item = &str> {
    uri.query().into_iter().flat_map(|query| query.split('&'))
}

fn with_query<'a>(mut path: String, parameters: impl Iterator<Item = &'a str>) -> String {
    for (index, parameter) in parameters.enumerate() {
        path.push(if index == 0 { '?' } else { '&' });
        path.push_str(parameter);
    }
    path
}

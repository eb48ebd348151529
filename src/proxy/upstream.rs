//! A backend as the proxy talks to it: where to connect, and what a request looks like on its way there.

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use smallvec::SmallVec;

use super::{
    headers::{X_API_KEY, is_checksum, is_credential, is_credential_parameter},
    throttle::Throttle,
};
use crate::{
    config::Backend,
    net::{Dialer, WireRequest},
};

/// What is kept of a client's request for sending it on.
#[derive(Clone, Default)]
pub struct Outgoing {
    pub method: Method,
    /// Its path begins with `/v1/`.
    pub uri: Uri,
    pub headers: HeaderMap,
}

pub struct Upstream {
    pub dialer: Dialer,
    pub backend: Arc<Backend>,
    pub complaints: Throttle,
    /// The configured ones, and `host` unless that is among them.
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The key as it stands, and after `Bearer`.
    key: Option<(HeaderValue, HeaderValue)>,
}

impl Upstream {
    pub fn new(backend: Arc<Backend>) -> anyhow::Result<Self> {
        let secret = |text: String| {
            let mut value = HeaderValue::try_from(text).context("its key cannot stand in a header")?;
            value.set_sensitive(true);
            anyhow::Ok(value)
        };
        let key = match &backend.api_key {
            Some(key) => Some((secret(key.0.clone())?, secret(format!("Bearer {}", key.0))?)),
            None => None,
        };
        let host = backend.url.authority().context("its URL has no host")?.as_str().try_into()?;
        let mut headers = backend.headers.clone();
        if headers.iter().all(|(name, _)| name != header::HOST) {
            headers.insert(0, (header::HOST, host));
        }
        Ok(Self { dialer: Dialer::new(&backend)?, backend, complaints: Throttle::default(), headers, key })
    }

    /// A client's own key goes only to a backend that it `is_meant` for, and that has no key already.
    pub fn request(&self, outgoing: &Outgoing, body: SmallVec<[Bytes; 5]>, is_meant: bool) -> WireRequest {
        let passes_credentials = is_meant && !self.backend.has_key;
        let mut head = Vec::with_capacity(512);
        let target = self.path_and_query(&outgoing.uri, passes_credentials);
        for part in [outgoing.method.as_str(), " ", &target, " HTTP/1.1\r\n"] {
            head.extend_from_slice(part.as_bytes());
        }
        let length: usize = body.iter().map(Bytes::len).sum();
        let has_body = length > 0 || matches!(outgoing.method, Method::POST | Method::PUT | Method::PATCH);
        let length = has_body.then(|| (header::CONTENT_LENGTH, HeaderValue::from(length)));
        let key = self.key.as_ref().map(|(bare, bearer)| match self.key_header(outgoing) {
            header::AUTHORIZATION => (header::AUTHORIZATION, bearer.clone()),
            name => (name, bare.clone()),
        });
        let is_not_the_key = |(name, _): &&(HeaderName, _)| key.as_ref().is_none_or(|(key, _)| key != name);
        let ours =
            || self.headers.iter().filter(is_not_the_key).chain(&key).chain(&length).map(|(name, value)| (name, value));
        let is_edited = body.len() > 1;
        let passes = |name: &HeaderName| {
            (passes_credentials || !is_credential(name))
                && !(is_edited && is_checksum(name))
                && ours().all(|(own, _)| own != name)
        };
        for (name, value) in ours().chain(outgoing.headers.iter().filter(|(name, _)| passes(name))) {
            for part in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
                head.extend_from_slice(part);
            }
        }
        head.extend_from_slice(b"\r\n");
        WireRequest { head, body }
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

    fn key_header(&self, outgoing: &Outgoing) -> HeaderName {
        let is_anthropic =
            || outgoing.uri.path().starts_with("/v1/messages") || outgoing.headers.contains_key("anthropic-version");
        let usual = || if is_anthropic() { X_API_KEY } else { header::AUTHORIZATION };
        self.backend.api_key_header.clone().unwrap_or_else(usual)
    }

    fn path_and_query(&self, asked: &Uri, passes_credentials: bool) -> String {
        let base = &self.backend.url;
        let path = [base.path().trim_end_matches('/'), asked.path().strip_prefix("/v1").unwrap_or("/")].concat();
        let passes = |theirs: &&str| !self.sets(theirs) && (passes_credentials || !is_credential_parameter(theirs));
        with_query(path, parameters(base).chain(parameters(asked).filter(passes)))
    }

    /// The backend's URL has a parameter of that name.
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

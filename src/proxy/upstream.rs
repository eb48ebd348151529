//! A backend as the proxy talks to it: where to connect, and what a request looks like on its way there.

use std::sync::Arc;

use anyhow::Context;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header};

use super::{
    headers::{KEY_HEADERS, X_API_KEY, is_credential, is_credential_parameter},
    throttle::Throttle,
};
use crate::{config::Backend, net::Dialer};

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
    host: HeaderValue,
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
        Ok(Self { dialer: Dialer::new(&backend)?, backend, complaints: Throttle::default(), host, key })
    }

    pub fn has_own_key(&self) -> bool {
        self.key.is_some()
            || self.backend.headers.iter().any(|(name, _)| KEY_HEADERS.contains(name))
            || self.backend.url.query().is_some_and(|query| query.split('&').any(is_credential_parameter))
    }

    /// A client's own key is for the backends of its route: never for a fallback, or one that has a key already.
    pub fn request(&self, outgoing: &Outgoing, is_fallback: bool) -> http::Result<Request<()>> {
        let passes_credentials = !is_fallback && !self.has_own_key();
        let mut headers = HeaderMap::with_capacity(outgoing.headers.len() + self.backend.headers.len() + 5);
        headers.insert(header::HOST, self.host.clone());
        for (name, value) in outgoing.headers.iter().filter(|(name, _)| passes_credentials || !is_credential(name)) {
            headers.append(name, value.clone());
        }
        for (name, value) in &self.backend.headers {
            headers.insert(name, value.clone());
        }
        if let Some((bare, bearer)) = &self.key {
            let name = self.key_header(outgoing);
            headers.insert(&name, if name == header::AUTHORIZATION { bearer } else { bare }.clone());
        }
        let uri = self.path_and_query(&outgoing.uri, passes_credentials);
        let mut request = Request::builder().method(outgoing.method.clone()).uri(uri).body(())?;
        *request.headers_mut() = headers;
        Ok(request)
    }

    fn key_header(&self, outgoing: &Outgoing) -> HeaderName {
        let is_anthropic =
            || outgoing.uri.path().starts_with("/v1/messages") || outgoing.headers.contains_key("anthropic-version");
        let usual = || if is_anthropic() { X_API_KEY } else { header::AUTHORIZATION };
        self.backend.api_key_header.clone().unwrap_or_else(usual)
    }

    fn path_and_query(&self, asked: &Uri, passes_credentials: bool) -> String {
        fn parameters(uri: &Uri) -> impl Iterator<Item = &str> {
            uri.query().into_iter().flat_map(|query| query.split('&'))
        }
        let base = &self.backend.url;
        let mut target = [base.path().trim_end_matches('/'), asked.path().strip_prefix("/v1").unwrap_or("/")].concat();
        let is_ours = |theirs: &str| parameters(base).any(|ours| ours.split('=').next() == theirs.split('=').next());
        let passes = |theirs: &&str| !is_ours(theirs) && (passes_credentials || !is_credential_parameter(theirs));
        for (index, parameter) in parameters(base).chain(parameters(asked).filter(passes)).enumerate() {
            target.push(if index == 0 { '?' } else { '&' });
            target.push_str(parameter);
        }
        target
    }
}

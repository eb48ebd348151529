//! Downloads one instance's metrics page.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri, header};
use tokio::time;

use super::Stale;
use crate::{
    config::Backend,
    http_client::{self, BodyError, HttpClient, Options},
    ports::InstanceStatus,
    tls, uri,
};

pub const MAX_PAGE_BYTES: usize = 8 << 20;
/// The timeout is long because an engine under load is slow to answer, and that is when its figures matter.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A scrape target: where one instance's page is, and which of the backend's credentials and CAs apply to it.
pub struct Target {
    url: Uri,
    /// The address to connect to, for a discovered instance. The URL's host then serves only as its name.
    address: Option<SocketAddr>,
    headers: HeaderMap,
    ca_file: Option<PathBuf>,
    /// The client is built by the first fetch, so that an unreadable CA file makes samples stale and is tried again.
    client: Option<HttpClient>,
}

impl Target {
    /// Returns `None` if the instance's backend has no `metrics_url`.
    pub fn of(instance: &InstanceStatus) -> Option<Self> {
        let backend = &instance.backend;
        let url = backend.metrics_url.clone()?;
        let same_host = uri::host(&url).eq_ignore_ascii_case(uri::host(&backend.url));
        let same_origin =
            same_host && url.scheme() == backend.url.scheme() && uri::port(&url) == uri::port(&backend.url);
        Some(Self {
            address: instance.address.map(|address| SocketAddr::new(address.ip(), uri::port(&url))),
            headers: if same_origin { credentials(backend) } else { HeaderMap::new() },
            ca_file: if same_host { backend.ca_file.clone() } else { None },
            client: None,
            url,
        })
    }

    pub async fn fetch(&mut self) -> Result<Bytes, Stale> {
        time::timeout(TIMEOUT, self.get()).await.unwrap_or(Err(Stale::TimedOut))
    }

    async fn get(&mut self) -> Result<Bytes, Stale> {
        let request = self.request().map_err(fetch_failed)?;
        let client = self.client().map_err(fetch_failed)?;
        let response = client.send(request).await.map_err(fetch_failed)?;
        if response.status() != StatusCode::OK {
            return Err(Stale::Status(response.status().as_u16()));
        }
        match http_client::read_body(response.into_body(), MAX_PAGE_BYTES).await {
            Ok(page) => Ok(page),
            Err(BodyError::TooLarge) => Err(Stale::TooLarge),
            Err(BodyError::Broken(error)) => Err(fetch_failed(error)),
        }
    }

    fn request(&self) -> anyhow::Result<Request<Bytes>> {
        let mut request = Request::get(self.url.clone())
            .header(header::HOST, self.url.authority().map_or("", |authority| authority.as_str()))
            .header(header::ACCEPT, "text/plain; version=0.0.4")
            .header(header::ACCEPT_ENCODING, "identity")
            .header(header::USER_AGENT, concat!("streamgauge/", env!("CARGO_PKG_VERSION")))
            .body(Bytes::new())?;
        request.headers_mut().extend(self.headers.clone());
        Ok(request)
    }

    fn client(&mut self) -> anyhow::Result<HttpClient> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        // A server may close an idle connection just as the next scrape begins, so each scrape opens its own.
        let mut options = Options { tls: None, address: self.address, disable_keep_alive: true };
        if uri::is_https(&self.url) {
            options.tls = Some(tls::client_config(self.ca_file.as_deref())?);
        }
        let client = HttpClient::new(options);
        self.client = Some(client.clone());
        Ok(client)
    }
}

fn fetch_failed(error: anyhow::Error) -> Stale {
    Stale::Unreachable(format!("{error:#}"))
}

fn credentials(backend: &Backend) -> HeaderMap {
    let mut headers: HeaderMap = backend.headers.iter().cloned().collect();
    if let Some(key) = &backend.api_key {
        let name = backend.api_key_header.clone().unwrap_or(header::AUTHORIZATION);
        let scheme = if name == header::AUTHORIZATION { "Bearer " } else { "" };
        if let Ok(mut value) = HeaderValue::try_from(format!("{scheme}{}", key.0)) {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    }
    headers
}

//! Fetches one instance's page.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time,
};
use tokio_rustls::TlsConnector;

use super::Stale;
use crate::{config::Backend, ports::InstanceStatus};

pub const MAX_PAGE_BYTES: usize = 8 << 20;
/// An engine under load is slow to answer, and that is when its figures matter.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Target {
    url: Uri,
    /// Of a discovered instance; the URL's host then only names it.
    ip: Option<IpAddr>,
    headers: HeaderMap,
    ca_file: Option<PathBuf>,
    tls: Option<TlsConnector>,
}

impl Target {
    pub fn of(instance: &InstanceStatus) -> Option<Self> {
        let backend = &instance.backend;
        let url = backend.metrics_url.clone()?;
        let same_host = host(&url).eq_ignore_ascii_case(host(&backend.url));
        let same_origin = same_host && url.scheme() == backend.url.scheme() && port(&url) == port(&backend.url);
        Some(Self {
            ip: instance.address.map(|address| address.ip()),
            headers: if same_origin { credentials(backend) } else { HeaderMap::new() },
            ca_file: backend.ca_file.clone().filter(|_| same_host),
            tls: None,
            url,
        })
    }

    pub async fn fetch(&mut self) -> Result<Bytes, Stale> {
        let result = time::timeout(TIMEOUT, self.connect_and_get()).await.map_err(|_| Stale::TimedOut)?;
        result.map_err(|error| error.downcast().unwrap_or_else(|error| Stale::Unreachable(format!("{error:#}"))))
    }

    async fn connect_and_get(&mut self) -> anyhow::Result<Bytes> {
        let stream = match self.ip {
            Some(ip) => TcpStream::connect(SocketAddr::new(ip, port(&self.url))).await?,
            None => TcpStream::connect((host(&self.url), port(&self.url))).await?,
        };
        if self.url.scheme_str() != Some("https") {
            return self.get(stream).await;
        }
        let tls = match self.tls.take() {
            Some(tls) => tls,
            None => Arc::new(crate::tls::client_config(self.ca_file.as_deref())?).into(),
        };
        let stream = self.tls.insert(tls).connect(ServerName::try_from(host(&self.url).to_owned())?, stream).await?;
        self.get(stream).await
    }

    /// Redirects are not followed, since the request may carry a key.
    async fn get(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> anyhow::Result<Bytes> {
        let mut request = Request::get(self.url.path_and_query().map_or("/", |target| target.as_str()))
            .header(header::HOST, self.url.authority().map_or("", |authority| authority.as_str()))
            .header(header::ACCEPT, "text/plain; version=0.0.4")
            .header(header::ACCEPT_ENCODING, "identity")
            .header(header::USER_AGENT, concat!("streamgauge/", env!("CARGO_PKG_VERSION")))
            .body(Empty::<Bytes>::new())?;
        request.headers_mut().extend(self.headers.clone());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let exchange = async {
            let response = sender.send_request(request).await?;
            if response.status() != StatusCode::OK {
                return Err(Stale::Status(response.status().as_u16()).into());
            }
            match Limited::new(response.into_body(), MAX_PAGE_BYTES).collect().await {
                Ok(body) => Ok(body.to_bytes()),
                Err(error) if error.is::<LengthLimitError>() => Err(Stale::TooLarge.into()),
                Err(error) => Err(anyhow::Error::from_boxed(error)),
            }
        };
        // A server may close rudely after a whole page. An error that cuts the page reaches the exchange too.
        let drive = async {
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! {
            page = exchange => page,
            never = drive => never,
        }
    }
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

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })
}

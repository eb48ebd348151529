//! The HTTP/1.1 client for everything outside the data path: engine metrics, span export, the price catalog and the
//! demo's traffic.
//!
//! Requests to backends use `net::Http1` instead, which knows when each byte arrived.

use std::{
    net::SocketAddr,
    task::{Context, Poll},
};

use anyhow::anyhow;
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{ClientConfig, RootCertStore};
use tower::Service;

use crate::tls;

#[derive(Default)]
pub struct Options {
    /// The settings for `https` URLs. Without them, no server is trusted.
    pub tls: Option<ClientConfig>,
    /// Connects to this address instead of the URL's. The URL still gives the `Host` header and the name for TLS.
    pub address: Option<SocketAddr>,
    /// Opens a new connection for each request.
    pub disable_keep_alive: bool,
}

/// Owns a pool of connections, which its clones share. `send` must be called inside a Tokio runtime.
///
/// It sets no timeout, ignores `HTTPS_PROXY`, and follows no redirect, since a request may carry a key.
#[derive(Clone, Debug)]
pub struct HttpClient(Client<HttpsConnector<TcpConnector>, Full<Bytes>>);

impl HttpClient {
    pub fn new(options: Options) -> Self {
        let tls = options.tls.unwrap_or_else(|| {
            tls::client_builder().with_root_certificates(RootCertStore::empty()).with_no_client_auth()
        });
        let mut builder = Client::builder(TokioExecutor::new());
        if options.disable_keep_alive {
            builder.pool_max_idle_per_host(0);
        }
        Self(builder.build(HttpsConnector::from((TcpConnector::new(options.address), tls))))
    }

    /// Returns the response as soon as its head has arrived, whatever its status.
    ///
    /// An error holds only the root cause, such as "Connection refused". The layers above that add nothing for a user.
    pub async fn send(&self, request: Request<Bytes>) -> anyhow::Result<Response<Incoming>> {
        let result = self.0.request(request.map(Full::new)).await;
        result.map_err(|error| anyhow!("{}", anyhow::Error::new(error).root_cause()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the response is too large")]
    TooLarge,
    #[error(transparent)]
    Broken(anyhow::Error),
}

/// Reads a whole response body of up to `max_bytes`.
pub async fn read_body(body: Incoming, max_bytes: usize) -> Result<Bytes, BodyError> {
    match Limited::new(body, max_bytes).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge),
        Err(error) => Err(BodyError::Broken(anyhow::Error::from_boxed(error))),
    }
}

/// Opens TCP connections, either to each URL's host or to one fixed address.
#[derive(Clone, Debug)]
struct TcpConnector {
    inner: HttpConnector,
    fixed_target: Option<Uri>,
}

impl TcpConnector {
    fn new(address: Option<SocketAddr>) -> Self {
        let mut inner = HttpConnector::new();
        // It is also given `https` URLs, for which the layer above it adds TLS.
        inner.enforce_http(false);
        inner.set_nodelay(true);
        let fixed_target = address.map(|address| {
            // This drops an IPv6 scope, which a URL cannot hold.
            let address = SocketAddr::new(address.ip(), address.port());
            format!("http://{address}").parse().expect("an address and port make a valid URL")
        });
        Self { inner, fixed_target }
    }
}

impl Service<Uri> for TcpConnector {
    type Response = <HttpConnector as Service<Uri>>::Response;
    type Error = <HttpConnector as Service<Uri>>::Error;
    type Future = <HttpConnector as Service<Uri>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        self.inner.call(self.fixed_target.clone().unwrap_or(url))
    }
}

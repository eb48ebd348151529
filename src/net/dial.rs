//! Opens connections to a backend: directly or through `HTTPS_PROXY`, with or without TLS.

use std::{
    env, io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::stream::{FuturesUnordered, StreamExt};
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use super::{Http1, Socket, Transport, os};
use crate::{config::Backend, descriptors, record::ErrorCause, tls, uri};

/// How long a connection attempt runs alone before the host's next address is tried too, as in Happy Eyeballs.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);
/// TCP keepalive detects a host that has vanished. A read timeout would also cut off a model that thinks in silence.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
const MAX_CONNECT_RESPONSE_BYTES: usize = 8 << 10;

/// Owns what is needed to connect to one backend: its URL, its TLS settings and its forward proxy.
///
/// `new` reads the CA file and the environment once, when the configuration is loaded. Any thread may then call `dial`
/// for each new connection. Pooling is left to the caller.
pub struct Dialer {
    url: Uri,
    timeout: Duration,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    forward_proxy: Option<Intercept>,
}

/// Why there is no connection. Its cause is `Dns`, `Connect` or `Tls`.
#[derive(Debug)]
pub struct DialError {
    pub cause: ErrorCause,
    pub error: io::Error,
}

impl Dialer {
    pub fn new(backend: &Backend) -> anyhow::Result<Self> {
        let url = &backend.url;
        let mut dialer = Self { url: url.clone(), timeout: backend.connect_timeout, tls: None, forward_proxy: None };
        if uri::is_https(url) {
            let name = ServerName::try_from(uri::host(url).to_owned()).context("its host is no name for TLS")?;
            let config = tls::client_config(backend.ca_file.as_deref())?;
            dialer.tls = Some((TlsConnector::from(Arc::new(config)), name));
            dialer.forward_proxy = forward_proxy_for(url)?;
        }
        Ok(dialer)
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Connects to the discovered instance at `address`, or to the URL's host if there is none.
    pub async fn dial(&self, address: Option<SocketAddr>) -> Result<Http1, DialError> {
        let mut stage = ErrorCause::Connect;
        let error = match timeout(self.timeout, self.connect(address, &mut stage)).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => error,
            Err(_) => io::Error::new(io::ErrorKind::TimedOut, format!("no connection within {:?}", self.timeout)),
        };
        Err(DialError { cause: stage, error })
    }

    /// Keeps `stage` at the cause that a failure, or a time-out, would have at each moment.
    async fn connect(&self, address: Option<SocketAddr>, stage: &mut ErrorCause) -> io::Result<Http1> {
        let stream = self.connect_tcp(address, stage).await?;
        os::ask_for_stamps(&SockRef::from(&stream));
        let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
        let socket = Socket::new(stream);
        let clock = socket.clock();
        let Some((connector, name)) = &self.tls else { return Ok(Http1::new(Transport::Plain(socket), clock)) };
        *stage = ErrorCause::Tls;
        let stream = connector.connect(name.clone(), socket).await.map_err(tls::explain)?;
        Ok(Http1::new(Transport::Tls(Box::new(stream.into())), clock))
    }

    async fn connect_tcp(&self, address: Option<SocketAddr>, stage: &mut ErrorCause) -> io::Result<TcpStream> {
        match (&self.forward_proxy, address) {
            (None, Some(address)) => TcpStream::connect(address).await,
            (None, None) => connect_to_any(&self.url, stage).await,
            (Some(proxy), Some(address)) => open_tunnel(proxy, &address.to_string(), stage).await,
            (Some(proxy), None) => {
                let target = format!("{}:{}", self.url.host().unwrap_or_default(), uri::port(&self.url));
                open_tunnel(proxy, &target, stage).await
            }
        }
    }
}

/// Tells why a connection that was made brought no response.
pub fn cause_of_failed_exchange(error: &io::Error) -> ErrorCause {
    // In TLS 1.3 a server's refusal of the client comes only after the handshake.
    if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) {
        return ErrorCause::Tls;
    }
    // An answer that is not HTTP has this kind.
    if error.kind() == io::ErrorKind::Other { ErrorCause::Other } else { ErrorCause::Reset }
}

/// Looks up every address of the URL's host. It blocks the calling thread.
pub fn resolve(url: &Uri) -> io::Result<Vec<SocketAddr>> {
    Ok((uri::host(url), uri::port(url)).to_socket_addrs()?.collect())
}

/// Races the addresses of the URL's host, with staggered starts, and returns the first connection that succeeds.
async fn connect_to_any(url: &Uri, stage: &mut ErrorCause) -> io::Result<TcpStream> {
    *stage = ErrorCause::Dns;
    let addresses: Vec<_> = tokio::net::lookup_host((uri::host(url), uri::port(url))).await?.collect();
    if !addresses.is_empty() {
        *stage = ErrorCause::Connect;
    }
    let mut untried = addresses.into_iter();
    let mut connecting = FuturesUnordered::new();
    let mut last_error = io::Error::other("the name has no address");
    loop {
        if let Some(address) = untried.next() {
            connecting.push(TcpStream::connect(address));
        }
        tokio::select! {
            biased;
            result = connecting.next() => match result {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = sleep(NEXT_ADDRESS_DELAY), if untried.len() > 0 => {}
        }
    }
}

/// `ALL_PROXY` is not read, as it often names a SOCKS proxy that is meant for other programs.
fn forward_proxy_for(url: &Uri) -> anyhow::Result<Option<Intercept>> {
    let matcher = Matcher::builder().https(variable("HTTPS_PROXY")).no(variable("NO_PROXY")).build();
    let Some(proxy) = matcher.intercept(url) else { return Ok(None) };
    let is_http = proxy.uri().scheme_str() == Some("http");
    ensure!(is_http, "HTTPS_PROXY must be an http:// URL, or NO_PROXY must name this backend");
    Ok(Some(proxy))
}

/// Reads a variable by its uppercase name, or else by its lowercase one.
fn variable(name: &str) -> String {
    env::var(name).or_else(|_| env::var(name.to_lowercase())).unwrap_or_default()
}

/// Asks the forward proxy for a tunnel to `target`, which is a host and port.
async fn open_tunnel(proxy: &Intercept, target: &str, stage: &mut ErrorCause) -> io::Result<TcpStream> {
    let mut stream = connect_to_any(proxy.uri(), stage).await.map_err(blame_proxy)?;
    let credentials = proxy.basic_auth().and_then(|value| value.to_str().ok());
    let credentials = credentials.map(|value| format!("proxy-authorization: {value}\r\n")).unwrap_or_default();
    stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{credentials}\r\n").as_bytes()).await?;
    // In TLS the client speaks first, so these reads cannot consume bytes from beyond the response's head.
    let mut response = Vec::with_capacity(512);
    while memchr::memmem::find(&response, b"\r\n\r\n").is_none() {
        if stream.read_buf(&mut response).await? == 0 || response.len() > MAX_CONNECT_RESPONSE_BYTES {
            return Err(blame_proxy(io::Error::other("no answer to CONNECT")));
        }
    }
    match String::from_utf8_lossy(&response).split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200..=299) => Ok(stream),
        Some(status) => Err(blame_proxy(io::Error::other(format!("CONNECT got status {status}")))),
        None => Err(blame_proxy(io::Error::other("the answer to CONNECT is not HTTP"))),
    }
}

/// Names the forward proxy in an error. Running out of file descriptors is our own fault, so that error stays as it is.
fn blame_proxy(error: io::Error) -> io::Error {
    if descriptors::are_exhausted(&error) {
        return error;
    }
    io::Error::new(error.kind(), format!("HTTPS_PROXY: {error}"))
}

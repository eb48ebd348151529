//! Connections to a backend: direct or through `HTTPS_PROXY`, with or without TLS.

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
use crate::{config::Backend, descriptors, tls};

/// How long one of a name's addresses has to itself before the next is tried beside it.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);
/// Notices a host that has vanished, without a deadline on a model that thinks in silence.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
const MAX_TUNNEL_ANSWER: usize = 8 << 10;

pub struct Dialer {
    url: Uri,
    timeout: Duration,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    tunnel: Option<Intercept>,
}

impl Dialer {
    pub fn new(backend: &Backend) -> anyhow::Result<Self> {
        let mut dialer = Self { url: backend.url.clone(), timeout: backend.connect_timeout, tls: None, tunnel: None };
        if backend.url.scheme_str() == Some("https") {
            let name = ServerName::try_from(host(&backend.url).to_owned()).context("its host is no name for TLS")?;
            dialer.tls = Some((Arc::new(tls::client_config(backend.ca_file.as_deref())?).into(), name));
            dialer.tunnel = Matcher::builder()
                .https(variable("HTTPS_PROXY"))
                .no(variable("NO_PROXY"))
                .build()
                .intercept(&backend.url);
        }
        let is_usable = dialer.tunnel.as_ref().is_none_or(|tunnel| tunnel.uri().scheme_str() == Some("http"));
        ensure!(is_usable, "HTTPS_PROXY must be an http:// URL, or NO_PROXY must name this backend");
        Ok(dialer)
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// `address` picks one discovered instance.
    pub async fn dial(&self, address: Option<SocketAddr>) -> io::Result<Http1> {
        let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no connection within {:?}", self.timeout));
        timeout(self.timeout, self.connect(address)).await.map_err(late)?
    }

    async fn connect(&self, address: Option<SocketAddr>) -> io::Result<Http1> {
        let stream = match (&self.tunnel, address) {
            (Some(tunnel), _) => {
                let by_name = || format!("{}:{}", self.url.host().unwrap_or_default(), port(&self.url));
                open_tunnel(tunnel, &address.map_or_else(by_name, |address| address.to_string())).await?
            }
            (None, Some(address)) => TcpStream::connect(address).await?,
            (None, None) => connect_to_any(&self.url).await?,
        };
        os::ask_for_stamps(&SockRef::from(&stream));
        let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
        let socket = Socket::new(stream);
        let clock = socket.clock();
        let Some((connector, name)) = &self.tls else { return Ok(Http1::new(Transport::Plain(socket), clock)) };
        let stream = connector.connect(name.clone(), socket).await.map_err(tls::explain)?;
        Ok(Http1::new(Transport::Tls(Box::new(stream.into())), clock))
    }
}

/// Every address of a URL's host. Blocks.
pub fn resolve(url: &Uri) -> io::Result<Vec<SocketAddr>> {
    Ok((host(url), port(url)).to_socket_addrs()?.collect())
}

async fn connect_to_any(url: &Uri) -> io::Result<TcpStream> {
    let mut addresses = tokio::net::lookup_host((host(url), port(url))).await?.collect::<Vec<_>>().into_iter();
    let mut trying = FuturesUnordered::new();
    let mut last_error = io::Error::other("the name has no address");
    loop {
        trying.extend(addresses.next().map(TcpStream::connect));
        tokio::select! {
            biased;
            result = trying.next() => match result {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = sleep(NEXT_ADDRESS_AFTER), if addresses.len() > 0 => {}
        }
    }
}

async fn open_tunnel(tunnel: &Intercept, target: &str) -> io::Result<TcpStream> {
    let blame = |error: io::Error| match descriptors::are_exhausted(&error) {
        true => error,
        false => io::Error::new(error.kind(), format!("HTTPS_PROXY: {error}")),
    };
    let mut stream = connect_to_any(tunnel.uri()).await.map_err(blame)?;
    let credentials = tunnel.basic_auth().and_then(|value| value.to_str().ok());
    let credentials = credentials.map(|value| format!("proxy-authorization: {value}\r\n")).unwrap_or_default();
    stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{credentials}\r\n").as_bytes()).await?;
    // In TLS the client speaks first, so nothing can follow the head of this answer.
    let mut answer = Vec::with_capacity(512);
    while memchr::memmem::find(&answer, b"\r\n\r\n").is_none() {
        if stream.read_buf(&mut answer).await? == 0 || answer.len() > MAX_TUNNEL_ANSWER {
            return Err(blame(io::Error::other("no answer to CONNECT")));
        }
    }
    match String::from_utf8_lossy(&answer).split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200..=299) => Ok(stream),
        Some(status) => Err(blame(io::Error::other(format!("CONNECT got status {status}")))),
        None => Err(blame(io::Error::other("the answer to CONNECT is not HTTP"))),
    }
}

/// In either letter case. `ALL_PROXY` is not read, as it often names a SOCKS proxy for other programs.
fn variable(name: &str) -> String {
    env::var(name).or_else(|_| env::var(name.to_lowercase())).unwrap_or_default()
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })
}

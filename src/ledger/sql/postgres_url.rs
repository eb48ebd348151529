//! Parses a `postgres://` URL, and interprets its TLS parameters as libpq does.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use postgres::config::{Host, SslMode};
use rustls::{
    DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

pub struct PostgresUrl {
    pub(super) config: postgres::Config,
    verify: Verify,
    root_cert: Option<String>,
    client_cert: Option<String>,
    client_key: Option<String>,
}

impl PostgresUrl {
    /// Errors quote no part of the URL: in a malformed one, any part may be the password.
    pub fn parse(url: &str) -> Result<Self> {
        const MALFORMED: &str = "the PostgreSQL URL is malformed or has an unknown parameter; the form is \
            postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, with @ : / ? # and % in a password percent-encoded";
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let after_host = base.splitn(4, '/').nth(3).unwrap_or("");
        let is_ambiguous = base.matches('@').count() > 1
            || after_host.contains('@')
            || query.split('&').any(|pair| pair.split('=').next().is_some_and(|name| name.contains('@')));
        ensure!(!is_ambiguous, MALFORMED);

        let mut others: Vec<_> = query.split('&').filter(|pair| !pair.is_empty()).collect();
        let mut take = |name: &str| {
            let position = others.iter().position(|pair| pair.split('=').next() == Some(name))?;
            let (_, value) = others.remove(position).split_once('=')?;
            Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        let mode = take("sslmode");
        let root_cert = take("sslrootcert");
        let client_cert = take("sslcert");
        let client_key = take("sslkey");
        let given_roots = if root_cert.is_some() { Verify::Issuer } else { Verify::Nothing };
        let (ssl_mode, verify) = match mode.as_deref() {
            Some("disable") => (SslMode::Disable, Verify::Nothing),
            // Anyone can get a certificate from the system's roots, so with those roots the name must be checked too.
            _ if root_cert.as_deref() == Some("system") => (SslMode::Require, Verify::IssuerAndName),
            None | Some("allow" | "prefer") => (SslMode::Prefer, given_roots),
            Some("require") => (SslMode::Require, given_roots),
            Some("verify-ca") if root_cert.is_some() => (SslMode::Require, Verify::Issuer),
            Some("verify-ca" | "verify-full") => (SslMode::Require, Verify::IssuerAndName),
            Some(_) => bail!("sslmode is not one of disable, prefer, require, verify-ca, verify-full"),
        };

        let mut config: postgres::Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|_| anyhow!(MALFORMED))?;
        config.ssl_mode(ssl_mode).keepalives_idle(SILENCE_TIMEOUT / 2).keepalives_interval(Duration::from_secs(1));
        config.tcp_user_timeout(*config.get_tcp_user_timeout().unwrap_or(&SILENCE_TIMEOUT));
        config.connect_timeout(*config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT));
        if config.get_application_name().is_none() {
            config.application_name("streamgauge");
        }
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
            config.password(password);
        }
        Ok(Self { config, verify, root_cert, client_cert, client_key })
    }

    /// Returns the URL without its password and parameters, for messages.
    pub fn name(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.clone(),
            Some(Host::Unix(directory)) => directory.display().to_string(),
            None => String::new(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!("postgres://{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }

    pub(super) fn tls(&self) -> Result<MakeRustlsConnect> {
        let roots = match self.root_cert.as_deref() {
            _ if self.verify == Verify::Nothing => Arc::new(RootCertStore::empty()),
            None | Some("system") => tls::system_roots(),
            Some(path) => Arc::new(tls::roots_in_file(Path::new(path))?),
        };
        let algorithms = tls::crypto_provider().signature_verification_algorithms;
        let verifier = Verifier { verify: self.verify, roots, algorithms };
        let builder = tls::client_builder().dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.client_cert, &self.client_key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read the key {key}"))?;
                builder.with_client_auth_cert(tls::certificates(Path::new(cert))?, key)?
            }
            _ => bail!("sslcert and sslkey must be given together"),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

#[derive(Debug)]
struct Verifier {
    verify: Verify,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.verify != Verify::Nothing {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
            if self.verify == Verify::IssuerAndName {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

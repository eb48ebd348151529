//! TLS settings for the listener, and for every connection that the program opens.

use std::{
    io,
    path::Path,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, ensure};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::config::Tls;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in a fraction of aws-lc's time")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn acceptor(tls: &Tls) -> anyhow::Result<TlsAcceptor> {
    let key = PrivateKeyDer::from_pem_file(&tls.key_file)
        .with_context(|| format!("cannot read a private key from {}", tls.key_file.display()))?;
    let mut config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates(&tls.cert_file)?, key)
        .with_context(|| format!("cannot serve {} with {}", tls.cert_file.display(), tls.key_file.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// Starts the settings of every TLS client, so that all use the same cipher suites and protocol versions. The caller
/// adds whom it trusts and its own certificate, if it has one.
pub fn client_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions of TLS")
}

/// Returns the settings for a backend. They trust only the CAs in `ca_file`, or the system's if there is no file.
pub fn client_config(ca_file: Option<&Path>) -> anyhow::Result<ClientConfig> {
    let roots = match ca_file {
        Some(path) => Arc::new(roots_in_file(path)?),
        None => system_roots(),
    };
    ensure!(!roots.is_empty(), "this system has no CA certificates; install them, or set `ca_file`");
    Ok(client_builder().with_root_certificates(roots).with_no_client_auth())
}

/// Returns the system's CA certificates, which are loaded once. The store is empty if the system has none.
pub fn system_roots() -> Arc<RootCertStore> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    ROOTS.clone()
}

/// Rewrites the handshake error for a server that presents a CA certificate as its own. `openssl req -x509` makes such
/// a certificate by default, and other clients accept it, so the user needs to be told what to change.
pub fn explain(error: io::Error) -> io::Error {
    if error.to_string().contains("CaUsedAsEndEntity") {
        return io::Error::other("its certificate is an authority's; issue one with basicConstraints=CA:FALSE");
    }
    error
}

/// Reads the certificates of a PEM file, which must hold at least one.
pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

pub fn roots_in_file(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).with_context(|| format!("cannot trust a certificate in {}", path.display()))?;
    }
    Ok(roots)
}

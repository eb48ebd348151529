//! Interprets libpq's TLS parameters, and the files that it looks for in `~/.postgresql`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use postgres::config::SslMode;
use rustls::{
    ClientConfig, SupportedProtocolVersion,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    postgres_certificate::{Verifier, Verify, as_version_3},
    postgres_parameters::Parameters,
};
use crate::tls;

pub(super) struct TlsSettings {
    pub mode: SslMode,
    verify: Verify,
    /// `None` stands for the system's roots.
    root_file: Option<PathBuf>,
    client_cert: Option<PathBuf>,
    client_key: Option<PathBuf>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_server_name: bool,
}

impl TlsSettings {
    pub fn new(parameters: &Parameters) -> Result<Self> {
        let wants_system_roots = parameters.get("sslrootcert") == Some("system");
        let root_file = parameters.file("sslrootcert", ".postgresql/root.crt").filter(|_| !wants_system_roots);
        let given_roots = if root_file.is_some() { Verify::Issuer } else { Verify::Nothing };
        let label = parameters.label("sslmode");
        let (mode, verify) = match parameters.raw("sslmode") {
            Some("disable") if wants_system_roots => {
                bail!("{label}=disable contradicts {}=system", parameters.label("sslrootcert"))
            }
            Some("disable") => (SslMode::Disable, Verify::Nothing),
            // Anyone can get a certificate from the system's roots, so with those roots the name must be checked too.
            None | Some("allow" | "prefer" | "require") if wants_system_roots => {
                (SslMode::Require, Verify::IssuerAndName)
            }
            None | Some("allow" | "prefer") => (SslMode::Prefer, given_roots),
            Some("require") => (SslMode::Require, given_roots),
            Some("verify-ca") if root_file.is_some() => (SslMode::Require, Verify::Issuer),
            Some("verify-ca" | "verify-full") => (SslMode::Require, Verify::IssuerAndName),
            Some(_) => bail!("{label} is not one of disable, allow, prefer, require, verify-ca, verify-full"),
        };
        if verify != Verify::Nothing {
            refuse_revocation_lists(parameters)?;
        }

        let may_send_certificate = mode != SslMode::Disable && parameters.get("sslcertmode") != Some("disable");
        Ok(Self {
            mode,
            verify,
            root_file,
            client_cert: parameters.file("sslcert", ".postgresql/postgresql.crt").filter(|_| may_send_certificate),
            client_key: parameters.file("sslkey", ".postgresql/postgresql.key"),
            versions: versions(parameters)?,
            sends_server_name: parameters.get("sslsni") != Some("0"),
        })
    }

    /// Reads the files anew for each connection, so that renewed certificates need no restart.
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let verifier = Verifier::new(self.verify, self.root_file.as_deref())?;
        let builder = ClientConfig::builder_with_provider(tls::crypto_provider())
            .with_protocol_versions(&self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.client_cert, &self.client_key) {
            (None, _) => builder.with_no_client_auth(),
            (Some(cert), None) => bail!("the client certificate {} has no key; name it in sslkey", cert.display()),
            (Some(cert), Some(key)) => builder.with_client_cert_resolver(Arc::new(client_identity(cert, key)?)),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = self.sends_server_name;
        Ok(MakeRustlsConnect::new(config))
    }
}

/// libpq would check the server's certificate against these lists, so to ignore one might be to trust a revoked key.
fn refuse_revocation_lists(parameters: &Parameters) -> Result<()> {
    let lists = [parameters.file("sslcrl", ".postgresql/root.crl"), parameters.get("sslcrldir").map(PathBuf::from)];
    match lists.into_iter().flatten().find(|path| path.exists()) {
        Some(path) => bail!("streamgauge cannot check the revocation list {}, so it does not connect", path.display()),
        None => Ok(()),
    }
}

fn versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>> {
    const NAMES: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
    let minor_version = |name, default| {
        let Some(value) = parameters.get(name) else { return Ok(default) };
        let position = NAMES.iter().position(|known| known.eq_ignore_ascii_case(value));
        position.with_context(|| format!("{} is not one of {}", parameters.label(name), NAMES.join(", ")))
    };
    let allowed = minor_version("ssl_min_protocol_version", 2)?..=minor_version("ssl_max_protocol_version", 3)?;
    let supported = [(3, &TLS13), (2, &TLS12)].into_iter();
    let versions: Vec<_> = supported.filter(|(minor, _)| allowed.contains(minor)).map(|(_, version)| version).collect();
    ensure!(
        !versions.is_empty(),
        "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3"
    );
    Ok(versions)
}

fn client_identity(cert_file: &Path, key_file: &Path) -> Result<SingleCertAndKey> {
    let chain = tls::certificates(cert_file)?;
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("cannot read an unencrypted PEM key from {}", key_file.display()))?;
    // rustls checks that the key fits the certificate, which it must be able to parse. The server gets the original.
    let mut identity = CertifiedKey::from_der(vec![as_version_3(&chain[0])], key, &tls::crypto_provider())
        .with_context(|| format!("cannot use {} with {}", cert_file.display(), key_file.display()))?;
    identity.cert = chain;
    Ok(identity.into())
}

#[cfg(test)]
mod tests {
    use super::{super::postgres_parameters::tests::collect, *};

    fn settings(query: &str, variables: &[(&str, &str)]) -> Result<(SslMode, Verify)> {
        let settings = TlsSettings::new(&collect(&format!("postgres://a?{query}"), variables)?)?;
        Ok((settings.mode, settings.verify))
    }

    #[test]
    fn the_systems_roots_are_never_trusted_without_the_name() {
        for query in ["sslrootcert=system", "sslrootcert=system&sslmode=prefer", "sslmode=verify-ca"] {
            assert_eq!(settings(query, &[]).unwrap(), (SslMode::Require, Verify::IssuerAndName));
        }
        let error = settings("sslrootcert=system", &[("PGSSLMODE", "disable")]).unwrap_err();
        assert_eq!(error.to_string(), "PGSSLMODE=disable contradicts sslrootcert=system");
    }

    #[test]
    fn a_revocation_list_is_refused_only_where_libpq_would_use_it() {
        let list = tempfile::NamedTempFile::new().unwrap();
        let variables = [("PGSSLCRL", list.path().to_str().unwrap())];
        assert_eq!(settings("sslmode=require", &variables).unwrap(), (SslMode::Require, Verify::Nothing));
        let error = settings("sslmode=require&sslrootcert=root.crt", &variables).unwrap_err();
        assert!(error.to_string().contains("revocation list"), "{error}");
    }
}

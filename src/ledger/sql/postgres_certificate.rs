//! Checks a PostgreSQL server's certificate by libpq's rules.
//!
//! rustls keeps to the web's rules, which refuse every certificate that PostgreSQL's manual shows how to make. Those
//! certificates name their host only in the common name, and are either self-signed authorities or of X.509 version 1.
//! This file allows these three things, and leaves chains and signatures to rustls.

use std::{net::IpAddr, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::{
    CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{
        AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName, SignatureVerificationAlgorithm, UnixTime,
    },
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate, TbsCertificate, Version,
    der::{Decode, Encode, oid::db::rfc4519::COMMON_NAME},
    ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName, name::GeneralName},
};

use crate::tls;

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Debug)]
pub(super) struct Verifier {
    verify: Verify,
    /// The certificates of `sslrootcert`, or `None` for the system's roots.
    trusted: Option<Vec<CertificateDer<'static>>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(verify: Verify, root_file: Option<&Path>) -> Result<Self> {
        let trusted = root_file.filter(|_| verify != Verify::Nothing).map(tls::certificates).transpose()?;
        Ok(Self { verify, trusted, algorithms: tls::crypto_provider().signature_verification_algorithms })
    }

    fn check_issuer(&self, leaf: &CertificateDer, intermediates: &[CertificateDer], now: UnixTime) -> Result<()> {
        let self_signed = fields_of(leaf).filter(|fields| fields.issuer == fields.subject);
        if let Some(fields) = &self_signed
            && self.trusted.iter().flatten().any(|trusted| trusted == leaf)
        {
            let validity = fields.validity;
            ensure!(is_in_date(fields, now), "it is valid only from {} to {}", validity.not_before, validity.not_after);
            return Ok(());
        }
        match self.check_chain(leaf, intermediates, now) {
            Ok(()) => Ok(()),
            Err(_) if self_signed.is_some() => {
                bail!("it is self-signed; to trust it, name a copy of it in sslrootcert")
            }
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                let issuer = fields_of(leaf).map(|fields| fields.issuer.to_string()).unwrap_or_default();
                bail!(
                    "its issuer {issuer:?} leads to no trusted root that is in date; name the root's certificate in \
                     sslrootcert, and append any intermediate ones to the server's"
                )
            }
            Err(rustls::Error::InvalidCertificate(CertificateError::BadSignature)) => {
                bail!(
                    "it was not signed by the trusted authority of that name; check that sslrootcert is the right file"
                )
            }
            Err(rustls::Error::InvalidCertificate(
                CertificateError::Expired | CertificateError::ExpiredContext { .. },
            )) => bail!("it, or an intermediate certificate, has expired; renew it"),
            // The leaf has been relabelled, so the version that rustls objects to is an intermediate's.
            Err(error) if error.to_string().contains("UnsupportedCertVersion") => {
                bail!("an intermediate certificate is no authority's; issue that one with `-extensions v3_ca`")
            }
            Err(error) => Err(tls::explain(std::io::Error::other(error)).into()),
        }
    }

    fn check_chain(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let roots = match &self.trusted {
            Some(trusted) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(trusted.iter().filter(|root| may_issue(root, now)).cloned());
                roots.into()
            }
            None => tls::system_roots(),
        };
        let Some(upgrade) = Upgrade::of(leaf) else {
            let leaf = ParsedCertificate::try_from(leaf)?;
            return verify_server_cert_signed_by_trust_anchor(&leaf, &roots, intermediates, now, self.algorithms.all);
        };
        let adapters: Vec<_> = self.algorithms.all.iter().map(|&inner| AsSigned { inner, upgrade: &upgrade }).collect();
        let algorithms: Vec<_> = adapters.iter().map(|adapter| adapter as _).collect();
        let leaf = ParsedCertificate::try_from(&upgrade.certificate)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, intermediates, now, &algorithms)
    }

    fn check_name(&self, leaf: &CertificateDer, intermediates: &[CertificateDer], host: &ServerName) -> Result<()> {
        if ParsedCertificate::try_from(leaf).and_then(|leaf| verify_server_name(&leaf, host)).is_ok() {
            return Ok(());
        }
        let fields = fields_of(leaf).context("its names cannot be read")?;
        let is_address = matches!(host, ServerName::IpAddress(_));
        let names = names_in(&fields, is_address)?;
        let host = host.to_str();
        if !names.iter().any(|name| name_matches(name, &host)) {
            bail!("it is for {names:?} and not for {host:?}; connect by one of its names, or issue one for this host");
        }
        // rustls applies an authority's name constraints only to the names that it matches itself. So the others count
        // only under authorities that the user has chosen, and that have no constraints.
        let is_unconstrained = |authority: &CertificateDer| {
            fields_of(authority).is_some_and(|fields| matches!(fields.get::<NameConstraints>(), Ok(None)))
        };
        match &self.trusted {
            Some(trusted) if trusted.iter().chain(intermediates).all(is_unconstrained) => Ok(()),
            _ => {
                let kind = if is_address { "IP" } else { "DNS" };
                Err(anyhow!("under this authority it must have subjectAltName={kind}:{host}; issue one that has"))
            }
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let refuse = |error| rustls::Error::General(format!("the server's certificate is refused: {error}"));
        if self.verify != Verify::Nothing {
            self.check_issuer(leaf, intermediates, now).map_err(refuse)?;
        }
        if self.verify == Verify::IssuerAndName {
            self.check_name(leaf, intermediates, host).map_err(refuse)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, &as_version_3(leaf), signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, &as_version_3(leaf), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn fields_of(certificate: &CertificateDer) -> Option<TbsCertificate> {
    Some(Certificate::from_der(certificate).ok()?.tbs_certificate)
}

fn is_in_date(fields: &TbsCertificate, now: UnixTime) -> bool {
    let from = fields.validity.not_before.to_unix_duration().as_secs();
    let until = fields.validity.not_after.to_unix_duration().as_secs();
    (from..=until).contains(&now.as_secs())
}

/// rustls trusts a root whatever it says of itself, but libpq refuses one that has expired or is no authority.
fn may_issue(root: &CertificateDer, now: UnixTime) -> bool {
    let Some(fields) = fields_of(root) else { return true };
    let is_leaf = matches!(fields.get(), Ok(Some((_, BasicConstraints { ca: false, .. }))));
    is_in_date(&fields, now) && !is_leaf
}

/// Returns the names that libpq compares with a host. The common name counts only if there is no alternative name of
/// the host's kind, which is an IP address or a DNS name.
fn names_in(fields: &TbsCertificate, host_is_address: bool) -> Result<Vec<String>> {
    let alternatives = fields.get::<SubjectAltName>()?.map(|(_, names)| names.0).unwrap_or_default();
    let mut names = Vec::new();
    let mut has_name_of_hosts_kind = false;
    for alternative in alternatives {
        match alternative {
            GeneralName::DnsName(name) => {
                has_name_of_hosts_kind |= !host_is_address;
                names.push(name.to_string());
            }
            GeneralName::IpAddress(octets) => {
                has_name_of_hosts_kind |= host_is_address;
                let version_4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
                let version_6 = <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from);
                names.push(version_4.or(version_6)?.to_string());
            }
            _ => {}
        }
    }
    if !has_name_of_hosts_kind {
        let mut attributes = fields.subject.0.iter().flat_map(|set| set.0.iter());
        let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
        names.extend(common_name.map(|name| String::from_utf8_lossy(name.value.value()).into_owned()));
    }
    names.dedup();
    Ok(names)
}

/// A leading `*.` stands for exactly one label.
fn name_matches(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, hosts_domain))) => !domain.is_empty() && domain.eq_ignore_ascii_case(hosts_domain),
        _ => name.eq_ignore_ascii_case(host),
    }
}

/// Returns the certificate in a form whose key rustls can read.
pub(super) fn as_version_3(certificate: &CertificateDer) -> CertificateDer<'static> {
    Upgrade::of(certificate).map_or_else(|| certificate.clone().into_owned(), |upgrade| upgrade.certificate)
}

/// A version 1 certificate, relabelled as version 3 because rustls parses no other. It says the same as before, since
/// version 1 is version 3 without extensions.
#[derive(Debug)]
struct Upgrade {
    certificate: CertificateDer<'static>,
    /// The fields as the issuer signed them.
    signed_fields: Vec<u8>,
    /// The fields as they are in `certificate`.
    relabelled_fields: Vec<u8>,
}

impl Upgrade {
    /// Returns `None` unless the certificate is of version 1.
    fn of(certificate: &CertificateDer) -> Option<Self> {
        let mut parsed = Certificate::from_der(certificate).ok()?;
        if parsed.tbs_certificate.version != Version::V1 || parsed.tbs_certificate.extensions.is_some() {
            return None;
        }
        let signed_fields = parsed.tbs_certificate.to_der().ok()?;
        parsed.tbs_certificate.version = Version::V3;
        let relabelled_fields = parsed.tbs_certificate.to_der().ok()?;
        Some(Self { certificate: parsed.to_der().ok()?.into(), signed_fields, relabelled_fields })
    }
}

/// Checks the signature of a relabelled certificate against the fields that its issuer signed. It checks every other
/// signature as usual.
#[derive(Debug)]
struct AsSigned<'a> {
    inner: &'static dyn SignatureVerificationAlgorithm,
    upgrade: &'a Upgrade,
}

impl SignatureVerificationAlgorithm for AsSigned<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let is_relabelled = message == self.upgrade.relabelled_fields;
        let message = if is_relabelled { &self.upgrade.signed_fields } else { message };
        self.inner.verify_signature(key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{CertificateParams, CertifiedIssuer, DnType, GeneralSubtree, IsCa, KeyPair, date_time_ymd};

    use super::*;

    /// A day in 2027.
    const NOW: Duration = Duration::from_secs(1_800_000_000);

    fn named(common_name: &str, alternatives: &[&str]) -> CertificateParams {
        let alternatives: Vec<_> = alternatives.iter().map(|&name| name.to_owned()).collect();
        let mut params = CertificateParams::new(alternatives).unwrap();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params
    }

    fn root(change: impl FnOnce(&mut CertificateParams)) -> CertifiedIssuer<'static, KeyPair> {
        let mut params = named("root", &[]);
        params.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        change(&mut params);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn check(leaf: &CertificateDer, trusted: &CertificateDer<'static>, host: &str) -> Result<(), String> {
        let mut verifier = Verifier::new(Verify::IssuerAndName, None).unwrap();
        verifier.trusted = Some(vec![trusted.clone()]);
        let now = UnixTime::since_unix_epoch(NOW);
        let result = verifier.verify_server_cert(leaf, &[], &host.try_into().unwrap(), &[], now);
        result.map(drop).map_err(|error| error.to_string())
    }

    fn check_issued(params: CertificateParams, root: &CertifiedIssuer<KeyPair>, host: &str) -> Result<(), String> {
        let leaf = params.signed_by(&KeyPair::generate().unwrap(), root).unwrap();
        check(leaf.der(), root.der(), host)
    }

    #[test]
    fn names_match_as_in_libpq() {
        let root = root(|_| {});
        for (common_name, alternatives, host, matches) in [
            ("DB.test", &[][..], "db.test", true),
            ("db.test", &[], "other.test", false),
            ("db.test", &["other.test"], "db.test", false),
            ("db.test", &["127.0.0.1"], "db.test", true),
            ("*.db.test", &[], "a.db.test", true),
            ("*.db.test", &[], "a.b.db.test", false),
            ("*.db.test", &[], "db.test", false),
            ("127.0.0.1", &["db.test"], "127.0.0.1", true),
            ("127.0.0.1", &["127.0.0.2"], "127.0.0.1", false),
        ] {
            let result = check_issued(named(common_name, alternatives), &root, host);
            assert_eq!(result.is_ok(), matches, "{common_name} {alternatives:?} {host}: {result:?}");
        }
    }

    #[test]
    fn a_common_name_does_not_get_around_name_constraints() {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("ours.test".into())];
        let constraints = rcgen::NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() };
        let root = root(|params| params.name_constraints = Some(constraints));
        assert_eq!(check_issued(named("db", &["db.ours.test"]), &root, "db.ours.test"), Ok(()));
        let error = check_issued(named("db.theirs.test", &[]), &root, "db.theirs.test").unwrap_err();
        assert!(error.contains("subjectAltName=DNS:db.theirs.test"), "{error}");
    }

    #[test]
    fn a_root_that_has_expired_or_is_no_authority_vouches_for_nobody() {
        let expired = root(|params| params.not_after = date_time_ymd(2020, 1, 1));
        let no_authority = root(|params| params.is_ca = IsCa::ExplicitNoCa);
        for root in [&expired, &no_authority] {
            let error = check_issued(named("db", &["db"]), root, "db").unwrap_err();
            assert!(error.contains("no trusted root"), "{error}");
        }
        assert_eq!(check(no_authority.der(), no_authority.der(), "root"), Ok(()));
        let error = check(expired.der(), expired.der(), "root").unwrap_err();
        assert!(error.contains("to 2020-01-01"), "{error}");
    }
}

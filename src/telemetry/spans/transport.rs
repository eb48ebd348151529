//! Builds the OTLP client, for gRPC or for HTTP.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Request, Response};
use opentelemetry_http::HttpError;
use opentelemetry_otlp::{Protocol, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use opentelemetry_sdk::trace::SpanExporter as _;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use prost::Message;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tonic::{
    metadata::MetadataMap,
    transport::{Certificate, ClientTlsConfig, Identity},
};

use super::settings::Settings;
use crate::{
    http_client::{self, HttpClient, Options},
    tls, uri,
};

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// What the HTTP transport saw during the latest export. The OTLP client passes neither on, so they are shared here.
#[derive(Debug, Default)]
pub struct ExportDetails {
    pub rejected_spans: u64,
    pub network_error: Option<String>,
}

/// Builds the client without connecting. It must be called inside the runtime that will drive the client.
pub fn exporter(settings: &Settings, details: Arc<Mutex<ExportDetails>>) -> anyhow::Result<SpanExporter> {
    // gRPC does not use these settings, but needs their checks: tonic silently accepts a file with no certificate.
    let tls = tls_config(settings)?;
    let mut exporter = if settings.grpc { grpc_exporter(settings)? } else { http_exporter(settings, tls, details)? };
    exporter.set_resource(&settings.resource);
    Ok(exporter)
}

fn grpc_exporter(settings: &Settings) -> anyhow::Result<SpanExporter> {
    let mut builder = SpanExporter::builder()
        .with_tonic()
        .with_endpoint(settings.endpoint.to_string())
        .with_metadata(grpc_metadata(settings))
        .with_retry_policy(retry_policy())
        .with_timeout(settings.timeout);
    if uri::is_https(&settings.endpoint) {
        builder = builder.with_tls_config(grpc_tls_config(settings));
    }
    Ok(builder.build()?)
}

fn http_exporter(
    settings: &Settings,
    tls: ClientConfig,
    details: Arc<Mutex<ExportDetails>>,
) -> anyhow::Result<SpanExporter> {
    let client = HttpClient::new(Options { tls: Some(tls), ..Options::default() });
    let builder = SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .with_endpoint(settings.endpoint.to_string())
        .with_timeout(settings.timeout)
        .with_headers(settings.headers.iter().cloned().collect())
        .with_retry_policy(retry_policy())
        .with_http_client(HttpTransport { client, details });
    Ok(builder.build()?)
}

/// Only the timeout ends the retries of a batch. The client's own policy gives up within a second.
fn retry_policy() -> RetryPolicy {
    RetryPolicy::recommended().with_max_retries(usize::MAX).with_max_delay(MAX_RETRY_DELAY)
}

fn grpc_metadata(settings: &Settings) -> MetadataMap {
    let headers = settings.headers.iter().filter_map(|(name, value)| {
        let value: Vec<u8> = percent_decode_str(value).collect();
        Some((name.parse().ok()?, value.try_into().ok()?))
    });
    MetadataMap::from_headers(headers.collect())
}

fn tls_config(settings: &Settings) -> anyhow::Result<ClientConfig> {
    let builder = tls::client_builder().with_root_certificates(trusted_roots(settings)?);
    let Some(identity) = &settings.identity else { return Ok(builder.with_no_client_auth()) };
    // The parser's error is dropped, since it may quote the key.
    let key = PrivateKeyDer::from_pem_slice(&identity.key_pem).ok();
    let key = key.context("the file in OTEL_EXPORTER_OTLP_CLIENT_KEY holds no PEM private key")?;
    let chain = certificates_in(&identity.chain_pem);
    builder.with_client_auth_cert(chain, key).context("cannot use OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE")
}

fn trusted_roots(settings: &Settings) -> anyhow::Result<Arc<RootCertStore>> {
    if let Some(pem) = &settings.ca_pem {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates_in(pem));
        ensure!(!roots.is_empty(), "the file in OTEL_EXPORTER_OTLP_CERTIFICATE holds no PEM certificate");
        return Ok(Arc::new(roots));
    }
    if !uri::is_https(&settings.endpoint) {
        return Ok(Arc::new(RootCertStore::empty()));
    }
    let roots = tls::system_roots();
    ensure!(!roots.is_empty(), "this system has no CA certificates; set OTEL_EXPORTER_OTLP_CERTIFICATE");
    Ok(roots)
}

fn certificates_in(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect()
}

/// tonic has its own type for TLS settings, and cannot be given a `ClientConfig`.
fn grpc_tls_config(settings: &Settings) -> ClientTlsConfig {
    let config = match &settings.ca_pem {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    match &settings.identity {
        Some(identity) => config.identity(Identity::from_pem(&identity.chain_pem, &identity.key_pem)),
        None => config,
    }
}

#[derive(Debug)]
struct HttpTransport {
    client: HttpClient,
    details: Arc<Mutex<ExportDetails>>,
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for HttpTransport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = match self.client.send(request).await {
            Ok(response) => response,
            Err(error) => {
                self.details.lock().network_error = Some(error.to_string());
                return Err(error.into());
            }
        };
        let (head, body) = response.into_parts();
        let body = http_client::read_body(body, MAX_RESPONSE_BYTES).await?;
        let rejected_spans = if head.status.is_success() { rejected_spans(&body) } else { 0 };
        *self.details.lock() = ExportDetails { rejected_spans, network_error: None };
        Ok(Response::from_parts(head, body))
    }
}

/// Reads the number of spans that the collector rejected from the body of a successful response.
fn rejected_spans(body: &[u8]) -> u64 {
    let Ok(response) = ExportTraceServiceResponse::decode(body) else { return 0 };
    let Some(partial_success) = response.partial_success else { return 0 };
    partial_success.rejected_spans.try_into().unwrap_or(0)
}

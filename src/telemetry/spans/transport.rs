//! Builds the OTLP exporter for either protocol.

use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use opentelemetry_sdk::trace::SpanExporter as _;
use parking_lot::Mutex;
use prost::Message;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::settings::Settings;

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// What the HTTP client saw during an export, and the exporter does not pass on.
#[derive(Debug, Default)]
pub struct Remarks {
    pub rejected_spans: u64,
    pub network_error: Option<String>,
}

/// Connects to nothing yet. It must be called within the runtime that will drive it.
pub fn exporter(settings: &Settings, remarks: Arc<Mutex<Remarks>>) -> anyhow::Result<SpanExporter> {
    let (endpoint, timeout) = (settings.endpoint.to_string(), settings.timeout);
    // This also checks the certificates for gRPC, which would take an empty file in silence.
    let tls = tls_config(settings)?;
    let mut exporter = if settings.grpc {
        let builder = SpanExporter::builder().with_tonic().with_endpoint(endpoint).with_timeout(timeout);
        if is_https(settings) { builder.with_tls_config(grpc_tls_config(settings)) } else { builder }.build()?
    } else {
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        let client = Client::builder(TokioExecutor::new()).build(connector);
        let builder = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
        builder.with_endpoint(endpoint).with_timeout(timeout).with_http_client(Http { client, remarks }).build()?
    };
    exporter.set_resource(&settings.resource);
    Ok(exporter)
}

fn is_https(settings: &Settings) -> bool {
    settings.endpoint.scheme_str() == Some("https")
}

fn tls_config(settings: &Settings) -> anyhow::Result<ClientConfig> {
    let certificates = |pem| CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect::<Vec<_>>();
    let mut roots = RootCertStore::empty();
    if let Some(pem) = &settings.authority {
        roots.add_parsable_certificates(certificates(pem));
        ensure!(!roots.is_empty(), "the file in OTEL_EXPORTER_OTLP_CERTIFICATE holds no PEM certificate");
    } else if is_https(settings) {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "this system has no CA certificates; set OTEL_EXPORTER_OTLP_CERTIFICATE");
    }
    let builder = ClientConfig::builder_with_provider(crate::tls::crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let Some((chain, key)) = &settings.identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(key).ok();
    let key = key.context("the file in OTEL_EXPORTER_OTLP_CLIENT_KEY holds no PEM private key")?;
    builder.with_client_auth_cert(certificates(chain), key).context("cannot use OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE")
}

fn grpc_tls_config(settings: &Settings) -> ClientTlsConfig {
    let config = match &settings.authority {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    match &settings.identity {
        Some((chain, key)) => config.identity(Identity::from_pem(chain, key)),
        None => config,
    }
}

#[derive(Debug)]
struct Http {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    remarks: Arc<Mutex<Remarks>>,
}

#[async_trait::async_trait]
impl HttpClient for Http {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let response = self.client.request(request.map(Full::new)).await.map_err(|error| {
            let error = anyhow::Error::new(error);
            self.remarks.lock().network_error = Some(error.root_cause().to_string());
            error
        })?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes();
        let answer = ExportTraceServiceResponse::decode(&*body).ok().filter(|_| head.status.is_success());
        let rejected = answer.and_then(|answer| answer.partial_success).map_or(0, |partial| partial.rejected_spans);
        *self.remarks.lock() = Remarks { rejected_spans: rejected.try_into().unwrap_or(0), network_error: None };
        Ok(http::Response::from_parts(head, body))
    }
}

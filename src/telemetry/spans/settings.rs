//! Reads the standard `OTEL_*` variables. The OTLP client reads the one for compression itself.
//!
//! As the specification says, a value that is not understood gets a warning and its default. An endpoint or a
//! certificate that cannot be used is an error: guessing there would send spans to the wrong place.

use std::{fs, str::FromStr, time::Duration};

use anyhow::{Context, bail};
use http::Uri;
use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use percent_encoding::percent_decode_str;

use super::sampler::Sampler;

pub struct Settings {
    pub grpc: bool,
    pub endpoint: Uri,
    /// The values are still percent-encoded.
    pub headers: Vec<(String, String)>,
    /// The CAs to trust instead of the system's.
    pub ca_pem: Option<Vec<u8>>,
    pub identity: Option<ClientIdentity>,
    pub timeout: Duration,
    pub sampler: Sampler,
    pub resource: Resource,
    pub queue_size: usize,
    pub batch_size: usize,
    pub delay: Duration,
}

/// The certificate chain and private key for mutual TLS.
pub struct ClientIdentity {
    pub chain_pem: Vec<u8>,
    pub key_pem: Vec<u8>,
}

/// Wraps the function that looks up an environment variable, so that tests can pass their own.
pub struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// An empty variable counts as unset.
    fn text(&self, name: &str) -> Option<String> {
        self.0(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn lowercase(&self, name: &str) -> Option<String> {
        self.text(name).map(|value| value.to_ascii_lowercase())
    }

    fn number<T: FromStr>(&self, name: &str, is_valid: impl Fn(&T) -> bool) -> Option<T> {
        let text = self.text(name)?;
        let number = text.parse().ok().filter(is_valid);
        if number.is_none() {
            tracing::warn!("{name} cannot be {text:?}; using the default");
        }
        number
    }

    fn count(&self, name: &str, default: usize) -> usize {
        self.number(name, |&count| (1..=1 << 24).contains(&count)).unwrap_or(default)
    }

    fn millis(&self, name: &str, default: u32) -> Duration {
        Duration::from_millis(self.number(name, |&millis| millis > 0).unwrap_or(default).into())
    }

    /// Returns the name of the variable for an exporter option. The one for traces, if set, overrides the general one.
    fn option_name(&self, option: &str) -> String {
        let specific = format!("OTEL_EXPORTER_OTLP_TRACES_{option}");
        if self.text(&specific).is_some() { specific } else { format!("OTEL_EXPORTER_OTLP_{option}") }
    }

    fn file(&self, option: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let name = self.option_name(option);
        self.text(&name).map(|path| fs::read(&path).with_context(|| format!("{name}: cannot read {path}"))).transpose()
    }

    fn is_enabled(&self) -> bool {
        if self.lowercase("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") {
            return false;
        }
        let Some(exporters) = self.lowercase("OTEL_TRACES_EXPORTER") else {
            return self.text(&self.option_name("ENDPOINT")).is_some();
        };
        let has_otlp = exporters.split(',').any(|exporter| exporter.trim() == "otlp");
        if !has_otlp && exporters != "none" {
            tracing::warn!("OTEL_TRACES_EXPORTER is {exporters:?}, and only otlp is supported; no spans are sent");
        }
        has_otlp
    }

    fn is_grpc(&self) -> bool {
        let name = self.option_name("PROTOCOL");
        match self.lowercase(&name).as_deref() {
            Some("grpc") => true,
            Some("http/protobuf") | None => false,
            Some(other) => {
                tracing::warn!("{name} is {other:?}, not grpc or http/protobuf; using http/protobuf");
                false
            }
        }
    }

    fn endpoint(&self, grpc: bool) -> anyhow::Result<Uri> {
        let name = self.option_name("ENDPOINT");
        let default = if grpc { "http://localhost:4317" } else { "http://localhost:4318" };
        let mut url = self.text(&name).unwrap_or_else(|| default.into());
        if grpc && !url.contains("://") {
            let insecure = self.lowercase(&self.option_name("INSECURE")).is_some_and(|value| value == "true");
            url.insert_str(0, if insecure { "http://" } else { "https://" });
        } else if !grpc && !name.contains("TRACES") {
            // The general variable gives a base URL, and the one for traces a complete URL.
            url = format!("{}/v1/traces", url.trim_end_matches('/'));
        }
        // The value is not shown, since it may hold a password.
        match url.parse::<Uri>() {
            Ok(url) if url.authority().is_some_and(|authority| authority.as_str().contains('@')) => {
                bail!("{name} must not hold a user name; put credentials in OTEL_EXPORTER_OTLP_HEADERS")
            }
            Ok(url) if matches!(url.scheme_str(), Some("http" | "https")) && url.host() != Some("") => Ok(url),
            _ => bail!("{name} must be an http or https URL, such as {default}"),
        }
    }

    fn identity(&self) -> anyhow::Result<Option<ClientIdentity>> {
        match (self.file("CLIENT_CERTIFICATE")?, self.file("CLIENT_KEY")?) {
            (Some(chain_pem), Some(key_pem)) => Ok(Some(ClientIdentity { chain_pem, key_pem })),
            (None, None) => Ok(None),
            _ => bail!("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY must be set together"),
        }
    }

    /// The OTLP client reads these too, but lets an empty variable for traces hide the general one.
    fn headers(&self) -> Vec<(String, String)> {
        let list = self.text(&self.option_name("HEADERS")).unwrap_or_default();
        let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
        pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty()).collect()
    }

    fn sampler(&self) -> Sampler {
        let name = self.lowercase("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into());
        let ratio = match name.trim_start_matches("parentbased_") {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => {
                self.number("OTEL_TRACES_SAMPLER_ARG", |ratio| (0.0..=1.0).contains(ratio)).unwrap_or(1.0)
            }
            _ => {
                tracing::warn!("OTEL_TRACES_SAMPLER is {name:?}, which is not supported; using parentbased_always_on");
                return Sampler { follows_parent: true, ratio: 1.0 };
            }
        };
        Sampler { follows_parent: name.starts_with("parentbased_"), ratio }
    }

    /// These are parsed here because the SDK's detector neither decodes values nor lets `OTEL_SERVICE_NAME` win.
    fn resource(&self) -> Resource {
        let list = self.text("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
        let instance_id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        Resource::builder_empty()
            .with_detector(Box::new(opentelemetry_sdk::resource::TelemetryResourceDetector))
            .with_service_name(env!("CARGO_PKG_NAME"))
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
            .with_attribute(KeyValue::new("service.instance.id", instance_id.to_string()))
            .with_attributes(pairs.map(|(key, value)| KeyValue::new(decode(key), decode(value))))
            .with_attributes(self.text("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
            .build()
    }

    /// Returns `None` if tracing is not enabled.
    pub fn settings(&self) -> anyhow::Result<Option<Settings>> {
        if !self.is_enabled() {
            return Ok(None);
        }
        let compression = self.option_name("COMPRESSION");
        if let Some(other) = self.lowercase(&compression).filter(|value| value != "gzip" && value != "none") {
            tracing::warn!("{compression} is {other:?}, not gzip or none; ignoring it");
        }
        let grpc = self.is_grpc();
        let queue_size = self.count("OTEL_BSP_MAX_QUEUE_SIZE", 16_384);
        Ok(Some(Settings {
            grpc,
            endpoint: self.endpoint(grpc)?,
            headers: self.headers(),
            ca_pem: self.file("CERTIFICATE")?,
            identity: self.identity()?,
            timeout: self
                .millis(&self.option_name("TIMEOUT"), 10_000)
                .min(self.millis("OTEL_BSP_EXPORT_TIMEOUT", 30_000)),
            sampler: self.sampler(),
            resource: self.resource(),
            queue_size,
            batch_size: self.count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512).min(queue_size),
            delay: self.millis("OTEL_BSP_SCHEDULE_DELAY", 1000),
        }))
    }
}

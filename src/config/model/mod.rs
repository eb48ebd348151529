//! The settings as the rest of the program reads them. Field names are the keys of the file.

mod budget;
mod price;

use std::{fmt, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use http::{HeaderName, HeaderValue, Uri};
use jiff::tz::TimeZone;
use wildmatch::WildMatch;

pub use self::{budget::*, price::*};
use super::{RouteTable, catalog::CatalogData};
use crate::record::{Elapsed, Family, Labels, Outcome, Usd};

/// One validated snapshot of every setting, including the secrets that the file refers to.
///
/// `Config::load_for_serving` or `Config::load` builds it. A reload builds a new one and hands it to each part of the
/// server, so a `Config` that is in use never changes.
#[derive(Clone, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    /// A SQLite path or a `postgres://` URL, which may hold a password.
    pub ledger: Secret,
    /// The number of threads that relay streams. The default is one for each core.
    pub workers: Option<usize>,
    pub tls: Option<Tls>,
    /// The token from `admin_token_env` or `admin_token_file`.
    pub admin_token: Option<Secret>,
    /// Lets a proxy that holds backend keys listen beyond loopback without tenants.
    pub allow_anonymous: bool,
    /// Each is an origin or `*`.
    pub cors_origins: Vec<String>,
    /// A file that gets one line of JSON for each request, or `-` for standard output.
    pub access_log: Option<PathBuf>,
    /// Lets records hold the messages of errors, which may quote a prompt.
    pub record_error_messages: bool,
    /// How long streams may go on after SIGTERM.
    pub drain_timeout: Duration,
    pub limits: Limits,
    pub retry: Retry,
    pub health: Health,
    pub backends: Vec<Arc<Backend>>,
    pub routes: RouteTable,
    pub tenants: Vec<Tenant>,
    pub budgets: Vec<Budget>,
    /// The zone whose calendar says when an hour, a day or a month begins.
    pub timezone: TimeZone,
    pub tasks: Tasks,
    /// The labels that are taken from each request, by name.
    pub labels: Vec<(String, LabelSource)>,
    pub prices: Prices,
    /// The data of `catalog_file`. It is the bundled catalog without that key, and for commands that price nothing.
    pub catalog: CatalogData,
    pub slo: Option<Slo>,
    pub retention: Retention,
    pub spool: Spool,
    pub metrics: Metrics,
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// PEM files for the proxy listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_body: usize,
    pub max_head: usize,
    /// The most bytes that all buffered request bodies may take together.
    pub max_buffered: usize,
    pub max_connections: usize,
    /// The time limit for a TLS handshake, for a request's head, and for an idle connection.
    pub head_timeout: Duration,
    /// The time limit for receiving a request's whole body.
    pub body_timeout: Duration,
    /// How long a client may read nothing while there is output waiting for it.
    pub send_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Retry {
    /// The allowed ratio of retries to requests, over the last ten seconds.
    pub budget: f32,
    /// The retries per second that are allowed on top of `budget`.
    pub min_per_second: u32,
    pub backoff: Duration,
    /// The longest wait before a retry. The proxy does not wait for a longer `Retry-After`.
    pub max_backoff: Duration,
    /// True if a failure that the proxy has already retried should tell the client not to retry it again.
    pub stop_client_retries: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// The number of consecutive failures that ejects an instance.
    pub eject_after: u32,
    pub probe_interval: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub name: String,
    /// An `http` or `https` URL with no user name and no trailing slash. It may have a query.
    pub url: Uri,
    pub weight: u32,
    pub hourly_usd: Option<Usd>,
    /// The provider's name in the price catalog.
    pub provider: Option<String>,
    /// It multiplies the catalog's prices.
    pub price_factor: Factor,
    /// The families of APIs that it serves. `None` means all of them.
    pub apis: Option<Vec<Family>>,
    /// The limit applies to each instance, and each replica of the proxy counts on its own.
    pub max_in_flight: Option<usize>,
    pub max_queue: usize,
    pub queue_timeout: Duration,
    pub connect_timeout: Duration,
    /// The key from `api_key_env` or `api_key_file`. It is a valid header value.
    pub api_key: Option<Secret>,
    /// `authorization` carries `Bearer KEY`, and any other header the bare key. `None` leaves the choice to the proxy.
    pub api_key_header: Option<HeaderName>,
    /// The headers to add to each request. Their values are marked sensitive, so `Debug` hides them.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// True if the proxy adds a secret to its requests: `api_key`, one of `headers`, or a parameter of `url`.
    pub has_key: bool,
    pub ca_file: Option<PathBuf>,
    /// True for `discover = "dns"`.
    pub discover_dns: bool,
    pub discover_interval: Duration,
    pub ask_for_usage: bool,
    pub require_finish_reason: bool,
    /// The backend's nonstandard finish reasons, with the outcome that each stands for.
    pub finish_reasons: Option<Arc<[(String, Outcome)]>>,
    pub metrics_url: Option<Uri>,
    pub metrics_interval: Duration,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub model: WildMatch,
    pub backends: Vec<String>,
    pub fallbacks: Vec<Fallback>,
    pub max_attempts: u32,
    pub first_token_timeout: Option<Duration>,
    /// How long the proxy may hold back the response while it waits to see whether `first_token_timeout` passes.
    pub max_hold: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    /// True for `affinity = "task"`.
    pub task_affinity: bool,
    pub slo: Option<Slo>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub backend: String,
    pub model: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    pub name: String,
    /// The SHA-256 of the tenant's key. It is `None` if the command did not look secrets up.
    pub key_sha256: Option<[u8; 32]>,
    /// Every request of the tenant has these, whatever its client sends.
    pub labels: Labels,
    pub limits: TenantLimits,
}

/// Each replica of the proxy counts on its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TenantLimits {
    pub max_in_flight: Option<usize>,
    pub requests_per_minute: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tasks {
    pub idle_timeout: Duration,
    pub infer: bool,
    pub turn_ids: Vec<IdSource>,
    pub session_ids: Vec<IdSource>,
    pub use_trace_id: bool,
    pub link_conversations: bool,
}

/// The place in a request that holds an id. Each variant's comment gives its syntax in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IdSource {
    /// `NAME`
    Header(HeaderName),
    /// `NAME:FIELD`, for a header that holds a JSON object.
    JsonField(HeaderName, String),
    /// `baggage:KEY`
    Baggage(String),
}

/// The place in a request that holds a label's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LabelSource {
    Head(IdSource),
    /// `body:FIELD`, or `body:FIELD.KEY` for a field that holds an object.
    Body {
        field: String,
        key: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slo {
    pub ttft: Option<Elapsed>,
    pub first_answer: Option<Elapsed>,
    pub tpot: Option<Elapsed>,
    /// The limit on a request's token gaps at `percentile`.
    pub itl: Option<Elapsed>,
    pub max_gap: Option<Elapsed>,
    /// A percentage from 1 to 100.
    pub percentile: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retention {
    pub gaps: Duration,
    pub records: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spool {
    /// By default the spool is beside a SQLite ledger, or in the working directory for PostgreSQL.
    pub dir: Option<PathBuf>,
    pub max_size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metrics {
    /// The cardinality limit for each label.
    pub max_label_values: usize,
}

const MIB: usize = 1 << 20;
const DAY: Duration = Duration::from_hours(24);

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 7400).into(),
            admin_listen: ([127, 0, 0, 1], 7401).into(),
            ledger: Secret("streamgauge.db".into()),
            workers: None,
            tls: None,
            admin_token: None,
            allow_anonymous: false,
            record_error_messages: false,
            cors_origins: vec![],
            access_log: None,
            drain_timeout: Duration::from_secs(25),
            limits: Limits {
                max_body: 64 * MIB,
                max_head: 64 << 10,
                max_buffered: 1024 * MIB,
                max_connections: 50_000,
                head_timeout: Duration::from_secs(75),
                body_timeout: Duration::from_mins(2),
                send_timeout: Duration::from_mins(5),
            },
            retry: Retry {
                budget: 0.2,
                min_per_second: 10,
                backoff: Duration::from_millis(100),
                max_backoff: Duration::from_secs(5),
                stop_client_retries: false,
            },
            health: Health { eject_after: 3, probe_interval: Duration::from_secs(2) },
            backends: vec![],
            routes: RouteTable::default(),
            tenants: vec![],
            budgets: vec![],
            timezone: TimeZone::UTC,
            tasks: Tasks::default(),
            labels: vec![],
            prices: Prices::default(),
            catalog: CatalogData::bundled(),
            slo: None,
            retention: Retention { gaps: 30 * DAY, records: 400 * DAY },
            spool: Spool { dir: None, max_size: 1 << 30 },
            metrics: Metrics { max_label_values: 50 },
        }
    }
}

impl Config {
    /// The SLO that a request for `model` is judged by: that of its route, or else the general one.
    pub fn slo_for(&self, model: Option<&str>) -> Option<&Slo> {
        let route = self.routes.position_of(model).map(|index| &self.routes[index]);
        route.and_then(|route| route.slo.as_ref()).or(self.slo.as_ref())
    }
}

impl Default for Tasks {
    fn default() -> Self {
        let header = |name| IdSource::Header(HeaderName::from_static(name));
        let codex = |field: &str| IdSource::JsonField(HeaderName::from_static("x-codex-turn-metadata"), field.into());
        let sessions = [
            "x-claude-code-session-id",
            "session-id",
            "session_id",
            "x-session-id",
            "helicone-session-id",
            "x-litellm-trace-id",
            "x-litellm-session-id",
            "x-portkey-trace-id",
        ];
        Self {
            idle_timeout: Duration::from_mins(5),
            infer: true,
            // A subagent of Codex has turns of its own, and its root is the turn that the user began.
            turn_ids: vec![header("x-claude-code-prompt-id"), codex("root_turn_id"), codex("turn_id")],
            session_ids: sessions.map(header).into_iter().chain([IdSource::Baggage("session.id".into())]).collect(),
            use_trace_id: false,
            link_conversations: true,
        }
    }
}

impl Backend {
    pub fn serves(&self, family: Family) -> bool {
        self.apis.as_ref().is_none_or(|apis| apis.contains(&family))
    }

    pub fn uses_catalog(&self) -> bool {
        self.provider.is_some() && self.hourly_usd.is_none()
    }

    pub fn new(name: String, url: Uri) -> Self {
        Self {
            name,
            url,
            weight: 1,
            hourly_usd: None,
            provider: None,
            price_factor: Factor::ONE,
            apis: None,
            max_in_flight: None,
            max_queue: 100,
            queue_timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(5),
            api_key: None,
            api_key_header: None,
            headers: vec![],
            has_key: false,
            ca_file: None,
            discover_dns: false,
            discover_interval: Duration::from_secs(5),
            ask_for_usage: true,
            require_finish_reason: true,
            finish_reasons: None,
            metrics_url: None,
            metrics_interval: Duration::from_secs(5),
        }
    }
}

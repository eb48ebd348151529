//! The admin listener: metrics, health probes, the JSON API and the dashboard. It never writes to the ledger.

mod api;
mod budgets;
mod dashboard;
mod error;
mod guard;
mod listener;
mod listing;
mod parameters;
mod reader_pool;

use std::{
    net::{IpAddr, SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Context;
use arc_swap::ArcSwap;
use axum::{
    Extension, Router,
    extract::State,
    http::{
        HeaderMap, StatusCode, Uri,
        header::{CONTENT_TYPE, USER_AGENT},
    },
    middleware,
    response::IntoResponse,
    routing::get,
};
use tokio::sync::{Mutex, oneshot};
use tower_http::compression::{CompressionLayer, CompressionLevel};

use self::{budgets::TaskCostCache, error::AdminError, reader_pool::ReaderPool};
use crate::{
    background::{self, Thread},
    budget::Budgets,
    config::Config,
    ports::Fleet,
};

/// Renders the Prometheus page. The argument identifies the scraper if it is a Prometheus server, and is `None`
/// otherwise.
pub type MetricsPage = Arc<dyn Fn(Option<&str>) -> String + Send + Sync>;

/// What the admin listener needs from the rest of the server.
pub struct AdminDeps {
    /// `config.listen` must be the address that the proxy is bound to, so never port 0.
    pub config: Config,
    pub metrics: MetricsPage,
    pub fleet: Arc<dyn Fleet>,
    pub budgets: Arc<Budgets>,
}

/// Owns the admin listener's thread and the state that its handlers share.
///
/// Call `start`, then `set_ready(true)` once the proxy is serving, `reload` whenever the configuration changes, and
/// `stop` last. `/readyz` fails while the server is not ready.
pub struct Admin {
    state: Arc<AdminState>,
    stop: oneshot::Sender<()>,
    thread: Thread,
}

/// The state that all handlers share.
struct AdminState {
    config: ArcSwap<Config>,
    metrics: MetricsPage,
    /// Scrapes run one at a time, so that many at once cannot occupy many threads.
    scrape_lock: Arc<Mutex<()>>,
    fleet: Arc<dyn Fleet>,
    budgets: Arc<Budgets>,
    task_costs: TaskCostCache,
    proxy_address: SocketAddr,
    readers: ReaderPool,
    ready: AtomicBool,
}

impl Admin {
    pub fn start(socket: TcpListener, parts: AdminDeps) -> anyhow::Result<Self> {
        let state = Arc::new(AdminState {
            proxy_address: parts.config.listen,
            readers: ReaderPool::new(parts.config.ledger.clone()),
            config: ArcSwap::from_pointee(parts.config),
            metrics: parts.metrics,
            scrape_lock: Arc::default(),
            fleet: parts.fleet,
            budgets: parts.budgets,
            task_costs: TaskCostCache::default(),
            ready: AtomicBool::new(false),
        });
        let (stop, stopped) = oneshot::channel();
        let thread = listener::spawn(socket, routes(&state), stopped).context("cannot start the admin listener")?;
        Ok(Self { state, stop, thread })
    }

    pub fn set_ready(&self, ready: bool) {
        self.state.ready.store(ready, Ordering::Relaxed);
    }

    /// Applies a new token, SLO and list of backends. The ledger cannot be changed.
    pub fn reload(&self, config: &Config) {
        self.state.config.store(Arc::new(config.clone()));
    }

    /// Stops without waiting for reports that are still being computed.
    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

/// A layer applies only to the routes added before it, so the two probes need no token. Nor do the dashboard's
/// assets, which hold no data, and which the page that asks for the token uses.
fn routes(state: &Arc<AdminState>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .merge(api::routes())
        .merge(dashboard::routes())
        .method_not_allowed_fallback(async || {
            let message = "the admin listener is read-only; send verdicts and timings to the proxy listener";
            AdminError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
        })
        .fallback(async || AdminError::not_found("there is no such route"))
        .layer(middleware::from_fn_with_state(state.clone(), guard::authorize))
        .layer(middleware::from_fn_with_state(state.clone(), dashboard::show_errors_as_pages))
        .merge(dashboard::assets())
        .route("/healthz", get(async || health(&background::dead())))
        .route("/readyz", get(readiness))
        .layer(guard::security_headers())
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .with_state(state.clone())
}

/// A dead thread also fails the liveness probe, so that the process's supervisor restarts it.
fn health(dead_threads: &[&str]) -> (StatusCode, String) {
    if dead_threads.is_empty() {
        return (StatusCode::OK, "ok\n".into());
    }
    (StatusCode::SERVICE_UNAVAILABLE, format!("background threads have died: {}\n", dead_threads.join(", ")))
}

async fn readiness(State(state): State<Arc<AdminState>>) -> (StatusCode, String) {
    readiness_of(state.ready.load(Ordering::Relaxed), &background::dead())
}

fn readiness_of(is_serving: bool, dead_threads: &[&str]) -> (StatusCode, String) {
    if !dead_threads.is_empty() {
        health(dead_threads)
    } else if is_serving {
        (StatusCode::OK, "ready\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready: starting or draining\n".into())
    }
}

async fn metrics(
    State(state): State<Arc<AdminState>>,
    Extension(peer): Extension<IpAddr>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<impl IntoResponse, AdminError> {
    let scraper = scraper_identity(peer, &uri, &headers);
    let guard = state.scrape_lock.clone().lock_owned().await;
    let page = tokio::task::spawn_blocking(move || {
        let _guard = guard;
        (state.metrics)(scraper.as_deref())
    });
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.await?))
}

/// Tells Prometheus servers apart by address, user agent and query string. Other clients get `None`.
fn scraper_identity(peer: IpAddr, uri: &Uri, headers: &HeaderMap) -> Option<String> {
    if !headers.contains_key("x-prometheus-scrape-timeout-seconds") {
        return None;
    }
    // The OpenTelemetry Collector takes one sample of a series in each scrape, and its requests look like Prometheus's.
    if uri.query().is_some_and(|query| query.split('&').any(|parameter| parameter == "zeros=off")) {
        return None;
    }
    let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    Some(format!("{peer} {agent} {}", uri.query().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scraper_can_decline_first_samples() {
        let headers = [("x-prometheus-scrape-timeout-seconds".parse().unwrap(), 10.into())].into_iter().collect();
        let gets_them = |uri| scraper_identity([127, 0, 0, 1].into(), &Uri::from_static(uri), &headers).is_some();
        assert_eq!(["/metrics", "/metrics?a=1&zeros=off"].map(gets_them), [true, false]);
    }

    #[test]
    fn a_dead_thread_fails_both_probes_and_is_named() {
        assert_eq!((health(&[]).0, readiness_of(true, &[]).0), (StatusCode::OK, StatusCode::OK));
        let failure = (StatusCode::SERVICE_UNAVAILABLE, "background threads have died: collector\n".to_owned());
        assert_eq!([health(&["collector"]), readiness_of(true, &["collector"])], [failure.clone(), failure]);
    }
}

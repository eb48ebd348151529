//! The admin listener: metrics, health probes, the JSON API and the dashboard. It only reads.

mod api;
mod dashboard;
mod failure;
mod guard;
mod listener;
mod listing;
mod parameters;
mod readers;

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

use self::{failure::Failure, readers::Readers};
use crate::{
    background::{self, Thread},
    config::Config,
    ports::Fleet,
};

/// Renders the Prometheus page. Where a Prometheus server asks, the argument tells it apart from others.
pub type MetricsPage = Arc<dyn Fn(Option<&str>) -> String + Send + Sync>;

/// What the admin listener shows.
pub struct Parts {
    /// Its `listen` is the address that the proxy was given, and so never has port 0.
    pub config: Config,
    pub metrics: MetricsPage,
    pub fleet: Arc<dyn Fleet>,
}

/// The running listener, on a thread of its own. `/readyz` fails until `set_ready(true)`.
pub struct Admin {
    shared: Arc<Shared>,
    stop: oneshot::Sender<()>,
    thread: Thread,
}

struct Shared {
    config: ArcSwap<Config>,
    metrics: MetricsPage,
    /// Scrapes take turns, so that many at once cannot take many threads.
    scraping: Arc<Mutex<()>>,
    fleet: Arc<dyn Fleet>,
    proxy_address: SocketAddr,
    readers: Readers,
    ready: AtomicBool,
}

impl Admin {
    pub fn start(socket: TcpListener, parts: Parts) -> anyhow::Result<Self> {
        let shared = Arc::new(Shared {
            proxy_address: parts.config.listen,
            readers: Readers::new(parts.config.ledger.clone()),
            config: ArcSwap::from_pointee(parts.config),
            metrics: parts.metrics,
            scraping: Arc::default(),
            fleet: parts.fleet,
            ready: AtomicBool::new(false),
        });
        let (stop, stopped) = oneshot::channel();
        let thread = listener::spawn(socket, routes(&shared), stopped).context("cannot start the admin listener")?;
        Ok(Self { shared, stop, thread })
    }

    pub fn set_ready(&self, ready: bool) {
        self.shared.ready.store(ready, Ordering::Relaxed);
    }

    /// Takes the new token, SLO and backends. The ledger stays the one that it started with.
    pub fn reload(&self, config: &Config) {
        self.shared.config.store(Arc::new(config.clone()));
    }

    /// Does not wait for reports that are being worked out.
    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

fn routes(shared: &Arc<Shared>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .merge(api::routes())
        .merge(dashboard::routes())
        .method_not_allowed_fallback(async || {
            let message = "the admin listener only reads; verdicts and timings go to the proxy listener";
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
        })
        .fallback(async || Failure::not_found("there is no such route"))
        .layer(middleware::from_fn_with_state(shared.clone(), guard::admit))
        .route("/healthz", get(async || health(&background::dead())))
        .route("/readyz", get(readiness))
        .layer(middleware::map_response(guard::protect))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .with_state(shared.clone())
}

/// A dead thread fails the liveness probe too, so that whatever supervises the process restarts it.
fn health(dead_threads: &[&str]) -> (StatusCode, String) {
    if dead_threads.is_empty() {
        return (StatusCode::OK, "ok\n".into());
    }
    (StatusCode::SERVICE_UNAVAILABLE, format!("background threads have died: {}\n", dead_threads.join(", ")))
}

async fn readiness(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    readiness_of(shared.ready.load(Ordering::Relaxed), &background::dead())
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
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<IpAddr>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Failure> {
    let scraper = headers.contains_key("x-prometheus-scrape-timeout-seconds").then(|| {
        let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
        format!("{peer} {agent} {}", uri.query().unwrap_or_default())
    });
    let turn = shared.scraping.clone().lock_owned().await;
    let page = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        (shared.metrics)(scraper.as_deref())
    });
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.await?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_thread_fails_both_probes_and_is_named() {
        assert_eq!((health(&[]).0, readiness_of(true, &[]).0), (StatusCode::OK, StatusCode::OK));
        let failure = (StatusCode::SERVICE_UNAVAILABLE, "background threads have died: collector\n".to_owned());
        assert_eq!([health(&["collector"]), readiness_of(true, &["collector"])], [failure.clone(), failure]);
    }
}

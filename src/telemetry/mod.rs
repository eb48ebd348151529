//! Exports records and tasks to monitoring tools, as Prometheus metrics, OTLP spans and an access log.

mod access_log;
mod drops;
mod metrics;
mod observer;
mod spans;
#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;

use self::{access_log::AccessLog, drops::Drops, metrics::Metrics, spans::Spans};
use crate::{
    budget::Budgets,
    config::Config,
    engines::Sample,
    ports::{Fleet, Probe},
    record::{Record, Trace, TraceParent},
};

/// Owns the metrics, the span exporter and the access log. All its methods may be called from any thread.
///
/// For each request, the data path calls it as a `Probe`: `start_trace` on arrival, and then `first_token`. The
/// pipeline calls it as an `Observer`: `ended` once the record is priced, which updates the metrics, and `joined` once
/// the ledger has committed it, which queues the spans and the access log's line. `stop` comes last, after the pipeline
/// has stopped.
pub struct Telemetry {
    config: Arc<ArcSwap<Config>>,
    drops: Arc<Drops>,
    metrics: Metrics,
    spans: Option<Spans>,
    access_log: Mutex<Option<AccessLog>>,
}

impl Telemetry {
    /// Span export is configured by the `OTEL_*` variables, and not by `config`.
    pub fn start(config: &Config, fleet: Arc<dyn Fleet>, budgets: Arc<Budgets>) -> anyhow::Result<Arc<Self>> {
        let drops = Arc::new(Drops::default());
        let shared_config = Arc::new(ArcSwap::from_pointee(config.clone()));
        Ok(Arc::new(Self {
            metrics: Metrics::new(config, fleet, budgets, drops.clone(), Timestamp::now()),
            access_log: Mutex::new(open_access_log(config, &drops)?),
            spans: Spans::start(shared_config.clone(), drops.clone())?,
            config: shared_config,
            drops,
        }))
    }

    /// Returns the text of `/metrics`. `scraper` identifies a Prometheus server, and is `None` for any other reader.
    pub fn render(&self, scraper: Option<&str>) -> String {
        self.metrics.render(scraper, Timestamp::now())
    }

    pub fn engine_sample(&self, sample: &Sample) {
        self.metrics.backends.engine_sample(sample);
    }

    /// Counts a reload of the configuration, whether it was applied or refused.
    pub fn reload_ended(&self, was_applied: bool) {
        self.metrics.count_reload(was_applied);
    }

    /// Applies a new configuration. It also reopens the access log, which log rotation relies on.
    pub fn reload(&self, config: &Config) {
        self.metrics.configure(config);
        self.config.store(Arc::new(config.clone()));
        match open_access_log(config, &self.drops) {
            Ok(log) => *self.access_log.lock() = log,
            Err(error) => tracing::warn!("{error:#}; the former one stays"),
        }
    }

    /// Flushes spans and the access log for no longer than `timeout`.
    pub fn stop(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        let access_log = self.access_log.lock().take();
        if let Some(spans) = &self.spans {
            spans.stop(deadline);
        }
        if let Some(log) = access_log {
            log.stop(deadline);
        }
    }
}

fn open_access_log(config: &Config, drops: &Arc<Drops>) -> anyhow::Result<Option<AccessLog>> {
    config.access_log.as_ref().map(|path| AccessLog::open(path, drops.clone())).transpose()
}

impl Probe for Telemetry {
    fn start_trace(&self, parent: Option<TraceParent>, state: Option<&str>) -> Option<Trace> {
        Some(self.spans.as_ref()?.sampler.start_trace(parent, state))
    }

    fn first_token(&self, record: &Record, backend: &str) {
        self.metrics.requests.first_token(record, backend);
    }

    fn passed_through(&self) {
        self.metrics.count_passthrough();
    }
}

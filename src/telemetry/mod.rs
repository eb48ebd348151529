//! Metrics, spans and the access log: what the records look like in other people's tools.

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
    config::Config,
    engines::Sample,
    ports::{Fleet, Probe},
    record::{Record, Trace, TraceParent},
};

pub struct Telemetry {
    config: Arc<ArcSwap<Config>>,
    drops: Arc<Drops>,
    metrics: Metrics,
    spans: Option<Spans>,
    access_log: Mutex<Option<AccessLog>>,
}

impl Telemetry {
    /// Spans are set up by the `OTEL_*` variables.
    pub fn start(config: &Config, fleet: Arc<dyn Fleet>) -> anyhow::Result<Arc<Self>> {
        let drops = Arc::new(Drops::default());
        let shared = Arc::new(ArcSwap::from_pointee(config.clone()));
        Ok(Arc::new(Self {
            metrics: Metrics::new(config, fleet, drops.clone(), Timestamp::now()),
            access_log: Mutex::new(open_access_log(config, &drops)?),
            spans: Spans::start(shared.clone(), drops.clone())?,
            config: shared,
            drops,
        }))
    }

    /// The text of `/metrics`. `scraper` tells one Prometheus from another, and is `None` for any other reader.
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

    /// Also opens the access log anew, which is what log rotation needs.
    pub fn reload(&self, config: &Config) {
        self.metrics.configure(config);
        self.config.store(Arc::new(config.clone()));
        match open_access_log(config, &self.drops) {
            Ok(log) => *self.access_log.lock() = log,
            Err(error) => tracing::warn!("{error:#}; the former one stays"),
        }
    }

    /// Flushes spans and the access log for no longer than `deadline`.
    pub fn stop(&self, deadline: Duration) {
        let deadline = Instant::now() + deadline;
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
        Some(self.spans.as_ref()?.sampler.start(parent, state))
    }

    fn first_token(&self, record: &Record, backend: &str) {
        self.metrics.requests.first_token(record, backend);
    }

    fn passed_through(&self) {
        self.metrics.count_passthrough();
    }
}

//! The Prometheus series.
//!
//! Values are kept here as integers and exact money, and are converted to the `prometheus` crate's metric families at
//! each scrape. That crate's own vectors are not used, because they hash label values with no separator, take a lock
//! for each lookup, and add up floats.

mod backends;
mod budgets;
mod cardinality;
mod catalog;
mod histogram;
mod labels;
mod page;
mod requests;
mod tasks;
#[cfg(test)]
mod tests;
mod zero_injection;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{TextEncoder, proto::MetricFamily};

pub use self::{backends::BackendMetrics, requests::RequestMetrics, tasks::TaskMetrics};
use self::{labels::Labels, page::Page, zero_injection::ZeroInjector};
use super::drops::Drops;
use crate::{budget::Budgets, config::Config, ports::Fleet};

/// Owns the value of every series.
///
/// Any thread may update it, through its methods or its three public parts. `configure` is called again at each reload,
/// and `render` takes a snapshot for each scrape.
pub struct Metrics {
    pub requests: RequestMetrics,
    pub tasks: TaskMetrics,
    pub backends: BackendMetrics,
    budgets: Arc<Budgets>,
    labels: Arc<Labels>,
    drops: Arc<Drops>,
    slo_target: Mutex<Option<f64>>,
    passthrough_requests: AtomicU64,
    reloads: Mutex<Reloads>,
    /// This is locked while a snapshot is taken, so that the injector sees a scraper's snapshots in order of time.
    zero_injector: Mutex<ZeroInjector>,
}

#[derive(Clone, Copy, Default)]
struct Reloads {
    applied: u64,
    refused: u64,
    last_was_refused: bool,
}

impl Metrics {
    pub fn new(
        config: &Config,
        fleet: Arc<dyn Fleet>,
        budgets: Arc<Budgets>,
        drops: Arc<Drops>,
        now: Timestamp,
    ) -> Self {
        let labels = Arc::new(Labels::default());
        let metrics = Self {
            requests: RequestMetrics::new(labels.clone()),
            tasks: TaskMetrics::new(labels.clone()),
            backends: BackendMetrics::new(labels.clone(), fleet),
            budgets,
            labels,
            drops,
            slo_target: Mutex::default(),
            passthrough_requests: AtomicU64::new(0),
            reloads: Mutex::default(),
            zero_injector: Mutex::new(ZeroInjector::new(now)),
        };
        metrics.configure(config);
        metrics
    }

    pub fn configure(&self, config: &Config) {
        let slos = config.routes.iter().filter_map(|route| route.slo).chain(config.slo);
        *self.slo_target.lock() = slos.map(|slo| slo.percentile / 100.0).reduce(f64::min);
        self.labels.configure(config);
        self.requests.set_limit(config.metrics.max_label_values, config.tenants.len());
        self.tasks.set_limit(config.metrics.max_label_values, config.tenants.len());
    }

    pub fn count_passthrough(&self) {
        self.passthrough_requests.fetch_add(1, Relaxed);
    }

    pub fn count_reload(&self, was_applied: bool) {
        let mut reloads = self.reloads.lock();
        if was_applied {
            reloads.applied += 1;
        } else {
            reloads.refused += 1;
        }
        reloads.last_was_refused = !was_applied;
    }

    pub fn render(&self, scraper: Option<&str>, now: Timestamp) -> String {
        let mut zero_injector = self.zero_injector.lock();
        let mut families = self.families(now);
        if let Some(scraper) = scraper {
            zero_injector.add_zeros(&mut families, scraper, now);
        }
        drop(zero_injector);
        #[cfg(target_os = "linux")]
        families
            .extend(prometheus::core::Collector::collect(&prometheus::process_collector::ProcessCollector::for_self()));
        TextEncoder::new().encode_to_string(&families).expect("every family has a name and a series")
    }

    fn families(&self, now: Timestamp) -> Vec<MetricFamily> {
        let mut page = Page::default();
        self.requests.collect(&mut page);
        self.tasks.collect(&mut page);
        self.backends.collect(&mut page);
        budgets::collect(&self.budgets, now, &mut page);
        let mut section = page.section(&[]);
        for (sink, count) in self.drops.counts() {
            section.count(&catalog::DROPPED, &[("sink", sink)], count);
        }
        if let Some(target) = *self.slo_target.lock() {
            section.number(&catalog::SLO_TARGET, &[], target);
        }
        section.count(&catalog::PASSTHROUGH, &[], self.passthrough_requests.load(Relaxed));
        let reloads = *self.reloads.lock();
        section.count(&catalog::RELOADS, &[("result", "applied")], reloads.applied);
        section.count(&catalog::RELOADS, &[("result", "refused")], reloads.refused);
        section.count(&catalog::LAST_RELOAD_SUCCESSFUL, &[], u64::from(!reloads.last_was_refused));
        section.count(&catalog::BUILD_INFO, &[("version", env!("CARGO_PKG_VERSION"))], 1);
        page.into_families()
    }
}

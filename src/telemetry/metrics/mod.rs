//! The Prometheus series.
//!
//! Values are kept here, as integers and exact money, and become the `prometheus` crate's families at each scrape.
//! Its own vectors will not do: they hash label values with no separator, take a lock to look one up, and sum floats.

mod backends;
mod catalog;
mod first_sight;
mod histogram;
mod labels;
mod page;
mod requests;
mod roster;
mod tasks;
#[cfg(test)]
mod tests;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{TextEncoder, proto::MetricFamily};

pub use self::{backends::Backends, requests::Requests, tasks::Tasks};
use self::{first_sight::FirstSight, labels::Labels, page::Page};
use super::drops::Drops;
use crate::{config::Config, ports::Fleet};

pub struct Metrics {
    pub requests: Requests,
    pub tasks: Tasks,
    pub backends: Backends,
    labels: Arc<Labels>,
    drops: Arc<Drops>,
    slo_target: Mutex<Option<f64>>,
    passthrough_requests: AtomicU64,
    reloads: Mutex<Reloads>,
    /// Held through a scrape, so that a scraper's pages are made in the order of their dates.
    first_sight: Mutex<FirstSight>,
}

#[derive(Clone, Copy, Default)]
struct Reloads {
    applied: u64,
    refused: u64,
    last_was_refused: bool,
}

impl Metrics {
    pub fn new(config: &Config, fleet: Arc<dyn Fleet>, drops: Arc<Drops>, now: Timestamp) -> Self {
        let labels = Arc::new(Labels::default());
        let metrics = Self {
            requests: Requests::new(labels.clone()),
            tasks: Tasks::new(labels.clone()),
            backends: Backends::new(labels.clone(), fleet),
            labels,
            drops,
            slo_target: Mutex::default(),
            passthrough_requests: AtomicU64::new(0),
            reloads: Mutex::default(),
            first_sight: Mutex::new(FirstSight::new(now)),
        };
        metrics.configure(config);
        metrics
    }

    pub fn configure(&self, config: &Config) {
        let slos = config.routes.iter().filter_map(|route| route.slo).chain(config.slo);
        *self.slo_target.lock() = slos.map(|slo| slo.percentile / 100.0).reduce(f64::min);
        self.labels.configure(config);
        self.requests.set_cap(config.metrics.max_label_values);
        self.tasks.set_cap(config.metrics.max_label_values);
    }

    pub fn count_passthrough(&self) {
        self.passthrough_requests.fetch_add(1, Relaxed);
    }

    pub fn count_reload(&self, was_applied: bool) {
        let mut reloads = self.reloads.lock();
        reloads.applied += u64::from(was_applied);
        reloads.refused += u64::from(!was_applied);
        reloads.last_was_refused = !was_applied;
    }

    pub fn render(&self, scraper: Option<&str>, now: Timestamp) -> String {
        let mut families;
        {
            let mut first_sight = self.first_sight.lock();
            families = self.families();
            if let Some(scraper) = scraper {
                first_sight.add_zeros(&mut families, scraper, now);
            }
        }
        #[cfg(target_os = "linux")]
        families
            .extend(prometheus::core::Collector::collect(&prometheus::process_collector::ProcessCollector::for_self()));
        TextEncoder::new().encode_to_string(&families).expect("every family has a name and a series")
    }

    fn families(&self) -> Vec<MetricFamily> {
        let mut page = Page::default();
        self.requests.show(&mut page);
        self.tasks.show(&mut page);
        self.backends.show(&mut page);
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

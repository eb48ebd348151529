//! The series of backends: their state, their idle cost and their engines' metrics.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    catalog,
    labels::{LabelId, Labels},
    page::{Page, Section},
};
use crate::{
    engines::{Figures, Sample},
    live::{InFlight, InstanceState},
    ports::{Fleet, InstanceStatus},
    record::{Endpoint, Usd},
};

/// Owns the backends' counters and their engines' latest figures. Other gauges come from the fleet at each scrape.
pub struct BackendMetrics {
    labels: Arc<Labels>,
    fleet: Arc<dyn Fleet>,
    totals: Mutex<HashMap<LabelId, Totals>>,
    /// The figures of each instance's latest sample, or `None` if that sample was stale.
    engines: Mutex<HashMap<Endpoint, Option<Figures>>>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    idle_cost: Usd,
    preemptions: Option<f64>,
}

impl BackendMetrics {
    pub(super) fn new(labels: Arc<Labels>, fleet: Arc<dyn Fleet>) -> Self {
        Self { labels, fleet, totals: Mutex::default(), engines: Mutex::default() }
    }

    pub fn idle_cost(&self, backend: &str, usd: Usd) {
        self.totals.lock().entry(self.labels.backend(Some(backend))).or_default().idle_cost += usd.max(Usd::ZERO);
    }

    pub fn engine_sample(&self, sample: &Sample) {
        let figures = sample.figures.as_ref().ok().copied();
        if let Some(preemptions) = figures.and_then(|figures| figures.preemptions) {
            let backend = self.labels.backend(Some(&sample.endpoint.backend));
            let mut totals = self.totals.lock();
            let total = totals.entry(backend).or_default().preemptions.get_or_insert(0.0);
            *total += preemptions;
        }
        let is_new = self.engines.lock().insert(sample.endpoint.clone(), figures).is_none();
        // The map grows only here, so this is enough to keep instances that have gone from piling up.
        if is_new {
            let instances = self.fleet.instances();
            self.engines.lock().retain(|endpoint, _| instances.iter().any(|instance| instance.endpoint == *endpoint));
        }
    }

    pub(super) fn collect(&self, page: &mut Page) {
        let mut section = page.section(&[]);
        section.count(&catalog::IN_FLIGHT, &[], self.fleet.requests_in_flight() as u64);
        section.count(&catalog::QUEUED, &[], self.fleet.requests_queued() as u64);

        let in_flight = self.fleet.list_requests();
        let totals = self.totals.lock().clone();
        let engines = self.engines.lock().clone();
        // A backend that a reload removed keeps its counters.
        let mut backends: BTreeMap<_, Vec<_>> = totals.keys().map(|&backend| (backend, vec![])).collect();
        for instance in self.fleet.instances() {
            backends.entry(self.labels.backend(Some(&instance.endpoint.backend))).or_default().push(instance);
        }
        let names = self.labels.backend.texts();
        for (backend, instances) in backends {
            let labels = [("backend", names.of(backend))];
            let mut section = page.section(&labels);
            let totals = totals.get(&backend).copied().unwrap_or_default();
            section.number(&catalog::IDLE_COST, &[], totals.idle_cost.to_f64());
            if let Some(preemptions) = totals.preemptions {
                section.number(&catalog::ENGINE_PREEMPTIONS, &[], preemptions);
            }
            if !instances.is_empty() {
                collect_instances(&mut section, &instances, &in_flight);
                let scraped = instances.iter().filter(|instance| instance.backend.metrics_url.is_some());
                let samples: Vec<_> = scraped.filter_map(|instance| engines.get(&instance.endpoint).copied()).collect();
                collect_engines(&mut section, &samples);
            }
        }
    }
}

fn collect_instances(section: &mut Section, instances: &[InstanceStatus], in_flight: &InFlight) {
    let now = Instant::now();
    let states: Vec<_> = instances.iter().map(|instance| InstanceState::of(instance, in_flight, now)).collect();
    let failing = states.iter().filter(|state| **state == InstanceState::Failing);
    let silent = states.iter().filter(|state| matches!(state, InstanceState::Silent(_)));
    section.count(&catalog::BACKEND_FAILING, &[], failing.count() as u64);
    section.count(&catalog::BACKEND_SILENT, &[], silent.count() as u64);
    section.count(&catalog::BACKEND_INSTANCES, &[], instances.len() as u64);
    section.count(&catalog::BACKEND_HEALTHY, &[], instances.iter().map(|instance| u64::from(instance.healthy)).sum());
    section.count(&catalog::BACKEND_IN_FLIGHT, &[], instances.iter().map(|instance| instance.in_flight as u64).sum());
}

/// A figure that no instance has right now is left out.
fn collect_engines(section: &mut Section, samples: &[Option<Figures>]) {
    if samples.is_empty() {
        return;
    }
    section.count(&catalog::ENGINE_STALE, &[], samples.iter().map(|sample| u64::from(sample.is_none())).sum());
    let fresh = || samples.iter().flatten();
    let gauges = [
        (&catalog::ENGINE_KV_CACHE, fresh().filter_map(|figures| figures.kv_cache_usage).reduce(f64::max)),
        (&catalog::ENGINE_WAITING, fresh().filter_map(|figures| figures.waiting).reduce(|sum, more| sum + more)),
        (&catalog::ENGINE_RUNNING, fresh().filter_map(|figures| figures.running).reduce(|sum, more| sum + more)),
    ];
    for (series, value) in gauges {
        if let Some(value) = value {
            section.number(series, &[], value);
        }
    }
}

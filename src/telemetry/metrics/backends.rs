//! The series of backends: their state, their idle cost and what their engines say.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    catalog,
    labels::{Labels, Value},
    page::{Page, Section},
};
use crate::{
    engines::{Figures, Sample},
    ports::{Fleet, InstanceStatus},
    record::{Endpoint, Usd},
};

pub struct Backends {
    labels: Arc<Labels>,
    fleet: Arc<dyn Fleet>,
    totals: Mutex<HashMap<Value, Totals>>,
    /// The last reading of each instance; `None` if it was stale.
    engines: Mutex<HashMap<Endpoint, Option<Figures>>>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    idle_cost: Usd,
    preemptions: Option<f64>,
}

impl Backends {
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
            *self.totals.lock().entry(backend).or_default().preemptions.get_or_insert(0.0) += preemptions;
        }
        let is_new = self.engines.lock().insert(sample.endpoint.clone(), figures).is_none();
        if is_new {
            let instances = self.fleet.instances();
            self.engines.lock().retain(|endpoint, _| instances.iter().any(|instance| instance.endpoint == *endpoint));
        }
    }

    pub(super) fn show(&self, page: &mut Page) {
        let mut section = page.section(&[]);
        section.count(&catalog::IN_FLIGHT, &[], self.fleet.requests_in_flight() as u64);
        section.count(&catalog::QUEUED, &[], self.fleet.requests_queued() as u64);

        // A backend that a reload removed keeps its counters.
        let (totals, engines) = (self.totals.lock().clone(), self.engines.lock().clone());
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
                show_instances(&mut section, &instances);
                let watched = instances.iter().filter(|instance| instance.backend.metrics_url.is_some());
                let readings: Vec<_> =
                    watched.filter_map(|instance| engines.get(&instance.endpoint).copied()).collect();
                show_engines(&mut section, &readings);
            }
        }
    }
}

fn show_instances(section: &mut Section, instances: &[InstanceStatus]) {
    section.count(&catalog::BACKEND_INSTANCES, &[], instances.len() as u64);
    section.count(&catalog::BACKEND_HEALTHY, &[], instances.iter().map(|instance| u64::from(instance.healthy)).sum());
    section.count(&catalog::BACKEND_IN_FLIGHT, &[], instances.iter().map(|instance| instance.in_flight as u64).sum());
}

/// A figure that no instance has right now is left out.
fn show_engines(section: &mut Section, readings: &[Option<Figures>]) {
    if readings.is_empty() {
        return;
    }
    section.count(&catalog::ENGINE_STALE, &[], readings.iter().map(|reading| u64::from(reading.is_none())).sum());
    let fresh = || readings.iter().flatten();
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

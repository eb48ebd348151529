//! Scrapes the metrics page of every instance that has one, on a thread of its own.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{sync::oneshot, task::JoinHandle, time};

use super::{fetch::Target, page::Page, sample::Sample};
use crate::{
    background::{self, Priority, Thread, Vital},
    config::Backend,
    ports::{Fleet, InstanceStatus},
    record::Endpoint,
};

/// How soon a reload or a discovered instance is noticed.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

type Sink = Arc<dyn Fn(Sample) + Send + Sync>;

/// Owns the `engines` thread, which runs one scrape loop for each instance from `start` until `stop`.
pub struct Scraper {
    stop: oneshot::Sender<()>,
    thread: Thread,
}

impl Scraper {
    /// `sink` gets every sample. It must not block, since all scrapes share its thread.
    pub fn start(fleet: Arc<dyn Fleet>, sink: impl Fn(Sample) + Send + Sync + 'static) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = background::spawn("engines", Priority::Low, move || {
            runtime.spawn(sync_with_fleet(fleet, Arc::new(sink)));
            let _ = runtime.block_on(stopped);
            // A DNS lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
        })?;
        Ok(Self { stop, thread })
    }

    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

/// The running scrape loop of one instance. Dropping this ends the loop.
struct ScrapeTask {
    /// The settings with which the loop was started.
    backend: Arc<Backend>,
    task: JoinHandle<()>,
}

impl Drop for ScrapeTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Keeps one task running for each instance, so that a page that hangs delays no other. A task is restarted when its
/// backend's settings change, and ended when its instance goes away.
async fn sync_with_fleet(fleet: Arc<dyn Fleet>, sink: Sink) {
    let _vital = Vital("engines");
    let mut tasks = HashMap::<Endpoint, ScrapeTask>::new();
    loop {
        let mut previous_tasks = std::mem::take(&mut tasks);
        for instance in fleet.instances() {
            let Some(target) = Target::of(&instance) else { continue };
            let endpoint = instance.endpoint.clone();
            let task = match previous_tasks.remove(&endpoint) {
                Some(task) if task.backend == instance.backend => task,
                _ => ScrapeTask {
                    backend: instance.backend.clone(),
                    task: tokio::spawn(scrape_loop(instance, target, sink.clone())),
                },
            };
            tasks.insert(endpoint, task);
        }
        drop(previous_tasks);
        time::sleep(SYNC_INTERVAL).await;
    }
}

async fn scrape_loop(instance: InstanceStatus, mut target: Target, sink: Sink) {
    let endpoint = instance.endpoint;
    let interval = instance.backend.metrics_interval;
    let mut last_good_page = None;
    let mut last_good_at = None;
    let mut was_stale = false;
    loop {
        let at = Timestamp::now();
        let page = target.fetch().await.and_then(|bytes| Page::parse(&bytes));
        let figures = page.map(|page| page.figures(&mut last_good_page));
        let sample = Sample { endpoint: endpoint.clone(), at, since: last_good_at, interval, figures };
        log_change_of_state(&sample, was_stale);
        was_stale = sample.figures.is_err();
        if !was_stale {
            last_good_at = Some(at);
        }
        sink(sample);
        time::sleep(until_next_scrape(Timestamp::now(), interval)).await;
    }
}

fn log_change_of_state(sample: &Sample, was_stale: bool) {
    let backend = sample.endpoint.backend.as_str();
    let instance = sample.endpoint.instance.as_deref();
    match &sample.figures {
        Err(stale) if !was_stale => tracing::warn!(backend, instance, "engine metrics are stale: {stale}"),
        Ok(_) if was_stale => tracing::info!(backend, instance, "engine metrics are back"),
        _ => {}
    }
}

/// Scrapes are aligned to multiples of the interval. Replicas then measure the same span of an engine's counters, and
/// the ledger can keep one sample for each span.
fn until_next_scrape(now: Timestamp, interval: Duration) -> Duration {
    let into_interval = now.as_nanosecond().unsigned_abs() % interval.as_nanos().max(1);
    interval - Duration::from_nanos_u128(into_interval) + Duration::from_millis(1)
}

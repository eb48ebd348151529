//! Reads the page of every instance that has one, on a thread of its own.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{sync::oneshot, task::JoinHandle, time};

use super::{Sample, fetch::Target, page::Page};
use crate::{
    background::{self, Priority, Thread, Vital},
    config::Backend,
    ports::{Fleet, InstanceStatus},
    record::Endpoint,
};

/// How soon a reload or a discovered instance is noticed.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

type Sink = Arc<dyn Fn(Sample) + Send + Sync>;

pub struct Scraper {
    stop: oneshot::Sender<()>,
    thread: Thread,
}

impl Scraper {
    /// `sink` must not block.
    pub fn start(fleet: Arc<dyn Fleet>, sink: impl Fn(Sample) + Send + Sync + 'static) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = background::spawn("engines", Priority::Low, move || {
            runtime.spawn(follow(fleet, Arc::new(sink)));
            let _ = runtime.block_on(stopped);
            // A name look-up that hangs must not hold up the exit.
            runtime.shutdown_background();
        });
        Ok(Self { stop, thread: thread? })
    }

    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

struct Watch {
    backend: Arc<Backend>,
    task: JoinHandle<()>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Keeps one task running for each instance, so that a page that hangs delays no other.
async fn follow(fleet: Arc<dyn Fleet>, sink: Sink) {
    let _vital = Vital("engines");
    let mut watches = HashMap::<Endpoint, Watch>::new();
    loop {
        let mut former = std::mem::take(&mut watches);
        for instance in fleet.instances() {
            let Some(target) = Target::of(&instance) else { continue };
            let endpoint = instance.endpoint.clone();
            let watch =
                former.remove(&endpoint).filter(|watch| watch.backend == instance.backend).unwrap_or_else(|| Watch {
                    backend: instance.backend.clone(),
                    task: tokio::spawn(watch(instance, target, sink.clone())),
                });
            watches.insert(endpoint, watch);
        }
        drop(former);
        time::sleep(FOLLOW_INTERVAL).await;
    }
}

async fn watch(instance: InstanceStatus, mut target: Target, sink: Sink) {
    let InstanceStatus { endpoint, backend, .. } = instance;
    let interval = backend.metrics_interval;
    let (mut last_page, mut since, mut was_stale) = (None, None, false);
    loop {
        let at = Timestamp::now();
        let page = target.fetch().await.and_then(|bytes| Page::parse(&bytes));
        let figures = page.map(|page| page.figures(&mut last_page));
        let (backend, instance) = (endpoint.backend.as_str(), endpoint.instance.as_deref());
        match &figures {
            Err(stale) if !was_stale => tracing::warn!(backend, instance, "engine metrics are stale: {stale}"),
            Ok(_) if was_stale => tracing::info!(backend, instance, "engine metrics are back"),
            _ => {}
        }
        was_stale = figures.is_err();
        sink(Sample { endpoint: endpoint.clone(), at, since, interval, figures });
        since = if was_stale { since } else { Some(at) };
        time::sleep(until_next_turn(Timestamp::now(), interval)).await;
    }
}

/// Turns fall on multiples of the interval, so that replicas read the same stretch of an engine's counters and the
/// ledger can keep one reading of each.
fn until_next_turn(now: Timestamp, interval: Duration) -> Duration {
    let into_turn = now.as_nanosecond().unsigned_abs() % interval.as_nanos().max(1);
    interval - Duration::from_nanos_u128(into_turn) + Duration::from_millis(1)
}

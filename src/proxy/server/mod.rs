//! Starts, reloads and stops the data path.

mod accept;
mod connection;
mod worker;

use std::{net::TcpListener, num::NonZero, sync::Arc, thread, time::Instant};

use self::worker::{WorkerCommand, WorkerHandle};
use super::{
    settings::Settings,
    state::{Consumers, Shared},
    upstream::{Backends, discovery, health_check},
};
use crate::background::Thread;

/// Owns the worker threads. Call `start`, `reload` any number of times, and `stop`.
pub struct Proxy {
    shared: Arc<Shared>,
    workers: Vec<WorkerHandle>,
    threads: Vec<Thread>,
}

impl Proxy {
    pub fn start(
        listener: TcpListener,
        settings: Settings,
        backends: Arc<Backends>,
        consumers: Consumers,
    ) -> anyhow::Result<Self> {
        let count = settings.config.workers.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get));
        discovery::keep_discovering(Arc::downgrade(&backends))?;
        let shared = Arc::new(Shared::new(settings, backends, consumers)?);

        let (workers, inboxes): (Vec<_>, Vec<_>) = (0..count.max(1)).map(|_| WorkerHandle::new()).unzip();
        // The first worker also accepts connections and probes ejected instances.
        let mut for_first = Some((listener, workers.clone()));
        let mut threads = Vec::new();
        for inbox in inboxes {
            let duties = for_first.take();
            threads.push(worker::spawn(shared.clone(), inbox, async |server| {
                let Some((listener, workers)) = duties else { return };
                let shared = &server.worker.shared;
                let probe_interval = || shared.settings.load().config.health.probe_interval;
                tokio::join!(
                    accept::run(&server, listener, workers),
                    health_check::run(&shared.backends, probe_interval)
                );
            })?);
        }
        Ok(Self { shared, workers, threads })
    }

    /// Requests under way keep the settings that they began with.
    pub fn reload(&self, mut settings: Settings) {
        let old = self.shared.settings.load();
        if old.config.retry == settings.config.retry {
            settings.retry_budget = old.retry_budget.clone();
        }
        let found = discovery::discover_all(&settings.config);
        let settings = Arc::new(settings);
        self.shared.backends.configure(&settings.upstreams, found, || self.shared.settings.store(settings.clone()));
    }

    /// Gives a way to cut `stop`'s wait for streams short.
    pub fn interrupter(&self) -> impl FnOnce() + Send + use<> {
        let workers = self.workers.clone();
        move || drain(&workers, Instant::now())
    }

    /// Stops accepting, lets streams end until `drain_timeout`, and interrupts the rest. Every record has been
    /// submitted when this returns.
    pub fn stop(self) {
        drain(&self.workers, Instant::now() + self.shared.settings.load().config.drain_timeout);
        for thread in self.threads {
            let _ = thread.join();
        }
    }
}

fn drain(workers: &[WorkerHandle], deadline: Instant) {
    for worker in workers {
        worker.send(WorkerCommand::Drain(deadline));
    }
}

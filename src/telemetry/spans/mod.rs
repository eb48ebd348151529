//! Exports spans over OTLP.
//!
//! Spans are built from finished records. They therefore carry the measured times, and the data path only has to
//! generate their ids.

mod attributes;
mod build;
mod export;
mod fields;
mod names;
mod sampler;
mod settings;
#[cfg(test)]
mod tests;
mod transport;

use std::{env, sync::Arc, time::Instant};

use anyhow::Context;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

pub use self::build::SpanSource;
use self::{export::Exporter, sampler::Sampler, settings::Variables};
use super::drops::{self, Drops};
use crate::{
    background::{self, Priority, Thread},
    config::Config,
};

/// Owns the sampler, the export queue, and the thread that builds and sends spans.
///
/// The data path asks `sampler` when a request arrives. Sampled requests and tasks are passed to `submit` after the
/// ledger has committed them, and `stop` flushes the queue.
pub struct Spans {
    pub sampler: Sampler,
    queue: mpsc::Sender<SpanSource>,
    drops: Arc<Drops>,
    /// `stop` takes this.
    worker: Mutex<Option<Worker>>,
}

struct Worker {
    /// Dropping this tells the thread to flush and end.
    stop: oneshot::Sender<()>,
    thread: Thread,
}

impl Spans {
    /// Returns `None` if the environment does not enable tracing. It does not wait for the collector.
    pub fn start(config: Arc<ArcSwap<Config>>, drops: Arc<Drops>) -> anyhow::Result<Option<Self>> {
        let Some(settings) = Variables(&|name| env::var(name).ok()).settings()? else { return Ok(None) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let exporter = {
            let _runtime_guard = runtime.enter();
            Exporter::new(&settings, config, drops.clone())
        };
        let exporter = match exporter {
            Ok(exporter) => exporter,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error).context("cannot export spans");
            }
        };
        let (queue, receiver) = mpsc::channel(settings.queue_size);
        let (stop, stopped) = oneshot::channel();
        let thread = background::spawn("spans", Priority::Low, move || {
            runtime.block_on(exporter.run(receiver, stopped));
            runtime.shutdown_background();
        })?;
        Ok(Some(Self { sampler: settings.sampler, queue, drops, worker: Mutex::new(Some(Worker { stop, thread })) }))
    }

    /// Queues a request or task without waiting. If the queue is full, its spans are dropped and counted.
    pub fn submit(&self, source: SpanSource) {
        if let Err(error) = self.queue.try_send(source) {
            self.drops.add(drops::SPANS, error.into_inner().span_count() as u64);
        }
    }

    pub fn stop(&self, deadline: Instant) {
        let Some(worker) = self.worker.lock().take() else { return };
        drop(worker.stop);
        if !worker.thread.ends_by(deadline) {
            tracing::warn!("the collector did not take the last spans in time; they are lost");
        }
    }
}

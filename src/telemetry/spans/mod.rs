//! Spans over OTLP. They are built from finished records, so they carry the measured times and cost the data path
//! nothing but their ids.

mod attributes;
mod build;
mod export;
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

pub use self::build::Subject;
use self::{export::Exporter, sampler::Sampler, settings::Variables};
use super::drops::{self, Drops};
use crate::{
    background::{self, Priority, Thread},
    config::Config,
};

pub struct Spans {
    pub sampler: Sampler,
    queue: mpsc::Sender<Subject>,
    drops: Arc<Drops>,
    running: Mutex<Option<(oneshot::Sender<()>, Thread)>>,
}

impl Spans {
    /// `None` where the environment asks for no spans. It does not wait for the collector.
    pub fn start(config: Arc<ArcSwap<Config>>, drops: Arc<Drops>) -> anyhow::Result<Option<Self>> {
        let Some(settings) = Variables(&|name| env::var(name).ok()).settings()? else { return Ok(None) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let exporter = {
            let _inside = runtime.enter();
            Exporter::new(&settings, config, drops.clone())
        };
        let exporter = match exporter {
            Ok(exporter) => exporter,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error).context("cannot export spans");
            }
        };
        let (queue, subjects) = mpsc::channel(settings.queue_size);
        let (stop, stopped) = oneshot::channel();
        let worker = background::spawn("spans", Priority::Low, move || {
            runtime.block_on(exporter.run(subjects, stopped));
            runtime.shutdown_background();
        })?;
        Ok(Some(Self { sampler: settings.sampler, queue, drops, running: Mutex::new(Some((stop, worker))) }))
    }

    /// Never waits: what finds the queue full is dropped and counted.
    pub fn submit(&self, subject: Subject) {
        if let Err(error) = self.queue.try_send(subject) {
            self.drops.add(drops::SPANS, error.into_inner().span_count() as u64);
        }
    }

    pub fn stop(&self, deadline: Instant) {
        let Some((stop, worker)) = self.running.lock().take() else { return };
        drop(stop);
        if !worker.ends_by(deadline) {
            tracing::warn!("the collector did not take the last spans in time; they are lost");
        }
    }
}

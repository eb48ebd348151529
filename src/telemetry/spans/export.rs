//! Sends the queue to the collector in batches.
//!
//! The SDK's batch processor is not used, because it does not say how many spans it lost.

use std::{mem, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{self, Instant},
};

use super::{
    build::Subject,
    settings::Settings,
    transport::{self, Remarks},
};
use crate::{
    config::Config,
    telemetry::drops::{self, Drops},
};

pub struct Exporter {
    otlp: SpanExporter,
    remarks: Arc<Mutex<Remarks>>,
    config: Arc<ArcSwap<Config>>,
    drops: Arc<Drops>,
    batch_size: usize,
    delay: Duration,
    timeout: Duration,
    is_failing: bool,
}

impl Exporter {
    pub fn new(settings: &Settings, config: Arc<ArcSwap<Config>>, drops: Arc<Drops>) -> anyhow::Result<Self> {
        let remarks = Arc::<Mutex<Remarks>>::default();
        let &Settings { batch_size, delay, timeout, .. } = settings;
        let otlp = transport::exporter(settings, remarks.clone())?;
        Ok(Self { otlp, remarks, config, drops, batch_size, delay, timeout, is_failing: false })
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Subject>, mut stopped: oneshot::Receiver<()>) {
        let (mut batch, mut due) = (Vec::new(), Instant::now());
        loop {
            tokio::select! {
                _ = &mut stopped, if !queue.is_closed() => queue.close(),
                () = time::sleep_until(due), if !batch.is_empty() => {
                    self.send(mem::take(&mut batch)).await;
                }
                subject = queue.recv() => {
                    let Some(subject) = subject else { break };
                    if batch.is_empty() {
                        due = Instant::now() + self.delay;
                    }
                    subject.build(&self.config.load(), &mut batch);
                    while batch.len() >= self.batch_size {
                        let rest = batch.split_off(self.batch_size);
                        // At shutdown, a collector that fails is not tried again for every batch in the queue.
                        if !self.send(mem::replace(&mut batch, rest)).await && queue.is_closed() {
                            return tracing::warn!("the last spans are lost, since the collector does not take them");
                        }
                    }
                }
            }
        }
        if !batch.is_empty() {
            self.send(batch).await;
        }
    }

    /// Says whether the collector answered well. The exporter has its own few retries.
    async fn send(&mut self, batch: Vec<SpanData>) -> bool {
        let count = batch.len() as u64;
        let result = time::timeout(self.timeout, self.otlp.export(batch)).await;
        let Remarks { rejected_spans, network_error } = mem::take(&mut *self.remarks.lock());
        let (lost, cause) = match &result {
            Ok(Ok(())) => (rejected_spans.min(count), "it rejected some".into()),
            Ok(Err(error)) => (count, network_error.unwrap_or_else(|| error.to_string())),
            Err(_) => (count, network_error.unwrap_or_else(|| format!("no answer within {:?}", self.timeout))),
        };
        self.drops.add(drops::SPANS, lost);
        match (mem::replace(&mut self.is_failing, lost > 0), lost > 0) {
            (false, true) => tracing::warn!("spans are being dropped on the way to the collector: {cause}"),
            (true, false) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
        matches!(result, Ok(Ok(())))
    }
}

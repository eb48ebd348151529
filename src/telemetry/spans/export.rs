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
    build::SpanSource,
    settings::Settings,
    transport::{self, ExportDetails},
};
use crate::{
    config::Config,
    telemetry::drops::{self, Drops},
};

/// Owns the OTLP client. It builds the spans of each queued request or task, and sends them one batch at a time.
///
/// `new` and `run` must be called inside the same Tokio runtime.
pub struct Exporter {
    otlp: SpanExporter,
    details: Arc<Mutex<ExportDetails>>,
    config: Arc<ArcSwap<Config>>,
    drops: Arc<Drops>,
    batch_size: usize,
    /// How long the first span of a batch waits for others.
    delay: Duration,
    timeout: Duration,
    /// True if the last export lost spans. Only changes of this state are logged.
    is_failing: bool,
}

impl Exporter {
    pub fn new(settings: &Settings, config: Arc<ArcSwap<Config>>, drops: Arc<Drops>) -> anyhow::Result<Self> {
        let details = Arc::<Mutex<ExportDetails>>::default();
        let &Settings { batch_size, delay, timeout, .. } = settings;
        let otlp = transport::exporter(settings, details.clone())?;
        Ok(Self { otlp, details, config, drops, batch_size, delay, timeout, is_failing: false })
    }

    /// Runs until `stopped` resolves and the queue has been drained.
    pub async fn run(mut self, mut queue: mpsc::Receiver<SpanSource>, mut stopped: oneshot::Receiver<()>) {
        let mut batch = Vec::new();
        let mut send_at = Instant::now();
        loop {
            tokio::select! {
                _ = &mut stopped, if !queue.is_closed() => queue.close(),
                () = time::sleep_until(send_at), if !batch.is_empty() => {
                    self.send(mem::take(&mut batch)).await;
                }
                source = queue.recv() => {
                    let Some(source) = source else { break };
                    if batch.is_empty() {
                        send_at = Instant::now() + self.delay;
                    }
                    source.build(&self.config.load(), &mut batch);
                    while batch.len() >= self.batch_size {
                        let was_accepted = self.send(batch.drain(..self.batch_size).collect()).await;
                        // At shutdown, a collector that fails is not tried again for every batch in the queue.
                        if !was_accepted && queue.is_closed() {
                            tracing::warn!("the last spans are lost, since the collector does not take them");
                            return;
                        }
                    }
                }
            }
        }
        if !batch.is_empty() {
            self.send(batch).await;
        }
    }

    /// Returns true if the collector accepted the batch, even if it rejected some of its spans. A failure is final,
    /// since the OTLP client has already retried.
    async fn send(&mut self, batch: Vec<SpanData>) -> bool {
        let count = batch.len() as u64;
        let result = time::timeout(self.timeout, self.otlp.export(batch)).await;
        let ExportDetails { rejected_spans, network_error } = mem::take(&mut *self.details.lock());
        let error = match result {
            Ok(Ok(())) => {
                self.count_lost(rejected_spans.min(count), "it rejected some");
                return true;
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {:?}", self.timeout),
        };
        self.count_lost(count, &network_error.unwrap_or(error));
        false
    }

    fn count_lost(&mut self, lost: u64, cause: &str) {
        self.drops.add(drops::SPANS, lost);
        let is_failing = lost > 0;
        if is_failing && !self.is_failing {
            tracing::warn!("spans are being dropped on the way to the collector: {cause}");
        }
        if !is_failing && self.is_failing {
            tracing::info!("the collector takes spans again");
        }
        self.is_failing = is_failing;
    }
}

//! Splits the mean time to first token into parts that add up to it.
//!
//! Every part is summed over the same streams, and comes from those streams' own records. What an engine's metrics page
//! says is left out, since it covers other traffic too.

use serde::{Deserialize, Serialize};

use super::row::Row;
use crate::record::Elapsed;

/// The running sums of one group, in microseconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct FirstTokenAggregate {
    streams: u64,
    total: u64,
    proxy: u64,
    retries: u64,
    /// These two are `None` until an answer has reported one.
    engine_queue: Option<u64>,
    engine_prefill: Option<u64>,
}

/// Means over the streams that got a token. The field names are part of the scorecard's JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct FirstTokenParts {
    pub streams: u64,
    /// The mean time from arrival to first token, which the other times add up to.
    pub mean_ms: Option<Elapsed>,
    /// The upload, and the waits for a budget and for a backend with room.
    pub proxy_ms: Option<Elapsed>,
    /// The attempts that failed, and the back-off after them.
    pub retries_ms: Option<Elapsed>,
    pub engine_queue_ms: Option<Elapsed>,
    pub engine_prefill_ms: Option<Elapsed>,
    /// The network, and whatever the engine did without reporting it, such as queueing at llama.cpp.
    pub unexplained_ms: Option<Elapsed>,
}

impl FirstTokenAggregate {
    /// Where rows are attempts, a stream's whole wait counts for the attempt that ended it.
    #[inline]
    pub fn add(&mut self, row: &Row<'_>) {
        let Some(total) = row.request.timings.first_token.filter(|_| row.is_last) else { return };
        let Some((last, earlier)) = row.request.attempts.split_last() else { return };
        let before = last.started.min(total);
        let retries = earlier
            .iter()
            .map(|attempt| attempt.length().saturating_add(attempt.backoff))
            .fold(0, u64::saturating_add)
            .min(before);
        // An engine's clock is not ours, so it gets no more than the time that its attempt waited.
        let [queue, prefill, _] = last.engine.unwrap_or_default();
        let prefill = prefill.map(|prefill| prefill.min(total - before));
        let queue = queue.map(|queue| queue.min(total - before - prefill.unwrap_or(0)));
        self.merge(&Self {
            streams: 1,
            total,
            proxy: before - retries,
            retries,
            engine_queue: queue,
            engine_prefill: prefill,
        });
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        let sum = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).reduce(u64::saturating_add);
        self.streams += other.streams;
        self.total = self.total.saturating_add(other.total);
        self.proxy = self.proxy.saturating_add(other.proxy);
        self.retries = self.retries.saturating_add(other.retries);
        self.engine_queue = sum(self.engine_queue, other.engine_queue);
        self.engine_prefill = sum(self.engine_prefill, other.engine_prefill);
    }

    pub fn finish(&self) -> FirstTokenParts {
        let mean = |sum: u64| sum.checked_div(self.streams).map(Elapsed::from_micros);
        let mut parts = FirstTokenParts {
            streams: self.streams,
            mean_ms: mean(self.total),
            proxy_ms: mean(self.proxy),
            retries_ms: mean(self.retries),
            engine_queue_ms: self.engine_queue.and_then(mean),
            engine_prefill_ms: self.engine_prefill.and_then(mean),
            unexplained_ms: None,
        };
        let explained = [parts.proxy_ms, parts.retries_ms, parts.engine_queue_ms, parts.engine_prefill_ms];
        parts.unexplained_ms = parts.mean_ms.map(|mean| mean - explained.into_iter().flatten().sum());
        parts
    }
}

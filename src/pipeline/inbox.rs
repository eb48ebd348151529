//! The queue between the data path and the collector.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::{
    meter::{AttemptInterval, HourlyAttempts},
    wall_clock::{ClockReading, WallClock},
};
use crate::{
    engines::Sample,
    ledger::{DropWindow, Timing},
    ports::{Intake, Later, VerdictError, VerdictReceipt},
    record::{Elapsed, Endpoint, Record, RequestId, TaskKey, VerdictReport},
};

/// Records are dropped once the inbox holds this weight. A record weighs 1, plus 1 for each hundred gaps or 250 hashes
/// of messages, so a unit is about a kilobyte.
const MAX_WEIGHT: usize = 100_000;
/// The collector is woken early at this weight, while the records are still in the processor's cache.
const WAKE_WEIGHT: usize = 1000;
/// The limit of each queue that does not hold records: client timings, engine samples and verdicts.
pub const MAX_MINOR_ITEMS: usize = 10_000;
const VERDICT_TIMEOUT: Duration = Duration::from_secs(4);

pub struct PendingVerdict {
    pub report: VerdictReport,
    /// Dropping this sender tells the caller that the verdict was not stored.
    pub reply: oneshot::Sender<VerdictReceipt>,
}

/// Everything that has arrived since the collector last drained the inbox.
#[derive(Default)]
pub struct Pending {
    pub records: Vec<Record>,
    pub timings: Vec<Timing>,
    pub verdicts: Vec<PendingVerdict>,
    pub samples: Vec<Sample>,
    /// The requests that were dropped because the inbox was full.
    pub drops: Option<DropWindow>,
    /// The number of client timings and engine samples that were dropped because their queue was full.
    pub dropped_minor_items: u64,
    weight: usize,
}

/// The pending items, and the state of the data path at the moment when they were drained.
pub struct Drained {
    /// The number of the batch that they make, counted from 1.
    pub batch_number: i64,
    pub pending: Pending,
    pub clock: ClockReading,
    /// The named tasks that have a request in flight.
    pub busy_tasks: Vec<Arc<TaskKey>>,
    pub attempt_intervals: Vec<AttemptInterval>,
    /// The start of the oldest attempt on an hourly backend whose request is still in flight.
    pub oldest_attempt: Option<Timestamp>,
    /// True if the inbox is closed, so that the collector should end after this batch.
    pub is_last: bool,
}

#[derive(Default)]
struct State {
    pending: Pending,
    /// The task of each request in flight that belongs to a named task.
    named_requests: HashMap<RequestId, Arc<TaskKey>>,
    hourly_attempts: HourlyAttempts,
    clock: WallClock,
    last_batch_number: i64,
    is_closed: bool,
}

/// A bounded queue that the proxy's threads fill through [`Intake`], and that the collector drains.
///
/// It owns the pending items and the list of requests in flight. One lock covers both, so that a drain sees each
/// request either as in flight or as a record. Producers wait only for that lock: when a queue is full, the item is
/// dropped and counted.
///
/// The collector calls `wait` and `drain` in a loop, until a drain after `close` returns `is_last`.
pub struct Inbox {
    /// With its number, this identifies a batch, so that the ledger stores each batch once.
    pub run: i64,
    hash_key: [u8; 32],
    state: Mutex<State>,
    urgent: Condvar,
}

impl State {
    fn is_urgent(&self) -> bool {
        self.is_closed || self.pending.weight >= WAKE_WEIGHT || !self.pending.verdicts.is_empty()
    }
}

impl Inbox {
    pub fn new(hash_key: [u8; 32]) -> Self {
        Self { run: fastrand::i64(..), hash_key, state: Mutex::default(), urgent: Condvar::new() }
    }

    pub fn engine_sample(&self, sample: Sample) {
        let pending = &mut self.state.lock().pending;
        if pending.samples.len() >= MAX_MINOR_ITEMS {
            pending.dropped_minor_items += 1;
            return;
        }
        pending.samples.push(sample);
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.urgent.notify_one();
    }

    /// Waits until `deadline`, or until a verdict, a heavy load or `close` needs the collector at once.
    pub fn wait(&self, deadline: Instant) {
        self.urgent.wait_while_until(&mut self.state.lock(), |state| !state.is_urgent(), deadline);
    }

    /// True if nothing pending is worth a batch of its own. Engine samples wait for the next batch.
    pub fn is_empty(&self) -> bool {
        let state = self.state.lock();
        !state.is_urgent() && state.pending.records.is_empty() && state.pending.timings.is_empty()
    }

    pub fn drain(&self) -> Drained {
        let mut state = self.state.lock();
        let clock = state.clock.read(Timestamp::now(), Instant::now());
        let next = Pending { records: Vec::with_capacity(state.pending.records.len()), ..Pending::default() };
        state.last_batch_number += 1;
        Drained {
            batch_number: state.last_batch_number,
            pending: std::mem::replace(&mut state.pending, next),
            clock,
            busy_tasks: state.named_requests.values().cloned().collect(),
            attempt_intervals: state.hourly_attempts.take_until(clock.at, clock.elapsed),
            oldest_attempt: state.hourly_attempts.oldest(),
            is_last: state.is_closed,
        }
    }
}

impl Intake for Inbox {
    fn hash_key(&self) -> [u8; 32] {
        self.hash_key
    }

    fn task_request_began(&self, request: RequestId, task: TaskKey) {
        self.state.lock().named_requests.insert(request, Arc::new(task));
    }

    fn hourly_attempt_began(&self, request: RequestId, attempt: usize, endpoint: Endpoint, at: Timestamp) {
        self.state.lock().hourly_attempts.began(request, attempt, Arc::new(endpoint), at);
    }

    fn hourly_attempt_ended(&self, request: RequestId, attempt: usize, at: Timestamp) {
        let mut state = self.state.lock();
        let has_room = state.pending.weight < MAX_WEIGHT;
        state.hourly_attempts.ended(request, attempt, at, has_room);
    }

    fn submit(&self, record: Record) -> i64 {
        let mut state = self.state.lock();
        let batch_number = state.last_batch_number + 1;
        if !state.named_requests.is_empty() {
            state.named_requests.remove(&record.id);
        }
        state.hourly_attempts.recorded(record.id);
        if state.pending.weight >= MAX_WEIGHT {
            DropWindow::add_request(&mut state.pending.drops, record.arrived_at);
            return batch_number;
        }
        let prompt = record.outline.as_ref().and_then(|outline| outline.prompt.as_ref());
        state.pending.weight += 1 + record.gaps.len() / 100 + prompt.map_or(0, |prompt| prompt.messages.len() / 250);
        state.pending.records.push(record);
        if state.is_urgent() {
            self.urgent.notify_one();
        }
        batch_number
    }

    fn client_timing(&self, request: RequestId, tenant: Option<String>, first_token: Elapsed) {
        let pending = &mut self.state.lock().pending;
        if pending.timings.len() >= MAX_MINOR_ITEMS {
            pending.dropped_minor_items += 1;
            return;
        }
        pending.timings.push(Timing { request, tenant, first_token });
    }

    fn verdict(&self, report: VerdictReport) -> Later<Result<VerdictReceipt, VerdictError>> {
        let (reply, receipt) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.is_closed && state.pending.verdicts.len() < MAX_MINOR_ITEMS {
            state.pending.verdicts.push(PendingVerdict { report, reply });
            self.urgent.notify_one();
        }
        Box::pin(async {
            match tokio::time::timeout(VERDICT_TIMEOUT, receipt).await {
                Ok(Ok(receipt)) => Ok(receipt),
                Ok(Err(_)) | Err(_) => Err(VerdictError),
            }
        })
    }
}

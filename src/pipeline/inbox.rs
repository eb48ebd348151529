//! Where the data path leaves things for the collector. Nothing here waits for more than a short lock.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::meter::{Attempts, Stretch};
use crate::{
    engines::Sample,
    ledger::{Loss, Timing},
    ports::{Intake, VerdictError, VerdictReceipt},
    record::{Elapsed, Endpoint, Record, RequestId, TaskKey, VerdictReport},
};

/// Records weigh 1, and 1 more for each hundred gaps: about a kilobyte.
const MAX_WEIGHT: usize = 100_000;
/// The collector is woken early at this weight, while the records are still in the processor's cache.
const WAKING_WEIGHT: usize = 1000;
pub const MAX_NOTES: usize = 10_000;
const VERDICT_TIMEOUT: Duration = Duration::from_secs(4);

pub struct PendingVerdict {
    pub report: VerdictReport,
    /// Dropping it says that the verdict was not stored.
    pub reply: oneshot::Sender<VerdictReceipt>,
}

/// What has come since the collector last looked.
#[derive(Default)]
pub struct Mail {
    pub records: Vec<Record>,
    pub timings: Vec<Timing>,
    pub verdicts: Vec<PendingVerdict>,
    pub samples: Vec<Sample>,
    pub loss: Option<Loss>,
    /// Timings and samples that found no room.
    pub dropped_notes: u64,
    weight: usize,
}

/// The mail, and the state of the data path at the moment that it was taken.
pub struct Delivery {
    pub mail: Mail,
    pub at: Timestamp,
    pub busy: Vec<Arc<TaskKey>>,
    pub stretches: Vec<Stretch>,
    pub oldest_attempt: Option<Timestamp>,
    pub is_last: bool,
}

#[derive(Default)]
struct State {
    mail: Mail,
    named_requests: HashMap<RequestId, Arc<TaskKey>>,
    attempts: Attempts,
    is_closed: bool,
}

pub struct Inbox {
    hash_key: [u8; 32],
    state: Mutex<State>,
    urgent: Condvar,
}

impl State {
    fn is_urgent(&self) -> bool {
        self.is_closed || self.mail.weight >= WAKING_WEIGHT || !self.mail.verdicts.is_empty()
    }
}

impl Inbox {
    pub fn new(hash_key: [u8; 32]) -> Self {
        Self { hash_key, state: Mutex::default(), urgent: Condvar::new() }
    }

    pub fn engine_sample(&self, sample: Sample) {
        let mail = &mut self.state.lock().mail;
        if mail.samples.len() < MAX_NOTES { mail.samples.push(sample) } else { mail.dropped_notes += 1 }
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.urgent.notify_one();
    }

    /// Waits until `deadline`, or until something cannot wait.
    pub fn wait(&self, deadline: Instant) {
        self.urgent.wait_while_until(&mut self.state.lock(), |state| !state.is_urgent(), deadline);
    }

    pub fn is_empty(&self) -> bool {
        let state = self.state.lock();
        !state.is_urgent() && state.mail.records.is_empty() && state.mail.timings.is_empty()
    }

    pub fn take(&self) -> Delivery {
        let mut state = self.state.lock();
        let at = Timestamp::now();
        let next = Mail { records: Vec::with_capacity(state.mail.records.len()), ..Mail::default() };
        Delivery {
            mail: std::mem::replace(&mut state.mail, next),
            at,
            busy: state.named_requests.values().cloned().collect(),
            stretches: state.attempts.take_until(at),
            oldest_attempt: state.attempts.oldest(),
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
        self.state.lock().attempts.began(request, attempt, Arc::new(endpoint), at);
    }

    fn hourly_attempt_ended(&self, request: RequestId, attempt: usize, at: Timestamp) {
        let mut state = self.state.lock();
        let has_room = state.mail.weight < MAX_WEIGHT;
        state.attempts.ended(request, attempt, at, has_room);
    }

    fn submit(&self, record: Record) {
        let mut state = self.state.lock();
        if !state.named_requests.is_empty() {
            state.named_requests.remove(&record.id);
        }
        state.attempts.recorded(record.id);
        if state.mail.weight >= MAX_WEIGHT {
            return Loss::note(&mut state.mail.loss, record.arrived_at);
        }
        state.mail.weight += 1 + record.gaps.len() / 100;
        state.mail.records.push(record);
        if state.is_urgent() {
            self.urgent.notify_one();
        }
    }

    fn client_timing(&self, request: RequestId, tenant: Option<String>, first_token: Elapsed) {
        let (mail, timing) = (&mut self.state.lock().mail, Timing { request, tenant, first_token });
        if mail.timings.len() < MAX_NOTES { mail.timings.push(timing) } else { mail.dropped_notes += 1 }
    }

    fn verdict(&self, report: VerdictReport) -> Pin<Box<dyn Future<Output = Result<VerdictReceipt, VerdictError>>>> {
        let (reply, receipt) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.is_closed && state.mail.verdicts.len() < MAX_NOTES {
            state.mail.verdicts.push(PendingVerdict { report, reply });
            self.urgent.notify_one();
        }
        Box::pin(async {
            tokio::time::timeout(VERDICT_TIMEOUT, receipt).await.ok().and_then(Result::ok).ok_or(VerdictError)
        })
    }
}

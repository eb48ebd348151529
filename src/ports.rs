//! The traits between the data path and the parts that consume its records, so that neither imports the other.
//!
//! No method here may block or do I/O on the calling thread, unless it says so.

use std::{net::SocketAddr, pin::Pin, sync::Arc};

use jiff::Timestamp;

use crate::{
    config::Backend,
    live::{History, InFlight},
    record::{Attempt, Elapsed, Endpoint, Record, RequestId, TaskKey, Trace, TraceParent, Usd, VerdictReport},
    task::{Judgement, Task, WasteCause},
};

pub type Later<T> = Pin<Box<dyn Future<Output = T>>>;

/// Confirms that a verdict is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerdictReceipt {
    /// The task is known already.
    pub matched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ledger is not available, so the verdict was not stored; send it again")]
pub struct VerdictError;

/// How the data path hands things to the ledger. The pipeline implements it.
pub trait Intake: Send + Sync {
    /// The key of `fingerprint` and `prompt_hash`, the same for all replicas of a ledger.
    fn hash_key(&self) -> [u8; 32];

    /// A request of a named task is in flight until it is submitted.
    fn task_request_began(&self, request: RequestId, task: TaskKey);

    /// Called for backends with an hourly price alone. `at` is the record's `arrived_at` plus the attempt's `started`.
    fn hourly_attempt_began(&self, request: RequestId, attempt: usize, endpoint: Endpoint, at: Timestamp);

    /// `at` is the record's `arrived_at` plus the attempt's `ended`.
    fn hourly_attempt_ended(&self, request: RequestId, attempt: usize, at: Timestamp);

    /// Called exactly once for every request. The record is not priced or joined yet: it is try 0 of its own call.
    /// Returns the number of the batch in which it goes to the ledger.
    fn submit(&self, record: Record) -> i64;

    /// The request may still be in flight.
    fn client_timing(&self, request: RequestId, tenant: Option<String>, first_token: Elapsed);

    /// Resolves once the verdict is durable, or within a few seconds if it cannot be made so.
    fn verdict(&self, report: VerdictReport) -> Later<Result<VerdictReceipt, VerdictError>>;
}

/// What telemetry needs before a request has ended.
pub trait Probe: Send + Sync {
    /// `None` while tracing is off, and then the caller's headers go on as they are.
    fn start_trace(&self, parent: Option<TraceParent>, state: Option<&str>) -> Option<Trace>;

    /// The first token event was delivered. `record` holds what is known so far: names, and `first_token`.
    fn first_token(&self, record: &Record, backend: &str);

    /// A call that is free, and so has no record, was sent to a backend.
    fn passed_through(&self);
}

/// The instance that holds a stored response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub endpoint: Endpoint,
    /// The model that the response was requested with, which tells its route.
    pub model: Option<String>,
}

/// What the ledger knows of the stored responses that any replica has relayed. The pipeline implements it.
pub trait ResponseIndex: Send + Sync {
    /// Resolves within a second, and to `None` if the ledger does not know the id or does not answer.
    fn find(&self, response_id: String) -> Later<Option<Holder>>;

    /// Stores a holder ahead of its request's record, if the ledger can take it.
    fn publish(&self, response_id: String, holder: Holder);
}

/// The backends as the proxy sees them right now.
pub trait Fleet: Send + Sync {
    /// Follows reloads and discovery.
    fn instances(&self) -> Vec<InstanceStatus>;

    /// Measured requests between arrival and ending.
    fn requests_in_flight(&self) -> usize;

    /// Requests that wait for a backend with room.
    fn requests_queued(&self) -> usize;

    /// Asks the relay threads for their requests, and blocks until they have answered, for a second at most.
    fn list_requests(&self) -> InFlight;
}

#[derive(Clone, Debug)]
pub struct InstanceStatus {
    pub endpoint: Endpoint,
    pub backend: Arc<Backend>,
    /// Set where the instance was discovered; `endpoint.instance` is its text.
    pub address: Option<SocketAddr>,
    /// False while it is ejected.
    pub healthy: bool,
    pub in_flight: usize,
    pub history: History,
}

/// What the pipeline tells metrics and spans.
///
/// Called on the pipeline's threads, so no call may wait for I/O. All but `ended` and `dropped` are told after the
/// ledger has committed, and by one replica alone.
pub trait Observer: Send + Sync {
    /// Requests that have ended and been priced, whether or not the ledger is up.
    fn ended(&self, records: &[Record]);

    /// Every request, once its `task_id`, `call_id`, `client_retry` and `caller_wait` are final.
    fn joined(&self, records: &[&Record]);

    /// Tasks that have settled for the first time.
    fn tasks_settled(&self, tasks: &[&Task]);

    /// The judgement has changed. `cost` had been counted under the former one.
    fn task_revised(&self, task: &Task, from: Judgement, cost: Usd);

    /// Cost that came after settling, to be counted under the present judgement.
    fn task_late_cost(&self, task: &Task, cost: Usd);

    /// Told at settling and when it changes; negative where a changed verdict takes waste back.
    fn waste(&self, task: &Task, cause: WasteCause, cost: Usd);

    /// A settled task's extra cost has changed by `change`, which is negative if a lower one was reported.
    fn extra_cost(&self, task: &Task, change: Usd);

    /// An attempt's share of an hourly price is known, or has grown by `cost`.
    fn hourly_cost(&self, record: &Record, attempt: &Attempt, cost: Usd);

    fn idle_cost(&self, backend: &str, cost: Usd);

    /// `sink` is `ledger` for records that will never be stored, and `pipeline` for all else that found no room.
    fn dropped(&self, sink: &'static str, count: u64);
}

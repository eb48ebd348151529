//! What the data path tells the consumers of records. No call here may block or do I/O.

use std::{future::Future, pin::Pin};

use jiff::Timestamp;

use super::{Elapsed, Record, RequestId, Trace, TraceParent, Verdict};

/// Task ids belong to a tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskKey {
    pub tenant: Option<String>,
    pub id: String,
}

/// What is charged by the hour: a backend, or one of its discovered instances.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub backend: String,
    pub instance: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerdictReport {
    pub task: TaskKey,
    pub verdict: Verdict,
    pub reason: Option<String>,
}

/// A verdict is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerdictReceipt {
    /// The task is known already.
    pub matched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ledger is not available, so the verdict was not stored; send it again")]
pub struct VerdictError;

/// The way into the ledger.
pub trait Intake: Send + Sync {
    /// The key of `fingerprint` and `prompt_hash`, the same for all replicas of a ledger.
    fn hash_key(&self) -> [u8; 32];

    /// A request of a named task is in flight until it is submitted.
    fn task_request_began(&self, request: RequestId, task: TaskKey);

    /// Called for backends with an hourly price alone. `at` is the record's `arrived_at` plus the attempt's `started`.
    fn hourly_attempt_began(&self, request: RequestId, attempt: usize, place: Place, at: Timestamp);

    /// `at` is the record's `arrived_at` plus the attempt's `ended`.
    fn hourly_attempt_ended(&self, request: RequestId, attempt: usize, at: Timestamp);

    /// Called exactly once for every request. The record is not priced or joined yet: it is try 0 of its own call.
    fn submit(&self, record: Record);

    /// The request may still be in flight.
    fn client_timing(&self, request: RequestId, tenant: Option<String>, first_token: Elapsed);

    /// Resolves once the verdict is durable, or within a few seconds if it cannot be made so.
    fn verdict(&self, report: VerdictReport) -> Pin<Box<dyn Future<Output = Result<VerdictReceipt, VerdictError>>>>;
}

/// What telemetry needs before a request has ended.
pub trait Probe: Send + Sync {
    /// `None` while tracing is off, and then the caller's headers go on as they are.
    fn start_trace(&self, parent: Option<TraceParent>, state: Option<&str>) -> Option<Trace>;

    /// The first token event was delivered. `record` holds what is known so far: names, and `first_token`.
    fn first_token(&self, record: &Record, backend: &str);
}

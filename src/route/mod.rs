//! The policy for a request: where it goes, whether it is retried, and how it ended. Nothing here does I/O. Each state
//! machine takes events and the time and returns decisions, which `proxy::handler` carries out.
//!
//! - `plan` turns a model into tiers of backends, and `balancer` picks an instance within a tier.
//! - `response` decides, for one attempt, whether its response is held back, when it is late, whether it has failed, and
//!   what that means for the instance's health.
//! - `retry` decides, after an attempt has failed, whether and where there is another.
//! - `outcome` decides how the request as a whole ended.

mod attempt;
mod backoff;
mod balancer;
mod budget;
mod criteria;
mod holders;
mod outcome;
mod plan;
mod queue;
mod response;
mod retry;
mod tenant_limits;
mod usage_memory;

pub use self::{
    attempt::{AttemptParams, FailureCause, RequestKind},
    backoff::{SHOULD_RETRY, forbids_retry, retry_after, stops_client_retries},
    balancer::{Balancer, Choice, Grant},
    budget::Budget,
    criteria::{Candidates, Eligibility, InstanceId, PickCriteria, RetryHint, TenantId},
    holders::RecentHolders,
    outcome::{RequestEnd, final_outcome},
    plan::{Plan, Plans, Tier},
    queue::QueueTicket,
    response::{Health, ResponseHead, ResponsePolicy, ResponseSoFar},
    retry::{Conditions, Decision, RequestProfile, RetryState, StoredState, TierOrder},
    tenant_limits::{TenantLoad, TenantRefusal},
    usage_memory::UsageMemory,
};

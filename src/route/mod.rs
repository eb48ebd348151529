//! Which backend gets an attempt, and whether there is another.

mod balancer;
mod budget;
mod plan;
mod retry;
mod usage_memory;

pub use self::{
    balancer::{Balancer, Choice, Fault, Grant, InstanceId, Rebuff, Standing, Ticket, Wish},
    budget::Budget,
    plan::{Plan, Plans, Tier},
    retry::{backoff, is_retryable_status, retry_after},
    usage_memory::UsageMemory,
};

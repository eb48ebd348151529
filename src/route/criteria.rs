//! What a request asks of the balancer, and how well an instance meets that.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Instant,
};

use super::plan::Tier;

/// Names an instance for as long as its backend's name and URL, and its address, stay the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InstanceId(pub(super) u64);

/// Tells tenants apart in the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TenantId(u64);

impl TenantId {
    pub fn of(name: Option<&str>) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// How suitable an instance is for a request's next attempt, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Eligibility {
    Untried,
    Tried,
    /// An ejected instance is used only where a request has nothing else.
    Ejected,
}

/// What an instance has told a request about asking again. The smallest hint belongs to the instance that is likeliest
/// to answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RetryHint {
    /// The end of its `Retry-After`.
    pub not_before: Option<Instant>,
    pub is_rate_limit: bool,
}

/// Which instances of one tier a request would take, and which it prefers.
#[derive(Clone, Debug, Default)]
pub struct PickCriteria {
    pub tier: Arc<Tier>,
    /// The instances of this tier that have failed the request, the latest last.
    pub tried: Vec<(InstanceId, RetryHint)>,
    /// The instances that would give the same answer again, and so are not asked twice.
    pub excluded: Vec<InstanceId>,
    /// The only instance that can serve the request, because it holds a stored response.
    pub pinned: Option<InstanceId>,
    /// Requests with the same number prefer the same instance.
    pub affinity: Option<u64>,
    /// True for a call that is no work for a model, and so does not wait for `max_in_flight`.
    pub skips_queue: bool,
    pub has_fallback: bool,
    pub tenant: TenantId,
}

/// The view of the balancer that decisions about retries need.
pub trait Candidates {
    /// The best that a tier has to offer, whether or not it has room. `None` if no instance meets the criteria.
    fn eligibility(&self, criteria: &PickCriteria) -> Option<(Eligibility, RetryHint)>;
}

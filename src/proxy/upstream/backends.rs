//! The balancer as all workers share it, and leases on its instances.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::oneshot;

use super::endpoint::Upstream;
use crate::{
    config::Backend,
    live::{Failure, InFlight},
    ports::{Fleet, InstanceStatus},
    proxy::in_flight::InFlightTables,
    record::{Endpoint, ErrorCause},
    route::{
        Balancer, Candidates, Choice, Eligibility, Grant, Health, InstanceId, PickCriteria, Plan, QueueTicket,
        RetryHint, UsageMemory,
    },
};

/// A backend, and the addresses behind its name.
pub type Found = (Arc<Backend>, Vec<SocketAddr>);

#[derive(Default)]
struct State {
    balancer: Balancer<oneshot::Sender<Lease>>,
    /// Every backend that the balancer knows, by name.
    upstreams: HashMap<String, Arc<Upstream>>,
}

impl State {
    fn first_token(&mut self, id: InstanceId, at: Instant) {
        self.balancer.first_token(id);
        if let Some(history) = self.balancer.history(id) {
            history.on_first_token(at);
        }
    }
}

/// Owns the balancer behind one lock, which a request takes a few times for each attempt. An attempt gets a `Lease`,
/// reports on it, and drops it, which admits the next request from the queue.
#[derive(Default)]
pub struct Backends {
    state: Mutex<State>,
    usage_memory: RwLock<UsageMemory>,
    pub requests_in_flight: AtomicUsize,
    pub in_flight: InFlightTables,
}

impl Backends {
    /// Takes over a new configuration. `meanwhile` runs before any request can see the change.
    pub fn configure(self: &Arc<Self>, upstreams: &[Arc<Upstream>], found: Vec<Found>, meanwhile: impl FnOnce()) {
        let mut state = self.state.lock();
        state.balancer.configure(&upstreams.iter().map(|upstream| upstream.backend.clone()).collect::<Vec<_>>());
        state.upstreams = upstreams.iter().map(|upstream| (upstream.backend.name.clone(), upstream.clone())).collect();
        for (backend, addresses) in found {
            state.balancer.discovered(&backend, &addresses);
        }
        meanwhile();
        self.admit_queued(state);
    }

    pub fn discovered(self: &Arc<Self>, backend: &Arc<Backend>, addresses: &[SocketAddr]) {
        let mut state = self.state.lock();
        // A reload may have replaced the backend during the look-up.
        if state.upstreams.get(&backend.name).is_some_and(|current| Arc::ptr_eq(&current.backend, backend)) {
            state.balancer.discovered(backend, addresses);
        }
        self.admit_queued(state);
    }

    /// The backends whose instances are found through DNS.
    pub fn with_discovery(&self) -> Vec<Arc<Backend>> {
        let state = self.state.lock();
        let backends = state.upstreams.values().map(|upstream| &upstream.backend);
        backends.filter(|backend| backend.discover_dns).cloned().collect()
    }

    pub fn find(&self, endpoint: &Endpoint) -> Option<InstanceId> {
        self.state.lock().balancer.find(endpoint)
    }

    pub fn lease_at_once(self: &Arc<Self>, criteria: &PickCriteria) -> Option<Lease> {
        let mut state = self.state.lock();
        state.balancer.grant(criteria).map(|grant| self.wrap(&state, grant))
    }

    /// Waits in the queue if need be; `None` if that is full or too slow.
    pub async fn lease(self: &Arc<Self>, criteria: &PickCriteria) -> Option<Lease> {
        let mut admission = None;
        let (ticket, timeout) = {
            let mut state = self.state.lock();
            let waiter = || {
                let (sender, receiver) = oneshot::channel();
                admission = Some(receiver);
                sender
            };
            match state.balancer.choose(criteria, waiter) {
                Choice::Granted(grant) => return Some(self.wrap(&state, grant)),
                Choice::Full => return None,
                Choice::Queued(ticket, timeout) => (ticket, timeout),
            }
        };
        tracing::debug!(backends = ?criteria.tier.backends, "queued, since every instance is at max_in_flight");
        let _place = PlaceInQueue(self, ticket);
        Box::pin(tokio::time::timeout(timeout, admission?)).await.ok()?.ok()
    }

    pub fn ejected(&self) -> Vec<(Grant, Arc<Upstream>)> {
        let state = self.state.lock();
        let with_upstream = |grant: Grant| {
            let upstream = state.upstreams[&grant.backend.name].clone();
            (grant, upstream)
        };
        state.balancer.ejected().into_iter().map(with_upstream).collect()
    }

    pub fn reinstate(self: &Arc<Self>, id: InstanceId) {
        let mut state = self.state.lock();
        state.balancer.reinstate(id);
        self.admit_queued(state);
    }

    pub fn may_ask_for_usage(&self, backend: &Backend, model: Option<&str>, now: Instant) -> bool {
        backend.ask_for_usage && self.usage_memory.read().may_ask(&backend.name, model, now)
    }

    pub fn refuses_usage(&self, backend: &Backend, model: Option<&str>) {
        self.usage_memory.write().refused(&backend.name, model, Instant::now());
    }

    fn wrap(self: &Arc<Self>, state: &State, grant: Grant) -> Lease {
        Lease { upstream: state.upstreams[&grant.backend.name].clone(), grant, backends: self.clone() }
    }

    fn admit_queued(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let mut admitted = vec![];
        while let Some((waiter, grant)) = state.balancer.admit_next() {
            admitted.push((waiter, self.wrap(&state, grant)));
        }
        // A lease whose waiter has left is dropped here, and takes the lock.
        drop(state);
        for (waiter, lease) in admitted {
            let _ = waiter.send(lease);
        }
    }
}

impl Candidates for Backends {
    fn eligibility(&self, criteria: &PickCriteria) -> Option<(Eligibility, RetryHint)> {
        self.state.lock().balancer.eligibility(criteria)
    }
}

impl Fleet for Backends {
    fn instances(&self) -> Vec<InstanceStatus> {
        self.state.lock().balancer.statuses()
    }

    fn requests_in_flight(&self) -> usize {
        self.requests_in_flight.load(Relaxed)
    }

    fn requests_queued(&self) -> usize {
        self.state.lock().balancer.queued()
    }

    fn list_requests(&self) -> InFlight {
        self.in_flight.list()
    }
}

/// Leaves the queue when it is dropped.
struct PlaceInQueue<'a>(&'a Backends, QueueTicket);

impl Drop for PlaceInQueue<'_> {
    fn drop(&mut self) {
        self.0.state.lock().balancer.leave_queue(self.1);
    }
}

/// Counts as one attempt in flight on an instance for as long as it lives.
pub struct Lease {
    pub grant: Grant,
    pub upstream: Arc<Upstream>,
    backends: Arc<Backends>,
}

impl Lease {
    pub fn report_first_token(&self, at: Instant) {
        self.backends.state.lock().first_token(self.grant.id, at);
    }

    /// Returns false if another thread has the lock. Tokens must not wait for that, so the caller tries again later.
    pub fn try_report_first_token(&self, at: Instant) -> bool {
        let Some(mut state) = self.backends.state.try_lock() else { return false };
        state.first_token(self.grant.id, at);
        true
    }

    pub fn succeeded(&self, now: Instant) {
        let balancer = &mut self.backends.state.lock().balancer;
        balancer.succeeded(self.grant.id);
        if let Some(history) = balancer.history(self.grant.id) {
            history.on_success(now);
        }
    }

    /// Tells the balancer what a failed attempt has shown about the instance, which may eject it.
    pub fn failed(&self, health: Health, failure: Failure, eject_after: u32, plans: &[Arc<Plan>]) {
        // A refusal of a client's key ejects nothing, but a backend that refuses every key is failing all the same.
        if health == Health::NoEvidence && !matches!(failure.error.cause, ErrorCause::Auth | ErrorCause::Quota) {
            return;
        }
        let mut state = self.backends.state.lock();
        let Some(history) = state.balancer.history(self.grant.id) else { return };
        history.on_failure(failure.clone());
        let failures = history.failures_in_a_row();
        if health == Health::RateLimited {
            state.balancer.rate_limited(self.grant.id);
        }
        let Health::Failed(point) = health else { return };
        let is_ejected = state.balancer.failed(self.grant.id, point, eject_after, plans);
        drop(state);
        if is_ejected {
            let Endpoint { backend, instance } = self.grant.endpoint();
            let Failure { status, error, .. } = failure;
            let cause = error.cause.as_str();
            let code = error.code;
            tracing::warn!(backend, instance, failures, cause, status, code, "ejected until it answers a probe");
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.backends.state.lock();
        state.balancer.release(self.grant.id);
        self.backends.admit_queued(state);
    }
}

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

use super::upstream::Upstream;
use crate::{
    config::Backend,
    ports::{Fleet, InstanceStatus},
    route::{Balancer, Choice, Fault, Grant, InstanceId, Plan, Rebuff, Standing, Ticket, UsageMemory, Wish},
};

/// A backend, and the addresses behind its name.
pub type Found = (Arc<Backend>, Vec<SocketAddr>);

#[derive(Default)]
struct State {
    balancer: Balancer<oneshot::Sender<Lease>>,
    /// By name, every backend that the balancer knows.
    upstreams: HashMap<String, Arc<Upstream>>,
}

#[derive(Default)]
pub struct Backends {
    state: Mutex<State>,
    usage_memory: RwLock<UsageMemory>,
    pub(super) requests_in_flight: AtomicUsize,
}

impl Backends {
    /// `meanwhile` runs before any request can see the change.
    pub(super) fn configure(
        self: &Arc<Self>,
        upstreams: &[Arc<Upstream>],
        found: Vec<Found>,
        meanwhile: impl FnOnce(),
    ) {
        let mut state = self.state.lock();
        state.balancer.configure(&upstreams.iter().map(|upstream| upstream.backend.clone()).collect::<Vec<_>>());
        state.upstreams = upstreams.iter().map(|upstream| (upstream.backend.name.clone(), upstream.clone())).collect();
        for (backend, addresses) in found {
            state.balancer.discovered(&backend, &addresses);
        }
        meanwhile();
        self.admit_queued(state);
    }

    pub(super) fn discovered(self: &Arc<Self>, backend: &Arc<Backend>, addresses: &[SocketAddr]) {
        let mut state = self.state.lock();
        // A reload may have replaced the backend during the look-up.
        if state.upstreams.get(&backend.name).is_some_and(|current| Arc::ptr_eq(&current.backend, backend)) {
            state.balancer.discovered(backend, addresses);
        }
        self.admit_queued(state);
    }

    pub(super) fn standing(&self, wish: &Wish) -> Option<(Standing, Rebuff)> {
        self.state.lock().balancer.standing(wish)
    }

    pub(super) fn lease_at_once(self: &Arc<Self>, wish: &Wish) -> Option<Lease> {
        let mut state = self.state.lock();
        state.balancer.grant(wish).map(|grant| self.wrap(&state, grant))
    }

    /// Waits in the queue if need be; `None` if that is full or too slow.
    pub(super) async fn lease(self: &Arc<Self>, wish: &Wish) -> Option<Lease> {
        let mut admission = None;
        let (ticket, patience) = {
            let mut state = self.state.lock();
            let waiter = || {
                let (sender, receiver) = oneshot::channel();
                admission = Some(receiver);
                sender
            };
            match state.balancer.choose(wish, waiter) {
                Choice::Granted(grant) => return Some(self.wrap(&state, grant)),
                Choice::Full => return None,
                Choice::Queued(ticket, patience) => (ticket, patience),
            }
        };
        let _place = PlaceInQueue(self, ticket);
        Box::pin(tokio::time::timeout(patience, admission?)).await.ok()?.ok()
    }

    pub(super) fn ejected(&self) -> Vec<(Grant, Arc<Upstream>)> {
        let state = self.state.lock();
        let with_upstream = |grant: Grant| {
            let upstream = state.upstreams[&grant.backend.name].clone();
            (grant, upstream)
        };
        state.balancer.ejected().into_iter().map(with_upstream).collect()
    }

    pub(super) fn reinstate(self: &Arc<Self>, id: InstanceId) {
        let mut state = self.state.lock();
        state.balancer.reinstate(id);
        self.admit_queued(state);
    }

    pub(super) fn may_ask_for_usage(&self, backend: &Backend, model: Option<&str>, now: Instant) -> bool {
        backend.ask_for_usage && self.usage_memory.read().may_ask(&backend.name, model, now)
    }

    pub(super) fn refuses_usage(&self, backend: &Backend, model: Option<&str>) {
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
}

struct PlaceInQueue<'a>(&'a Backends, Ticket);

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
    pub fn began_answer(&self) {
        self.backends.state.lock().balancer.began_answer(self.grant.id);
    }

    pub fn worked(&self) {
        self.backends.state.lock().balancer.worked(self.grant.id);
    }

    pub fn rate_limited(&self) {
        self.backends.state.lock().balancer.rate_limited(self.grant.id);
    }

    pub fn failed(&self, fault: Fault, eject_after: u32, plans: &[Arc<Plan>]) {
        let is_ejected = self.backends.state.lock().balancer.failed(self.grant.id, fault, eject_after, plans);
        if is_ejected {
            let endpoint = self.grant.endpoint();
            tracing::warn!(
                backend = endpoint.backend,
                instance = endpoint.instance,
                "ejected until it answers a probe"
            );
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

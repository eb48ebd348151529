//! The load and health of every instance, and the queue for those that are full.

#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use smallvec::SmallVec;

use super::{
    criteria::{Candidates, Eligibility, InstanceId, PickCriteria, RetryHint},
    plan::Plan,
    queue::{FairQueue, QueueTicket},
};
use crate::{config::Backend, live::History, ports::InstanceStatus, record::Endpoint};

/// Where in its response an attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailurePoint {
    BeforeToken,
    MidStream,
}

/// Room for one attempt on an instance, to be given back with `release`.
#[derive(Clone, Debug)]
pub struct Grant {
    pub id: InstanceId,
    pub backend: Arc<Backend>,
    pub address: Option<SocketAddr>,
    /// The attempts in flight on the instance, this one included.
    pub in_flight: usize,
    /// True if the instance's latest attempt, if it has had one, neither failed nor met a rate limit.
    pub last_attempt_ok: bool,
}

#[derive(Debug)]
pub enum Choice {
    Granted(Grant),
    /// The grant will be handed to the waiter, which should wait no longer than this.
    Queued(QueueTicket, Duration),
    Full,
}

type Positions = SmallVec<[usize; 8]>;

struct Instance {
    id: InstanceId,
    backend: Arc<Backend>,
    address: Option<SocketAddr>,
    in_flight: usize,
    /// Indexed by `FailurePoint`. A first token resets the failures before a token, and a success resets both counts.
    failures_in_a_row: [u32; 2],
    last_attempt_ok: bool,
    is_ejected: bool,
    /// Its turn among equally loaded instances, as in smooth weighted round robin.
    credit: i64,
    /// It is for people to read, and decides nothing here.
    history: History,
}

/// Owns the instances of all backends, with their load and health, and the queue of requests that found no room.
///
/// A request calls `choose`, reports on its attempt with `first_token` and then `succeeded`, `rate_limited` or `failed`,
/// and calls `release`. After any change the owner calls `admit_next` until it gives `None`. `W` is whatever the owner
/// needs to hand a queued request its grant.
pub struct Balancer<W> {
    /// They are in the order of their ids.
    instances: Vec<Instance>,
    /// The positions in `instances` of each backend's, so that a request's cost does not grow with the other backends.
    positions: HashMap<String, Vec<usize>>,
    queue: FairQueue<W>,
    last_number: u64,
}

impl<W> Default for Balancer<W> {
    fn default() -> Self {
        Self { instances: vec![], positions: HashMap::new(), queue: FairQueue::default(), last_number: 0 }
    }
}

impl<W> Balancer<W> {
    /// Takes over new settings. Instances that stay the same keep their load and health. Waiters whose
    /// backends have all gone are dropped.
    pub fn configure(&mut self, backends: &[Arc<Backend>]) {
        self.instances.retain_mut(|instance| {
            let old = &instance.backend;
            let is_same = |new: &&Arc<Backend>| {
                (&new.name, &new.url, new.discover_dns) == (&old.name, &old.url, old.discover_dns)
            };
            let Some(new) = backends.iter().find(is_same) else { return false };
            instance.backend = new.clone();
            true
        });
        self.index_instances();
        for backend in backends.iter().filter(|backend| !backend.discover_dns) {
            self.add(backend, None);
        }
        let has_a_backend =
            |criteria: &PickCriteria| backends.iter().any(|backend| criteria.tier.backends.contains(&backend.name));
        self.queue.retain(has_a_backend);
    }

    /// Makes `addresses` the instances of a backend. Attempts on those that have gone run to their end.
    pub fn discovered(&mut self, backend: &Arc<Backend>, addresses: &[SocketAddr]) {
        self.instances.retain(|instance| {
            instance.backend.name != backend.name || instance.address.is_some_and(|old| addresses.contains(&old))
        });
        self.index_instances();
        for address in addresses {
            self.add(backend, Some(*address));
        }
    }

    fn index_instances(&mut self) {
        self.positions.clear();
        for (position, instance) in self.instances.iter().enumerate() {
            self.positions.entry(instance.backend.name.clone()).or_default().push(position);
        }
    }

    fn positions_of(&self, backend: &str) -> impl Iterator<Item = usize> {
        self.positions.get(backend).into_iter().flatten().copied()
    }

    fn instances_of(&self, backend: &str) -> impl Iterator<Item = &Instance> {
        self.positions_of(backend).map(|position| &self.instances[position])
    }

    fn add(&mut self, backend: &Arc<Backend>, address: Option<SocketAddr>) {
        if self.instances_of(&backend.name).any(|known| known.address == address) {
            return;
        }
        self.positions.entry(backend.name.clone()).or_default().push(self.instances.len());
        self.last_number += 1;
        self.instances.push(Instance {
            id: InstanceId(self.last_number),
            backend: backend.clone(),
            address,
            in_flight: 0,
            failures_in_a_row: [0; 2],
            last_attempt_ok: true,
            is_ejected: false,
            credit: 0,
            history: History::default(),
        });
    }

    /// The instance that a record's `backend` and `instance` name, if it still exists.
    pub fn find(&self, endpoint: &Endpoint) -> Option<InstanceId> {
        let address = endpoint.instance.as_deref().and_then(|address| address.parse().ok());
        self.instances_of(&endpoint.backend).find(|instance| instance.address == address).map(|instance| instance.id)
    }

    /// Grants the least loaded of the tier's most eligible instances, or else a place in their queue.
    pub fn choose(&mut self, criteria: &PickCriteria, waiter: impl FnOnce() -> W) -> Choice {
        if let Some(grant) = self.grant(criteria) {
            return Choice::Granted(grant);
        }
        let mut room = 0_usize;
        let mut timeout = Duration::ZERO;
        for name in &criteria.tier.backends {
            if let Some(Instance { backend, .. }) = self.instances_of(name).next() {
                room = room.saturating_add(backend.max_queue);
                timeout = timeout.max(backend.queue_timeout);
            }
        }
        match self.queue.push(criteria, room, waiter) {
            Some(ticket) => Choice::Queued(ticket, timeout),
            None => Choice::Full,
        }
    }

    /// As `choose`, for a request that will not wait.
    pub fn grant(&mut self, criteria: &PickCriteria) -> Option<Grant> {
        let best = self.eligibility(criteria)?;
        let is_open = |&position: &usize| {
            let instance = &self.instances[position];
            instance.eligibility(criteria) == Some(best) && (criteria.skips_queue || instance.has_room())
        };
        let of_tier = criteria.tier.backends.iter().flat_map(|backend| self.positions_of(backend));
        let open: Positions = of_tier.filter(is_open).collect();
        let chosen = match criteria.affinity {
            Some(key) => {
                let score = |&position: &usize| self.instances[position].affinity_score(key);
                open.into_iter().max_by(|one, other| score(one).total_cmp(&score(other)))?
            }
            None => self.take_turn_among_least_loaded(open)?,
        };
        self.instances[chosen].in_flight += 1;
        Some(self.instances[chosen].as_grant())
    }

    fn take_turn_among_least_loaded(&mut self, mut open: Positions) -> Option<usize> {
        let instances = &mut self.instances;
        let least = open.iter().map(|&position| instances[position].load()).min_by(f64::total_cmp)?;
        open.retain(|&mut position| instances[position].load() == least);
        let mut round = 0;
        for &position in &open {
            let instance = &mut instances[position];
            instance.credit += instance.weight();
            round += instance.weight();
        }
        let chosen = open.into_iter().max_by_key(|&position| (instances[position].credit, Reverse(position)))?;
        instances[chosen].credit -= round;
        Some(chosen)
    }

    pub fn release(&mut self, id: InstanceId) {
        if let Some(instance) = self.instance(id) {
            instance.in_flight -= 1;
        }
    }

    /// Takes from the queue the next request in turn that has room now.
    pub fn admit_next(&mut self) -> Option<(W, Grant)> {
        let mut queue = std::mem::take(&mut self.queue);
        let admitted = queue.pop(|criteria| self.grant(criteria));
        self.queue = queue;
        admitted
    }

    pub fn leave_queue(&mut self, ticket: QueueTicket) {
        self.queue.leave(ticket);
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn first_token(&mut self, id: InstanceId) {
        if let Some(instance) = self.instance(id) {
            instance.last_attempt_ok = true;
            instance.failures_in_a_row[FailurePoint::BeforeToken as usize] = 0;
        }
    }

    pub fn succeeded(&mut self, id: InstanceId) {
        if let Some(instance) = self.instance(id) {
            instance.last_attempt_ok = true;
            instance.failures_in_a_row = [0; 2];
        }
    }

    pub fn rate_limited(&mut self, id: InstanceId) {
        if let Some(instance) = self.instance(id) {
            instance.last_attempt_ok = false;
        }
    }

    /// True if this ejects the instance, which happens only where some plan has a healthy one to take its place.
    pub fn failed(&mut self, id: InstanceId, point: FailurePoint, eject_after: u32, plans: &[Arc<Plan>]) -> bool {
        let Some(index) = self.position(id) else { return false };
        let instance = &mut self.instances[index];
        instance.last_attempt_ok = false;
        let failures = &mut instance.failures_in_a_row;
        failures[point as usize] = failures[point as usize].saturating_add(1);
        if instance.is_ejected || failures[0].saturating_add(failures[1]) < eject_after {
            return false;
        }
        if !self.has_replacement(&self.instances[index], plans) {
            return false;
        }
        self.instances[index].is_ejected = true;
        self.instances[index].history.was_ejected = true;
        self.send_waiters_to_fallbacks();
        true
    }

    fn has_replacement(&self, failing: &Instance, plans: &[Arc<Plan>]) -> bool {
        let healthy = || self.instances.iter().filter(|other| other.id != failing.id && !other.is_ejected);
        let mut its_plans = plans.iter().filter(|plan| plan.uses(&failing.backend.name));
        its_plans.any(|plan| healthy().any(|other| plan.uses(&other.backend.name)))
    }

    /// Drops the waiters whose instances are all ejected. A request whose waiter is dropped goes on to its fallback.
    fn send_waiters_to_fallbacks(&mut self) {
        let mut queue = std::mem::take(&mut self.queue);
        queue.retain(|criteria| {
            let has_only_ejected = matches!(self.eligibility(criteria), Some((Eligibility::Ejected, _)));
            !(criteria.has_fallback && has_only_ejected)
        });
        self.queue = queue;
    }

    /// Ends an ejection after a successful probe. The failures still count, so one more ejects the instance again.
    pub fn reinstate(&mut self, id: InstanceId) {
        if let Some(instance) = self.instance(id) {
            instance.is_ejected = false;
        }
    }

    /// The instances to probe. These grants are not counted as in flight, and are not released.
    pub fn ejected(&self) -> Vec<Grant> {
        self.instances.iter().filter(|instance| instance.is_ejected).map(Instance::as_grant).collect()
    }

    pub fn statuses(&self) -> Vec<InstanceStatus> {
        let status = |instance: &Instance| InstanceStatus {
            endpoint: instance.as_grant().endpoint(),
            backend: instance.backend.clone(),
            address: instance.address,
            healthy: !instance.is_ejected,
            in_flight: instance.in_flight,
            history: instance.history.clone(),
        };
        self.instances.iter().map(status).collect()
    }

    pub fn history(&mut self, id: InstanceId) -> Option<&mut History> {
        self.instance(id).map(|instance| &mut instance.history)
    }

    fn instance(&mut self, id: InstanceId) -> Option<&mut Instance> {
        let position = self.position(id)?;
        Some(&mut self.instances[position])
    }

    fn position(&self, id: InstanceId) -> Option<usize> {
        self.instances.binary_search_by_key(&id.0, |instance| instance.id.0).ok()
    }
}

impl<W> Candidates for Balancer<W> {
    fn eligibility(&self, criteria: &PickCriteria) -> Option<(Eligibility, RetryHint)> {
        let of_tier = criteria.tier.backends.iter().flat_map(|backend| self.instances_of(backend));
        of_tier.filter_map(|instance| instance.eligibility(criteria)).min()
    }
}

impl Instance {
    /// The instance must be of the criteria's tier.
    fn eligibility(&self, criteria: &PickCriteria) -> Option<(Eligibility, RetryHint)> {
        let is_ruled_out = criteria.excluded.contains(&self.id) || criteria.pinned.is_some_and(|id| id != self.id);
        if is_ruled_out {
            return None;
        }
        let hint = criteria.tried.iter().rfind(|(id, _)| *id == self.id).map(|&(_, hint)| hint);
        let eligibility = match hint {
            _ if self.is_ejected => Eligibility::Ejected,
            Some(_) => Eligibility::Tried,
            None => Eligibility::Untried,
        };
        Some((eligibility, hint.unwrap_or_default()))
    }

    fn has_room(&self) -> bool {
        self.backend.max_in_flight.is_none_or(|limit| self.in_flight < limit)
    }

    fn weight(&self) -> i64 {
        self.backend.weight.max(1).into()
    }

    fn load(&self) -> f64 {
        self.in_flight as f64 / self.weight() as f64
    }

    /// Weighted rendezvous hashing: replicas agree, and losing an instance moves only the tasks that it had.
    fn affinity_score(&self, key: u64) -> f64 {
        let mut hasher = DefaultHasher::new();
        (key, &self.backend.name, self.address).hash(&mut hasher);
        let uniform = ((hasher.finish() >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
        self.weight() as f64 / -uniform.ln()
    }

    fn as_grant(&self) -> Grant {
        Grant {
            id: self.id,
            backend: self.backend.clone(),
            address: self.address,
            in_flight: self.in_flight,
            last_attempt_ok: self.last_attempt_ok,
        }
    }
}

impl Grant {
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { backend: self.backend.name.clone(), instance: self.address.map(|address| address.to_string()) }
    }
}

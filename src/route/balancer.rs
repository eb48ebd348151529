//! The load and health of every instance, and the queue for those that are full.

#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use smallvec::SmallVec;

use super::{Plan, Tier};
use crate::{config::Backend, ports::InstanceStatus, record::Endpoint};

/// Names an instance for as long as its backend's name and URL, and its address, stay the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InstanceId(u64);

/// Names a place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

/// How fit an instance is for the next attempt, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Untried,
    Tried,
    /// Used only where a request has nothing else.
    Ejected,
}

/// When an attempt failed.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    AtStart,
    MidStream,
}

/// What an instance has said to a request about asking again. The least is the likeliest to answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rebuff {
    pub not_before: Option<Instant>,
    pub is_rate_limit: bool,
}

/// What a request wants of a tier.
#[derive(Clone, Debug)]
pub struct Wish {
    pub tier: Arc<Tier>,
    /// Instances of this tier that have failed it, the latest last.
    pub tried: Vec<(InstanceId, Rebuff)>,
    /// Requests with the same number prefer the same instance.
    pub affinity: Option<u64>,
    /// For calls that are no work for a model, and so do not wait for `max_in_flight`.
    pub skips_queue: bool,
    pub has_fallback: bool,
}

/// Room for one attempt on an instance, to be given back with `release`.
#[derive(Clone, Debug)]
pub struct Grant {
    pub id: InstanceId,
    pub backend: Arc<Backend>,
    pub address: Option<SocketAddr>,
    /// With this attempt.
    pub in_flight: usize,
    /// Its latest attempt, if it has had one, neither failed nor met a rate limit.
    pub is_sound: bool,
}

#[derive(Debug)]
pub enum Choice {
    Granted(Grant),
    /// The grant will be handed to the waiter, which should wait no longer than this.
    Queued(Ticket, Duration),
    Full,
}

struct Instance {
    id: InstanceId,
    backend: Arc<Backend>,
    address: Option<SocketAddr>,
    in_flight: usize,
    /// By `Fault`. A first token ends a row of failed starts, but only a good ending ends one of broken streams.
    failures_in_a_row: [u32; 2],
    is_sound: bool,
    is_ejected: bool,
    /// Its turn among equally loaded instances, as in smooth weighted round robin.
    credit: i64,
}

/// `W` is how a queued request is told of its grant.
pub struct Balancer<W> {
    instances: Vec<Instance>,
    queue: VecDeque<(Ticket, Wish, W)>,
    last_number: u64,
}

impl<W> Default for Balancer<W> {
    fn default() -> Self {
        Self { instances: vec![], queue: VecDeque::new(), last_number: 0 }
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
            backends.iter().find(is_same).map(|new| instance.backend = new.clone()).is_some()
        });
        for backend in backends.iter().filter(|backend| !backend.discover_dns) {
            self.add(backend, None);
        }
        let has_a_backend = |wish: &Wish| backends.iter().any(|backend| wish.tier.backends.contains(&backend.name));
        self.queue.retain(|(_, wish, _)| has_a_backend(wish));
    }

    /// Makes `addresses` the instances of a backend. Attempts on those that have gone run to their end.
    pub fn discovered(&mut self, backend: &Arc<Backend>, addresses: &[SocketAddr]) {
        self.instances.retain(|instance| {
            instance.backend.name != backend.name || instance.address.is_some_and(|old| addresses.contains(&old))
        });
        for address in addresses {
            self.add(backend, Some(*address));
        }
    }

    fn add(&mut self, backend: &Arc<Backend>, address: Option<SocketAddr>) {
        if self.instances.iter().any(|known| known.backend.name == backend.name && known.address == address) {
            return;
        }
        self.last_number += 1;
        self.instances.push(Instance {
            id: InstanceId(self.last_number),
            backend: backend.clone(),
            address,
            in_flight: 0,
            failures_in_a_row: [0; 2],
            is_sound: true,
            is_ejected: false,
            credit: 0,
        });
    }

    /// The best that a tier has to offer, whether or not it has room; `None` if it has no instances.
    pub fn standing(&self, wish: &Wish) -> Option<(Standing, Rebuff)> {
        self.instances.iter().filter_map(|instance| instance.standing(wish)).min()
    }

    /// Grants the least loaded of the tier's fittest instances, or else a place in their queue.
    pub fn choose(&mut self, wish: &Wish, waiter: impl FnOnce() -> W) -> Choice {
        if let Some(grant) = self.grant(wish) {
            return Choice::Granted(grant);
        }
        let (mut room, mut patience) = (0_usize, Duration::ZERO);
        for name in &wish.tier.backends {
            if let Some(Instance { backend, .. }) = self.instances.iter().find(|one| one.backend.name == *name) {
                room = room.saturating_add(backend.max_queue);
                patience = patience.max(backend.queue_timeout);
            }
        }
        if self.queue.iter().filter(|(_, other, _)| other.tier.shares_a_backend_with(&wish.tier)).count() >= room {
            return Choice::Full;
        }
        self.last_number += 1;
        self.queue.push_back((Ticket(self.last_number), wish.clone(), waiter()));
        Choice::Queued(Ticket(self.last_number), patience)
    }

    /// As `choose`, for a request that will not wait.
    pub fn grant(&mut self, wish: &Wish) -> Option<Grant> {
        let best = self.standing(wish)?;
        let mut open: SmallVec<[&mut Instance; 8]> = self
            .instances
            .iter_mut()
            .filter(|instance| instance.standing(wish) == Some(best) && (wish.skips_queue || instance.has_room()))
            .collect();
        let chosen = match wish.affinity {
            Some(key) => open.into_iter().max_by(|one, other| one.pull(key).total_cmp(&other.pull(key)))?,
            None => {
                let least = open.iter().map(|instance| instance.load()).min_by(f64::total_cmp)?;
                open.retain(|instance| instance.load() == least);
                let round: i64 = open.iter().map(|instance| instance.weight()).sum();
                open.iter_mut().for_each(|instance| instance.credit += instance.weight());
                let chosen = open.into_iter().rev().max_by_key(|instance| instance.credit)?;
                chosen.credit -= round;
                chosen
            }
        };
        chosen.in_flight += 1;
        Some(chosen.as_grant())
    }

    pub fn release(&mut self, id: InstanceId) {
        if let Some(instance) = self.instance(id) {
            instance.in_flight -= 1;
        }
    }

    /// The longest-waiting request that has room now. To be drained after every change.
    pub fn admit_next(&mut self) -> Option<(W, Grant)> {
        let mut queue = std::mem::take(&mut self.queue);
        let found = queue.iter().enumerate().find_map(|(endpoint, (_, wish, _))| Some((endpoint, self.grant(wish)?)));
        let admitted = found.and_then(|(endpoint, grant)| Some((queue.remove(endpoint)?.2, grant)));
        self.queue = queue;
        admitted
    }

    pub fn leave_queue(&mut self, ticket: Ticket) {
        self.queue.retain(|(other, ..)| *other != ticket);
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn began_answer(&mut self, id: InstanceId) {
        if let Some(instance) = self.instance(id) {
            instance.is_sound = true;
            instance.failures_in_a_row[Fault::AtStart as usize] = 0;
        }
    }

    pub fn worked(&mut self, id: InstanceId) {
        if let Some(instance) = self.instance(id) {
            instance.is_sound = true;
            instance.failures_in_a_row = [0; 2];
        }
    }

    pub fn rate_limited(&mut self, id: InstanceId) {
        self.instance(id).into_iter().for_each(|instance| instance.is_sound = false);
    }

    /// True if this ejects the instance, which happens only where some plan has a healthy one to take its place.
    pub fn failed(&mut self, id: InstanceId, fault: Fault, eject_after: u32, plans: &[Arc<Plan>]) -> bool {
        let Some(instance) = self.instance(id) else { return false };
        instance.is_sound = false;
        let row = &mut instance.failures_in_a_row;
        row[fault as usize] = row[fault as usize].saturating_add(1);
        if instance.is_ejected || row[0].saturating_add(row[1]) < eject_after {
            return false;
        }
        let backend = instance.backend.clone();
        let mut stand_ins = plans
            .iter()
            .filter(|plan| plan.backends().any(|name| *name == backend.name))
            .flat_map(|plan| plan.backends());
        let is_stand_in = |other: &Instance| other.id != id && !other.is_ejected;
        let ejects =
            stand_ins.any(|name| self.instances.iter().any(|other| other.backend.name == *name && is_stand_in(other)));
        self.instance(id).into_iter().for_each(|instance| instance.is_ejected = ejects);
        if ejects {
            // A waiter that is dropped goes on to its fallback.
            let mut queue = std::mem::take(&mut self.queue);
            queue.retain(|(_, wish, _)| {
                !wish.has_fallback || !matches!(self.standing(wish), Some((Standing::Ejected, _)))
            });
            self.queue = queue;
        }
        ejects
    }

    /// A probe was answered. The failures still count, so one more ejects the instance again.
    pub fn reinstate(&mut self, id: InstanceId) {
        self.instance(id).into_iter().for_each(|instance| instance.is_ejected = false);
    }

    /// To be probed. These are not counted as in flight, and are not released.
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
        };
        self.instances.iter().map(status).collect()
    }

    fn instance(&mut self, id: InstanceId) -> Option<&mut Instance> {
        self.instances.iter_mut().find(|instance| instance.id == id)
    }
}

impl Instance {
    fn standing(&self, wish: &Wish) -> Option<(Standing, Rebuff)> {
        let rebuff = wish.tried.iter().rfind(|(id, _)| *id == self.id).map(|&(_, rebuff)| rebuff);
        let standing = match rebuff {
            _ if self.is_ejected => Standing::Ejected,
            Some(_) => Standing::Tried,
            None => Standing::Untried,
        };
        wish.tier.backends.contains(&self.backend.name).then(|| (standing, rebuff.unwrap_or_default()))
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
    fn pull(&self, key: u64) -> f64 {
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
            is_sound: self.is_sound,
        }
    }
}

impl Grant {
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { backend: self.backend.name.clone(), instance: self.address.map(|address| address.to_string()) }
    }
}

//! The requests that wait for room on an instance, shared fairly among tenants.

use std::collections::{HashMap, VecDeque};

use super::criteria::{PickCriteria, TenantId};

/// Names a place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueTicket(u64);

struct Entry<W> {
    ticket: QueueTicket,
    criteria: PickCriteria,
    waiter: W,
}

/// Tenants take turns, and each tenant's requests keep their order. With one tenant it is first in, first out.
pub struct FairQueue<W> {
    /// The oldest comes first.
    entries: VecDeque<Entry<W>>,
    /// The turn in which each tenant was last served. It is cleared whenever the queue is empty.
    last_turns: HashMap<TenantId, u64>,
    last_number: u64,
}

impl<W> Default for FairQueue<W> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), last_turns: HashMap::new(), last_number: 0 }
    }
}

impl<W> FairQueue<W> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Adds a request, unless `room` others wait for its backends. In that case it takes the newest place of the tenant
    /// that has most, if that tenant is left with at least as many as its own. That place's waiter is dropped.
    pub fn push(&mut self, criteria: &PickCriteria, room: usize, waiter: impl FnOnce() -> W) -> Option<QueueTicket> {
        let competes = |entry: &Entry<W>| entry.criteria.tier.shares_a_backend_with(&criteria.tier);
        let mut places = HashMap::<TenantId, usize>::new();
        for entry in self.entries.iter().filter(|entry| competes(entry)) {
            *places.entry(entry.criteria.tenant).or_default() += 1;
        }
        if places.values().sum::<usize>() >= room {
            let own = places.get(&criteria.tenant).copied().unwrap_or(0);
            let most = places.values().copied().max().filter(|&most| most > own + 1)?;
            let newest =
                self.entries.iter().rposition(|entry| competes(entry) && places[&entry.criteria.tenant] == most)?;
            self.entries.remove(newest);
        }
        self.last_number += 1;
        let ticket = QueueTicket(self.last_number);
        self.entries.push_back(Entry { ticket, criteria: criteria.clone(), waiter: waiter() });
        Some(ticket)
    }

    /// Removes the first request, in the order of turns, for which `grant` finds room.
    pub fn pop<G>(&mut self, mut grant: impl FnMut(&PickCriteria) -> Option<G>) -> Option<(W, G)> {
        if self.entries.is_empty() {
            self.last_turns.clear();
            return None;
        }
        let mut order: Vec<_> = self.entries.iter().enumerate().collect();
        order.sort_by_cached_key(|(_, entry)| self.last_turns.get(&entry.criteria.tenant));
        let (index, granted) = order.into_iter().find_map(|(index, entry)| Some((index, grant(&entry.criteria)?)))?;
        let entry = self.entries.remove(index)?;
        self.last_number += 1;
        self.last_turns.insert(entry.criteria.tenant, self.last_number);
        Some((entry.waiter, granted))
    }

    pub fn leave(&mut self, ticket: QueueTicket) {
        self.entries.retain(|entry| entry.ticket != ticket);
    }

    /// Drops the waiters of the requests that `keeps` refuses.
    pub fn retain(&mut self, mut keeps: impl FnMut(&PickCriteria) -> bool) {
        self.entries.retain(|entry| keeps(&entry.criteria));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::route::Tier;

    /// Queues each name for the tenant that is its first letter. Returns those that were refused, and the order of the
    /// rest.
    fn refused_and_served(room: usize, names: &str) -> (String, String) {
        let tier = Arc::new(Tier { backends: vec!["gpu".into()], ..Tier::default() });
        let mut queue = FairQueue::default();
        let mut refused = Vec::new();
        for name in names.split(' ') {
            let criteria =
                PickCriteria { tier: tier.clone(), tenant: TenantId::of(Some(&name[..1])), ..Default::default() };
            if queue.push(&criteria, room, || name).is_none() {
                refused.push(name);
            }
        }
        let served: Vec<_> = std::iter::from_fn(|| queue.pop(|_| Some(()))).map(|(name, ())| name).collect();
        (refused.join(" "), served.join(" "))
    }

    #[test]
    fn one_tenant_gets_the_whole_queue_in_order() {
        assert_eq!(refused_and_served(3, "a1 a2 a3 a4"), ("a4".into(), "a1 a2 a3".into()));
        assert_eq!(refused_and_served(0, "a1 b1"), ("a1 b1".into(), String::new()));
    }

    #[test]
    fn a_full_queue_is_shared_equally_and_tenants_take_turns() {
        assert_eq!(refused_and_served(4, "a1 a2 a3 a4 b1 a5"), ("a5".into(), "a1 b1 a2 a3".into()));
        assert_eq!(refused_and_served(4, "a1 a2 a3 a4 b1 b2 b3 c1"), ("b3".into(), "a1 b1 c1 a2".into()));
    }
}

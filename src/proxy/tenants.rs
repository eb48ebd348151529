//! What each tenant has under way. It outlasts reloads.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicUsize},
    time::Instant,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::{
    config::TenantLimits,
    route::{TenantLoad, TenantRefusal},
};

/// It has an entry for each configured tenant that has sent a request. Finding one takes no lock.
#[derive(Default)]
pub struct Tenants(ArcSwap<HashMap<String, Arc<TenantState>>>);

#[derive(Default)]
pub struct TenantState {
    load: Mutex<TenantLoad>,
    /// The bytes of its large request bodies that are in memory.
    pub buffered: Arc<AtomicUsize>,
}

/// Counts as one of a tenant's requests in flight for as long as it lives.
pub struct TenantPermit(Arc<TenantState>);

impl Tenants {
    pub fn get(&self, name: &str) -> Arc<TenantState> {
        if let Some(state) = self.0.load().get(name) {
            return state.clone();
        }
        self.0.rcu(|known| {
            let mut tenants = HashMap::clone(known);
            tenants.entry(name.into()).or_default();
            tenants
        });
        self.0.load()[name].clone()
    }
}

impl TenantState {
    pub fn admit(self: Arc<Self>, limits: TenantLimits, now: Instant) -> Result<TenantPermit, TenantRefusal> {
        self.load.lock().admit(limits, now)?;
        Ok(TenantPermit(self))
    }
}

impl Drop for TenantPermit {
    fn drop(&mut self) {
        self.0.load.lock().release();
    }
}

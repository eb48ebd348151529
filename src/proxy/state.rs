//! What requests share: with all workers, and within one.

use std::{
    cell::Cell,
    rc::Rc,
    sync::{Arc, atomic::AtomicUsize},
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{
    in_flight::InFlightTable,
    lag_monitor::LagMonitor,
    offload::Offload,
    permits::Descriptors,
    request::RunTask,
    settings::Settings,
    tenants::Tenants,
    upstream::{Backends, Pool},
};
use crate::{
    budget::Budgets,
    ports::{Intake, Probe, ResponseIndex},
    route::RecentHolders,
};

/// The parts outside the data path that it talks to.
pub struct Consumers {
    pub intake: Arc<dyn Intake>,
    pub probe: Arc<dyn Probe>,
    pub response_index: Arc<dyn ResponseIndex>,
    pub budgets: Arc<Budgets>,
    /// Set if the proxy serves one command of `streamgauge run`.
    pub run: Option<Arc<RunTask>>,
}

/// What all workers have in common.
pub struct Shared {
    pub settings: ArcSwap<Settings>,
    pub backends: Arc<Backends>,
    pub consumers: Consumers,
    pub hash_key: [u8; 32],
    pub descriptors: Descriptors,
    pub tenants: Tenants,
    pub recent_holders: Mutex<RecentHolders>,
    /// Hashes large prompts. No client waits for that.
    pub digester: Offload,
    /// Inflates compressed requests, and reads large prompts for budgets. It has a thread of its own because clients wait for it.
    pub decoder: Offload,
    /// The bytes of large request bodies that are in memory.
    pub buffered: Arc<AtomicUsize>,
    /// The same for requests that are being refused, which must take no room from those that were admitted.
    pub shed_buffered: Arc<AtomicUsize>,
}

impl Shared {
    pub fn new(settings: Settings, backends: Arc<Backends>, consumers: Consumers) -> anyhow::Result<Self> {
        Ok(Self {
            settings: ArcSwap::from_pointee(settings),
            backends,
            hash_key: consumers.intake.hash_key(),
            consumers,
            descriptors: Descriptors::new(crate::descriptors::raise_limit()),
            tenants: Tenants::default(),
            recent_holders: Mutex::default(),
            digester: Offload::start("digest")?,
            decoder: Offload::start("decode")?,
            buffered: Arc::default(),
            shed_buffered: Arc::default(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// Requests under way may end, and connections close once they are idle.
    Draining,
    /// All connections have been cut.
    Interrupting,
}

/// What the requests on one relay thread have in common. `server::worker` runs that thread.
pub struct Worker {
    pub shared: Arc<Shared>,
    pub pool: Pool,
    pub lag_monitor: LagMonitor,
    pub in_flight: InFlightTable,
    pub phase: Cell<Phase>,
    /// Every request under way holds a clone, so the count of references tells whether there is any.
    requests: Rc<()>,
}

impl Worker {
    pub fn new(shared: Arc<Shared>) -> Rc<Self> {
        Rc::new(Self {
            shared,
            pool: Pool::default(),
            lag_monitor: LagMonitor::default(),
            in_flight: InFlightTable::default(),
            phase: Cell::new(Phase::Serving),
            requests: Rc::default(),
        })
    }

    /// The worker counts as busy until the result is dropped.
    pub fn begin_request(&self) -> Rc<()> {
        self.lag_monitor.start();
        self.requests.clone()
    }

    pub fn is_busy(&self) -> bool {
        Rc::strong_count(&self.requests) > 1
    }

    pub fn is_draining(&self) -> bool {
        self.phase.get() >= Phase::Draining
    }

    pub fn is_interrupting(&self) -> bool {
        self.phase.get() == Phase::Interrupting
    }
}

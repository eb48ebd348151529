//! The data path. `accept` gives a `connection` to a `worker`; each request on it is an `exchange`, which `forward`
//! leads through attempts until a `relay` passes a response to the client's `outlet`. Its `recording` is what remains.

mod accept;
mod access;
mod attempt;
mod backends;
mod call;
mod connection;
mod deadline;
mod digest;
mod exchange;
mod feedback;
mod forward;
mod headers;
mod identity;
mod models;
mod outlet;
mod pool;
mod pulse;
mod recording;
mod refusal;
mod relay;
mod settings;
mod target;
mod throttle;
mod upkeep;
mod upload;
mod upstream;
mod worker;

use std::{
    io,
    net::TcpListener,
    num::NonZero,
    sync::{Arc, atomic::AtomicUsize},
    thread::{self, JoinHandle},
    time::Instant,
};

use arc_swap::ArcSwap;
use tokio::sync::mpsc;

use self::{accept::Inbox, digest::Digester, worker::Order};
pub use self::{backends::Backends, settings::Settings};
use crate::ports::{Intake, Probe};

/// What all workers have in common.
struct Shared {
    settings: ArcSwap<Settings>,
    backends: Arc<Backends>,
    intake: Arc<dyn Intake>,
    probe: Arc<dyn Probe>,
    hash_key: [u8; 32],
    digester: Digester,
    /// The bytes of large request bodies that are in memory.
    buffered: Arc<AtomicUsize>,
    shed_buffered: Arc<AtomicUsize>,
}

pub struct Proxy {
    shared: Arc<Shared>,
    inboxes: Vec<Inbox>,
    workers: Vec<JoinHandle<()>>,
}

impl Backends {
    /// Blocks while names are looked up.
    pub fn new(settings: &Settings) -> Arc<Self> {
        let backends = Arc::<Self>::default();
        backends.configure(&settings.upstreams, upkeep::discover_all(&settings.config), || ());
        backends
    }
}

impl Proxy {
    pub fn start(
        listener: TcpListener,
        settings: Settings,
        backends: Arc<Backends>,
        intake: Arc<dyn Intake>,
        probe: Arc<dyn Probe>,
    ) -> io::Result<Self> {
        let count = settings.config.workers.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get));
        let shared = Arc::new(Shared {
            settings: ArcSwap::from_pointee(settings),
            backends,
            hash_key: intake.hash_key(),
            intake,
            probe,
            digester: Digester::start()?,
            buffered: Arc::default(),
            shed_buffered: Arc::default(),
        });
        upkeep::keep_discovering(Arc::downgrade(&shared))?;

        let channels = (0..count.max(1)).map(|_| mpsc::unbounded_channel());
        let (inboxes, receivers): (Vec<_>, Vec<_>) =
            channels.map(|(orders, receiver)| (Inbox { orders, connections: Arc::default() }, receiver)).unzip();
        let mut for_first = Some((listener, inboxes.clone()));
        let spawn = |orders| {
            let duties = for_first.take();
            worker::spawn(shared.clone(), orders, async |worker| {
                if let Some((listener, inboxes)) = duties {
                    tokio::join!(accept::run(worker.clone(), listener, inboxes), upkeep::probe_ejected(worker));
                }
            })
        };
        let workers = receivers.into_iter().map(spawn).collect::<io::Result<_>>()?;
        Ok(Self { shared, inboxes, workers })
    }

    /// Requests under way keep the settings that they began with.
    pub fn reload(&self, mut settings: Settings) {
        let old = self.shared.settings.load();
        if old.config.retry == settings.config.retry {
            settings.retry_budget = old.retry_budget.clone();
        }
        let (found, settings) = (upkeep::discover_all(&settings.config), Arc::new(settings));
        self.shared.backends.configure(&settings.upstreams, found, || self.shared.settings.store(settings.clone()));
    }

    /// Gives a way to cut `stop`'s wait for streams short.
    pub fn interrupter(&self) -> impl FnOnce() + Send + use<> {
        let inboxes = self.inboxes.clone();
        move || order_drain(&inboxes, Instant::now())
    }

    /// Stops accepting, lets streams end until `drain_timeout`, and interrupts the rest. Every record has been
    /// submitted when this returns.
    pub fn stop(self) {
        order_drain(&self.inboxes, Instant::now() + self.shared.settings.load().config.drain_timeout);
        for worker in self.workers {
            let _ = worker.join();
        }
    }
}

fn order_drain(inboxes: &[Inbox], deadline: Instant) {
    for inbox in inboxes {
        let _ = inbox.orders.send(Order::Drain(deadline));
    }
}

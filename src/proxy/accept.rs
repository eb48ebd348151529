//! Accepts connections, up to a limit, and gives each to the worker that has the fewest.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::{net::TcpListener, sync::mpsc, time::sleep};

use super::{
    throttle::Throttle,
    worker::{Order, Worker},
};

/// Past the limit, this many connections at a time are taken to be told so. The rest wait in the backlog.
const MAX_SURPLUS: usize = 32;
/// Left for the ledger, the admin listener and the exporters.
const RESERVED_DESCRIPTORS: usize = 256;
const PAUSE: Duration = Duration::from_millis(20);

/// The way to a worker. Its queue holds connections, so their limit bounds it.
#[derive(Clone)]
pub struct Inbox {
    pub orders: mpsc::UnboundedSender<Order>,
    pub connections: Arc<AtomicUsize>,
}

/// Counts one connection of a worker.
pub struct Seat {
    connections: Arc<AtomicUsize>,
    /// The limit, where this connection is past it.
    pub surplus_of: Option<usize>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.connections.fetch_sub(1, Relaxed);
    }
}

/// Runs on the first worker, whose inbox is the first.
pub async fn run(worker: Rc<Worker>, listener: std::net::TcpListener, inboxes: Vec<Inbox>) {
    let listener = match TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!(%error, "cannot accept connections"),
    };
    let descriptors = crate::descriptors::raise_limit();
    // A stream takes two descriptors.
    let affordable = (descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2)) / 2;
    let complaints = Throttle::default();
    let open = || inboxes.iter().map(|inbox| inbox.connections.load(Relaxed)).sum::<usize>();
    let limit = || worker.shared.settings.load().config.limits.max_connections.min(affordable);
    loop {
        while open() >= limit() + MAX_SURPLUS {
            sleep(PAUSE).await;
        }
        let stream = match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => stream,
            Err(error) => {
                if complaints.allows(Instant::now()) {
                    tracing::warn!(%error, "cannot accept a connection");
                }
                worker.pool.close_all();
                sleep(PAUSE).await;
                continue;
            }
        };
        let surplus_of = Some(limit()).filter(|limit| open() >= *limit);
        if surplus_of.is_some() && complaints.allows(Instant::now()) {
            tracing::warn!(limit = surplus_of, "refusing connections: see limits.max_connections and ulimit -n");
        }
        let fewest = inboxes.iter().enumerate().min_by_key(|(_, inbox)| inbox.connections.load(Relaxed));
        let Some((index, inbox)) = fewest else { return };
        inbox.connections.fetch_add(1, Relaxed);
        let seat = Seat { connections: inbox.connections.clone(), surplus_of };
        match index {
            0 => worker.serve(stream, seat),
            _ => drop(inbox.orders.send(Order::Serve(stream, seat))),
        }
    }
}

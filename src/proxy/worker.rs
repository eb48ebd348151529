//! A thread that relays streams. Both sockets of a stream stay on it, so a token never crosses threads.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io,
    rc::Rc,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use tokio::{
    net::TcpStream,
    runtime::{Builder, LocalOptions},
    sync::mpsc,
    task::spawn_local,
    time::sleep,
};

use super::{
    Shared,
    accept::Seat,
    connection::{self, CLOSING_TIME},
    pool::Pool,
    pulse::Pulse,
};
use crate::net::Link;

const POOL_SWEEP: Duration = Duration::from_secs(1);
/// Requests that had arrived when the drain was ordered get this long to be accepted, and as long again to be read.
const LAST_CALL: Duration = Duration::from_millis(40);
const DRAIN_TICK: Duration = Duration::from_millis(10);
/// How long exchanges get to make their records once their connections are cut.
const RECORDING_TIME: Duration = Duration::from_secs(2);
/// These only look up names.
const MAX_BLOCKING_THREADS: usize = 8;

pub enum Order {
    Serve(std::net::TcpStream, Seat),
    /// Let streams end until then, and interrupt the rest. A second such order interrupts them at once.
    Drain(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Serving,
    Draining,
    Interrupting,
}

pub struct Worker {
    pub shared: Arc<Shared>,
    pub pool: Pool,
    pub pulse: Pulse,
    links: RefCell<HashMap<*const Link, Rc<Link>>>,
    /// Every exchange holds a clone.
    exchanges: Rc<()>,
    phase: Cell<Phase>,
}

/// Starts a worker, and beside it what `chores` gives, which is dropped when the worker begins to drain.
pub fn spawn<F: Future<Output = ()> + 'static>(
    shared: Arc<Shared>,
    mut orders: mpsc::UnboundedReceiver<Order>,
    chores: impl FnOnce(Rc<Worker>) -> F + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (started, start) = std::sync::mpsc::channel();
    let thread = thread::Builder::new().name("relay".into()).spawn(move || {
        let mut builder = Builder::new_current_thread();
        let runtime = match builder
            .enable_all()
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .build_local(LocalOptions::default())
        {
            Ok(runtime) => runtime,
            Err(error) => return drop(started.send(Err(error))),
        };
        let _ = started.send(Ok(()));
        let (pool, pulse, links, exchanges) = Default::default();
        let worker = Rc::new(Worker { shared, pool, pulse, links, exchanges, phase: Cell::new(Phase::Serving) });
        let (for_pool, for_pulse) = (worker.clone(), worker.clone());
        runtime.spawn_local(async move { for_pool.sweep_pool().await });
        runtime.spawn_local(async move { for_pulse.pulse.run(|| for_pulse.is_busy()).await });
        let chores = runtime.spawn_local(chores(worker.clone()));
        runtime.block_on(async {
            let deadline = worker.serve_until_drain(&mut orders).await;
            let winding_down = async {
                sleep(LAST_CALL).await;
                chores.abort();
                sleep(LAST_CALL).await;
                worker.phase.set(Phase::Draining);
                worker.links.borrow().values().for_each(|link| link.wake());
                worker.until_idle(deadline).await;
            };
            tokio::select! {
                () = winding_down => {}
                _ = worker.serve_until_drain(&mut orders) => chores.abort(),
            }
            worker.interrupt().await;
        });
        runtime.shutdown_background();
    })?;
    start.recv().map_err(io::Error::other)??;
    Ok(thread)
}

impl Worker {
    pub fn serve(self: &Rc<Self>, stream: std::net::TcpStream, seat: Seat) {
        let Ok(stream) = TcpStream::from_std(stream) else { return };
        let worker = self.clone();
        spawn_local(async move {
            connection::serve(worker, stream, seat.surplus_of).await;
            drop(seat);
        });
    }

    /// To be held for as long as an exchange runs.
    pub fn exchange_token(&self) -> Rc<()> {
        self.pulse.rouse();
        self.exchanges.clone()
    }

    /// Lets a connection be found at shutdown. Its responses are over when the registration is dropped.
    pub fn register<'a>(&'a self, link: &'a Rc<Link>) -> Registration<'a> {
        self.links.borrow_mut().insert(Rc::as_ptr(link), link.clone());
        Registration(self, link)
    }

    pub fn is_draining(&self) -> bool {
        self.phase.get() >= Phase::Draining
    }

    pub fn is_interrupting(&self) -> bool {
        self.phase.get() == Phase::Interrupting
    }

    fn is_busy(&self) -> bool {
        Rc::strong_count(&self.exchanges) > 1
    }

    async fn sweep_pool(&self) {
        loop {
            sleep(POOL_SWEEP).await;
            self.pool.close_expired(Instant::now());
        }
    }

    /// Gives the deadline of the order to drain.
    async fn serve_until_drain(self: &Rc<Self>, orders: &mut mpsc::UnboundedReceiver<Order>) -> Instant {
        loop {
            match orders.recv().await {
                Some(Order::Serve(stream, seat)) => self.serve(stream, seat),
                Some(Order::Drain(deadline)) => return deadline,
                None => return Instant::now(),
            }
        }
    }

    async fn interrupt(&self) {
        self.phase.set(Phase::Interrupting);
        self.links.borrow().values().for_each(|link| link.cut());
        self.until_idle(Instant::now() + RECORDING_TIME).await;
    }

    /// An idle connection that is slow to close is not waited for.
    async fn until_idle(&self, deadline: Instant) {
        loop {
            sleep(DRAIN_TICK).await;
            let now = Instant::now();
            if now >= deadline || !(self.is_busy() || self.may_have_late_reader(now)) {
                return;
            }
        }
    }

    /// An HTTP/2 client sends while it reads, and that would reset a closed socket with the end of its answer in it.
    fn may_have_late_reader(&self, now: Instant) -> bool {
        let was_just_answered = |link: &Link| link.idle_since().is_some_and(|since| now < since + CLOSING_TIME);
        !self.is_interrupting() && self.links.borrow().values().any(|link| link.is_h2() && was_just_answered(link))
    }
}

pub struct Registration<'a>(&'a Worker, &'a Rc<Link>);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.0.links.borrow_mut().remove(&Rc::as_ptr(self.1));
        self.1.closed();
    }
}

//! A thread that relays streams. Both sockets of a stream stay on it, so a token never crosses threads.

use std::{
    rc::Rc,
    sync::{Arc, atomic::AtomicUsize},
    time::{Duration, Instant},
};

use tokio::{
    net::TcpStream,
    runtime::{Builder, LocalOptions},
    sync::mpsc,
    task::{JoinHandle, spawn_local},
    time::sleep,
};

use super::connection::{self, CLOSING_TIME, OpenConnections};
use crate::{
    background::{self, Priority, Thread, Vital},
    proxy::{
        downstream::DownstreamConn,
        permits::Permit,
        state::{Phase, Shared, Worker},
    },
};

const POOL_SWEEP: Duration = Duration::from_secs(1);
/// Requests that had arrived when the drain began get this long to be accepted, and as long again to be read.
const LAST_CALL: Duration = Duration::from_millis(40);
const DRAIN_TICK: Duration = Duration::from_millis(10);
/// How long requests get to make their records once their connections are cut.
const RECORDING_TIME: Duration = Duration::from_secs(2);
/// These only look up names.
const MAX_BLOCKING_THREADS: usize = 8;

pub enum WorkerCommand {
    Serve(std::net::TcpStream, ConnPermit),
    /// Let streams end until then, and interrupt the rest. A second such command interrupts them at once.
    Drain(Instant),
}

/// Counts one connection for as long as it lives.
pub struct ConnPermit {
    pub _of_process: Permit,
    pub _of_worker: Permit,
    /// The limit on connections, if this one is past it and must be refused.
    pub exceeded_limit: Option<usize>,
}

pub type Inbox = mpsc::UnboundedReceiver<WorkerCommand>;

/// The way to a worker from other threads. Its queue holds connections, so their limit bounds it.
#[derive(Clone)]
pub struct WorkerHandle {
    commands: mpsc::UnboundedSender<WorkerCommand>,
    pub connections: Arc<AtomicUsize>,
}

impl WorkerHandle {
    pub fn new() -> (Self, Inbox) {
        let (commands, inbox) = mpsc::unbounded_channel();
        (Self { commands, connections: Arc::default() }, inbox)
    }

    pub fn send(&self, command: WorkerCommand) {
        let _ = self.commands.send(command);
    }
}

/// Owns a worker's connections, and takes it from serving through draining to its end.
pub struct WorkerServer {
    pub worker: Rc<Worker>,
    connections: OpenConnections,
}

/// Starts a worker, and beside it the task that `duties` gives, which is dropped when the worker begins to drain.
pub fn spawn<F: Future<Output = ()> + 'static>(
    shared: Arc<Shared>,
    inbox: Inbox,
    duties: impl FnOnce(Rc<WorkerServer>) -> F + Send + 'static,
) -> anyhow::Result<Thread> {
    let (started, start) = std::sync::mpsc::channel();
    let questions = shared.backends.in_flight.add_worker();
    let thread = background::spawn("relay", Priority::Normal, move || {
        let mut builder = Builder::new_current_thread();
        builder.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS);
        let runtime = match builder.build_local(LocalOptions::default()) {
            Ok(runtime) => runtime,
            Err(error) => return drop(started.send(Err(error))),
        };
        let _ = started.send(Ok(()));
        let server = Rc::new(WorkerServer { worker: Worker::new(shared), connections: OpenConnections::default() });
        runtime.block_on(async {
            spawn_vital("pool sweep", sweep_pool(server.worker.clone()));
            let worker = server.worker.clone();
            spawn_vital("lag monitor", async move { worker.lag_monitor.run(|| worker.is_busy()).await });
            let worker = server.worker.clone();
            spawn_vital("in-flight list", async move { worker.in_flight.answer(questions).await });
            let duties = spawn_vital("accept", duties(server.clone()));
            server.run(inbox, duties).await;
        });
        runtime.shutdown_background();
    })?;
    start.recv()??;
    Ok(thread)
}

fn spawn_vital(name: &'static str, work: impl Future<Output = ()> + 'static) -> JoinHandle<()> {
    spawn_local(async move {
        let _vital = Vital(name);
        work.await;
    })
}

async fn sweep_pool(worker: Rc<Worker>) {
    loop {
        sleep(POOL_SWEEP).await;
        worker.pool.close_expired(Instant::now());
    }
}

impl WorkerServer {
    pub fn serve(self: &Rc<Self>, stream: std::net::TcpStream, permit: ConnPermit) {
        let Ok(stream) = TcpStream::from_std(stream) else { return };
        let server = self.clone();
        spawn_local(async move {
            connection::serve(server.worker.clone(), &server.connections, stream, permit.exceeded_limit).await;
            drop(permit);
        });
    }

    async fn run(self: &Rc<Self>, mut inbox: Inbox, duties: JoinHandle<()>) {
        let deadline = self.serve_until_drain(&mut inbox).await;
        let drain = async {
            sleep(LAST_CALL).await;
            duties.abort();
            sleep(LAST_CALL).await;
            self.worker.phase.set(Phase::Draining);
            self.connections.for_each(DownstreamConn::wake);
            self.until_idle(deadline).await;
        };
        tokio::select! {
            () = drain => {}
            _ = self.serve_until_drain(&mut inbox) => duties.abort(),
        }
        self.worker.phase.set(Phase::Interrupting);
        self.connections.for_each(DownstreamConn::cut);
        self.until_idle(Instant::now() + RECORDING_TIME).await;
    }

    /// Gives the deadline of the command to drain.
    async fn serve_until_drain(self: &Rc<Self>, inbox: &mut Inbox) -> Instant {
        loop {
            match inbox.recv().await {
                Some(WorkerCommand::Serve(stream, permit)) => self.serve(stream, permit),
                Some(WorkerCommand::Drain(deadline)) => return deadline,
                None => return Instant::now(),
            }
        }
    }

    /// An idle connection that is slow to close is not waited for.
    async fn until_idle(&self, deadline: Instant) {
        loop {
            sleep(DRAIN_TICK).await;
            let now = Instant::now();
            if now >= deadline || !(self.worker.is_busy() || self.may_have_late_reader(now)) {
                return;
            }
        }
    }

    /// An HTTP/2 client sends while it reads, and that would reset a closed socket with the end of its answer in it.
    fn may_have_late_reader(&self, now: Instant) -> bool {
        let was_just_answered =
            |conn: &DownstreamConn| conn.idle_since().is_some_and(|since| now < since + CLOSING_TIME);
        !self.worker.is_interrupting() && self.connections.any(|conn| conn.is_h2() && was_just_answered(conn))
    }
}

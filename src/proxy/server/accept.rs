//! Accepts connections, up to a limit, and gives each to the worker that has the fewest.

use std::{
    rc::Rc,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use tokio::{net::TcpListener, time::sleep};

use super::worker::{ConnPermit, WorkerCommand, WorkerHandle, WorkerServer};
use crate::{logging::LogLimiter, proxy::permits::Permit};

/// Past the limit, this many connections at a time are accepted in order to be refused. The rest wait in the backlog.
const MAX_SURPLUS: usize = 32;
const PAUSE: Duration = Duration::from_millis(20);

/// Runs on the first of `workers`, which is `server`.
pub async fn run(server: &Rc<WorkerServer>, listener: std::net::TcpListener, workers: Vec<WorkerHandle>) {
    let listener = match TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!(%error, "cannot accept connections"),
    };
    let shared = &server.worker.shared;
    let descriptors = &shared.descriptors;
    let log_limiter = LogLimiter::default();
    let limit = || shared.settings.load().config.limits.max_connections.min(descriptors.affordable_connections());
    loop {
        while descriptors.connections() >= limit() + MAX_SURPLUS {
            sleep(PAUSE).await;
        }
        let stream = match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => stream,
            Err(error) => {
                if log_limiter.allows(Instant::now()) {
                    tracing::warn!(%error, "cannot accept a connection");
                }
                server.worker.pool.close_all();
                sleep(PAUSE).await;
                continue;
            }
        };
        let limit = limit();
        let exceeded_limit = if descriptors.connections() >= limit { Some(limit) } else { None };
        if exceeded_limit.is_some() && log_limiter.allows(Instant::now()) {
            tracing::warn!(limit, "refusing connections: see limits.max_connections and ulimit -n");
        }
        let least_busy = workers.iter().enumerate().min_by_key(|(_, worker)| worker.connections.load(Relaxed));
        let Some((index, worker)) = least_busy else { return };
        let permit = ConnPermit {
            _of_process: descriptors.take_connection(),
            _of_worker: Permit::of(&worker.connections),
            exceeded_limit,
        };
        if index == 0 {
            server.serve(stream, permit);
        } else {
            worker.send(WorkerCommand::Serve(stream, permit));
        }
    }
}

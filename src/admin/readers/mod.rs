//! Reads of the ledger: off the async thread, and few at a time.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task, time};

use super::failure::Failure;
use crate::{config::Secret, ledger::Ledger};

const LOOKUPS: usize = 4;
const REPORTS: usize = 2;
const WAIT_FOR_A_TURN: Duration = Duration::from_secs(10);
const WAIT_FOR_THE_LEDGER: Duration = Duration::from_mins(1);

pub struct Readers {
    connections: Arc<Connections>,
    lookups: Arc<Semaphore>,
    reports: Arc<Semaphore>,
}

struct Connections {
    location: Secret,
    idle: Mutex<Vec<Ledger>>,
}

/// It may be run a second time, on a new connection.
pub trait Read<T>: Fn(&mut Ledger) -> anyhow::Result<T> + Send + 'static {}

impl<T, F: Fn(&mut Ledger) -> anyhow::Result<T> + Send + 'static> Read<T> for F {}

impl Readers {
    /// Connects only when asked to read.
    pub fn new(location: Secret) -> Self {
        Self {
            connections: Arc::new(Connections { location, idle: Mutex::default() }),
            lookups: Arc::new(Semaphore::new(LOOKUPS)),
            reports: Arc::new(Semaphore::new(REPORTS)),
        }
    }

    /// For a row or a page of rows. It does not wait behind reports.
    pub async fn look_up<T: Send + 'static>(&self, read: impl Read<T>) -> Result<T, Failure> {
        self.run(&self.lookups, read).await
    }

    /// For work that grows with the window.
    pub async fn report<T: Send + 'static>(&self, read: impl Read<T>) -> Result<T, Failure> {
        self.run(&self.reports, read).await
    }

    async fn run<T: Send + 'static>(&self, turns: &Arc<Semaphore>, read: impl Read<T>) -> Result<T, Failure> {
        let Ok(Ok(turn)) = time::timeout(WAIT_FOR_A_TURN, turns.clone().acquire_owned()).await else {
            let message = "too many reads of the ledger are under way; try again";
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "busy", message));
        };
        let connections = self.connections.clone();
        // The turn ends with the read, even if whoever asked has left.
        let reading = task::spawn_blocking(move || {
            let _turn = turn;
            connections.read(read)
        });
        match time::timeout(WAIT_FOR_THE_LEDGER, reading).await {
            Ok(result) => result?.map_err(Failure::ledger_unavailable),
            Err(_) => Err(Failure::ledger_unavailable("the ledger did not answer within a minute")),
        }
    }
}

impl Connections {
    fn read<T>(&self, read: impl Read<T>) -> anyhow::Result<T> {
        let with = |mut ledger: Ledger| {
            let value = read(&mut ledger)?;
            self.idle.lock().push(ledger);
            anyhow::Ok(value)
        };
        let idle = self.idle.lock().pop();
        // An idle connection may have broken since it was last used.
        match idle.map(with) {
            Some(Ok(value)) => Ok(value),
            _ => with(Ledger::open(&self.location.0)?),
        }
    }
}

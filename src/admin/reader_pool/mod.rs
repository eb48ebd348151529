//! Runs reads of the ledger on blocking threads, a few at a time.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task, time};

use super::error::AdminError;
use crate::{config::Secret, ledger::Ledger};

const MAX_LOOKUPS: usize = 4;
const MAX_REPORTS: usize = 2;
const PERMIT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_mins(1);

/// Owns the admin listener's connections to the ledger. Lookups and reports have separate limits, so that slow reports
/// cannot starve lookups.
pub struct ReaderPool {
    connections: Arc<Connections>,
    lookups: Arc<Semaphore>,
    reports: Arc<Semaphore>,
}

struct Connections {
    location: Secret,
    idle: Mutex<Vec<Ledger>>,
}

/// A read of the ledger. If it fails on a pooled connection, it is run again on a new one.
pub trait Read<T>: Fn(&mut Ledger) -> anyhow::Result<T> + Send + 'static {}

impl<T, F: Fn(&mut Ledger) -> anyhow::Result<T> + Send + 'static> Read<T> for F {}

impl ReaderPool {
    /// Opens no connection until the first read.
    pub fn new(location: Secret) -> Self {
        Self {
            connections: Arc::new(Connections { location, idle: Mutex::default() }),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            reports: Arc::new(Semaphore::new(MAX_REPORTS)),
        }
    }

    /// Runs a short read, of one row or one page.
    pub async fn look_up<T: Send + 'static>(&self, read: impl Read<T>) -> Result<T, AdminError> {
        self.run(&self.lookups, read).await
    }

    /// Runs a read whose work grows with the window.
    pub async fn report<T: Send + 'static>(&self, read: impl Read<T>) -> Result<T, AdminError> {
        self.run(&self.reports, read).await
    }

    async fn run<T: Send + 'static>(&self, permits: &Arc<Semaphore>, read: impl Read<T>) -> Result<T, AdminError> {
        let Ok(Ok(permit)) = time::timeout(PERMIT_TIMEOUT, permits.clone().acquire_owned()).await else {
            let message = "too many reads of the ledger are under way; try again";
            return Err(AdminError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", message));
        };
        let connections = self.connections.clone();
        // The read holds the permit until it ends, even if the client has disconnected.
        let reading = task::spawn_blocking(move || {
            let _permit = permit;
            connections.read(read)
        });
        match time::timeout(READ_TIMEOUT, reading).await {
            Ok(result) => result?.map_err(AdminError::ledger_unavailable),
            Err(_) => Err(AdminError::ledger_unavailable("the ledger did not answer within a minute")),
        }
    }
}

impl Connections {
    fn read<T>(&self, read: impl Read<T>) -> anyhow::Result<T> {
        let read_and_keep = |mut ledger: Ledger| {
            let value = read(&mut ledger)?;
            self.idle.lock().push(ledger);
            anyhow::Ok(value)
        };
        let idle = self.idle.lock().pop();
        // An idle connection may have broken since it was last used.
        if let Some(ledger) = idle
            && let Ok(value) = read_and_keep(ledger)
        {
            return Ok(value);
        }
        read_and_keep(Ledger::open(&self.location.0)?)
    }
}

//! Runs reads of the ledger on blocking threads, a few at a time.

#[cfg(test)]
mod tests;
mod wal;

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task, time};

use self::wal::{Gate, WalWatch};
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
    lookups: Lane,
    reports: Lane,
    /// `None` for PostgreSQL.
    wal: Option<Arc<WalWatch>>,
}

/// What a read of one kind must hold while it runs.
struct Lane {
    permits: Arc<Semaphore>,
    gate: Gate,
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
        let lane = |limit| Lane { permits: Arc::new(Semaphore::new(limit)), gate: Gate::default() };
        let lookups = lane(MAX_LOOKUPS);
        let reports = lane(MAX_REPORTS);
        // Reports are stopped first, so that lookups go on while a slow one ends.
        let gates = [reports.gate.clone(), lookups.gate.clone()];
        let wal = Ledger::file_of(&location.0).map(|file| WalWatch::new(file.to_owned(), gates));
        Self { connections: Arc::new(Connections { location, idle: Mutex::default() }), lookups, reports, wal }
    }

    /// Runs a short read, of one row or one page.
    pub async fn look_up<T: Send + 'static>(&self, read: impl Read<T>) -> Result<T, AdminError> {
        self.run(&self.lookups, read).await
    }

    /// Runs a read whose work grows with the window.
    pub async fn report<T: Send + 'static>(&self, read: impl Read<T>) -> Result<T, AdminError> {
        self.run(&self.reports, read).await
    }

    async fn run<T: Send + 'static>(&self, lane: &Lane, read: impl Read<T>) -> Result<T, AdminError> {
        let enter = async {
            let permit = lane.permits.clone().acquire_owned().await;
            (permit, lane.gate.clone().read_owned().await)
        };
        let Ok((Ok(permit), entered)) = time::timeout(PERMIT_TIMEOUT, enter).await else {
            let message = "too many reads of the ledger are under way; try again";
            return Err(AdminError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", message));
        };
        let connections = self.connections.clone();
        let wal = self.wal.clone();
        // The read holds the permit until it ends, even if the client has disconnected.
        let reading = task::spawn_blocking(move || {
            let _held = (permit, entered);
            let result = connections.read(read);
            if let Some(wal) = wal {
                wal.check();
            }
            result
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

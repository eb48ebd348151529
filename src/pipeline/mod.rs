//! Carries finished requests from the data path to the ledger and to telemetry.
//!
//! ```text
//! data path → inbox → collector → backlog (memory, then spool) → writer → ledger
//!                         ↘ observer                                ↘ observer
//! ```

mod backlog;
mod collector;
mod expiry;
mod follower;
mod inbox;
mod liveness;
pub mod meter;
mod observer;
mod response_index;
mod runaways;
mod shared;
mod spool;
mod spool_directory;
#[cfg(test)]
mod tests;
mod wall_clock;
mod writer;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use jiff::Timestamp;
use tracing::warn;

pub use self::follower::Follower;
use self::{
    backlog::Backlog,
    follower::Identity,
    inbox::Inbox,
    response_index::LedgerIndex,
    shared::{Settings, Shared},
    spool::Spool,
    spool_directory::SpoolDirectory,
    writer::Writer,
};
use crate::{
    background::{self, Priority, Thread},
    budget::Budgets,
    config::Config,
    engines::Sample,
    ledger::{Ledger, sql::SqlError},
    ports::{Fleet, Intake, Observer, ResponseIndex},
    price::PriceHistory,
};

/// How long a stop waits for a slow ledger. What is not stored by then stays in the spool for the next start.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);

/// How long a start may spend on a migration. A small ledger then has its SQL views as soon as the server is ready, and a
/// large one is migrated in the background.
const MIGRATION_TIME: Duration = Duration::from_secs(1);

/// The running pipeline of one server.
///
/// It owns the locked spool directory and three threads:
///
/// - `collector` drains the inbox, prices the records and pushes them to the backlog in batches.
/// - `ledger` runs the [`Writer`], which stores the backlog.
/// - `lookups` answers the queries of [`LedgerIndex`].
///
/// Call [`start`](Self::start) first. Give `intake` and `response_index` to the proxy, and `engine_sink` to the engine
/// scraper. Call `reload` at any time. Call [`stop`](Self::stop) once the proxy has submitted its last record.
pub struct Pipeline {
    shared: Arc<Shared>,
    fleet: Arc<dyn Fleet>,
    collector: Thread,
    writer: Thread,
    response_index: Arc<LedgerIndex>,
    /// Keeps the directory locked for as long as the pipeline runs.
    spool_directory: SpoolDirectory,
}

impl Pipeline {
    /// Opens the ledger and the spool, and starts the threads.
    ///
    /// The pipeline also starts while the ledger is down or locked, if a server with this spool has used that ledger
    /// before. The spool directory then supplies the ledger's hash key.
    pub fn start(config: &Config, fleet: Arc<dyn Fleet>, observer: Arc<dyn Observer>) -> Result<Self> {
        let location = config.ledger.0.clone();
        let name = Ledger::name_of(&location)?;
        let opened = match open_writable(&location, &name) {
            Err(error) if !SqlError::is_unavailable(&error) => return Err(error),
            opened => opened,
        };
        let hash_key = opened.as_ref().ok().map(|&(_, hash_key)| hash_key);

        let root = spool_root(config);
        let spool_error = || format!("cannot use the spool in {} (the setting spool.dir)", root.display());
        let claimed = spool_directory::claim(&root, &name_in_spool(&location)?, hash_key).with_context(spool_error)?;
        let Some((directory, orphans)) = claimed else {
            return Err(opened.err().unwrap_or_else(|| anyhow::anyhow!(spool_error())));
        };
        let orphan_paths: Vec<_> = orphans.iter().map(|orphan| orphan.path.clone()).collect();
        let spool =
            Spool::open(directory.path.clone(), &orphan_paths, config.spool.max_size).with_context(spool_error)?;

        let shared = Arc::new(Shared {
            inbox: Arc::new(Inbox::new(directory.hash_key)),
            backlog: Backlog::new(spool, observer.clone()),
            settings: ArcSwap::from_pointee(Settings::new(config, PriceHistory::new(config))),
            observer,
        });
        let response_index = Arc::new(LedgerIndex::start(location.clone(), directory.replica)?);
        let writer = Writer::new(shared.clone(), location, &directory, &orphans);
        let ledger = opened.ok().map(|(ledger, _)| ledger);
        let writer = background::spawn("ledger", Priority::Low, move || writer.run(ledger))?;
        let collector = background::spawn("collector", Priority::Low, {
            let shared = shared.clone();
            let fleet = fleet.clone();
            let started_at = Timestamp::now();
            move || collector::run(&shared, &*fleet, started_at)
        })?;
        Ok(Self { shared, fleet, collector, writer, response_index, spool_directory: directory })
    }

    /// Returns the id under which this server writes to the ledger.
    pub fn replica(&self) -> i64 {
        self.spool_directory.replica
    }

    /// Starts a thread that keeps `budgets` up to date with the ledger, for as long as the result lives.
    pub fn follow(&self, config: &Config, budgets: Arc<Budgets>) -> Result<Follower> {
        let identity = Identity { replica: self.replica(), run: self.shared.inbox.run };
        Follower::start(budgets, config.ledger.0.clone(), identity)
    }

    pub fn response_index(&self) -> Arc<dyn ResponseIndex> {
        self.response_index.clone()
    }

    pub fn intake(&self) -> Arc<dyn Intake> {
        self.shared.inbox.clone()
    }

    /// Returns a function that queues an engine sample for the ledger. The function never waits for the ledger.
    pub fn engine_sink(&self) -> impl Fn(Sample) + Send + Sync + use<> {
        let inbox = self.shared.inbox.clone();
        move |sample| inbox.engine_sample(sample)
    }

    /// Applies new prices, task rules, retention and spool size. The ledger's location and the spool directory cannot
    /// change.
    pub fn reload(&self, config: &Config) {
        let prices = self.shared.settings.load().prices.followed_by(config, Timestamp::now());
        self.shared.settings.store(Arc::new(Settings::new(config, prices)));
        self.shared.backlog.set_spool_size(config.spool.max_size);
    }

    /// Returns once everything that was submitted is in the ledger or in the spool.
    pub fn stop(self) {
        self.shared.inbox.close();
        if self.collector.join().is_err() {
            // The collector panicked. Drain the inbox here, so that its records are stored or counted as dropped.
            background::survive(|| collector::run(&self.shared, &*self.fleet, Timestamp::now()));
        }
        self.shared.backlog.close();
        let writer_ends_within = |timeout| self.writer.ends_by(Instant::now() + timeout);
        // A supervisor may kill the process soon, so spool the overdue batches before the longer wait.
        let ended_quickly = writer_ends_within(backlog::TIME_IN_MEMORY);
        self.shared.backlog.spool_overdue();
        if !ended_quickly && !writer_ends_within(STOP_TIMEOUT) {
            warn!("the ledger is slow, so the last records stay in the spool until the next start");
        }
        self.shared.backlog.spool_all();
    }
}

/// Opens or creates the ledger, checks that it accepts writes, and returns it with its hash key.
fn open_writable(location: &str, name: &str) -> Result<(Ledger, [u8; 32])> {
    let mut ledger = Ledger::open_or_create(location)?;
    let hash_key = ledger.check_writable().with_context(|| format!("cannot write to the ledger {name}"))?;
    let began = Instant::now();
    while began.elapsed() < MIGRATION_TIME && ledger.needs_backfill()? {
        ledger.backfill()?;
    }
    Ok((ledger, hash_key))
}

/// The name by which the spool knows the ledger. A file's path is made absolute, since servers with different working
/// directories may share a spool.
fn name_in_spool(location: &str) -> Result<String> {
    match Ledger::file_of(location) {
        Some(file) => Ok(std::path::absolute(file)?.display().to_string()),
        None => Ledger::name_of(location),
    }
}

/// The directory that holds the numbered spool directory of each server.
fn spool_root(config: &Config) -> PathBuf {
    if let Some(configured) = &config.spool.dir {
        return configured.clone();
    }
    match Ledger::file_of(&config.ledger.0) {
        Some(file) => file.with_added_extension("spool"),
        None => "streamgauge.spool".into(),
    }
}

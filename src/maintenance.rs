//! The work that keeps a ledger complete and quick, and that nothing waits for: finishing a migration, packing
//! summaries and building rollups. A server does it in a thread of its own.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use anyhow::Result;
use arc_swap::ArcSwap;
use jiff::Timestamp;
use tracing::{info, warn};

use crate::{
    background::{self, Priority, Thread},
    config::Config,
    ledger::{FileLost, Ledger, pace, sql::SqlError, summary::Packer},
    logging::LogLimiter,
    report::RollupBuilder,
};

const PACK_INTERVAL: Duration = Duration::from_secs(2);
/// The rows of the last seconds often change again, as retries are joined and hourly prices are split.
const PACK_DELAY: Duration = Duration::from_secs(5);
/// This is how often all summary blocks are checked, in case some are missing.
const BLOCK_CHECK_INTERVAL: Duration = Duration::from_mins(10);

/// After a pass over the rollups, the next waits ten times as long as it took, within these bounds. Late verdicts can
/// make the same hour stale again and again, and must not keep a core busy.
const REST_FACTOR: u32 = 10;
const SHORTEST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_mins(10);

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// The maintenance thread of a server.
pub struct Maintenance {
    config: Arc<ArcSwap<Config>>,
    /// Dropping it tells the thread to stop.
    running: mpsc::Sender<()>,
    thread: Thread,
}

impl Maintenance {
    pub fn start(config: &Config, replica: i64) -> Result<Self> {
        let config = Arc::new(ArcSwap::from_pointee(config.clone()));
        let (running, stopped) = mpsc::channel();
        let worker = Worker { config: config.clone(), replica, stopped };
        let thread = background::spawn("maintenance", Priority::Low, move || worker.run())?;
        Ok(Self { config, running, thread })
    }

    pub fn reload(&self, config: &Config) {
        self.config.store(Arc::new(config.clone()));
    }

    /// It does not wait for a long step, since the work can be cut short at any point.
    pub fn stop(self) {
        drop(self.running);
        self.thread.ends_by(Instant::now() + STOP_TIMEOUT);
    }
}

struct Worker {
    config: Arc<ArcSwap<Config>>,
    replica: i64,
    stopped: mpsc::Receiver<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("the server is stopping")]
struct Stopping;

/// Packs summaries at intervals, between other work.
struct Packing {
    packer: Packer,
    checked_at: Instant,
    due_at: Instant,
}

impl Worker {
    fn run(self) {
        let warnings = LogLimiter::new(WARNING_INTERVAL);
        while let Err(error) = self.work() {
            if error.is::<Stopping>() {
                return;
            }
            // The writer reports a ledger that is down or lost.
            let is_outage = SqlError::is_unavailable(&error) || error.is::<FileLost>();
            if !is_outage && warnings.allows(Instant::now()) {
                warn!("the ledger's maintenance failed, so reports may be slow: {error:#}");
            }
            if self.sleep(PACK_INTERVAL).is_err() {
                return;
            }
        }
    }

    /// Returns only with an error.
    fn work(&self) -> Result<()> {
        let mut ledger = Ledger::open(&self.config.load().ledger.0)?;
        let ledger = &mut ledger;
        finish_migration(ledger, |took| self.sleep(pace::pause_after(took)))?;
        let mut packing = Packing { packer: Packer::default(), checked_at: Instant::now(), due_at: Instant::now() };
        let mut rollups_due_at = Instant::now();
        loop {
            self.pack_if_due(ledger, &mut packing)?;
            if Instant::now() >= rollups_due_at {
                let began = Instant::now();
                self.build_rollups(ledger, &mut packing)?;
                rollups_due_at = Instant::now() + (began.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST);
            }
            self.sleep(PACK_INTERVAL)?;
        }
    }

    fn pack_if_due(&self, ledger: &mut Ledger, packing: &mut Packing) -> Result<()> {
        if Instant::now() < packing.due_at {
            return Ok(());
        }
        if packing.checked_at.elapsed() >= BLOCK_CHECK_INTERVAL {
            packing.packer = Packer::default();
            packing.checked_at = Instant::now();
        }
        while self.take_turn(|| packing.packer.step(ledger, (Timestamp::now() - PACK_DELAY).as_microsecond()))? {}
        packing.due_at = Instant::now() + PACK_INTERVAL;
        Ok(())
    }

    fn build_rollups(&self, ledger: &mut Ledger, packing: &mut Packing) -> Result<()> {
        let now = Timestamp::now();
        // Several builders would do no harm, but would take each other's claims.
        if ledger.first_live_replica(now)?.is_some_and(|first| first < self.replica) {
            return Ok(());
        }
        let config = self.config.load_full();
        let mut builder = RollupBuilder::new(ledger, &config, now.as_microsecond())?;
        while self.take_turn(|| builder.step(ledger))? {
            self.pack_if_due(ledger, packing)?;
        }
        Ok(())
    }

    /// Runs a step, and pauses if it says that another follows.
    fn take_turn(&self, step: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let began = Instant::now();
        let has_more = step()?;
        if has_more {
            self.sleep(pace::pause_after(began.elapsed()))?;
        }
        Ok(has_more)
    }

    fn sleep(&self, duration: Duration) -> Result<()> {
        match self.stopped.recv_timeout(duration) {
            Err(mpsc::RecvTimeoutError::Timeout) => Ok(()),
            _ => Err(Stopping.into()),
        }
    }
}

/// Rewrites the rows of an older format, and logs its progress. `after_step` gets the time that each step took.
fn finish_migration(ledger: &mut Ledger, mut after_step: impl FnMut(Duration) -> Result<()>) -> Result<()> {
    if !ledger.needs_backfill()? {
        return Ok(());
    }
    let progress_lines = LogLimiter::new(PROGRESS_INTERVAL);
    let mut began = Instant::now();
    while let Some(progress) = ledger.backfill()? {
        if progress_lines.allows(Instant::now()) {
            info!("migrating the ledger, which is safe to interrupt: {progress}");
        }
        after_step(began.elapsed())?;
        began = Instant::now();
    }
    info!("the ledger is migrated, and has its SQL views");
    Ok(())
}

/// Opens the ledger for a command. If it needs migrating and no server is running to do that, this does it, and then
/// builds the caches that make reports quick.
pub fn open_ledger(config: &Config) -> Result<Ledger> {
    let mut ledger = Ledger::open(&config.ledger.0)?;
    if ledger.needs_backfill()? && ledger.first_live_replica(Timestamp::now())?.is_none() {
        finish_migration(&mut ledger, |_| Ok(()))?;
        build_caches(&mut ledger, config)?;
    }
    Ok(ledger)
}

/// Brings the summaries and the rollups up to date, without pauses.
pub fn build_caches(ledger: &mut Ledger, config: &Config) -> Result<()> {
    let progress_lines = LogLimiter::new(PROGRESS_INTERVAL);
    let began = Instant::now();
    let show_progress = |what: &str| {
        if began.elapsed() >= PROGRESS_INTERVAL && progress_lines.allows(Instant::now()) {
            info!("building {what} for reports, which is safe to interrupt");
        }
    };
    let now = Timestamp::now().as_microsecond();
    let mut packer = Packer::default();
    while packer.step(ledger, now)? {
        show_progress("summaries");
    }
    let mut builder = RollupBuilder::new(ledger, config, now)?;
    while builder.step(ledger)? {
        show_progress(&format!("rollups ({} periods left)", builder.periods_left()));
    }
    Ok(())
}

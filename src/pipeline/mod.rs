//! The way from a finished request to the ledger and to telemetry.
//!
//! ```text
//! data path → inbox → collector → backlog (memory, then spool) → writer → ledger
//!                         ↘ observer                                ↘ observer
//! ```

mod backlog;
mod berth;
mod collector;
mod inbox;
mod meter;
mod observer;
mod response_index;
mod spool;
#[cfg(test)]
mod tests;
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

use self::{backlog::Backlog, berth::Berth, inbox::Inbox, response_index::LedgerIndex, spool::Spool, writer::Writer};
use crate::{
    background::{self, Priority, Thread},
    config::{Config, Retention},
    engines::Sample,
    ledger::{Ledger, sql::SqlError},
    ports::{Fleet, Intake},
    ports::{Observer, ResponseIndex},
    price::PriceHistory,
    task::Rules,
};

/// What the ledger has not taken by then stays in the spool for the next start.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Pipeline {
    shared: Arc<Shared>,
    fleet: Arc<dyn Fleet>,
    collector: Thread,
    writer: Thread,
    response_index: Arc<LedgerIndex>,
    _berth: Berth,
}

struct Shared {
    inbox: Arc<Inbox>,
    backlog: Backlog,
    settings: ArcSwap<Settings>,
    observer: Arc<dyn Observer>,
}

/// What a reload can change.
struct Settings {
    prices: PriceHistory,
    rules: Rules,
    retention: Retention,
}

impl Settings {
    fn new(config: &Config, prices: PriceHistory) -> Self {
        let rules = Rules { idle_timeout: config.tasks.idle_timeout, infer: config.tasks.infer };
        Self { prices, rules, retention: config.retention.clone() }
    }
}

impl Pipeline {
    /// A ledger that is down or locked does not prevent the start, if a server with this spool has used it before.
    pub fn start(config: &Config, fleet: Arc<dyn Fleet>, observer: Arc<dyn Observer>) -> Result<Self> {
        let location = config.ledger.0.clone();
        let name = Ledger::name_of(&location)?;
        let opened = Ledger::open_or_create(&location).and_then(|mut ledger| {
            let hash_key = ledger.check_writable().with_context(|| format!("cannot write to the ledger {name}"))?;
            Ok((ledger, hash_key))
        });
        let opened = match opened {
            Err(error) if !matches!(error.downcast_ref(), Some(SqlError::Unavailable(_))) => return Err(error),
            opened => opened,
        };

        let directory = spool_directory(config);
        let in_spool = || format!("cannot use the spool in {} (the setting spool.dir)", directory.display());
        let claimed = berth::claim(&directory, &name, opened.as_ref().ok().map(|&(_, hash_key)| hash_key));
        let Some((berth, orphans)) = claimed.with_context(in_spool)? else {
            return Err(opened.err().unwrap_or_else(|| anyhow::anyhow!(in_spool())));
        };
        let orphan_directories: Vec<_> = orphans.iter().map(|orphan| orphan.directory.clone()).collect();
        let spool = Spool::open(berth.directory.clone(), &orphan_directories, config.spool.max_size);

        let shared = Arc::new(Shared {
            inbox: Arc::new(Inbox::new(berth.hash_key)),
            backlog: Backlog::new(spool.with_context(in_spool)?, observer.clone()),
            settings: ArcSwap::from_pointee(Settings::new(config, PriceHistory::new(config))),
            observer,
        });
        let response_index = Arc::new(LedgerIndex::start(location.clone(), berth.replica)?);
        let writer = Writer::new(shared.clone(), location, &berth, &orphans);
        let ledger = opened.ok().map(|(ledger, _)| ledger);
        let writer = background::spawn("ledger", Priority::Low, move || writer.run(ledger))?;
        let collector = background::spawn("collector", Priority::Low, {
            let shared = shared.clone();
            let fleet = fleet.clone();
            let started_at = Timestamp::now();
            move || collector::run(&shared, &*fleet, started_at)
        })?;
        Ok(Self { shared, fleet, collector, writer, response_index, _berth: berth })
    }

    pub fn response_index(&self) -> Arc<dyn ResponseIndex> {
        self.response_index.clone()
    }

    pub fn intake(&self) -> Arc<dyn Intake> {
        self.shared.inbox.clone()
    }

    /// Takes readings of the engines' metrics to the ledger, without waiting for it.
    pub fn engine_sink(&self) -> impl Fn(Sample) + Send + Sync + use<> {
        let inbox = self.shared.inbox.clone();
        move |sample| inbox.engine_sample(sample)
    }

    /// The ledger and the spool's directory stay as they are.
    pub fn reload(&self, config: &Config) {
        let prices = self.shared.settings.load().prices.followed_by(config, Timestamp::now());
        self.shared.settings.store(Arc::new(Settings::new(config, prices)));
        self.shared.backlog.set_spool_size(config.spool.max_size);
    }

    /// Returns when all that was submitted is in the ledger or the spool.
    pub fn stop(self) {
        self.shared.inbox.close();
        if self.collector.join().is_err() {
            // What has waited in the inbox since the collector died is stored now, or counted as lost.
            background::survive(|| collector::run(&self.shared, &*self.fleet, Timestamp::now()));
        }
        self.shared.backlog.close();
        let has_ended = |time| self.writer.ends_by(Instant::now() + time);
        // Whoever is stopping us may not wait long, so what is slow to be stored is made safe first.
        let is_quick = has_ended(backlog::TIME_IN_MEMORY);
        self.shared.backlog.spool_overdue();
        if !is_quick && !has_ended(STOP_TIMEOUT) {
            warn!("the ledger is slow, so the last records stay in the spool until the next start");
        }
        self.shared.backlog.spool_all();
    }
}

fn spool_directory(config: &Config) -> PathBuf {
    let beside_ledger = || Ledger::file_of(&config.ledger.0).map(|file| file.with_added_extension("spool"));
    config.spool.dir.clone().or_else(beside_ledger).unwrap_or_else(|| "streamgauge.spool".into())
}

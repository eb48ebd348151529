//! The thread that writes to the ledger. A slow ledger blocks this thread and no other.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tracing::{error, info, warn};

use super::{
    backlog::{InFlight, Work},
    expiry::Expiry,
    liveness::Liveness,
    observer::notify,
    shared::Shared,
    spool_directory::SpoolDirectory,
};
use crate::{
    ledger::{
        Batch, DropWindow, FileLost, IngestEvents, IngestTransaction, Ledger, Phase, Step, engine_samples,
        sql::SqlError,
    },
    logging::LogLimiter,
    ports::VerdictReceipt,
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Moves the backlog into the ledger.
///
/// It owns this replica's write connection, and reconnects after any error but a lost file. [`run`](Self::run) repeats these steps
/// until the backlog is closed:
///
/// 1. Take work from the backlog, and store it in one ingest transaction.
/// 2. Remove that work from the backlog, notify the observer and answer the verdicts. This happens only after the
///    commit, so a failure leaves the batches in the backlog for the next try.
/// 3. Run the further ingest transactions that are due, which join retries and split hourly prices.
/// 4. Do some maintenance: store engine samples and apply retention.
pub struct Writer {
    shared: Arc<Shared>,
    location: String,
    replica: i64,
    hash_key: [u8; 32],
    /// The replicas whose spools this server took over. They are retired once their records are stored.
    adopted: Vec<AdoptedReplica>,
    /// Every request that ended on this replica before this time is in the ledger.
    stored_until: Timestamp,
    liveness: Liveness,
    unconfirmed: Option<UnconfirmedCommit>,
    /// This is `None` until the ledger has been reached.
    expiry: Option<Expiry>,
    next_expiry_at: Instant,
    warnings: LogLimiter,
    is_ledger_down: bool,
}

struct AdoptedReplica {
    id: i64,
    adopted_at: Timestamp,
}

/// A transaction whose `COMMIT` has not been answered. If the connection breaks then, it may have committed or not.
struct UnconfirmedCommit {
    id: i64,
    /// The observer gets these if the transaction turns out to have committed.
    events: IngestEvents,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, location: String, directory: &SpoolDirectory, orphans: &[SpoolDirectory]) -> Self {
        let adopt = |orphan: &SpoolDirectory| AdoptedReplica { id: orphan.replica, adopted_at: Timestamp::now() };
        Self {
            shared,
            location,
            replica: directory.replica,
            hash_key: directory.hash_key,
            adopted: orphans.iter().map(adopt).collect(),
            stored_until: Timestamp::UNIX_EPOCH,
            liveness: Liveness::new(Timestamp::now()),
            unconfirmed: None,
            expiry: None,
            next_expiry_at: Instant::now(),
            warnings: LogLimiter::new(WARNING_INTERVAL),
            is_ledger_down: false,
        }
    }

    /// Returns once the backlog is closed, and has either been stored or failed to be stored. `connected` is `None` if
    /// the ledger was down at the start.
    pub fn run(mut self, mut connected: Option<Ledger>) {
        while let Err(error) = self.write_until_closed(&mut connected) {
            if error.is::<FileLost>() {
                // The connection stays open, so that a deleted file can still be copied from /proc.
                return self.spool_until_closed(&error);
            }
            connected = None;
            if !self.is_ledger_down {
                self.is_ledger_down = true;
                // The start of an outage is always logged, however recent the last warning was.
                self.warnings = LogLimiter::new(WARNING_INTERVAL);
            }
            self.warn("the ledger is not available, so records wait in the spool", &error);
            if !self.shared.backlog.pause_after_failure(RECONNECT_PAUSE) {
                return;
            }
        }
    }

    fn write_until_closed(&mut self, connected: &mut Option<Ledger>) -> Result<()> {
        let ledger = match connected {
            Some(ledger) => ledger,
            None => connected.insert(self.connect()?),
        };
        if self.expiry.is_none() {
            self.expiry = Some(Expiry::start(ledger)?);
        }
        self.resolve_unconfirmed_commit(ledger)?;
        while self.shared.backlog.wait() {
            self.write_next(ledger)?;
        }
        self.write_last(ledger)
    }

    /// Leaves all records to the spool and refuses all verdicts, after the ledger's file was deleted or replaced. Only
    /// the operator knows which file should be the ledger now.
    fn spool_until_closed(&self, cause: &anyhow::Error) {
        let reminders = LogLimiter::new(WARNING_INTERVAL);
        loop {
            if reminders.allows(Instant::now()) {
                error!("{cause:#}; records wait in the spool and verdicts are refused until the server is restarted");
            }
            if !self.shared.backlog.pause_after_failure(RECONNECT_PAUSE) {
                return;
            }
        }
    }

    fn connect(&self) -> Result<Ledger> {
        let mut ledger = Ledger::open(&self.location)?;
        ensure!(ledger.hash_key()? == self.hash_key, "{} is not the ledger that this server began with", ledger.name());
        Ok(ledger)
    }

    /// The ledger skips batches that it has already, so the events of a lost commit would never be produced again.
    fn resolve_unconfirmed_commit(&mut self, ledger: &mut Ledger) -> Result<()> {
        let Some(unconfirmed) = &self.unconfirmed else { return Ok(()) };
        if ledger.last_committed_ingest(self.replica)? == Some(unconfirmed.id) {
            notify(&*self.shared.observer, &unconfirmed.events);
        }
        self.unconfirmed = None;
        Ok(())
    }

    fn write_next(&mut self, ledger: &mut Ledger) -> Result<()> {
        let mut work = self.shared.backlog.take()?;
        let phase = if work.is_behind { Phase::CatchingUp } else { Phase::Running };
        let events = self.store(ledger, &mut work, phase)?;
        self.shared.backlog.acknowledge(&work);
        notify(&*self.shared.observer, &events);
        for (verdict, &matched) in work.verdicts.drain(..).zip(&events.matched) {
            // The verdict's sender may have disconnected.
            let _ = verdict.reply.send(VerdictReceipt { matched });
        }
        if self.is_ledger_down {
            self.is_ledger_down = false;
            info!("the ledger is available again");
        }
        let needs_follow_up = self.run_due_steps(ledger, &mut work, phase, &events)?;
        if !work.is_behind {
            self.retire_adopted_replicas(ledger)?;
        }
        let has_more_maintenance = self.run_maintenance(ledger);
        self.count_unreadable_rows(ledger);
        self.shared.backlog.set_needs_follow_up(needs_follow_up || has_more_maintenance);
        Ok(())
    }

    /// Marks this replica as stopped, so that the others do not wait for it.
    fn write_last(&mut self, ledger: &mut Ledger) -> Result<()> {
        let mut work = self.shared.backlog.take()?;
        work.in_flight = InFlight::default();
        let events = self.store(ledger, &mut work, Phase::Leaving)?;
        self.shared.backlog.acknowledge(&work);
        notify(&*self.shared.observer, &events);
        self.run_due_steps(ledger, &mut work, Phase::Leaving, &events)?;
        Ok(())
    }

    /// Runs the steps that follow the one that stored `work`. Returns true if the next transaction should come soon.
    fn run_due_steps(
        &mut self,
        ledger: &mut Ledger,
        work: &mut Work,
        phase: Phase,
        stored: &IngestEvents,
    ) -> Result<bool> {
        let mut needs_follow_up = stored.needs_follow_up;
        for &step in &stored.due_steps {
            match self.ingest(ledger, work, phase, step) {
                Ok(events) => {
                    notify(&*self.shared.observer, &events);
                    needs_follow_up = events.needs_follow_up;
                }
                // Bad data in one kind of work must not hold up the other kinds.
                Err(error) if SqlError::is_bad_data(&error) => self.warn("the ledger's queued work failed", &error),
                Err(error) => return Err(error),
            }
        }
        Ok(needs_follow_up)
    }

    fn count_unreadable_rows(&self, ledger: &mut Ledger) {
        let count = ledger.take_set_aside_count();
        if count > 0 {
            self.shared.observer.dropped("ledger", count);
        }
    }

    fn retire_adopted_replicas(&mut self, ledger: &mut Ledger) -> Result<()> {
        while let Some(replica) = self.adopted.last() {
            ledger.retire(replica.id, replica.adopted_at)?;
            self.adopted.pop();
        }
        Ok(())
    }

    /// Stores the work. If the ledger rejects its data, this tries again without the records at fault, and then also
    /// without the tasks that are due. One bad record would otherwise make every later transaction fail.
    fn store(&mut self, ledger: &mut Ledger, work: &mut Work, phase: Phase) -> Result<IngestEvents> {
        match self.ingest(ledger, work, phase, Step::Store) {
            Err(error) if SqlError::is_bad_data(&error) => self.warn("the ledger refused a batch", &error),
            result => return result,
        }
        let drops = remove_rejected_records(ledger, &mut work.batches)?;
        let events = match self.ingest(ledger, work, phase, Step::Store) {
            Err(error) if SqlError::is_bad_data(&error) => {
                self.ingest(ledger, work, Phase::StoringOnly, Step::Store)?
            }
            result => result?,
        };
        if let Some(drops) = drops {
            self.shared.backlog.count_request_drops(drops);
        }
        Ok(events)
    }

    fn ingest(&mut self, ledger: &mut Ledger, work: &mut Work, phase: Phase, step: Step) -> Result<IngestEvents> {
        let stored_until = work.batches.last().map_or(self.stored_until, |batch| batch.cut_at);
        // After this commit, verdicts are acknowledged and the spool file is deleted, so it must survive a power cut.
        let is_acknowledged = step == Step::Store && (!work.verdicts.is_empty() || work.file.is_some());
        let must_be_durable = is_acknowledged || phase == Phase::Leaving;
        let run_transaction = |ledger: &mut Ledger| {
            // A verdict that timed out during the wait for the write lock is left out, because its sender may have
            // sent a newer one to another replica.
            work.verdicts.retain(|verdict| !verdict.reply.is_closed());
            let verdicts: Vec<_> = work.verdicts.iter().map(|verdict| verdict.report.clone()).collect();
            let id = fastrand::i64(..);
            let now = Timestamp::now();
            let input = IngestTransaction {
                replica: self.replica,
                id,
                now,
                alive_after: self.liveness.alive_after(now),
                rules: self.shared.settings.load().rules,
                phase,
                stored_until,
                busy: &work.in_flight.busy_tasks,
                oldest_attempt: work.in_flight.oldest_attempt,
                batches: &work.batches,
                verdicts: &verdicts,
                drops: work.drops,
            };
            let events = ledger.ingest(&input, step)?;
            self.unconfirmed = Some(UnconfirmedCommit { id, events });
            Ok(())
        };
        if must_be_durable {
            ledger.write_durably(run_transaction)?;
        } else {
            ledger.write(run_transaction)?;
        }
        self.stored_until = stored_until;
        Ok(self.unconfirmed.take().map(|confirmed| confirmed.events).unwrap_or_default())
    }

    /// Does the work that can wait, in short transactions of its own. Returns true if more is due at once.
    fn run_maintenance(&mut self, ledger: &mut Ledger) -> bool {
        let samples = self.shared.backlog.take_samples();
        if !samples.is_empty()
            && let Err(error) = engine_samples::insert(ledger, &samples)
        {
            self.shared.backlog.count_minor_drops(samples.len() as u64);
            self.warn("the engines' figures were not stored", &error);
        }

        let now = Instant::now();
        if now >= self.next_expiry_at
            && let Some(expiry) = &mut self.expiry
        {
            let retention = self.shared.settings.load().retention.clone();
            let has_more = expiry.step(ledger, &retention).unwrap_or_else(|error| {
                self.warn("retention failed", &error);
                false
            });
            self.next_expiry_at = if has_more { now } else { now + EXPIRY_INTERVAL };
        }
        self.next_expiry_at <= now
    }

    fn warn(&self, failure: &str, error: &anyhow::Error) {
        if self.warnings.allows(Instant::now()) {
            warn!("{failure}: {error:#}");
        }
    }
}

/// Removes duplicate records, and those that the ledger rejects. Only the latter are returned as drops.
fn remove_rejected_records(ledger: &mut Ledger, batches: &mut [Arc<Batch>]) -> Result<Option<DropWindow>> {
    let mut drops = None;
    let mut seen = HashSet::new();
    for batch in batches {
        let mut accepted = Batch { records: Vec::new(), ..Batch::clone(batch) };
        for record in &batch.records {
            if !seen.insert(record.id) || ledger.has_request(record.id)? {
                continue;
            }
            if ledger.rejects(record)? {
                error!(request = %record.id, "the ledger cannot store this request");
                DropWindow::add_request(&mut drops, record.arrived_at);
            } else {
                accepted.records.push(record.clone());
            }
        }
        *batch = Arc::new(accepted);
    }
    Ok(drops)
}

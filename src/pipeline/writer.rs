//! The thread that talks to the ledger, and so the only one that a slow ledger holds up.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tracing::{error, info, warn};

use super::{
    Shared,
    backlog::{Snapshot, Work},
    berth::Berth,
    observer::tell,
};
use crate::{
    ledger::{Batch, Events, Ledger, Loss, Phase, REPLICA_TIMEOUT, Turn, earlier, engine, sql::SqlError, summary},
    ports::VerdictReceipt,
    record::Elapsed,
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const PACK_INTERVAL: Duration = Duration::from_secs(2);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// A longer time between two of our turns may have kept the other replicas out too.
const OUTAGE: Elapsed = Elapsed::from_millis(3000);

pub struct Writer {
    shared: Arc<Shared>,
    location: String,
    replica: i64,
    hash_key: [u8; 32],
    /// Replicas whose spools we took over, and when, until their records are stored.
    taken_over: Vec<(i64, Timestamp)>,
    stored_until: Timestamp,
    last_turn_at: Timestamp,
    /// The start and the end of the last time that we were kept out.
    outage: Option<(Timestamp, Timestamp)>,
    /// A turn whose commit was not answered, and what to tell if it turns out to have happened.
    in_doubt: Option<(i64, Events)>,
    pack_at: Instant,
    expire_at: Instant,
    warned_at: Option<Instant>,
    is_down: bool,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, location: String, berth: &Berth, orphans: &[Berth]) -> Self {
        Self {
            shared,
            location,
            replica: berth.replica,
            hash_key: berth.hash_key,
            taken_over: orphans.iter().map(|orphan| (orphan.replica, Timestamp::now())).collect(),
            stored_until: Timestamp::UNIX_EPOCH,
            last_turn_at: Timestamp::now(),
            outage: None,
            in_doubt: None,
            pack_at: Instant::now(),
            expire_at: Instant::now(),
            warned_at: None,
            is_down: false,
        }
    }

    /// Returns when the backlog is closed, and is either stored or cannot be.
    pub fn run(mut self, mut ledger: Option<Ledger>) {
        while let Err(error) = ledger.take().map_or_else(|| self.connect(), Ok).and_then(|ledger| self.serve(ledger)) {
            if !std::mem::replace(&mut self.is_down, true) {
                self.warned_at = None;
            }
            self.warn("the ledger is not available, so records wait in the spool", &error);
            if !self.shared.backlog.failed(RECONNECT_PAUSE) {
                return;
            }
        }
    }

    fn warn(&mut self, what: &str, error: &anyhow::Error) {
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            warn!("{what}: {error:#}");
        }
    }

    fn connect(&self) -> Result<Ledger> {
        let mut ledger = Ledger::open(&self.location)?;
        ensure!(ledger.hash_key()? == self.hash_key, "{} is not the ledger that this server began with", ledger.name());
        Ok(ledger)
    }

    fn serve(&mut self, mut ledger: Ledger) -> Result<()> {
        if self.in_doubt.is_some() {
            let committed = ledger.last_turn(self.replica)?;
            if let Some((_, events)) = self.in_doubt.take().filter(|(turn, _)| Some(*turn) == committed) {
                tell(&*self.shared.observer, &events);
            }
        }
        while self.shared.backlog.wait() {
            let mut work = self.shared.backlog.take()?;
            let phase = if work.is_behind { Phase::CatchingUp } else { Phase::Running };
            let events = self.store(&mut ledger, &mut work, phase)?;
            self.shared.backlog.done(&work);
            tell(&*self.shared.observer, &events);
            for (verdict, &matched) in work.verdicts.drain(..).zip(&events.matched) {
                // Whoever sent it may have left.
                let _ = verdict.reply.send(VerdictReceipt { matched });
            }
            if std::mem::take(&mut self.is_down) {
                info!("the ledger is available again");
            }
            while let Some(&(replica, taken_at)) = self.taken_over.last().filter(|_| !work.is_behind) {
                ledger.retire(replica, taken_at)?;
                self.taken_over.pop();
            }
            let has_more = self.tidy(&mut ledger);
            self.shared.backlog.set_awaited(events.is_awaited || has_more);
        }

        let mut last = self.shared.backlog.take()?;
        last.snapshot = Snapshot::default();
        let events = self.store(&mut ledger, &mut last, Phase::Leaving)?;
        self.shared.backlog.done(&last);
        tell(&*self.shared.observer, &events);
        summary::pack(&mut ledger).map(drop)
    }

    /// Bad data gives way, so that it cannot make every turn fail for ever.
    fn store(&mut self, ledger: &mut Ledger, work: &mut Work, phase: Phase) -> Result<Events> {
        match self.take_turn(ledger, work, phase) {
            Err(error) if SqlError::is_bad_data(&error) => self.warn("the ledger refused a batch", &error),
            result => return result,
        }
        let (mut loss, mut seen) = (None, HashSet::new());
        for batch in &mut work.batches {
            let mut sound = Batch { records: Vec::new(), ..Batch::clone(batch) };
            for record in &batch.records {
                if !seen.insert(record.id) || ledger.has_request(record.id)? {
                    continue;
                }
                if ledger.refuses(record)? {
                    error!(request = %record.id, "the ledger cannot store this request");
                    Loss::note(&mut loss, record.arrived_at);
                } else {
                    sound.records.push(record.clone());
                }
            }
            *batch = Arc::new(sound);
        }
        let events = match self.take_turn(ledger, work, phase) {
            Err(error) if SqlError::is_bad_data(&error) => self.take_turn(ledger, work, Phase::StoringOnly),
            result => result,
        }?;
        self.shared.backlog.lose(loss, 0);
        Ok(events)
    }

    fn take_turn(&mut self, ledger: &mut Ledger, work: &mut Work, phase: Phase) -> Result<Events> {
        let stored_until = work.batches.last().map_or(self.stored_until, |batch| batch.cut_at);
        // A verdict is acknowledged, and a spool file deleted, on the strength of this commit.
        let must_be_durable = !work.verdicts.is_empty() || work.file.is_some() || phase == Phase::Leaving;
        let transact = if must_be_durable { Ledger::write_durably } else { Ledger::write };
        transact(ledger, |ledger: &mut Ledger| {
            // One that was refused during the wait for the lock may have been followed by a newer one elsewhere.
            work.verdicts.retain(|verdict| !verdict.reply.is_closed());
            let verdicts: Vec<_> = work.verdicts.iter().map(|verdict| verdict.report.clone()).collect();
            let (id, now) = (fastrand::i64(..), Timestamp::now());
            let events = ledger.take_turn(&Turn {
                replica: self.replica,
                id,
                now,
                alive_after: self.alive_after(now),
                rules: self.shared.settings.load().rules,
                phase,
                stored_until,
                busy: &work.snapshot.busy,
                oldest_attempt: work.snapshot.oldest_attempt,
                batches: &work.batches,
                verdicts: &verdicts,
                loss: work.loss,
            })?;
            self.in_doubt = Some((id, events));
            Ok(())
        })?;
        self.stored_until = stored_until;
        Ok(self.in_doubt.take().map(|(_, events)| events).unwrap_or_default())
    }

    /// After an outage, the other replicas get the full time to come back before they are taken for dead.
    fn alive_after(&mut self, now: Timestamp) -> Timestamp {
        self.outage = self.outage.filter(|&(_, end)| Elapsed::between(end, self.last_turn_at) < REPLICA_TIMEOUT);
        if Elapsed::between(self.last_turn_at, now) > OUTAGE {
            self.outage = Some((self.outage.map_or(self.last_turn_at, |(start, _)| start), now));
        }
        self.last_turn_at = now;
        earlier(self.outage.map_or(now, |(start, _)| start), REPLICA_TIMEOUT)
    }

    /// Work that can wait, in short transactions of its own. Says whether there is more.
    fn tidy(&mut self, ledger: &mut Ledger) -> bool {
        let samples = self.shared.backlog.take_samples();
        if !samples.is_empty()
            && let Err(error) = engine::insert(ledger, &samples)
        {
            self.shared.backlog.lose(None, samples.len() as u64);
            self.warn("the engines' figures were not stored", &error);
        }
        let (now, retention) = (Instant::now(), self.shared.settings.load().retention.clone());
        let (mut pack_at, mut expire_at) = (self.pack_at, self.expire_at);
        let mut next_time = |result: Result<bool>, interval, what| match result {
            Ok(true) => now,
            Ok(false) => now + interval,
            Err(error) => {
                self.warn(what, &error);
                now + interval
            }
        };
        if now >= pack_at {
            pack_at = next_time(summary::pack(ledger), PACK_INTERVAL, "the summaries for reports were not updated");
        }
        if now >= expire_at {
            expire_at = next_time(ledger.expire(&retention, Timestamp::now()), EXPIRY_INTERVAL, "retention failed");
        }
        (self.pack_at, self.expire_at) = (pack_at, expire_at);
        pack_at.min(expire_at) <= now
    }
}

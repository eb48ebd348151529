//! What waits for the writer: in memory for a moment, and in the spool if the ledger takes longer.

use std::{
    collections::{HashSet, VecDeque},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use tracing::{error, warn};

use super::{
    inbox::{MAX_NOTES, PendingVerdict},
    spool::Spool,
};
use crate::{
    engines::Sample,
    ledger::{Batch, Loss},
    ports::Observer,
    record::TaskKey,
};

/// With a tick before and after it, a record is on disk well within a second of its request's end.
pub const TIME_IN_MEMORY: Duration = Duration::from_millis(350);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// The data path when the newest batch was cut.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub busy: Arc<HashSet<Arc<TaskKey>>>,
    pub oldest_attempt: Option<Timestamp>,
}

/// One turn's work. Its batches stay in the backlog until it is `done`.
pub struct Work {
    pub batches: Vec<Arc<Batch>>,
    /// The spool file that the first batches are from.
    pub file: Option<PathBuf>,
    /// Newer batches wait in other files.
    pub is_behind: bool,
    /// Entries of that file which cannot be read.
    damaged: Option<Loss>,
    pub snapshot: Snapshot,
    pub verdicts: Vec<PendingVerdict>,
    pub loss: Option<Loss>,
}

struct State {
    /// Every batch here is newer than every batch in the spool.
    memory: VecDeque<(Instant, Arc<Batch>)>,
    spool: Spool,
    /// The newest batch in memory that the writer may be storing right now.
    in_hand: Option<i64>,
    snapshot: Snapshot,
    verdicts: Vec<PendingVerdict>,
    samples: Vec<Sample>,
    loss: Option<Loss>,
    warned_at: Option<Instant>,
    /// When the writer last ended a turn, well or badly, or its silence was logged.
    progress_at: Instant,
    is_awaited: bool,
    is_closed: bool,
}

pub struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
    observer: Arc<dyn Observer>,
}

impl State {
    fn is_empty(&self) -> bool {
        self.memory.is_empty() && self.spool.is_empty() && self.verdicts.is_empty()
    }
}

impl Backlog {
    pub fn new(spool: Spool, observer: Arc<dyn Observer>) -> Self {
        let state = State {
            memory: VecDeque::new(),
            loss: spool.loss(),
            spool,
            in_hand: None,
            snapshot: Snapshot::default(),
            verdicts: Vec::new(),
            samples: Vec::new(),
            warned_at: None,
            progress_at: Instant::now(),
            is_awaited: true,
            is_closed: false,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), observer }
    }

    pub fn push(&self, batch: Batch, snapshot: Snapshot, verdicts: Vec<PendingVerdict>, samples: Vec<Sample>) {
        let mut state = self.state.lock();
        state.memory.push_back((Instant::now(), Arc::new(batch)));
        state.snapshot = snapshot;
        state.verdicts.retain(|verdict| !verdict.reply.is_closed());
        state.verdicts.extend(verdicts);
        state.samples.extend(samples);
        let excess = state.samples.len().saturating_sub(MAX_NOTES);
        state.samples.drain(..excess);
        drop(state);
        self.changed.notify_one();
        self.lose(None, excess as u64);
    }

    /// Counts requests that will never be stored, and lesser things.
    pub fn lose(&self, loss: Option<Loss>, notes: u64) {
        if notes > 0 {
            self.observer.dropped("pipeline", notes);
        }
        if loss.is_some() {
            self.note_loss(&mut self.state.lock(), loss, "they cannot be stored");
        }
    }

    fn note_loss(&self, state: &mut State, loss: Option<Loss>, cause: &str) {
        let Some(loss) = loss else { return };
        // Hourly cost that is lost without any request counts as one.
        self.observer.dropped("ledger", loss.requests.max(1));
        Loss::merge(&mut state.loss, loss);
        state.spool.set_loss(state.loss);
        if state.is_closed || state.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            state.warned_at = Some(Instant::now());
            error!(dropped = state.loss.map_or(0, |loss| loss.requests), "records are being dropped: {cause}");
        }
    }

    pub fn spool_overdue(&self) {
        self.spool_older_than(TIME_IN_MEMORY);
    }

    pub fn spool_all(&self) {
        self.spool_older_than(Duration::ZERO);
    }

    fn spool_older_than(&self, age: Duration) {
        let state = &mut *self.state.lock();
        let is_overdue = |since: &Instant| since.elapsed() >= age;
        while let Some((_, batch)) = state.memory.front().filter(|(since, _)| is_overdue(since)) {
            let Err(error) = state.spool.append(batch) else {
                state.memory.pop_front();
                continue;
            };
            // What the writer has in hand may still be stored, and so cannot be called lost.
            let (mut loss, in_hand) = (None, state.in_hand.filter(|_| !age.is_zero()));
            state.memory.retain(|(since, batch)| {
                let is_kept = !is_overdue(since) || Some(batch.number) <= in_hand;
                if !is_kept {
                    batch.note_as_lost(&mut loss);
                }
                is_kept
            });
            self.note_loss(state, loss, &format!("the ledger is not taking them, and {error:#}"));
            break;
        }
        state.spool.sync();
        // The writer cannot say this while it waits for a database that hangs.
        if !state.spool.is_empty() && state.progress_at.elapsed() >= WARNING_INTERVAL {
            state.progress_at = Instant::now();
            warn!("the ledger does not answer, so records wait in the spool");
        }
    }

    /// Waits until there is work. False once the backlog is closed and empty.
    pub fn wait(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.is_empty() && !state.is_closed);
        !state.is_empty()
    }

    /// The oldest file of the spool, and all that is in memory unless other files come between.
    pub fn take(&self) -> Result<Work> {
        let state = &mut *self.state.lock();
        let (file, damaged, mut batches) = match state.spool.oldest()? {
            Some(oldest) => (Some(oldest.file), oldest.loss, oldest.batches.into_iter().map(Arc::new).collect()),
            None => (None, None, Vec::new()),
        };
        let is_behind = state.spool.file_count() > 1;
        if !is_behind {
            state.in_hand = state.memory.back().map(|(_, batch)| batch.number);
            batches.extend(state.memory.iter().map(|(_, batch)| batch.clone()));
        }
        let verdicts = state.verdicts.drain(..).filter(|verdict| !verdict.reply.is_closed()).collect();
        Ok(Work { batches, file, is_behind, damaged, snapshot: state.snapshot.clone(), verdicts, loss: state.loss })
    }

    pub fn done(&self, work: &Work) {
        let mut state = self.state.lock();
        state.progress_at = Instant::now();
        let in_hand = state.in_hand.take();
        state.memory.retain(|(_, batch)| Some(batch.number) > in_hand);
        if let Some(file) = &work.file {
            state.spool.remove(file);
        }
        if work.loss.is_some() && state.loss == work.loss {
            state.loss = None;
            state.spool.set_loss(None);
        }
        self.note_loss(&mut state, work.damaged, "their entries in the spool are torn or damaged");
    }

    /// Refuses the waiting verdicts, and rests for `pause`. False if the backlog is closed.
    pub fn failed(&self, pause: Duration) -> bool {
        let (mut state, deadline) = (self.state.lock(), Instant::now() + pause);
        (state.in_hand, state.progress_at) = (None, Instant::now());
        loop {
            state.verdicts.clear();
            if state.is_closed || self.changed.wait_until(&mut state, deadline).timed_out() {
                return !state.is_closed;
            }
        }
    }

    pub fn take_samples(&self) -> Vec<Sample> {
        std::mem::take(&mut self.state.lock().samples)
    }

    pub fn is_awaited(&self) -> bool {
        self.state.lock().is_awaited
    }

    pub fn set_awaited(&self, is_awaited: bool) {
        self.state.lock().is_awaited = is_awaited;
    }

    pub fn set_spool_size(&self, max_size: u64) {
        self.state.lock().spool.max_size = max_size;
    }

    /// No more batches will come.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }
}

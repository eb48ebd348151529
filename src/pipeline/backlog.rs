//! The queue between the collector and the writer: in memory at first, and in the spool if the ledger is slow.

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
    inbox::{MAX_MINOR_ITEMS, PendingVerdict},
    spool::Spool,
};
use crate::{
    engines::Sample,
    ledger::{Batch, DropWindow},
    logging::LogLimiter,
    ports::Observer,
    record::TaskKey,
};

/// How long a batch waits in memory before it is spooled. With one collector tick before this and one after, a record
/// is on disk well within a second of its request's end.
pub const TIME_IN_MEMORY: Duration = Duration::from_millis(350);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What the data path had in flight when the newest batch was cut.
#[derive(Clone, Default)]
pub struct InFlight {
    pub busy_tasks: Arc<HashSet<Arc<TaskKey>>>,
    pub oldest_attempt: Option<Timestamp>,
}

/// The input of one ingest transaction. Its batches stay in the backlog until it is acknowledged.
#[derive(Default)]
pub struct Work {
    pub batches: Vec<Arc<Batch>>,
    /// The spool file that the first batches are from.
    pub file: Option<PathBuf>,
    /// True if newer batches wait in other spool files.
    pub is_behind: bool,
    /// The entries of `file` that could not be read.
    damaged: Option<DropWindow>,
    pub in_flight: InFlight,
    pub verdicts: Vec<PendingVerdict>,
    pub drops: Option<DropWindow>,
}

struct QueuedBatch {
    queued_at: Instant,
    batch: Arc<Batch>,
}

struct State {
    /// Every batch here is newer than every batch in the spool.
    memory: VecDeque<QueuedBatch>,
    spool: Spool,
    /// The number of the newest batch in memory that the writer has taken and not yet acknowledged.
    writing_up_to: Option<i64>,
    in_flight: InFlight,
    verdicts: Vec<PendingVerdict>,
    samples: Vec<Sample>,
    /// The drops that the ledger has not stored yet.
    drops: Option<DropWindow>,
    /// When the writer last ended a transaction, with or without success.
    last_progress_at: Instant,
    needs_follow_up: bool,
    is_closed: bool,
}

/// Holds batches, verdicts and engine samples until the writer has stored them.
///
/// It owns the batches in memory and the [`Spool`]. Verdicts and samples are never spooled. Two threads share it:
///
/// - The collector calls `push` for each batch, and `spool_overdue` at each tick.
/// - The writer calls `wait` and `take`, and then `acknowledge` after a commit or `pause_after_failure` after an error.
///
/// At shutdown the pipeline calls `close`, waits for the writer, and then calls `spool_all`.
pub struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
    observer: Arc<dyn Observer>,
    drop_errors: LogLimiter,
    stall_warnings: LogLimiter,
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
            drops: spool.saved_drops(),
            spool,
            writing_up_to: None,
            in_flight: InFlight::default(),
            verdicts: Vec::new(),
            samples: Vec::new(),
            last_progress_at: Instant::now(),
            needs_follow_up: true,
            is_closed: false,
        };
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            observer,
            drop_errors: LogLimiter::new(WARNING_INTERVAL),
            stall_warnings: LogLimiter::new(WARNING_INTERVAL),
        }
    }

    pub fn push(&self, batch: Batch, in_flight: InFlight, verdicts: Vec<PendingVerdict>, samples: Vec<Sample>) {
        let mut state = self.state.lock();
        state.memory.push_back(QueuedBatch { queued_at: Instant::now(), batch: Arc::new(batch) });
        state.in_flight = in_flight;
        state.verdicts.retain(|verdict| !verdict.reply.is_closed());
        state.verdicts.extend(verdicts);
        state.samples.extend(samples);
        let excess = state.samples.len().saturating_sub(MAX_MINOR_ITEMS);
        state.samples.drain(..excess);
        drop(state);
        self.changed.notify_one();
        self.count_minor_drops(excess as u64);
    }

    /// Counts client timings and engine samples that will never be stored.
    pub fn count_minor_drops(&self, count: u64) {
        if count > 0 {
            self.observer.dropped("pipeline", count);
        }
    }

    /// Counts and logs requests that will never be stored, and keeps them for the ledger's list of drops.
    pub fn count_request_drops(&self, drops: DropWindow) {
        self.add_drops(&mut self.state.lock(), drops, "they cannot be stored");
    }

    fn add_drops(&self, state: &mut State, drops: DropWindow, cause: &str) {
        // Dropped hourly cost counts as one drop, even if no request was dropped with it.
        self.observer.dropped("ledger", drops.requests.max(1));
        DropWindow::merge(&mut state.drops, drops);
        state.spool.save_drops(state.drops);
        if state.is_closed || self.drop_errors.allows(Instant::now()) {
            error!(dropped = state.drops.map_or(0, |total| total.requests), "records are being dropped: {cause}");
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
        while let Some(oldest) = state.memory.front() {
            if oldest.queued_at.elapsed() < age {
                break;
            }
            if let Err(error) = state.spool.append(&oldest.batch) {
                self.drop_older_than(state, age, &error);
                break;
            }
            state.memory.pop_front();
        }
        state.spool.sync();

        // The writer cannot log this itself while it is blocked on a database that hangs.
        let is_stalled = !state.spool.is_empty() && state.last_progress_at.elapsed() >= WARNING_INTERVAL;
        if is_stalled && self.stall_warnings.allows(Instant::now()) {
            warn!("the ledger does not answer, so records wait in the spool");
        }
    }

    /// Drops the overdue batches in memory, after the spool has refused one with `error`.
    fn drop_older_than(&self, state: &mut State, age: Duration, error: &anyhow::Error) {
        // A batch that the writer holds may still be stored, so it is kept. At shutdown, when `age` is zero, there is
        // no later chance to count it.
        let keep_up_to = if age.is_zero() { None } else { state.writing_up_to };
        let mut drops = None;
        state.memory.retain(|queued| {
            let is_being_written = keep_up_to.is_some_and(|last| queued.batch.number <= last);
            if is_being_written || queued.queued_at.elapsed() < age {
                return true;
            }
            queued.batch.add_to_drops(&mut drops);
            false
        });
        if let Some(drops) = drops {
            self.add_drops(state, drops, &format!("the ledger is not taking them, and {error:#}"));
        }
    }

    /// Waits until there is work. Returns false once the backlog is closed and empty.
    pub fn wait(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.is_empty() && !state.is_closed);
        !state.is_empty()
    }

    /// Returns the batches of the oldest spool file. Those in memory follow, unless newer spool files come between.
    pub fn take(&self) -> Result<Work> {
        let state = &mut *self.state.lock();
        let mut work = Work { in_flight: state.in_flight.clone(), drops: state.drops, ..Work::default() };
        if let Some(oldest) = state.spool.oldest()? {
            work.file = Some(oldest.file);
            work.damaged = oldest.drops;
            work.batches.extend(oldest.batches.into_iter().map(Arc::new));
        }
        work.is_behind = state.spool.file_count() > 1;
        if !work.is_behind {
            state.writing_up_to = state.memory.back().map(|queued| queued.batch.number);
            work.batches.extend(state.memory.iter().map(|queued| queued.batch.clone()));
        }
        work.verdicts = state.verdicts.drain(..).filter(|verdict| !verdict.reply.is_closed()).collect();
        Ok(work)
    }

    /// Removes work that the ledger has committed.
    pub fn acknowledge(&self, work: &Work) {
        let mut state = self.state.lock();
        state.last_progress_at = Instant::now();
        if let Some(last_stored) = state.writing_up_to.take() {
            state.memory.retain(|queued| queued.batch.number > last_stored);
        }
        if let Some(file) = &work.file {
            state.spool.remove(file);
        }
        // If the drops have grown since `take`, they stay, and the next transaction overwrites their row.
        if work.drops.is_some() && state.drops == work.drops {
            state.drops = None;
            state.spool.save_drops(None);
        }
        if let Some(damaged) = work.damaged {
            self.add_drops(&mut state, damaged, "their entries in the spool are torn or damaged");
        }
    }

    /// Waits for `pause`, and refuses all verdicts meanwhile. Returns false at once if the backlog is closed.
    pub fn pause_after_failure(&self, pause: Duration) -> bool {
        let mut state = self.state.lock();
        let deadline = Instant::now() + pause;
        state.writing_up_to = None;
        state.last_progress_at = Instant::now();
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

    /// True if the writer wants a batch at the next tick, even an empty one, because it has more work to do.
    pub fn needs_follow_up(&self) -> bool {
        self.state.lock().needs_follow_up
    }

    pub fn set_needs_follow_up(&self, needs_follow_up: bool) {
        self.state.lock().needs_follow_up = needs_follow_up;
    }

    pub fn set_spool_size(&self, max_size: u64) {
        self.state.lock().spool.max_size = max_size;
    }

    /// Tells the writer that no more batches will come.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }
}

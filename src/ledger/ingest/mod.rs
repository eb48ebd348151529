//! The ingest transactions: a server stores its new records, and then does the work that is due, whichever replica
//! stored the rows for it.
//!
//! Each replica publishes the time up to which it has stored every request. The earliest such time among the live
//! replicas is the *watermark*. Correlation, the settling of idle tasks and hourly shares all wait for the
//! watermark, so that they give the same results as on a single replica.
//!
//! Replicas store at the same time, and wait for each other only where they change the same task. The other steps
//! change stored requests, so one replica does them at a time, and the others go on without waiting. No step's number
//! of statements grows with its batch.

mod progress;
mod store;

use std::{collections::HashSet, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Batch, DropWindow, Ledger, earlier,
    hourly::{MinuteCache, Share},
    sql::Lock,
    task_cache::TaskCache,
};
use crate::{
    record::{Elapsed, Record, RequestId, TaskKey, Usd, VerdictReport},
    task::{CounterDelta, SettlingRules, Task},
};

/// One transaction handles this many rows of each kind of due work, plus one for each new record.
const DUE_WORK_LIMIT: usize = 2000;

/// How soon a task is reviewed again if a request in flight keeps it open.
const BUSY_RECHECK: Elapsed = Elapsed::from_millis(1000);

/// The input of one ingest transaction.
#[derive(Clone, Copy)]
pub struct IngestTransaction<'a> {
    pub replica: i64,
    /// A unique id, so that `last_committed_ingest` can tell whether this transaction committed.
    pub id: i64,
    pub now: Timestamp,
    /// A replica that was last seen before this time counts as dead.
    pub alive_after: Timestamp,
    pub rules: SettlingRules,
    pub phase: Phase,
    /// Once this transaction commits, every request that ended on this replica before this time is stored.
    pub stored_until: Timestamp,
    /// The tasks that have a request in flight on this replica.
    pub busy: &'a HashSet<Arc<TaskKey>>,
    /// The start of the oldest attempt on an hourly backend whose request is in flight.
    pub oldest_attempt: Option<Timestamp>,
    pub batches: &'a [Arc<Batch>],
    pub verdicts: &'a [VerdictReport],
    pub drops: Option<DropWindow>,
}

/// The kinds of ingest transaction. Run `Store`, and then each of the `due_steps` that it returns, with the same input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Stores the batches and the verdicts.
    Store,
    /// Joins retries and conversations, and finds cache misses.
    Correlate,
    /// Splits hourly prices, and adds clients' timings to their requests.
    Amend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// The batches come from the spool, and newer ones wait behind them.
    CatchingUp,
    /// The due work has failed on bad data. It is skipped, so that it does not keep new records out.
    StoringOnly,
    /// The server is stopping, and has nothing more to store.
    Leaving,
}

/// The results of one ingest transaction. No other transaction, on any replica, reports them again.
#[derive(Debug, Default)]
pub struct IngestEvents {
    /// For each verdict, whether its task is known.
    pub matched: Vec<bool>,
    /// The tasks for which the metrics have something new to count.
    pub tasks: Vec<(Task, CounterDelta)>,
    pub shares: Vec<Share>,
    /// The new idle cost of each hourly backend.
    pub idle: Vec<(String, Usd)>,
    /// True if the next transaction should come soon, because other replicas or pending requests depend on it.
    pub needs_follow_up: bool,
    pub due_steps: Vec<Step>,
    stored: Vec<Arc<Batch>>,
    /// The records of `stored` whose copy there is not final, because they were renamed or await correlation.
    not_final: HashSet<RequestId>,
    /// The final copies of renamed records, and of the records whose correlation this transaction finished.
    rewritten: Vec<Record>,
}

impl IngestEvents {
    /// Returns the requests whose task and call have become final.
    pub fn joined(&self) -> Vec<&Record> {
        let stored = self.stored.iter().flat_map(|batch| &batch.records);
        stored.filter(|record| !self.not_final.contains(&record.id)).chain(&self.rewritten).collect()
    }

    /// Adds the events of the next transaction.
    #[cfg(test)]
    pub fn extend(&mut self, next: Self) {
        self.tasks.extend(next.tasks);
        self.shares.extend(next.shares);
        self.idle.extend(next.idle);
        self.rewritten.extend(next.rewritten);
        self.needs_follow_up = next.needs_follow_up;
    }
}

impl Ledger {
    /// Runs one ingest transaction. Inside another write, it joins that transaction.
    pub fn ingest(&mut self, input: &IngestTransaction, step: Step) -> Result<IngestEvents> {
        self.write(|ledger| {
            if step != Step::Store && !ledger.lock_amendments(input.phase)? {
                return Ok(IngestEvents { needs_follow_up: true, ..IngestEvents::default() });
            }
            ledger.known_format()?;
            ledger.publish_progress(input)?;
            let others_stored_until = ledger.stored_until_by_others(input.replica, input.alive_after)?;
            let watermark = others_stored_until.map_or(input.stored_until, |others| others.min(input.stored_until));
            // No more records can come after the last replica has stopped, so all pending work is due.
            let is_last_to_leave = input.phase == Phase::Leaving && others_stored_until.is_none();
            let mut ingest = Ingest {
                ledger,
                input,
                watermark,
                complete_until: if is_last_to_leave { Timestamp::MAX } else { watermark },
                task_cache: TaskCache::default(),
                events: IngestEvents { needs_follow_up: others_stored_until.is_some(), ..IngestEvents::default() },
            };
            match step {
                Step::Store => ingest.store()?,
                Step::Correlate => ingest.correlate()?,
                Step::Amend => ingest.amend()?,
            }
            ingest.finish(step)
        })
    }

    /// Returns false if another replica is doing the shared work. A replica that is stopping waits for it instead,
    /// because that replica may not have seen its last records.
    fn lock_amendments(&mut self, phase: Phase) -> Result<bool> {
        if phase != Phase::Leaving {
            return self.sql.try_lock(Lock::Amendments);
        }
        self.sql.lock(Lock::Amendments)?;
        Ok(true)
    }
}

/// The state of one ingest transaction.
struct Ingest<'a> {
    ledger: &'a mut Ledger,
    input: &'a IngestTransaction<'a>,
    watermark: Timestamp,
    /// Queued work is due up to this time.
    complete_until: Timestamp,
    task_cache: TaskCache,
    events: IngestEvents,
}

impl Ingest<'_> {
    /// Returns how many rows of each kind of due work to take. It grows with the new records, so that the work keeps up.
    fn limit(&self) -> usize {
        DUE_WORK_LIMIT + self.input.batches.iter().map(|batch| batch.records.len()).sum::<usize>()
    }

    fn correlate(&mut self) -> Result<()> {
        let limit = self.limit();
        let idle_timeout = self.input.rules.idle_timeout.into();
        self.events.rewritten =
            self.ledger.correlate(&mut self.task_cache, self.complete_until, idle_timeout, limit)?;
        Ok(())
    }

    fn amend(&mut self) -> Result<()> {
        let limit = self.limit();
        let mut minutes = MinuteCache::default();
        // A second is complete only with all of its readings.
        if minutes.add_pending_readings(self.ledger)? {
            self.events.shares =
                minutes.allocate_shares(self.ledger, &mut self.task_cache, self.complete_until, limit)?;
            self.events.idle = minutes.count_idle(self.ledger, self.complete_until)?;
        }
        minutes.save(self.ledger)?;
        self.ledger.apply_due_timings(self.input.now, limit)
    }

    /// Says which steps are due next, and settles the tasks that have changed or whose time has come.
    fn finish(mut self, step: Step) -> Result<IngestEvents> {
        let queues = self.ledger.queues()?;
        let retries_due_from = queues.first_retry.filter(|&time| time <= self.complete_until);
        let has_amendments = queues.has_hourly_work
            || queues.first_share.is_some_and(|time| time <= self.complete_until)
            || queues.first_timing.is_some_and(|time| time <= self.input.now);
        self.events.needs_follow_up |= queues.first_retry.is_some() || queues.first_share.is_some();
        if self.input.phase != Phase::StoringOnly {
            self.events.due_steps.extend(retries_due_from.map(|_| Step::Correlate));
            self.events.due_steps.extend(has_amendments.then_some(Step::Amend));
        }

        // A task must not settle just before a retry or a further step is joined to it.
        let settle_until = match retries_due_from {
            Some(time) if step != Step::Correlate => earlier(time, Elapsed::from_micros(1)).min(self.watermark),
            _ => self.watermark,
        };
        if matches!(self.input.phase, Phase::Running | Phase::Leaving) {
            let limit = self.limit();
            self.events.needs_follow_up |= self.task_cache.load_due(self.ledger, settle_until, limit)?;
        }
        self.events.tasks = review_and_save(self.ledger, self.input, self.task_cache, settle_until)?;
        Ok(self.events)
    }
}

/// Settles or postpones every loaded task. Returns those for which the metrics have something new to count.
fn review_and_save(
    ledger: &mut Ledger,
    input: &IngestTransaction,
    mut task_cache: TaskCache,
    watermark: Timestamp,
) -> Result<Vec<(Task, CounterDelta)>> {
    let recheck_at = BUSY_RECHECK.after(input.stored_until);
    let mut deltas = Vec::new();
    for task in task_cache.tasks() {
        let busy_until = if input.busy.contains(&task.key) { Some(recheck_at) } else { None };
        task.review(input.rules, watermark, busy_until);
        deltas.push(task.take_counter_delta());
    }
    task_cache.save(ledger)?;

    let mut changed = Vec::with_capacity(deltas.len());
    for (task, delta) in task_cache.into_tasks().zip(deltas) {
        if let Some(delta) = delta {
            changed.push((task, delta));
        }
    }
    Ok(changed)
}

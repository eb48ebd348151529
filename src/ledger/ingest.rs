//! The ingest transaction: a server stores its new records, and then does the work that is due, whichever replica
//! stored the rows for it.
//!
//! Each replica publishes the time up to which it has stored every request. The earliest such time among the live
//! replicas is the *watermark*. Retry correlation, the settling of idle tasks and hourly shares all wait for the
//! watermark, so that they give the same results as on a single replica.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Batch, DropWindow, Ledger,
    hourly::{MinuteCache, Share},
    sql::{SqlError, storable_text},
    task_cache::TaskCache,
};
use crate::{
    record::{Elapsed, Record, RequestId, TaskKey, TaskSource, Usd, VerdictReport},
    task::{self, CounterDelta, SettlingRules, Task},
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
}

impl Ledger {
    /// Runs one ingest transaction. Inside another write, it joins that transaction.
    pub fn ingest(&mut self, input: &IngestTransaction) -> Result<IngestEvents> {
        self.write(|ledger| {
            ledger.known_format()?;
            ledger.run_ingest(input)
        })
    }

    /// Returns the id of the replica's last ingest transaction that committed.
    pub fn last_committed_ingest(&mut self, replica: i64) -> Result<Option<i64>> {
        // This is a write so that it waits for a commit that is still under way.
        self.write(|ledger| ledger.sql.int("SELECT turn FROM replicas WHERE id = ?1", &[replica.into()]))
    }

    /// True if this record would make any transaction that holds it fail.
    pub fn rejects(&mut self, record: &Record) -> Result<bool> {
        let result = self.dry_run(|ledger| {
            let mut task_cache = TaskCache::default();
            ledger.store_records(&[record], &mut task_cache, Timestamp::MAX, &mut IngestEvents::default())?;
            task_cache.save(ledger)
        });
        match result {
            Ok(()) => Ok(false),
            Err(error) if SqlError::is_bad_data(&error) => Ok(true),
            Err(error) => Err(error),
        }
    }

    fn run_ingest(&mut self, input: &IngestTransaction) -> Result<IngestEvents> {
        self.publish_progress(input)?;
        let others_stored_until = self.stored_until_by_others(input.replica, input.alive_after)?;
        let has_other_replicas = others_stored_until.is_some();
        let watermark = others_stored_until.map_or(input.stored_until, |others| others.min(input.stored_until));

        let batches = self.new_batches(input.batches, input.now)?;
        let records: Vec<_> = batches.iter().flat_map(|batch| &batch.records).collect();
        let timings: Vec<_> = batches.iter().flat_map(|batch| &batch.timings).collect();
        let readings: Vec<_> = batches.iter().flat_map(|batch| &batch.hourly_readings).collect();
        let mut task_cache = TaskCache::default();
        let mut minutes = MinuteCache::default();
        let mut events = IngestEvents::default();

        self.store_records(&records, &mut task_cache, watermark, &mut events)?;
        self.apply_timings(&timings, &records, input.now)?;
        minutes.add_readings(self, &readings)?;
        self.release_held_verdicts(&mut task_cache)?;
        let is_stored = self.apply_verdicts(&mut task_cache, input.verdicts, input.now)?;
        for (report, is_stored) in input.verdicts.iter().zip(is_stored) {
            events.matched.push(is_stored || input.busy.contains(&report.task));
        }
        if let Some(drops) = input.drops {
            self.put_drops(drops)?;
        }

        if input.phase != Phase::StoringOnly {
            // No more records can come after the last replica has stopped, so all pending work is due.
            let is_last_to_leave = input.phase == Phase::Leaving && !has_other_replicas;
            let complete_until = if is_last_to_leave { Timestamp::MAX } else { watermark };
            let limit = DUE_WORK_LIMIT + records.len();
            events.rewritten.extend(self.correlate_retries(&mut task_cache, complete_until, limit)?);
            events.shares = minutes.allocate_shares(self, &mut task_cache, complete_until, limit)?;
            events.idle = minutes.count_idle(self, complete_until)?;
            events.needs_follow_up = self.load_tasks_to_review(input, &mut task_cache, limit)?;
        }
        minutes.save(self)?;
        events.tasks = self.review_and_save_tasks(input, task_cache, watermark)?;

        let pending = "SELECT 1 WHERE EXISTS (SELECT 1 FROM undecided) OR EXISTS (SELECT 1 FROM unshared)";
        events.needs_follow_up |= has_other_replicas || self.sql.int(pending, &[])?.is_some();
        events.stored = batches;
        Ok(events)
    }

    /// Loads the tasks that need a review although nothing has changed them. Returns true if `limit` was reached.
    fn load_tasks_to_review(
        &mut self,
        input: &IngestTransaction,
        task_cache: &mut TaskCache,
        limit: usize,
    ) -> Result<bool> {
        if input.phase == Phase::CatchingUp {
            // Our progress advances the other replicas' watermark, and they must not settle a task that is busy here.
            task_cache.load(self, input.busy.iter().map(|key| TaskKey::clone(key)))?;
            return Ok(false);
        }
        // This uses our own progress and not the watermark, so that a task which is busy here is postponed before
        // another replica finds it due.
        let due = self.due_tasks(input.stored_until, limit)?;
        let has_more = due.len() == limit;
        task_cache.load(self, due)?;
        Ok(has_more)
    }

    /// Settles or postpones every loaded task. Returns those for which the metrics have something new to count.
    fn review_and_save_tasks(
        &mut self,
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
        task_cache.save(self)?;

        let mut changed = Vec::with_capacity(deltas.len());
        for (task, delta) in task_cache.into_tasks().zip(deltas) {
            if let Some(delta) = delta {
                changed.push((task, delta));
            }
        }
        Ok(changed)
    }

    /// Updates this replica's row. A replica that is stopping writes a `seen_at` of zero, so that nobody waits for it.
    fn publish_progress(&mut self, input: &IngestTransaction) -> Result<()> {
        let seen_at = if input.phase == Phase::Leaving { Timestamp::UNIX_EPOCH } else { input.now };
        let row = [
            input.replica.into(),
            input.id.into(),
            seen_at.into(),
            input.stored_until.into(),
            input.oldest_attempt.into(),
        ];
        let update = "ON CONFLICT (id) DO UPDATE SET turn = excluded.turn, seen_at = excluded.seen_at, \
            stored_until = excluded.stored_until, oldest_attempt = excluded.oldest_attempt";
        self.sql.insert("replicas", update, &[row])
    }

    /// Returns the time up to which all live replicas except `replica` have stored everything, or `None` if there are
    /// none.
    pub fn others_stored_until(&mut self, replica: i64, now: Timestamp) -> Result<Option<Timestamp>> {
        self.stored_until_by_others(replica, super::earlier(now, super::REPLICA_TIMEOUT))
    }

    fn stored_until_by_others(&mut self, replica: i64, alive_after: Timestamp) -> Result<Option<Timestamp>> {
        let others = "SELECT MIN(stored_until) FROM replicas WHERE id <> ?1 AND seen_at > ?2";
        let parameters = [replica.into(), alive_after.into()];
        Ok(self.sql.row(others, &parameters, |row| row.optional_time(0))?.flatten())
    }

    /// Returns the batches that have not been stored before, and records the last batch number of each run.
    fn new_batches(&mut self, offered: &[Arc<Batch>], now: Timestamp) -> Result<Vec<Arc<Batch>>> {
        let mut new = Vec::new();
        for batches in offered.chunk_by(|one, next| one.run == next.run) {
            let run = batches[0].run;
            let stored = self.sql.int("SELECT last_batch FROM runs WHERE id = ?1", &[run.into()])?.unwrap_or(0);
            new.extend(batches.iter().filter(|batch| batch.number > stored).cloned());
            let last = batches.iter().map(|batch| batch.number).fold(stored, i64::max);
            let update = "ON CONFLICT (id) DO UPDATE SET last_batch = excluded.last_batch, seen_at = excluded.seen_at";
            self.sql.insert("runs", update, &[[run.into(), last.into(), now.into()]])?;
        }
        Ok(new)
    }

    /// Inserts new records, and adds each to its task.
    fn store_records(
        &mut self,
        new: &[&Record],
        task_cache: &mut TaskCache,
        watermark: Timestamp,
        events: &mut IngestEvents,
    ) -> Result<()> {
        let named = new.iter().filter(|record| record.task_source != TaskSource::Own);
        let named_keys: Vec<_> = named.map(|record| task::key_of(record)).collect();
        let aliases = self.aliases(&named_keys)?;
        let canonical: Vec<_> = new.iter().map(|record| with_canonical_task_id(record, &aliases)).collect();
        let records: Vec<&Record> = canonical.iter().map(AsRef::as_ref).collect();

        self.insert_requests(&records)?;
        self.index_stored_responses(&records)?;
        self.queue_for_shares(&records)?;
        self.index_tries(&records)?;
        let pending = self.queue_for_correlation(&records, watermark)?;
        task_cache.load(self, records.iter().map(|record| task::key_of(record)))?;
        for record in &canonical {
            let task = task_cache.add(record);
            if pending.contains(&record.id) {
                task.correlation_pending |= record.task_source == TaskSource::Own;
            } else if let Cow::Owned(renamed) = record {
                events.not_final.insert(renamed.id);
                events.rewritten.push(renamed.clone());
            }
        }
        events.not_final.extend(pending);
        Ok(())
    }
}

/// Returns a renamed copy if the record's task id is an alias or cannot be stored, and otherwise the record itself.
fn with_canonical_task_id<'a>(record: &'a Record, aliases: &BTreeMap<TaskKey, TaskKey>) -> Cow<'a, Record> {
    // Aliases are rare, and making a key allocates.
    if !aliases.is_empty()
        && let Some(key) = aliases.get(&task::key_of(record))
    {
        return Cow::Owned(Record { task_id: key.id.clone(), ..record.clone() });
    }
    match storable_text(&record.task_id) {
        Cow::Borrowed(_) => Cow::Borrowed(record),
        Cow::Owned(task_id) => Cow::Owned(Record { task_id, ..record.clone() }),
    }
}

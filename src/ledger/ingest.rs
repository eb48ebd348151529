//! A server's transaction: it stores what is new, and then does the work that has come due, whoever stored it.
//!
//! Each replica says up to when it has stored everything. The earliest such time among the live replicas is the
//! *horizon*. Joining, idle settling and hourly shares wait for it, so they come out as they would on one replica.

use std::{borrow::Cow, collections::HashSet, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Batch, Ledger, Loss,
    changes::Changes,
    hourly::{Minutes, Share},
    sql::{SqlError, storable_text},
    tasks,
};
use crate::{
    record::{Elapsed, Record, RequestId, TaskKey, TaskSource, Usd, VerdictReport},
    task::{self, News, Rules, Task},
};

/// Rows of each kind of due work in one turn, beside one for each new record.
const WORK_PER_TURN: usize = 2000;

/// How soon a task that is kept open by a request in flight is looked at again.
const BUSY_RECHECK: Elapsed = Elapsed::from_millis(1000);

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub replica: i64,
    /// Differs for every turn, so that `last_turn` can say whether one committed.
    pub id: i64,
    pub now: Timestamp,
    /// A replica that was last seen before then is taken for dead.
    pub alive_after: Timestamp,
    pub rules: Rules,
    pub phase: Phase,
    /// Every request that this replica saw end before then is stored, once this turn is.
    pub stored_until: Timestamp,
    /// Tasks with a request in flight at that time.
    pub busy: &'a HashSet<Arc<TaskKey>>,
    /// The start of the oldest attempt on an hourly backend whose request is in flight.
    pub oldest_attempt: Option<Timestamp>,
    pub batches: &'a [Arc<Batch>],
    pub verdicts: &'a [VerdictReport],
    pub loss: Option<Loss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// The batches are from the spool, and newer ones wait behind them.
    CatchingUp,
    /// Work that has come due cannot be done, and must not keep new records out.
    StoringOnly,
    /// The server is stopping, and has nothing more to store.
    Leaving,
}

/// What a turn did that no other turn will report.
#[derive(Debug, Default)]
pub struct Events {
    /// For each verdict, whether its task is known.
    pub matched: Vec<bool>,
    pub tasks: Vec<(Task, News)>,
    pub shares: Vec<Share>,
    pub idle: Vec<(String, Usd)>,
    /// Other replicas or waiting requests depend on the next turn coming soon.
    pub is_awaited: bool,
    stored: Vec<Arc<Batch>>,
    /// Records of `stored` that are not final as they stand there.
    not_final: HashSet<RequestId>,
    decided: Vec<Record>,
}

impl Events {
    /// Requests whose task and call have become final.
    pub fn joined(&self) -> Vec<&Record> {
        let stored = self.stored.iter().flat_map(|batch| &batch.records);
        stored.filter(|record| !self.not_final.contains(&record.id)).chain(&self.decided).collect()
    }
}

impl Ledger {
    pub fn take_turn(&mut self, turn: &Turn) -> Result<Events> {
        self.write(|ledger| {
            ledger.known_format()?;
            ledger.run_turn(turn)
        })
    }

    /// The id of the replica's last turn that committed.
    pub fn last_turn(&mut self, replica: i64) -> Result<Option<i64>> {
        // As a write, it waits for a commit that is still under way.
        self.write(|ledger| ledger.sql.int("SELECT turn FROM replicas WHERE id = ?1", &[replica.into()]))
    }

    /// Whether this record would make any turn that holds it fail.
    pub fn refuses(&mut self, record: &Record) -> Result<bool> {
        let result = self.rehearse(|ledger| {
            let mut changes = Changes::default();
            ledger.store(&[record], &mut changes, Timestamp::MAX, &mut Events::default())?;
            changes.save(ledger).map(drop)
        });
        match result {
            Err(error) if SqlError::is_bad_data(&error) => Ok(true),
            result => result.map(|()| false),
        }
    }

    fn run_turn(&mut self, turn: &Turn) -> Result<Events> {
        let others = self.check_in(turn)?;
        let horizon = others.map_or(turn.stored_until, |others| others.min(turn.stored_until));
        let batches = self.new_batches(turn.batches, turn.now)?;
        let records: Vec<_> = batches.iter().flat_map(|batch| &batch.records).collect();
        let timings: Vec<_> = batches.iter().flat_map(|batch| &batch.timings).collect();
        let (mut changes, mut minutes, mut events) = (Changes::default(), Minutes::default(), Events::default());

        self.store(&records, &mut changes, horizon, &mut events)?;
        self.apply_timings(&timings, &records, turn.now)?;
        minutes.watch(self, &batches.iter().flat_map(|batch| &batch.watches).collect::<Vec<_>>())?;
        self.release_held_verdicts(&mut changes)?;
        let matched = self.apply_verdicts(&mut changes, turn.verdicts, turn.now)?;
        let is_known = |(matched, report): (bool, &VerdictReport)| matched || turn.busy.contains(&report.task);
        events.matched = matched.into_iter().zip(turn.verdicts).map(is_known).collect();
        if let Some(loss) = turn.loss {
            self.put_loss(loss)?;
        }

        if turn.phase != Phase::StoringOnly {
            let is_last_out = turn.phase == Phase::Leaving && others.is_none();
            let complete_until = if is_last_out { Timestamp::MAX } else { horizon };
            let limit = WORK_PER_TURN + records.len();
            events.decided.extend(self.join_retries(&mut changes, complete_until, limit)?);
            events.shares = minutes.share(self, &mut changes, complete_until, limit)?;
            events.idle = minutes.count_idle(self, complete_until)?;
            if turn.phase == Phase::CatchingUp {
                // Our time lets other replicas go on, and they must not settle a task that is busy here.
                changes.load(self, turn.busy.iter().map(|key| TaskKey::clone(key)))?;
            } else {
                // Up to our own time, not the horizon: a task that is busy here is put off before others reach it.
                let due = "SELECT id, tenant FROM tasks WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2";
                let due = self.sql.rows(due, &[turn.stored_until.into(), (limit as i64).into()], tasks::key)?;
                events.is_awaited = due.len() == limit;
                changes.load(self, due)?;
            }
        }
        minutes.save(self)?;

        let review = |task: &mut Task| {
            let busy_until = turn.busy.contains(&task.key).then(|| BUSY_RECHECK.after(turn.stored_until));
            task.review(turn.rules, horizon, busy_until);
            task.take_news()
        };
        let news: Vec<_> = changes.tasks().map(review).collect();
        events.tasks.reserve(news.len());
        events.tasks.extend(changes.save(self)?.zip(news).filter_map(|(task, news)| Some((task, news?))));

        let waiting = "SELECT 1 WHERE EXISTS (SELECT 1 FROM undecided) OR EXISTS (SELECT 1 FROM unshared)";
        events.is_awaited |= others.is_some() || self.sql.int(waiting, &[])?.is_some();
        events.stored = batches;
        Ok(events)
    }

    /// Gives the time up to which the other live replicas have stored everything, if there are any.
    fn check_in(&mut self, turn: &Turn) -> Result<Option<Timestamp>> {
        let seen_at = if turn.phase == Phase::Leaving { Timestamp::UNIX_EPOCH } else { turn.now };
        let row =
            [turn.replica.into(), turn.id.into(), seen_at.into(), turn.stored_until.into(), turn.oldest_attempt.into()];
        let update = "ON CONFLICT (id) DO UPDATE SET turn = excluded.turn, seen_at = excluded.seen_at, \
            stored_until = excluded.stored_until, oldest_attempt = excluded.oldest_attempt";
        self.sql.insert("replicas", update, &[row])?;
        self.stored_until_by_others(turn.replica, turn.alive_after)
    }

    /// The time up to which all live replicas but `replica` have stored everything, if there are any.
    pub fn others_stored_until(&mut self, replica: i64, now: Timestamp) -> Result<Option<Timestamp>> {
        self.stored_until_by_others(replica, super::earlier(now, super::REPLICA_TIMEOUT))
    }

    fn stored_until_by_others(&mut self, replica: i64, alive_after: Timestamp) -> Result<Option<Timestamp>> {
        let others = "SELECT MIN(stored_until) FROM replicas WHERE id <> ?1 AND seen_at > ?2";
        let parameters = [replica.into(), alive_after.into()];
        Ok(self.sql.row(others, &parameters, |row| row.optional_time(0))?.flatten())
    }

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

    fn store(&mut self, new: &[&Record], changes: &mut Changes, horizon: Timestamp, events: &mut Events) -> Result<()> {
        let named = new.iter().filter(|record| record.task_source != TaskSource::Own);
        let aliases = self.aliases(&named.map(|record| task::key_of(record)).collect::<Vec<_>>())?;
        let under_stored_names = new.iter().map(|&record| {
            let alias = (!aliases.is_empty()).then(|| aliases.get(&task::key_of(record))).flatten();
            match alias.map_or(storable_text(&record.task_id), |key| key.id.clone().into()) {
                Cow::Borrowed(_) => Cow::Borrowed(record),
                Cow::Owned(task_id) => Cow::Owned(Record { task_id, ..record.clone() }),
            }
        });
        let renamed: Vec<_> = under_stored_names.collect();
        let records: Vec<&Record> = renamed.iter().map(AsRef::as_ref).collect();

        self.insert_requests(&records)?;
        self.index_stored_responses(&records)?;
        self.await_shares(&records)?;
        let undecided = self.await_joins(&records, horizon)?;
        changes.load(self, records.iter().map(|record| task::key_of(record)))?;
        for record in &renamed {
            let is_undecided = undecided.contains(&record.id);
            changes.add(record).undecided |= is_undecided && record.task_source == TaskSource::Own;
            if let (Cow::Owned(record), false) = (record, is_undecided) {
                events.not_final.insert(record.id);
                events.decided.push(record.clone());
            }
        }
        events.not_final.extend(undecided);
        Ok(())
    }
}

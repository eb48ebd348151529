//! Joins a client's retries into calls.
//!
//! A request that may be a retry is stored as a call of its own and listed in `undecided`. It is decided once the
//! horizon has passed its arrival, for only then is the try before it sure to be stored.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Entry, Gaps, Ledger,
    changes::{Changes, Counters},
    sql::{Row, Value},
};
use crate::{
    record::{Digest, Elapsed, Record, RequestId, TaskKey, TaskSource},
    task::{
        self,
        retry::{self, Doubt},
    },
};

/// How long a request with a count waits for a likely try before it. A try that its client gave up on is recorded
/// only when the proxy has noticed.
const PATIENCE: Elapsed = Elapsed::from_millis(2000);

/// A task of its own that has drawn more requests than this before it is decided stays apart.
const MAX_REQUESTS_TO_MOVE: usize = 100;

const BY_COUNT: &str = "SELECT id, doubt, call_began_at FROM tries \
    WHERE fingerprint = ?1 AND try = ?2 AND doubt = ?5 AND ended_at >= ?3 AND arrived_at < ?4 \
    ORDER BY ended_at LIMIT 1";

const BY_FAILURE: &str = "SELECT id, doubt, call_began_at FROM tries \
    WHERE fingerprint = ?1 AND invites_retry = 1 AND ended_at >= ?2 AND arrived_at < ?3 AND answered_at <= ?3 \
    ORDER BY ended_at LIMIT 1";

struct Candidate {
    id: RequestId,
    is_doubtful: bool,
    call_began_at: Timestamp,
}

impl Candidate {
    fn read(row: Row) -> Result<Self> {
        Ok(Self { id: row.request_id(0)?, is_doubtful: row.int(1)? != Doubt::None as i64, call_began_at: row.time(2)? })
    }
}

fn fingerprint(record: &Record) -> Value<'_> {
    record.fingerprint.as_ref().map(|digest| digest.0.as_slice()).into()
}

impl Ledger {
    /// Notes which of the new records can be retried, and gives those that may be retries.
    pub(super) fn await_joins(&mut self, records: &[&Record], horizon: Timestamp) -> Result<HashSet<RequestId>> {
        let tries = records.iter().filter(|record| retry::can_be_retried(record)).map(|record| {
            [
                (&record.id).into(),
                fingerprint(record),
                i64::from(record.declared_retry.unwrap_or(0)).into(),
                (Doubt::of(record) as i64).into(),
                i64::from(retry::invites_retry(record)).into(),
                record.arrived_at.into(),
                record.arrived_at.into(),
                retry::answered_at(record).into(),
                record.ended_at().into(),
            ]
        });
        self.sql.insert("tries", "", &tries.collect::<Vec<_>>())?;

        let mut undecided: Vec<_> = records.iter().copied().filter(|record| retry::may_be_a_retry(record)).collect();
        let failed = self.failed_fingerprints(&undecided)?;
        undecided.retain(|record| record.arrived_at > horizon || may_have_candidate(record, &failed));
        let rows: Vec<_> = undecided.iter().map(|record| [(&record.id).into(), record.arrived_at.into()]).collect();
        self.sql.insert("undecided", "", &rows)?;
        Ok(undecided.iter().map(|record| record.id).collect())
    }

    /// Those fingerprints of `records` under which some stored request invites a retry.
    fn failed_fingerprints(&mut self, records: &[&Record]) -> Result<HashSet<Digest>> {
        let mut failed = HashSet::new();
        let followers = records.iter().filter(|record| retry::may_follow_failure(record));
        let wanted: HashSet<_> = followers.filter_map(|record| record.fingerprint).collect();
        if wanted.is_empty() || self.sql.int("SELECT 1 FROM tries WHERE invites_retry = 1 LIMIT 1", &[])?.is_none() {
            return Ok(failed);
        }
        let keys: Vec<_> = wanted.iter().map(|digest| digest.0.as_slice().into()).collect();
        let statement = "SELECT fingerprint, MAX(ended_at) FROM tries WHERE fingerprint = ?* AND invites_retry = 1 \
            GROUP BY fingerprint";
        let first_arrival = records.iter().map(|record| record.arrived_at).min();
        self.sql.query_keys(statement, &keys, |row| {
            if Some(retry::WINDOW.after(row.time(1)?)) >= first_arrival {
                failed.extend(row.blob(0)?.try_into().map(Digest));
            }
            Ok(())
        })?;
        Ok(failed)
    }

    /// Gives the requests that were decided, joined or not.
    pub(super) fn join_retries(
        &mut self,
        changes: &mut Changes,
        horizon: Timestamp,
        limit: usize,
    ) -> Result<Vec<Record>> {
        let due = "SELECT id FROM undecided WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2";
        let ids = self.sql.rows(due, &[horizon.into(), (limit as i64).into()], |row| row.request_id(0))?;
        let mut entries = self.entries(&ids, Gaps::With)?;
        entries.sort_by_key(|entry| (entry.record.arrived_at, entry.record.id));
        let failed = self.failed_fingerprints(&entries.iter().map(|entry| &entry.record).collect::<Vec<_>>())?;
        changes.load(self, entries.iter().map(|entry| task::key_of(&entry.record)))?;

        let (mut decided, mut waiting) = (Vec::new(), HashSet::new());
        for Entry { mut record, .. } in entries {
            let candidate = if may_have_candidate(&record, &failed) { self.candidate(&record)? } else { None };
            let may_find_better = retry::declared_count(&record).is_some()
                && candidate.as_ref().is_none_or(|candidate| candidate.is_doubtful)
                && PATIENCE.after(record.arrived_at) > horizon;
            if may_find_better || candidate.as_ref().is_some_and(|candidate| waiting.contains(&candidate.id)) {
                waiting.insert(record.id);
                continue;
            }
            if let Some(task) = changes.task(&task::key_of(&record)).filter(|_| record.task_source == TaskSource::Own) {
                task.undecided = false;
            }
            if let Some(candidate) = candidate {
                self.join(changes, &mut record, &candidate)?;
            }
            decided.push(record);
        }
        let done: Vec<_> = ids.iter().filter(|id| !waiting.contains(id)).map(Value::from).collect();
        self.sql.query_keys("DELETE FROM undecided WHERE id = ?*", &done, |_| Ok(()))?;
        Ok(decided)
    }

    /// The request that `record` is likeliest to be a retry of. Among equally likely ones it is the oldest.
    fn candidate(&mut self, record: &Record) -> Result<Option<Candidate>> {
        for doubt in [Doubt::None, Doubt::Discouraged] {
            if let Some(found) = self.candidate_by_count(record, doubt)? {
                return Ok(Some(found));
            }
        }
        if retry::may_follow_failure(record) {
            let since = super::earlier(record.arrived_at, retry::WINDOW);
            let parameters = [fingerprint(record), since.into(), record.arrived_at.into()];
            if let Some(found) = self.sql.row(BY_FAILURE, &parameters, Candidate::read)? {
                return Ok(Some(found));
            }
        }
        self.candidate_by_count(record, Doubt::Served)
    }

    /// The oldest request whose retry count is one less than that of `record`.
    fn candidate_by_count(&mut self, record: &Record, doubt: Doubt) -> Result<Option<Candidate>> {
        let Some(count) = retry::declared_count(record) else { return Ok(None) };
        let since = super::earlier(record.arrived_at, retry::WINDOW);
        let parameters = [
            fingerprint(record),
            i64::from(count - 1).into(),
            since.into(),
            record.arrived_at.into(),
            (doubt as i64).into(),
        ];
        self.sql.row(BY_COUNT, &parameters, Candidate::read)
    }

    fn join(&mut self, changes: &mut Changes, record: &mut Record, candidate: &Candidate) -> Result<()> {
        let mut read = |id| anyhow::Ok(self.entries(&[id], Gaps::Without)?.pop());
        let (Some(earlier), Some(before)) = (read(candidate.id)?, read(record.id)?) else { return Ok(()) };
        let (from, to) = (task::key_of(&before.record), task::key_of(&earlier.record));
        changes.load(self, [from.clone(), to.clone()])?;
        let can_move = |task: &mut task::Task| {
            record.task_source == TaskSource::Own && !task.settled && task.requests <= MAX_REQUESTS_TO_MOVE as u64
        };
        if from.tenant != to.tenant || (from != to && !changes.task(&from).is_some_and(can_move)) {
            return Ok(());
        }

        retry::join(record, &earlier.record, candidate.call_began_at);
        let after = Entry { record: record.clone(), ..before.clone() };
        let superseded = Entry { superseded: true, ..earlier.clone() };
        if from == to {
            changes.amend(self, &[(before, after)], Counters::Follow)?;
        } else {
            self.merge(changes, &from, after)?;
        }
        if let Some(task) = changes.task(&to) {
            task.note_retry(&earlier.record, record);
        }
        changes.amend(self, &[(earlier, superseded)], Counters::Follow)?;

        self.sql.execute("DELETE FROM tries WHERE id = ?1", &[(&candidate.id).into()])?;
        let number = i64::from(record.declared_retry.unwrap_or(record.client_retry));
        let update = "UPDATE tries SET try = ?1, call_began_at = ?2 WHERE id = ?3";
        self.sql.execute(update, &[number.into(), candidate.call_began_at.into(), (&record.id).into()]).map(drop)
    }

    /// Dissolves the task that was named after a retry. A client may have used that name already, for a verdict or for
    /// further requests, and those go with it.
    fn merge(&mut self, changes: &mut Changes, from: &TaskKey, retry: Entry) -> Result<()> {
        let Some(dissolved) = changes.task(from).map(|task| std::mem::replace(task, task::Task::new(from.clone())))
        else {
            return Ok(());
        };
        let mut moved = Vec::new();
        if dissolved.requests > 1 {
            moved = self.requests_of_task(from, Gaps::Without, MAX_REQUESTS_TO_MOVE)?;
            moved.retain(|entry| entry.record.id != retry.record.id);
            moved.iter_mut().for_each(|entry| entry.record.task_id.clone_from(&retry.record.task_id));
        }
        moved.push(retry);
        for Entry { record, superseded, .. } in &moved {
            let task = changes.add(record);
            task.exclude(record, false);
            task.include(record, *superseded);
            if let (Some(judgement), Some(at)) = (dissolved.judgement, dissolved.reported_at)
                && task.reported_at <= Some(at)
            {
                task.report(judgement.verdict, dissolved.reason.clone(), at);
            }
        }
        self.rewrite_requests(&moved)
    }
}

fn may_have_candidate(record: &Record, failed: &HashSet<Digest>) -> bool {
    retry::declared_count(record).is_some() || record.fingerprint.is_some_and(|digest| failed.contains(&digest))
}

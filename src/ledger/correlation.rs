//! Retry correlation: finds the earlier try that a client's request repeats, and joins the two into one call.
//!
//! A request that may be a retry is first stored as a call of its own, and is queued in the table `undecided`. It is
//! correlated once the watermark has passed its arrival, because only then is the previous try sure to be stored. The
//! table `tries` indexes the requests that a retry may repeat. `task::retry` has the rules.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Entry, Gaps, Ledger,
    sql::{Row, Value},
    task_cache::{CounterUpdate, TaskCache},
};
use crate::{
    record::{Digest, Elapsed, Record, RequestId, TaskKey, TaskSource},
    task::{
        self,
        retry::{self, RetryLikelihood},
    },
};

/// How long a request with a retry count waits for a likely candidate. A try that its client abandoned is recorded only
/// once the proxy has noticed the disconnect, which can be after the retry arrives.
const CANDIDATE_TIMEOUT: Elapsed = Elapsed::from_millis(2000);

/// A retry's own task is not merged if it has gained more requests than this before the retry is correlated.
const MAX_REQUESTS_TO_MOVE: usize = 100;

/// Finds the oldest try with a given retry count. The column `doubt` holds a `RetryLikelihood`.
const BY_COUNT: &str = "SELECT id, doubt, call_began_at FROM tries \
    WHERE fingerprint = ?1 AND try = ?2 AND doubt = ?5 AND ended_at >= ?3 AND arrived_at < ?4 \
    ORDER BY ended_at LIMIT 1";

/// Finds the oldest try whose failure invites a retry, and which was answered before the retry arrived.
const BY_FAILURE: &str = "SELECT id, doubt, call_began_at FROM tries \
    WHERE fingerprint = ?1 AND invites_retry = 1 AND ended_at >= ?2 AND arrived_at < ?3 AND answered_at <= ?3 \
    ORDER BY ended_at LIMIT 1";

/// An earlier try that a request may be a retry of.
struct Candidate {
    id: RequestId,
    is_unlikely: bool,
    call_began_at: Timestamp,
}

impl Candidate {
    fn read(row: Row) -> Result<Self> {
        Ok(Self {
            id: row.request_id(0)?,
            is_unlikely: row.int(1)? != RetryLikelihood::Likely as i64,
            call_began_at: row.time(2)?,
        })
    }
}

fn fingerprint(record: &Record) -> Value<'_> {
    record.fingerprint.as_ref().map(|digest| digest.0.as_slice()).into()
}

impl Ledger {
    /// Indexes the new records that a later request may retry.
    pub(super) fn index_tries(&mut self, records: &[&Record]) -> Result<()> {
        let tries = records.iter().filter(|record| retry::can_be_retried(record)).map(|record| {
            [
                (&record.id).into(),
                fingerprint(record),
                i64::from(record.declared_retry.unwrap_or(0)).into(),
                (RetryLikelihood::of(record) as i64).into(),
                i64::from(retry::invites_retry(record)).into(),
                record.arrived_at.into(),
                record.arrived_at.into(),
                retry::answered_at(record).into(),
                record.ended_at().into(),
            ]
        });
        self.sql.insert("tries", "", &tries.collect::<Vec<_>>())
    }

    /// Queues the new records that may be retries, and returns their ids.
    pub(super) fn queue_for_correlation(
        &mut self,
        records: &[&Record],
        watermark: Timestamp,
    ) -> Result<HashSet<RequestId>> {
        let mut pending: Vec<_> = records.iter().copied().filter(|record| retry::may_be_a_retry(record)).collect();
        let failed = self.failed_fingerprints(&pending)?;
        // Before the watermark every earlier try is stored, so a request with no candidate is final at once.
        pending.retain(|record| record.arrived_at > watermark || may_have_candidate(record, &failed));
        let rows: Vec<_> = pending.iter().map(|record| [(&record.id).into(), record.arrived_at.into()]).collect();
        self.sql.insert("undecided", "", &rows)?;
        Ok(pending.iter().map(|record| record.id).collect())
    }

    /// Returns those fingerprints of `records` for which a recent stored request invites a retry.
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

    /// Correlates the queued requests that arrived before `watermark`. Returns those that are now final, joined or not.
    pub(super) fn correlate_retries(
        &mut self,
        task_cache: &mut TaskCache,
        watermark: Timestamp,
        limit: usize,
    ) -> Result<Vec<Record>> {
        let due = "SELECT id FROM undecided WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2";
        let ids = self.sql.rows(due, &[watermark.into(), (limit as i64).into()], |row| row.request_id(0))?;
        let mut entries = self.entries(&ids, Gaps::With)?;
        entries.sort_by_key(|entry| (entry.record.arrived_at, entry.record.id));
        let failed = self.failed_fingerprints(&entries.iter().map(|entry| &entry.record).collect::<Vec<_>>())?;
        task_cache.load(self, entries.iter().map(|entry| task::key_of(&entry.record)))?;

        let mut finished = Vec::new();
        let mut waiting = HashSet::new();
        for Entry { mut record, .. } in entries {
            let candidate = if may_have_candidate(&record, &failed) { self.best_candidate(&record)? } else { None };
            let may_find_better = retry::declared_count(&record).is_some()
                && candidate.as_ref().is_none_or(|candidate| candidate.is_unlikely)
                && CANDIDATE_TIMEOUT.after(record.arrived_at) > watermark;
            let candidate_is_waiting = candidate.as_ref().is_some_and(|candidate| waiting.contains(&candidate.id));
            if may_find_better || candidate_is_waiting {
                waiting.insert(record.id);
                continue;
            }
            if record.task_source == TaskSource::Own
                && let Some(task) = task_cache.task(&task::key_of(&record))
            {
                task.correlation_pending = false;
            }
            if let Some(candidate) = candidate {
                self.join(task_cache, &mut record, &candidate)?;
            }
            finished.push(record);
        }
        let done: Vec<_> = ids.iter().filter(|id| !waiting.contains(id)).map(Value::from).collect();
        self.sql.query_keys("DELETE FROM undecided WHERE id = ?*", &done, |_| Ok(()))?;
        Ok(finished)
    }

    /// Returns the try that `record` most likely repeats. Among equally likely tries, the oldest wins.
    fn best_candidate(&mut self, record: &Record) -> Result<Option<Candidate>> {
        for likelihood in [RetryLikelihood::Likely, RetryLikelihood::Unlikely] {
            if let Some(found) = self.candidate_by_count(record, likelihood)? {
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
        self.candidate_by_count(record, RetryLikelihood::AlreadyServed)
    }

    /// Returns the oldest try of this likelihood whose retry count is one less than that of `record`.
    fn candidate_by_count(&mut self, record: &Record, likelihood: RetryLikelihood) -> Result<Option<Candidate>> {
        let Some(count) = retry::declared_count(record) else { return Ok(None) };
        let since = super::earlier(record.arrived_at, retry::WINDOW);
        let parameters = [
            fingerprint(record),
            i64::from(count - 1).into(),
            since.into(),
            record.arrived_at.into(),
            (likelihood as i64).into(),
        ];
        self.sql.row(BY_COUNT, &parameters, Candidate::read)
    }

    /// Makes `record` the next try of the candidate's call. It does nothing if `record` cannot move to that call's
    /// task.
    fn join(&mut self, task_cache: &mut TaskCache, record: &mut Record, candidate: &Candidate) -> Result<()> {
        let earlier = self.entries(&[candidate.id], Gaps::Without)?.pop();
        let before = self.entries(&[record.id], Gaps::Without)?.pop();
        let Some(earlier) = earlier else { return Ok(()) };
        let Some(before) = before else { return Ok(()) };
        let from = task::key_of(&before.record);
        let to = task::key_of(&earlier.record);
        task_cache.load(self, [from.clone(), to.clone()])?;
        let can_move = |task: &mut task::Task| {
            record.task_source == TaskSource::Own && !task.settled && task.requests <= MAX_REQUESTS_TO_MOVE as u64
        };
        if from.tenant != to.tenant || (from != to && !task_cache.task(&from).is_some_and(can_move)) {
            return Ok(());
        }

        retry::join(record, &earlier.record, candidate.call_began_at);
        let after = Entry { record: record.clone(), ..before.clone() };
        let superseded = Entry { superseded: true, ..earlier.clone() };
        if from == to {
            task_cache.amend(self, &[(before, after)], CounterUpdate::Emit)?;
        } else {
            self.merge_task(task_cache, &from, after)?;
        }
        if let Some(task) = task_cache.task(&to) {
            task.note_retry(&earlier.record, record);
        }
        task_cache.amend(self, &[(earlier, superseded)], CounterUpdate::Emit)?;

        // A try has only one retry, so the retry takes its place as the candidate for the next one.
        self.sql.execute("DELETE FROM tries WHERE id = ?1", &[(&candidate.id).into()])?;
        let number = i64::from(record.declared_retry.unwrap_or(record.client_retry));
        let update = "UPDATE tries SET try = ?1, call_began_at = ?2 WHERE id = ?3";
        self.sql.execute(update, &[number.into(), candidate.call_began_at.into(), (&record.id).into()])?;
        Ok(())
    }

    /// Dissolves the task that was named after a retry. A client may have used that id already, for a verdict or for
    /// further requests, and those move with the retry.
    fn merge_task(&mut self, task_cache: &mut TaskCache, from: &TaskKey, retry: Entry) -> Result<()> {
        let Some(old_task) = task_cache.task(from) else { return Ok(()) };
        // The cache deletes a task that has no requests.
        let dissolved = std::mem::replace(old_task, task::Task::new(from.clone()));
        let mut moved = Vec::new();
        if dissolved.requests > 1 {
            moved = self.requests_of_task(from, Gaps::Without, MAX_REQUESTS_TO_MOVE)?;
            moved.retain(|entry| entry.record.id != retry.record.id);
            for entry in &mut moved {
                entry.record.task_id.clone_from(&retry.record.task_id);
            }
        }
        moved.push(retry);
        for Entry { record, superseded, .. } in &moved {
            let task = task_cache.add(record);
            // `add` counts the request as not superseded, which a moved request may be.
            task.exclude(record, false);
            task.include(record, *superseded);
            if let Some(judgement) = dissolved.judgement
                && let Some(at) = dissolved.reported_at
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

//! Retry correlation: finds the earlier try that a client's request repeats, and joins the two into one call.
//!
//! A request that may be a retry is first stored as a call of its own, and is queued in the table `undecided`. It is
//! correlated once the watermark has passed its arrival, because only then is the previous try sure to be stored.
//!
//! A batch is correlated in a fixed number of statements. `tries` reads the possible earlier tries, `matcher` chooses
//! among them in memory, and `join` changes the requests and their tasks. `task::retry` has the rules.

mod join;
mod matcher;
mod tries;

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;

use self::{
    join::Joiner,
    matcher::{Matcher, Outcome},
};
use super::{Gaps, Ledger, task_cache::TaskCache};
use crate::{
    record::{Digest, Record, RequestId, TaskSource},
    task::{self, retry},
};

impl Ledger {
    /// Queues the new records that may be retries, and returns their ids.
    pub(super) fn queue_for_correlation(
        &mut self,
        records: &[&Record],
        watermark: Timestamp,
    ) -> Result<HashSet<RequestId>> {
        let mut pending: Vec<_> = records.iter().copied().filter(|record| retry::may_be_a_retry(record)).collect();
        let before_watermark: Vec<_> =
            pending.iter().copied().filter(|record| record.arrived_at <= watermark).collect();
        let failed = self.failed_fingerprints(&before_watermark)?;
        // Before the watermark every earlier try is stored, so a request with no candidate is final at once.
        pending.retain(|record| record.arrived_at > watermark || may_have_candidate(record, &failed));
        let rows: Vec<_> = pending.iter().map(|record| [(&record.id).into(), record.arrived_at.into()]).collect();
        self.sql.insert("undecided", "", &rows)?;
        Ok(pending.iter().map(|record| record.id).collect())
    }

    /// Correlates the queued requests that arrived before `watermark`. Returns those that are now final, joined or not.
    /// The transaction must hold `Lock::Amendments`.
    pub(super) fn correlate_retries(
        &mut self,
        task_cache: &mut TaskCache,
        watermark: Timestamp,
        limit: usize,
    ) -> Result<Vec<Record>> {
        let due = "SELECT id FROM undecided WHERE due_at <= ?1 ORDER BY due_at, id LIMIT ?2";
        let ids = self.sql.rows(due, &[watermark.into(), (limit as i64).into()], |row| row.request_id(0))?;
        let mut entries = self.entries(&ids, Gaps::With)?;
        entries.sort_by_key(|entry| (entry.record.arrived_at, entry.record.id));

        let mut records: Vec<_> = entries.iter().map(|entry| &entry.record).collect();
        let failed = self.failed_fingerprints(&records)?;
        records.retain(|record| may_have_candidate(record, &failed));
        let tries = self.tries_for(&records)?;
        let mut matcher = Matcher::new(&tries);
        let mut pairs = Vec::new();
        let mut waiting = HashSet::new();
        for record in records {
            match matcher.find_earlier_try(record, watermark) {
                Outcome::Repeats(earlier) => pairs.push((earlier, record.id)),
                Outcome::Undecided => _ = waiting.insert(record.id),
                Outcome::NoRetry => {}
            }
        }
        entries.retain(|entry| !waiting.contains(&entry.record.id));
        let done: Vec<_> = ids.iter().filter(|id| !waiting.contains(id)).map(|id| [id.into()]).collect();
        self.sql.delete("undecided", ["id"], &done)?;

        let finished: Vec<_> = entries.iter().map(|entry| entry.record.id).collect();
        let own = entries.iter().filter(|entry| entry.record.task_source == TaskSource::Own);
        let own_tasks: Vec<_> = own.map(|entry| task::key_of(&entry.record)).collect();
        let mut joiner = Joiner::load(self, task_cache, entries, tries, &pairs, &own_tasks)?;
        for key in &own_tasks {
            if let Some(task) = task_cache.task(key) {
                task.correlation_pending = false;
            }
        }
        for (earlier, retry) in pairs {
            joiner.join(task_cache, earlier, retry);
        }
        joiner.save(self, &finished)
    }
}

fn may_have_candidate(record: &Record, failed: &HashSet<Digest>) -> bool {
    retry::declared_count(record).is_some() || record.fingerprint.is_some_and(|digest| failed.contains(&digest))
}

//! Correlation: relates a request to the client's earlier ones. It may be a retry of one, which joins the two into one
//! call. It may hand back the result of an earlier answer's tool call, which joins the two into one task. And it may
//! have missed the cache that its predecessor filled.
//!
//! A request that needs any of this is first stored as it is, and is queued in the table `undecided`. It is correlated
//! once the watermark has passed its arrival, because only then is the previous request sure to be stored.
//!
//! A batch is correlated in a fixed number of statements. `tries`, `open_calls` and `cached_prompts` each read the
//! possible earlier requests, and the choice among them is made in memory. `join` then changes the requests and their
//! tasks. The rules are in `task::retry`, `task::conversation` and `task::cache`.

mod cached_prompts;
mod join;
mod matcher;
mod open_calls;
mod tries;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;

use self::{
    cached_prompts::CachedPrompts,
    join::{Joiner, Pair, Relation},
    matcher::{Matcher, Outcome},
    open_calls::{Found, OpenCalls},
    tries::Tries,
};
use super::{Gaps, Ledger, codec, task_cache::TaskCache};
use crate::{
    record::{Digest, Elapsed, Outline, Record, RequestId, TaskSource},
    task::{self, retry},
};

/// How long a request waits for the earlier one that it says it follows. That one is recorded only once its connection
/// has closed, or the proxy has noticed that its client left, which can be after the next request arrives.
const CANDIDATE_TIMEOUT: Elapsed = Elapsed::from_millis(2000);

type Outlines = HashMap<RequestId, Outline>;

/// Returns the request's outline if it has to be related to earlier ones.
fn outline_to_correlate(record: &Record) -> Option<&Outline> {
    record.outline.as_deref().filter(|outline| outline.prompt.is_some() || !outline.handed_back.keys.is_empty())
}

impl Ledger {
    /// Queues the new records that need correlation, and returns their ids.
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
        pending.retain(|record| outline_to_correlate(record).is_none());
        pending.extend(records.iter().filter(|record| outline_to_correlate(record).is_some()));
        let rows = pending.iter().map(|record| {
            [(&record.id).into(), record.arrived_at.into(), outline_to_correlate(record).map(codec::encode).into()]
        });
        self.sql.insert("undecided", "", &rows.collect::<Vec<_>>())?;
        let pending: HashSet<_> = pending.iter().map(|record| record.id).collect();
        for record in records.iter().filter(|record| !pending.contains(&record.id)) {
            if let Some(outline) = &record.outline {
                self.spend_log.note_step(record, outline);
            }
        }
        Ok(pending)
    }

    /// Correlates the queued requests that arrived before `watermark`. Returns those that are now final, joined or not.
    /// The transaction must hold `Lock::Amendments`.
    pub(super) fn correlate(
        &mut self,
        task_cache: &mut TaskCache,
        watermark: Timestamp,
        idle_timeout: Elapsed,
        limit: usize,
    ) -> Result<Vec<Record>> {
        let (ids, mut outlines) = self.due_for_correlation(watermark, limit)?;
        let mut entries = self.entries(&ids, Gaps::With)?;
        entries.sort_by_key(|entry| (entry.record.arrived_at, entry.record.id));

        let records: Vec<_> = entries.iter().map(|entry| &entry.record).collect();
        let Matches { pairs, waiting, tries, continued } =
            self.find_earlier_requests(&records, &outlines, watermark, idle_timeout)?;
        entries.retain(|entry| !waiting.contains(&entry.record.id));
        let done: Vec<_> = ids.iter().filter(|id| !waiting.contains(id)).map(|id| [id.into()]).collect();
        self.sql.delete("undecided", ["id"], &done)?;

        let finished: Vec<_> = entries.iter().map(|entry| entry.record.id).collect();
        let prompts: Vec<_> =
            finished.iter().filter_map(|&id| Some((id, outlines.get_mut(&id)?.prompt.take()?))).collect();
        let compared: HashSet<_> = prompts.iter().map(|&(id, _)| id).collect();
        let records = entries.iter().map(|entry| &entry.record);
        let (own, named): (Vec<_>, Vec<_>) = records.partition(|record| record.task_source == TaskSource::Own);
        let own_tasks: Vec<_> = own.into_iter().map(task::key_of).collect();
        let may_miss = named.into_iter().filter(|record| compared.contains(&record.id)).map(task::key_of);
        let tasks = may_miss.chain(own_tasks.iter().cloned()).collect();

        let mut joiner = Joiner::load(self, task_cache, entries, tries, &pairs, tasks)?;
        for key in &own_tasks {
            if let Some(task) = task_cache.task(key) {
                task.correlation_pending = false;
            }
        }
        for pair in pairs {
            joiner.join(task_cache, pair);
        }
        for id in &finished {
            if let Some((record, outline)) = joiner.record(id).zip(outlines.get(id)) {
                self.spend_log.note_step(record, outline);
            }
        }
        for (key, earlier) in continued {
            if let Some(earlier) = joiner.record(&earlier) {
                self.spend_log.note_link(key, earlier);
            }
        }

        let mut cached = CachedPrompts::load(self, compared.iter().filter_map(|id| joiner.record(id)), idle_timeout)?;
        for (id, shape) in prompts {
            if let Some(miss) = joiner.record(&id).and_then(|record| cached.compare(record, shape)) {
                joiner.set_cache_miss(task_cache, id, miss);
            }
        }
        cached.save(self)?;
        joiner.save(self, &finished)
    }

    fn due_for_correlation(&mut self, watermark: Timestamp, limit: usize) -> Result<(Vec<RequestId>, Outlines)> {
        let due = "SELECT id, outline FROM undecided WHERE due_at <= ?1 ORDER BY due_at, id LIMIT ?2";
        let mut outlines = Outlines::new();
        let ids = self.sql.rows(due, &[watermark.into(), (limit as i64).into()], |row| {
            let id = row.request_id(0)?;
            let outline = row.blob(1)?;
            // A damaged outline leaves its request unlinked. An error would hold up the whole queue.
            if !outline.is_empty()
                && let Ok(outline) = codec::decode(outline)
            {
                outlines.insert(id, outline);
            }
            Ok(id)
        })?;
        Ok((ids, outlines))
    }

    /// `records` must be in order of arrival.
    fn find_earlier_requests(
        &mut self,
        records: &[&Record],
        outlines: &Outlines,
        watermark: Timestamp,
        idle_timeout: Elapsed,
    ) -> Result<Matches> {
        let failed = self.failed_fingerprints(records)?;
        let may_repeat = |record: &Record| retry::may_be_a_retry(record) && may_have_candidate(record, &failed);
        let tries = self.tries_for(&Vec::from_iter(records.iter().copied().filter(|record| may_repeat(record))))?;
        let mut matcher = Matcher::new(&tries);
        let handed_back = |record: &Record| {
            outlines.get(&record.id).map(|outline| &outline.handed_back).filter(|calls| !calls.keys.is_empty())
        };
        let steps = records.iter().filter_map(|record| Some((record.arrived_at, handed_back(record)?)));
        let mut open_calls = OpenCalls::load(self, steps, idle_timeout)?;

        let mut pairs = Vec::new();
        let mut waiting = HashSet::new();
        for &record in records {
            let as_retry =
                if may_repeat(record) { matcher.find_earlier_try(record, watermark) } else { Outcome::NoRetry };
            if matches!(as_retry, Outcome::Undecided) {
                waiting.insert(record.id);
                continue;
            }
            // A retry joins its call's task, but it still closes the tool call that its failed tries left open.
            let as_step = handed_back(record).map(|calls| open_calls.find(record, calls));
            let (relation, earlier) = match (as_retry, as_step) {
                (Outcome::Repeats(earlier), _) => (Relation::Retry, earlier),
                (_, Some(Found::Continues(earlier))) => (Relation::NextStep, earlier),
                (_, Some(Found::Nothing)) if CANDIDATE_TIMEOUT.after(record.arrived_at) > watermark => {
                    waiting.insert(record.id);
                    continue;
                }
                _ => continue,
            };
            // The earlier request's own task is not final while it waits.
            if waiting.contains(&earlier) {
                waiting.insert(record.id);
            } else {
                pairs.push(Pair { relation, earlier, later: record.id });
            }
        }
        let continued = open_calls.save(self, |id| waiting.contains(id))?;
        Ok(Matches { pairs, waiting, tries, continued })
    }
}

struct Matches {
    /// These are in the order in which the later requests arrived.
    pairs: Vec<Pair>,
    /// The requests that must be tried again in a later batch.
    waiting: HashSet<RequestId>,
    tries: Tries,
    /// The tool calls that got their results, each with the request whose answer made it.
    continued: Vec<(Digest, RequestId)>,
}

fn may_have_candidate(record: &Record, failed: &HashSet<Digest>) -> bool {
    retry::declared_count(record).is_some() || record.fingerprint.is_some_and(|digest| failed.contains(&digest))
}

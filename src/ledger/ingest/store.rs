//! The step that stores a server's new records and verdicts.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::Result;
use jiff::Timestamp;

use super::{Ingest, IngestEvents, Phase};
use crate::{
    ledger::{
        Ledger,
        sql::{SqlError, storable_text},
        task_cache::TaskCache,
        verdicts::judged_key,
    },
    record::{Record, TaskKey, TaskSource},
    task,
};

impl Ingest<'_> {
    pub(super) fn store(&mut self) -> Result<()> {
        let input = self.input;
        let batches = self.ledger.new_batches(input.batches, input.now)?;
        let records: Vec<_> = batches.iter().flat_map(|batch| &batch.records).collect();
        let timings: Vec<_> = batches.iter().flat_map(|batch| &batch.timings).collect();
        let readings = batches.iter().flat_map(|batch| &batch.hourly_readings).cloned().collect();

        let judged: Vec<_> = input.verdicts.iter().map(judged_key).collect();
        let busy = self.busy_tasks_to_postpone()?;
        let Self { ledger, task_cache, events, .. } = self;
        let aliases = ledger.load_tasks_of(task_cache, &records, &judged, busy)?;
        ledger.store_records(&records, &aliases, task_cache, self.watermark, events)?;
        ledger.index_open_calls(&records, input.rules.idle_timeout.into())?;
        ledger.store_timings(&timings, &records, input.now)?;
        ledger.queue_readings(&readings, input.now)?;

        ledger.release_held_verdicts(task_cache)?;
        let judged = judged.into_iter().map(|key| aliases.get(&key).cloned().unwrap_or(key));
        let is_stored = ledger.apply_verdicts(task_cache, input.verdicts.iter().zip(judged), input.now)?;
        for (report, is_stored) in input.verdicts.iter().zip(is_stored) {
            events.matched.push(is_stored || input.busy.contains(&report.task));
        }
        if let Some(drops) = input.drops {
            ledger.put_drops(drops)?;
        }
        events.stored = batches;
        Ok(())
    }

    /// Returns the tasks that are busy here, and that another replica could find due once it sees our progress. They
    /// must be postponed in the transaction that publishes that progress.
    fn busy_tasks_to_postpone(&mut self) -> Result<Vec<TaskKey>> {
        let busy = self.input.busy;
        if busy.is_empty() || self.input.phase == Phase::StoringOnly {
            return Ok(Vec::new());
        }
        if self.input.phase == Phase::CatchingUp {
            return Ok(busy.iter().map(|key| TaskKey::clone(key)).collect());
        }
        let limit = self.limit();
        let mut due = self.ledger.due_task_keys(self.input.stored_until, limit)?;
        due.retain(|key| busy.contains(key));
        Ok(due)
    }
}

impl Ledger {
    /// True if this record would make any transaction that holds it fail.
    pub fn rejects(&mut self, record: &Record) -> Result<bool> {
        let result = self.dry_run(|ledger| {
            let mut task_cache = TaskCache::default();
            let aliases = ledger.load_tasks_of(&mut task_cache, &[record], &[], Vec::new())?;
            ledger.store_records(&[record], &aliases, &mut task_cache, Timestamp::MAX, &mut IngestEvents::default())?;
            task_cache.save(ledger)
        });
        match result {
            Ok(()) => Ok(false),
            Err(error) if SqlError::is_bad_data(&error) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Loads all the tasks that the transaction may have to wait for. Returns the keys among them that are aliases,
    /// each with its task's own key.
    fn load_tasks_of(
        &mut self,
        task_cache: &mut TaskCache,
        records: &[&Record],
        judged: &[TaskKey],
        mut others: Vec<TaskKey>,
    ) -> Result<BTreeMap<TaskKey, TaskKey>> {
        let mut named = judged.to_vec();
        for record in records {
            let key = TaskKey { tenant: record.tenant.clone(), id: storable_text(&record.task_id).into_owned() };
            if record.task_source == TaskSource::Own {
                others.push(key);
            } else {
                named.push(key);
            }
        }
        task_cache.load_resolving_aliases(self, &named, others)
    }

    /// Inserts new records, and adds each to its task.
    fn store_records(
        &mut self,
        new: &[&Record],
        aliases: &BTreeMap<TaskKey, TaskKey>,
        task_cache: &mut TaskCache,
        watermark: Timestamp,
        events: &mut IngestEvents,
    ) -> Result<()> {
        let canonical: Vec<_> = new.iter().map(|record| with_canonical_task_id(record, aliases)).collect();
        let records: Vec<&Record> = canonical.iter().map(AsRef::as_ref).collect();

        self.insert_requests(&records)?;
        self.index_stored_responses(&records)?;
        self.queue_for_shares(&records)?;
        self.index_tries(&records)?;
        let pending = self.queue_for_correlation(&records, watermark)?;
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

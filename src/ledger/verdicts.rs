//! Applies reported verdicts to their tasks. A verdict for an unknown task is held until the task appears.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    Ledger,
    sql::storable_text,
    task_cache::TaskCache,
    tasks::{self, distinct_ids, key_columns},
};
use crate::record::{CodedEnum, TaskKey, Verdict, VerdictReport};

const TASKS_PER_READ: usize = 2000;

/// Returns the key under which the task of a verdict is stored, unless that key is an alias.
pub(super) fn judged_key(VerdictReport { task, .. }: &VerdictReport) -> TaskKey {
    TaskKey { tenant: task.tenant.clone(), id: storable_text(&task.id).into_owned() }
}

impl Ledger {
    /// Stores verdicts from the command line in one transaction, so pass a long list in parts. Returns, for each,
    /// whether its task is known. Reports show the verdicts at once, and the next server that reviews the tasks updates
    /// its metrics.
    pub fn report_verdicts(&mut self, reports: &[VerdictReport], now: Timestamp) -> Result<Vec<bool>> {
        self.write_durably(|ledger| {
            let mut task_cache = TaskCache::default();
            let keys = ledger.load_judged_tasks(&mut task_cache, reports)?;
            let matched = ledger.apply_verdicts(&mut task_cache, reports.iter().zip(keys), now)?;
            for task in task_cache.tasks().filter(|task| !task.correlation_pending) {
                // The past due time makes a server review the task.
                task.settled = true;
                task.due_at = Some(Timestamp::UNIX_EPOCH);
            }
            task_cache.save(ledger)?;
            Ok(matched)
        })
    }

    /// Returns the indexes of `reports`, ordered by the end of their tasks. It takes no write lock.
    ///
    /// In this order, each part of a long list changes few summary blocks, so a server can repack them quickly. The
    /// verdicts for one task keep their order, because unknown tasks come first and a task's end never moves back.
    pub fn order_for_verdicts(&mut self, reports: &[VerdictReport]) -> Result<Vec<usize>> {
        let mut ends = Vec::with_capacity(reports.len());
        for reports in reports.chunks(TASKS_PER_READ) {
            self.snapshot(|ledger| {
                let mut task_cache = TaskCache::default();
                for key in ledger.load_judged_tasks(&mut task_cache, reports)? {
                    ends.push(task_cache.task(&key).map(|task| task.ended_at));
                }
                Ok(())
            })?;
        }
        let mut order = Vec::from_iter(0..reports.len());
        order.sort_by_key(|&index| ends[index]);
        Ok(order)
    }

    /// Loads the tasks that `reports` name. Returns the key under which each is stored, or would be.
    fn load_judged_tasks(&mut self, task_cache: &mut TaskCache, reports: &[VerdictReport]) -> Result<Vec<TaskKey>> {
        let keys: Vec<_> = reports.iter().map(judged_key).collect();
        let aliases = task_cache.load_resolving_aliases(self, &keys, [])?;
        Ok(keys.into_iter().map(|key| aliases.get(&key).cloned().unwrap_or(key)).collect())
    }

    /// Takes each verdict with the own key of its task, which must have been loaded. Returns, for each, whether its task
    /// is stored. The other verdicts are held.
    pub(super) fn apply_verdicts<'a>(
        &mut self,
        task_cache: &mut TaskCache,
        reports: impl Iterator<Item = (&'a VerdictReport, TaskKey)>,
        now: Timestamp,
    ) -> Result<Vec<bool>> {
        let mut matched = Vec::new();
        let mut held = BTreeMap::new();
        for (report, key) in reports {
            let task = task_cache.task(&key);
            matched.push(task.is_some());
            match task {
                Some(task) => task.report(report.verdict, report.reason.clone(), report.extra_cost, now),
                None => {
                    let earlier_cost = held.get(&key).and_then(|&(_, extra_cost)| extra_cost);
                    held.insert(key, (report, report.extra_cost.or(earlier_cost)));
                }
            }
        }
        let rows = held.iter().map(|(key, &(report, extra_cost))| {
            let [id, tenant] = key_columns(key);
            let verdict = i64::from(report.verdict.code());
            [id, tenant, verdict.into(), report.reason.as_deref().into(), now.into(), extra_cost.into()]
        });
        let update = "ON CONFLICT (id, tenant) DO UPDATE SET verdict = excluded.verdict, reason = excluded.reason, \
            reported_at = excluded.reported_at, extra_cost = COALESCE(excluded.extra_cost, held_verdicts.extra_cost)";
        self.sql.insert("held_verdicts", update, &rows.collect::<Vec<_>>())?;
        Ok(matched)
    }

    /// Applies held verdicts to the loaded tasks that they were waiting for.
    pub(super) fn release_held_verdicts(&mut self, task_cache: &mut TaskCache) -> Result<()> {
        let has_tasks = task_cache.tasks().next().is_some();
        if !has_tasks || self.sql.int("SELECT 1 FROM held_verdicts LIMIT 1", &[])?.is_none() {
            return Ok(());
        }
        let keys: Vec<_> = task_cache.tasks().map(|task| task.key.clone()).collect();
        let mut released = Vec::new();
        let statement = "SELECT id, tenant, verdict, reason, reported_at, extra_cost FROM held_verdicts WHERE id = ?*";
        self.sql.query_keys(statement, &distinct_ids(&keys), |row| {
            if let Some(task) = task_cache.task(&tasks::key(row)?) {
                let verdict = u8::try_from(row.int(2)?).ok().and_then(Verdict::from_code);
                let verdict = verdict.context("the ledger is corrupt: a held verdict is not known")?;
                let extra_cost = row.optional_text(5)?.map(str::parse).transpose().ok();
                let extra_cost = extra_cost.context("the ledger is corrupt: a held extra cost is not an amount")?;
                task.report(verdict, row.optional_text(3)?.map(str::to_owned), extra_cost, row.time(4)?);
                released.push(task.key.clone());
            }
            Ok(())
        })?;
        self.sql.delete("held_verdicts", ["id", "tenant"], &released.iter().map(key_columns).collect::<Vec<_>>())
    }
}

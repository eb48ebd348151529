//! What a rollup must leave for a report to work out.
//!
//! A *crossing* task starts before the rollup's period or ends after it. Its verdict decides whether its requests were
//! waste, and its group bears their idle cost, but the two are stored in different periods. So the rollup in which it
//! ends keeps the task itself, and each rollup with some of its requests keeps what they cost.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use serde::{Deserialize, Serialize};

use crate::{
    ledger::summary::{Names, TaskList, TaskSummary},
    record::Usd,
    report::{
        dimension::text_of,
        idle::hourly_costs,
        row::Row,
        spend::Spend,
        task_outcomes::{TagMap, TaskOutcome},
    },
};

pub struct Unresolved {
    period: Range<i64>,
    /// The crossing tasks that end in the period.
    pub(super) tasks: TaskList,
    /// The spend of crossing tasks, by task tag and group.
    pub(super) spend: BTreeMap<(u64, usize), CrossingSpend>,
    mixed_by_tag: TagMap<MixedPattern>,
    /// The number of further mixed tasks with each pattern, from the rollups that were merged into this one.
    pub(super) mixed: BTreeMap<MixedPattern, u64>,
}

/// What one crossing task's rows in one group cost.
#[derive(Default, Serialize, Deserialize)]
pub struct CrossingSpend {
    /// This is waste if the task fails.
    pub at_stake: Usd,
    /// The cost on each hourly backend.
    pub hourly: BTreeMap<String, Usd>,
}

/// Describes a mixed task well enough to tell whether a report with fewer dimensions, or a filter, would count it.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MixedPattern {
    pub task_group: usize,
    pub is_failed: bool,
    pub row_groups: BTreeSet<usize>,
}

impl Unresolved {
    pub fn new(period: Range<i64>) -> Self {
        Self {
            period,
            tasks: TaskList::default(),
            spend: BTreeMap::new(),
            mixed_by_tag: TagMap::default(),
            mixed: BTreeMap::new(),
        }
    }

    /// Returns true for a crossing task.
    pub fn keep_if_crossing(&mut self, names: &Names, task: &TaskSummary) -> bool {
        if task.ended_at >= self.period.end {
            return true;
        }
        let started_earlier = task.started_at() < self.period.start;
        if started_earlier {
            self.tasks.push(names, task);
        }
        started_earlier
    }

    /// Adds a row of a crossing task.
    pub fn add_row(&mut self, names: &Names, row: &Row<'_>, group: usize) {
        let spend = self.spend.entry((row.request.task_tag, group)).or_default();
        spend.at_stake += Spend::at_stake(row);
        for (backend, cost) in hourly_costs(row) {
            *spend.hourly.entry(text_of(names.value(backend)).to_owned()).or_default() += cost;
        }
    }

    pub(super) fn add_spend(&mut self, task_tag: u64, group: usize, added: CrossingSpend) {
        let spend = self.spend.entry((task_tag, group)).or_default();
        spend.at_stake += added.at_stake;
        for (backend, cost) in added.hourly {
            *spend.hourly.entry(backend).or_default() += cost;
        }
    }

    /// Notes that `group` has a row of a mixed task that lies within the period.
    pub fn add_mixed_row(&mut self, task_tag: u64, group: usize, outcome: TaskOutcome) {
        let pattern = self.mixed_by_tag.entry(task_tag).or_default();
        // A rollup has no filter, so every task has a group.
        pattern.task_group = outcome.task_group(Some(group)).unwrap_or(group);
        pattern.is_failed = outcome.is_failed;
        pattern.row_groups.insert(group);
    }

    /// Moves every mixed task into the counts of `mixed`.
    pub(super) fn count_mixed_tasks(&mut self) {
        for (_, pattern) in self.mixed_by_tag.drain() {
            *self.mixed.entry(pattern).or_default() += 1;
        }
    }
}

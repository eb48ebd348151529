//! The outcome of each request's task. It decides whether the request's spend was waste, and which group is charged for
//! its idle cost.

use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hasher},
};

use crate::{ledger::summary::TaskSummary, task};

/// A map whose keys are task tags.
pub(super) type TagMap<T> = HashMap<u64, T, BuildHasherDefault<TagHasher>>;

/// The group whose cost per success includes the idle cost that is allocated to a task's attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum IdleCostOwner {
    /// Each attempt's own group. This applies when the task is in the same group as all its attempts, or ends after the
    /// window.
    #[default]
    AttemptGroup,
    /// The task's group, or `None` if the filter excludes the task.
    TaskGroup(Option<u32>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct TaskOutcome {
    pub is_failed: bool,
    pub is_open: bool,
    pub is_reported: bool,
    /// True if the task has settled, and its requests differ in a dimension that the query groups or filters by.
    pub is_mixed: bool,
    pub idle_cost_owner: IdleCostOwner,
    /// True if a rollup is being built, and the task reaches outside its period. The other fields are then unset.
    pub is_deferred: bool,
}

impl TaskOutcome {
    /// Returns the group of the task, given that of one of its attempts.
    #[inline]
    pub fn task_group(&self, attempt_group: Option<usize>) -> Option<usize> {
        match self.idle_cost_owner {
            IdleCostOwner::AttemptGroup => attempt_group,
            IdleCostOwner::TaskGroup(group) => group.map(|group| group as usize),
        }
    }
}

/// The outcomes of a window's tasks, by task tag. `add` every task before the first `get`.
///
/// To save memory, it does not store the most common outcome, an inferred success, which is the default.
pub(super) struct TaskOutcomes {
    /// Without idle cost only `is_failed` and `is_mixed` matter, so even more tasks have the default outcome.
    has_idle_cost: bool,
    by_tag: TagMap<TaskOutcome>,
}

impl TaskOutcomes {
    pub fn new(has_idle_cost: bool) -> Self {
        Self { has_idle_cost, by_tag: HashMap::default() }
    }

    #[inline]
    pub fn add(&mut self, task: &TaskSummary, is_mixed: bool, idle_cost_owner: IdleCostOwner) {
        let outcome = TaskOutcome {
            is_failed: task.verdict.is_some_and(task::is_failed),
            is_open: self.has_idle_cost && task.verdict.is_none(),
            is_reported: self.has_idle_cost && task.is_reported,
            is_mixed: is_mixed && task.verdict.is_some(),
            idle_cost_owner: if self.has_idle_cost { idle_cost_owner } else { IdleCostOwner::default() },
            is_deferred: false,
        };
        if outcome != TaskOutcome::default() {
            self.by_tag.insert(task.tag, outcome);
        }
    }

    pub fn defer(&mut self, task: &TaskSummary) {
        self.by_tag.insert(task.tag, TaskOutcome { is_deferred: true, ..TaskOutcome::default() });
    }

    #[inline]
    pub fn get(&self, task_tag: u64) -> TaskOutcome {
        self.by_tag.get(&task_tag).copied().unwrap_or_default()
    }
}

/// Passes a tag through unchanged, because a tag is already a hash.
#[derive(Default)]
pub(super) struct TagHasher(u64);

impl Hasher for TagHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().map_or(0, |&tag| u64::from_ne_bytes(tag));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

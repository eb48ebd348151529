//! What became of each request's task: that decides whether its spend was waste, and whose idle cost it bears.

use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hasher},
};

use crate::{ledger::summary::TaskSummary, task};

pub(super) type ByTag<T> = HashMap<u64, T, BuildHasherDefault<TagHasher>>;

/// Whose cost per success takes in the idle cost that follows a task's attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Bearer {
    /// The task is in the same group as each attempt, or ends outside the window.
    #[default]
    AttemptsGroup,
    /// `None` for a task that is left out.
    TasksGroup(Option<u32>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fate {
    pub is_failed: bool,
    pub is_open: bool,
    pub is_reported: bool,
    /// It has settled, and its requests differ in a dimension that is asked about.
    pub is_mixed: bool,
    pub bearer: Bearer,
}

/// The commonest fate, an inferred success, is the default and is not held.
pub(super) struct Fates {
    /// Without idle cost, only failure and mixing matter.
    has_idle_cost: bool,
    by_tag: ByTag<Fate>,
}

impl Fates {
    pub fn new(has_idle_cost: bool) -> Self {
        Self { has_idle_cost, by_tag: HashMap::default() }
    }

    #[inline]
    pub fn add(&mut self, task: &TaskSummary, is_mixed: bool, bearer: Bearer) {
        let fate = Fate {
            is_failed: task.verdict.is_some_and(task::is_failed),
            is_open: self.has_idle_cost && task.verdict.is_none(),
            is_reported: self.has_idle_cost && task.is_reported,
            is_mixed: is_mixed && task.verdict.is_some(),
            bearer: if self.has_idle_cost { bearer } else { Bearer::default() },
        };
        if fate != Fate::default() {
            self.by_tag.insert(task.tag, fate);
        }
    }

    #[inline]
    pub fn of(&self, task_tag: u64) -> Fate {
        self.by_tag.get(&task_tag).copied().unwrap_or_default()
    }
}

/// Tags are hashes already.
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

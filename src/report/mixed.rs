//! Tasks whose requests differ in a dimension that is asked about, and so are not where their requests are.

use super::{Dimension, MIXED, Note, fates::ByTag, text, window::MICROS_A_DAY};
use crate::ledger::summary::{Column, Memo, Name, Names, TaskSummary, Value};

#[derive(Default)]
pub(super) struct Mixing {
    columns: Vec<Column>,
    labels: Vec<String>,
    has_time: bool,
    /// One of the columns is taken from a request's last attempt alone, and only where it is known.
    passes_over_attempts: bool,
    of_labels: Memo<bool>,
}

impl Mixing {
    pub fn on<'a>(dimensions: impl IntoIterator<Item = &'a Dimension>) -> Self {
        let mut mixing = Self::default();
        for dimension in dimensions {
            match dimension {
                Dimension::Column(column) => {
                    mixing.columns.push(*column);
                    mixing.passes_over_attempts |= column.among_attempts().is_some() && *column != Column::Backend;
                }
                Dimension::Label(name) => mixing.labels.push(name.clone()),
                Dimension::Day | Dimension::Month => mixing.has_time = true,
            }
        }
        mixing
    }

    #[inline]
    pub fn is_mixed(&mut self, names: &Names, task: &TaskSummary) -> bool {
        let has_mixed_label = || self.labels.iter().any(|name| names.label(task.labels, name) == Value::Mixed);
        self.columns.iter().any(|&column| task.name(column) == Name::MIXED)
            || (!self.labels.is_empty() && self.of_labels.get(names, task.labels, has_mixed_label))
    }

    /// Whether an attempt of a task that is not mixed may still be in another group than the task.
    #[inline]
    pub fn may_stray(&self, task: &TaskSummary) -> bool {
        self.passes_over_attempts
            || (self.has_time && task.started_at().div_euclid(MICROS_A_DAY) != task.ended_at.div_euclid(MICROS_A_DAY))
    }
}

/// The settled mixed tasks that some requests belong to, each with whether it failed.
#[derive(Default)]
pub(super) struct MixedTasks(ByTag<bool>);

impl MixedTasks {
    pub fn add(&mut self, task_tag: u64, is_failed: bool) {
        self.0.insert(task_tag, is_failed);
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// `14 tasks (3 failed)`
    pub fn describe(&self) -> String {
        let failed = self.0.values().filter(|&&is_failed| is_failed).count() as u64;
        format!("{} ({} failed)", text::counted(self.count(), "task"), text::count(failed))
    }

    pub fn note(&self, is_filtered: bool) -> Option<Note> {
        (self.count() > 0).then(|| {
            let hidden = if is_filtered { ", which a filter on that dimension leaves out" } else { "" };
            let message = format!(
                "{} had requests that differ in what is grouped or filtered by. Such a task counts, with its cost \
                 and its share of idle cost, only under {MIXED}{hidden}. So the pass rate, task time and cost per \
                 success of the rest may mislead.",
                self.describe()
            );
            Note { kind: "mixed_tasks", message }
        })
    }
}

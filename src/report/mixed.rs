//! Mixed tasks: those whose requests differ in a dimension that the query groups or filters by.
//!
//! For example, a task that called two models is in the group `(mixed)` of `--by model`, while each of its requests is
//! in its own model's group.

use jiff::tz::TimeZone;

use super::{Dimension, MIXED, Note, query::calendar_of, task_outcomes::TagMap, text};
use crate::{
    calendar::Calendar,
    ledger::summary::{Column, Memo, Name, Names, TaskSummary, Value},
};

/// Tells whether a task is mixed in any of a fixed set of dimensions.
#[derive(Default)]
pub(super) struct MixedDetector {
    columns: Vec<Column>,
    labels: Vec<String>,
    calendar: Option<Calendar>,
    /// True if a column's value for a task comes only from the last attempt of each request, and only where that
    /// attempt has one. Other attempts may then have another value without making the task mixed.
    ignores_some_attempts: bool,
    is_mixed_by_labels: Memo<bool>,
}

impl MixedDetector {
    pub fn new<'a>(dimensions: impl IntoIterator<Item = &'a Dimension>, zone: &TimeZone) -> Self {
        let dimensions: Vec<_> = dimensions.into_iter().collect();
        let mut detector = Self { calendar: calendar_of(dimensions.iter().copied(), zone), ..Self::default() };
        for dimension in dimensions {
            match dimension {
                Dimension::Column(column) => {
                    detector.columns.push(*column);
                    detector.ignores_some_attempts |=
                        column.of_attempt().among_attempts().is_some() && *column != Column::Backend;
                    // A task has the cause of its misses, although its other requests have none.
                    detector.ignores_some_attempts |= *column == Column::CacheMissCause;
                }
                Dimension::Label(name) => detector.labels.push(name.clone()),
                Dimension::Time(_) | Dimension::TaskId => {}
            }
        }
        detector
    }

    #[inline]
    pub fn is_mixed(&mut self, names: &Names, task: &TaskSummary) -> bool {
        let has_mixed_label = || self.labels.iter().any(|name| names.label(task.labels, name) == Value::Mixed);
        self.columns.iter().any(|&column| task.name(column) == Name::MIXED)
            || (!self.labels.is_empty() && self.is_mixed_by_labels.get(names, task.labels, has_mixed_label))
    }

    /// True if a task that is not mixed may still have an attempt in another group, as when it runs past midnight.
    #[inline]
    pub fn may_span_groups(&mut self, task: &TaskSummary) -> bool {
        let began_earlier = |calendar: &mut Calendar| task.started_at() < calendar.period_holding(task.ended_at).start;
        self.ignores_some_attempts || self.calendar.as_mut().is_some_and(began_earlier)
    }
}

/// The settled mixed tasks that the counted requests belong to.
#[derive(Default)]
pub(super) struct MixedTasks {
    /// The value is true if the task failed.
    by_tag: TagMap<bool>,
    /// Further tasks, which rollups have counted, and those among them that failed.
    counted: u64,
    counted_failures: u64,
}

impl MixedTasks {
    pub fn add(&mut self, task_tag: u64, is_failed: bool) {
        self.by_tag.insert(task_tag, is_failed);
    }

    pub fn add_counted(&mut self, count: u64, are_failed: bool) {
        self.counted += count;
        self.counted_failures += if are_failed { count } else { 0 };
    }

    pub fn count(&self) -> u64 {
        self.by_tag.len() as u64 + self.counted
    }

    /// Returns text such as `14 tasks (3 failed)`.
    pub fn describe(&self) -> String {
        let failed = self.by_tag.values().filter(|&&is_failed| is_failed).count() as u64 + self.counted_failures;
        format!("{} ({} failed)", text::counted(self.count(), "task"), text::count(failed))
    }

    pub fn note(&self, are_left_out: bool) -> Option<Note> {
        if self.count() == 0 {
            return None;
        }
        let hidden = if are_left_out { ", which a filter on that dimension leaves out" } else { "" };
        let message = format!(
            "{} had requests with different values in a dimension that this report groups or filters by. Such a task, \
             its cost and its share of idle cost are counted only under {MIXED}{hidden}. The other groups' pass rate, \
             task time and cost per success may therefore mislead.",
            self.describe()
        );
        Some(Note { kind: "mixed_tasks", message })
    }
}

//! The dimensions that a task's requests have in common. They are stored with the task, so that a report need not read
//! its requests.

use serde::{Deserialize, Serialize};

use super::Column;
use crate::record::{Record, TaskSource};

/// The value shown for a task whose requests have different values in a dimension.
pub const MIXED: &str = "(mixed)";

/// A task keeps at most this many label names.
const MAX_LABELS: usize = 64;

/// The value of one dimension. It is `Mixed` for a task whose requests differ in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value<'a> {
    #[default]
    Missing,
    One(&'a str),
    Mixed,
}

impl<'a> From<Option<&'a str>> for Value<'a> {
    fn from(text: Option<&'a str>) -> Self {
        text.map_or(Self::Missing, Self::One)
    }
}

impl Value<'_> {
    fn merge(self, other: Self) -> Self {
        if self == other { self } else { Self::Mixed }
    }

    /// Merges a dimension that only an answer reveals. A failed try has no served model, which does not make the task
    /// mixed.
    fn merge_known(self, other: Self) -> Self {
        match (self, other) {
            (Self::Missing, known) | (known, Self::Missing) => known,
            _ => self.merge(other),
        }
    }
}

/// Labels and their values, sorted by name.
pub type LabelValues<'a> = Vec<(&'a str, Value<'a>)>;

pub fn labels_of(record: &Record) -> LabelValues<'_> {
    record.labels.iter().map(|(name, value)| (name.as_str(), Value::One(value))).collect()
}

pub fn label<'a>(labels: &[(&str, Value<'a>)], name: &str) -> Value<'a> {
    labels.iter().find(|(known, _)| *known == name).map(|&(_, value)| value).unwrap_or_default()
}

/// The columns whose values start a task's stored dimensions, in order. Its labels and its slowest request follow.
const STORED_FIRST: [Column; 10] = [
    Column::Model,
    Column::Tenant,
    Column::TaskType,
    Column::TaskSource,
    Column::Api,
    Column::Backend,
    Column::ServedModel,
    Column::PromptSize,
    Column::UncachedPromptSize,
    Column::Concurrency,
];

/// The columns whose values end them. This list may only grow at its end, and older tasks lack the newer values.
const STORED_LAST: &[Column] =
    &[Column::Outcome, Column::Client, Column::Subagent, Column::CacheMissCause, Column::ErrorCause];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct TaskDimensions<'a> {
    pub(super) of_requests: [Value<'a>; Column::OF_REQUESTS.len()],
    pub(super) of_attempts: [Value<'a>; Column::OF_ATTEMPTS.len()],
    pub(super) labels: LabelValues<'a>,
    /// The duration of the longest request, in microseconds.
    pub(super) slowest: u64,
}

impl<'a> TaskDimensions<'a> {
    /// Returns `None` for bytes that cannot be decoded, such as the empty bytes of a task with no request yet.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let ((first, labels, slowest), mut rest): (([Value; STORED_FIRST.len()], _, _), _) =
            postcard::take_from_bytes(bytes).ok()?;
        let mut dimensions = Self { labels, slowest, ..Self::default() };
        for (column, value) in STORED_FIRST.into_iter().zip(first) {
            *dimensions.value_mut(column) = value;
        }
        for &column in STORED_LAST {
            if !rest.is_empty() {
                (*dimensions.value_mut(column), rest) = postcard::take_from_bytes(rest).ok()?;
            }
        }
        Some(dimensions)
    }

    fn encode(&self) -> Vec<u8> {
        let first = (STORED_FIRST.map(|column| self.value(column)), &self.labels, self.slowest);
        let mut bytes = super::encode(&first, Vec::with_capacity(128));
        for &column in STORED_LAST {
            bytes = super::encode(&self.value(column), bytes);
        }
        bytes
    }

    fn value_mut(&mut self, column: Column) -> &mut Value<'a> {
        match column.among_attempts() {
            Some(index) => &mut self.of_attempts[index],
            None => &mut self.of_requests[column as usize],
        }
    }

    pub fn value(&self, column: Column) -> Value<'a> {
        match column.among_attempts() {
            Some(index) => self.of_attempts[index],
            None => self.of_requests[column as usize],
        }
    }

    pub fn label(&self, name: &str) -> Value<'a> {
        label(&self.labels, name)
    }

    fn of(record: &'a Record) -> Self {
        // A task that a fallback saved belongs to neither backend alone, so all attempts count for the backend. The
        // other columns come from the last attempt.
        let of_attempts = Column::OF_ATTEMPTS.map(|column| {
            let first = if column == Column::Backend { 0 } else { record.attempts.len().saturating_sub(1) };
            let values = record.attempts[first..].iter().map(|attempt| column.value(record, Some(attempt)).into());
            values.fold(Value::Missing, Value::merge_known)
        });
        Self {
            of_requests: Column::OF_REQUESTS.map(|column| column.value(record, None).into()),
            of_attempts,
            labels: labels_of(record),
            slowest: record.total.micros(),
        }
    }

    fn merge(self, other: Self) -> Self {
        let mut names: Vec<_> = self.labels.iter().chain(&other.labels).map(|&(name, _)| name).collect();
        names.sort_unstable();
        names.dedup();
        names.truncate(MAX_LABELS);
        Self {
            of_requests: Column::OF_REQUESTS.map(|column| match column {
                // Every request has an outcome, so only a task from before it was stored lacks one.
                Column::Outcome => self.value(column).merge_known(other.value(column)),
                // Most requests of a task that misses the cache have no miss themselves, and so it is with errors.
                Column::CacheMissCause | Column::ErrorCause => self.value(column).merge_known(other.value(column)),
                _ => self.value(column).merge(other.value(column)),
            }),
            of_attempts: std::array::from_fn(|index| self.of_attempts[index].merge_known(other.of_attempts[index])),
            labels: names.into_iter().map(|name| (name, self.label(name).merge(other.label(name)))).collect(),
            slowest: self.slowest.max(other.slowest),
        }
    }
}

/// Merges a request into its task's encoded dimensions, which start empty. Order and repetition make no difference.
pub fn fold_dimensions(dimensions: &mut Vec<u8>, record: &Record) {
    let added = TaskDimensions::of(record);
    let folded = match TaskDimensions::read(dimensions) {
        Some(known) => known.merge(added),
        None => added,
    };
    *dimensions = folded.encode();
}

/// Updates the encoded dimensions of a task of its own that has become a conversation, with all its requests.
pub fn mark_as_conversation(dimensions: &mut Vec<u8>) {
    let Some(mut known) = TaskDimensions::read(dimensions) else { return };
    let source = known.value_mut(Column::TaskSource);
    if *source == Value::One(TaskSource::Own.as_str()) {
        *source = Value::One(TaskSource::Conversation.as_str());
        *dimensions = known.encode();
    }
}

//! Positions in lists that are ordered by time.

use std::{fmt, ops::Range, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;

use super::{Page, codec};
use crate::{
    record::{Record, RequestId, TaskKey},
    task::Task,
};

/// A row's place in a list. As text it is opaque, and safe in a URL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub(super) at: Timestamp,
    pub(super) request: RequestId,
    pub(super) task: TaskKey,
}

impl From<&Record> for Cursor {
    fn from(record: &Record) -> Self {
        Self { at: record.arrived_at, request: record.id, ..Self::default() }
    }
}

impl From<&Task> for Cursor {
    fn from(task: &Task) -> Self {
        Self { at: task.ended_at, task: task.key.clone(), ..Self::default() }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(codec::encode(&(self.at, (self.request, self.task.clone())))))
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| codec::decode(&bytes).ok());
        let (at, (request, task)) = parts.ok_or("the cursor is not the `next` of an earlier page")?;
        Ok(Self { at, request, task })
    }
}

impl Page {
    /// The cursor that rows lie beyond, the time at which they stop, and the SQL words for the direction.
    pub(super) fn bounds(&self) -> (Cursor, Timestamp, [&'static str; 3]) {
        // No row has an empty id, so a cursor with none lies before every row of its time.
        let edge = |at| Cursor { at, ..Cursor::default() };
        let Range { start, end } = self.window;
        if self.newest_first {
            (self.after.clone().filter(|after| after.at < end).unwrap_or(edge(end)), start, ["<", ">=", "DESC"])
        } else {
            (self.after.clone().filter(|after| after.at >= start).unwrap_or(edge(start)), end, [">", "<", "ASC"])
        }
    }

    pub(super) fn row_limit(&self) -> i64 {
        i64::try_from(self.limit).unwrap_or(i64::MAX)
    }
}

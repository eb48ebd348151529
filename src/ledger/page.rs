//! Pagination of lists that are ordered by time.

use std::{fmt, ops::Range, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;

use super::codec;
use crate::{
    record::{Record, RequestId, TaskKey},
    task::Task,
};

/// Selects up to `limit` rows of a window, in order of time.
#[derive(Clone, Debug)]
pub struct Page {
    pub window: Range<Timestamp>,
    pub newest_first: bool,
    /// The cursor of the last row of the previous page.
    pub after: Option<Cursor>,
    pub limit: usize,
}

/// A row's position in a list. Its text form is opaque, and safe in a URL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub(super) at: Timestamp,
    pub(super) request: RequestId,
    pub(super) task: TaskKey,
}

/// The parts of a page's query that depend on its direction.
pub(super) struct Bounds {
    /// The page starts just beyond this cursor.
    pub from: Cursor,
    /// The far end of the window.
    pub stop: Timestamp,
    /// The SQL operator that compares a row with `from`.
    pub beyond: &'static str,
    /// The SQL operator that compares a row's time with `stop`.
    pub within: &'static str,
    pub order: &'static str,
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
    /// Resolves the page's direction and cursor. A cursor from outside the window gives way to the window's edge.
    pub(super) fn bounds(&self) -> Bounds {
        // No row has an empty id, so a cursor with none lies before every row of its time.
        let edge = |at| Cursor { at, ..Cursor::default() };
        let Range { start, end } = self.window;
        if self.newest_first {
            let from = self.after.clone().filter(|after| after.at < end).unwrap_or(edge(end));
            Bounds { from, stop: start, beyond: "<", within: ">=", order: "DESC" }
        } else {
            let from = self.after.clone().filter(|after| after.at >= start).unwrap_or(edge(start));
            Bounds { from, stop: end, beyond: ">", within: "<", order: "ASC" }
        }
    }

    pub(super) fn row_limit(&self) -> i64 {
        i64::try_from(self.limit).unwrap_or(i64::MAX)
    }
}

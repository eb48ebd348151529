//! A block holds the summaries of one range of time, in order, with the names that they use.
//!
//! Its bytes are the `Names` in postcard, and then each summary followed by its gap counts.

use std::ops::Range;

use anyhow::Result;

use super::{
    Changes, Memo, Name, Names, TaskSummary, VERSION,
    numbers::{Reader, Writer},
};
use crate::ledger::{Ledger, checksum, sql::SqlError};

/// The encoding of a summary, which `layout.rs` implements.
pub trait Layout: Default {
    fn write(&self, out: &mut Writer<'_>);

    /// Sets every field, so that one value can be reused for a whole block. Returns `None` for bytes that `write` never
    /// produces.
    fn read(&mut self, from: &mut Reader<'_>) -> Option<()>;
}

/// Which rows to summarize.
#[derive(Clone)]
pub enum Rows<'a> {
    Within(Range<i64>),
    /// The instants must be sorted and distinct.
    At(&'a [i64]),
}

/// The summary of a request or of a task.
pub trait Summary: Layout {
    /// The value of `kind` in `summary_blocks`.
    const KIND: i64;
    /// The table of the rows, and its column that holds `at`.
    const TABLE: &str;
    const TIME_COLUMN: &str;

    /// The instant that decides which window holds the summary, in microseconds since 1970.
    fn at(&self) -> i64;

    fn started_at(&self) -> i64;

    fn names_mut(&mut self) -> impl Iterator<Item = &mut Name>;

    fn changed(changes: &Changes) -> &[i64];

    /// Summarizes rows in order of time. `visit` gets each summary with its gap counts, and with `names`, which it may
    /// replace with an empty table.
    fn from_rows(
        ledger: &mut Ledger,
        rows: Rows,
        names: &mut Names,
        visit: impl FnMut(&mut Names, Self, Vec<u8>),
    ) -> Result<()>;
}

/// A block's row in `summary_blocks`, without its data.
#[derive(Clone, Debug)]
pub(super) struct BlockHeader {
    pub range: Range<i64>,
    pub is_current: bool,
    pub earliest_start: i64,
}

impl BlockHeader {
    /// Lists, in order, up to `limit` blocks that end after the start of `range`, and start before its end.
    pub fn overlapping<S: Summary>(ledger: &mut Ledger, range: &Range<i64>, limit: i64) -> Result<Vec<Self>> {
        let statement = "SELECT start_at, end_at, version, earliest_start FROM summary_blocks \
            WHERE kind = ?1 AND end_at > ?2 AND start_at < ?3 \
            AND start_at >= COALESCE((SELECT MAX(start_at) FROM summary_blocks WHERE kind = ?1 AND start_at <= ?2), ?2) \
            ORDER BY start_at LIMIT ?4";
        ledger.sql.rows(statement, &[S::KIND, range.start, range.end, limit].map(Into::into), |row| {
            Ok(Self {
                range: row.int(0)?..row.int(1)?,
                is_current: row.int(2)? == VERSION,
                earliest_start: row.int(3)?,
            })
        })
    }

    /// Returns false, and visits nothing, if the block is outdated or damaged.
    pub fn visit<S: Summary>(
        &self,
        ledger: &mut Ledger,
        mut visitor: impl FnMut(&Names, &mut S, &[u8]),
    ) -> Result<bool> {
        if !self.is_current {
            return Ok(false);
        }
        let statement = "SELECT data FROM summary_blocks WHERE kind = ?1 AND start_at = ?2";
        let visited = ledger.sql.row(statement, &[S::KIND.into(), self.range.start.into()], |row| {
            let Some(block) = row.blob(0).ok().and_then(checksum::unseal) else { return Ok(false) };
            visit(block, &mut visitor)?;
            Ok(true)
        })?;
        Ok(visited == Some(true))
    }

    pub fn delete<S: Summary>(&self, ledger: &mut Ledger) -> Result<()> {
        ledger.sql.delete("summary_blocks", ["kind", "start_at"], &[[S::KIND.into(), self.range.start.into()]])
    }
}

fn visit<S: Summary>(block: &[u8], mut visitor: impl FnMut(&Names, &mut S, &[u8])) -> Result<()> {
    let (names, entries): (Names, _) = postcard::take_from_bytes(block).map_err(|_| corrupt())?;
    let mut entries = Reader(entries);
    let mut summary = S::default();
    while !entries.0.is_empty() {
        summary.read(&mut entries).ok_or_else(corrupt)?;
        let gaps = entries.bytes().ok_or_else(corrupt)?;
        visitor(&names, &mut summary, gaps);
    }
    Ok(())
}

#[cold]
fn corrupt() -> anyhow::Error {
    SqlError::BadData("the ledger is corrupt: a block of summaries cannot be read".into()).into()
}

/// A block that is being built. Add summaries with `copy`, and finish with `bytes` or `store`.
#[derive(Default)]
pub(super) struct BlockBuilder {
    pub count: usize,
    earliest_start: Option<i64>,
    names: Names,
    copied: Memo<Name>,
    entries: Vec<u8>,
}

impl BlockBuilder {
    /// Appends a summary that was made with `names`, and rewrites it to use this block's names.
    pub fn copy(&mut self, names: &Names, summary: &mut impl Summary, gaps: &[u8]) {
        for name in summary.names_mut() {
            *name = self.copied.get(names, *name, || self.names.copy(names, *name));
        }
        self.count += 1;
        self.earliest_start = Some(self.earliest_start.unwrap_or(i64::MAX).min(summary.started_at()));
        let mut out = Writer(&mut self.entries);
        summary.write(&mut out);
        out.bytes(gaps);
    }

    pub fn bytes(&self) -> Vec<u8> {
        [super::encode(&self.names, Vec::new()).as_slice(), &self.entries].concat()
    }

    /// Stores the block as the one that covers `range`. An empty block is not worth storing.
    pub fn store<S: Summary>(self, ledger: &mut Ledger, range: &Range<i64>) -> Result<()> {
        let Some(earliest_start) = self.earliest_start else { return Ok(()) };
        let row = [
            S::KIND.into(),
            range.start.into(),
            range.end.into(),
            VERSION.into(),
            earliest_start.into(),
            checksum::seal(self.bytes()).into(),
        ];
        ledger.sql.insert("summary_blocks", "", &[row])
    }
}

/// Summaries of tasks in the encoding of a block, for a rollup to keep.
#[derive(Default)]
pub struct TaskList(BlockBuilder);

impl TaskList {
    pub fn push(&mut self, names: &Names, task: &TaskSummary) {
        self.0.copy(names, &mut task.clone(), &[]);
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.bytes()
    }

    pub fn visit(bytes: &[u8], mut visitor: impl FnMut(&Names, &TaskSummary)) -> Result<()> {
        visit(bytes, |names, task, _| visitor(names, task))
    }
}

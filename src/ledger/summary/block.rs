//! A block holds the summaries of one period, in order of time, with the names that they use.
//!
//! Its bytes are the `Names` in postcard, and then each summary followed by its gap counts.

use anyhow::Result;

use super::{
    Memo, Name, Names,
    numbers::{Reader, Writer},
};
use crate::ledger::{Ledger, sql::SqlError};

/// The encoding of a summary, which `layout.rs` implements.
pub trait Layout: Default {
    fn write(&self, out: &mut Writer<'_>);

    /// Sets every field, so that one value can be reused for a whole block. Returns `None` for bytes that `write` never
    /// produces.
    fn read(&mut self, from: &mut Reader<'_>) -> Option<()>;
}

/// The summary of a request or of a task.
pub trait Summary: Layout {
    /// The value of `kind` in `summary_blocks`.
    const KIND: i64;
    /// The column of `summary_journal` that lists the changed instants.
    const JOURNAL_COLUMN: &str;

    /// The instant that decides which window holds the summary, in microseconds since 1970.
    fn at(&self) -> i64;

    fn started_at(&self) -> i64;

    fn names_mut(&mut self) -> impl Iterator<Item = &mut Name>;

    /// Summarizes the current rows of `instants`, in order of time. Each summary comes with its gap counts.
    fn from_rows(ledger: &mut Ledger, instants: &[i64], names: &mut Names) -> Result<Vec<(Self, Vec<u8>)>>;
}

/// A block's row in `summary_blocks`, without its data.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BlockHeader {
    pub first_at: i64,
    pub last_at: i64,
    pub entries: usize,
}

impl BlockHeader {
    /// Lists the blocks of one kind. `rest` is the SQL that filters and orders them, and its parameters start at `?2`.
    pub fn select<S: Summary>(ledger: &mut Ledger, rest: &str, parameters: &[i64]) -> Result<Vec<Self>> {
        let statement = format!("SELECT first_at, last_at, entries FROM summary_blocks WHERE kind = ?1 AND {rest}");
        let parameters: Vec<_> = [S::KIND].iter().chain(parameters).map(|&number| number.into()).collect();
        ledger.sql.rows(&statement, &parameters, |row| {
            Ok(Self { first_at: row.int(0)?, last_at: row.int(1)?, entries: row.int(2)? as usize })
        })
    }

    pub fn visit<S: Summary>(&self, ledger: &mut Ledger, mut visitor: impl FnMut(&Names, &mut S, &[u8])) -> Result<()> {
        let statement = "SELECT data FROM summary_blocks WHERE kind = ?1 AND first_at = ?2";
        ledger.sql.query(statement, &[S::KIND.into(), self.first_at.into()], |row| visit(row.blob(0)?, &mut visitor))
    }
}

pub(super) fn visit<S: Summary>(block: &[u8], mut visitor: impl FnMut(&Names, &mut S, &[u8])) -> Result<()> {
    let (names, entries): (Names, _) = postcard::take_from_bytes(block).map_err(|_| corrupt())?;
    let mut entries = Reader(entries);
    let mut summary = S::default();
    while !entries.0.is_empty() {
        let gaps = read_entry(&mut entries, &mut summary)?;
        visitor(&names, &mut summary, gaps);
    }
    Ok(())
}

/// Reads the next entry into `summary`, and returns its gap counts.
#[inline]
pub(super) fn read_entry<'a>(entries: &mut Reader<'a>, summary: &mut impl Summary) -> Result<&'a [u8]> {
    summary.read(entries).ok_or_else(corrupt)?;
    entries.bytes().ok_or_else(corrupt)
}

#[cold]
fn corrupt() -> anyhow::Error {
    SqlError::BadData("the ledger is corrupt: a block of summaries cannot be read".into()).into()
}

/// A block that is being built. Add summaries with `push` or `copy`, and finish with `bytes` or `store`.
#[derive(Default)]
pub(super) struct BlockBuilder {
    /// The header is correct only if the summaries were added in order of time.
    pub header: BlockHeader,
    earliest_start: i64,
    pub names: Names,
    copied: Memo<Name>,
    pub entries: Vec<u8>,
}

impl BlockBuilder {
    /// Appends a summary that was made with this block's names.
    pub fn push(&mut self, summary: &impl Summary, gaps: &[u8]) {
        if self.header.entries == 0 {
            self.header.first_at = summary.at();
            self.earliest_start = summary.started_at();
        }
        self.header.last_at = summary.at();
        self.header.entries += 1;
        self.earliest_start = self.earliest_start.min(summary.started_at());
        let mut out = Writer(&mut self.entries);
        summary.write(&mut out);
        out.bytes(gaps);
    }

    /// Appends a summary that was made with other `names`, and rewrites it to use this block's names.
    pub fn copy(&mut self, names: &Names, summary: &mut impl Summary, gaps: &[u8]) {
        for name in summary.names_mut() {
            *name = self.copied.get(names, *name, || self.names.copy(names, *name));
        }
        self.push(summary, gaps);
    }

    pub fn bytes(&self) -> Vec<u8> {
        [super::encode(&self.names, Vec::new()).as_slice(), &self.entries].concat()
    }

    pub fn store<S: Summary>(self, ledger: &mut Ledger) -> Result<()> {
        let row = [
            S::KIND.into(),
            self.header.first_at.into(),
            self.header.last_at.into(),
            self.earliest_start.into(),
            (self.header.entries as i64).into(),
            self.bytes().into(),
        ];
        ledger.sql.insert("summary_blocks", "", &[row])
    }
}

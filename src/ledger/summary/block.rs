//! A block: the summaries of one stretch of time, in order, with the names that they use.
//!
//! Its bytes are the `Names` in postcard, then each summary with its gap counts.

use anyhow::Result;

use super::{
    Memo, Name, Names,
    layout::Layout,
    numbers::{Reader, Writer},
};
use crate::ledger::{Ledger, sql::SqlError};

/// Of a request or of a task.
pub trait Summary: Layout {
    /// In `summary_blocks`.
    const KIND: i64;
    /// In `summary_journal`.
    const COLUMN: &str;

    /// What puts it in a window, in microseconds since 1970.
    fn at(&self) -> i64;

    fn started_at(&self) -> i64;

    fn names_mut(&mut self) -> impl Iterator<Item = &mut Name>;

    /// Summarises the rows of `instants` as they are now, in order of time. Each comes with its gap counts.
    fn fresh(ledger: &mut Ledger, instants: &[i64], names: &mut Names) -> Result<Vec<(Self, Vec<u8>)>>;
}

/// What the table says of a block.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Head {
    pub first_at: i64,
    pub last_at: i64,
    pub entries: usize,
}

impl Head {
    /// `rest` narrows and orders the blocks of kind `?1`, with the parameters `?2` and on.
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
    let (mut entries, mut summary) = (Reader(entries), S::default());
    while !entries.0.is_empty() {
        let gaps = read_entry(&mut entries, &mut summary)?;
        visitor(&names, &mut summary, gaps);
    }
    Ok(())
}

/// Gives its gap counts.
#[inline]
pub(super) fn read_entry<'a>(entries: &mut Reader<'a>, summary: &mut impl Summary) -> Result<&'a [u8]> {
    summary.read(entries).and_then(|()| entries.bytes()).ok_or_else(corrupt)
}

#[cold]
fn corrupt() -> anyhow::Error {
    SqlError::BadData("the ledger is corrupt: a block of summaries cannot be read".into()).into()
}

#[derive(Default)]
pub(super) struct NewBlock {
    /// Right only if summaries came in order of time.
    pub head: Head,
    earliest_start: i64,
    pub names: Names,
    copied: Memo<Name>,
    pub entries: Vec<u8>,
}

impl NewBlock {
    /// For a summary that was made with this block's names.
    pub fn push(&mut self, summary: &impl Summary, gaps: &[u8]) {
        if self.head.entries == 0 {
            (self.head.first_at, self.earliest_start) = (summary.at(), summary.started_at());
        }
        self.head.last_at = summary.at();
        self.head.entries += 1;
        self.earliest_start = self.earliest_start.min(summary.started_at());
        let mut out = Writer(&mut self.entries);
        summary.write(&mut out);
        out.bytes(gaps);
    }

    /// Leaves the summary under this block's names.
    pub fn copy(&mut self, names: &Names, summary: &mut impl Summary, gaps: &[u8]) {
        summary.names_mut().for_each(|name| *name = self.copied.get(names, *name, || self.names.copy(names, *name)));
        self.push(summary, gaps);
    }

    pub fn bytes(&self) -> Vec<u8> {
        [super::encode(&self.names, Vec::new()).as_slice(), &self.entries].concat()
    }

    pub fn store<S: Summary>(self, ledger: &mut Ledger) -> Result<()> {
        let Head { first_at, last_at, entries } = self.head;
        let [kind, first_at, last_at, earliest_start, entries] =
            [S::KIND, first_at, last_at, self.earliest_start, entries as i64].map(Into::into);
        ledger.sql.insert(
            "summary_blocks",
            "",
            &[[kind, first_at, last_at, earliest_start, entries, self.bytes().into()]],
        )
    }
}

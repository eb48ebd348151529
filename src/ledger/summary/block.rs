//! A block: the summaries of one stretch of time, in order, with the names that they use.
//!
//! Its bytes are the `Names`, then each summary with its gap counts, all in postcard.

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};

use super::{Memo, Name, Names};
use crate::ledger::{Ledger, sql::SqlError};

/// Of a request or of a task.
pub trait Summary: Serialize + DeserializeOwned {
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

    pub fn visit<S: Summary>(&self, ledger: &mut Ledger, mut visit: impl FnMut(&Names, &mut S, &[u8])) -> Result<()> {
        let statement = "SELECT data FROM summary_blocks WHERE kind = ?1 AND first_at = ?2";
        ledger.sql.query(statement, &[S::KIND.into(), self.first_at.into()], |row| {
            let corrupt = |_| SqlError::BadData("the ledger is corrupt: a block of summaries cannot be read".into());
            let (names, mut rest): (Names, _) = postcard::take_from_bytes(row.blob(0)?).map_err(corrupt)?;
            for _ in 0..self.entries {
                let ((mut summary, gaps), after): ((S, &[u8]), _) = postcard::take_from_bytes(rest).map_err(corrupt)?;
                visit(&names, &mut summary, gaps);
                rest = after;
            }
            Ok(())
        })
    }
}

#[derive(Default)]
pub(super) struct NewBlock {
    pub head: Head,
    earliest_start: i64,
    names: Names,
    copied: Memo<Name>,
    entries: Vec<u8>,
}

impl NewBlock {
    /// In order of time.
    pub fn push<S: Summary>(&mut self, names: &Names, summary: &mut S, gaps: &[u8]) {
        if self.head.entries == 0 {
            (self.head.first_at, self.earliest_start) = (summary.at(), summary.started_at());
        }
        self.head.last_at = summary.at();
        self.head.entries += 1;
        self.earliest_start = self.earliest_start.min(summary.started_at());
        for name in summary.names_mut() {
            *name = self.copied.get(names, *name, || self.names.copy(names, *name));
        }
        self.entries = super::encode(&(summary, Bytes(gaps)), std::mem::take(&mut self.entries));
    }

    pub fn store<S: Summary>(self, ledger: &mut Ledger) -> Result<()> {
        let mut data = super::encode(&self.names, Vec::new());
        data.extend(self.entries);
        let Head { first_at, last_at, entries } = self.head;
        let [kind, first_at, last_at, earliest_start, entries] =
            [S::KIND, first_at, last_at, self.earliest_start, entries as i64].map(Into::into);
        ledger.sql.insert("summary_blocks", "", &[[kind, first_at, last_at, earliest_start, entries, data.into()]])
    }
}

/// Written in one piece, where a slice would go byte by byte.
struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

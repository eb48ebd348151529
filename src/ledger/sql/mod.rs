//! The little that SQLite and PostgreSQL must do for us, so that all logic above is written once.
//!
//! Statements number their parameters `?1`, `?2` and use the types BIGINT, DOUBLE PRECISION, TEXT and BYTEA.
//! PostgreSQL sums integers as NUMERIC, so write `CAST(SUM(x) AS BIGINT)`.

mod postgres;
mod postgres_url;
mod sqlite;
mod value;

use anyhow::Result;

pub use self::value::{Row, Value, storable_text};
pub(super) use self::{postgres::Postgres, postgres_url::PostgresUrl, sqlite::Sqlite};

/// Why a statement failed. The text names the cause and never holds a password.
#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    /// Down or locked: the same work may succeed later.
    #[error("{0}")]
    Unavailable(String),
    /// The data is at fault, and will be again.
    #[error("{0}")]
    BadData(String),
    /// Someone has to mend it: a full disk, a wrong password, a corrupt file.
    #[error("{0}")]
    Broken(String),
}

impl SqlError {
    pub fn is_bad_data(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self::BadData(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Snapshot,
    Write,
    /// A write that is on disk when it has committed.
    DurableWrite,
}

pub type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

pub(super) trait Driver: Send {
    fn begin(&mut self, access: Access) -> Result<()>;
    fn script(&mut self, statements: &str) -> Result<()>;
    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64>;
    fn query(&mut self, statement: &str, parameters: &[Value], visit: Visit) -> Result<()>;
    fn query_keys(&mut self, statement: &str, keys: &[Value], visit: Visit) -> Result<()>;
    fn insert(&mut self, into: &str, on_conflict: &str, width: usize, values: &[Value]) -> Result<()>;
    fn tables(&mut self) -> Result<Vec<String>>;
    /// The database is known to be ours, so its settings may be changed.
    fn adopt(&mut self) -> Result<()>;
}

pub struct Sql(pub(super) Box<dyn Driver>);

impl Sql {
    /// Gives the number of rows changed.
    pub fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        self.0.execute(statement, parameters)
    }

    /// Rows are visited as they come, in constant memory.
    pub fn query(
        &mut self,
        statement: &str,
        parameters: &[Value],
        mut visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.0.query(statement, parameters, &mut visit)
    }

    pub fn rows<T>(
        &mut self,
        statement: &str,
        parameters: &[Value],
        mut read: impl FnMut(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.query(statement, parameters, |row| read(row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    /// For a statement that gives one row at most.
    pub fn row<T>(
        &mut self,
        statement: &str,
        parameters: &[Value],
        read: impl FnMut(Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.rows(statement, parameters, read)?.pop())
    }

    /// `None` for no row and for NULL.
    pub fn int(&mut self, statement: &str, parameters: &[Value]) -> Result<Option<i64>> {
        Ok(self.row(statement, parameters, |row| row.optional_int(0))?.flatten())
    }

    /// Runs a statement that says `column = ?*` for all of `keys`, which are distinct, in one round trip.
    pub fn query_keys(
        &mut self,
        statement: &str,
        keys: &[Value],
        mut visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        if keys.is_empty() { Ok(()) } else { self.0.query_keys(statement, keys, &mut visit) }
    }

    /// `INSERT INTO {into} VALUES ... {on_conflict}` in few round trips. No two rows may share a key.
    pub fn insert<const N: usize>(&mut self, into: &str, on_conflict: &str, rows: &[[Value; N]]) -> Result<()> {
        if rows.is_empty() { Ok(()) } else { self.0.insert(into, on_conflict, N, rows.as_flattened()) }
    }
}

fn insert_statement(into: &str, on_conflict: &str, width: usize, rows: usize) -> String {
    let row = |row: usize| (1..=width).map(|column| format!("?{}", row * width + column)).collect::<Vec<_>>().join(",");
    format!("INSERT INTO {into} VALUES ({}) {on_conflict}", (0..rows).map(row).collect::<Vec<_>>().join("),("))
}

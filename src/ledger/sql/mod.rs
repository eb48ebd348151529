//! A thin layer over SQLite and PostgreSQL, so that the ledger's logic is written once.
//!
//! Statements number their parameters `?1`, `?2` and use the types BIGINT, DOUBLE PRECISION, TEXT and BYTEA.
//! PostgreSQL sums integers as NUMERIC, so write `CAST(SUM(x) AS BIGINT)`. A parameter has the type of its value, so
//! cast an integer that is passed to a function that takes an INTEGER.

mod postgres;
mod postgres_certificate;
mod postgres_error;
mod postgres_login;
mod postgres_parameters;
mod postgres_passfile;
mod postgres_tls;
mod postgres_url;
mod sqlite;
mod value;

use anyhow::Result;

pub use self::value::{Row, Value, storable_text};
pub(super) use self::{postgres::Postgres, postgres_url::PostgresUrl, sqlite::Sqlite};

/// Why a statement failed. The text names the cause and never holds a password.
#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    /// The database is down or locked, so the same work may succeed later.
    #[error("{0}")]
    Unavailable(String),
    /// The data is at fault, so the same work will fail again.
    #[error("{0}")]
    BadData(String),
    /// An operator has to fix it: a full disk, a wrong password or a corrupt file.
    #[error("{0}")]
    Broken(String),
}

impl SqlError {
    pub fn is_unavailable(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self::Unavailable(_)))
    }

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

/// What each database implements. The methods of [`Sql`] describe the queries.
pub(super) trait Driver: Send {
    fn begin(&mut self, access: Access) -> Result<()>;
    /// Runs statements that have no parameters and return no rows.
    fn script(&mut self, statements: &str) -> Result<()>;
    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64>;
    fn query(&mut self, statement: &str, parameters: &[Value], visit: Visit) -> Result<()>;
    fn query_keys(&mut self, statement: &str, keys: &[Value], visit: Visit) -> Result<()>;
    fn insert(&mut self, into: &str, on_conflict: &str, width: usize, values: &[Value]) -> Result<()>;
    fn tables(&mut self) -> Result<Vec<String>>;
    /// Applies our settings to the database. It is called only once the database is known to be empty or a ledger.
    fn adopt(&mut self) -> Result<()>;
}

/// A database connection, with helpers for the common shapes of query.
pub struct Sql(pub(super) Box<dyn Driver>);

impl Sql {
    /// Returns the number of rows changed.
    pub fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        self.0.execute(statement, parameters)
    }

    /// Visits the rows as they arrive, in constant memory.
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
        self.query(statement, parameters, |row| {
            rows.push(read(row)?);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Runs a statement that returns at most one row.
    pub fn row<T>(
        &mut self,
        statement: &str,
        parameters: &[Value],
        read: impl FnMut(Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.rows(statement, parameters, read)?.pop())
    }

    /// Returns the first column as an integer, or `None` if there is no row or the value is NULL.
    pub fn int(&mut self, statement: &str, parameters: &[Value]) -> Result<Option<i64>> {
        Ok(self.row(statement, parameters, |row| row.optional_int(0))?.flatten())
    }

    /// Runs a statement that contains `column = ?*` for all of `keys`, in one round trip. The keys must be distinct.
    pub fn query_keys(
        &mut self,
        statement: &str,
        keys: &[Value],
        mut visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        if keys.is_empty() { Ok(()) } else { self.0.query_keys(statement, keys, &mut visit) }
    }

    /// Runs `INSERT INTO {into} VALUES ... {on_conflict}` in few round trips. No two rows may share a key.
    pub fn insert<const N: usize>(&mut self, into: &str, on_conflict: &str, rows: &[[Value; N]]) -> Result<()> {
        if rows.is_empty() { Ok(()) } else { self.0.insert(into, on_conflict, N, rows.as_flattened()) }
    }
}

fn insert_statement(into: &str, on_conflict: &str, width: usize, rows: usize) -> String {
    let row = |row: usize| (1..=width).map(|column| format!("?{}", row * width + column)).collect::<Vec<_>>().join(",");
    format!("INSERT INTO {into} VALUES ({}) {on_conflict}", (0..rows).map(row).collect::<Vec<_>>().join("),("))
}

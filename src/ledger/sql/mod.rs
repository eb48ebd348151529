//! A thin layer over SQLite and PostgreSQL, so that the ledger's logic is written once.
//!
//! Statements number their parameters `?1`, `?2` and use the types BIGINT, DOUBLE PRECISION, TEXT and BYTEA.
//! PostgreSQL sums integers as NUMERIC, so write `CAST(SUM(x) AS BIGINT)`. A parameter has the type of its value, so
//! cast an integer that is passed to a function that takes an INTEGER.
//!
//! On PostgreSQL every statement is a round trip, so each helper for a list of rows or keys makes one statement of it.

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
    /// A durable write that waits for every other write to end, and keeps new ones out.
    Migration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    Sqlite,
    Postgres,
}

/// A kind of work that only one transaction does at a time. A transaction takes at most one of these locks, before any
/// row lock, and holds it until it ends. Programs of different releases share the numbers, so they must not change.
///
/// SQLite admits only one writer, who therefore has every lock.
#[derive(Clone, Copy, Debug)]
pub enum Lock {
    /// Changing stored requests and the minutes of hourly use.
    Amendments = 1,
    Retention = 2,
    EngineSamples = 3,
    Summaries = 4,
}

pub type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

/// What each database implements. The methods of [`Sql`] describe the queries.
pub(super) trait Driver: Send {
    fn database(&self) -> Database;
    fn begin(&mut self, access: Access) -> Result<()>;
    fn lock(&mut self, lock: Lock) -> Result<()>;
    fn try_lock(&mut self, lock: Lock) -> Result<bool>;
    /// Runs statements that have no parameters and return no rows.
    fn script(&mut self, statements: &str) -> Result<()>;
    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64>;
    fn query(&mut self, statement: &str, parameters: &[Value], visit: Visit) -> Result<()>;
    fn query_keys(&mut self, statement: &str, keys: &[Value], visit: Visit) -> Result<()>;
    fn insert(&mut self, into: &str, on_conflict: &str, width: usize, values: &[Value]) -> Result<()>;
    /// How many wide rows `insert` is best given at once. Where it is a round trip, that is all of them.
    fn rows_per_insert(&self) -> usize {
        usize::MAX
    }
    fn query_each(&mut self, statement: &str, width: usize, values: &[Value], visit: Visit) -> Result<()>;
    fn delete(&mut self, table: &str, key: &[&str], values: &[Value]) -> Result<()>;
    fn tables(&mut self) -> Result<Vec<String>>;
    /// Lists the columns of a table or a view in order. There are none if it does not exist.
    fn columns(&mut self, table: &str) -> Result<Vec<String>>;
    /// Applies our settings to the database. It is called only once the database is known to be empty or a ledger.
    fn adopt(&mut self) -> Result<()>;
}

/// A database connection, with helpers for the common shapes of query.
pub struct Sql(pub(super) Box<dyn Driver>);

impl Sql {
    pub fn database(&self) -> Database {
        self.0.database()
    }

    pub fn lock(&mut self, lock: Lock) -> Result<()> {
        self.0.lock(lock)
    }

    /// Returns false at once if another transaction has the lock.
    pub fn try_lock(&mut self, lock: Lock) -> Result<bool> {
        self.0.try_lock(lock)
    }

    /// Returns the clause that makes a `SELECT` lock its rows, and pass over those that another transaction has locked.
    pub fn skip_locked(&self) -> &'static str {
        match self.database() {
            Database::Sqlite => "",
            Database::Postgres => "FOR UPDATE SKIP LOCKED",
        }
    }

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

    /// Runs a `SELECT` once for each list of parameters. It may have up to nine, and none may be NULL.
    pub fn query_each<const N: usize>(
        &mut self,
        statement: &str,
        parameters: &[[Value; N]],
        mut visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        if parameters.is_empty() {
            return Ok(());
        }
        self.0.query_each(statement, N, parameters.as_flattened(), &mut visit)
    }

    /// Deletes the rows whose columns `key` equal one of `keys`.
    pub fn delete<const N: usize>(&mut self, table: &str, key: [&str; N], keys: &[[Value; N]]) -> Result<()> {
        if keys.is_empty() { Ok(()) } else { self.0.delete(table, &key, keys.as_flattened()) }
    }

    /// Runs `INSERT INTO {into} VALUES ... {on_conflict}`, for the rows in order. No two rows may share a key.
    pub fn insert<const N: usize>(&mut self, into: &str, on_conflict: &str, rows: &[[Value; N]]) -> Result<()> {
        if rows.is_empty() { Ok(()) } else { self.0.insert(into, on_conflict, N, rows.as_flattened()) }
    }
}

//! The store of requests, tasks and money, on SQLite or PostgreSQL.

mod batch;
mod changes;
pub mod codec;
mod cursor;
pub mod engine;
mod hourly;
mod joining;
pub mod reprice;
mod requests;
mod retention;
mod schema;
pub mod sql;
mod stored_responses;
pub mod summary;
mod tasks;
#[cfg(test)]
pub mod tests;
mod timings;
mod turn;
mod verdicts;

use std::{ops::Range, path::Path};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use self::sql::{Access, Driver, Postgres, PostgresUrl, Sql, Sqlite};
pub use self::{
    batch::{Batch, Loss, Timing, Watch},
    cursor::Cursor,
    hourly::{HourlyUse, minute},
    requests::{Entry, Gaps},
    retention::Missing,
    schema::FORMAT,
    turn::{Events, Phase, Turn},
};
use crate::record::Elapsed;

/// A replica that has not written for this long is taken for dead, and no longer waited for.
pub const REPLICA_TIMEOUT: Elapsed = Elapsed::from_millis(10_000);

/// One connection. Its calls block, so they must not be made on a thread that runs async tasks.
pub struct Ledger {
    sql: Sql,
    name: String,
    transaction: Option<Access>,
    /// The times of the rows that this transaction has changed, for the summaries that reports read.
    touched: summary::Touched,
}

/// Up to `limit` rows of a window, in order of time.
#[derive(Clone, Debug)]
pub struct Page {
    pub window: Range<Timestamp>,
    pub newest_first: bool,
    /// The cursor of the last row of the page before.
    pub after: Option<Cursor>,
    pub limit: usize,
}

pub fn earlier(time: Timestamp, by: Elapsed) -> Timestamp {
    time.checked_sub(std::time::Duration::from(by)).unwrap_or(Timestamp::MIN)
}

impl Ledger {
    /// A missing ledger is an error.
    pub fn open(location: &str) -> Result<Self> {
        Self::connect(location, false)
    }

    pub fn open_or_create(location: &str) -> Result<Self> {
        Self::connect(location, true)
    }

    fn connect(location: &str, create: bool) -> Result<Self> {
        let name = Self::name_of(location)?;
        let connect = || {
            let driver: Box<dyn Driver> = match Self::file_of(location) {
                Some(path) => Box::new(Sqlite::open(path, create)?),
                None => Box::new(Postgres::connect(&PostgresUrl::parse(location)?)?),
            };
            let mut ledger =
                Self { sql: Sql(driver), name: name.clone(), transaction: None, touched: Default::default() };
            ledger.migrate(create)?;
            anyhow::Ok(ledger)
        };
        connect().with_context(|| format!("cannot open the ledger {name}"))
    }

    /// `None` for PostgreSQL.
    pub fn file_of(location: &str) -> Option<&Path> {
        let is_url = location.starts_with("postgres://") || location.starts_with("postgresql://");
        (!is_url).then(|| Path::new(location))
    }

    /// The location as it may be shown: without a password.
    pub fn name_of(location: &str) -> Result<String> {
        if Self::file_of(location).is_none() {
            return Ok(PostgresUrl::parse(location)?.name());
        }
        let is_misspelt_url = location.contains("://") || location.starts_with("postgres:");
        let has_login = location.split_once('@').is_some_and(|(login, _)| login.contains(':'));
        if location.is_empty() || is_misspelt_url || has_login || location.to_lowercase().contains("password=") {
            bail!("the ledger must be a SQLite path or a URL that begins with postgres://");
        }
        Ok(location.to_owned())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs `work` on one state of the ledger. Inside another transaction it is part of that one.
    pub fn snapshot<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transact(Access::Snapshot, "COMMIT", work)
    }

    /// Runs `work` as one transaction, while no other process writes. Inside another write it is part of that one.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transact(Access::Write, "COMMIT", work)
    }

    /// A `write` that also survives a power cut once it has returned.
    pub fn write_durably<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transact(Access::DurableWrite, "COMMIT", work)
    }

    /// A `write` that is undone at its end.
    pub fn rehearse<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(self.transaction.is_none(), "a rehearsal cannot be part of another transaction");
        self.transact(Access::Write, "ROLLBACK", work)
    }

    fn transact<T>(&mut self, access: Access, end: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(outer) = self.transaction {
            ensure!(outer != Access::Snapshot || access == outer, "a write cannot be part of a snapshot");
            return work(self);
        }
        self.transaction = Some(access);
        let result = self.sql.0.begin(access).and_then(|()| work(self));
        let touched = std::mem::take(&mut self.touched);
        let result = result.and_then(|value| {
            touched.write(&mut self.sql)?;
            self.sql.0.script(end).map(|()| value)
        });
        if result.is_err() {
            // It fails where the transaction or the connection has gone already.
            let _ = self.sql.0.script("ROLLBACK");
        }
        self.transaction = None;
        result
    }
}

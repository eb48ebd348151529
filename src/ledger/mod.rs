//! Stores requests, tasks and costs, on SQLite or PostgreSQL.
//!
//! Start with `ingest`, the transactions in which a server writes. They call `correlation` for clients' retries,
//! `hourly` for shares of hourly prices, and `task_cache` for tasks. Reports read two caches, `summary` and `rollups`.
//! `schema` and `codec` define what is stored, `views` what SQL users see, and `sql` hides the differences between the
//! two databases.

mod batch;
mod checksum;
pub mod codec;
mod correlation;
pub mod engine_samples;
mod hourly;
mod ingest;
pub mod pace;
mod page;
pub mod private_file;
pub mod reprice;
mod requests;
mod retention;
mod retention_clock;
pub mod rollups;
mod schema;
pub mod spend_log;
pub mod sql;
mod sqlite_files;
mod stored_responses;
pub mod summary;
mod task_cache;
mod tasks;
#[cfg(test)]
pub mod tests;
mod timings;
mod unreadable;
mod verdicts;
mod views;

use std::{ops::Range, path::Path};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use self::sql::{Access, Driver, Postgres, PostgresUrl, Sql, Sqlite};
pub use self::{
    batch::{Batch, DropWindow, HourlyReading, Timing},
    hourly::{HourlyUse, Unwatched, minute},
    ingest::{IngestEvents, IngestTransaction, Phase, Step},
    page::{Cursor, Page},
    requests::{Entry, Gaps},
    retention::Missing,
    retention_clock::RetentionClock,
    schema::FORMAT,
    sqlite_files::FileLost,
};
use crate::record::Elapsed;

/// A replica that has not written for this long counts as dead, and the others stop waiting for it.
pub const REPLICA_TIMEOUT: Elapsed = Elapsed::from_millis(10_000);

/// One connection to the ledger.
///
/// It owns the database connection and the state of the open transaction. Its calls block, so they must not be made on
/// a thread that runs async tasks.
///
/// Get one from [`open`](Self::open) or [`open_or_create`](Self::open_or_create), which also migrate the schema. After
/// that, methods can be called in any order. Wrap several in [`snapshot`](Self::snapshot) to read one consistent state,
/// or in [`write`](Self::write) to commit them together.
///
/// SQLite admits one writer at a time. On PostgreSQL writes overlap, so code that changes what it has read must first
/// lock it: a task by loading it into a `TaskCache`, and anything else with a [`Lock`](sql::Lock).
pub struct Ledger {
    sql: Sql,
    name: String,
    /// The kind of the outermost open transaction.
    transaction: Option<Access>,
    /// The rows that the open transaction has changed. It is written just before the commit, for the caches that
    /// reports read.
    journal: summary::DirtyJournal,
    /// The costs that the open transaction has changed, for budgets. It is written with the journal.
    spend_log: spend_log::SpendLog,
    unreadable: unreadable::UnreadableRows,
}

/// Subtracts `by` from `time`, and saturates at the earliest timestamp.
pub fn earlier(time: Timestamp, by: Elapsed) -> Timestamp {
    time.checked_sub(std::time::Duration::from(by)).unwrap_or(Timestamp::MIN)
}

/// Converts microseconds since 1970, and clamps them to the range of a `Timestamp`.
pub fn time_at(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(if micros < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

fn timestamps(micros: Range<i64>) -> Range<Timestamp> {
    time_at(micros.start)..time_at(micros.end)
}

impl Ledger {
    /// Opens an existing ledger. A missing ledger is an error.
    pub fn open(location: &str) -> Result<Self> {
        Self::connect(location, false)
    }

    pub fn open_or_create(location: &str) -> Result<Self> {
        Self::connect(location, true)
    }

    fn connect(location: &str, create: bool) -> Result<Self> {
        let name = Self::name_of(location)?;
        Self::connect_and_migrate(location, &name, create).with_context(|| format!("cannot open the ledger {name}"))
    }

    fn connect_and_migrate(location: &str, name: &str, create: bool) -> Result<Self> {
        let driver: Box<dyn Driver> = match Self::file_of(location) {
            Some(path) => Box::new(Sqlite::open(path, create)?),
            None => Box::new(Postgres::connect(&PostgresUrl::parse(location)?)?),
        };
        let mut ledger = Self {
            sql: Sql(driver),
            name: name.to_owned(),
            transaction: None,
            journal: Default::default(),
            spend_log: Default::default(),
            unreadable: Default::default(),
        };
        ledger.migrate(create)?;
        Ok(ledger)
    }

    /// Returns the path of a SQLite ledger, and `None` for PostgreSQL.
    pub fn file_of(location: &str) -> Option<&Path> {
        let is_url = location.starts_with("postgres://") || location.starts_with("postgresql://");
        if is_url { None } else { Some(Path::new(location)) }
    }

    /// Returns the location without its password, for messages. A location that looks like a malformed URL is an error.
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

    /// Runs `work` on one consistent state of the ledger. Inside another transaction, it joins that transaction.
    pub fn snapshot<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transact(Access::Snapshot, "COMMIT", work)
    }

    /// Runs `work` as one transaction. Inside another write, it joins that transaction.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transact(Access::Write, "COMMIT", work)
    }

    /// Like `write`, but the commit also survives a power cut once this has returned.
    pub fn write_durably<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.transact(Access::DurableWrite, "COMMIT", work)
    }

    /// Like `write`, but the transaction is always rolled back.
    pub fn dry_run<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(self.transaction.is_none(), "a dry run cannot be part of another transaction");
        self.transact(Access::Write, "ROLLBACK", work)
    }

    fn transact<T>(&mut self, access: Access, end: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(outer) = self.transaction {
            ensure!(outer != Access::Snapshot || access == outer, "a write cannot be part of a snapshot");
            return work(self);
        }
        self.transaction = Some(access);
        self.unreadable.begin_transaction();
        let result = self.sql.0.begin(access).and_then(|()| work(self));
        let journal = std::mem::take(&mut self.journal);
        let result = result.and_then(|value| {
            journal.write(&mut self.sql)?;
            self.spend_log.write(&mut self.sql)?;
            self.sql.0.script(end)?;
            if end == "COMMIT" {
                self.unreadable.commit();
            }
            Ok(value)
        });
        if result.is_err() {
            self.spend_log.discard();
            // The rollback fails if the transaction or the connection is gone already, which is harmless.
            let _ = self.sql.0.script("ROLLBACK");
        }
        self.transaction = None;
        result
    }
}

//! The SQLite driver, for a ledger in a local file.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, Statement, ToSql,
    config::DbConfig,
    types::{Assign, ValueRef},
};
use smallvec::SmallVec;

use super::{Access, Database, Driver, Lock, Row, SqlError, Value, Visit};
use crate::ledger::{
    pace::LOCK_POLL_INTERVAL,
    private_file,
    sqlite_files::{self, FileWatch},
};

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns false once a connection has waited long enough for a lock. SQLite's own handler comes to sleep for 100 ms at
/// a time, and would miss the short pauses of long work.
fn wait_for_lock(earlier_waits: i32) -> bool {
    std::thread::sleep(LOCK_POLL_INTERVAL);
    LOCK_POLL_INTERVAL * earlier_waits.unsigned_abs() < LOCK_TIMEOUT
}

pub struct Sqlite {
    /// This is declared before the connection so that it is dropped first.
    watch: Option<FileWatch>,
    connection: Connection,
    path: PathBuf,
    syncs_commits: bool,
}

impl Sqlite {
    pub fn open(path: &Path, create: bool) -> Result<Self> {
        // An absolute path is never taken for a URI or for `:memory:`.
        let path = std::path::absolute(path)?;
        sqlite_files::ensure_none_lost(&path)?;
        // SQLite says only "unable to open", so the file system is asked first. The file is opened here only when it
        // is new: closing any descriptor of it would release the locks of this process's other connections.
        match fs::metadata(&path) {
            Ok(found) if !found.is_file() => bail!("it is not a file"),
            // SQLite would treat a one-byte file as empty, and overwrite it.
            Ok(found) if found.len() == 1 => bail!("the file is not a streamgauge ledger"),
            Ok(_) => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            Err(_) if !create => bail!("it does not exist; `streamgauge serve` creates it"),
            Err(_) => {
                // SQLite gives its -wal and -shm files the mode of this one.
                private_file::options().append(true).create(true).open(&path)?;
            }
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(&path, flags).map_err(classify)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(classify)?;
        connection.busy_handler(Some(wait_for_lock)).map_err(classify)?;
        connection.set_prepared_statement_cache_capacity(128);
        Ok(Self { watch: None, connection, path, syncs_commits: true })
    }

    /// Fails if the ledger's files were deleted or replaced. Inside a transaction it does nothing, because the check
    /// after the commit covers all of it.
    fn check_files(&mut self) -> Result<()> {
        if let Some(watch) = &mut self.watch
            && self.connection.is_autocommit()
        {
            watch.check(&self.connection)?;
        }
        Ok(())
    }

    fn first_column(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        self.query(statement, parameters, &mut |row| {
            texts.push(row.text(0)?.to_owned());
            Ok(())
        })?;
        Ok(texts)
    }

    fn use_wal(&mut self) -> Result<()> {
        // Changing the journal mode ignores the busy timeout, so processes that create a ledger together retry here.
        let mut tries_left = 100;
        loop {
            match self.connection.execute_batch("PRAGMA journal_mode = WAL") {
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && tries_left > 0 => {
                    tries_left -= 1;
                    std::thread::sleep(Duration::from_millis(10));
                }
                // A copy that cannot be written can still be reported on.
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::ReadOnly) => return Ok(()),
                result => return result.map_err(classify),
            }
        }
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        // The check keeps a connection whose files are lost from touching their replacements as it closes.
        let _ = self.check_files();
    }
}

impl Driver for Sqlite {
    fn database(&self) -> Database {
        Database::Sqlite
    }

    fn begin(&mut self, access: Access) -> Result<()> {
        if access == Access::Snapshot {
            self.execute("BEGIN", &[])?;
            return Ok(());
        }
        let sync = access != Access::Write;
        if sync != self.syncs_commits {
            self.script(if sync { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" })?;
            self.syncs_commits = sync;
        }
        self.execute("BEGIN IMMEDIATE", &[])?;
        Ok(())
    }

    fn lock(&mut self, _: Lock) -> Result<()> {
        Ok(())
    }

    fn try_lock(&mut self, _: Lock) -> Result<bool> {
        Ok(true)
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        self.connection.execute_batch(statements).map_err(classify)?;
        // A commit counts only if it went to the file that the next start will open.
        self.check_files()
    }

    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        self.check_files()?;
        let mut statement = self.connection.prepare_cached(statement).map_err(classify)?;
        bind(&mut statement, parameters, &[])?;
        Ok(statement.raw_execute().map_err(classify)? as u64)
    }

    fn query(&mut self, statement: &str, parameters: &[Value], visit: Visit) -> Result<()> {
        self.check_files()?;
        let mut statement = self.connection.prepare_cached(statement).map_err(classify)?;
        bind(&mut statement, parameters, &[])?;
        visit_rows(&mut statement, visit)
    }

    fn query_keys(&mut self, statement: &str, keys: &[Value], visit: Visit) -> Result<()> {
        self.query_each(&statement.replace("?*", "?1"), 1, keys, visit)
    }

    fn insert(&mut self, into: &str, on_conflict: &str, width: usize, values: &[Value]) -> Result<()> {
        // A failure undoes the whole transaction, so SQLite need not keep a journal to undo the statement alone.
        let statement = format!("INSERT OR FAIL INTO {into} VALUES ({}) {on_conflict}", vec!["?"; width].join(","));
        self.query_each(&statement, width, values, &mut |_| Ok(()))
    }

    /// The values of a request's row take 3 KB, so those of a whole backlog would take far more than its records.
    fn rows_per_insert(&self) -> usize {
        64
    }

    fn query_each(&mut self, statement: &str, width: usize, values: &[Value], visit: Visit) -> Result<()> {
        self.check_files()?;
        let mut statement = self.connection.prepare_cached(statement).map_err(classify)?;
        let mut bound: &[Value] = &[];
        for parameters in values.chunks(width) {
            bind(&mut statement, parameters, bound)?;
            bound = parameters;
            visit_rows(&mut statement, visit)?;
        }
        Ok(())
    }

    fn delete(&mut self, table: &str, key: &[&str], values: &[Value]) -> Result<()> {
        let statement = format!("DELETE FROM {table} WHERE {} = ?", key.join(" = ? AND "));
        self.query_each(&statement, key.len(), values, &mut |_| Ok(()))
    }

    fn tables(&mut self) -> Result<Vec<String>> {
        self.first_column("SELECT name FROM sqlite_schema WHERE type = 'table'", &[])
    }

    fn columns(&mut self, table: &str) -> Result<Vec<String>> {
        self.first_column("SELECT name FROM pragma_table_info(?1)", &[table.into()])
    }

    fn adopt(&mut self) -> Result<()> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(classify)?;
        self.script(
            "PRAGMA page_size = 8192; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -4096;
             PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 2048; PRAGMA journal_size_limit = 33554432",
        )?;
        self.use_wal()?;
        // A new ledger has no WAL until it is first read.
        self.tables()?;
        self.watch = FileWatch::start(&self.path);
        Ok(())
    }
}

/// `bound` are the values that the statement has already. Most of a wide row is the same as the row before.
fn bind(statement: &mut Statement, parameters: &[Value], bound: &[Value]) -> Result<()> {
    for (index, value) in parameters.iter().enumerate() {
        if bound.get(index) != Some(value) {
            statement.raw_bind_parameter(index + 1, value).map_err(classify)?;
        }
    }
    Ok(())
}

fn visit_rows(statement: &mut Statement, visit: Visit) -> Result<()> {
    let width = statement.column_count();
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(classify)? {
        let values: SmallVec<[Value; 8]> = (0..width)
            .map(|column| match row.get_ref_unwrap(column) {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(int) => Value::Int(int),
                ValueRef::Real(real) => Value::Real(real),
                ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text)),
                ValueRef::Blob(bytes) => bytes.into(),
            })
            .collect();
        visit(Row(&values))?;
    }
    Ok(())
}

impl ToSql for Value<'_> {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Int(int) => ValueRef::Integer(*int),
            Self::Real(real) => ValueRef::Real(*real),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(parameter)
    }
}

/// Turns a SQLite error into a [`SqlError`].
fn classify(error: rusqlite::Error) -> anyhow::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            SqlError::Unavailable("the ledger is locked by another process".into())
        }
        Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig) => SqlError::BadData(error.to_string()),
        Some(ErrorCode::NotADatabase) => SqlError::Broken("the file is not a streamgauge ledger".into()),
        Some(ErrorCode::DatabaseCorrupt) => SqlError::Broken("the ledger is corrupt; restore it from a backup".into()),
        Some(ErrorCode::DiskFull) => SqlError::Broken("the ledger's disk is full".into()),
        Some(ErrorCode::SystemIoFailure) => {
            SqlError::Broken("the ledger's disk failed to read or write; it may be full".into())
        }
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
            SqlError::Broken(format!("no permission to use the ledger's file or directory ({error})"))
        }
        _ => SqlError::Broken(error.to_string()),
    }
    .into()
}

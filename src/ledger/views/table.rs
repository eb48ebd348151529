//! The tables that have typed columns: how they are created, extended and written.

use std::sync::LazyLock;

use anyhow::Result;

use super::columns::{Column, Kind, OF_ATTEMPTS, OF_MINUTES, OF_REQUESTS, OF_TASKS};
use crate::ledger::sql::{Sql, Value};

/// The prefix of the columns of `requests` that hold the last attempt.
pub const LAST_ATTEMPT: &str = "attempt_";

const INTEGER: &str = "BIGINT NOT NULL";
const TEXT: &str = "TEXT NOT NULL";
const BYTES: &str = "BYTEA NOT NULL";

/// `call_id` is NULL for the first try of a call, and `task_id` is NULL where it is the text of `id`.
pub static REQUESTS: LazyLock<TypedTable> = LazyLock::new(|| {
    TypedTable::new("requests", &[("id", BYTES)])
        .with(&[("arrived_at", INTEGER), ("call_id", "BYTEA"), ("task_id", "TEXT"), ("superseded", INTEGER)])
        .with(&[("itl", BYTES), ("body", BYTES)])
        .with_typed("", OF_REQUESTS)
        .with_typed(LAST_ATTEMPT, OF_ATTEMPTS)
});

/// It holds every attempt but the last of each request. `attempt` counts from 0.
pub static EARLIER_ATTEMPTS: LazyLock<TypedTable> = LazyLock::new(|| {
    TypedTable::new("earlier_attempts", &[("arrived_at", INTEGER), ("request_id", BYTES), ("attempt", INTEGER)])
        .with_typed("", OF_ATTEMPTS)
});

pub static TASKS: LazyLock<TypedTable> = LazyLock::new(|| {
    TypedTable::new("tasks", &[("id", TEXT), ("tenant", TEXT)])
        .with(&[("ended_at", INTEGER), ("due_at", "BIGINT"), ("body", BYTES)])
        .with_typed("", OF_TASKS)
});

/// It holds how each backend or instance was used. `totals` is NULL for a minute that had no hourly price.
pub static MINUTES: LazyLock<TypedTable> = LazyLock::new(|| {
    TypedTable::new("minutes", &[("minute", INTEGER), ("backend", TEXT), ("instance", TEXT)])
        .with(&[("needs_work", INTEGER), ("totals", "BYTEA"), ("body", BYTES)])
        .with_typed("", OF_MINUTES)
});

/// A table's columns in the order in which rows give their values: the key, the program's own, and the typed ones.
pub struct TypedTable {
    name: &'static str,
    key_length: usize,
    /// Each column's name and SQL type.
    columns: Vec<(String, &'static str)>,
}

/// Returns the name under which a public column is stored.
pub fn stored_name(prefix: &str, name: &str) -> String {
    match name.strip_suffix("_ms") {
        Some(stem) => format!("{prefix}{stem}_us"),
        None => format!("{prefix}{name}"),
    }
}

/// Creates the tables that do not exist, and adds the columns that the others lack. For a new ledger it extends
/// nothing, because a table with one of these names would be another program's.
pub fn create_or_extend_tables(sql: &mut Sql, is_new: bool) -> Result<()> {
    for table in [&REQUESTS, &EARLIER_ATTEMPTS, &TASKS, &MINUTES] {
        let TypedTable { name, key_length, columns } = &**table;
        let existing = if is_new { Vec::new() } else { sql.0.columns(name)? };
        let missing = columns.iter().filter(|(column, _)| !existing.contains(column));
        let definitions: Vec<_> = missing.map(|(column, sql_type)| format!("{column} {sql_type}")).collect();
        if existing.is_empty() {
            let key = names(&columns[..*key_length]);
            sql.0.script(&format!("CREATE TABLE {name} ({}, PRIMARY KEY ({key}))", definitions.join(", ")))?;
            continue;
        }
        for definition in definitions {
            sql.0.script(&format!("ALTER TABLE {name} ADD COLUMN {definition}"))?;
        }
    }
    Ok(())
}

fn names(columns: &[(String, &str)]) -> String {
    columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
}

impl TypedTable {
    fn new(name: &'static str, key: &[(&str, &'static str)]) -> Self {
        Self { name, key_length: key.len(), columns: Vec::new() }.with(key)
    }

    fn with(mut self, columns: &[(&str, &'static str)]) -> Self {
        self.columns.extend(columns.iter().map(|&(name, sql_type)| (name.to_owned(), sql_type)));
        self
    }

    fn with_typed<T>(mut self, prefix: &str, columns: &[Column<T>]) -> Self {
        for &Column(name, kind, ..) in columns {
            let sql_type = match kind {
                Kind::Text | Kind::Money | Kind::Json => "TEXT",
                Kind::Integer | Kind::Boolean | Kind::Millis | Kind::Time => "BIGINT",
                Kind::Real => "DOUBLE PRECISION",
            };
            self.columns.push((stored_name(prefix, name), sql_type));
        }
        self
    }

    /// Inserts rows whose keys are new.
    pub fn insert<'a>(&self, sql: &mut Sql, rows: impl Iterator<Item: Iterator<Item = Value<'a>>>) -> Result<()> {
        self.write(sql, "", rows)
    }

    /// Like `insert`, but a row replaces the one that has its key.
    pub fn upsert<'a>(&self, sql: &mut Sql, rows: impl Iterator<Item: Iterator<Item = Value<'a>>>) -> Result<()> {
        let mut rows = rows.peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        let (key, others) = self.columns.split_at(self.key_length);
        let updates: Vec<_> = others.iter().map(|(name, _)| format!("{name} = excluded.{name}")).collect();
        self.write(sql, &format!("ON CONFLICT ({}) DO UPDATE SET {}", names(key), updates.join(", ")), rows)
    }

    fn write<'a>(
        &self,
        sql: &mut Sql,
        on_conflict: &str,
        mut rows: impl Iterator<Item: Iterator<Item = Value<'a>>>,
    ) -> Result<()> {
        let into = format!("{} ({})", self.name, names(&self.columns));
        let mut values = Vec::new();
        loop {
            values.clear();
            for row in rows.by_ref().take(sql.0.rows_per_insert()) {
                values.extend(row);
            }
            if values.is_empty() {
                return Ok(());
            }
            sql.0.insert(&into, on_conflict, self.columns.len(), &values)?;
        }
    }
}

//! The PostgreSQL driver, for a ledger that replicas share.
//!
//! A pooler in transaction mode may give each transaction another server session, so nothing here outlives a
//! transaction: settings are `SET LOCAL`, the lock is a transaction's, and no statement is prepared by name. Each
//! statement is sent together with its parameters and their types, which still takes only one round trip.

use std::error::Error;

use anyhow::Result;
use bytes::BytesMut;
use postgres::{
    Client,
    fallible_iterator::FallibleIterator,
    types::{FromSql, IsNull, ToSql, Type, to_sql_checked},
};
use smallvec::SmallVec;

use super::{Access, Driver, PostgresUrl, Row, Value, Visit, postgres_error::classify, postgres_login};

const BEGIN_SNAPSHOT: &str = "
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL lock_timeout = '5s'";

/// An advisory lock admits one writer at a time, as SQLite does, so no write has to reason about another. A replica
/// that freezes while it holds the lock loses its connection, and the others go on. Commits are durable even if the
/// server's default says otherwise.
const BEGIN_WRITE: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '5s';
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL enable_seqscan = off;
    SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_advisory_xact_lock(1936157557, hashtext(current_schema()))";

/// This bounds the size of one message to the server.
const MAX_ROWS_PER_INSERT: usize = 512;

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub struct Postgres {
    client: Client,
}

impl Postgres {
    pub fn connect(url: &PostgresUrl) -> Result<Self> {
        Ok(Self { client: postgres_login::connect(url)? })
    }

    fn visit_rows(&mut self, statement: &str, parameters: Vec<Parameter>, visit: Visit) -> Result<()> {
        let mut rows = self.client.query_typed_raw(&translate(statement), parameters).map_err(classify)?;
        while let Some(row) = rows.next().map_err(classify)? {
            let values: Result<SmallVec<[Value; 8]>, _> = (0..row.len()).map(|column| row.try_get(column)).collect();
            visit(Row(&values.map_err(classify)?))?;
        }
        Ok(())
    }

    /// Sends each column as an array, so that the statement which the server must parse does not grow with the rows.
    fn insert_columns(&mut self, into: &str, on_conflict: &str, columns: &[Vec<&Value>]) -> Result<()> {
        let mut parameters: Vec<Parameter> = Vec::new();
        let mut expressions = Vec::new();
        for column in columns {
            match array_type(column.iter().copied()) {
                Some(kind) => {
                    parameters.push((column, kind));
                    expressions.push(format!("unnest(${})", parameters.len()));
                }
                None => expressions.push("NULL".to_owned()),
            }
        }
        let statement = format!("INSERT INTO {into} SELECT {} {on_conflict}", expressions.join(", "));
        self.client.execute_typed(&statement, &parameters).map_err(classify)?;
        Ok(())
    }
}

/// Rewrites the placeholders of a statement in PostgreSQL's syntax.
fn translate(statement: &str) -> String {
    statement.replace("?*", "ANY(?1)").replace('?', "$")
}

fn with_types<'a>(values: &'a [Value]) -> Vec<Parameter<'a>> {
    let type_of = |value: &Value| match value {
        // The server infers the type from the statement.
        Value::Null => Type::UNKNOWN,
        Value::Int(_) => Type::INT8,
        Value::Real(_) => Type::FLOAT8,
        Value::Text(_) => Type::TEXT,
        Value::Blob(_) => Type::BYTEA,
    };
    values.iter().map(|value| (value as _, type_of(value))).collect()
}

/// Returns `None` if every value is NULL.
fn array_type<'a>(values: impl IntoIterator<Item = &'a Value<'a>>) -> Option<Type> {
    values.into_iter().find_map(|value| match value {
        Value::Null => None,
        Value::Int(_) => Some(Type::INT8_ARRAY),
        Value::Real(_) => Some(Type::FLOAT8_ARRAY),
        Value::Text(_) => Some(Type::TEXT_ARRAY),
        Value::Blob(_) => Some(Type::BYTEA_ARRAY),
    })
}

impl Driver for Postgres {
    fn begin(&mut self, access: Access) -> Result<()> {
        match access {
            Access::Snapshot => self.script(BEGIN_SNAPSHOT),
            Access::Write | Access::DurableWrite => self.script(BEGIN_WRITE),
        }
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        self.client.batch_execute(statements).map_err(classify)
    }

    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        self.client.execute_typed(&translate(statement), &with_types(parameters)).map_err(classify)
    }

    fn query(&mut self, statement: &str, parameters: &[Value], visit: Visit) -> Result<()> {
        self.visit_rows(statement, with_types(parameters), visit)
    }

    fn query_keys(&mut self, statement: &str, keys: &[Value], visit: Visit) -> Result<()> {
        match array_type(keys) {
            Some(kind) => self.visit_rows(statement, vec![(&keys, kind)], visit),
            // NULL equals nothing.
            None => Ok(()),
        }
    }

    fn insert(&mut self, into: &str, on_conflict: &str, width: usize, values: &[Value]) -> Result<()> {
        for rows in values.chunks(MAX_ROWS_PER_INSERT * width) {
            let column = |index: usize| rows.iter().skip(index).step_by(width).collect();
            let columns: Vec<_> = (0..width).map(column).collect();
            self.insert_columns(into, on_conflict, &columns)?;
        }
        Ok(())
    }

    /// Lists only the table that marks a ledger, because ours may share a schema with other programs' tables.
    fn tables(&mut self) -> Result<Vec<String>> {
        let statement =
            "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'streamgauge'";
        let rows = self.client.query_typed(statement, &[]).map_err(classify)?;
        rows.iter().map(|row| row.try_get(0).map_err(classify)).collect()
    }

    fn adopt(&mut self) -> Result<()> {
        Ok(())
    }
}

type BoxError = Box<dyn Error + Sync + Send>;

impl ToSql for Value<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(int) => int.to_sql_checked(kind, out),
            Self::Real(real) => real.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Blob(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(match *kind {
            Type::INT8 => Self::Int(i64::from_sql(kind, raw)?),
            Type::INT4 => Self::Int(i32::from_sql(kind, raw)?.into()),
            Type::BOOL => Self::Int(bool::from_sql(kind, raw)?.into()),
            Type::FLOAT8 => Self::Real(f64::from_sql(kind, raw)?),
            Type::TEXT => Self::Text(String::from_utf8_lossy(raw)),
            Type::BYTEA => raw.into(),
            _ => return Err(format!("the type {kind} is not used in a ledger").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, BoxError> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

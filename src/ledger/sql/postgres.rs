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

use super::{Access, Database, Driver, Lock, PostgresUrl, Row, Value, Visit, postgres_error::classify, postgres_login};

const BEGIN_SNAPSHOT: &str = "
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL lock_timeout = '5s'";

/// Writes run at the same time, and each statement sees what the others have committed by then. A replica that freezes
/// while it holds a lock loses its connection, and the others go on. Commits are durable even if the server's default
/// says otherwise.
const BEGIN_WRITE: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '5s';
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL enable_seqscan = off;
    SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

/// The key of the advisory lock that writes share, and that a migration holds alone. Release 0.1.0 holds it alone for
/// every write. The key of each `Lock` is this plus its number.
const LEDGER_LOCK: i32 = 1_936_157_557;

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
}

/// Returns a call of one of the functions that take an advisory lock. Ledgers in different schemas do not share locks.
fn lock_call(function: &str, key: i32) -> String {
    format!("SELECT {function}({key}, hashtext(current_schema()))")
}

/// Splits rows of `width` values into columns.
fn columns_of<'a>(values: &'a [Value<'a>], width: usize) -> Vec<Vec<&'a Value<'a>>> {
    (0..width).map(|index| values.iter().skip(index).step_by(width).collect()).collect()
}

/// Returns a `SELECT` that yields the rows of `columns`, and its parameters. Each column is sent as one array, so the
/// statement that the server must parse does not grow with the rows.
fn select_rows<'a>(columns: &'a [Vec<&'a Value<'a>>]) -> (String, Vec<Parameter<'a>>) {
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
    (format!("SELECT {}", expressions.join(", ")), parameters)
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
    fn database(&self) -> Database {
        Database::Postgres
    }

    fn begin(&mut self, access: Access) -> Result<()> {
        let function = match access {
            Access::Snapshot => return self.script(BEGIN_SNAPSHOT),
            Access::Write | Access::DurableWrite => "pg_advisory_xact_lock_shared",
            Access::Migration => "pg_advisory_xact_lock",
        };
        self.script(&format!("{BEGIN_WRITE}; {}", lock_call(function, LEDGER_LOCK)))
    }

    fn lock(&mut self, lock: Lock) -> Result<()> {
        self.script(&lock_call("pg_advisory_xact_lock", LEDGER_LOCK + lock as i32))
    }

    fn try_lock(&mut self, lock: Lock) -> Result<bool> {
        let statement = lock_call("pg_try_advisory_xact_lock", LEDGER_LOCK + lock as i32);
        self.client.query_typed_one(&statement, &[]).and_then(|row| row.try_get(0)).map_err(classify)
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
        let columns = columns_of(values, width);
        let (rows, parameters) = select_rows(&columns);
        self.client
            .execute_typed(&format!("INSERT INTO {into} {rows} {on_conflict}"), &parameters)
            .map_err(classify)?;
        Ok(())
    }

    fn query_each(&mut self, statement: &str, width: usize, values: &[Value], visit: Visit) -> Result<()> {
        let columns = columns_of(values, width);
        let (rows, parameters) = select_rows(&columns);
        let names: Vec<_> = (1..=width).map(|number| format!("p{number}")).collect();
        let for_each = statement.replace('?', "given.p");
        let statement =
            format!("SELECT found.* FROM ({rows}) AS given ({}), LATERAL ({for_each}) AS found", names.join(", "));
        self.visit_rows(&statement, parameters, visit)
    }

    fn delete(&mut self, table: &str, key: &[&str], values: &[Value]) -> Result<()> {
        let columns = columns_of(values, key.len());
        let (rows, parameters) = select_rows(&columns);
        let statement = format!("DELETE FROM {table} WHERE ({}) IN ({rows})", key.join(", "));
        self.client.execute_typed(&statement, &parameters).map_err(classify)?;
        Ok(())
    }

    /// Lists only the table that marks a ledger, because ours may share a schema with other programs' tables.
    fn tables(&mut self) -> Result<Vec<String>> {
        let statement =
            "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'streamgauge'";
        let rows = self.client.query_typed(statement, &[]).map_err(classify)?;
        rows.iter().map(|row| row.try_get(0).map_err(classify)).collect()
    }

    fn columns(&mut self, table: &str) -> Result<Vec<String>> {
        let statement = "SELECT column_name::text FROM information_schema.columns \
            WHERE table_schema = current_schema() AND table_name = $1 ORDER BY ordinal_position";
        let rows = self.client.query_typed(statement, &[(&table, Type::TEXT)]).map_err(classify)?;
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

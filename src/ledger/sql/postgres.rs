//! The PostgreSQL driver, for a ledger that replicas share.

use std::{collections::HashMap, error::Error, sync::mpsc, time::Duration};

use anyhow::Result;
use bytes::BytesMut;
use postgres::{
    Client, Statement,
    fallible_iterator::FallibleIterator,
    types::{FromSql, IsNull, ToSql, Type, to_sql_checked},
};
use smallvec::SmallVec;
use tokio::sync::Semaphore;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Access, Driver, PostgresUrl, Row, SqlError, Value, Visit, insert_statement};
use crate::background::{self, Priority};

/// The settings of each connection. Commits are durable even if the server's default says otherwise.
const SESSION: &str = "
    SET lock_timeout = '5s';
    SET client_min_messages = error;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// An advisory lock admits one writer at a time, as SQLite does, so no write has to reason about another. A replica
/// that freezes while it holds the lock loses its connection, and the others go on.
const BEGIN_WRITE: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL enable_seqscan = off;
    SET LOCAL jit = off;
    SELECT pg_advisory_xact_lock(1936157557, hashtext(current_schema()))";

/// Inserts come in only these sizes, so that few statements have to be prepared.
const ROWS_PER_INSERT: [usize; 5] = [256, 64, 16, 4, 1];

/// The limit on login threads, which would otherwise pile up while a server hangs.
const MAX_LOGINS: usize = 64;

pub struct Postgres {
    client: Client,
    prepared: HashMap<String, Statement>,
}

impl Postgres {
    pub fn connect(url: &PostgresUrl) -> Result<Self> {
        static LOGINS: Semaphore = Semaphore::const_new(MAX_LOGINS);
        let no_answer = || SqlError::Unavailable("PostgreSQL takes the connection but does not answer".into());
        let config = url.config.clone();
        let tls = url.tls()?;
        let permit = LOGINS.try_acquire().map_err(|_| no_answer())?;

        // `connect_timeout` covers only the TCP handshake, so the login runs on a thread that we can stop waiting for.
        let tries = config.get_hosts().len() as u32 + 1;
        let login_timeout = config.get_connect_timeout().map_or(Duration::MAX, |timeout| timeout.saturating_mul(tries));
        let (sender, logged_in) = mpsc::channel();
        background::spawn("login", Priority::Normal, move || {
            // A panic fails this login alone, and must not mark the server as unhealthy.
            if let Some(result) = background::survive(|| log_in(&config, tls)) {
                let _ = sender.send(result);
            }
            drop(permit);
        })?;
        let client = logged_in.recv_timeout(login_timeout).map_err(|_| no_answer())?.map_err(classify)?;
        Ok(Self { client, prepared: HashMap::new() })
    }

    /// Returns the prepared statement that is cached under `name`. `text` is called only if there is none yet.
    fn prepare(&mut self, name: &str, text: impl FnOnce() -> String) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(name) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(&text().replace("?*", "ANY(?1)").replace('?', "$")).map_err(classify)?;
        self.prepared.insert(name.to_owned(), statement.clone());
        Ok(statement)
    }

    fn visit_rows(&mut self, statement: &str, parameters: &[impl ToSql], visit: Visit) -> Result<()> {
        let statement = self.prepare(statement, || statement.to_owned())?;
        let mut rows = self.client.query_raw(&statement, parameters).map_err(classify)?;
        while let Some(row) = rows.next().map_err(classify)? {
            let values: Result<SmallVec<[Value; 8]>, _> = (0..row.len()).map(|column| row.try_get(column)).collect();
            visit(Row(&values.map_err(classify)?))?;
        }
        Ok(())
    }

    fn run(&mut self, statement: &Statement, parameters: &[Value]) -> Result<u64> {
        let parameters: Vec<_> = parameters.iter().map(|value| value as &(dyn ToSql + Sync)).collect();
        self.client.execute(statement, &parameters).map_err(classify)
    }
}

fn log_in(config: &postgres::Config, tls: MakeRustlsConnect) -> Result<Client, postgres::Error> {
    let mut client = config.connect(tls)?;
    client.batch_execute(SESSION)?;
    Ok(client)
}

impl Driver for Postgres {
    fn begin(&mut self, access: Access) -> Result<()> {
        match access {
            Access::Snapshot => self.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
            Access::Write | Access::DurableWrite => self.script(BEGIN_WRITE),
        }
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        self.client.batch_execute(statements).map_err(classify)
    }

    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        let statement = self.prepare(statement, || statement.to_owned())?;
        self.run(&statement, parameters)
    }

    fn query(&mut self, statement: &str, parameters: &[Value], visit: Visit) -> Result<()> {
        self.visit_rows(statement, parameters, visit)
    }

    fn query_keys(&mut self, statement: &str, keys: &[Value], visit: Visit) -> Result<()> {
        self.visit_rows(statement, &[keys], visit)
    }

    fn insert(&mut self, into: &str, on_conflict: &str, width: usize, mut values: &[Value]) -> Result<()> {
        for rows in ROWS_PER_INSERT {
            while let Some((now, later)) = values.split_at_checked(rows * width) {
                let name = format!("{rows} {into} {on_conflict}");
                let statement = self.prepare(&name, || insert_statement(into, on_conflict, width, rows))?;
                self.run(&statement, now)?;
                values = later;
            }
        }
        Ok(())
    }

    /// Lists only the table that marks a ledger, because ours may share a schema with other programs' tables.
    fn tables(&mut self) -> Result<Vec<String>> {
        let statement = "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1";
        let rows = self.client.query(statement, &[&"streamgauge"]).map_err(classify)?;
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
            Self::Int(int) if *kind == Type::INT4 => i32::try_from(*int)?.to_sql(kind, out),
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

/// Turns a PostgreSQL error into a [`SqlError`]. The server's details and hints are left out, because they span lines
/// and quote data.
fn classify(error: postgres::Error) -> anyhow::Error {
    let Some(db_error) = error.as_db_error() else {
        let is_network = error.is_closed()
            || error.source().is_none_or(|cause| {
                cause.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData)
            });
        let text = format!("PostgreSQL: {:#}", anyhow::Error::new(error));
        return if is_network { SqlError::Unavailable(text) } else { SqlError::Broken(text) }.into();
    };
    let text = format!("PostgreSQL: {}", db_error.message());
    match db_error.code().code() {
        "53100" => SqlError::Broken(format!("the ledger's disk is full ({text})")),
        "55P03" => SqlError::Unavailable("the ledger is locked by another process".into()),
        code => match &code[..2] {
            "22" | "23" | "54" => SqlError::BadData(text),
            "08" | "25" | "40" | "53" | "57" => SqlError::Unavailable(text),
            _ => SqlError::Broken(text),
        },
    }
    .into()
}

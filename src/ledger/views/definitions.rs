//! The SQL of the views. They are a public interface, so a column keeps its name, its type and its position.

use anyhow::Result;

use super::{
    columns::{Column, Kind, OF_ATTEMPTS, OF_MINUTES, OF_REQUESTS, OF_TASKS},
    table::{LAST_ATTEMPT, stored_name},
};
use crate::ledger::{
    REPLICA_TIMEOUT,
    minute::MINUTE,
    sql::{Database, Sql},
};

/// The columns of its last attempt that `requests_v1` shows as the request's own, as the export does.
const FROM_LAST_ATTEMPT: &[&str] = &[
    "backend",
    "served_model",
    "service_tier",
    "backend_request_id",
    "input_tokens",
    "cached_input_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "output_tokens",
    "reasoning_tokens",
    "extra_usage",
];

/// The columns of its request that `attempts_v1` repeats, so that most queries need no join.
const FROM_REQUEST: &[&str] = &["tenant", "task_type", "labels", "api", "client"];

/// Creates the views, or brings them up to date.
pub fn create_views(sql: &mut Sql) -> Result<()> {
    let database = sql.database();
    let views = [
        ("requests_v1", requests(database)),
        ("attempts_v1", attempts(database)),
        ("tasks_v1", tasks(database)),
        ("idle_costs_v1", idle_costs(database)),
    ];
    for (name, selects) in views {
        let existing = sql.0.columns(name)?;
        let selects: Vec<_> = selects.into_iter().map(|select| select.into_sql(&existing)).collect();
        let query = selects.join(" UNION ALL ");
        sql.0.script(&match database {
            Database::Sqlite => format!("DROP VIEW IF EXISTS {name}; CREATE VIEW {name} AS {query}"),
            // Replacing a view keeps its grants, and the views that users have built on it.
            Database::Postgres => format!("CREATE OR REPLACE VIEW {name} AS {query}"),
        })?;
    }
    Ok(())
}

fn requests(database: Database) -> Vec<Select> {
    let mut select = Select::of_request(database, "requests", "id");
    select.add_typed("requests.", OF_REQUESTS.iter());
    let last_attempt = format!("requests.{LAST_ATTEMPT}");
    select.add_typed(&last_attempt, named(OF_ATTEMPTS, FROM_LAST_ATTEMPT));
    select.add("usage_source", &format!("COALESCE({last_attempt}usage_source, 'none')"));
    vec![select]
}

fn attempts(database: Database) -> Vec<Select> {
    let select = |tables: &'static str, index: &str, prefix: &str| {
        let mut select = Select::of_request(database, tables, "request_id");
        select.add("attempt", index);
        select.add("requested_model", "requests.model");
        select.add_typed("requests.", named(OF_REQUESTS, FROM_REQUEST));
        select.add_typed(prefix, OF_ATTEMPTS.iter());
        select
    };
    vec![
        select("earlier_attempts AS earlier JOIN requests ON id = request_id", "earlier.attempt", "earlier."),
        select("requests WHERE attempts > 0", "requests.attempts - 1", &format!("requests.{LAST_ATTEMPT}")),
    ]
}

fn tasks(database: Database) -> Vec<Select> {
    let mut select = Select::from(database, "tasks");
    select.add("id", "id");
    select.add("tenant", "NULLIF(tenant, '')");
    select.add_time("ended_at", "ended_at");
    select.add_typed("", OF_TASKS.iter());
    vec![select]
}

fn idle_costs(database: Database) -> Vec<Select> {
    let now = match database {
        Database::Sqlite => "strftime('%s', 'now') * 1000000",
        Database::Postgres => "CAST(EXTRACT(EPOCH FROM now()) * 1000000 AS BIGINT)",
    };
    let timeout = REPLICA_TIMEOUT.micros();
    let oldest_in_flight = format!("SELECT MIN(oldest_attempt) FROM replicas WHERE seen_at > {now} - {timeout}");
    let oldest_without_share = "SELECT MIN(arrived_at) FROM unshared";
    let ends_before = |query: &str| format!("minute + {MINUTE} <= COALESCE(({query}), {})", i64::MAX);

    let mut select = Select::from(database, "minutes WHERE totals IS NOT NULL");
    select.add_time("minute", "minute");
    select.add("backend", "backend");
    select.add("instance", "NULLIF(instance, '')");
    select
        .add("cost_final", &format!("({} AND {})", ends_before(&oldest_in_flight), ends_before(oldest_without_share)));
    select.add_typed("", OF_MINUTES.iter());
    vec![select]
}

fn named<T>(columns: &'static [Column<T>], names: &[&str]) -> impl Iterator<Item = &'static Column<T>> {
    columns.iter().filter(|Column(name, ..)| names.contains(name))
}

/// A `SELECT` that is being built.
struct Select {
    database: Database,
    tables: &'static str,
    /// Each column's name and expression.
    columns: Vec<(String, String)>,
}

impl Select {
    fn from(database: Database, tables: &'static str) -> Self {
        Self { database, tables, columns: Vec::new() }
    }

    /// Starts with the columns that identify a request, whose id is given the name `id_name`.
    fn of_request(database: Database, tables: &'static str, id_name: &str) -> Self {
        let id = id_text(database, "requests.id");
        let mut select = Self::from(database, tables);
        select.add(id_name, &id);
        select.add("task_id", &format!("COALESCE(requests.task_id, {id})"));
        select.add("call_id", &id_text(database, "COALESCE(requests.call_id, requests.id)"));
        select.add_time("arrived_at", "requests.arrived_at");
        select
    }

    fn add(&mut self, name: &str, expression: &str) {
        self.columns.push((name.to_owned(), expression.to_owned()));
    }

    /// Adds an indexed time, both as a time and as the stored number, because only the number can use the index.
    fn add_time(&mut self, name: &str, stored: &str) {
        self.add(name, &convert(self.database, Kind::Time, stored));
        self.add(&format!("{name}_us"), stored);
    }

    fn add_typed<T: 'static>(&mut self, prefix: &str, columns: impl Iterator<Item = &'static Column<T>>) {
        for &Column(name, kind, ..) in columns {
            self.add(name, &convert(self.database, kind, &stored_name(prefix, name)));
        }
    }

    /// The `existing` columns of the view keep their positions, and new ones follow them.
    fn into_sql(mut self, existing: &[String]) -> String {
        self.columns.sort_by_key(|(name, _)| existing.iter().position(|old| old == name).unwrap_or(usize::MAX));
        let list: Vec<_> = self.columns.iter().map(|(name, expression)| format!("{expression} AS {name}")).collect();
        format!("SELECT {} FROM {}", list.join(", "), self.tables)
    }
}

/// Returns the expression that turns a stored value into its public type. Those for SQLite use only functions that its
/// old versions have too, since people query a ledger with the SQLite of their own tools.
fn convert(database: Database, kind: Kind, stored: &str) -> String {
    match (kind, database) {
        (Kind::Text | Kind::Integer | Kind::Real, _) | (Kind::Boolean, Database::Sqlite) => stored.to_owned(),
        (Kind::Boolean, Database::Postgres) => format!("({stored} <> 0)"),
        (Kind::Millis, _) => format!("CAST({stored} AS DOUBLE PRECISION) / 1000"),
        (Kind::Money, Database::Sqlite) => format!("CAST({stored} AS REAL)"),
        (Kind::Money, Database::Postgres) => format!("CAST({stored} AS NUMERIC)"),
        (Kind::Json, Database::Sqlite) => format!("COALESCE({stored}, '{{}}')"),
        (Kind::Json, Database::Postgres) => format!("CAST(COALESCE({stored}, '{{}}') AS JSONB)"),
        (Kind::Time, Database::Sqlite) => {
            format!("datetime({stored} / 1000000, 'unixepoch') || printf('.%06d', {stored} % 1000000)")
        }
        (Kind::Time, Database::Postgres) => format!("to_timestamp(CAST({stored} AS DOUBLE PRECISION) / 1000000)"),
    }
}

/// Returns the expression that spells the 16 bytes of an id as a UUID.
fn id_text(database: Database, bytes: &str) -> String {
    match database {
        Database::Postgres => format!("CAST(CAST(encode({bytes}, 'hex') AS UUID) AS TEXT)"),
        Database::Sqlite => {
            let groups = [(1, 4), (5, 2), (7, 2), (9, 2), (11, 6)];
            let groups = groups.map(|(start, length)| format!("hex(substr({bytes}, {start}, {length}))"));
            format!("lower({})", groups.join(" || '-' || "))
        }
    }
}

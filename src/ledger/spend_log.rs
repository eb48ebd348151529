//! The log of recent changes to costs, from which budgets stay current without reading any request twice.
//!
//! A transaction that stores or changes a cost, or links a conversation, appends one row. Transactions of different connections commit in any
//! order, so each connection numbers its own rows, and a reader remembers the last number of each. The log holds no
//! totals and does not depend on the configuration: a reader starts from the requests themselves, in the same snapshot
//! in which it takes its first `LogPosition`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Ledger, REPLICA_TIMEOUT, checksum, earlier,
    sql::{Sql, Value},
};
use crate::{
    budget::{Attributes, Spend, SpendGroup},
    config::Attribute,
    record::{Digest, Elapsed, Outline, Record, RequestId, TaskKey, TaskSource},
    wire::dialect,
};

pub const SCHEMA: &str = "
    CREATE TABLE spend_log (
        writer BIGINT NOT NULL, number BIGINT NOT NULL, written_at BIGINT NOT NULL, body BYTEA NOT NULL,
        PRIMARY KEY (writer, number));
    CREATE INDEX spend_log_by_age ON spend_log (written_at);
";

/// Rows are removed after this long, so a reader that has fallen behind by nearly as much must start again.
pub const RETENTION: Elapsed = Elapsed::from_millis(15 * 60_000);

/// What one transaction did to costs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SpendChanges {
    /// An amount is negative where a cost was corrected downwards.
    pub amounts: BTreeMap<SpendGroup, Spend>,
    /// The tenants and ids of the tasks whose cost may have changed, apart from tasks of a single call.
    tasks: BTreeSet<(Option<String>, String)>,
    pub calls: Vec<LoggedCall>,
    pub steps: Vec<LoggedStep>,
}

/// A tool call whose answer was stored, or to which a step of a conversation was linked.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedCall {
    key: [u8; 16],
    request: [u8; 16],
    linked_task: Option<(Option<String>, String)>,
}

/// A request whose task is final, in an API where the next step may name this one's answer and nothing earlier.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedStep {
    request: [u8; 16],
    task_id: String,
    /// The keys of its answer's tool calls. With none, the conversation's turn is over.
    calls: Vec<[u8; 16]>,
    pub group: SpendGroup,
}

impl LoggedStep {
    pub fn request(&self) -> RequestId {
        RequestId::from_bytes(self.request)
    }

    pub fn task(&self) -> TaskKey {
        TaskKey { tenant: self.group.get(&Attribute::Tenant).map(str::to_owned), id: self.task_id.clone() }
    }

    pub fn calls(&self) -> impl ExactSizeIterator<Item = Digest> {
        self.calls.iter().copied().map(Digest)
    }
}

impl LoggedCall {
    /// Returns its key, the request whose answer made it, and that request's task if a step was linked to it.
    pub fn into_parts(self) -> (Digest, RequestId, Option<TaskKey>) {
        (
            Digest(self.key),
            RequestId::from_bytes(self.request),
            self.linked_task.map(|(tenant, id)| TaskKey { tenant, id }),
        )
    }
}

/// Collects the changes of a connection's open transaction. The `Ledger` owns it, and calls `write` just before it
/// commits.
pub struct SpendLog {
    writer: i64,
    last_number: i64,
    changes: SpendChanges,
}

/// The last row of each writer that a reader has seen.
#[derive(Debug, Default)]
pub struct LogPosition(HashMap<i64, i64>);

/// How far the servers had come in one snapshot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The last batch of the reader's own run that is stored.
    pub last_batch: i64,
    pub other_replicas: u64,
}

impl Default for SpendLog {
    fn default() -> Self {
        Self { writer: fastrand::i64(..), last_number: 0, changes: SpendChanges::default() }
    }
}

impl SpendChanges {
    pub fn tasks(&self) -> impl Iterator<Item = TaskKey> {
        self.tasks.iter().map(|(tenant, id)| TaskKey { tenant: tenant.clone(), id: id.clone() })
    }
}

impl SpendLog {
    pub fn add(&mut self, record: &Record) {
        self.note(record, Spend::of(record));
    }

    pub fn change(&mut self, before: &Record, after: &Record) {
        self.note(after, Spend::of(after) - Spend::of(before));
    }

    fn note(&mut self, record: &Record, amount: Spend) {
        if amount == Spend::default() {
            return;
        }
        let sum = self.changes.amounts.entry(SpendGroup::of(record)).or_default();
        *sum = *sum + amount;
        self.note_task(record);
    }

    pub fn note_call(&mut self, key: Digest, request: RequestId) {
        self.changes.calls.push(LoggedCall { key: key.0, request: *request.as_bytes(), linked_task: None });
    }

    /// `earlier` is the request whose answer made the call, in its final task.
    pub fn note_link(&mut self, key: Digest, earlier: &Record) {
        let linked_task = Some((earlier.tenant.clone(), earlier.task_id.clone()));
        self.changes.calls.push(LoggedCall { key: key.0, request: *earlier.id.as_bytes(), linked_task });
    }

    /// Call it once the request's task is final.
    pub fn note_step(&mut self, record: &Record, outline: &Outline) {
        let calls: Vec<_> = outline.made.keys.iter().map(|key| key.0).collect();
        let is_step = record.task_source == TaskSource::Conversation || !calls.is_empty();
        if is_step && !record.task_source.is_named() && dialect::of(record.api).stores_responses {
            let request = *record.id.as_bytes();
            let step = LoggedStep { request, task_id: record.task_id.clone(), calls, group: SpendGroup::of(record) };
            self.changes.steps.push(step);
        }
    }

    /// Call it for a request that may have moved to another task.
    pub fn note_task(&mut self, record: &Record) {
        if record.task_source != TaskSource::Own {
            self.changes.tasks.insert((record.tenant.clone(), record.task_id.clone()));
        }
    }

    pub fn discard(&mut self) {
        self.changes = SpendChanges::default();
    }

    pub fn write(&mut self, sql: &mut Sql) -> Result<()> {
        let changes = std::mem::take(&mut self.changes);
        if changes.amounts.is_empty()
            && changes.tasks.is_empty()
            && changes.calls.is_empty()
            && changes.steps.is_empty()
        {
            return Ok(());
        }
        self.last_number += 1;
        let body = checksum::seal(postcard::to_stdvec(&changes)?);
        sql.insert(
            "spend_log",
            "",
            &[[self.writer.into(), self.last_number.into(), Timestamp::now().into(), body.into()]],
        )
    }
}

impl Ledger {
    /// Returns the end of the log. Call it inside a snapshot.
    pub fn spend_log_position(&mut self) -> Result<LogPosition> {
        // This hops along the index from one writer to the next, whereas GROUP BY would read every row.
        let statement = "WITH RECURSIVE writers (id) AS (SELECT MIN(writer) FROM spend_log UNION ALL \
            SELECT (SELECT MIN(writer) FROM spend_log WHERE writer > writers.id) FROM writers WHERE id IS NOT NULL) \
            SELECT id, (SELECT MAX(number) FROM spend_log WHERE writer = writers.id) FROM writers WHERE id IS NOT NULL";
        let rows = self.sql.rows(statement, &[], |row| Ok((row.int(0)?, row.int(1)?)))?;
        Ok(LogPosition(rows.into_iter().collect()))
    }

    /// Visits the changes after `position`, and returns the new position. Call it inside a snapshot.
    pub fn read_spend_log(
        &mut self,
        position: &LogPosition,
        mut visit: impl FnMut(SpendChanges),
    ) -> Result<LogPosition> {
        let end = self.spend_log_position()?;
        let mut behind = Vec::new();
        for (&writer, &last) in &end.0 {
            let seen = position.0.get(&writer).copied().unwrap_or(0);
            if seen < last {
                behind.push([writer, seen].map(Value::from));
            }
        }
        self.sql.query_each("SELECT body FROM spend_log WHERE writer = ?1 AND number > ?2", &behind, |row| {
            let changes = checksum::unseal(row.blob(0)?).and_then(|body| postcard::from_bytes(body).ok());
            visit(changes.context("a row of the spend log is damaged")?);
            Ok(())
        })?;
        Ok(end)
    }

    pub fn progress(&mut self, replica: i64, run: i64, now: Timestamp) -> Result<Progress> {
        let statement = "SELECT (SELECT last_batch FROM runs WHERE id = ?1), \
            (SELECT COUNT(*) FROM replicas WHERE id <> ?2 AND seen_at > ?3)";
        let parameters = [run.into(), replica.into(), earlier(now, REPLICA_TIMEOUT).into()];
        let progress = self.sql.row(statement, &parameters, |row| {
            Ok(Progress { last_batch: row.optional_int(0)?.unwrap_or(0), other_replicas: row.int(1)? as u64 })
        })?;
        Ok(progress.unwrap_or_default())
    }

    /// Returns the known cost of those of `keys` that are stored tasks, or aliases of such.
    pub fn costs_of_tasks(&mut self, keys: &[&TaskKey]) -> Result<HashMap<TaskKey, Spend>> {
        let aliases = self.aliases(keys.iter().copied())?;
        let tasks = self.tasks_named(keys.iter().copied().chain(aliases.values()))?;
        let mut costs = HashMap::new();
        for task in tasks {
            costs.insert(task.key, Spend { usd: task.known_cost, unpriced_requests: task.unpriced_requests as i64 });
        }
        for (alias, key) in aliases {
            if let Some(&cost) = costs.get(&key) {
                costs.insert(alias, cost);
            }
        }
        Ok(costs)
    }
}

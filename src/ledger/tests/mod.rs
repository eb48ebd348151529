//! One suite for both databases: it runs on SQLite, or on the PostgreSQL that `STREAMGAUGE_TEST_POSTGRES` names.

mod cache_misses;
mod concurrency;
mod conversations;
mod correlation;
mod opening;
mod properties;
mod retention;
mod retention_clock;
mod settling;
mod statements;
mod storing;
mod unreadable;

use std::{collections::HashSet, ops::Range, sync::Arc, time::Duration};

use jiff::Timestamp;
use tempfile::TempDir;

pub use self::storing::full_record;
use super::{
    Batch, Entry, Gaps, IngestEvents, IngestTransaction, Ledger, Phase, REPLICA_TIMEOUT, Step, earlier,
    sql::{Driver, Postgres, PostgresUrl},
};
use crate::{
    record::{
        Attempt, Cost, CostSource, Digest, Elapsed, Outcome, Outline, Record, RequestId, TaskKey, TaskSource,
        UsageSource, Usd, Verdict, VerdictReport,
    },
    task::{SettlingRules, Task},
};

pub const ALL_TIME: Range<Timestamp> = Timestamp::UNIX_EPOCH..Timestamp::constant(4_000_000_000, 0);

/// Room for a new ledger.
pub struct Site {
    pub location: String,
    pub folder: TempDir,
}

impl Site {
    pub fn new() -> Self {
        let mut site = Self::on_sqlite();
        if let Ok(url) = std::env::var("STREAMGAUGE_TEST_POSTGRES") {
            let schema = format!("test_{}", fastrand::u64(..));
            let mut server = Postgres::connect(&PostgresUrl::parse(&url).unwrap()).unwrap();
            server.script(&format!("CREATE SCHEMA {schema}")).unwrap();
            let separator = if url.contains('?') { '&' } else { '?' };
            site.location = format!("{url}{separator}options=-csearch_path%3D{schema}");
        }
        site
    }

    pub fn on_sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { location: folder.path().join("ledger.db").to_str().unwrap().to_owned(), folder }
    }

    pub fn open(&self) -> Ledger {
        Ledger::open_or_create(&self.location).unwrap()
    }

    pub fn replica(&self) -> Replica {
        Replica {
            ledger: self.open(),
            id: fastrand::i64(..),
            number: 0,
            rules: SettlingRules { idle_timeout: Duration::from_mins(5), infer: true },
            busy: HashSet::new(),
            oldest_attempt: None,
            verdicts: Vec::new(),
        }
    }
}

/// A server whose ingest transactions are run by the test, at times that it chooses.
pub struct Replica {
    pub ledger: Ledger,
    pub id: i64,
    number: i64,
    pub rules: SettlingRules,
    pub busy: HashSet<Arc<TaskKey>>,
    pub oldest_attempt: Option<Timestamp>,
    verdicts: Vec<VerdictReport>,
}

impl Replica {
    pub fn store(&mut self, millis: u64, records: &[&Record]) -> IngestEvents {
        self.send(millis, Batch { records: records.iter().copied().cloned().collect(), ..Batch::default() })
    }

    pub fn tick(&mut self, millis: u64) -> IngestEvents {
        self.store(millis, &[])
    }

    pub fn judge(&mut self, millis: u64, task: &str, verdict: Verdict) -> IngestEvents {
        self.verdicts.push(report(task, verdict));
        self.tick(millis)
    }

    pub fn send(&mut self, millis: u64, batch: Batch) -> IngestEvents {
        self.number += 1;
        let batch = Batch { run: self.id, number: self.number, cut_at: at(millis), ..batch };
        self.ingest(millis, &[Arc::new(batch)], Phase::Running)
    }

    /// Stores at `millis` a batch from the spool that was cut at `cut_millis`.
    pub fn replay(&mut self, millis: u64, cut_millis: u64, records: &[&Record]) -> IngestEvents {
        self.number += 1;
        let records = records.iter().copied().cloned().collect();
        let batch = Batch { run: self.id, number: self.number, cut_at: at(cut_millis), records, ..Batch::default() };
        self.ingest(millis, &[Arc::new(batch)], Phase::CatchingUp)
    }

    pub fn ingest(&mut self, millis: u64, batches: &[Arc<Batch>], phase: Phase) -> IngestEvents {
        let stored_until = match batches.last() {
            Some(last) if phase == Phase::CatchingUp => last.cut_at,
            _ => at(millis),
        };
        let transaction = IngestTransaction {
            replica: self.id,
            id: fastrand::i64(..),
            now: at(millis),
            alive_after: earlier(at(millis), REPLICA_TIMEOUT),
            rules: self.rules,
            phase,
            stored_until,
            busy: &self.busy,
            oldest_attempt: self.oldest_attempt,
            batches,
            verdicts: &std::mem::take(&mut self.verdicts),
            drops: None,
        };
        self.ledger.ingest_all(&transaction)
    }

    pub fn task(&mut self, id: &str) -> Task {
        self.ledger.task(&key(id)).unwrap().unwrap()
    }

    pub fn stored(&mut self, record: &Record) -> Record {
        self.ledger.request(record.id).unwrap().unwrap()
    }
}

impl Ledger {
    /// Runs the steps that a server would.
    pub fn ingest_all(&mut self, input: &IngestTransaction) -> IngestEvents {
        let mut events = self.ingest(input, Step::Store).unwrap();
        for step in events.due_steps.clone() {
            events.extend(self.ingest(input, step).unwrap());
        }
        events
    }

    pub fn all_tasks(&mut self) -> Vec<Task> {
        let mut tasks = Vec::new();
        self.scan_tasks(ALL_TIME, |task| {
            tasks.push(task);
            Ok(())
        })
        .unwrap();
        tasks
    }

    pub fn all_entries(&mut self) -> Vec<Entry> {
        let page = super::Page { window: ALL_TIME, newest_first: false, after: None, limit: usize::MAX };
        self.requests(&page, Gaps::With).unwrap()
    }

    pub fn keeping_writers_out<T>(&mut self, during: impl FnOnce() -> T) -> T {
        self.transact(super::sql::Access::Migration, "COMMIT", |_| Ok(during())).unwrap()
    }

    pub fn run_script(&mut self, statements: &str) {
        self.sql.0.script(statements).unwrap();
    }
}

/// Counts from the start of an hour.
pub fn at(millis: u64) -> Timestamp {
    Elapsed::from_millis(millis).after(Timestamp::constant(1_767_225_600, 0))
}

pub fn usd(amount: &str) -> Usd {
    amount.parse().unwrap()
}

pub fn key(id: &str) -> TaskKey {
    TaskKey { tenant: None, id: id.into() }
}

pub fn report(task: &str, verdict: Verdict) -> VerdictReport {
    VerdictReport { task: key(task), verdict, reason: None, extra_cost: None }
}

/// A task of its own that is served in 100 ms, for a dollar.
pub fn request(arrival_millis: u64) -> Record {
    let id = RequestId::generate();
    let total = Elapsed::from_millis(100);
    let cost = Cost { usd: Some(usd("1")), source: CostSource::Configured, ..Cost::default() };
    let attempt = Attempt {
        backend: "gpu".into(),
        ended: total,
        usage_source: UsageSource::Reported,
        cost,
        ..Attempt::default()
    };
    Record {
        id,
        call_id: id,
        task_id: id.to_string(),
        status: Some(200),
        answered: true,
        arrived_at: at(arrival_millis),
        first_token: Some(Elapsed::from_millis(40)),
        caller_wait: Some(Elapsed::from_millis(40)),
        total,
        fingerprint: Some(Digest([7; 16])),
        attempts: vec![attempt],
        ..Record::default()
    }
}

pub trait Vary {
    fn for_task(self, id: &str) -> Self;
    fn counted(self, retries: u32) -> Self;
    fn failing(self, status: u16) -> Self;
    fn ended_as(self, outcome: Outcome) -> Self;
}

impl Vary for Record {
    fn for_task(self, id: &str) -> Self {
        Self { task_id: id.into(), task_source: TaskSource::Header, ..self }
    }

    fn counted(self, retries: u32) -> Self {
        Self { declared_retry: Some(retries), ..self }
    }

    fn failing(self, status: u16) -> Self {
        let outcome = Outcome::of_status(status).unwrap();
        Self { status: Some(status), answered: false, first_token: None, caller_wait: None, outcome, ..self }
    }

    fn ended_as(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }
}

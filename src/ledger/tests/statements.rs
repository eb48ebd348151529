//! Counts statements, since each is a round trip on PostgreSQL, and the rows that they return.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;

use super::*;
use crate::ledger::sql::{Access, Database, Lock, Sql, Value, Visit};

#[derive(Default)]
struct Counts {
    statements: AtomicUsize,
    rows: AtomicUsize,
}

struct CountingDriver(Box<dyn Driver>, Arc<Counts>);

impl CountingDriver {
    fn counted(&mut self) -> &mut dyn Driver {
        self.1.statements.fetch_add(1, Relaxed);
        &mut *self.0
    }

    fn with_rows(&mut self, visit: Visit, query: impl FnOnce(&mut dyn Driver, Visit) -> Result<()>) -> Result<()> {
        let counts = self.1.clone();
        query(self.counted(), &mut |row| {
            counts.rows.fetch_add(1, Relaxed);
            visit(row)
        })
    }
}

impl Driver for CountingDriver {
    fn database(&self) -> Database {
        self.0.database()
    }

    fn begin(&mut self, access: Access) -> Result<()> {
        self.counted().begin(access)
    }

    fn lock(&mut self, lock: Lock) -> Result<()> {
        self.counted().lock(lock)
    }

    fn try_lock(&mut self, lock: Lock) -> Result<bool> {
        self.counted().try_lock(lock)
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        self.counted().script(statements)
    }

    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        self.counted().execute(statement, parameters)
    }

    fn query(&mut self, statement: &str, parameters: &[Value], visit: Visit) -> Result<()> {
        self.with_rows(visit, |driver, visit| driver.query(statement, parameters, visit))
    }

    fn query_keys(&mut self, statement: &str, keys: &[Value], visit: Visit) -> Result<()> {
        self.with_rows(visit, |driver, visit| driver.query_keys(statement, keys, visit))
    }

    fn query_each(&mut self, statement: &str, width: usize, values: &[Value], visit: Visit) -> Result<()> {
        self.with_rows(visit, |driver, visit| driver.query_each(statement, width, values, visit))
    }

    fn insert(&mut self, into: &str, on_conflict: &str, width: usize, values: &[Value]) -> Result<()> {
        self.counted().insert(into, on_conflict, width, values)
    }

    fn delete(&mut self, table: &str, key: &[&str], values: &[Value]) -> Result<()> {
        self.counted().delete(table, key, values)
    }

    fn tables(&mut self) -> Result<Vec<String>> {
        self.counted().tables()
    }

    fn columns(&mut self, table: &str) -> Result<Vec<String>> {
        self.counted().columns(table)
    }

    fn adopt(&mut self) -> Result<()> {
        self.counted().adopt()
    }
}

fn counting_replica(site: &Site) -> (Replica, Arc<Counts>) {
    let mut server = site.replica();
    let counts = Arc::<Counts>::default();
    server.ledger.sql = Sql(Box::new(CountingDriver(server.ledger.sql.0, counts.clone())));
    (server, counts)
}

fn with_body(body: u64, record: Record) -> Record {
    Record { fingerprint: Some(Digest(u128::from(body).to_le_bytes())), ..record }
}

#[test]
fn joining_and_settling_take_as_many_statements_for_a_large_batch_as_for_a_small_one() {
    let statements_for = |calls: u64| {
        let site = Site::new();
        let (mut server, counts) = counting_replica(&site);
        let mut records = Vec::new();
        for call in 0..calls {
            let retry = with_body(call, request(500).counted(1).failing(503));
            let follow_up = Record { fingerprint: None, ..request(700).for_task(&retry.task_id) };
            let named = |millis| with_body(calls + call, request(millis).for_task(&format!("t{call}")));
            records.extend([with_body(call, request(0).counted(0).failing(503)), retry, follow_up]);
            records.extend([named(0).failing(429), named(500)]);
            server.verdicts.push(report(&format!("later-{call}"), Verdict::Success));
        }
        server.store(3000, &records.iter().collect::<Vec<_>>());
        let awaited: Vec<_> = (0..calls).map(|call| request(4000).for_task(&format!("later-{call}"))).collect();
        server.store(5000, &awaited.iter().collect::<Vec<_>>());
        server.tick(400_000);
        let statements = counts.statements.load(Relaxed);
        let tasks = server.ledger.all_tasks();
        assert_eq!(tasks.iter().filter(|task| task.settled).count() as u64, 3 * calls);
        assert_eq!(tasks.iter().map(|task| task.calls).sum::<u64>(), 4 * calls);
        statements
    };
    assert_eq!(statements_for(200), statements_for(1));
}

#[test]
fn identical_failing_bodies_read_hardly_more_rows_than_distinct_ones() {
    const CALLS: u64 = 40;
    let rows_for = |body: fn(u64) -> u64| {
        let site = Site::new();
        let (mut server, counts) = counting_replica(&site);
        for round in 0..15 {
            let mut records = Vec::new();
            for call in round * CALLS..(round + 1) * CALLS {
                // Only half of the calls are retried, so ever more tries wait for a retry.
                let tries = 0..=call % 2;
                records.extend(tries.map(|count| {
                    with_body(body(call), request(round * 1000 + count * 500).counted(count as u32).failing(503))
                }));
            }
            server.store(round * 1000 + 900, &records.iter().collect::<Vec<_>>());
        }
        let rows = counts.rows.load(Relaxed);
        assert_eq!(server.ledger.all_tasks().len() as u64, 15 * CALLS);
        rows
    };
    assert!(rows_for(|_| 0) * 10 <= rows_for(|call| call) * 11);
}

fn step_of_run(run: u64, number: u64, millis: u64) -> Record {
    let key = run << 32 | number;
    let step = conversations::step(millis, (number > 0).then(|| key - 1), Some(key));
    // The window of messages slides, so that every step has a miss.
    let messages = [0, 1, 2].map(|offset| number as u32 + offset);
    let prompt_hash = Some(Digest(u128::from(key).to_le_bytes()));
    Record { prompt_hash, ..cache_misses::prompted(step, &messages, 0) }
}

#[test]
fn linking_and_comparing_take_as_many_statements_for_a_large_batch_as_for_a_small_one() {
    let statements_for = |runs: u64| {
        let site = Site::new();
        let (mut server, counts) = counting_replica(&site);
        for number in 0..3 {
            let records: Vec<_> = (0..runs).map(|run| step_of_run(run, number, number * 1000)).collect();
            server.store(number * 1000 + 500, &records.iter().collect::<Vec<_>>());
        }
        let statements = counts.statements.load(Relaxed);
        let tasks = server.ledger.all_tasks();
        assert_eq!(
            Vec::from_iter(tasks.iter().map(|task| (task.calls, task.cache_misses))),
            vec![(3, 2); runs as usize]
        );
        statements
    };
    assert_eq!(statements_for(100), statements_for(1));
}

#[test]
fn a_late_step_of_a_long_run_is_as_much_work_as_an_early_one() {
    const STEPS_PER_BATCH: u64 = 50;
    let site = Site::new();
    let (mut server, counts) = counting_replica(&site);
    let mut work = Vec::new();
    for batch in 0..20 {
        let numbers = batch * STEPS_PER_BATCH..(batch + 1) * STEPS_PER_BATCH;
        let records: Vec<_> = numbers.clone().map(|number| step_of_run(0, number, number * 200)).collect();
        server.store(numbers.end * 200, &records.iter().collect::<Vec<_>>());
        work.push([&counts.statements, &counts.rows].map(|count| count.swap(0, Relaxed)));
    }
    assert_eq!(work[19], work[5]);
    let [task] = &server.ledger.all_tasks()[..] else { panic!("it is not one task") };
    assert_eq!((task.calls, task.pauses.0.len(), task.prompts.answered.len()), (1000, 128, 64));
}

#[test]
fn a_request_that_needs_no_linking_is_not_queued() {
    let site = Site::new();
    let mut server = site.replica();
    let events = server.store(1000, &[&request(0), &request(0).for_task("job")]);
    assert_eq!((events.due_steps.len(), events.joined().len()), (0, 2));
}

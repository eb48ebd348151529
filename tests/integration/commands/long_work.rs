//! Commands that run for a long time, beside a server.

use std::{
    fmt::Write,
    io::{BufRead, BufReader},
    process::Stdio,
};

use rusqlite::Connection;

use super::*;
use crate::support::{Running, wait_for, wait_until};

fn database(setup: &Setup) -> Connection {
    Connection::open(setup.path("streamgauge.db")).unwrap()
}

fn held_verdicts(database: &Connection) -> i64 {
    database.query_row("SELECT COUNT(*) FROM held_verdicts", [], |row| row.get(0)).unwrap()
}

/// A file whose first row fails the task `a`, and whose last row passes it.
fn long_file(unknown_tasks: i64) -> String {
    let mut file = "task_id,verdict\na,fail\n".to_owned();
    for index in 0..unknown_tasks {
        writeln!(file, "unknown-{index},pass").unwrap();
    }
    file + "a,pass\n"
}

#[test]
fn a_server_takes_verdicts_in_the_middle_of_a_long_file() {
    const ROWS: i64 = 60_000;
    let backend = usual_backend();
    let gauge = Setup::new().backend(&backend).file("run.csv", long_file(ROWS)).start();
    run_tasks(&gauge, &["a", "live"]);
    let database = database(&gauge.setup);

    let mut command = gauge.setup.command(&["verdict", "--from", "run.csv"]);
    let mut running = Running(command.stdout(Stdio::null()).spawn().unwrap());
    wait_until("the first verdicts", || held_verdicts(&database) > 0);
    assert_eq!(gauge.ask(Request::verdict("live", "failure")).status, 200);
    assert!(held_verdicts(&database) < ROWS);

    assert!(running.0.wait().unwrap().success());
    assert_eq!(held_verdicts(&database), ROWS);
    assert_eq!(gauge.settled_task("a")["verdict"], "success");
}

#[test]
fn a_long_file_is_checked_whole_and_a_failure_of_the_ledger_says_how_far_it_came() {
    let backend = usual_backend();
    let setup = Setup::new().backend(&backend).file("good.csv", long_file(2500));
    let mut gauge = setup.file("bad.csv", long_file(2500) + "b,maybe\n").start();
    run_tasks(&gauge, &["a"]);
    gauge.stop();
    let database = database(&gauge.setup);

    assert!(gauge.run(&["verdict", "--from", "bad.csv"]).error().contains("line 2504: "));
    assert_eq!(held_verdicts(&database), 0);

    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON held_verdicts WHEN NEW.id = 'unknown-1500' \
        BEGIN SELECT RAISE(ABORT, 'refused'); END";
    database.execute_batch(refuse).unwrap();
    let error = gauge.run(&["verdict", "--from", "good.csv"]).error();
    assert!(error.contains("only 1000 of 2502 verdicts were stored") && error.contains("refused"), "{error}");
    assert_eq!(held_verdicts(&database), 1000);

    database.execute_batch("DROP TRIGGER refuse").unwrap();
    let told = gauge.run(&["verdict", "--from", "good.csv"]).ok();
    assert!(told.contains("2 matched a task, 2500 did not") && told.contains("line 3: no task unknown-0\n"));
}

#[test]
fn a_paused_export_releases_the_log_and_still_shows_one_state() {
    const REQUESTS: usize = 600;
    let backend = usual_backend();
    let gauge = Gauge::with_config(&config(&backend, PRICES));
    // Long labels make the export much larger than the pipe and the buffers.
    let labels: Vec<_> = (0..16).map(|index| format!("{index:n>60}={}", "v".repeat(120))).collect();
    let request = || Request::chat("m").header("x-task-labels", labels.join(","));
    let answers: Vec<_> = (0..REQUESTS).map(|_| gauge.ask(request())).collect();
    for answer in &answers {
        gauge.record(answer);
    }

    let mut export = Running(gauge.setup.command(&["export", "requests"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(export.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.next().unwrap();
    let setup = gauge.setup.clone().file("new.toml", config(&backend, "[prices.m]\ninput = 9\noutput = 9"));
    setup.run(&["reprice", "--config", "new.toml", "--since", "1h"]).ok();

    let database = database(&setup);
    database.busy_timeout(std::time::Duration::ZERO).unwrap();
    wait_for("a checkpoint that no reader holds up", || {
        let is_blocked: bool = database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)).ok()?;
        (!is_blocked).then_some(())
    });
    assert!(export.0.try_wait().unwrap().is_none());

    let rows: Vec<Value> = [first].into_iter().chain(lines).map(|line| serde_json::from_str(&line).unwrap()).collect();
    assert_eq!(rows.len(), REQUESTS);
    assert!(rows.iter().all(|row| row["cost_usd"] == "0.002"));
    assert!(export.0.wait().unwrap().success());
}

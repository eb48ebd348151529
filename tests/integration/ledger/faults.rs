use std::fs;

use rusqlite::Connection;

use super::{export, priced, total};
use crate::support::{Backend, Gauge, Reply, Request, Setup, wait_until};

/// Holds SQLite's write lock until it is dropped.
fn lock(gauge: &Gauge) -> Connection {
    let connection = Connection::open(gauge.setup.path("streamgauge.db")).unwrap();
    connection.execute_batch("BEGIN IMMEDIATE").unwrap();
    connection
}

fn ask(gauge: &Gauge, count: usize) -> Vec<String> {
    let answers = (0..count).map(|_| gauge.ask(Request::chat("m").header("x-task-id", "t")));
    answers.inspect(|answer| assert_eq!(answer.status, 200)).map(|answer| answer.request_id().to_owned()).collect()
}

fn stored_ids(setup: &Setup) -> Vec<String> {
    export(setup, "requests").iter().map(|record| record["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn records_of_a_locked_ledger_outlive_a_kill_in_the_spool() {
    let backend = Backend::always(Reply::chat(&[(0, "Low")]));
    let gauge = priced(&backend, "").start();
    let lock = lock(&gauge);
    let ids = ask(&gauge, 10);
    assert_eq!(gauge.ask(Request::verdict("t", "success")).status, 503);

    let gauge = gauge.restart();
    let ids = [ids, ask(&gauge, 2)].concat();
    drop(lock);
    gauge.task_when("t", |task| task["requests"] == 12);
    assert_eq!(stored_ids(&gauge.setup), ids);
}

#[test]
fn what_a_full_spool_drops_is_counted_logged_and_reported() {
    let backend = Backend::always(Reply::chat(&[(0, "Low")]));
    let mut gauge = priced(&backend, "[spool]\nmax_size = \"1KiB\"\n").start();
    let (lock, mut sent) = (lock(&gauge), 0);
    wait_until("a drop", || {
        sent += ask(&gauge, 10).len();
        gauge.log().contains("the spool is full")
    });
    drop(lock);
    let dropped = || gauge.metrics().sum("streamgauge_dropped_total", &[("sink", "ledger")]).unwrap() as usize;
    wait_until("each request to be stored or counted", || stored_ids(&gauge.setup).len() + dropped() == sent);
    gauge.stop();
    assert!(gauge.run(&["report"]).ok().contains("incomplete"));
}

#[test]
fn a_ledger_that_cannot_be_used_stops_the_start_with_one_line() {
    let backend = Backend::always(Reply::error(500));
    let setup = Setup::new().file("notes.db", "date,amount\n2026-01-01,12\n").file("blocked.db.spool", "");
    for (ledger, cause) in [
        ("notes.db", "not a streamgauge ledger"),
        ("no/such/ledger.db", "No such file or directory"),
        ("blocked.db", "spool.dir"),
        ("mysql://me:hunter2@127.0.0.1/db", "postgres://"),
    ] {
        let listen = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];
        let error =
            setup.run(&[&["serve", "--backend", &backend.url, "--ledger", ledger], &listen[..]].concat()).error();
        assert!(error.contains(cause) && error.lines().count() == 1 && !error.contains("hunter2"), "{error}");
    }
    assert_eq!(fs::read_to_string(setup.path("notes.db")).unwrap(), "date,amount\n2026-01-01,12\n");
}

#[test]
fn a_backup_of_a_running_ledger_can_be_restored_and_used() {
    let backend = Backend::always(Reply::completion(1, 1));
    let mut gauge = priced(&backend, "").start();
    let kept = ask(&gauge, 3);
    gauge.task_when("t", |task| task["requests"] == 3);
    let (ledger, backup) = (gauge.setup.path("streamgauge.db"), gauge.setup.path("backup.db"));
    Connection::open(&ledger).unwrap().execute("VACUUM INTO ?1", [backup.to_str().unwrap()]).unwrap();
    ask(&gauge, 2);
    gauge.stop();

    for leftover in ["streamgauge.db-wal", "streamgauge.db-shm"] {
        let _ = fs::remove_file(gauge.setup.path(leftover));
    }
    fs::copy(backup, ledger).unwrap();
    let gauge = gauge.restart();
    let ids = [kept, ask(&gauge, 1)].concat();
    gauge.task_when("t", |task| task["requests"] == 4);
    assert_eq!(gauge.ask(Request::verdict("t", "success")).json()["matched"], true);
    assert_eq!(stored_ids(&gauge.setup), ids);
    assert_eq!(total(&gauge.setup)["cost_per_successful_task_usd"], "8");
}

#[test]
fn an_unreadable_task_is_named_counted_and_reported_while_others_settle() {
    let backend = Backend::always(Reply::completion(1, 1));
    let gauge = priced(&backend, "").start();
    ask(&gauge, 1);
    gauge.task_when("t", |task| task["requests"] == 1);
    let ledger = Connection::open(gauge.setup.path("streamgauge.db")).unwrap();
    let assert_incomplete = || {
        let report = gauge.run(&["report", "--format", "json"]).json();
        assert_eq!(report["incomplete"], true);
        assert!(report["notes"].to_string().contains("leaves out 1 damaged row "), "{}", report["notes"]);
    };
    ledger.execute("UPDATE tasks SET body = x'ff'", []).unwrap();
    assert_incomplete();

    ledger.execute("UPDATE tasks SET due_at = 0", []).unwrap();
    gauge.wait_for_log(r#"a row of tasks (id "t", tenant "") cannot be read"#);
    assert_eq!(gauge.metric_reaches("streamgauge_dropped_total", &[("sink", "ledger")], 1.0), 1.0);
    let later = gauge.ask(Request::chat("m"));
    gauge.settled_task(later.request_id());
    assert_incomplete();
}

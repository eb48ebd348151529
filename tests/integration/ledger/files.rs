//! The ledger and the spool as files: who can read them, and what happens when they are taken away.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rusqlite::Connection;

use super::{export, priced};
use crate::support::{Backend, Gauge, Reply, Request, wait_until};

fn ask(gauge: &Gauge, task: &str, count: usize) {
    for _ in 0..count {
        assert_eq!(gauge.ask(Request::chat("m").header("x-task-id", task)).status, 200);
    }
}

fn paths_under(directory: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            paths.extend(paths_under(&path));
        }
        paths.push(path);
    }
    paths
}

#[test]
fn other_users_cannot_read_a_new_ledger_or_its_spool() {
    let backend = Backend::always(Reply::completion(1, 1));
    let gauge = priced(&backend, "").start();
    let lock = Connection::open(gauge.setup.path("streamgauge.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    ask(&gauge, "t", 1);
    let created = || paths_under(&gauge.setup.path(""));
    wait_until("a spool file", || created().iter().any(|path| path.ends_with("000000000001.spool")));

    let mut paths = created();
    paths.retain(|path| !path.ends_with("streamgauge.toml"));
    assert!(paths.len() >= 9, "{paths:?}");
    for path in paths {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

/// Stores 2 requests, makes a backup, and stores 3 more. After `accident` has run in the ledger's directory, it sends 4
/// more, stops the server, runs `repair` and starts it again. Returns the number of requests in the ledger then.
fn requests_after(accident: impl FnOnce(&dyn Fn(&str) -> PathBuf), repair: impl FnOnce(&Gauge)) -> usize {
    let backend = Backend::always(Reply::completion(1, 1));
    let mut gauge = priced(&backend, "").start();
    ask(&gauge, "before", 2);
    gauge.task_when("before", |task| task["requests"] == 2);
    let backup = gauge.setup.path("backup.db");
    let ledger = Connection::open(gauge.setup.path("streamgauge.db")).unwrap();
    ledger.execute("VACUUM INTO ?1", [backup.to_str().unwrap()]).unwrap();
    drop(ledger);
    ask(&gauge, "before", 3);
    gauge.task_when("before", |task| task["requests"] == 5);

    accident(&|name| gauge.setup.path(name));
    ask(&gauge, "after", 4);
    assert_eq!(gauge.ask(Request::verdict("after", "success")).status, 503);
    gauge.wait_for_log("was deleted, moved or replaced while it was in use");
    assert_eq!(gauge.get("/api/v1/tasks/before").status, 503);
    gauge.stop();
    repair(&gauge);

    let gauge = gauge.restart();
    gauge.task_when("after", |task| task["requests"] == 4);
    assert_eq!(gauge.ask(Request::verdict("after", "success")).json()["matched"], true);
    let ledger = Connection::open(gauge.setup.path("streamgauge.db")).unwrap();
    assert_eq!(ledger.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
    export(&gauge.setup, "requests").len()
}

#[test]
fn records_that_come_after_the_ledger_was_deleted_go_to_the_new_one() {
    for names in [&["streamgauge.db"][..], &["streamgauge.db", "streamgauge.db-wal", "streamgauge.db-shm"]] {
        let delete = |path: &dyn Fn(&str) -> PathBuf| {
            for name in names {
                fs::remove_file(path(name)).unwrap();
            }
        };
        assert_eq!(requests_after(delete, |_| {}), 4, "{names:?}");
    }
}

#[test]
fn a_deleted_wal_costs_nothing() {
    assert_eq!(requests_after(|path| fs::remove_file(path("streamgauge.db-wal")).unwrap(), |_| {}), 9);
}

#[test]
fn a_ledger_that_was_moved_without_its_wal_is_whole_when_it_is_put_back() {
    let put_back = |gauge: &Gauge| fs::rename(gauge.setup.path("away.db"), gauge.setup.path("streamgauge.db")).unwrap();
    assert_eq!(requests_after(|path| fs::rename(path("streamgauge.db"), path("away.db")).unwrap(), put_back), 9);
}

#[test]
fn a_backup_that_is_restored_under_a_running_server_stays_sound() {
    assert_eq!(requests_after(|path| fs::rename(path("backup.db"), path("streamgauge.db")).unwrap(), |_| {}), 6);
    let copy = |path: &dyn Fn(&str) -> PathBuf| {
        fs::copy(path("backup.db"), path("streamgauge.db")).unwrap();
    };
    assert_eq!(requests_after(copy, |_| {}), 6);
}

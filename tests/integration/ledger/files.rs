//! The ledger and the spool as files: who can read them, and what happens when they are taken away.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rusqlite::Connection;

use super::priced;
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

//! Tasks, money and the ledger as a user meets them. The rules themselves are tested in `src/ledger/tests`.

mod agents;
mod faults;
mod files;
mod formats;
mod tasks;

use serde_json::Value;

use crate::support::{Backend, Setup};

/// A dollar for a token of either kind.
fn priced(backend: &Backend, more: &str) -> Setup {
    let url = &backend.url;
    Setup::new().config(&format!("[prices.m]\ninput = 1e6\noutput = 1e6\n[backends.b]\nurl = \"{url}\"\n{more}"))
}

fn total(setup: &Setup) -> Value {
    setup.run(&["report", "--format", "json"]).json()["groups"][0].take()
}

fn export(setup: &Setup, what: &str) -> Vec<Value> {
    let lines = setup.run(&["export", what, "--since", "2000-01-01", "--until", "2200-01-01"]).ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

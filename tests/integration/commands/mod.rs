//! `check`, `run`, `verdict`, `statement`, `export` and `reprice`, and the costs that they work on.

mod catalog;
mod charges;
mod check;
mod cost;
mod export;
mod long_work;
mod reprice;
mod run;
mod statement;
mod verdict;

use serde_json::Value;

use crate::support::{Backend, Gauge, Reply, Request, Setup};

/// At $1 and $2 for a million tokens, an answer of the usual backend costs $0.002.
const PRICES: &str = "[prices.m]\ninput = 1\noutput = 2\n";

fn usual_backend() -> Backend {
    Backend::always(answer(1000, 500))
}

fn answer(input: u64, output: u64) -> Reply {
    Reply::stream().role().token("Low").token(" tide").finish("stop", input, output)
}

fn config(backend: &Backend, rest: &str) -> String {
    format!("[backends.engine]\nurl = '{}'\n{rest}", backend.url)
}

/// One request for each task, all in the ledger when this returns.
fn run_tasks(gauge: &Gauge, tasks: &[&str]) {
    let answers: Vec<_> = tasks.iter().map(|task| gauge.ask(Request::chat("m").header("x-task-id", task))).collect();
    for answer in answers {
        gauge.record(&answer);
    }
}

fn groups(setup: &Setup, flags: &[&str]) -> Vec<Value> {
    let card = setup.run(&[&["report", "--format", "json"], flags].concat()).json();
    card["groups"].as_array().unwrap().clone()
}

fn scorecard(setup: &Setup) -> Value {
    groups(setup, &[]).remove(0)
}

fn exported(setup: &Setup, arguments: &[&str]) -> Vec<Value> {
    let lines = setup.run(&[&["export"], arguments].concat()).ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

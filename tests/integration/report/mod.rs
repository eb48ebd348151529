//! `report` and `compare`, on ledgers that the real proxy wrote.

mod compare;
mod scorecard;

use serde_json::Value;

use crate::support::{Gauge, wait_for};

/// The scorecard, once `tasks` tasks have settled.
#[track_caller]
fn report_when_settled(gauge: &Gauge, tasks: u64, flags: &[&str]) -> Value {
    wait_for("tasks to settle", || {
        let report = gauge.run(&[&["report", "--format", "json"], flags].concat()).json();
        let count = |verdict| report["total"]["tasks"][verdict].as_u64().unwrap();
        (["success", "failure", "abandoned", "unknown"].map(count).iter().sum::<u64>() == tasks).then_some(report)
    })
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

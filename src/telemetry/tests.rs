//! Fixtures for this module's tests, and the tests of the access log.

use std::{
    io::{self, Write},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::Value;

use super::{access_log::AccessLog, drops::Drops};
use crate::{
    record::{Attempt, Cost, CostSource, Elapsed, Record, RequestId, Usage, UsageSource, Usd},
    task::{Judgement, Task},
};

pub const ARRIVAL: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub fn ms(millis: u64) -> Elapsed {
    Elapsed::from_millis(millis)
}

pub fn usd(text: &str) -> Usd {
    text.parse().unwrap()
}

/// A stream that was served, with tokens at 140, 170 and 230 ms.
pub fn served(model: &str) -> Record {
    let attempt = Attempt {
        backend: "gpu".into(),
        model: Some(model.into()),
        status: Some(200),
        started: ms(10),
        first_token: Some(ms(135)),
        ended: ms(238),
        usage: Usage { input: Some(10), output: Some(3), ..Usage::default() },
        usage_source: UsageSource::Reported,
        cost: Cost { usd: Some(usd("0.1")), source: CostSource::Configured, ..Cost::default() },
        ..Attempt::default()
    };
    let id = RequestId::generate();
    Record {
        id,
        call_id: id,
        task_id: "t1".into(),
        task_type: Some("chat".into()),
        model: Some(model.into()),
        streamed: true,
        status: Some(200),
        answered: true,
        arrived_at: ARRIVAL,
        first_token: Some(ms(140)),
        first_answer: Some(ms(140)),
        last_token: Some(ms(230)),
        caller_wait: Some(ms(140)),
        total: ms(240),
        token_events: 3,
        gaps: vec![ms(30), ms(60)],
        max_gap: Some(ms(60)),
        tpot: Some(ms(45)),
        attempts: vec![attempt],
        ..Record::default()
    }
}

pub fn settled(record: &Record, judgement: Judgement) -> Task {
    let mut task = Task::new(crate::task::key_of(record));
    task.add(record);
    Task { settled: true, judgement: Some(judgement), ..task }
}

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(20)
}

#[test]
fn the_access_log_appends_whole_lines_without_single_gaps() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for model in ["one\nline", "two"] {
        let log = AccessLog::open(file.path(), Arc::default()).unwrap();
        log.submit(served(model).into());
        log.stop(soon());
    }
    let text = std::fs::read_to_string(file.path()).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((lines.len(), &lines[0]["model"], &lines[1]["tpot_ms"]), (2, &"one\nline".into(), &45.0.into()));
    assert!(lines[0].get("gaps_ms").is_none());
}

/// Takes nothing until its sender is dropped, and fails from then on.
struct Stuck(mpsc::Receiver<()>);

impl Write for Stuck {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        let _ = self.0.recv();
        Err(io::ErrorKind::StorageFull.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn an_access_log_that_hangs_or_fails_holds_nothing_up_and_counts_every_line() {
    let (release, stuck) = mpsc::channel();
    let drops = Arc::new(Drops::default());
    let log = AccessLog::start(Stuck(stuck), drops.clone()).unwrap();
    for _ in 0..17_000 {
        log.submit(Box::default());
    }
    assert!(drops.counts()["access_log"] > 0);
    drop(release);
    log.stop(soon());
    assert_eq!(drops.counts()["access_log"], 17_000);
}

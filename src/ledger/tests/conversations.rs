//! Linking the steps of runs that send no task id.

use fastrand::Rng;

use super::*;
use crate::{
    config::Config,
    ledger::summary::{Column, TaskDimensions, Value},
    record::{CallKeys, Elapsed},
};

fn keys(key: u64) -> CallKeys {
    CallKeys { keys: vec![Digest(u128::from(key).to_le_bytes())], likeness: 0 }
}

/// A request that hands back the result of one call, and whose answer makes another.
pub fn step(millis: u64, hands_back: Option<u64>, calls: Option<u64>) -> Record {
    let outline = Outline {
        made: calls.map(keys).unwrap_or_default(),
        handed_back: hands_back.map(keys).unwrap_or_default(),
        prompt: None,
    };
    let fingerprint = Some(Digest(fastrand::u128(..).to_le_bytes()));
    Record { outline: Some(outline.into()), awaits_tool_result: calls.is_some(), fingerprint, ..request(millis) }
}

fn alike(mut record: Record, likeness: u64) -> Record {
    let outline = record.outline.as_mut().unwrap();
    outline.made.likeness = likeness;
    outline.handed_back.likeness = likeness;
    record
}

#[test]
fn a_run_that_fails_midway_is_one_failed_task_across_a_restart() {
    let site = Site::new();
    let steps = [step(0, None, Some(1)), step(400, Some(1), Some(2)), step(60_000, Some(2), None).failing(400)];
    let mut server = site.replica();
    let early = [server.store(200, &[&steps[0]]), server.store(600, &[&steps[1]])];
    assert!(early.iter().all(|events| events.tasks.is_empty()), "a task that awaits a tool's result stays open");
    server.ingest(700, &[], Phase::Leaving);

    let mut server = site.replica();
    let events = server.store(60_200, &[&steps[2]]);
    let [task] = &server.ledger.all_tasks()[..] else { panic!("it is not one task") };
    assert_eq!((task.source, task.calls, task.verdict()), (TaskSource::Conversation, 3, Some(Verdict::Failure)));
    assert_eq!((task.wasted_cost(), events.tasks.len()), (Some(usd("3")), 1));
    assert_eq!(task.time_split().unwrap().between_calls, Elapsed::from_millis(59_800));
    assert_eq!(TaskDimensions::read(&task.dimensions).unwrap().value(Column::TaskSource), Value::One("conversation"));
    let stored = server.ledger.requests_of_task(&task.key, Gaps::Without, 10).unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(|entry| entry.record.task_source)), [TaskSource::Conversation; 3]);

    server.judge(61_000, &steps[1].task_id, Verdict::Success);
    assert_eq!(server.task(&steps[2].task_id).verdict(), Some(Verdict::Success), "generated ids are aliases");
}

#[test]
fn a_tool_call_that_nothing_continues_settles_as_a_success_when_idle() {
    let site = Site::new();
    let mut server = site.replica();
    let [call, late] = [step(0, None, Some(1)), step(301_000, Some(1), None)];
    server.store(200, &[&call]);
    server.tick(299_000);
    assert!(!server.task(&call.task_id).settled);
    server.store(304_000, &[&late]);
    let tasks = server.ledger.all_tasks();
    let found: Vec<_> = tasks.iter().map(|task| (task.source, task.verdict())).collect();
    assert_eq!(found, [(TaskSource::Own, Some(Verdict::Success)); 2]);

    let open_calls = |ledger: &mut Ledger| ledger.sql.int("SELECT COUNT(*) FROM open_calls", &[]).unwrap();
    assert_eq!(open_calls(&mut server.ledger), Some(1));
    server.tick(4_000_000);
    server.ledger.expire(&Config::default().retention, at(4_000_000)).unwrap();
    assert_eq!(open_calls(&mut server.ledger), Some(0));
}

#[test]
fn runs_with_one_key_link_only_where_something_tells_them_apart() {
    let tasks_of = |records: &[Record]| {
        let site = Site::new();
        let mut server = site.replica();
        server.store(10_000, &records.iter().collect::<Vec<_>>());
        let task_ids: Vec<_> = records.iter().map(|record| server.stored(record).task_id).collect();
        Vec::from_iter(task_ids.iter().map(|id| records.iter().position(|record| record.task_id == *id).unwrap()))
    };
    let call = |millis| step(millis, None, Some(1));
    let next = |millis| step(millis, Some(1), None);
    assert_eq!(tasks_of(&[call(0), call(10), next(500), next(510)]), [0, 1, 2, 3], "at once");
    assert_eq!(tasks_of(&[call(0), next(200), call(400), next(600)]), [0, 0, 2, 2], "one after the other");
    let with_own_arguments = [alike(call(0), 7), alike(call(10), 8), alike(next(500), 8), alike(next(510), 7)];
    assert_eq!(tasks_of(&with_own_arguments), [0, 1, 1, 0]);
    assert_eq!(tasks_of(&[call(0), next(200), next(400)]), [0, 0, 0], "a step that is sent again");
    assert_eq!(tasks_of(&[step(0, Some(1), Some(1))]), [0], "nothing continues itself");
    assert_eq!(tasks_of(&[call(0), Record { tenant: Some("other".into()), ..next(200) }]), [0, 1]);
}

#[test]
fn a_step_waits_for_an_answer_that_is_recorded_after_it() {
    let site = Site::new();
    let mut server = site.replica();
    let lingering = Record { total: Elapsed::from_millis(900), ..step(0, None, Some(1)) };
    let [second, third] = [step(200, Some(1), Some(2)), step(400, Some(2), None).failing(400)];
    assert!(server.store(600, &[&second, &third]).joined().is_empty());
    server.store(1000, &[&lingering]);
    let task = server.task(&lingering.task_id);
    assert_eq!((task.calls, task.verdict()), (3, Some(Verdict::Failure)));
}

#[test]
fn retries_inside_runs_give_the_same_tasks_on_any_number_of_replicas() {
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let mut records = Vec::new();
        let mut expected = Vec::new();
        for run in 0..8 {
            let (first, calls) = (records.len(), rng.u64(2..5));
            let mut millis = rng.u64(0..1000);
            let mut retry_wait = 0;
            for call in 0..calls {
                let key = run * 10 + call;
                let fingerprint = Some(Digest(u128::from(key).to_le_bytes()));
                let hands_back = (call > 0).then(|| key - 1);
                let retries = rng.u32(0..2);
                if retries > 0 {
                    records.push(Record { fingerprint, ..step(millis, hands_back, None).counted(0).failing(503) });
                    millis += 350;
                    retry_wait += 250;
                }
                let served = step(millis, hands_back, (call + 1 < calls).then_some(key)).counted(retries);
                records.push(Record { fingerprint, ..served });
                millis += rng.u64(101..600);
            }
            expected.push((records[first].task_id.clone(), calls, Elapsed::from_millis(retry_wait)));
        }
        records.sort_by_key(Record::ended_at);

        let site = Site::new();
        let events = properties::play(&site, 1 + seed as usize % 3, &records, &mut rng);
        let mut ledger = site.open();
        let tasks = ledger.all_tasks();
        let mut found: Vec<_> =
            tasks.iter().map(|task| (task.key.id.clone(), task.calls, task.time_split().unwrap().retry_wait)).collect();
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "seed {seed}");
        assert!(ledger.all_entries().iter().all(|entry| entry.record.task_source == TaskSource::Conversation));
        let changes: Vec<_> = events.iter().flat_map(|events| &events.tasks).map(|(task, _)| task.verdict()).collect();
        assert_eq!(changes, [Some(Verdict::Success); 8], "seed {seed}: each run is counted once");
        assert_eq!(events.iter().flat_map(IngestEvents::joined).count(), records.len(), "seed {seed}");
    }
}

#[test]
fn an_outline_comes_back_from_the_spool() {
    let records = vec![cache_misses::prompted(step(0, Some(1), Some(2)), &[1, 2], 0), request(0)];
    let batch = Batch { records, ..Batch::default() };
    let mut read = Vec::new();
    for entry in batch.spool_entries() {
        Batch::read_spool_entry(&mut read, &entry).unwrap();
    }
    assert_eq!(read, [batch]);
}

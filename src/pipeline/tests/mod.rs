//! The pipeline with its real threads, on the database that `ledger::tests` chooses.

mod follower;
mod hourly;
mod spool;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Backlog, Observer, Pipeline, Spool};
use crate::{
    config::{Config, Secret},
    ledger::{
        Batch, HourlyReading,
        tests::{ALL_TIME, Site, Vary, report, request},
    },
    ports::{Fleet, InstanceStatus, VerdictError, VerdictReceipt},
    record::{Attempt, Record, Usd, Verdict},
    task::{Judgement, Task, WasteCause},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Counts {
    ended: usize,
    joined: usize,
    settled: usize,
    dropped: u64,
}

#[derive(Default)]
struct Counter(Mutex<Counts>);

impl Observer for Counter {
    fn ended(&self, records: &[Record]) {
        self.0.lock().ended += records.len();
    }
    fn joined(&self, records: &[&Record]) {
        self.0.lock().joined += records.len();
    }
    fn tasks_settled(&self, tasks: &[&Task]) {
        self.0.lock().settled += tasks.len();
    }
    fn task_revised(&self, _: &Task, _: Judgement, _: Usd) {}
    fn task_late_cost(&self, _: &Task, _: Usd) {}
    fn waste(&self, _: &Task, _: WasteCause, _: Usd) {}
    fn extra_cost(&self, _: &Task, _: Usd) {}
    fn hourly_cost(&self, _: &Record, _: &Attempt, _: Usd) {}
    fn idle_cost(&self, _: &str, _: Usd) {}
    fn dropped(&self, _: &'static str, count: u64) {
        self.0.lock().dropped += count;
    }
}

impl Fleet for Counter {
    fn instances(&self) -> Vec<InstanceStatus> {
        Vec::new()
    }
    fn requests_in_flight(&self) -> usize {
        0
    }
    fn requests_queued(&self) -> usize {
        0
    }
    fn list_requests(&self) -> crate::live::InFlight {
        Default::default()
    }
}

struct Rig {
    site: Site,
    config: Config,
    counter: Arc<Counter>,
}

impl Rig {
    fn new() -> Self {
        let site = Site::new();
        let mut config = Config { ledger: Secret(site.location.clone()), ..Config::default() };
        config.spool.dir = Some(site.folder.path().join("spool"));
        Self { site, config, counter: Arc::default() }
    }

    fn start(&self) -> Pipeline {
        Pipeline::start(&self.config, self.counter.clone(), self.counter.clone()).unwrap()
    }

    fn counts(&self) -> Counts {
        *self.counter.0.lock()
    }

    fn spooled_bytes(&self) -> u64 {
        let files = std::fs::read_dir(self.site.folder.path().join("spool/0")).unwrap().flatten();
        let spooled = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "spool"));
        spooled.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    }

    /// Keeps every other writer out while `during` runs.
    fn locked<T>(&self, during: impl FnOnce() -> T) -> T {
        self.site.open().keeping_writers_out(during)
    }
}

fn fresh() -> Record {
    Record { arrived_at: Timestamp::now(), ..request(0) }
}

fn submit(pipeline: &Pipeline, count: usize) {
    for _ in 0..count {
        pipeline.intake().submit(fresh());
    }
}

fn judge(pipeline: &Pipeline, task: &str) -> Result<VerdictReceipt, VerdictError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(pipeline.intake().verdict(report(task, Verdict::Failure)))
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_verdict_finds_the_request_before_it_and_is_stored_when_it_is_answered() {
    let rig = Rig::new();
    let pipeline = rig.start();
    pipeline.intake().submit(fresh().for_task("t"));
    assert_eq!(judge(&pipeline, "t"), Ok(VerdictReceipt { matched: true }));
    assert_eq!(rig.site.open().all_tasks()[0].verdict(), Some(Verdict::Failure));
    assert_eq!(judge(&pipeline, "other"), Ok(VerdictReceipt { matched: false }));
    submit(&pipeline, 1500);
    pipeline.stop();
    assert_eq!(rig.counts(), Counts { ended: 1501, joined: 1501, settled: 1501, dropped: 0 });
}

#[test]
fn records_wait_in_the_spool_while_the_ledger_is_locked_and_arrive_once() {
    let rig = Rig::new();
    let pipeline = rig.start();
    rig.locked(|| {
        submit(&pipeline, 100);
        wait_until(|| rig.spooled_bytes() > 10_000);
        assert_eq!(judge(&pipeline, "t"), Err(VerdictError));
        submit(&pipeline, 100);
        wait_until(|| rig.counts().ended == 200);
        assert_eq!(rig.counts().joined, 0);
    });
    wait_until(|| rig.counts().joined >= 200 && rig.spooled_bytes() == 0);
    pipeline.stop();
    assert_eq!(rig.counts(), Counts { ended: 200, joined: 200, settled: 200, dropped: 0 });
    assert_eq!(rig.site.open().all_entries().len(), 200);
}

#[test]
fn a_verdict_that_was_refused_while_it_waited_for_the_lock_is_not_stored() {
    let rig = Rig::new();
    let pipeline = rig.start();
    pipeline.intake().submit(fresh().for_task("t"));
    // Just after a transaction, the verdict begins the next one.
    wait_until(|| rig.counts().joined == 1);
    rig.locked(|| assert_eq!(judge(&pipeline, "t"), Err(VerdictError)));
    pipeline.stop();
    assert_eq!(rig.site.open().all_tasks()[0].reported_at, None);
}

#[test]
fn the_spool_survives_a_restart_and_what_it_cannot_hold_is_counted() {
    let mut rig = Rig::new();
    rig.config.spool.max_size = 10_000;
    let pipeline = rig.start();
    rig.site.open().run_script("ALTER TABLE runs RENAME TO away");
    submit(&pipeline, 20);
    wait_until(|| rig.spooled_bytes() > 2000);
    while rig.counts().dropped == 0 {
        submit(&pipeline, 100);
        thread::sleep(Duration::from_millis(300));
    }
    pipeline.stop();
    assert!(rig.spooled_bytes() <= 10_000);

    let mut ledger = rig.site.open();
    ledger.run_script("ALTER TABLE away RENAME TO runs");
    rig.start().stop();
    let Counts { ended, joined, dropped, .. } = rig.counts();
    assert_eq!(
        (ledger.all_entries().len(), ledger.missing(ALL_TIME).unwrap().dropped_requests),
        (joined, Some(dropped))
    );
    assert!(joined >= 20 && joined + dropped as usize == ended, "{:?}", rig.counts());
}

#[test]
fn hourly_cost_that_the_spool_cannot_hold_is_a_loss_though_no_request_is() {
    let rig = Rig::new();
    let backlog = Backlog::new(Spool::open(rig.site.folder.path().into(), &[], 0).unwrap(), rig.counter.clone());
    let lost_with = |hourly_price| {
        let batch = Batch {
            hourly_readings: vec![HourlyReading { hourly_price, ..HourlyReading::default() }],
            ..Batch::default()
        };
        backlog.push(batch, Default::default(), vec![], vec![]);
        backlog.spool_all();
        backlog.take().unwrap().drops.map(|drops| drops.requests)
    };
    assert_eq!([None, Some(Usd::ZERO)].map(lost_with), [None, Some(0)]);
    assert_eq!(rig.counts().dropped, 1);
}

#[test]
fn a_record_that_the_ledger_refuses_costs_only_itself() {
    let rig = Rig::new();
    let mut ledger = rig.site.open();
    ledger.run_script("CREATE UNIQUE INDEX poison ON requests (task_id)");
    let mut earlier = rig.site.replica();
    earlier.rules.idle_timeout = Duration::ZERO;
    earlier.store(200, &[&request(0).for_task("taken").counted(0)]);
    let pipeline = rig.start();
    let twice = fresh();
    for one in [twice.clone(), fresh().for_task("taken"), twice, fresh()] {
        pipeline.intake().submit(one);
    }
    pipeline.stop();
    assert_eq!(rig.counts(), Counts { ended: 4, joined: 2, settled: 2, dropped: 1 });
    assert_eq!((ledger.all_entries().len(), ledger.missing(ALL_TIME).unwrap().dropped_requests), (3, Some(1)));
}

#[test]
fn nothing_is_awaited_from_a_server_whose_spool_another_has_stored() {
    let rig = Rig::new();
    let first = rig.start();
    let second = rig.start();
    let mut ledger = rig.site.open();
    for pipeline in [&first, &second] {
        judge(pipeline, "t").unwrap();
    }
    first.stop();
    ledger.run_script("ALTER TABLE runs RENAME TO away");
    submit(&second, 20);
    second.stop();
    ledger.run_script("ALTER TABLE away RENAME TO runs");
    assert!(ledger.stored_only_until(ALL_TIME.end).unwrap().is_some());
    rig.start().stop();
    assert_eq!((ledger.all_entries().len(), ledger.stored_only_until(ALL_TIME.end).unwrap()), (20, None));
}

#[test]
fn a_server_that_starts_long_after_the_last_write_deletes_nothing_yet() {
    let mut rig = Rig::new();
    rig.config.retention.records = Duration::from_hours(1);
    let mut earlier = rig.site.replica();
    let yesterday = Record { arrived_at: Timestamp::now() - Duration::from_hours(24), ..request(0) };
    earlier.store(0, &[&yesterday]);
    let clock = earlier.ledger.retention_clock(Timestamp::now()).unwrap();

    let pipeline = rig.start();
    wait_until(|| earlier.ledger.retention_clock(Timestamp::now()).unwrap() != clock);
    pipeline.stop();
    assert_eq!(earlier.ledger.all_entries().len(), 1);
}

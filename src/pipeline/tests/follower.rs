//! Budgets that follow a ledger. Like the ledger's own suite, these also run on PostgreSQL.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    budget::{
        Budgets,
        tests::{config, spend_in, spent},
    },
    ledger::{
        Entry, Ledger,
        tests::{Replica, Site, Vary, at, request, usd},
    },
    pipeline::follower::{Identity, SpendReader},
    record::Record,
};

const BUDGETS: &str = "budgets = [{ per = 'task', usd = 3 }, { per = 'label.team', period = 'hour', usd = 9 }]";
const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;

struct Server {
    replica: Replica,
    budgets: Arc<Budgets>,
    reader: SpendReader,
    ledger: Ledger,
}

impl Server {
    fn start(site: &Site) -> Self {
        let replica = site.replica();
        let budgets = Budgets::new(&config(BUDGETS));
        let reader = SpendReader::new(budgets.clone(), Identity { replica: replica.id, run: replica.id });
        Self { replica, budgets, reader, ledger: site.open() }
    }

    fn spent_at(&mut self, millis: u64) -> Vec<String> {
        self.reader.read(&mut self.ledger, at(millis), Instant::now()).unwrap();
        spent(&self.budgets, at(millis))
    }
}

/// It costs a dollar.
fn step(millis: u64) -> Record {
    Record { labels: [("team".into(), "x".into())].into(), ..request(millis).for_task("t") }
}

#[test]
fn a_cost_counts_once_on_every_replica_before_and_after_it_is_stored() {
    let site = Site::new();
    let [mut one, mut other] = [(); 2].map(|()| Server::start(&site));
    assert!(one.budgets.is_stale(Instant::now()));
    assert_eq!([one.spent_at(0), other.spent_at(0)], [[""; 0]; 2]);
    assert!(!one.budgets.is_stale(Instant::now()) && one.budgets.is_stale(Instant::now() + Duration::from_secs(4)));

    let [first, second, third] = [1, 2, 3].map(step);
    assert!(spend_in(1, &one.budgets, &first, "1") && spend_in(2, &one.budgets, &second, "1"));
    assert_eq!(one.spent_at(500), ["task=t 2", "label.team=x 2"]);
    one.replica.store(1000, &[&first]);
    assert_eq!(one.spent_at(1000), ["task=t 2", "label.team=x 2"]);
    assert_eq!(other.spent_at(1000), ["label.team=x 1"]);

    assert!(spend_in(1, &other.budgets, &third, "1"));
    other.replica.store(2000, &[&third]);
    one.replica.store(2000, &[&second]);
    for server in [&mut one, &mut other] {
        assert_eq!(server.spent_at(2000), ["task=t 3", "label.team=x 3"]);
        assert_eq!(server.budgets.replicas(), 2);
        assert!(!spend_in(3, &server.budgets, &step(3000), "1"));
    }
}

#[test]
fn a_restart_adds_up_the_period_and_knows_the_tasks_near_their_limit() {
    let site = Site::new();
    let small = request(HOUR).for_task("small");
    site.replica().store(HOUR + 1000, &[&step(HOUR - 1), &step(HOUR), &step(HOUR + 1), &small]);
    let mut server = Server::start(&site);
    assert_eq!(server.spent_at(HOUR + 2000), ["task=t 3", "label.team=x 2"]);

    server.budgets.reload(&config("budgets = { per = 'all', period = 'day', usd = 9 }"));
    assert_eq!(server.spent_at(HOUR + 3000), ["all 4"]);
}

#[test]
fn a_corrected_cost_is_followed_and_a_dry_run_is_not() {
    let site = Site::new();
    let mut server = Server::start(&site);
    let record = step(0);
    spend_in(1, &server.budgets, &record, "1");
    server.replica.store(1000, &[&record]);
    assert_eq!(server.spent_at(1000), ["task=t 1", "label.team=x 1"]);

    let before = server.ledger.all_entries().remove(0);
    let mut after: Entry = before.clone();
    after.record.attempts[0].cost.usd = Some(usd("0.25"));
    let pairs = [(before, after)];
    let mut repricer = site.open();
    repricer.dry_run(|ledger| ledger.correct_costs(&pairs)).unwrap();
    assert_eq!(server.spent_at(2000), ["task=t 1", "label.team=x 1"]);
    repricer.correct_costs(&pairs).unwrap();
    assert_eq!(server.spent_at(3000), ["task=t 0.25", "label.team=x 0.25"]);
}

#[test]
fn only_the_log_is_read_unless_it_is_damaged_or_may_have_expired() {
    let site = Site::new();
    let mut server = Server::start(&site);
    server.spent_at(0);
    server.replica.store(1000, &[&step(0)]);
    server.ledger.run_script("DELETE FROM spend_log");
    assert_eq!(server.spent_at(2000), [""; 0]);
    assert_eq!(server.spent_at(20 * MINUTE), ["label.team=x 1"]);

    server.replica.store(21 * MINUTE, &[&step(20 * MINUTE)]);
    server.ledger.run_script("UPDATE spend_log SET body = (SELECT hash_key FROM streamgauge)");
    server.reader.read(&mut server.ledger, at(21 * MINUTE), Instant::now()).unwrap_err();
    assert_eq!(server.spent_at(21 * MINUTE), ["task=t 2", "label.team=x 2"]);
}

use super::*;
use crate::{
    record::VerdictSource,
    task::{CounterDelta, Judgement, Waste},
};

fn delta(events: &IngestEvents) -> Vec<CounterDelta> {
    events.tasks.iter().map(|&(_, delta)| delta).collect()
}

fn settled(events: &IngestEvents) -> usize {
    delta(events).iter().filter(|delta| delta.first_settling).count()
}

#[test]
fn a_task_of_its_own_settles_at_once_unless_a_retry_can_follow() {
    let site = Site::new();
    let mut server = site.replica();
    let cases = [
        (request(0), Some(Verdict::Success)),
        (request(0).ended_as(Outcome::Length), Some(Verdict::Success)),
        (request(0).ended_as(Outcome::Cancelled), Some(Verdict::Abandoned)),
        (request(0).ended_as(Outcome::Unmeasured), Some(Verdict::Unknown)),
        (request(0).ended_as(Outcome::Truncated), Some(Verdict::Failure)),
        (request(0).failing(400), Some(Verdict::Failure)),
        (request(0).failing(503), None),
        (request(0).counted(0).failing(408), None),
    ];
    assert_eq!(settled(&server.store(200, &cases.each_ref().map(|(record, _)| record))), 6);
    for (record, verdict) in &cases {
        let task = server.task(&record.task_id);
        assert_eq!((task.verdict(), task.task_type.as_deref()), (*verdict, Some("chat")), "{}", record.outcome);
    }
    assert_eq!(settled(&server.tick(150_099)), 0);
    assert_eq!(settled(&server.tick(150_100)), 2);
    assert_eq!(server.task(&cases[6].0.task_id).verdict(), Some(Verdict::Failure));
}

#[test]
fn an_idle_task_follows_the_call_that_ended_last_and_survives_a_restart() {
    let site = Site::new();
    let slow = Record { total: Elapsed::from_millis(900), ..request(0).for_task("t").ended_as(Outcome::Cancelled) };
    let mut first = site.replica();
    first.store(1000, &[&slow, &request(500).for_task("t")]);
    first.ingest(1000, &[], Phase::Leaving);

    let mut server = site.replica();
    assert_eq!(settled(&server.tick(300_899)), 0);
    assert_eq!(settled(&server.tick(300_900)), 1);
    let task = server.task("t");
    assert_eq!((task.verdict(), task.calls, task.duration().millis()), (Some(Verdict::Abandoned), 2, 900.0));
    assert_eq!(task.waste(), Waste { cancelled: usd("1"), failed_task: usd("1"), ..Waste::default() });
}

#[test]
fn without_inference_the_verdict_is_unknown_and_nothing_is_called_waste() {
    let site = Site::new();
    let mut server = site.replica();
    let record = request(0);
    server.rules.infer = false;
    server.store(200, &[&record]);
    let task = server.task(&record.task_id);
    assert_eq!((task.verdict(), task.wasted_cost()), (Some(Verdict::Unknown), Some(Usd::ZERO)));
}

#[test]
fn a_request_in_flight_keeps_its_task_open_even_with_a_verdict() {
    let site = Site::new();
    let mut server = site.replica();
    server.busy.insert(key("t").into());
    assert_eq!(server.judge(50, "t", Verdict::Success).matched, [true]);
    assert_eq!(settled(&server.store(200, &[&request(0).for_task("t")])), 0);
    assert_eq!(settled(&server.tick(400_000)), 0);
    server.busy.clear();
    assert_eq!(settled(&server.store(400_200, &[&request(400_000).for_task("t").failing(500)])), 1);
    let task = server.task("t");
    assert_eq!((task.verdict(), task.cost()), (Some(Verdict::Success), Some(usd("2"))));
}

#[test]
fn a_request_in_flight_on_another_replica_keeps_an_idle_task_open() {
    let site = Site::new();
    let mut one = site.replica();
    let mut other = site.replica();
    one.store(200, &[&request(0).for_task("t")]);
    other.busy.insert(key("t").into());
    for millis in (299_000..303_000).step_by(200) {
        assert_eq!(settled(&other.tick(millis)) + settled(&one.tick(millis + 100)), 0);
    }
    // The other replica dies, and its request with it.
    assert_eq!(settled(&one.tick(312_000)), 0);
    assert_eq!(settled(&one.tick(313_000)), 1);
}

#[test]
fn an_early_verdict_is_held_for_its_own_tenant() {
    let site = Site::new();
    let mut server = site.replica();
    server.judge(0, "t", Verdict::Success);
    let early = server.judge(10, "t", Verdict::Failure);
    assert_eq!((early.matched, server.ledger.all_tasks()), (vec![false], vec![]));

    let stranger = Record { tenant: Some("acme".into()), ..request(100).for_task("t") };
    assert_eq!(settled(&server.store(300, &[&stranger])), 0);
    assert_eq!(settled(&server.store(500, &[&request(300).for_task("t")])), 1);
    let task = server.task("t");
    assert_eq!((task.verdict(), task.requests), (Some(Verdict::Failure), 1));
    assert_eq!(server.ledger.requests_of_task(&task.key, Gaps::With, 10).unwrap().len(), 1);
}

#[test]
fn a_changed_verdict_moves_the_cost_and_a_repeated_one_is_no_news() {
    let site = Site::new();
    let mut server = site.replica();
    server.store(200, &[&request(0).for_task("t")]);
    let wasted = |amount| Waste { failed_task: usd(amount), ..Waste::default() };
    let first = CounterDelta { first_settling: true, waste: wasted("1"), ..CounterDelta::default() };
    assert_eq!(delta(&server.judge(300, "t", Verdict::Failure)), [first]);
    assert_eq!(delta(&server.judge(400, "t", Verdict::Failure)), []);

    let from = Judgement { verdict: Verdict::Failure, source: VerdictSource::Reported };
    let revision =
        CounterDelta { revised_from: Some((from, usd("1"))), waste: wasted("-1"), ..CounterDelta::default() };
    assert_eq!(delta(&server.judge(500, "t", Verdict::Success)), [revision]);

    let late = delta(&server.store(900, &[&request(700).for_task("t").ended_as(Outcome::Truncated)]));
    assert_eq!((late[0].first_settling, late[0].revised_from, late[0].late_cost), (false, None, usd("1")));
    assert_eq!(server.task("t").verdict(), Some(Verdict::Success));
}

#[test]
fn a_late_request_can_change_an_inferred_verdict() {
    let site = Site::new();
    let mut server = site.replica();
    assert_eq!(settled(&server.store(400_000, &[&request(0).for_task("t").failing(400)])), 1);
    let late = delta(&server.store(500_200, &[&request(500_000).for_task("t")]));
    let from = Judgement { verdict: Verdict::Failure, source: VerdictSource::Inferred };
    assert_eq!(
        late,
        [CounterDelta { revised_from: Some((from, usd("1"))), late_cost: usd("1"), ..CounterDelta::default() }]
    );
    assert_eq!(server.task("t").verdict(), Some(Verdict::Success));
}

#[test]
fn a_verdict_from_a_command_shows_at_once_and_is_counted_by_one_replica() {
    let site = Site::new();
    let mut one = site.replica();
    let mut other = site.replica();
    one.store(200, &[&request(0).for_task("t")]);
    let reports = [report("t", Verdict::Success), report("nobody", Verdict::Success), report("t", Verdict::Failure)];
    assert_eq!(site.open().report_verdicts(&reports, at(300)).unwrap(), [true, false, true]);
    assert_eq!(one.task("t").verdict(), Some(Verdict::Failure));
    assert_eq!((settled(&other.tick(400)), settled(&one.tick(500)), settled(&other.tick(600))), (1, 0, 0));
}

#[test]
fn counters_do_not_follow_a_corrected_price() {
    let site = Site::new();
    let mut server = site.replica();
    let record = request(0).ended_as(Outcome::Truncated);
    server.store(200, &[&record]);
    let before = server.ledger.all_entries().remove(0);
    let mut after = before.clone();
    after.record.attempts[0].cost.usd = Some(usd("5"));
    server.ledger.correct_costs(&[(before, after)]).unwrap();
    assert_eq!(server.task(&record.task_id).wasted_cost(), Some(usd("5")));

    let late = delta(&server.store(900, &[&request(700).for_task(&record.task_id)]));
    assert_eq!((late[0].late_cost, late[0].waste), (usd("1"), Waste::default()));
}

#[test]
fn a_task_that_is_busy_on_a_replica_which_is_catching_up_stays_open() {
    let site = Site::new();
    let mut behind = site.replica();
    let mut other = site.replica();
    other.store(200, &[&request(0).for_task("t")]);
    behind.busy.insert(key("t").into());
    behind.replay(400_000, 350_000, &[]);
    other.tick(400_100);
    assert_eq!(other.task("t").verdict(), None);
}

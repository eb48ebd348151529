use super::*;

/// For each request, the position of the first try of its call.
fn calls(records: &[Record]) -> Vec<usize> {
    let site = Site::new();
    let mut server = site.replica();
    server.store(400_000, &records.iter().collect::<Vec<_>>());
    let call_of = |record| {
        let call = server.stored(record).call_id;
        records.iter().position(|first| first.id == call).unwrap()
    };
    records.iter().map(call_of).collect()
}

#[test]
fn three_tries_are_one_call_whose_wait_includes_the_back_off() {
    let site = Site::new();
    let mut server = site.replica();
    let tries = [request(0).counted(0).failing(503), request(600).counted(1).failing(503), request(1700).counted(2)];
    let events =
        [(200, &tries[0]), (800, &tries[1]), (1900, &tries[2])].map(|(at, record)| server.store(at, &[record]));

    let observed: Vec<_> = events.iter().flat_map(IngestEvents::joined).map(|record| record.client_retry).collect();
    assert_eq!(observed, [0, 1, 2]);
    assert_eq!(events.each_ref().map(|events| events.tasks.len()), [0, 0, 1]);
    let last = server.stored(&tries[2]);
    assert_eq!((last.call_id, &last.task_id), (tries[0].id, &tries[0].task_id));
    assert_eq!(last.caller_wait, Some(Elapsed::from_millis(1740)));

    let task = server.task(&tries[2].task_id);
    assert_eq!((task.calls, task.requests, task.verdict()), (1, 3, Some(Verdict::Success)));
    assert_eq!((task.waste().retried, task.wasted_cost()), (usd("2"), Some(usd("2"))));
    assert_eq!(server.ledger.requests_of_task(&task.key, Gaps::Without, 10).unwrap().len(), 3);
    assert_eq!(server.ledger.all_tasks(), [task]);
}

#[test]
fn healthy_identical_requests_never_join() {
    let each_alone: Vec<_> = (0..20).collect();
    assert_eq!(calls(&Vec::from_iter((0..20).map(|n| request(n * 200).counted(0)))), each_alone);
    assert_eq!(calls(&Vec::from_iter((0..20).map(|n| request(n * 200)))), each_alone);
}

#[test]
fn a_count_joins_the_try_before_it_unserved_first_then_oldest() {
    let firsts = [request(0).counted(0), request(10).counted(0).failing(500), request(20).counted(0).failing(500)];
    let retries = [1000, 1010, 1020, 1030].map(|millis| request(millis).counted(1));
    assert_eq!(calls(&[firsts.as_slice(), &retries].concat()), [0, 1, 2, 1, 2, 0, 6]);
    assert_eq!(
        calls(&[request(0).counted(0).failing(503), request(500).counted(0), request(900).counted(2)]),
        [0, 1, 2]
    );
    assert_eq!(calls(&[request(0).counted(1).failing(503), request(500).counted(2)]), [0, 0]);
}

#[test]
fn a_retry_joins_a_stream_that_was_stopped_only_if_nothing_failed_before_its_head() {
    let stopped = Record { streamed: true, ..request(10).counted(0).ended_as(Outcome::Cancelled) };
    let firsts = [request(0).counted(0), stopped, request(5000).counted(0).failing(503)];
    let retries = [5500, 5600].map(|millis| request(millis).counted(1));
    assert_eq!(calls(&[firsts.as_slice(), &retries].concat()), [0, 1, 2, 2, 1]);
}

#[test]
fn no_count_joins_only_after_a_429_a_5xx_or_a_time_out() {
    let after = |first: Record| calls(&[first, request(500)])[1];
    assert_eq!([429, 502, 400].map(|status| after(request(0).failing(status))), [0, 0, 1]);
    let outcomes = [Outcome::Timeout, Outcome::Truncated, Outcome::Cancelled];
    assert_eq!(outcomes.map(|outcome| after(request(0).counted(0).ended_as(outcome))), [0, 1, 1]);
    assert_eq!(calls(&[request(0).failing(503), request(50)]), [0, 1], "it arrived before the failure");
    assert_eq!(calls(&[request(0).failing(503), request(200).failing(503), request(400), request(600)]), [0, 0, 0, 3]);
}

#[test]
fn only_the_same_request_within_150_seconds_joins() {
    let first = || request(0).counted(0).failing(503);
    assert_eq!(calls(&[first(), request(150_100).counted(1)]), [0, 0]);
    assert_eq!(calls(&[first(), request(150_101).counted(1)]), [0, 1]);
    assert_eq!(calls(&[first(), Record { fingerprint: Some(Digest([8; 16])), ..request(500).counted(1) }]), [0, 1]);
    assert_eq!(calls(&[first(), Record { tenant: Some("acme".into()), ..request(500).counted(1) }]), [0, 1]);
}

#[test]
fn retries_in_a_named_task_are_one_call_of_it() {
    let site = Site::new();
    let mut server = site.replica();
    server.store(900, &[&request(0).for_task("t").failing(429), &request(500).for_task("t")]);
    let task = server.task("t");
    assert_eq!((task.calls, task.requests, task.settled, task.waste().retried), (1, 2, false, usd("1")));
}

#[test]
fn a_retry_that_is_stored_first_waits_for_the_other_replica() {
    for count in [Some(1), None] {
        let site = Site::new();
        let mut slow = site.replica();
        let mut quick = site.replica();
        let first = request(100).counted(0).failing(503);
        let retry = Record { declared_retry: count, ..request(250) };
        slow.tick(50);
        let early = quick.store(400, &[&retry]);
        assert!(early.joined().is_empty() && early.tasks.is_empty());
        assert_eq!(quick.judge(450, &retry.task_id, Verdict::Failure).matched, [true]);

        let events = slow.store(5000, &[&first]);
        assert_eq!(events.joined().iter().map(|record| record.call_id).collect::<Vec<_>>(), [first.id; 2]);
        let tasks = slow.ledger.all_tasks();
        assert_eq!((tasks.len(), tasks[0].requests, tasks[0].verdict()), (1, 2, Some(Verdict::Failure)));
        assert_eq!((events.tasks.len(), quick.tick(5200).tasks.len()), (1, 0));
    }
}

#[test]
fn a_generated_id_stays_a_name_of_the_joined_task() {
    let site = Site::new();
    let mut server = site.replica();
    let first = request(0).failing(503);
    let retry = request(500);
    let follow_up = |millis| Record { fingerprint: None, ..request(millis).for_task(&retry.task_id) };
    server.store(900, &[&first, &retry, &follow_up(700)]);
    let later = server.store(1900, &[&follow_up(1700)]);
    assert_eq!(later.joined().iter().map(|record| &record.task_id).collect::<Vec<_>>(), [&first.task_id]);
    assert_eq!(server.judge(2000, &retry.task_id, Verdict::Failure).matched, [true]);
    let tasks = server.ledger.all_tasks();
    assert_eq!((tasks.len(), tasks[0].calls, tasks[0].requests, tasks[0].verdict()), (1, 3, 4, Some(Verdict::Failure)));
}

#[test]
fn a_retry_of_nothing_settles_after_a_short_wait() {
    let site = Site::new();
    let mut server = site.replica();
    let orphan = request(0).counted(1);
    assert!(server.store(200, &[&orphan]).needs_follow_up);
    assert!(!server.task(&orphan.task_id).settled);
    let events = server.tick(2000);
    assert_eq!((events.joined(), events.tasks.len(), events.needs_follow_up), (vec![&orphan], 1, false));
}

#[test]
fn within_a_named_task_the_same_body_after_an_unserved_try_is_a_retry_whatever_the_count() {
    let unserved = [Outcome::StreamError, Outcome::Truncated, Outcome::Cancelled, Outcome::Empty, Outcome::Rejected];
    for count in [None, Some(0), Some(7)] {
        let try_at = |millis| Record { declared_retry: count, ..request(millis).for_task("t") };
        assert_eq!(calls(&[try_at(0).failing(529), try_at(500).failing(529), try_at(1500)]), [0, 0, 0]);
        for outcome in unserved {
            assert_eq!(calls(&[try_at(0).ended_as(outcome), try_at(500), try_at(1000)]), [0, 0, 2], "{outcome}");
        }
        assert_eq!(calls(&[try_at(0), try_at(500)]), [0, 1], "served twins stay apart");
        assert_eq!(calls(&[try_at(0).ended_as(Outcome::Unmeasured), try_at(500)]), [0, 1], "it may have been served");
        assert_eq!(calls(&[try_at(0).failing(503), try_at(50)]), [0, 1], "it arrived before the failure");
        assert_eq!(calls(&[try_at(0).ended_as(Outcome::Cancelled), try_at(90)]), [0, 0], "the close was seen late");
    }
    assert_eq!(calls(&[request(0).counted(0).failing(503), request(500).counted(0)]), [0, 1], "no task is named");
}

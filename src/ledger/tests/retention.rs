use super::*;
use crate::{
    config::Config,
    ledger::{DropWindow, Missing},
};

const DAY: u64 = 86_400_000;

fn expire(server: &mut Replica, millis: u64) -> usize {
    let retention = Config::default().retention;
    (1..).find(|_| !server.ledger.expire(&retention, at(millis)).unwrap()).unwrap()
}

#[test]
fn gaps_expire_before_records_and_a_window_that_lacks_them_says_so() {
    let site = Site::new();
    let mut server = site.replica();
    let with_gaps = |millis| Record { gaps: vec![Elapsed::from_millis(5)], ..request(millis) };
    let old = with_gaps(0);
    let recent = with_gaps(380 * DAY);
    server.store(380 * DAY + 200, &[&old, &recent]);
    expire(&mut server, 30 * DAY);
    assert_eq!((server.stored(&old), server.ledger.missing(ALL_TIME).unwrap()), (old.clone(), Missing::default()));

    expire(&mut server, 31 * DAY);
    assert_eq!(server.stored(&old), Record { gaps: vec![], ..old.clone() });
    assert!(!server.ledger.all_entries()[0].itl.is_empty());
    assert_eq!(server.ledger.missing(ALL_TIME).unwrap(), Missing { gaps_from: Some(at(DAY)), ..Missing::default() });

    expire(&mut server, 402 * DAY);
    assert_eq!((server.ledger.request(old.id).unwrap(), server.ledger.all_tasks().len()), (None, 1));
    assert_eq!(server.stored(&recent), recent);
    assert_eq!(server.ledger.missing(ALL_TIME).unwrap().records_from, Some(at(2 * DAY)));
    assert_eq!(server.ledger.missing(at(2 * DAY)..at(402 * DAY)).unwrap(), Missing::default());
}

#[test]
fn much_is_removed_in_several_steps() {
    let site = Site::new();
    let mut server = site.replica();
    let records: Vec<_> = (0..2100).map(request).collect();
    server.store(3000, &records.iter().collect::<Vec<_>>());
    assert_eq!(expire(&mut server, 401 * DAY), 2);
    assert_eq!((server.ledger.all_entries(), server.ledger.all_tasks()), (vec![], vec![]));
}

#[test]
fn a_verdict_is_held_for_a_day() {
    let site = Site::new();
    let mut server = site.replica();
    server.judge(0, "old", Verdict::Failure);
    server.judge(1000, "new", Verdict::Failure);
    expire(&mut server, DAY + 500);
    server.store(DAY + 900, &[&request(DAY).for_task("old"), &request(DAY).for_task("new")]);
    assert_eq!((server.task("old").verdict(), server.task("new").verdict()), (None, Some(Verdict::Failure)));
}

#[test]
fn drops_are_known_to_the_windows_that_they_touch() {
    let site = Site::new();
    let mut ledger = site.open();
    for requests in [3, 5] {
        ledger.put_drops(DropWindow { id: 1, first_at: at(100), last_at: at(200), requests }).unwrap();
    }
    let windows = [at(0)..at(100), at(0)..at(101), at(200)..at(300), at(201)..at(300)];
    assert_eq!(windows.map(|window| ledger.missing(window).unwrap().dropped_requests), [None, Some(5), Some(5), None]);
}

#[test]
fn a_try_waits_for_its_retry_while_an_old_spool_is_stored() {
    let site = Site::new();
    let mut server = site.replica();
    let first = request(0).counted(0).failing(503);
    let retry = request(600).counted(1);
    server.replay(DAY, 200, &[&first]);
    expire(&mut server, DAY + 100);
    server.replay(DAY + 200, 900, &[&retry]);
    server.tick(DAY + 300);
    assert_eq!(server.stored(&retry).call_id, first.id);
}

#[test]
fn a_server_that_fell_silent_may_still_hold_records() {
    let site = Site::new();
    let mut server = site.replica();
    server.tick(5000);
    let ends = [at(4000), at(9000), at(60_000)];
    assert_eq!(ends.map(|end| server.ledger.stored_only_until(end).unwrap()), [None, None, Some(at(5000))]);
    server.ingest(6000, &[], Phase::Leaving);
    assert_eq!(server.ledger.stored_only_until(at(60_000)).unwrap(), None);
}

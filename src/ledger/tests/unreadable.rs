use super::*;
use crate::ledger::{HourlyReading, Page, summary};

const IDLE: u64 = 400_000;

fn damage(ledger: &mut Ledger, table: &str, condition: &str) {
    let statement = format!("UPDATE {table} SET body = ?1 WHERE {condition}");
    assert_eq!(ledger.sql.execute(&statement, &[vec![0xff_u8].into()]).unwrap(), 1);
}

fn set_aside(ledger: &mut Ledger) -> Vec<(String, Vec<u8>)> {
    let statement = "SELECT name, body FROM unreadable_rows";
    ledger.sql.rows(statement, &[], |row| Ok((row.text(0)?.to_owned(), row.blob(1)?.to_vec()))).unwrap()
}

/// Stores the tasks `a`, `b` and `c`, which end in that order, and damages `a`.
fn with_a_damaged_task(site: &Site) -> Replica {
    let mut server = site.replica();
    server.store(500, &[&request(0).for_task("a"), &request(10).for_task("b"), &request(20).for_task("c")]);
    damage(&mut server.ledger, "tasks", "id = 'a'");
    server
}

#[test]
fn a_damaged_task_is_set_aside_once_and_the_others_settle() {
    let site = Site::new();
    let mut server = with_a_damaged_task(&site);
    assert_eq!(server.tick(IDLE).tasks.len(), 2);
    server.tick(IDLE + 200);
    assert_eq!(set_aside(&mut server.ledger), [(r#"tasks (id "a", tenant "")"#.to_owned(), vec![0xff])]);
    assert_eq!([(); 2].map(|()| server.ledger.take_set_aside_count()), [1, 0]);
    let windows = [at(0)..at(100), at(100)..at(101), at(101)..at(IDLE)];
    assert_eq!(windows.map(|window| server.ledger.unreadable_rows(window).unwrap()), [0, 1, 0]);

    server.ledger.expire(&crate::config::Config::default().retention, at(401 * 86_400_000)).unwrap();
    assert_eq!(set_aside(&mut server.ledger), []);
}

#[test]
fn a_new_request_of_a_damaged_task_starts_it_again() {
    let site = Site::new();
    let mut server = with_a_damaged_task(&site);
    let next = request(1000).for_task("a");
    assert!(!server.ledger.rejects(&next).unwrap());
    assert_eq!(server.ledger.take_set_aside_count(), 0, "the dry run was rolled back");
    server.store(1200, &[&next]);
    assert_eq!((server.task("a").requests, server.ledger.take_set_aside_count()), (1, 1));
}

#[test]
fn a_read_skips_a_damaged_task_and_still_fills_its_page() {
    let site = Site::new();
    let mut ledger = with_a_damaged_task(&site).ledger;
    let page = Page { window: ALL_TIME, newest_first: false, after: None, limit: 1 };
    let ids: Vec<_> = ledger.tasks(&page).unwrap().into_iter().map(|task| task.key.id).collect();
    assert_eq!(ids, ["b"]);
    let counts = ledger.snapshot(|ledger| {
        let mut tasks = 0;
        summary::SummaryReader::new(ledger)?.tasks(ledger, 0..i64::MAX, |_, _| tasks += 1)?;
        Ok((tasks, ledger.unreadable_rows(ALL_TIME)?))
    });
    assert_eq!(counts.unwrap(), (2, 1));
    assert_eq!(set_aside(&mut ledger), []);
}

#[test]
fn a_damaged_request_that_awaits_correlation_stops_no_other_task() {
    let site = Site::new();
    let mut server = site.replica();
    let retry = request(0).for_task("a").counted(1);
    server.store(200, &[&retry, &request(10).for_task("b")]);
    damage(&mut server.ledger, "requests", "task_id = 'a'");
    server.tick(IDLE);
    assert!(server.task("b").settled);
    assert_eq!(set_aside(&mut server.ledger), [(format!("requests (id {})", retry.id), vec![0xff])]);
}

#[test]
fn a_damaged_minute_does_not_keep_new_readings_out() {
    let site = Site::new();
    let mut server = site.replica();
    let second = Elapsed::from_millis(1000);
    let watched_from = |millis| {
        let hourly_price = Some(usd("3600"));
        let reading = HourlyReading { hourly_price, from: at(millis), length: second, ..HourlyReading::default() };
        Batch { hourly_readings: vec![reading], ..Batch::default() }
    };
    server.send(1000, watched_from(0));
    damage(&mut server.ledger, "minutes", "1 = 1");
    server.send(2000, watched_from(1000));
    let mut watched = Vec::new();
    server.ledger.hourly_use(ALL_TIME, at(2000), |used| watched.push(used.watched)).unwrap();
    assert_eq!((watched, server.ledger.unreadable_rows(ALL_TIME).unwrap()), (vec![second], 1));
}

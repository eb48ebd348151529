//! Replicas that write at the same time. Their transactions overlap only on PostgreSQL.

use std::{sync::Barrier, thread};

use super::*;
use crate::ledger::Timing;

const REPLICAS: u64 = 4;
const ROUNDS: u64 = 12;

/// Runs `round` on every replica at once, again and again, and then lets every task settle. Returns all events.
fn race(site: &Site, round: impl Fn(&mut Replica, u64, u64) -> IngestEvents + Sync) -> Vec<IngestEvents> {
    let mut servers: Vec<_> = (0..REPLICAS).map(|_| site.replica()).collect();
    for server in &mut servers {
        server.tick(0);
    }
    let start = Barrier::new(servers.len());
    let run = |server: &mut Replica, index: u64| {
        let mut events = Vec::new();
        for number in 0..ROUNDS + 4 {
            start.wait();
            // A panic here would leave the other threads waiting for ever.
            events.push(crate::background::survive(|| match number {
                ..ROUNDS => round(server, index, number),
                _ => server.tick(400_000 + number),
            }));
        }
        events
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            servers.iter_mut().zip(0..).map(|(server, index)| scope.spawn(move || run(server, index))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).map(Option::unwrap).collect()
    })
}

#[test]
fn replicas_that_create_and_change_the_same_tasks_lose_nothing_and_settle_each_once() {
    let site = Site::new();
    let events = race(&site, |server, index, round| {
        let mut names: Vec<_> = (0..20).map(|task| format!("{}-{task}", round / 2)).collect();
        fastrand::Rng::with_seed(index).shuffle(&mut names);
        let records: Vec<_> = names.iter().map(|name| request(round * 200).for_task(name)).collect();
        server.store(round * 200 + 150, &records.iter().collect::<Vec<_>>())
    });
    let tasks = site.open().all_tasks();
    assert_eq!(tasks.len() as u64, 20 * ROUNDS / 2);
    assert!(tasks.iter().all(|task| task.settled && task.requests == 2 * REPLICAS));
    let settled = events.iter().flat_map(|events| &events.tasks).filter(|(_, delta)| delta.first_settling);
    assert_eq!(settled.count(), tasks.len());
    assert_eq!(events.iter().flat_map(IngestEvents::joined).count() as u64, 20 * ROUNDS * REPLICAS);
}

#[test]
fn a_verdict_and_a_timing_find_a_request_that_another_replica_stores_at_that_moment() {
    let site = Site::new();
    let records: Vec<_> = (0..ROUNDS).map(|round| request(round * 200)).collect();
    let first_token = Elapsed::from_millis(45);
    race(&site, |server, index, round| {
        let record = &records[round as usize];
        let now = round * 200 + 150;
        match index {
            0 => server.store(now, &[record]),
            1 => server.judge(now, &record.task_id, Verdict::Failure),
            2 => server.send(
                now,
                Batch { timings: vec![Timing { request: record.id, tenant: None, first_token }], ..Batch::default() },
            ),
            _ => server.tick(now),
        }
    });
    let mut ledger = site.open();
    let verdicts: Vec<_> = ledger.all_tasks().iter().map(Task::verdict).collect();
    assert_eq!(verdicts, [Some(Verdict::Failure); ROUNDS as usize]);
    assert!(ledger.all_entries().iter().all(|entry| entry.record.client_first_token == Some(first_token)));
}

#[test]
fn retries_that_move_between_replicas_are_joined_once() {
    let site = Site::new();
    let events = race(&site, |server, index, round| {
        let calls = (0..16).filter(|call| (call + round) % REPLICAS == index);
        let tries: Vec<_> = calls
            .map(|call| Record {
                fingerprint: Some(Digest([(call + 16 * (round / 3)) as u8; 16])),
                ..request(round * 200).counted(round as u32 % 3).failing(503)
            })
            .collect();
        server.store(round * 200 + 150, &tries.iter().collect::<Vec<_>>())
    });
    let tasks = site.open().all_tasks();
    assert_eq!(tasks.len() as u64, 16 * ROUNDS / 3);
    assert!(tasks.iter().all(|task| (task.calls, task.requests, task.settled) == (1, 3, true)));
    let settled = events.iter().flat_map(|events| &events.tasks).filter(|(_, delta)| delta.first_settling);
    assert_eq!(settled.count(), tasks.len());
}

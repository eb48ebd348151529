use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::task::WasteCause;

/// Calls of up to three tries, some in named tasks, with up to three attempts each. In order of their ends.
fn traffic(rng: &mut Rng) -> Vec<Record> {
    let mut records = Vec::new();
    for _ in 0..25 {
        let mut millis = rng.u64(0..4000);
        let task = rng.u8(0..8);
        let body = rng.u8(0..5);
        let counts = rng.bool();
        for count in 0..rng.u32(1..4) {
            let mut record = match rng.u8(0..5) {
                0 | 1 => request(millis).failing(503),
                2 => request(millis).ended_as(Outcome::Cancelled),
                _ => request(millis),
            };
            record.declared_retry = counts.then_some(count);
            record.fingerprint = Some(Digest([body + 10 * task.min(4); 16]));
            record.attempts = vec![record.attempts[0].clone(); rng.usize(0..4)];
            for attempt in &mut record.attempts {
                attempt.cost.usd = (rng.u8(0..6) > 0).then(|| Usd::from_picos(rng.i128(0..1 << 45)));
            }
            record.arrived_at = Elapsed::from_micros(records.len() as u64).after(record.arrived_at);
            records.push(if task < 4 { record.for_task(&format!("task-{task}")) } else { record });
            millis += rng.u64(110..700);
        }
    }
    records.sort_by_key(Record::ended_at);
    records
}

/// Stores the traffic through replicas that ingest at odd times, and returns everything that the counters saw.
pub fn play(site: &Site, replicas: usize, records: &[Record], rng: &mut Rng) -> Vec<IngestEvents> {
    let mut servers: Vec<_> = (0..replicas).map(|_| (site.replica(), Vec::new())).collect();
    let mut events: Vec<_> = servers.iter_mut().map(|(server, _)| server.tick(0)).collect();
    for record in records {
        servers[rng.usize(..replicas)].1.push(record);
    }
    let busy_times = (0..7000).step_by(250).map(|millis| (millis, rng.usize(..replicas)));
    let last_times = [7000, 9000, 400_000, 400_100].into_iter().flat_map(|at| (0..replicas).map(move |n| (at, n)));
    for (millis, index) in busy_times.chain(last_times) {
        let (server, waiting) = &mut servers[index];
        let ended: Vec<_> = waiting.extract_if(.., |record| record.ended_at() <= at(millis)).collect();
        events.push(server.store(millis, &ended));
    }
    events
}

#[test]
fn costs_add_up_from_attempts_to_requests_to_tasks_to_counters() {
    for seed in 0..12 {
        let site = Site::new();
        let mut rng = Rng::with_seed(seed);
        let records = traffic(&mut rng);
        let events = play(&site, 1 + seed as usize % 3, &records, &mut rng);
        let mut ledger = site.open();
        let tasks = ledger.all_tasks();

        for task in &tasks {
            let entries = ledger.requests_of_task(&task.key, Gaps::Without, usize::MAX).unwrap();
            let mut waste = crate::task::Waste::default();
            for Entry { record, superseded, .. } in &entries {
                for (index, attempt) in record.attempts.iter().enumerate() {
                    if let Some(cause) = WasteCause::of(record, index, *superseded, task.verdict()) {
                        waste[cause] += attempt.cost.usd.unwrap_or_default();
                    }
                }
            }
            let cost = entries.iter().filter_map(|entry| entry.record.cost()).reduce(|sum, cost| sum + cost);
            let calls: HashSet<_> = entries.iter().map(|entry| entry.record.call_id).collect();
            let expected = (true, cost, waste, entries.len() as u64, calls.len() as u64);
            assert_eq!((task.settled, task.cost(), task.waste(), task.requests, task.calls), expected, "seed {seed}");
        }
        let spent: Usd =
            records.iter().flat_map(|record| &record.attempts).filter_map(|attempt| attempt.cost.usd).sum();
        assert_eq!(tasks.iter().filter_map(Task::cost).sum::<Usd>(), spent, "seed {seed}");

        let delta = || events.iter().flat_map(|events| &events.tasks);
        let settled = || delta().filter(|(_, delta)| delta.first_settling);
        let counted = settled().map(|(task, _)| task.known_cost).chain(delta().map(|(_, delta)| delta.late_cost));
        assert_eq!((settled().count(), counted.sum::<Usd>()), (tasks.len(), spent), "seed {seed}");
        let wasted: Usd = tasks.iter().filter_map(Task::wasted_cost).sum();
        assert_eq!(delta().map(|(_, delta)| delta.waste.total()).sum::<Usd>(), wasted, "seed {seed}");
        assert_eq!(events.iter().flat_map(IngestEvents::joined).count(), records.len(), "seed {seed}");
    }
}

#[test]
fn three_replicas_find_the_same_calls_as_one() {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        // With one kind of client to a body: which of two that compete for a try gets it may depend on timing.
        let mut records = traffic(&mut rng);
        records.retain(|record| record.declared_retry.is_some() == (seed % 2 == 0));
        let mut calls = |replicas| {
            let site = Site::new();
            play(&site, replicas, &records, &mut rng);
            let records = site.open().all_entries().into_iter().map(|entry| entry.record);
            records.map(|record| (record.id, (record.task_id, record.call_id))).collect::<BTreeMap<_, _>>()
        };
        let alone = calls(1);
        assert!(alone.iter().any(|(id, (_, call))| id != call), "seed {seed} has no retry");
        assert_eq!(calls(3), alone, "seed {seed}");
    }
}

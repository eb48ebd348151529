//! Reports on a real ledger, through its real write path.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::*;
use crate::{
    config::Retention,
    ledger::{Batch, DropWindow, Entry, Gaps, HourlyReading, IngestTransaction, Ledger, Phase, summary, tests::Site},
    record::{Digest, Endpoint, VerdictReport},
    report::{Scorecard, Window, scorecard_with, window_context::WindowContext},
    task::SettlingRules,
};

/// One server's turns at a ledger.
pub struct Writer {
    pub ledger: Ledger,
    turns: i64,
    _site: Site,
}

impl Writer {
    pub fn new(location: Option<&str>) -> Self {
        let site = Site::new();
        let ledger = Ledger::open_or_create(location.unwrap_or(&site.location)).unwrap();
        Self { ledger, turns: 0, _site: site }
    }

    pub fn turn(&mut self, now: Timestamp, batch: Batch, verdicts: &[VerdictReport], drops: Option<DropWindow>) {
        self.turns += 1;
        let turn = IngestTransaction {
            replica: 1,
            id: self.turns,
            now,
            alive_after: now,
            rules: SettlingRules { idle_timeout: Duration::from_mins(5), infer: true },
            phase: Phase::Running,
            stored_until: now,
            busy: &HashSet::new(),
            oldest_attempt: None,
            batches: &[Arc::new(Batch { run: 1, number: self.turns, cut_at: now, ..batch })],
            verdicts,
            drops,
        };
        self.ledger.ingest_all(&turn);
    }

    pub fn store(&mut self, now: Timestamp, records: Vec<Record>) {
        self.turn(now, Batch { records, ..Batch::default() }, &[], None);
    }

    pub(super) fn card(&mut self, query: &Query) -> Scorecard {
        scorecard_with(&mut self.ledger, &Config::default(), query, Extras { series: false, top: 2, load: true })
            .unwrap()
    }

    /// From the rows alone, with no block, no journal and no rollup.
    pub(super) fn plain_scan(&mut self, config: &Config, query: &Query, extras: Extras) -> Aggregates {
        let Window { since, until } = query.window;
        let mut names = Names::default();
        let context = WindowContext::read(&mut self.ledger, query.window, Timestamp::now()).unwrap();
        let classifier = Classifier::new(config, query, context.has_idle_cost());
        let mut aggregator = Aggregator::new(classifier, extras, i64::MAX);
        aggregator.start_series_with_idle(&context.idle, context.first_hourly_at.unwrap_or(0).max(since.as_microsecond()));
        let tasks = self.ledger.scan_tasks(since..at(400 * DAY), |task| {
            let task = TaskSummary::of(&task, &mut names);
            aggregator.add_task(&names, &task);
            Ok(())
        });
        let requests = self.ledger.scan_requests(since..until, Gaps::Without, |entry| {
            let request = RequestSummary::of(&entry.record, entry.superseded, &mut names);
            aggregator.add_request(&names, &request, &entry.itl);
            Ok(())
        });
        tasks.and(requests).unwrap();
        aggregator.finish(&context.idle)
    }
}

fn json(value: &impl serde::Serialize) -> serde_json::Value {
    serde_json::to_value(value).unwrap()
}

/// Requests come out of order and in the same microsecond, and are joined, judged, repriced and expired later.
#[test]
fn blocks_and_journal_always_equal_a_plain_scan() {
    let (mut writer, mut random) = (Writer::new(None), fastrand::Rng::with_seed(7));
    let (mut stored, mut was_joined) = (Vec::<Record>::new(), false);
    let mut packer = summary::Packer::with_block_entries(16);
    for round in 1..=30 {
        let now = round * 60_000;
        let earliest = if round % 3 == 0 { 0 } else { now / 1000 - 60 };
        let mut any_request = || {
            let record = traffic::request(random.u64(..1 << 40), at(random.u64(earliest..now / 1000) * 1000), 5);
            if random.u8(..5) == 0 { record.in_task(&format!("long-{}", random.u8(..9))) } else { record }
        };
        let mut records: Vec<_> = (0..40).map(|_| any_request()).collect();
        let fingerprint = Some(Digest([round as u8; 16]));
        let tries = [served(now - 9000).ending(Outcome::Truncated, 200), served(now - 8000)].into_iter().zip(0..);
        records.extend(tries.map(|(record, count)| Record { fingerprint, declared_retry: Some(count), ..record }));
        stored.extend(records.clone());
        let verdicts = [0; 3].map(|_| VerdictReport {
            task: task::key_of(random.choice(&stored).unwrap()),
            verdict: if random.bool() { Verdict::Success } else { Verdict::Failure },
            reason: None,
            extra_cost: random.bool().then(|| usd("4.5")),
        });
        writer.turn(at(now + 10_000), Batch { records, ..Batch::default() }, &verdicts, None);

        let (from, mut repriced) = (random.u64(..now), Vec::new());
        let reprice = |entry: Entry| {
            repriced.push((entry.clone(), Entry { record: entry.record.costing(&round.to_string()), ..entry }));
            Ok(())
        };
        writer.ledger.scan_requests(at(from)..at(from + 20_000), Gaps::Without, reprice).unwrap();
        writer.ledger.correct_costs(&repriced).unwrap();
        let kept = Duration::from_mins(20);
        writer.ledger.expire(&Retention { gaps: kept, records: kept }, at(now)).unwrap();
        if random.bool() {
            packer.step(&mut writer.ledger, i64::MAX).unwrap();
        }

        let window = Window { since: at(from), until: at(from + random.u64(1..now)) };
        for query in [query("by=model,label.team"), Query { window, ..query("by=backend") }] {
            let fast = writer.card(&query);
            let plain = writer.plain_scan(&Config::default(), &query, Extras { load: true, ..Extras::default() });
            assert_eq!(json(&(&fast.groups, &fast.load)), json(&(plain.groups, plain.load)), "round {round}");
            was_joined |= fast.total.waste_usd.is_some_and(|waste| waste.retried > Usd::ZERO);
        }
    }
    assert!(was_joined && writer.card(&query("")).incomplete);
}

#[test]
fn itl_outlives_the_single_gaps_and_a_window_past_retention_says_so() {
    let mut writer = Writer::new(None);
    writer.store(at(HOUR), vec![stream(0, &[100, 130, 190])]);
    let before = writer.card(&query(""));
    let kinds: Vec<_> = before.notes.iter().map(|note| note.kind).collect();
    assert_eq!((kinds, before.total.itl_ms.count), (vec!["unstored"], 2), "the writer has not stopped");

    let retention = Config::default().retention;
    writer.ledger.expire(&retention, at(31 * DAY)).unwrap();
    let card = writer.card(&query(""));
    assert_eq!(
        (&card.total.itl_ms, card.incomplete, card.notes[0].kind),
        (&before.total.itl_ms, false, "gaps_expired")
    );

    writer.ledger.expire(&retention, at(401 * DAY)).unwrap();
    let card = writer.card(&query(""));
    assert_eq!((card.total.requests, card.incomplete, card.notes[0].kind), (0, true, "expired"));
    assert!(!writer.card(&query("since=2026-03-03")).incomplete);
}

#[test]
fn a_window_with_dropped_records_is_incomplete() {
    let mut writer = Writer::new(None);
    writer.turn(
        at(HOUR),
        Batch::default(),
        &[],
        Some(DropWindow { id: 1, first_at: at(5), last_at: at(9), requests: 7 }),
    );
    let card = writer.card(&query(""));
    assert!(card.incomplete && card.notes[0].message.contains("dropped at least 7 requests"));
    assert!(card.notes[0].message.contains("Cost per success may be too low, or too high"));
    assert!(!writer.card(&query("since=2026-03-02")).incomplete);
}

#[test]
fn hours_are_watched_for_each_instance_and_unwatched_where_none_was() {
    let watch = |second: u64, instance: &str| HourlyReading {
        endpoint: Endpoint { backend: "gpu".into(), instance: Some(instance.into()) },
        hourly_price: Some(usd("3600")),
        from: at(second * 1000),
        length: ms(1000),
        ..HourlyReading::default()
    };
    let hourly_readings = (0..900).flat_map(|second| [watch(second, "one"), watch(second, "two")]).collect();
    let mut writer = Writer::new(None);
    writer.turn(at(HOUR), Batch { hourly_readings, ..Batch::default() }, &[], None);
    let card = writer.card(&query("until=2026-03-01T01:00:00Z&by=model"));
    let hourly = &card.hourly_backends[0];
    assert_eq!((hourly.hours_watched, hourly.hours_unwatched, hourly.mean_concurrency), (0.5, 0.75, Some(0.0)));
    assert_eq!((card.groups[0].name(), card.groups[0].idle_cost_usd), ("(none)".into(), usd("1800")));
}

#[test]
#[ignore = "not a test: tests/bench/report.py runs it to make its ledger"]
fn fill_a_ledger() {
    let setting = |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    let (mut writer, count) = (Writer::new(Some(&setting("BENCH_LEDGER"))), setting("BENCH_REQUESTS").parse().unwrap());
    // An hour short of the time after which single gaps expire, so that a server has nothing to remove.
    let (now, length) = (Timestamp::now(), 30 * DAY - 2 * HOUR);
    let start = now - Duration::from_millis(length + HOUR);
    let arrival = |index: u64| Elapsed::from_micros(length * 1000 / count * index).after(start);
    let mut packer = summary::Packer::default();
    for first in (0..count).step_by(1000) {
        let end = count.min(first + 1000);
        writer.store(arrival(end), (first..end).map(|index| traffic::request(index, arrival(index), 200)).collect());
        while packer.step(&mut writer.ledger, arrival(first).as_microsecond()).unwrap() {}
    }
    writer.store(now, Vec::new());
    let config = Config::parse(&setting("BENCH_CONFIG"), Path::new("bench.toml")).unwrap();
    crate::maintenance::build_caches(&mut writer.ledger, &config).unwrap();
}

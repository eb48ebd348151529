//! Reports from rollups, against a plain scan of the rows.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{ledger::Writer, *};
use crate::{
    config::Retention,
    ledger::{
        Batch, Entry, Gaps, HourlyReading,
        rollups::{LENGTHS, PartKey, Period},
        summary::Packer,
    },
    record::{
        Api, AppliedPrice, CacheMiss, CacheMissCause, CodedEnum, Digest, Endpoint, ErrorCause, Rates, VerdictReport,
    },
    report::{RollupBuilder, Series, Window, notes, rollup, scorecard_with},
};

const SLO: &str = "[slo]\nttft = '400ms'\n";
const SPAN: u64 = 30 * HOUR;

impl Writer {
    fn build_rollups(&mut self, config: &Config) {
        self.build_rollups_before(config, at(SPAN + HOUR));
    }

    pub(super) fn build_rollups_before(&mut self, config: &Config, now: Timestamp) {
        let mut packer = Packer::with_block_entries(32);
        while packer.step(&mut self.ledger, i64::MAX).unwrap() {}
        let now = now.as_microsecond();
        let mut builder = RollupBuilder::new(&mut self.ledger, config, now).unwrap().storing_everything();
        while builder.step(&mut self.ledger).unwrap() {}
    }

    fn rolled_up_periods(&mut self) -> Vec<Period> {
        self.ledger.rollup_directories(0..i64::MAX).unwrap().into_iter().map(|(period, _)| period).collect()
    }

    fn assert_equals_plain_scan(&mut self, config: &Config, query: &Query, extras: Extras) -> Value {
        let card = scorecard_with(&mut self.ledger, config, query, extras).unwrap();
        let plain = self.plain_scan(config, query, extras);
        let plain_notes = notes::on_aggregates(query, &plain);
        assert!(card.notes.ends_with(&plain_notes), "{query:?}: {:?} {plain_notes:?}", card.notes);

        let found = json!([card.groups, card.total, card.mixed_tasks, card.load, format!("{:?}", card.top)]);
        let expected = json!([plain.groups, plain.total, plain.mixed.count(), plain.load, format!("{:?}", plain.top)]);
        assert_same(&found, &expected, &format!("{query:?} {extras:?} "));
        // A filter that matches only late traffic gives a scan shorter steps.
        if card.series.step == plain.series.step {
            assert_same(&points(&card.series), &points(&plain.series), &format!("{query:?} series"));
        }
        assert!(card.series.step == plain.series.step || !query.filter.conditions.is_empty());
        found
    }
}

fn points(series: &Series) -> Value {
    let own = Value::from_iter(series.points.iter().map(|point| {
        let counts = [point.requests, point.errors, point.output_tokens];
        json!([
            point.at,
            counts,
            point.error_causes,
            point.ttft_ms,
            point.itl_ms,
            point.cost_usd,
            point.wasted_cost_usd,
            point.idle_cost_usd
        ])
    }));
    json!([own, Value::from_iter(series.backends.iter().map(|(name, series)| json!([name, points(series)])))])
}

/// Everything must be equal, except that a load curve's throughput is a sum of floats in another order.
fn assert_same(found: &Value, expected: &Value, path: &str) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            expected.iter().for_each(|(name, field)| assert_same(&found[name], field, &format!("{path}.{name}")));
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
                assert_same(found, expected, &format!("{path}[{index}]"));
            }
        }
        (Value::Number(found), Value::Number(expected)) if path.ends_with(".output_tokens_per_s") => {
            let [found, expected] = [found, expected].map(|number| number.as_f64().unwrap());
            assert!((found - expected).abs() <= expected * 1e-9, "{path}: {found} and {expected}");
        }
        _ => assert_eq!(found, expected, "{path}"),
    }
}

/// Requests crowd around the ends of a few hours, so that many tasks and attempts run across them.
fn any_request(random: &mut Rng) -> Record {
    let hour = *random.choice(&[1, 2, 6, 7, 12, 24, 25, 29]).unwrap();
    let arrival = at(hour * HOUR - 4000 + random.u64(..8000));
    let mut record = traffic::request(random.u64(..1 << 40) * 20 + 19, arrival, 40);
    record.tenant = Some(format!("t{}", random.u8(..2)));
    record.task_type = Some("chat".into());
    record.labels.clear();
    if hour != 6 {
        record = record.labelled("team", ["a", "b"][random.usize(..2)]);
    }
    if random.u8(..8) == 0 {
        record = record.labelled("warmup", "true");
    }
    record.streamed = hour != 7;
    record = match random.u8(..4) {
        0 => record.in_task(&format!("long-{}", random.u8(..6))),
        1 => record.in_task(&format!("near-{hour}-{}", random.u8(..3))),
        _ => record,
    };
    record.prompt_hash = Some(Digest([random.u8(..3); 16]));
    if random.u8(..5) == 0 {
        let cause = *random.choice(CacheMissCause::ALL).unwrap();
        record.cache_miss = Some(CacheMiss { cause, tokens: random.u64(..5000), ..CacheMiss::default() });
        let rates = Rates { input: usd("3"), ..Rates::default() };
        record =
            record.with_attempt(|attempt| attempt.cost.price = random.bool().then_some(AppliedPrice::Tokens(rates)));
    }
    match random.u8(..12) {
        0..3 => record.with_attempt(|attempt| attempt.cost.source = CostSource::Hourly),
        3 => record.unpriced(),
        4 => Record { api: Api::Other, ..record },
        5 => Record { attempts: Vec::new(), outcome: Outcome::Refused, ..record },
        6 => record.with_attempt(|attempt| {
            attempt.has_unknown_finish_reason = true;
            attempt.finish_reason = Some(format!("reason-{}", random.u8(..14)));
        }),
        7 => record.after_failure_of("gpu-b", 30).changed(|record| {
            record.attempts[0].error = Some(Box::new((*random.choice(ErrorCause::ALL).unwrap()).into()));
            record.attempts[0].backoff = Some(ms(random.u64(..10)));
            record.attempts[0].ended = ms(15);
        }),
        _ => record,
    }
}

fn idle_second(random: &mut Rng) -> HourlyReading {
    HourlyReading {
        endpoint: Endpoint { backend: ["gpu-a", "gpu-b", "unused"][random.usize(..3)].into(), instance: None },
        hourly_price: Some(usd("7")),
        from: at(random.u64(..SPAN / 1000) * 1000),
        length: ms(1000),
        ..HourlyReading::default()
    }
}

fn any_query(random: &mut Rng) -> (Query, Extras) {
    let by = [
        "",
        "model",
        "backend",
        "tenant",
        "label.team",
        "model,day",
        "backend,tenant",
        "api,label.team",
        "cache_miss_cause",
        "label.absent",
        "outcome",
        "backend,outcome",
        "client",
        "hour",
        "day&tz=America/New_York",
        "model,day&tz=Asia/Kathmandu",
        "task_id",
    ];
    let filters = [
        "",
        "",
        "tenant=t0",
        "model=small-1",
        "backend=gpu-a",
        "label.team=(none)",
        "day=2026-03-02",
        "model=(mixed)",
        "tenant!=t0",
    ];
    let mut query = query(&format!("by={}&where={}", random.choice(by).unwrap(), random.choice(filters).unwrap()));
    let since = [0, 0, HOUR, 2 * HOUR - 1000, 6 * HOUR + 500][random.usize(..5)];
    let until = [7 * HOUR, 24 * HOUR, 25 * HOUR - 700, 40 * HOUR, 20 * DAY, 60 * DAY][random.usize(..6)];
    query.window = Window { since: at(since) - Duration::from_mins(20 * random.u64(..2)), until: at(until) };
    (query, Extras { series: random.bool(), top: 3 * random.usize(..2), load: random.bool() })
}

#[test]
fn reports_from_rollups_equal_a_plain_scan_under_late_records_verdicts_repricing_and_retention() {
    let mut writer = Writer::new(None);
    let mut random = Rng::with_seed(13);
    let configs = [config(SLO), config(SLO), config(""), config("[slo]\nttft = '200ms'\n")];
    let mut stored = Vec::new();
    let mut seen = String::new();
    for round in 0..6 {
        let count = if round == 0 { 200 } else { 2 };
        let mut records: Vec<_> = (0..count).map(|_| any_request(&mut random)).collect();
        let tries =
            [served(2 * HOUR - 900).ending(Outcome::Truncated, 200), served(2 * HOUR + 100)].into_iter().zip(0..);
        let fingerprint = Some(Digest([round; 16]));
        records.extend(tries.map(|(record, count)| Record { fingerprint, declared_retry: Some(count), ..record }));
        stored.extend(records.clone());
        let verdicts = (0..count / 4 + 2).map(|index| VerdictReport {
            task: task::key_of(random.choice(&stored).unwrap()),
            verdict: if random.bool() { Verdict::Success } else { Verdict::Failure },
            reason: None,
            extra_cost: (index % 2 == 0).then(|| usd("4.5")),
        });
        let verdicts: Vec<_> = verdicts.collect();
        let hourly_readings = (0..4).map(|_| idle_second(&mut random)).collect();
        // The tasks that end last are still open.
        let now = at(29 * HOUR + 60_000 * u64::from(round + 1));
        writer.turn(now, Batch { records, hourly_readings, ..Batch::default() }, &verdicts, None);

        let from = random.choice(&stored).unwrap().arrived_at;
        let mut repriced = Vec::new();
        let reprice = |before: Entry| {
            let mut after = before.clone();
            after.record.attempts.iter_mut().for_each(|attempt| attempt.cost.usd = Some(usd("0.3")));
            repriced.push((before, after));
            Ok(())
        };
        writer.ledger.scan_requests(from..from + Duration::from_secs(1), Gaps::Without, reprice).unwrap();
        writer.ledger.correct_costs(&repriced).unwrap();
        if round == 4 {
            let kept = Duration::from_hours(28);
            writer.ledger.expire(&Retention { gaps: kept, records: kept }, at(29 * HOUR)).unwrap();
        }

        // The changes are first only in the journal, and then the rollups are made again.
        for is_rebuilt in [false, true] {
            if is_rebuilt {
                writer.build_rollups(&configs[0]);
            }
            for _ in 0..if is_rebuilt { 24 } else { 8 } {
                let (query, extras) = any_query(&mut random);
                seen += &writer.assert_equals_plain_scan(random.choice(&configs).unwrap(), &query, extras).to_string();
            }
        }
    }
    for figure in ["failed_task", "retried", "task_idle_cost_usd", "extra_cost_usd"] {
        assert!(seen.split(&format!("\"{figure}\":\"")).skip(1).any(|rest| !rest.starts_with("0\"")), "no {figure}");
    }
    assert!(seen.contains("(mixed)"));
}

/// Two requests in each of the first three hours, with rollups for the SLO.
fn rolled_up() -> Writer {
    let mut writer = Writer::new(None);
    writer.store(at(4 * HOUR), (0..6).map(|n| served(n / 2 * HOUR + HOUR / 2).in_task(&format!("t{n}"))).collect());
    writer.build_rollups(&config(SLO));
    writer
}

fn requests(writer: &mut Writer, slo: &str, parameters: &str) -> u64 {
    scorecard_with(&mut writer.ledger, &config(slo), &query(parameters), Extras::default()).unwrap().total.requests
}

#[test]
fn a_report_reads_no_request_of_a_rolled_up_period_unless_it_has_another_slo_or_dimension() {
    let mut writer = rolled_up();
    writer.ledger.run_script("DELETE FROM requests");
    for parameters in ["", "by=model,day", "by=backend&where=tenant=(none)", "by=task_type,api,label.absent"] {
        assert_eq!([SLO, ""].map(|slo| requests(&mut writer, slo, parameters)), [6, 6], "{parameters}");
    }
    assert_eq!(requests(&mut writer, "[slo]\nttft = '1s'\n", ""), 0);
    assert_eq!(requests(&mut writer, SLO, "by=concurrency"), 0);
}

#[test]
fn a_verdict_discards_only_the_periods_in_which_its_task_ended() {
    let mut writer = rolled_up();
    writer.store(at(4 * HOUR), vec![served(2 * HOUR + HOUR / 2).in_task("t0")]);
    writer.build_rollups(&config(SLO));
    let before = writer.rolled_up_periods();
    let verdict = crate::ledger::tests::report("t0", Verdict::Failure);
    writer.turn(at(5 * HOUR), Batch::default(), &[verdict], None);
    Packer::default().step(&mut writer.ledger, 0).unwrap();

    let after = writer.rolled_up_periods();
    let discarded: std::collections::BTreeSet<_> =
        before.into_iter().filter(|period| !after.contains(period)).collect();
    assert_eq!(discarded, LENGTHS.map(|length| Period::holding(at(2 * HOUR).as_microsecond(), length)).into());
    let found = writer.assert_equals_plain_scan(&config(SLO), &query(""), Extras::default());
    assert_eq!(found[1]["wasted_cost_usd"], "2");
}

#[test]
fn a_change_during_a_build_keeps_its_result_from_being_stored() {
    let mut writer = rolled_up();
    let period = Period::holding(at(0).as_microsecond(), LENGTHS[0]);
    let claim = writer.ledger.claim_rollups(period).unwrap();
    assert!(writer.ledger.put_rollup(claim, 0, Vec::new()).unwrap());
    writer.store(at(4 * HOUR), vec![served(HOUR / 2)]);
    Packer::default().step(&mut writer.ledger, 0).unwrap();
    assert!(!writer.ledger.finish_rollups(claim, Vec::new()).unwrap());
}

#[test]
fn rollups_that_are_missing_damaged_or_for_another_slo_change_no_result_and_are_made_again() {
    let other_slo = "[slo]\nttft = '1s'\n";
    for (harm, slo) in [
        ("DELETE FROM rollups WHERE length = 86400000000", SLO),
        ("UPDATE rollups SET data = substr(data, 2) WHERE length = 86400000000", SLO),
        ("UPDATE rollup_periods SET directory = substr(directory, 2)", SLO),
        ("DELETE FROM rollup_periods", SLO),
        ("", other_slo),
    ] {
        let mut writer = rolled_up();
        writer.ledger.run_script(harm);
        assert_eq!(requests(&mut writer, slo, "by=model"), 6, "{harm}");
        writer.build_rollups(&config(slo));
        writer.ledger.run_script("DELETE FROM requests");
        assert_eq!(requests(&mut writer, slo, "by=model"), 6, "{harm}");
    }
}

#[test]
fn the_version_is_the_checksum_of_a_sample_rollup() {
    let mut writer = Writer::new(None);
    let mut random = Rng::with_seed(1);
    writer.store(at(SPAN), (0..100).map(|_| any_request(&mut random)).collect());
    writer.build_rollups(&config(SLO));

    let period = Period::holding(at(HOUR).as_microsecond(), LENGTHS[0]);
    let mut checksum = crc32fast::Hasher::new();
    // The second rollup is by model, and has every part.
    for part in 0..4 {
        let visit = |_: &PartKey, bytes: &[u8]| {
            checksum.update(bytes);
            Ok(())
        };
        writer.ledger.read_rollups(&[PartKey { period, number: 1, part }], visit).unwrap();
    }
    assert_eq!(checksum.finalize(), rollup::VERSION, "rollups have changed, so set VERSION to this");
}

#[test]
fn rollups_are_made_only_where_they_are_worth_their_space() {
    let mut writer = Writer::new(None);
    let of_own_tenant = |n: u64| Record { tenant: Some(n.to_string()), ..served(HOUR / 2 + n) };
    writer.store(at(9 * HOUR), (0..1000).map(of_own_tenant).chain([served(30 * HOUR)]).collect());
    crate::maintenance::build_caches(&mut writer.ledger, &config("")).unwrap();
    writer.ledger.run_script("DELETE FROM requests");
    assert_eq!(["by=model", "by=api", "by=tenant"].map(|by| requests(&mut writer, "", by)), [1000, 1000, 0]);
}

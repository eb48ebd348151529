use std::{path::Path, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{Metrics, histogram};
use crate::{
    config::Config,
    engines::{Figures, Sample, Stale},
    ports::{Fleet, InstanceStatus},
    record::{Attempt, Endpoint, Outcome, Record, Verdict, VerdictSource},
    task::{Judgement, WasteCause},
    telemetry::tests::{ARRIVAL, ms, served, settled, usd},
};

const CONFIG: &str = r#"
    [backends.gpu]
    url = "http://127.0.0.1:1"
    metrics_url = "http://127.0.0.1:1/metrics"
    [[routes]]
    model = "named"
    backends = ["gpu"]
"#;

/// Two instances of the one backend, of which the second is ejected.
struct Pair(Config);

fn endpoint(instance: &str) -> Endpoint {
    Endpoint { backend: "gpu".into(), instance: Some(instance.into()) }
}

impl Fleet for Pair {
    fn instances(&self) -> Vec<InstanceStatus> {
        let instance = |name| InstanceStatus {
            endpoint: endpoint(name),
            backend: self.0.backends[0].clone(),
            address: None,
            healthy: name == "a",
            in_flight: 2,
            history: Default::default(),
        };
        vec![instance("a"), instance("b")]
    }

    fn requests_in_flight(&self) -> usize {
        5
    }

    fn requests_queued(&self) -> usize {
        1
    }

    fn list_requests(&self) -> crate::live::InFlight {
        Default::default()
    }
}

fn metrics() -> Metrics {
    let config = Config::parse(CONFIG, Path::new("test.toml")).unwrap();
    Metrics::new(&config, Arc::new(Pair(config.clone())), Arc::default(), Arc::default(), ARRIVAL)
}

fn count(metrics: &Metrics, record: &Record) {
    if record.first_token.is_some() {
        metrics.requests.first_token(record, "gpu");
    }
    metrics.requests.ended(record, None);
    metrics.requests.joined(record);
}

fn after(seconds: i64) -> Timestamp {
    ARRIVAL + SignedDuration::from_secs(seconds)
}

/// What follows the labels on each line of a series that holds every one of `parts`.
fn samples<'a>(page: &'a str, name: &str, parts: &[&str]) -> Vec<&'a str> {
    let name = format!("streamgauge_{name}");
    let lines = page.lines().filter_map(|line| line.strip_prefix(&name)).filter(|rest| rest.starts_with(['{', ' ']));
    let lines = lines.filter(|line| parts.iter().all(|part| line.contains(part)));
    lines.map(|line| line.rsplit('}').next().unwrap().trim()).collect()
}

#[track_caller]
fn sum(page: &str, name: &str, parts: &[&str]) -> f64 {
    let samples = samples(page, name, parts);
    assert!(!samples.is_empty(), "no {name} with {parts:?}");
    samples.iter().map(|sample| sample.parse::<f64>().unwrap()).sum()
}

fn failed(model: &str, outcome: Outcome, status: u16) -> Record {
    let attempt = Attempt { backend: "gpu".into(), status: Some(status), outcome, ..Attempt::default() };
    Record {
        model: Some(model.into()),
        streamed: true,
        outcome,
        total: ms(900),
        attempts: vec![attempt],
        ..Record::default()
    }
}

#[test]
fn each_time_of_a_stream_goes_to_its_own_histogram() {
    let metrics = metrics();
    count(&metrics, &served("m"));
    count(&metrics, &failed("m", Outcome::Timeout, 200));
    count(&metrics, &Record { streamed: false, ..failed("m", Outcome::Rejected, 400) });
    let page = metrics.render(None, ARRIVAL);
    for (name, count, seconds) in [
        ("time_to_first_token", 1.0, 0.14),
        ("time_to_first_answer", 1.0, 0.14),
        ("caller_wait", 1.0, 0.14),
        ("no_first_token", 1.0, 0.9),
        ("inter_token_latency", 2.0, 0.09),
        ("max_token_gap", 1.0, 0.06),
        ("time_per_output_token", 1.0, 0.045),
        ("request_duration", 3.0, 2.04),
    ] {
        let of = |part| sum(&page, &format!("{name}_seconds_{part}"), &[r#"{model="m",backend="gpu"}"#]);
        assert_eq!((of("count"), of("sum")), (count, seconds), "{name}");
    }
    let gaps_up_to = |bound| sum(&page, "inter_token_latency_seconds_bucket", &[bound]);
    assert_eq!([r#"le="0.025""#, r#"le="0.03""#, r#"le="0.06""#, r#"le="+Inf""#].map(gaps_up_to), [0.0, 1.0, 2.0, 2.0]);
    assert_eq!(sum(&page, "request_errors_total", &[]), 2.0);
}

#[test]
fn buckets_hold_vllms_bounds_and_are_fine_where_it_matters() {
    let first_token =
        "1 5 10 20 40 60 80 100 250 500 750 1000 2500 5000 7500 10000 20000 40000 80000 160000 640000 2560000";
    let gap = "10 25 50 75 100 150 200 300 400 500 750 1000 2500 5000 7500 10000 20000 40000 80000";
    let duration = "300 500 800 1000 1500 2000 2500 5000 10000 15000 20000 30000 40000 50000 60000 120000 240000 480000 \
                    960000 1920000 7680000";
    for (ours, theirs) in [
        (histogram::WAITS, first_token),
        (histogram::COARSE_WAITS, first_token),
        (histogram::GAPS, gap),
        (histogram::COARSE_GAPS, gap),
        (histogram::DURATIONS, duration),
    ] {
        assert!(ours.is_sorted_by(|one, next| one < next));
        assert!(theirs.split(' ').all(|millis| ours.contains(&(millis.parse::<u64>().unwrap() * 1000))), "{theirs}");
    }
    for (bounds, micros) in [(histogram::GAPS, 15_000), (histogram::WAITS, 300_000)] {
        assert!(bounds.iter().filter(|bound| bound.abs_diff(micros) <= micros / 10).count() >= 3);
    }
}

#[test]
fn an_attempt_is_charged_to_its_own_backend_and_money_is_exact() {
    let metrics = metrics();
    let mut record = served("m");
    let first = Attempt { backend: "slow".into(), outcome: Outcome::Timeout, ..record.attempts[0].clone() };
    record.attempts.insert(0, first);
    for _ in 0..3 {
        count(&metrics, &record);
    }
    metrics.requests.hourly_cost(&record, &record.attempts[0], usd("1"));
    let page = metrics.render(None, ARRIVAL);
    assert_eq!(samples(&page, "cost_usd_total", &[r#"backend="gpu""#]), ["0.3"]);
    assert_eq!(samples(&page, "cost_usd_total", &[r#"backend="slow""#]), ["1.3"]);
    assert_eq!(sum(&page, "attempts_total", &[r#"backend="slow",outcome="timeout""#]), 3.0);
    assert_eq!(sum(&page, "requests_total", &[r#"backend="slow""#]), 0.0);
    assert_eq!(sum(&page, "tokens_total", &[r#"kind="output""#]), 18.0);
}

#[test]
fn label_values_stay_apart_and_stay_text() {
    let metrics = metrics();
    for (model, task_type) in [("ab", "c"), ("a", "bc"), ("q\"} 9\\", "x"), ("new\nline", "x"), (&"m".repeat(200), "x")]
    {
        count(&metrics, &Record { task_type: Some(task_type.into()), ..served(model) });
    }
    let page = metrics.render(None, ARRIVAL);
    let requests = |model| sum(&page, "requests_total", &[model]);
    assert_eq!([r#""ab""#, r#""a""#, r#""q\"} 9\\""#, r#"model="(other)""#].map(requests), [1.0, 1.0, 1.0, 2.0]);
}

#[test]
fn names_that_backends_refuse_leave_room_for_real_ones() {
    let metrics = metrics();
    for n in 0..1000 {
        count(&metrics, &failed(&format!("junk-{}", n % 100), Outcome::Rejected, 404));
    }
    count(&metrics, &served("real"));
    count(&metrics, &failed("named", Outcome::UpstreamError, 500));
    let page = metrics.render(None, ARRIVAL);
    assert_eq!(sum(&page, "time_to_first_token_seconds_count", &[r#"model="real""#]), 1.0);
    assert_eq!(sum(&page, "requests_total", &[r#"model="named""#]), 1.0);
    assert_eq!(sum(&page, "requests_total", &[]), 1002.0);
}

#[test]
fn a_name_that_keeps_coming_gets_in_among_junk_that_is_served() {
    let metrics = metrics();
    for n in 0..10_000 {
        let name = if n > 5000 && n % 500 == 0 { "real".to_owned() } else { format!("junk-{n}") };
        count(&metrics, &Record { task_type: Some(name.clone()), ..served(&name) });
    }
    let page = metrics.render(None, ARRIVAL);
    assert!(sum(&page, "requests_total", &[r#"model="real""#, r#"task_type="real""#]) >= 7.0);
    assert_eq!(sum(&page, "requests_total", &[]), 10_000.0);
    assert_eq!(sum(&page, "time_to_first_token_seconds_count", &[]), 10_000.0);
}

#[test]
fn one_tenants_junk_leaves_another_its_share_of_names_and_combinations() {
    let metrics = metrics();
    metrics.configure(&crate::budget::tests::config(""));
    let named = |tenant: &str, number: usize| Record {
        tenant: Some(tenant.into()),
        task_type: Some(format!("{tenant}{number}")),
        ..failed(&format!("{tenant}{}", number / 7), Outcome::Ok, 200)
    };
    for number in 0..20_000 {
        count(&metrics, &named("a", number % 1000 / 2));
    }
    for number in 0..100 {
        count(&metrics, &named("b", number));
    }
    let page = metrics.render(None, ARRIVAL);
    let requests =
        |task_type: &str| sum(&page, "requests_total", &[&format!("task_type=\"{task_type}\""), "model=\"b"]);
    assert_eq!(["b0", "b24", "(other)"].map(requests), [1.0, 1.0, 75.0]);
    assert_eq!(sum(&page, "requests_total", &["tenant=\"a\""]), 20_000.0);
}

#[test]
fn every_combination_of_names_still_fits_a_page_and_keeps_the_sums() {
    let metrics = metrics();
    for n in 0..7700 {
        let mut record = served(&format!("a-vendor/model-{}", n % 60));
        record.task_type = Some(format!("type-{}", n / 60 % 61));
        record.tenant = Some(format!("tenant-{}", n % 7));
        record.attempts[0].backend = format!("backend-{}", n % 11);
        metrics.requests.ended(&record, None);
        metrics.tasks.settled(&settled(&record, Judgement::default()));
    }
    let page = metrics.render(None, ARRIVAL);
    assert!(page.len() < 5_000_000, "{}", page.len());
    assert_eq!(sum(&page, "requests_total", &[r#"tenant="tenant-6""#]), 1100.0);
    assert_eq!(sum(&page, "attempts_total", &[r#"backend="backend-10""#]), 700.0);
    assert_eq!(sum(&page, "tasks_total", &[]), 7700.0);
}

#[test]
fn each_prometheus_gets_a_zero_before_a_new_series_once() {
    let metrics = metrics();
    let scrape =
        |scraper, seconds, name| samples(&metrics.render(scraper, after(seconds)), name, &["\"m\""]).join(", ");
    assert_eq!(scrape(Some("one"), 10, "cost_usd_total"), "");
    count(&metrics, &served("m"));
    assert_eq!(scrape(None, 15, "cost_usd_total"), "0.1");
    assert_eq!(scrape(Some("one"), 20, "cost_usd_total"), "0 1800000010000, 0.1 1800000020000");
    assert_eq!(scrape(Some("one"), 30, "cost_usd_total"), "0.1");
    // One that comes for the first time is shown the start, unless that was long ago.
    assert_eq!(scrape(Some("two"), 40, "max_token_gap_seconds_count"), "0 1800000000000, 1 1800000040000");
    assert_eq!(scrape(Some("three"), 9000, "cost_usd_total"), "0.1");
}

#[test]
fn a_revision_moves_a_task_and_no_counter_falls() {
    let metrics = metrics();
    let inferred = Judgement { verdict: Verdict::Failure, source: VerdictSource::Inferred };
    let task = settled(&served("m"), inferred);
    metrics.tasks.settled(&task);
    metrics.tasks.waste(&task, WasteCause::FailedTask, usd("0.1"));
    let task = settled(&served("m"), Judgement { verdict: Verdict::Success, source: VerdictSource::Reported });
    metrics.tasks.revised(&task, inferred, usd("0.1"));
    metrics.tasks.waste(&task, WasteCause::FailedTask, usd("-0.1"));
    metrics.tasks.late_cost(&task, usd("0.25"));

    let page = metrics.render(None, ARRIVAL);
    let moved =
        r#"from_verdict="failure",from_verdict_source="inferred",to_verdict="success",to_verdict_source="reported""#;
    for (name, labels, value) in [
        ("tasks_total", "", 1.0),
        ("task_cost_usd_total", "failure", 0.1),
        ("task_cost_usd_total", "success", 0.25),
        ("task_revisions_total", moved, 1.0),
        ("task_cost_revisions_usd_total", moved, 0.1),
        ("wasted_cost_usd_total", "failed_task", 0.1),
        ("wasted_cost_reversed_usd_total", "failed_task", 0.1),
    ] {
        assert_eq!(sum(&page, name, &[labels]), value, "{name}");
    }
}

#[test]
fn a_stale_engine_has_no_figures() {
    let metrics = metrics();
    let read = |instance, figures| {
        let sample =
            Sample { endpoint: endpoint(instance), at: ARRIVAL, since: None, interval: ms(5000).into(), figures };
        metrics.backends.engine_sample(&sample);
        let page = metrics.render(None, ARRIVAL);
        ["stale", "requests_waiting", "kv_cache_usage_ratio"]
            .map(|name| samples(&page, &format!("engine_{name}"), &[]).concat())
    };
    let figures = |kv_cache_usage| Ok(Figures { waiting: Some(2.0), kv_cache_usage, ..Figures::default() });
    assert_eq!(read("a", figures(None)), ["0", "2", ""]);
    assert_eq!(read("b", figures(Some(0.5))), ["0", "4", "0.5"]);
    assert_eq!(read("b", Err(Stale::TimedOut)), ["1", "2", ""]);

    let page = metrics.render(None, ARRIVAL);
    let gauges = ["backend_instances", "backend_healthy", "backend_in_flight", "requests_in_flight", "requests_queued"];
    assert_eq!(gauges.map(|name| sum(&page, name, &[])), [2.0, 1.0, 4.0, 5.0, 1.0]);
}

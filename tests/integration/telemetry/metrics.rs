//! `/metrics` and the access log beside the records that feed them.

use std::fs;

use serde_json::Value;

use super::priced;
use crate::support::{Backend, Gate, Reply, Request, Setup, number, wait_for, wait_until};

#[test]
fn ttft_is_counted_once_and_while_the_stream_still_runs() {
    let gate = Gate::default();
    let backend = Backend::always(Reply::stream().role().token("Low").after(&gate).token("er").finish("stop", 10, 2));
    let gauge = priced(&backend, "").start();
    let mut exchange = gauge.open(Request::chat("m"));
    exchange.read_until("Low");
    gauge.metric_reaches("streamgauge_time_to_first_token_seconds_count", &[("model", "m"), ("backend", "b")], 1.0);
    let sum = |name| gauge.metrics().sum(&format!("streamgauge_{name}"), &[]).unwrap();
    assert_eq!(["requests_in_flight", "backend_in_flight", "requests_total"].map(sum), [1.0, 1.0, 0.0]);

    gate.open();
    let record = gauge.record(&exchange.finish());
    assert_eq!(["time_to_first_token_seconds_count", "requests_in_flight", "requests_total"].map(sum), [1.0, 0.0, 1.0]);
    for (series, field) in [
        ("time_to_first_token_seconds_sum", "first_token_ms"),
        ("inter_token_latency_seconds_sum", "max_gap_ms"),
        ("request_duration_seconds_sum", "total_ms"),
    ] {
        assert!((sum(series) * 1e3 - number(&record[field])).abs() < 1e-6, "{series}");
    }
}

#[test]
fn counts_and_shares_equal_the_reports() {
    let (good, slow) = (Reply::chat(&[(0, "a"), (1, "b")]), Reply::chat(&[(0, "a"), (1500, "b")]));
    let cut = Reply::stream().role().token("a").reset();
    let unpriced = good.clone().served_by("no-price");
    let backend = Backend::sequence([Reply::error(503), good, slow, cut, Reply::completion(5, 5), unpriced]);
    let gauge = priced(&backend, "[slo]\nmax_gap = \"700ms\"").start();
    for retry in [0, 1, 0, 0] {
        gauge.record(&gauge.ask(Request::chat("m").header("x-stainless-retry-count", retry)));
    }
    gauge.ask(Request::chat("m").with("stream", false));
    gauge.ask(Request::chat("no-price"));
    gauge.records(6);
    gauge.metric_reaches("streamgauge_client_retries_total", &[], 1.0);
    gauge.metric_reaches("streamgauge_caller_wait_seconds_count", &[], 4.0);

    let (metrics, report) = (gauge.metrics(), gauge.run(&["report", "--format", "json"]).json());
    let sum = |name: &str| metrics.sum(&format!("streamgauge_{name}"), &[]).unwrap();
    let met = metrics.sum("streamgauge_slo_requests_total", &[("result", "met")]).unwrap();
    for (ours, field) in [
        (sum("requests_total"), "/requests"),
        (sum("request_errors_total") / 6.0, "/error_rate"),
        (met / sum("slo_requests_total"), "/slo_attainment"),
        (sum("unpriced_requests_total"), "/unpriced_requests"),
        (sum("cost_usd_total"), "/cost_usd"),
        (sum("time_to_first_token_seconds_count"), "/ttft_ms/count"),
        (sum("caller_wait_seconds_count"), "/caller_wait_ms/count"),
        (sum("no_first_token_seconds_count"), "/no_first_token_ms/count"),
        (sum("inter_token_latency_seconds_count"), "/itl_ms/count"),
        (sum("time_per_output_token_seconds_count"), "/tpot_ms/count"),
        (sum("request_duration_seconds_count"), "/total_ms/count"),
    ] {
        let theirs = number(report["groups"][0].pointer(field).unwrap());
        assert!(ours > 0.0 && (ours - theirs).abs() < 1e-4, "{field}: {ours} and {theirs}");
    }
}

#[test]
fn an_hourly_price_reaches_requests_tasks_and_idle_cost() {
    let backend = Backend::always(Reply::chat(&[(0, "a"), (300, "b")]));
    let gauge = priced(&backend, "hourly_usd = 3600").start();
    let record = gauge.record_when(&gauge.ask(Request::chat("m")), |record| record["cost_final"] == true);
    let cost = number(&record["cost_usd"]);
    assert!(cost > 0.0);
    assert_eq!(gauge.metric_reaches("streamgauge_cost_usd_total", &[("model", "m"), ("backend", "b")], cost), cost);
    assert_eq!(gauge.metric_reaches("streamgauge_task_cost_usd_total", &[("verdict", "success")], cost), cost);
    gauge.metric_reaches("streamgauge_idle_cost_usd_total", &[("backend", "b")], 0.1);
}

#[test]
fn the_access_log_has_a_line_for_each_request_and_follows_rotation() {
    let backend = Backend::always(Reply::chat(&[(0, "a")]));
    let config = format!("access_log = \"access.log\"\n[backends.b]\nurl = \"{}\"", backend.url);
    let gauge = Setup::new().config(&config).start();
    let path = gauge.setup.path("access.log");
    let only_line = || wait_for("a line", || serde_json::from_str::<Value>(&fs::read_to_string(&path).ok()?).ok());

    let mut record = gauge.record(&gauge.ask(Request::chat("m")));
    record.as_object_mut().unwrap().remove("gaps_ms");
    assert_eq!(only_line(), record);

    fs::rename(&path, gauge.setup.path("access.log.1")).unwrap();
    gauge.reload(&config);
    wait_until("a new log", || path.exists());
    let answer = gauge.ask(Request::chat("m"));
    assert_eq!(only_line()["id"], answer.request_id());
}

#[test]
fn an_access_log_that_cannot_be_opened_stops_the_start() {
    let setup = Setup::new().config("access_log = \"no/such/folder.log\"\n[backends.b]\nurl = \"http://127.0.0.1:1\"");
    let error = setup.run(&["serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]).error();
    assert!(error.contains("access log") && error.contains("folder.log"), "{error}");
}

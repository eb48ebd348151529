use std::{process::Stdio, thread};

use serde_json::{Value, json};

use super::{json_lines, report_when_settled};
use crate::support::{Backend, Gauge, Reply, Request, Setup, number, wait_for};

/// A request of `Reply::chat` with one token costs $11.
fn priced(backend: &Backend) -> Gauge {
    Gauge::with_config(&format!(
        "[backends.b]\nurl = '{}'\n[prices.'*']\ninput = 1000000\noutput = 1000000",
        backend.url
    ))
}

#[test]
fn a_success_costs_what_both_tasks_did_until_the_other_verdict_changes() {
    let backend = Backend::always(Reply::chat(&[(0, "tide")]));
    let gauge = priced(&backend);
    for (task, verdict) in [("won", "success"), ("lost", "failure")] {
        gauge.ask(Request::chat("m").header("x-task-id", task));
        gauge.ask(Request::verdict(task, verdict));
    }
    let costs = |report: &Value| {
        ["cost_per_successful_task_usd", "wasted_cost_usd"].map(|field| report["groups"][0][field].clone())
    };
    assert_eq!(costs(&report_when_settled(&gauge, 2, &[])), ["22", "11"]);
    assert!(gauge.run(&["report"]).ok().contains("1 of 2 settled tasks succeeded: $22.00 per success"));

    gauge.ask(Request::verdict("lost", "success"));
    let report = report_when_settled(&gauge, 2, &["--by", "model"]);
    assert_eq!(costs(&report), ["11", "0"]);
    assert_eq!(gauge.get("/api/v1/scorecard?by=model").json()["groups"], report["groups"]);
}

#[test]
fn percentiles_are_within_one_percent_of_the_exported_records() {
    let backend = Backend::start(|received| {
        let mut random = fastrand::Rng::with_seed(received.json()["seed"].as_u64().unwrap_or(0));
        let mut tokens: Vec<_> = (0..random.usize(2..12)).map(|_| (random.u64(0..40), "tide")).collect();
        tokens.sort_unstable();
        Reply::chat(&tokens)
    });
    let mut gauge = Gauge::in_front_of(&backend);
    // Enough to be packed in blocks.
    thread::scope(|scope| {
        for client in 0..10 {
            let gauge = &gauge;
            scope.spawn(move || {
                (0..30).for_each(|turn| drop(gauge.ask(Request::chat("m").with("seed", client * 30 + turn))))
            });
        }
    });
    gauge.stop();
    let group = &report_when_settled(&gauge, 300, &[])["groups"][0];
    let records = json_lines(&gauge.run(&["export", "requests"]).ok());
    let fields =
        [("ttft_ms", "first_token_ms"), ("itl_ms", "gaps_ms"), ("tpot_ms", "tpot_ms"), ("total_ms", "total_ms")];
    for (reported, exported) in fields {
        let values = records.iter().map(|record| &record[exported]);
        let values = values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let mut samples: Vec<_> = values.map(number).collect();
        samples.sort_by(f64::total_cmp);
        assert_eq!(group[reported]["count"], samples.len());
        for percentile in [50, 95, 99] {
            let exact = samples[(samples.len() * percentile).div_ceil(100) - 1];
            let shown = number(&group[reported][format!("p{percentile}")]);
            assert!((shown - exact).abs() <= exact / 100.0, "{reported} p{percentile}: {shown} for {exact}");
        }
    }
}

#[test]
fn an_hourly_backend_shows_its_hours_and_its_idle_cost_goes_into_the_ratio() {
    let backend = Backend::always(Reply::chat(&[(300, "tide")]));
    let mut gauge = Gauge::with_config(&format!("[backends.gpu]\nurl = '{}'\nhourly_usd = 3600", backend.url));
    gauge.ask(Request::chat("m"));
    wait_for("the share", || {
        Some(()).filter(|()| gauge.run(&["report", "--format", "json"]).json()["total"]["cost_usd"].is_string())
    });
    gauge.stop();
    let report = report_when_settled(&gauge, 1, &["--since", "1h"]);
    let (hourly, group) = (&report["hourly_backends"][0], &report["groups"][0]);
    let (watched, unwatched) = (number(&hourly["hours_watched"]), number(&hourly["hours_unwatched"]));
    assert!(watched > 0.0 && watched + unwatched < 0.1, "time before the backend was configured is neither: {hourly}");
    assert!((number(&group["cost_per_successful_task_usd"]) - watched * 3600.0).abs() < 1e-5, "{report}");
    assert!(number(&group["idle_cost_usd"]) > 0.0 && number(&hourly["mean_concurrency"]) < 1.0, "{report}");
    assert!(gauge.run(&["report"]).ok().contains("unwatched"));
}

#[test]
fn the_agent_profile_names_the_slowest_request() {
    let backend = Backend::sequence([Reply::chat(&[(0, "a")]), Reply::chat(&[(1500, "b")]), Reply::chat(&[(0, "c")])]);
    let gauge = Gauge::in_front_of(&backend);
    let answers = [0; 3].map(|_| gauge.ask(Request::chat("m")));
    let report = report_when_settled(&gauge, 3, &["--profile", "agent"]);
    assert_eq!(report["slowest_requests"][0]["id"], answers[1].request_id());
    assert!(gauge.run(&["report", "--profile", "agent"]).ok().contains(answers[1].request_id()));
}

#[test]
fn an_empty_window_says_so_and_a_closed_pipe_is_no_error() {
    let backend = Backend::always(Reply::chat(&[(0, "tide")]));
    let gauge = Gauge::in_front_of(&backend);
    assert!(gauge.run(&["report"]).ok().contains("The window is empty"));
    let report = gauge.run(&["report", "--by", "model", "--format", "json"]).json();
    assert_eq!((&report["groups"], &report["notes"][0]["kind"]), (&json!([]), &json!("empty")));

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = gauge.setup.command(&["report"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn bad_input_is_named_and_creates_no_ledger() {
    let setup = Setup::new();
    let cases: [(&[&str], &str); 6] = [
        (&["report"], "does not exist"),
        (&["compare", "--by", "model", "a", "b"], "does not exist"),
        (&["report", "--since", "someday"], "RFC 3339"),
        (&["report", "--by", "colour"], "label.NAME"),
        (&["report", "--where", "model"], "DIM=VALUE"),
        (&["report", "--format", "xml"], "table, json, csv, markdown"),
    ];
    for (arguments, expected) in cases {
        let error = setup.run(arguments).error();
        assert!(error.contains(expected), "{arguments:?}: {error}");
    }
    assert!(!setup.path("streamgauge.db").exists());
}

#[test]
fn a_filter_that_hides_a_failed_task_says_so_in_the_report_and_on_the_dashboard() {
    let backend = Backend::always(Reply::chat(&[(0, "tide")]));
    let gauge = priced(&backend);
    for model in ["small", "rescuer"] {
        gauge.ask(Request::chat(model).header("x-task-id", "t"));
    }
    gauge.ask(Request::verdict("t", "failure"));
    report_when_settled(&gauge, 1, &[]);
    let report = gauge.run(&["report", "--where", "model=small", "--format", "json"]).json();
    assert_eq!((&report["mixed_tasks"], &report["notes"][0]["kind"]), (&json!(1), &json!("mixed_tasks")));
    assert!(gauge.get("/?where=model%3Dsmall").text().contains("1 task (1 failed)"));
}

#[test]
fn export_and_reprice_say_that_records_were_dropped() {
    let backend = Backend::always(Reply::chat(&[(0, "tide")]));
    let mut gauge = priced(&backend);
    gauge.ask(Request::chat("m"));
    gauge.stop();
    let commands: [&[&str]; 2] = [&["export", "requests"], &["reprice", "--since", "1h", "--dry-run"]];
    assert_eq!(commands.map(|command| gauge.run(command).stderr), ["", ""]);

    let ledger = rusqlite::Connection::open(gauge.setup.path("streamgauge.db")).unwrap();
    ledger.execute("INSERT INTO losses VALUES (1, ?1, ?1, 7)", [jiff::Timestamp::now().as_microsecond()]).unwrap();
    for output in commands.map(|command| gauge.run(command)) {
        assert!(output.stderr.contains("dropped at least 7 requests"), "{output:?}");
        assert!(!output.ok().contains("dropped"));
    }
}

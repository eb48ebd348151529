use serde_json::json;

use super::{priced, total};
use crate::support::{Backend, Gate, Reply, Request, number, sleep_ms};

fn plain(model: &str) -> Request {
    Request::chat(model).with("stream", false)
}

#[test]
fn a_clients_retries_are_one_task_under_each_of_their_ids() {
    let backend = Backend::sequence([Reply::error(503), Reply::error(503), Reply::chat(&[(0, "Low")])]);
    let gauge = priced(&backend, "").start();
    let answers = [0, 1, 2].map(|count| {
        sleep_ms(150);
        gauge.ask(Request::chat("m").header("x-stainless-retry-count", count))
    });
    let record = gauge.record_when(&answers[2], |record| record["client_retry"] == 2);
    assert!(number(&record["caller_wait_ms"]) >= number(&record["first_token_ms"]) + 300.0, "{record}");

    assert_eq!(gauge.ask(Request::verdict(answers[1].task_id(), "failure")).json()["matched"], true);
    let task = gauge.settled_task(answers[2].task_id());
    let figures = json!([task["id"], task["calls"], task["requests"], task["verdict"]]);
    assert_eq!(figures, json!([answers[0].task_id(), 1, 3, "failure"]));
    assert_eq!(gauge.metric_reaches("streamgauge_client_retries_total", &[], 2.0), 2.0);
    assert_eq!(gauge.metrics().sum("streamgauge_tasks_total", &[]), Some(1.0));
}

#[test]
fn tasks_that_send_the_same_body_each_get_their_own_retry() {
    let backend = Backend::sequence([Reply::error(503), Reply::error(503), Reply::chat(&[(0, "Low")])]);
    let gauge = priced(&backend, "").start();
    let answers = [("a", 0), ("b", 0), ("b", 1), ("a", 1)].map(|(session, count)| {
        gauge.ask(Request::chat("m").header("x-session-id", session).header("x-stainless-retry-count", count))
    });
    for (first, retry) in [(1, 2), (0, 3)] {
        let record = gauge.record_when(&answers[retry], |record| record["client_retry"] == 1);
        assert_eq!(record["call_id"], answers[first].request_id());
    }
}

#[test]
fn a_cheap_model_that_retries_and_fails_is_dearer_for_each_success() {
    let backend = Backend::start(|received| match received.json()["model"].as_str() {
        Some("m") if received.header("x-stainless-retry-count") != Some("2") => Reply::completion(1, 0),
        _ => Reply::completion(1, 1).echoing_model(received),
    });
    let gauge = priced(&backend, "[prices.dear]\ninput = 3e6\noutput = 3e6\n").start();
    for (model, tries, verdicts) in [("m", 3, ["success", "failure"]), ("dear", 1, ["success", "success"])] {
        for (index, verdict) in verdicts.into_iter().enumerate() {
            let task = format!("{model}-{index}");
            for count in 0..tries {
                gauge.ask(plain(model).header("x-task-id", &task).header("x-stainless-retry-count", count));
            }
            gauge.ask(Request::verdict(&task, verdict));
            gauge.task_when(&task, |task| task["settled"] == true && task["requests"] == tries && task["calls"] == 1);
        }
    }
    let report = gauge.run(&["report", "--by", "model", "--format", "json"]).json();
    let figures = |model: &str| {
        let group = report["groups"].as_array().unwrap().iter().find(|group| group["key"]["model"] == model).unwrap();
        ["cost_usd", "wasted_cost_usd", "cost_per_successful_task_usd"].map(|name| number(&group[name]))
    };
    assert_eq!((figures("m"), figures("dear")), ([8.0, 6.0, 8.0], [12.0, 0.0, 6.0]));
}

#[test]
fn a_verdict_outlives_a_kill_and_a_changed_one_counts_once() {
    let backend = Backend::always(Reply::completion(1, 1));
    let gauge = priced(&backend, "").start();
    gauge.record(&gauge.ask(plain("m").header("x-task-id", "t")));
    assert_eq!(gauge.ask(Request::verdict("t", "success")).status, 200);
    let gauge = gauge.restart();
    assert_eq!(total(&gauge.setup)["cost_per_successful_task_usd"], "2");

    gauge.run(&["verdict", "t", "failure"]).ok();
    let group = total(&gauge.setup);
    assert_eq!(
        json!([group["tasks"]["success"], group["tasks"]["failure"], group["wasted_cost_usd"]]),
        json!([0, 1, "2"])
    );
    assert_eq!(gauge.metric_reaches("streamgauge_task_revisions_total", &[], 1.0), 1.0);
    assert_eq!(gauge.metrics().sum("streamgauge_tasks_total", &[]).unwrap_or(0.0), 0.0);
}

#[test]
fn a_task_stays_open_for_a_request_in_flight_and_over_a_restart() {
    let gate = Gate::default();
    let slow = Reply::stream().token("Low").after(&gate).finish("stop", 1, 1);
    let backend = Backend::sequence([slow, Reply::completion(1, 1)]);
    let mut gauge = priced(&backend, "[tasks]\nidle_timeout = \"1s\"\n").start();
    let mut exchange = gauge.open(Request::chat("m").header("x-task-id", "t"));
    exchange.read_until("Low");
    gauge.ask(plain("m").header("x-task-id", "t"));
    gauge.ask(plain("m").header("x-task-id", "idle"));
    gauge.settled_task("idle");
    assert_eq!(gauge.task_when("t", |_| true)["settled"], false);

    gate.open();
    exchange.finish();
    gauge.stop();
    let task = gauge.restart().settled_task("t");
    assert_eq!(json!([task["verdict"], task["verdict_source"], task["cost_usd"]]), json!(["success", "inferred", "4"]));
}

#[test]
fn an_hourly_backend_costs_its_price_for_the_time_that_it_was_watched() {
    let backend = Backend::always(Reply::chat(&[(100, "Low"), (400, " tide")]));
    let began = std::time::Instant::now();
    let mut gauge = priced(&backend, "hourly_usd = 3600\n").start();
    let listening = std::time::Instant::now();
    let record = gauge.record_when(&gauge.ask(Request::chat("m")), |record| record["cost_final"] == true);
    let attempt = &record["attempts"][0];
    let seconds = (number(&attempt["ended_ms"]) - number(&attempt["started_ms"])) / 1000.0;
    assert!((number(&record["cost_usd"]) - seconds).abs() < 0.01, "{record}");

    gauge.metric_reaches("streamgauge_idle_cost_usd_total", &[], 0.1);
    let at_least = listening.elapsed().as_secs_f64();
    gauge.stop();
    let at_most = began.elapsed().as_secs_f64();
    let group = total(&gauge.setup);
    let charged = number(&group["cost_usd"]) + number(&group["idle_cost_usd"]);
    assert!((at_least..=at_most).contains(&charged), "{at_least} <= {charged} <= {at_most}");
}

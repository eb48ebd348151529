//! What the API and the pages say while something is wrong, and about its cause afterwards.

use serde_json::{Value, json};

use super::dashboard::words;
use crate::{
    support::*,
    telemetry::engines::{vllm_page, watching},
};

fn quick() -> Reply {
    Reply::chat(&[(0, "Low")])
}

fn in_flight(gauge: &Gauge, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    let list = gauge.get_when("/api/v1/in-flight", |list| holds(list["requests"].as_array().unwrap()));
    list["requests"].as_array().unwrap().clone()
}

#[track_caller]
fn assert_says(gauge: &Gauge, path: &str, phrases: &[&str]) {
    let page = words(gauge, path);
    for phrase in phrases {
        assert!(page.contains(phrase), "{path} lacks {phrase:?}: {page}");
    }
}

fn page_of(answer: &Answer) -> String {
    format!("/requests/{}", answer.request_id())
}

#[test]
fn requests_are_listed_from_every_worker_oldest_first_until_they_end() {
    let gate = Gate::default();
    let begun = Reply::stream().token("Low").token(" tide").after(&gate).finish("stop", 9, 2);
    let backend = Backend::sequence([begun, quick().head_after(&gate)]);
    let gauge = Gauge::with_config(&format!("workers = 3\n[backends.a]\nurl = '{}'\nmax_in_flight = 2", backend.url));
    let mut streaming = gauge.open(Request::chat("m").header("x-task-id", "t1"));
    streaming.read_until("tide");
    let waiting = gauge.open(Request::chat("n"));
    backend.wait_for(2);
    let queued = gauge.open(Request::chat("o"));

    let rows = in_flight(&gauge, |rows| rows.len() == 3 && rows[2]["model"] == "o");
    let column = |name: &str| Value::from_iter(rows.iter().map(|row| row[name].clone()));
    assert_eq!(column("state"), json!(["streaming", "waiting", "queued"]));
    assert_eq!(column("backend"), json!(["a", "a", null]));
    assert_eq!(column("token_events"), json!([2, 0, 0]));
    assert_eq!(column("task_id"), json!(["t1", rows[1]["id"], rows[2]["id"]]));
    assert_eq!(rows[0]["id"], streaming.answer.request_id());
    assert!(number(&rows[0]["silent_ms"]) < number(&rows[0]["age_ms"]) && rows[1]["silent_ms"] == rows[1]["age_ms"]);

    gate.open();
    for exchange in [streaming, waiting, queued] {
        assert_eq!(exchange.finish().status, 200);
    }
    in_flight(&gauge, <[Value]>::is_empty);
}

#[test]
fn a_hung_backend_shows_before_any_request_has_ended() {
    let backend = Backend::always(Reply::silence());
    let gauge = Gauge::in_front_of(&backend);
    let _waiting: Vec<_> = (0..25).map(|task| gauge.open(Request::chat("m").header("x-task-id", task))).collect();
    backend.wait_for(25);
    let id = in_flight(&gauge, |rows| rows.len() == 25)[0]["id"].clone();

    assert_says(
        &gauge,
        "/",
        &["25 requests in flight : 25 waiting on a backend", "No request of this window has ended"],
    );
    assert!(!words(&gauge, "/").contains("No requests in this window"));
    assert_eq!(words(&gauge, "/in-flight").matches(" waiting ").count(), 26);
    assert_says(&gauge, "/in-flight?rows=10", &["Showing the 10 oldest of 25. Show all"]);
    assert_says(&gauge, "/task?id=7", &["In flight", "waiting"]);
    assert_says(&gauge, &format!("/requests/{}", id.as_str().unwrap()), &["State waiting", "1 attempt so far"]);
    let found = |text: &str| gauge.get(&format!("/search?q={text}")).header("location").map(str::to_owned);
    let id = id.as_str().unwrap();
    assert_eq!(found("7").unwrap(), "./task?id=7");
    assert_eq!(found(&id[id.len() - 8..]).unwrap(), format!("./requests/{id}"));
    assert_eq!(found("25"), None);
}

#[test]
fn a_backend_that_refuses_everything_is_failing_until_it_answers() {
    let closed = ClosedPort::new();
    let [no_key, limited] = [401, 429].map(|status| Backend::sequence([Reply::error(status), quick()]));
    for (url, cause) in [(closed.url(), "connect"), (no_key.url.clone(), "auth"), (limited.url.clone(), "rate_limit")] {
        let gauge = Gauge::with_config(&format!("[backends.a]\nurl = '{url}'\n[[routes]]\nmax_attempts = 1"));
        gauge.record(&gauge.ask(Request::chat("m")));
        assert_says(&gauge, "/", &["a is failing", &format!("({cause}"), "1 of 1 request failed", "Errors by cause"]);
        assert_says(&gauge, "/backends", &["failing 1 in a row none", "Attempts on a"]);
        assert_eq!(gauge.metrics().sum("streamgauge_backend_failing", &[]), Some(1.0));
        if cause != "connect" {
            gauge.record(&gauge.ask(Request::chat("m")));
            assert_says(&gauge, "/backends", &["in use"]);
            assert_eq!(gauge.metrics().sum("streamgauge_backend_failing", &[]), Some(0.0));
        }
    }
}

#[test]
fn a_backend_that_lists_its_models_and_fails_every_chat_stays_failing() {
    let broken = Backend::start(|request| Reply::error(if request.method == "GET" { 200 } else { 500 }));
    let healthy = Backend::always(quick());
    let gauge = Gauge::with_config(&format!(
        "backends = {{ a.url = '{}', b.url = '{}' }}\nhealth = {{ eject_after = 1, probe_interval = '50ms' }}\n\
         [[routes]]\nbackends = ['a']\nfallbacks = ['b']",
        broken.url, healthy.url
    ));
    assert_eq!(gauge.ask(Request::chat("m")).status, 200);
    gauge.wait_for_log("answered a probe");
    assert_says(&gauge, "/", &["a is failing: no cause was recognised (other, status 500, scripted )"]);
    assert_says(&gauge, "/backends", &["failing 1 in a row", "in use"]);
}

#[test]
fn a_timeline_names_the_back_off_and_the_queue_of_a_fallback() {
    let gate = Gate::default();
    let flaky = Backend::sequence([Reply::error(503).header("retry-after-ms", 300), quick(), Reply::error(503)]);
    let busy = Backend::always(quick().head_after(&gate));
    let gauge = Gauge::with_config(&format!(
        "backends = {{ a.url = '{}', b = {{ url = '{}', max_in_flight = 1 }} }}\nroutes = [\
         {{ model = 'retried', backends = ['a'] }}, {{ model = 'direct', backends = ['b'] }}, \
         {{ model = 'saved', backends = ['a'], fallbacks = ['b'] }}]",
        flaky.url, busy.url
    ));
    let retried = gauge.ask(Request::chat("retried"));
    assert!(number(&gauge.record(&retried)["attempts"][0]["backoff_ms"]) >= 300.0);
    assert_says(&gauge, &page_of(&retried), &["Back-off:", "Attempt 1 overloaded"]);

    let _direct = gauge.open(Request::chat("direct"));
    busy.wait_for(1);
    let saved = gauge.open(Request::chat("saved"));
    in_flight(&gauge, |rows| rows.iter().any(|row| row["state"] == "queued" && row["attempts"] == 1));
    sleep_ms(100);
    gate.open();
    let saved = saved.finish();
    assert_eq!(gauge.record(&saved)["attempts"][0]["backoff_ms"], 0.0);
    assert_says(&gauge, &page_of(&saved), &["Queue for the next backend:"]);
    assert_says(&gauge, "/backends", &["Proxy's queue and upload:", "Unexplained:"]);
}

#[test]
fn an_engines_own_queue_time_is_marked_as_the_whole_engines_and_given_to_no_model() {
    let backend = Backend::always(quick());
    let page = vllm_page(Default::default());
    let gauge = Gauge::with_config(&format!("[backends.a]\nurl = '{}'\n{}", backend.url, watching(&page)));
    gauge.record(&gauge.ask(Request::chat("m")));
    let card = gauge.get_when("/api/v1/scorecard", |card| card["engines"][0]["queue_ms"].is_number());
    assert_eq!(card["total"]["before_first_token"]["engine_queue_ms"], Value::Null);
    assert_says(&gauge, "/backends", &["whole engine Engine's queue: 250 ms", "no part of the sum"]);
    for path in ["/backends?where=model%3Dm", "/latency"] {
        let page = words(&gauge, path);
        assert!(page.contains("Unexplained:") && !page.contains("Engine's queue:"), "{path}: {page}");
    }
}

#[test]
fn a_client_that_stopped_reading_and_left_did_not_get_its_answer() {
    let events = (0..100).fold(Reply::stream(), |reply, _| reply.token(&"tide".repeat(400)));
    let backend = Backend::always(events.finish("stop", 9, 100));
    let gauge = Gauge::in_front_of(&backend);
    let mut exchange = Exchange::connect_with_small_buffer(gauge.proxy);
    exchange.send(&Request::chat("m"));
    exchange.read_head();
    in_flight(&gauge, |rows| {
        rows.iter().any(|row| row["client_blocked"] == true && number(&row["silent_ms"]) > 1000.0)
    });
    let answer = exchange.leave();

    let record = gauge.record(&answer);
    assert_eq!([&record["outcome"], &record["attempts"][0]["outcome"]], ["cancelled", "ok"]);
    let undelivered = number(&record["undelivered_token_events"]);
    assert!(undelivered > 0.0 && undelivered + number(&record["token_events"]) == 100.0, "{record}");
    let last = record["stalls"].as_array().unwrap().last().unwrap();
    assert!(last["at_ms"] == record["total_ms"] && number(&last["client_ms"]) > 900.0, "{record}");
    assert_says(
        &gauge,
        &page_of(&answer),
        &["not delivered, although the backend had finished it", "client after the last"],
    );
}

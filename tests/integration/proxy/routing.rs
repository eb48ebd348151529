//! Which backend is chosen, and the queue in front of it.

use serde_json::json;

use super::{backends, quick};
use crate::support::*;

#[test]
fn a_form_follows_the_route_of_its_model() {
    let (chat, audio) = (Backend::always(Reply::error(404)), Backend::always(Reply::completion(1, 1)));
    let routes = "[[routes]]\nmodel = 'chat*'\nbackends = ['a']\n[[routes]]\nmodel = 'whisper*'\nbackends = ['b']";
    let gauge = Gauge::with_config(&(backends(&[(&chat.url, ""), (&audio.url, "")]) + routes));
    let form = "--x\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nwhisper-1\r\n--x--\r\n";
    assert_eq!(gauge.ask(Request::new("POST", "/v1/audio/transcriptions").body(form)).status, 200);
    assert_eq!(audio.received()[0].body, form.as_bytes());
}

#[test]
fn models_follow_their_routes_and_an_unknown_one_is_a_404() {
    let backend = Backend::always(quick());
    let routes = "[[routes]]\nmodel = 'chat-big'\nbackends = ['b']\n[[routes]]\nmodel = 'chat*'\nbackends = ['a']";
    let gauge = Gauge::with_config(&(backends(&[(backend.url.as_str(), ""); 2]) + routes));
    assert_eq!(
        ["chat-big", "chat-1"].map(|model| gauge.record(&gauge.ask(Request::chat(model)))["backend"].clone()),
        ["b", "a"]
    );
    let unknown = gauge.ask(Request::post("/v1/messages", json!({"model": "x"})));
    assert_eq!((unknown.status, &unknown.json()["error"]["type"]), (404, &json!("not_found_error")));
    assert_eq!(gauge.record(&unknown)["outcome"], "refused");
}

#[test]
fn the_model_list_is_merged_from_those_that_answer() {
    let listing = |ids: &[&str]| {
        Backend::always(Reply::json(200, json!({"data": ids.iter().map(|id| json!({"id": id})).collect::<Vec<_>>()})))
    };
    let (one, other, down) = (listing(&["chat-1", "unrouted"]), listing(&["chat-1", "chat-2"]), ClosedPort::new());
    let routes = "[[routes]]\nmodel = 'chat*'\n[[routes]]\nmodel = 'alias'";
    let gauge = Gauge::with_config(&(backends(&[(&one.url, ""), (&other.url, ""), (&down.url(), "")]) + routes));
    let list = gauge.ask(Request::get("/v1/models")).json();
    let ids: Vec<_> = list["data"].as_array().unwrap().iter().map(|model| &model["id"]).collect();
    assert_eq!(ids, ["chat-1", "chat-2", "alias"]);
}

#[test]
fn repeated_backend_flags_share_the_load_and_affinity_keeps_a_task_in_place() {
    let (one, other) = (Backend::always(quick()), Backend::always(quick()));
    let counts = |gauge: Gauge| {
        let before = [one.received().len(), other.received().len()];
        (0..6).for_each(|_| drop(gauge.ask(Request::chat("m").header("x-task-id", "t"))));
        (one.received().len() - before[0]).abs_diff(other.received().len() - before[1])
    };
    assert_eq!(counts(Setup::new().backend(&one).backend(&other).start()), 0);
    let sticky = backends(&[(&one.url, ""), (&other.url, "")]) + "[[routes]]\naffinity = 'task'";
    assert_eq!(counts(Gauge::with_config(&sticky)), 6);
}

#[test]
fn a_full_backend_queues_then_falls_back_then_refuses() {
    let gate = Gate::default();
    let backend = Backend::always(quick().head_after(&gate));
    let limits = [
        (backend.url.as_str(), "max_in_flight = 1\nmax_queue = 1"),
        (&backend.url, "max_in_flight = 1\nmax_queue = 0"),
    ];
    let gauge = Gauge::with_config(&(backends(&limits) + "[[routes]]\nfallbacks = ['b']"));
    let queue_holds =
        |count| wait_until("the queue", || gauge.metrics().sum("streamgauge_requests_queued", &[]) == Some(count));
    let running = gauge.open(Request::chat("m"));
    backend.wait_for(1);
    let impatient = gauge.open(Request::chat("m"));
    queue_holds(1.0);
    impatient.leave();
    queue_holds(0.0);
    let queued = gauge.open(Request::chat("m"));
    queue_holds(1.0);
    let fallen_back = gauge.open(Request::chat("m"));
    backend.wait_for(2);
    let refused = gauge.ask(Request::chat("m"));
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    assert_eq!(gauge.record(&refused)["outcome"], "overloaded");
    sleep_ms(200);
    gate.open();
    let records = [running, queued, fallen_back].map(|exchange| gauge.record(&exchange.finish()));
    assert_eq!(records.each_ref().map(|record| &record["backend"]), ["a", "a", "b"]);
    assert!(number(&records[1]["dispatch_ms"]) >= 200.0);
}

#[test]
fn a_discovered_instance_is_recorded_and_is_asked_by_the_backends_name() {
    let backend = Backend::always(quick());
    let host = format!("localhost:{}", backend.address.port());
    let gauge = Gauge::with_config(&backends(&[(&format!("http://{host}"), "discover = 'dns'")]));
    let record = gauge.record(&gauge.ask(Request::chat("m")));
    assert_eq!(record["attempts"][0]["instance"], backend.address.to_string());
    assert_eq!(backend.received()[0].header("host"), Some(host.as_str()));
}

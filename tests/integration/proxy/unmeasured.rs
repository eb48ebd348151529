//! Calls that have no reader of their own, and answers that have no text.

use serde_json::{Value, json};

use super::{backends, quick};
use crate::support::*;

const PRICES: &str = "[prices.'*']\ninput = 1\noutput = 2\n";

fn record_of(reply: Reply, request: Request, keys: &str) -> Value {
    let backend = Backend::always(reply);
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, keys)]) + PRICES));
    gauge.record(&gauge.ask(request))
}

#[track_caller]
fn assert_has(record: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(&record[name], value, "{name} in {record}");
    }
}

#[test]
fn a_call_that_may_cost_money_is_recorded_and_priced_only_from_its_usage() {
    let counted = Reply::json(200, json!({"usage": {"input_tokens": 1_000_000, "output_tokens": 500_000}}));
    let record = record_of(counted, Request::post("/v1/invented/next-month", json!({"model": "m"})), "");
    assert_has(&record, json!({"api": "other", "model": "m", "outcome": "ok", "cost_source": "configured"}));
    assert_eq!(record["cost_usd"].as_str().unwrap().parse(), Ok(2.0));

    let audio = || Reply::status(200).header("content-type", "audio/mpeg").write("ID3");
    let speak = || Request::post("/v1/audio/speech", json!({"model": "m", "stream": true}));
    let expected =
        json!({"api": "other", "outcome": "ok", "streamed": false, "cost_usd": null, "cost_source": "unpriced"});
    assert_has(&record_of(audio(), speak(), ""), expected);
    assert_has(&record_of(audio().reset(), speak(), ""), json!({"outcome": "truncated", "cost_usd": null}));
}

#[test]
fn such_a_call_adds_to_a_named_task_and_alone_is_no_success() {
    let backend = Backend::start(|got| if got.path.contains("chat") { quick() } else { Reply::json(200, json!({})) });
    let gauge = Gauge::in_front_of(&backend);
    let paint = || Request::post("/v1/images/generations", json!({"prompt": "A harbour"}));
    assert_eq!(gauge.settled_task(gauge.ask(paint()).task_id())["verdict"], "unknown");
    gauge.ask(Request::chat("m").header("x-task-id", "t"));
    gauge.ask(Request::post("/v1/ocr", json!({"model": "m"})).header("x-task-id", "t"));
    assert_eq!(gauge.task_when("t", |task| task["calls"] == 2)["task_source"], "header");
}

#[test]
fn a_free_call_is_counted_and_not_recorded() {
    let backend = Backend::always(Reply::json(200, json!({})));
    let gauge = Gauge::in_front_of(&backend);
    for path in ["/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1/moderations"] {
        assert_eq!(gauge.ask(Request::post(path, json!({"model": "m"}))).header("x-streamgauge-request-id"), None);
    }
    assert_eq!(gauge.metrics().sum("streamgauge_passthrough_requests_total", &[]), Some(3.0));
}

#[test]
fn compaction_and_prewarming_are_served_and_charged() {
    let usage = json!({"input_tokens": 1_000_000, "output_tokens": 0});
    let compacted = json!({"object": "response.compaction", "output": [{"type": "compaction"}], "usage": usage});
    let warmed = json!({"type": "message", "content": [], "stop_reason": "max_tokens", "usage": usage});
    for (path, body, answer) in [
        ("/v1/responses/compact", json!({"model": "m"}), compacted),
        ("/v1/messages", json!({"model": "m", "max_tokens": 0}), warmed),
    ] {
        let record = record_of(Reply::json(200, answer), Request::post(path, body), "");
        assert_has(&record, json!({"outcome": "ok", "served": true}));
        assert_eq!(record["cost_usd"].as_str().unwrap().parse(), Ok(1.0));
    }
}

#[test]
fn an_unknown_finish_reason_is_unmeasured_until_its_backend_explains_it() {
    let ending_with = |keys| {
        let reply = Reply::status(200).header("content-type", "application/json").token("Low").finish("eos_seen", 9, 1);
        record_of(reply, Request::chat("m"), keys)
    };
    assert_has(&ending_with(""), json!({"outcome": "unmeasured", "token_events": 1}));
    assert_has(&ending_with("finish_reasons = { eos_seen = 'ok' }"), json!({"outcome": "ok", "token_events": 1}));
}

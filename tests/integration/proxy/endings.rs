//! The outcomes that depend on who closed what, and when.

use std::time::Instant;

use serde_json::json;

use super::{backends, flood, quick};
use crate::support::*;

#[test]
fn leaving_before_the_first_byte_closes_the_backend_and_is_charged_on_an_estimate() {
    let backend = Backend::always(Reply::silence());
    let gauge = Gauge::in_front_of(&backend);
    let exchange = gauge.open(Request::chat("m"));
    backend.wait_for(1);
    let left = Instant::now();
    exchange.leave();
    assert!((backend.abandoned(0) - left).as_millis() < 2000);
    let record = &gauge.records(1)[0];
    assert_eq!((&record["outcome"], &record["status"]), (&json!("cancelled"), &json!(null)));
    assert_eq!(record["usage_source"], "estimated");
    assert!(number(&record["input_tokens"]) > 0.0);
}

#[test]
fn leaving_in_the_middle_is_a_cancel_with_the_tokens_so_far() {
    let backend = Backend::always(Reply::stream().role().token("Low").token(" tide").hang());
    let gauge = Gauge::in_front_of(&backend);
    let mut exchange = gauge.open(Request::chat("m"));
    exchange.read_until("tide");
    let record = gauge.record(&exchange.leave());
    backend.abandoned(0);
    assert_eq!((&record["outcome"], &record["token_events"]), (&json!("cancelled"), &json!(2)));
}

#[test]
fn leaving_during_the_upload_is_recorded_with_no_attempt() {
    let backend = Backend::always(quick());
    let gauge = Gauge::in_front_of(&backend);
    let (mut exchange, bytes) = (Exchange::connect(gauge.proxy), Request::chat("m").bytes(gauge.proxy));
    exchange.write(&bytes[..bytes.len() - 5]);
    exchange.leave();
    let record = &gauge.records(1)[0];
    assert_eq!((&record["outcome"], &record["attempts"]), (&json!("cancelled"), &json!([])));
}

#[test]
fn hanging_up_at_done_is_ok_even_if_the_backend_never_ends() {
    let backend = Backend::always(quick().hang());
    let gauge = Gauge::in_front_of(&backend);
    let mut exchange = gauge.open(Request::chat("m"));
    exchange.read_until("[DONE]");
    let record = gauge.record(&exchange.leave());
    assert_eq!(record["outcome"], "ok");
    assert_eq!(record["client_rtt_ms"].is_number(), cfg!(target_os = "linux"));
    backend.abandoned(0);
}

#[test]
fn usage_that_comes_just_after_the_client_left_is_still_read() {
    let gate = Gate::default();
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 77, "completion_tokens": 1, "total_tokens": 78}});
    let finished = Reply::stream().token("Low").event(chunk(json!({}), Some("stop")));
    let backend = Backend::always(finished.after(&gate).event(usage).event("[DONE]"));
    let gauge = Gauge::in_front_of(&backend);
    let mut exchange = gauge.open(Request::chat("m"));
    exchange.read_until("stop");
    let answer = exchange.leave();
    sleep_ms(30);
    gate.open();
    let record = gauge.record(&answer);
    assert_eq!((&record["outcome"], &record["input_tokens"]), (&json!("ok"), &json!(77)));
}

#[test]
fn a_break_reaches_a_slow_client_as_a_break_after_every_byte() {
    let reply = flood(100).write("data: {\"cut").reset();
    let backend = Backend::always(reply.clone());
    let gauge = Gauge::in_front_of(&backend);
    let exchange = gauge.open(Request::chat("m"));
    sleep_ms(300);
    let answer = exchange.finish();
    assert!(!answer.ended_cleanly && answer.body == reply.body());
    assert_eq!(gauge.record(&answer)["outcome"], "truncated");
}

#[test]
fn no_response_is_a_502_in_the_shape_of_the_api() {
    let closed = ClosedPort::new();
    let gauge = Gauge::with_config(&backends(&[(&closed.url(), "")]));
    let chat = gauge.ask(Request::chat("m"));
    assert!(chat.status == 502 && chat.json()["error"]["message"].as_str().unwrap().contains("refused"));
    let record = gauge.record(&chat);
    assert_eq!((&record["outcome"], &record["usage_source"]), (&json!("unreachable"), &json!("none")));
    assert_eq!(gauge.ask(Request::post("/v1/messages", json!({"model": "m"}))).json()["type"], "error");
}

#[test]
fn a_stall_is_cut_however_many_pings_come_and_a_whole_answer_has_no_deadline() {
    let pings = (1..200).fold(Reply::stream().token("Low"), |reply, step| reply.at(step * 50).write(": ping\n\n"));
    let backend = Backend::sequence([pings.hang(), Reply::completion(9, 2).head_at(2500)]);
    let route = "[[routes]]\nstall_timeout = '300ms'\nfirst_token_timeout = '2s'";
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + route));
    let stalled = gauge.ask(Request::chat("m"));
    assert!(stalled.text().contains("Low") && !stalled.ended_cleanly);
    let record = gauge.record(&stalled);
    assert_eq!(record["outcome"], "timeout");
    assert!((300.0..9000.0).contains(&number(&record["total_ms"])), "{record}");
    assert_eq!(gauge.record(&gauge.ask(Request::chat("m").with("stream", false)))["outcome"], "ok");
}

#[test]
fn leaving_is_noticed_even_after_stray_bytes() {
    let backend = Backend::always(Reply::silence());
    let gauge = Gauge::in_front_of(&backend);
    let mut exchange = Exchange::connect(gauge.proxy);
    exchange.write(&[Request::chat("m").bytes(gauge.proxy), b"\r\n".to_vec()].concat());
    backend.wait_for(1);
    exchange.leave();
    backend.abandoned(0);
    assert_eq!(gauge.records(1)[0]["outcome"], "cancelled");
}

#[test]
fn a_stall_after_the_finish_reason_breaks_only_a_stream_that_needs_its_terminal_event() {
    let chat = Reply::stream().token("Low").event(chunk(json!({}), Some("stop")));
    let messages = Reply::stream()
        .event(json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Low"}}))
        .event(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}));
    let backend = Backend::sequence([chat.hang(), messages.hang()]);
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + "[[routes]]\nstall_timeout = '500ms'"));
    let ending = |request| {
        let answer = gauge.ask(request);
        (answer.ended_cleanly, gauge.record(&answer)["outcome"].clone())
    };
    assert_eq!(ending(Request::chat("m")), (true, json!("ok")));
    assert_eq!(ending(Request::post("/v1/messages", json!({"model": "m", "stream": true}))), (false, json!("timeout")));
}

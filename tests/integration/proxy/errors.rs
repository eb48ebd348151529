//! What a record keeps of an error.

use std::fs;

use serde_json::{Value, json};

use super::{backends, of_attempts, quick};
use crate::support::*;

const ONE_ATTEMPT: &str = "[[routes]]\nmax_attempts = 1\n";

fn error(status: u16, kind: &str, message: &str) -> Reply {
    Reply::json(status, json!({"error": {"message": message, "type": kind}}))
}

fn error_of(record: &Value) -> Value {
    json!([record["error_cause"], record["error_code"], record["error_message"]])
}

#[test]
fn an_errors_cause_and_code_are_kept_and_its_text_is_written_nowhere() {
    let in_stream = json!({"error": {"message": "Overloaded by marker", "type": "overloaded_error"}});
    let backend = Backend::sequence([
        error(500, "internal_error", "CUDA out of memory while reading marker"),
        error(429, "insufficient_quota", "No credit for marker"),
        error(401, "not the marker key", "Who is marker?"),
        Reply::stream().token("Low").event(in_stream),
        Reply::stream().token("Low").reset(),
        quick(),
    ]);
    let config = format!("access_log = 'access.log'\n{}{ONE_ATTEMPT}", backends(&[(&backend.url, "")]));
    let mut gauge = Setup::new().config(&config).env("STREAMGAUGE_LOG", "trace").start();
    for (index, expected) in [
        json!(["out_of_memory", "internal_error", null]),
        json!(["quota", "insufficient_quota", null]),
        json!(["auth", null, null]),
        json!(["overloaded", "overloaded_error", null]),
        json!(["reset", null, null]),
        json!([null, null, null]),
    ]
    .into_iter()
    .enumerate()
    {
        let record = gauge.record(&gauge.ask(Request::chat("m").with("seed", index)));
        assert_eq!([error_of(&record), error_of(&record["attempts"][0])], [expected.clone(), expected]);
    }
    let report = gauge.run(&["report", "--where", "outcome!=ok", "--by", "error_cause", "--format", "json"]).json();
    assert_eq!(report["groups"][0]["key"], json!({"error_cause": "auth"}));
    assert_eq!(report["total"]["error_causes"]["out_of_memory"], 1);
    assert_eq!(gauge.metrics().sum("streamgauge_attempt_errors_total", &[("cause", "quota")]), Some(1.0));

    gauge.stop();
    assert!(fs::read_to_string(gauge.setup.path("access.log")).unwrap().contains(r#""error_cause":"quota""#));
    assert!(!gauge.log().contains("marker"));
    for file in fs::read_dir(gauge.setup.path("")).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(file.is_dir() || memchr::memmem::find(&fs::read(&file).unwrap(), b"marker").is_none(), "{file:?}");
    }
}

#[test]
fn a_message_that_is_asked_for_is_cut_short_and_holds_no_key() {
    let message = format!("Neither backend-words nor client-words nor sk-abc will do. {}", "é".repeat(400));
    let backend = Backend::always(error(400, "invalid_request_error", &message));
    let config = format!("record_error_messages = true\n{}", backends(&[(&backend.url, "api_key_env = 'KEY'")]));
    let gauge = Setup::new().config(&config).env("KEY", "backend-words").start();
    let record = gauge.record(&gauge.ask(Request::chat("m").bearer("client-words")));
    let kept = record["error_message"].as_str().unwrap();
    assert!(kept.starts_with("Neither [removed] nor [removed] nor [removed] will do. éé"), "{kept}");
    assert_eq!((kept.chars().count(), &record["attempts"][0]["error_message"]), (300, &record["error_message"]));
}

#[test]
fn a_backend_that_gives_no_response_has_the_cause_of_the_step_that_failed() {
    let closed = ClosedPort::new();
    let plain = Backend::always(Reply::hang_up());
    let silent = Backend::always(Reply::silence());
    // A label may have 63 bytes, so this name fails without a query to any server.
    let no_such_name = format!("http://{}.invalid", "a".repeat(64));
    for (url, cause) in [
        (closed.url(), "connect"),
        (no_such_name, "dns"),
        (plain.url.replace("http", "https"), "tls"),
        (plain.url.clone(), "reset"),
        (silent.url.clone(), "timeout"),
    ] {
        let route = format!("{ONE_ATTEMPT}first_token_timeout = '2s'");
        let gauge = Gauge::with_config(&(backends(&[(&url, "connect_timeout = '1s'")]) + &route));
        let record = gauge.record(&gauge.ask(Request::chat("m")));
        assert_eq!([error_of(&record), error_of(&record["attempts"][0])], [(); 2].map(|()| json!([cause, null, null])));
    }
}

#[test]
fn the_proxys_own_refusals_have_causes_too() {
    let backend = Backend::always(quick());
    let rest = "[[routes]]\nmodel = 'm'\n[tenants.acme]\nkey_env = 'KEY'";
    let gauge =
        Setup::new().config(&(backends(&[(&backend.url, "")]) + rest)).env("KEY", "acme-key-0123456789").start();
    let cause = |request| gauge.record(&gauge.ask(request))["error_cause"].clone();
    assert_eq!(cause(Request::chat("m")), "auth");
    assert_eq!(cause(Request::chat("other").bearer("acme-key-0123456789")), "model_not_found");
}

#[test]
fn a_request_that_a_fallback_saved_has_no_error_and_the_ejection_gives_its_reason() {
    let failing = Backend::always(error(500, "internal_error", "CUDA out of memory in marker"));
    let healthy = Backend::always(quick());
    let rest = "[[routes]]\nbackends = ['a']\nfallbacks = ['b']\n[health]\neject_after = 1";
    let gauge = Gauge::with_config(&(backends(&[(&failing.url, ""), (&healthy.url, "")]) + rest));
    let record = gauge.record(&gauge.ask(Request::chat("m")));
    assert_eq!(error_of(&record), json!([null, null, null]));
    assert_eq!(of_attempts(&record, "error_cause"), ["out_of_memory", ""]);
    gauge.wait_for_log(r#"failures=1 cause="out_of_memory" status=500 code="internal_error""#);
    assert!(!gauge.log().contains("marker"));
}

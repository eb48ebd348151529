//! Bad keys and exhausted accounts.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use serde_json::json;

use super::{backends, of_attempts, quick};
use crate::support::*;

const OUR_KEY: &str = "api_key_env = 'OURS'";
const FALLBACK: &str = "[[routes]]\nbackends = ['a']\nfallbacks = ['b']\n[health]\nprobe_interval = '50ms'\n";

fn start(list: &[(&str, &str)], rest: &str) -> Gauge {
    Setup::new().config(&(backends(list) + rest)).env("OURS", "ours").start()
}

#[test]
fn a_refusal_of_our_key_fails_over_and_ejects_only_if_every_request_would_get_it() {
    for (status, error, attempts_on_a) in [
        (401, json!({"code": "invalid_api_key"}), 3),
        (402, json!({"message": "Add credit"}), 3),
        (429, json!({"code": "insufficient_quota"}), 3),
        (400, json!({"message": "Your credit balance is too low to access the API."}), 3),
        (403, json!({"message": "Your input was flagged"}), 5),
    ] {
        let refusing = Backend::always(Reply::json(status, json!({"error": error})));
        let spare = Backend::always(quick());
        let gauge = start(&[(&refusing.url, OUR_KEY), (&spare.url, "")], FALLBACK);
        assert!((0..5).all(|_| gauge.ask(Request::chat("m")).status == 200), "{status}");
        assert_eq!(refusing.received().len(), attempts_on_a, "{status}");
    }
}

#[test]
fn a_refusal_of_the_clients_own_key_is_the_clients_to_see() {
    let (refusing, spare) = (Backend::always(Reply::error(401)), Backend::always(quick()));
    let gauge = start(&[(&refusing.url, ""), (&spare.url, OUR_KEY)], FALLBACK);
    assert!((0..5).all(|_| gauge.ask(Request::chat("m").bearer("own")).status == 401));
    assert_eq!((refusing.received().len(), spare.received().len()), (5, 0));
}

#[test]
fn a_probe_brings_a_backend_back_only_once_its_key_is_accepted() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let first = Backend::start(move |_| if mended.load(Relaxed) { quick() } else { Reply::error(401) });
    let spare = Backend::always(quick());
    let gauge = start(&[(&first.url, OUR_KEY), (&spare.url, "")], FALLBACK);
    for _ in 0..3 {
        gauge.ask(Request::chat("m"));
    }
    wait_until("several probes", || first.requests().len() > 10);
    assert_eq!(of_attempts(&gauge.record(&gauge.ask(Request::chat("m"))), "backend"), ["b"]);
    is_mended.store(true, Relaxed);
    gauge.wait_for_log("is back");
    assert_eq!(of_attempts(&gauge.record(&gauge.ask(Request::chat("m"))), "backend"), ["a"]);
}

#[test]
fn a_fallbacks_refusal_does_not_hide_a_failure_that_the_client_would_retry() {
    let (down, refusing) =
        (Backend::always(Reply::error(503)), Backend::sequence([Reply::error(404), Reply::error(401)]));
    let route = "[[routes]]\nbackends = ['a']\nfallbacks = ['b']\nmax_attempts = 2";
    let gauge = start(&[(&down.url, ""), (&refusing.url, OUR_KEY)], route);
    for _ in 0..2 {
        let answer = gauge.ask(Request::chat("m"));
        let record = gauge.record(&answer);
        assert_eq!((answer.status, &record["outcome"]), (503, &json!("upstream_error")));
        assert_eq!(of_attempts(&record, "outcome"), ["upstream_error", "rejected"]);
    }
}

#[test]
fn a_refused_key_with_a_full_fallback_is_a_503() {
    let (refusing, busy) = (Backend::always(Reply::error(402)), Backend::always(Reply::stream().role().hang()));
    let gauge = start(&[(&refusing.url, OUR_KEY), (&busy.url, "max_in_flight = 1\nmax_queue = 0")], FALLBACK);
    let _first = gauge.open(Request::chat("m"));
    busy.wait_for(1);
    assert_eq!(gauge.ask(Request::chat("m")).status, 503);
}

#[test]
fn on_messages_our_key_goes_in_the_headers_that_the_backend_reads() {
    for (keys, expected) in [
        ("", (Some("Bearer ours"), Some("ours"))),
        ("provider = 'anthropic'", (None, Some("ours"))),
        ("api_key_header = 'authorization'", (Some("Bearer ours"), None)),
    ] {
        let backend = Backend::always(quick());
        let gauge = start(&[(&backend.url, &format!("{OUR_KEY}\n{keys}"))], "");
        let request = Request::post("/v1/messages", json!({"model": "m"}));
        gauge.ask(request.header("x-api-key", "own").header("x-amz-security-token", "own"));
        let got = &backend.received()[0];
        assert_eq!((got.header("authorization"), got.header("x-api-key")), expected, "{keys}");
        assert_eq!(got.header("x-amz-security-token"), None);
    }
}

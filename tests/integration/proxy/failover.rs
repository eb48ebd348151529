//! Retries, fallbacks and health.

use serde_json::json;

use super::{backends, of_attempts, quick, under_load};
use crate::support::*;

const FALLBACK: &str = "[[routes]]\nbackends = ['a']\nfallbacks = [{ backend = 'b', model = 'small' }]\n";

#[test]
fn a_late_first_token_fails_over_with_both_attempts_charged() {
    let (hung, healthy) = (Backend::always(Reply::stream().role().hang()), Backend::always(quick()));
    let rest = "first_token_timeout = '1s'\n[prices.'*']\ninput = 1\noutput = 2";
    let gauge = Gauge::with_config(&(backends(&[(&hung.url, ""), (&healthy.url, "")]) + FALLBACK + rest));
    let body =
        r#"{ "stream":true,  "model" : "m", "seed": 1.50, "stream_options": {}, "messages": [{"content": "hi"}]}"#;
    let answer = gauge.ask(Request::chat("m").body(body));
    assert_eq!(answer.body, quick().body());
    assert_eq!(healthy.received()[0].body, body.replace(r#""m""#, r#""small""#).as_bytes());
    hung.abandoned(0);
    let record = gauge.record(&answer);
    assert_eq!(
        (of_attempts(&record, "outcome"), of_attempts(&record, "model")),
        (vec!["timeout", "ok"], vec!["m", "small"])
    );
    assert!(of_attempts(&record, "cost_usd").iter().all(|cost| cost.parse::<f64>().unwrap() > 0.0), "{record}");
    assert!(number(&record["first_token_ms"]) >= 1000.0 && record["model"] == "m", "{record}");
}

#[test]
fn an_error_before_the_first_token_is_retried_only_where_the_route_holds_back() {
    let failing = Reply::stream().role().event(json!({"error": {"message": "engine died"}})).event("[DONE]");
    let (first, second) = (Backend::always(failing.clone()), Backend::always(quick()));
    let config = backends(&[(&first.url, ""), (&second.url, "")]) + FALLBACK;
    assert_eq!(Gauge::with_config(&config).ask(Request::chat("m")).body, failing.body());
    let gauge = Gauge::with_config(&(config + "first_token_timeout = '1m'"));
    let answer = gauge.ask(Request::chat("m"));
    assert_eq!(answer.body, quick().body());
    assert_eq!(of_attempts(&gauge.record(&answer), "outcome"), ["stream_error", "ok"]);
}

#[test]
fn nothing_is_retried_after_a_token_or_for_the_clients_own_fault() {
    let first = Backend::sequence([Reply::stream().token("Low").reset(), Reply::error(404)]);
    let second = Backend::always(quick());
    let config = backends(&[(&first.url, ""), (&second.url, "")]) + FALLBACK + "first_token_timeout = '1m'";
    let gauge = Gauge::with_config(&config);
    assert!(!gauge.ask(Request::chat("m")).ended_cleanly);
    assert_eq!((gauge.ask(Request::chat("m")).status, second.received().len()), (404, 0));
}

#[test]
fn a_last_late_attempt_is_a_504() {
    let backend = Backend::always(Reply::stream().role().hang());
    let route = "[[routes]]\nmax_attempts = 2\nfirst_token_timeout = '100ms'\n[retry]\nstop_client_retries = true";
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + route));
    let answer = gauge.ask(Request::chat("m"));
    assert_eq!((answer.status, answer.header("x-should-retry")), (504, Some("false")));
    assert_eq!(of_attempts(&gauge.record(&answer), "outcome"), ["timeout", "timeout"]);
}

#[test]
fn retry_after_is_waited_for_or_else_passed_on() {
    let limited = |name, value| Reply::error(429).header(name, value);
    let backend =
        Backend::sequence([limited("retry-after-ms", 400), Reply::error(408), quick(), limited("retry-after", 60)]);
    let gauge =
        Gauge::with_config(&(backends(&[(&backend.url, "")]) + "[[routes]]\n[retry]\nstop_client_retries = true"));
    let record = gauge.record(&gauge.ask(Request::chat("m")));
    assert_eq!(of_attempts(&record, "outcome"), ["rate_limited", "rejected", "ok"]);
    assert!(number(&record["attempts"][1]["started_ms"]) >= 400.0);
    let answer = gauge.ask(Request::chat("m"));
    assert_eq!((answer.status, answer.header("retry-after"), answer.header("x-should-retry")), (429, Some("60"), None));
}

#[test]
fn the_last_attempt_goes_to_the_fallback_and_its_error_stops_the_sdk() {
    let backend = Backend::always(Reply::error(500));
    let route = "[[routes]]\nbackends = ['a', 'b', 'c']\nfallbacks = ['d']\n[retry]\nstop_client_retries = true";
    let gauge = Gauge::with_config(&(backends(&[(backend.url.as_str(), ""); 4]) + route));
    let answer = gauge.ask(Request::chat("m"));
    assert_eq!((answer.status, answer.header("x-should-retry")), (500, Some("false")));
    assert_eq!(answer.body, Reply::error(500).body());
    assert_eq!(of_attempts(&gauge.record(&answer), "backend"), ["a", "b", "d"]);
}

#[test]
fn with_every_backend_down_attempts_stay_within_the_budget() {
    let backend = Backend::always(Reply::hang_up());
    let retry = "[retry]\nbudget = 0.2\nmin_per_second = 0\nbackoff = '1ms'";
    let gauge = Gauge::with_config(&(backends(&[(backend.url.as_str(), ""); 2]) + retry));
    assert!((0..100).all(|_| gauge.ask(Request::chat("m")).status == 502));
    assert!((101..=120).contains(&backend.received().len()), "{}", backend.received().len());
}

#[test]
fn a_backend_killed_under_load_fails_no_request_and_is_used_again_once_back() {
    let reply = || Reply::chat(&[(20, "Low")]).head_at(20);
    // An address of its own, so that no other test can take its port while it is away.
    let home = if cfg!(target_os = "linux") { "127.0.0.77:0" } else { "127.0.0.1:0" };
    let (doomed, steady) = (Backend::start_at(home.parse().unwrap(), move |_| reply()), Backend::always(reply()));
    let config = backends(&[(&doomed.url, ""), (&steady.url, "")]) + "[health]\nprobe_interval = '100ms'";
    let gauge = Gauge::with_config(&config);
    let answers = under_load(&gauge, || {
        let address = doomed.address;
        doomed.wait_for(20);
        drop(doomed);
        gauge.wait_for_log("ejected");
        steady.wait_for(steady.received().len() + 20);
        let revived = Backend::start_at(address, move |_| reply());
        revived.wait_for(20);
    });
    assert!(answers.len() > 60 && answers.iter().all(|answer| answer.status == 200));
}

#[test]
fn a_death_while_the_response_is_held_needs_no_budget_and_a_last_error_ends_as_it_did() {
    let failing = Reply::stream().event(json!({"error": {"message": "engine died"}})).at(20).event("[DONE]");
    let dying = Backend::sequence([Reply::stream().role().reset(), Reply::stream().role().reset(), failing.clone()]);
    let steady = Backend::always(quick());
    let rest = "first_token_timeout = '1m'\n[retry]\nbudget = 0\nmin_per_second = 0";
    let own_route = "[[routes]]\nmodel = 'warm-up'\nbackends = ['b']\n";
    let gauge = Gauge::with_config(&(backends(&[(&dying.url, ""), (&steady.url, "")]) + own_route + FALLBACK + rest));
    gauge.ask(Request::chat("warm-up"));
    assert!((0..2).all(|_| gauge.ask(Request::chat("m")).body == quick().body()));
    let answer = gauge.ask(Request::chat("m"));
    assert_eq!((answer.ended_cleanly, answer.body), (true, failing.body()));
}

#[test]
fn errors_of_calls_that_are_passed_through_eject_nothing() {
    let backend = Backend::start(|got| if got.path.ends_with("rerank") { Reply::error(501) } else { quick() });
    let gauge = Gauge::with_config(&(backends(&[(backend.url.as_str(), ""); 2]) + FALLBACK));
    assert!((0..5).all(|_| gauge.ask(Request::post("/v1/rerank", json!({"model": "m"}))).status == 501));
    assert_eq!(gauge.record(&gauge.ask(Request::chat("m")))["backend"], "a");
}

#[test]
fn a_fallback_that_was_never_used_takes_over_without_budget_until_it_fails_too() {
    for failure in [Reply::hang_up(), Reply::error(429)] {
        let (first, second) = (Backend::always(failure), Backend::sequence([quick(), quick(), Reply::error(429)]));
        let rest = "[retry]\nbudget = 0\nmin_per_second = 0\n[health]\neject_after = 100";
        let gauge = Gauge::with_config(&(backends(&[(&first.url, ""), (&second.url, "")]) + FALLBACK + rest));
        let served = [(); 5].map(|()| gauge.ask(Request::chat("m")).status == 200);
        assert_eq!((served, second.received().len()), ([true, true, false, false, false], 3));
    }
}

#[test]
fn a_long_retry_after_is_left_to_the_sdk_even_after_a_retry() {
    let backend = Backend::always(Reply::error(429).header("retry-after", 6));
    let answer = Gauge::with_config(&backends(&[(backend.url.as_str(), ""); 2])).ask(Request::chat("m"));
    assert_eq!((answer.status, answer.header("x-should-retry"), backend.received().len()), (429, None, 2));
}

#[test]
fn requests_that_wait_for_an_ejected_backend_move_to_the_fallback() {
    let gate = Gate::default();
    let (failing, healthy) = (Backend::always(Reply::error(503).head_after(&gate)), Backend::always(quick()));
    let config = backends(&[(&failing.url, "max_in_flight = 1"), (&healthy.url, "")]) + FALLBACK;
    let gauge = Gauge::with_config(&(config + "[health]\neject_after = 1"));
    let open = [(); 5].map(|()| gauge.open(Request::chat("m")));
    wait_until("the queue", || gauge.get("/metrics").text().contains("streamgauge_requests_queued 4"));
    gate.open();
    assert_eq!((open.map(|exchange| exchange.finish().status), failing.received().len()), ([200; 5], 1));
}

#[test]
fn a_fallback_is_asked_again_before_a_backend_at_its_rate_limit() {
    for limited in [Reply::error(429), Reply::error(429).header("retry-after", 30)] {
        let (first, second) = (Backend::always(limited), Backend::sequence([Reply::error(500), quick()]));
        let gauge = Gauge::with_config(&(backends(&[(&first.url, ""), (&second.url, "")]) + FALLBACK));
        let record = gauge.record(&gauge.ask(Request::chat("m")));
        assert_eq!((of_attempts(&record, "backend"), &record["outcome"]), (vec!["a", "b", "b"], &json!("ok")));
    }
}

#[test]
fn a_form_gets_the_model_of_its_fallback() {
    let backend = Backend::always(Reply::completion(1, 1));
    let full = Backend::always(Reply::silence());
    let config = backends(&[(&full.url, "max_in_flight = 1\nmax_queue = 0"), (&backend.url, "")]) + FALLBACK;
    let gauge = Gauge::with_config(&config);
    let _in_flight = gauge.open(Request::chat("m"));
    full.wait_for(1);
    let form = |model| format!("--x\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n{model}\r\n--x--\r\n");
    gauge.ask(Request::new("POST", "/v1/audio/transcriptions").body(form("m")));
    assert_eq!(backend.received()[0].body, form("small").as_bytes());
}

#[test]
fn a_backend_whose_streams_all_break_or_stall_is_ejected() {
    let begun = || Reply::stream().token("Low");
    for failing in [begun().reset(), begun().hang(), begun().event(json!({"error": "engine died"})), begun()] {
        let (first, second) = (Backend::sequence([failing.clone(), quick(), failing]), Backend::always(quick()));
        let rest = "stall_timeout = '500ms'\n[health]\neject_after = 2\nprobe_interval = '1h'";
        let gauge = Gauge::with_config(&(backends(&[(&first.url, ""), (&second.url, "")]) + FALLBACK + rest));
        let used = [(); 5].map(|()| gauge.record(&gauge.ask(Request::chat("m")))["backend"].clone());
        assert_eq!(used, ["a", "a", "a", "a", "b"]);
    }
}

#[test]
fn a_rate_limit_holds_for_the_backend_that_stated_it_alone() {
    for limited in [Reply::error(429), Reply::error(429).header("retry-after", 60)] {
        let (first, second) = (Backend::always(limited), Backend::sequence([Reply::error(500), quick()]));
        let gauge = Gauge::with_config(&backends(&[(&first.url, "weight = 9"), (&second.url, "")]));
        let record = gauge.record(&gauge.ask(Request::chat("m")));
        assert_eq!((of_attempts(&record, "backend"), &record["outcome"]), (vec!["a", "b", "b"], &json!("ok")));
    }
}

#[test]
fn a_request_that_waited_in_vain_for_the_fallback_goes_to_a_backend_that_is_back() {
    let (probe, ready) = (Gate::default(), quick());
    let gate = probe.clone();
    let flaky = Backend::start(move |got| match got.path.ends_with("models") {
        true => Reply::json(200, json!({"data": []})).head_after(&gate),
        false if got.json()["user"] == "first" => Reply::error(500),
        false => ready.clone(),
    });
    let full = Backend::always(Reply::silence());
    let config = backends(&[(&flaky.url, ""), (&full.url, "max_in_flight = 1\nqueue_timeout = '2s'")]) + FALLBACK;
    let gauge = Gauge::with_config(&(config + "[health]\neject_after = 1\nprobe_interval = '50ms'"));
    let _in_flight = gauge.open(Request::chat("m").with("user", "first"));
    full.wait_for(1);
    let queued = gauge.open(Request::chat("m"));
    gauge.metric_reaches("streamgauge_requests_queued", &[], 1.0);
    probe.open();
    assert_eq!(of_attempts(&gauge.record(&queued.finish()), "backend"), ["a"]);
}

#[test]
fn token_deadlines_spare_a_stream_that_cannot_be_decoded() {
    let reply =
        (0..15).fold(Reply::stream().header("content-encoding", "br"), |reply, step| reply.at(step * 100).write("?"));
    let backend = Backend::always(reply.clone());
    let route = "[[routes]]\nfirst_token_timeout = '1s'\nstall_timeout = '1s'";
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + route));
    let answer = gauge.ask(Request::chat("m"));
    assert_eq!((&answer.body, of_attempts(&gauge.record(&answer), "outcome")), (&reply.body(), vec!["unmeasured"]));
}

#[test]
fn an_error_inside_a_200_that_blames_the_request_ejects_nothing() {
    let backend = Backend::always(Reply::stream().event(json!({"error": {"type": "invalid_request_error"}})));
    let gauge = Gauge::with_config(&(backends(&[(backend.url.as_str(), ""); 2]) + FALLBACK));
    assert!((0..5).all(|_| gauge.record(&gauge.ask(Request::chat("m")))["backend"] == "a"));
}

#[test]
fn a_client_keeps_its_own_retries_and_a_backend_that_forbids_them_is_obeyed() {
    let forbidding = Reply::error(500).header("x-should-retry", "false");
    let backend = Backend::sequence([forbidding, Reply::error(503)]);
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + "[[routes]]\n[retry]\nbackoff = '1ms'"));
    let ask = || {
        let answer = gauge.ask(Request::chat("m"));
        (answer.status, answer.header("x-should-retry").map(str::to_owned), backend.received().len())
    };
    assert_eq!([ask(), ask()], [(500, Some("false".into()), 1), (503, None, 4)]);
}

#[test]
fn after_max_hold_pings_get_through_and_nothing_fails_over() {
    let gate = Gate::default();
    let pinging = Backend::always(Reply::stream().role().write(": ping\n\n").after(&gate).reset());
    let spare = Backend::always(quick());
    let limits = "first_token_timeout = '1m'\nmax_hold = '100ms'";
    let gauge = Gauge::with_config(&(backends(&[(&pinging.url, ""), (&spare.url, "")]) + FALLBACK + limits));
    let mut exchange = gauge.open(Request::chat("m"));
    assert!(exchange.read_until(": ping").ms_until(": ping") >= 100.0);
    gate.open();
    assert_eq!((exchange.finish().ended_cleanly, spare.received().len()), (false, 0));
}

#[test]
fn partial_images_and_compaction_are_progress_for_the_token_deadlines() {
    for (step, item) in [
        ("response.image_generation_call.partial_image", json!({"type": "image_generation_call", "result": "QUJD"})),
        ("response.compaction.compacting", json!({"type": "compaction", "encrypted_content": "QUJD"})),
    ] {
        let steps = (0..16).fold(Reply::stream(), |reply, index| reply.at(100 * index).event(json!({"type": step})));
        let end = json!({"type": "response.completed", "response": {"status": "completed", "output": [item]}});
        let backend = Backend::always(steps.event(end));
        let route = "[[routes]]\nfirst_token_timeout = '1s'\nstall_timeout = '1s'";
        let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + route));
        let answer = gauge.ask(Request::post("/v1/responses", json!({"model": "m", "stream": true})));
        assert_eq!(of_attempts(&gauge.record(&answer), "outcome"), ["ok"], "{step}");
    }
}

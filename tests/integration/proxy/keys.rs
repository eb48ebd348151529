//! Whose key goes where, and which pages may call.

use std::fs;

use serde_json::json;

use super::{backends, quick};
use crate::support::*;

const TENANTS: &str = "[tenants.acme]\nkey_env = 'ACME'\n[tenants.zeta]\nkey_env = 'ZETA'\n";

fn with_keys(config: &str) -> Setup {
    Setup::new().config(config).env("ACME", "acme-MARKER").env("ZETA", "zeta-MARKER").env("OURS", "ours-MARKER")
}

fn keys_seen(got: &Received) -> String {
    let headers = ["authorization", "x-api-key", "api-key", "x-streamgauge-key"].iter();
    headers.filter_map(|name| Some(format!("{name}: {}", got.header(name)?))).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_tenants_key_is_needed_and_never_goes_on() {
    let backend = Backend::always(quick());
    let gauge = with_keys(&(backends(&[(&backend.url, "")]) + TENANTS)).start();
    let stranger = gauge.ask(Request::chat("m").bearer("wrong").header("x-task-id", "t"));
    let record = gauge.record(&stranger);
    assert_eq!((stranger.status, &record["outcome"], &record["task_source"]), (401, &json!("refused"), &json!("own")));
    assert_eq!(gauge.ask(Request::get("/v1/models")).status, 401);

    let answer = gauge.ask(Request::chat("m").bearer("acme-MARKER").header("x-api-key", "acme-MARKER"));
    assert_eq!(gauge.record(&answer)["tenant"], "acme");
    gauge.ask(Request::chat("m").bearer("own").header("x-streamgauge-key", "zeta-MARKER"));
    assert_eq!(backend.requests().iter().map(keys_seen).collect::<Vec<_>>(), ["", "authorization: Bearer own"]);
}

#[test]
fn a_clients_own_key_reaches_neither_a_keyed_backend_nor_a_fallback() {
    let backend = Backend::always(Reply::error(500));
    let url = backend.url.as_str();
    let list = [
        (url, ""),
        (url, "api_key_env = 'OURS'"),
        (url, "api_key_env = 'OURS'\napi_key_header = 'api-key'"),
        (url, ""),
    ];
    let gauge = with_keys(&(backends(&list) + "[[routes]]\nmax_attempts = 4\nfallbacks = ['d']")).start();
    gauge.ask(Request::post("/v1/chat/completions?key=own", json!({"model": "m"})).bearer("own"));
    let seen: Vec<_> = backend.received().iter().map(|got| (keys_seen(got), got.path.contains("own"))).collect();
    let expected = [
        ("authorization: Bearer own", true),
        ("authorization: Bearer ours-MARKER", false),
        ("api-key: ours-MARKER", false),
        ("", false),
    ];
    assert_eq!(seen, expected.map(|(keys, in_query)| (keys.to_owned(), in_query)));
}

#[test]
fn a_tenant_judges_and_times_only_its_own() {
    let backend = Backend::always(quick());
    let gauge = with_keys(&(backends(&[(&backend.url, "")]) + TENANTS)).start();
    let answer = gauge.ask(Request::chat("m").bearer("acme-MARKER").header("x-task-id", "t"));
    gauge.record(&answer);
    let judge = |key, verdict| gauge.ask(Request::verdict("t", verdict).bearer(key)).json()["matched"].clone();
    assert_eq!([judge("acme-MARKER", "success"), judge("zeta-MARKER", "failure")], [true, false]);
    assert_eq!(gauge.settled_task("t?tenant=acme")["verdict"], "success");

    let path = format!("/streamgauge/v1/requests/{}/timings", answer.request_id());
    let time = |key, ms| gauge.ask(Request::post(&path, json!({"first_token_ms": ms})).bearer(key)).status;
    assert_eq!([time("zeta-MARKER", 1), time("acme-MARKER", -1), time("acme-MARKER", 180)], [200, 400, 200]);
    let record = gauge.record_when(&answer, |record| !record["client_first_token_ms"].is_null());
    assert_eq!(record["client_first_token_ms"], 180.0);
}

#[test]
fn a_verdict_that_is_not_understood_lists_the_accepted_values() {
    let gauge = Gauge::in_front_of(&Backend::always(quick()));
    for request in
        [Request::verdict("t", "abandoned"), Request::verdict("t", "").body("[1"), Request::verdict("t", "").body("7")]
    {
        let answer = gauge.ask(request);
        assert!(answer.status == 400 && answer.text().contains("success") && answer.text().contains("failure"));
    }
}

#[test]
fn only_listed_pages_may_call_and_they_can_read_the_ids() {
    let backend = Backend::always(quick().header("access-control-allow-origin", "*"));
    let config = format!("cors_origins = ['https://app.test']\n{}{TENANTS}", backends(&[(&backend.url, "")]));
    let gauge = with_keys(&config).start();
    let from = |origin, request: Request| gauge.ask(request.header("origin", origin));
    let preflight = Request::new("OPTIONS", "/v1/chat/completions").header("access-control-request-method", "POST");
    let allowed = from("https://app.test", preflight.header("access-control-request-headers", "authorization"));
    assert_eq!((allowed.status, allowed.header("access-control-allow-headers")), (204, Some("authorization")));
    let answer = from("https://app.test", Request::chat("m").bearer("acme-MARKER"));
    assert_eq!(answer.header("access-control-allow-origin"), Some("https://app.test"));
    assert!(answer.header("access-control-expose-headers").unwrap().contains("x-streamgauge-request-id, x-task-id"));
    assert_eq!(from("https://other.test", Request::chat("m").bearer("acme-MARKER")).status, 403);
}

#[test]
fn a_page_cannot_spend_the_proxys_key_by_default() {
    let backend = Backend::always(quick());
    let gauge = with_keys(&backends(&[(&backend.url, "api_key_env = 'OURS'")])).start();
    assert_eq!(gauge.ask(Request::chat("m").header("origin", "https://other.test")).status, 403);
    assert!(backend.requests().is_empty());
}

#[test]
fn no_key_prompt_or_answer_is_logged_stored_exported_or_echoed() {
    let echo = json!({"error": {"message": "cannot follow prompt-MARKER"}});
    let replies =
        [Reply::chat(&[(0, "answer-MARKER")]), Reply::stream().event(&echo), Reply::json(400, echo), Reply::hang_up()];
    let (backend, collector) = (Backend::sequence(replies), Backend::always(Reply::status(200)));
    let config = format!("access_log = 'access.log'\n{}{TENANTS}", backends(&[(&backend.url, "api_key_env = 'OURS'")]));
    let setup = with_keys(&config).env("STREAMGAUGE_LOG", "trace").env("RUST_LOG", "trace");
    let mut gauge = setup.env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{}", collector.address)).start();
    let body = json!({"model": "m", "stream": true, "messages": [{"role": "user", "content": "prompt-MARKER"}]});
    let ask = |key| gauge.ask(Request::post("/v1/chat/completions?key=query-MARKER", body.clone()).bearer(key));
    (0..3).for_each(|_| drop(ask("acme-MARKER")));
    let own_errors = [ask("acme-MARKER"), ask("wrong-MARKER")];
    assert_eq!(own_errors.each_ref().map(|answer| answer.status), [502, 401]);

    let mut places = own_errors.map(|answer| answer.body).to_vec();
    places.extend([json!(gauge.records(5)).to_string().into(), gauge.get("/metrics").body]);
    gauge.stop();
    places.push(gauge.log().into());
    places.extend(collector.wait_for(1).into_iter().map(|export| export.body));
    let files = fs::read_dir(gauge.setup.path("")).unwrap().filter_map(|entry| fs::read(entry.unwrap().path()).ok());
    let files: Vec<_> = files.collect();
    assert!(files.iter().any(|file| file.starts_with(b"SQLite")));
    for place in places.iter().chain(&files).map(|bytes| String::from_utf8_lossy(bytes)) {
        assert!(!place.contains("MARKER"), "{place}");
    }
}

#[test]
fn listing_models_shows_a_clients_key_to_the_first_route_alone() {
    let [first, other] = [(); 2].map(|()| Backend::always(Reply::json(200, json!({"data": []}))));
    let routes = "[[routes]]\nmodel = 'gpt*'\nbackends = ['a']\n[[routes]]\nbackends = ['b']";
    let gauge = Gauge::with_config(&(backends(&[(&first.url, ""), (&other.url, "")]) + routes));
    gauge.ask(Request::get("/v1/models").bearer("own"));
    assert_eq!([first, other].map(|backend| keys_seen(&backend.requests()[0])), ["authorization: Bearer own", ""]);
}

#[test]
fn a_redirect_leads_through_the_proxy_and_shows_no_key() {
    let redirect = |got: &Received| format!("http://{}{}", got.header("host").unwrap(), got.path.replace("/?", "?"));
    let backend = Backend::start(move |got| Reply::status(307).header("location", redirect(got)));
    let gauge = Gauge::with_config(&backends(&[(&format!("http://{}/base?api-key=MARKER", backend.address), "")]));
    let answer = gauge.ask(Request::post("/v1/embeddings/?x=1", json!({})));
    assert_eq!((answer.status, answer.header("location")), (307, Some("/v1/embeddings?x=1")));
}

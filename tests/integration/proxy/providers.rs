//! The providers' own APIs: their paths, keys, fallbacks and errors. What their answers mean is in `tests/wire/cases`.

use serde_json::{Value, json};

use super::{backends, of_attempts};
use crate::{support::*, wire::case::Case};

const SIGNATURE: &str = "AWS4-HMAC-SHA256 Credential=DUMMY/20260101/us-east-1/bedrock/aws4_request, Signature=";

/// A streamed case of each family, the model that its path or body names, and the header for a backend's key.
const STREAMS: [(&str, &str, &str); 8] = [
    ("azure-deployment", "prod", "api-key"),
    ("gemini-own-sse", "m", "x-goog-api-key"),
    ("gemini-own-array", "m", "x-goog-api-key"),
    ("vertex-gemini-streamed-arguments", "m", "authorization"),
    ("vertex-claude", "claude-x@20260101", "authorization"),
    ("bedrock-invoke-claude", "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1", "authorization"),
    ("converse-reasoning-and-cache", "m", "authorization"),
    ("ollama-own-bad-line", "m", "authorization"),
];

/// The request of a case, and its answer with no delays.
fn exchange(name: &str) -> (Request, Reply) {
    let case = Case::named(name);
    let response = &case.response;
    let head = response.headers.iter().fold(Reply::status(200), |reply, (name, value)| reply.header(name, value));
    (Request::post(&case.request.path, case.request.body.clone()), head.write(response.body()))
}

fn with_keys(config: &str) -> Gauge {
    Setup::new().config(config).env("ACME", "acme-MARKER").env("OURS", "ours-MARKER").start()
}

fn paths(backend: &Backend) -> Vec<String> {
    backend.requests().into_iter().map(|got| got.path).collect()
}

#[test]
fn each_is_routed_by_its_model_priced_and_sent_with_the_backends_key() {
    for (name, model, key_header) in STREAMS {
        let (request, reply) = exchange(name);
        let wrong = Backend::always(Reply::error(500));
        let right = Backend::always(reply);
        let config = backends(&[(&wrong.url, ""), (&right.url, "api_key_env = 'OURS'")])
            + &format!("[[routes]]\nmodel = '{model}'\nbackends = ['b']\n[[routes]]\nbackends = ['a']\n")
            + &format!("[tenants.acme]\nkey_env = 'ACME'\n[prices.'{model}']\ninput = 1.0\noutput = 1.0\n");
        let gauge = with_keys(&config);
        let answer = gauge.ask(request.header(key_header, "acme-MARKER"));
        assert_eq!(answer.header("x-accel-buffering"), Some("no"), "{name}");

        let record = gauge.record(&answer);
        let found = json!([record["model"], record["tenant"], record["outcome"], record["streamed"]]);
        assert_eq!(found, json!([model, "acme", "ok", true]), "{name}");
        let tokens = number(&record["input_tokens"]) + number(&record["output_tokens"]);
        assert!((number(&record["cost_usd"]) * 1e6 - tokens).abs() < 1e-6, "{name}: {record}");
        assert_eq!(paths(&right), [Case::named(name).request.path]);
        let keys: Vec<_> = right.requests()[0]
            .headers
            .iter()
            .filter(|(_, value)| value.contains("MARKER"))
            .map(|(name, value)| format!("{name}: {value}"))
            .collect();
        let scheme = if key_header == "authorization" { "Bearer " } else { "" };
        assert_eq!(keys, [format!("{key_header}: {scheme}ours-MARKER")]);
    }
}

#[test]
fn a_late_first_token_fails_over_to_a_fallback_with_its_model_swapped_in() {
    for (name, ..) in STREAMS {
        let (request, reply) = exchange(name);
        let silent = Backend::always(Reply::status(200).hang());
        let fallback = Backend::always(reply.clone());
        let route = "[[routes]]\nbackends = ['a']\nfirst_token_timeout = '300ms'\n\
            fallbacks = [{ backend = 'b', model = 'arn:x/small' }]";
        let gauge = Gauge::with_config(&(backends(&[(&silent.url, ""), (&fallback.url, "")]) + route));
        let answer = gauge.ask(request);
        assert_eq!(answer.body, reply.body(), "{name}");
        let record = gauge.record(&answer);
        assert_eq!(of_attempts(&record, "outcome"), ["timeout", "ok"], "{name}");
        assert_eq!(of_attempts(&record, "model")[1], "arn:x/small");

        let (first, second) = (&silent.requests()[0], &fallback.requests()[0]);
        if name.starts_with("ollama") {
            assert_eq!((&second.path, &second.json()["model"]), (&first.path, &json!("arn:x/small")));
        } else {
            let (before, after) = second.path.split_once("arn:x%2Fsmall").unwrap();
            assert!(first.path.starts_with(before) && first.path.ends_with(after), "{}", second.path);
            assert_eq!(second.body, first.body, "{name}");
        }
    }
}

#[test]
fn a_deployment_goes_before_the_model_in_the_body_and_a_fallback_replaces_both() {
    let failing = Backend::always(Reply::error(500));
    let fallback = Backend::always(Reply::completion(9, 1));
    let route = "[[routes]]\nmodel = 'prod'\nbackends = ['a']\nfallbacks = [{ backend = 'b', model = 'spare' }]";
    let gauge = Gauge::with_config(&(backends(&[(&failing.url, ""), (&fallback.url, "")]) + route));
    let answer =
        gauge.ask(Request::post("/v1/deployments/prod/chat/completions?api-version=1", json!({"model": "gpt"})));
    assert_eq!(gauge.record(&answer)["model"], "prod");
    assert_eq!(paths(&fallback), ["/v1/deployments/spare/chat/completions?api-version=1"]);
    assert_eq!(fallback.requests()[0].json(), json!({"model": "spare"}));
}

#[test]
fn a_tenants_key_in_the_query_is_taken_and_never_goes_on() {
    let (_, reply) = exchange("gemini-own-sse");
    let backend = Backend::always(reply);
    let gauge = with_keys(&(backends(&[(&backend.url, "")]) + "[tenants.acme]\nkey_env = 'ACME'"));
    let ask = |query: &str| Request::post(&format!("/v1beta/models/m:streamGenerateContent?{query}"), json!({}));
    assert_eq!(gauge.ask(ask("key=wrong")).status, 401);
    assert_eq!(gauge.record(&gauge.ask(ask("key=acme%2DMARKER&alt=sse")))["tenant"], "acme");
    gauge.ask(ask("key=own").header("x-streamgauge-key", "acme-MARKER"));
    let queries: Vec<_> = paths(&backend).iter().map(|path| path.split_once('?').unwrap().1.to_owned()).collect();
    assert_eq!(queries, ["alt=sse", "key=own"]);
}

#[test]
fn the_proxys_own_errors_have_the_shape_of_each_api() {
    let backend = Backend::always(Reply::error(500));
    let gauge = Gauge::with_config(&backends(&[(&backend.url, "apis = ['openai']")]));
    let vertex = "/v1/projects/p/locations/l/publishers";
    for (path, pointer, expected) in [
        ("/openai/deployments/d/embeddings", "/error/code", "not_found"),
        ("/v1beta/models/m:generateContent", "/error/status", "NOT_FOUND"),
        ("/v1beta/cachedContents", "/error/status", "NOT_FOUND"),
        (&format!("{vertex}/google/models/m:countTokens"), "/error/status", "NOT_FOUND"),
        (&format!("{vertex}/anthropic/models/m:rawPredict"), "/error/type", "not_found_error"),
        ("/v1/messages/count_tokens", "/error/type", "not_found_error"),
        ("/model/m/invoke", "/message", "streamgauge: no backend has `bedrock` among its `apis`"),
        ("/api/chat", "/error", "streamgauge: no backend has `ollama` among its `apis`"),
        ("/api/pull", "/error", "streamgauge: no such route; only the inference paths of the ollama API are passed on"),
    ] {
        let answer = gauge.ask(Request::post(path, json!({"model": "m"})));
        assert_eq!((answer.status, answer.json().pointer(pointer)), (404, Some(&json!(expected))), "{path}");
        let exception = path.starts_with("/model/").then_some("ResourceNotFoundException");
        assert_eq!(answer.header("x-amzn-errortype"), exception);
    }
    assert!(backend.requests().is_empty());
}

#[test]
fn no_spelling_reaches_a_route_that_is_not_listed() {
    let backend = Backend::always(Reply::json(200, json!({})));
    let gauge = Gauge::in_front_of(&backend);
    for path in [
        "/api/delete",
        "/api/pull",
        "/api/chat/",
        "/api//chat",
        "/API/chat",
        "/api/chat/../delete",
        "/api/chat%2F..%2Fdelete",
        "/api/chat;/../delete",
        "/v1/../api/delete",
        "/openai/files",
        "/openai/v1/fine_tuning/jobs",
        "/openai/responses/..",
        "/openai/responses/%2e%2e%2ffiles",
        "/openai/deployments/x%3F/embeddings",
        "/v1beta/models/..%2F..%2Fapi%2Fdelete%23:countTokens",
        "/v1beta/models/m:delete",
        "/v1beta1/projects/%252e%252e/locations/l/publishers/google/models/m:countTokens",
        "/model/../invoke",
        "/model/..;/invoke",
        "/model/a%2Fb/invoke",
        "/model/arn:%2F..%2F..%2Fapi%2Fdelete%00/invoke",
        "/model/arn:%5C..%5C../invoke",
        "/model//invoke",
    ] {
        for method in ["POST", "GET", "DELETE", "OPTIONS"] {
            let status = gauge.ask(Request::new(method, path)).status;
            assert!(matches!(status, 400 | 404), "{method} {path} got {status}");
        }
    }
    assert_eq!(gauge.ask(Request::new("DELETE", "/api/chat")).status, 404);
    assert!(backend.requests().is_empty());
}

#[test]
fn free_calls_follow_their_model_and_are_not_recorded() {
    let named = |name: &'static str| Backend::always(Reply::json(200, json!(name)));
    let (first, second) = (named("first"), named("second"));
    let routes = "[[routes]]\nmodel = 'one'\nbackends = ['a']\n[[routes]]\nmodel = 'two'\nbackends = ['b']";
    let gauge = Gauge::with_config(&(backends(&[(&first.url, ""), (&second.url, "")]) + routes));
    let count_tokens = "/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict";
    for (request, expected) in [
        (Request::post(count_tokens, json!({"model": "two"})), "second"),
        (Request::post("/v1beta/models/two:countTokens", json!({})), "second"),
        (Request::get("/v1beta/models/two"), "second"),
        (Request::post("/model/two/count-tokens", json!({})), "second"),
        (Request::post("/api/show", json!({"name": "two"})), "second"),
        (Request::new("OPTIONS", "/model/two/converse"), "second"),
        (Request::get("/api/version"), "first"),
        (Request::get("/api/ps"), "first"),
    ] {
        let answer = gauge.ask(request);
        assert_eq!((answer.json(), answer.header("x-streamgauge-request-id")), (json!(expected), None));
    }
}

#[test]
fn lists_of_models_are_merged_in_each_familys_shape() {
    let listing = |name: &'static str| {
        Backend::start(move |got| {
            let page = match got.path.as_str() {
                "/api/tags" => json!({"models": [{"name": name, "model": name}]}),
                "/v1beta/models" => json!({"models": [{"name": format!("models/{name}")}], "nextPageToken": "2"}),
                "/v1beta/models?pageToken=2" => json!({"models": [{"name": format!("models/{name}-2")}]}),
                other => panic!("{other}"),
            };
            Reply::json(200, page)
        })
    };
    let (first, second) = (listing("one"), listing("two"));
    let routes = "[[routes]]\nmodel = 'alias'\nbackends = ['a']\n[[routes]]\nbackends = ['a', 'b']";
    let gauge = Gauge::with_config(&(backends(&[(&first.url, ""), (&second.url, "")]) + routes));
    let names = |path| -> Vec<Value> {
        let list = gauge.ask(Request::get(path)).json();
        list["models"].as_array().unwrap().iter().map(|model| model["name"].clone()).collect()
    };
    assert_eq!(names("/api/tags"), ["one", "two", "alias"]);
    assert_eq!(
        names("/v1beta/models?pageSize=1"),
        ["models/one", "models/one-2", "models/two", "models/two-2", "models/alias"]
    );
}

#[test]
fn a_signed_request_is_refused_with_the_reason_unless_a_backends_key_replaces_its_signature() {
    let (request, reply) = exchange("converse-reasoning-and-cache");
    let signed = |signature: &str| {
        let request = request.clone().header("authorization", format!("{SIGNATURE}{signature}"));
        request.header("x-amz-security-token", "dummy")
    };
    let backend = Backend::sequence([Reply::error(503), reply]);
    let keyless = Gauge::in_front_of(&backend);
    let answer = keyless.ask(signed("1"));
    assert!(answer.status == 400 && answer.text().contains("SigV4") && answer.text().contains("api_key_env"));
    assert_eq!(keyless.record(&answer)["outcome"], "refused");
    assert!(backend.requests().is_empty());

    // Each try has a new signature, and they still are one call.
    let keyed = with_keys(&backends(&[(&backend.url, "api_key_env = 'OURS'")]));
    let failed = keyed.record(&keyed.ask(signed("1").header("amz-sdk-request", "attempt=1")));
    let retried = keyed.ask(signed("2").header("amz-sdk-request", "ttl=20260101T000000Z; attempt=2; max=5"));
    let record = keyed.record_when(&retried, |record| record["client_retry"] == 1);
    assert_eq!((&record["call_id"], &record["outcome"]), (&failed["call_id"], &json!("ok")));
    let got = &backend.requests()[1];
    assert_eq!((got.header("authorization"), got.header("x-amz-security-token")), (Some("Bearer ours-MARKER"), None));
}

#[test]
fn invoke_is_recorded_under_the_api_that_it_carries() {
    for (name, api) in [("bedrock-invoke-claude", "messages"), ("bedrock-invoke-other-model", "other")] {
        let (request, reply) = exchange(name);
        let backend = Backend::always(reply);
        let gauge = Gauge::in_front_of(&backend);
        let record = gauge.record(&gauge.ask(request));
        assert_eq!([&record["api"], &record["task_type"]], [api, api]);
    }
}

#[test]
fn a_stream_whose_frames_can_no_longer_be_found_is_not_taken_for_stalled() {
    let (request, broken) = exchange("converse-bad-prelude");
    let reply = (1..=8).fold(broken, |reply, step| reply.at(step * 200).write("more"));
    let backend = Backend::always(reply.clone());
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + "[[routes]]\nstall_timeout = '1s'"));
    let answer = gauge.ask(request);
    assert!(answer.ended_cleanly && answer.body == reply.body());
    assert_eq!(gauge.record(&answer)["partial"], true);
}

#[test]
fn an_ejected_backend_is_probed_on_the_api_that_takes_its_key() {
    let gemini = Backend::start(|got| match (got.method.as_str(), got.header("x-goog-api-key")) {
        (_, None) => Reply::error(401),
        ("GET", _) if got.path == "/v1beta/models" => Reply::json(200, json!({"models": []})),
        _ => Reply::error(500),
    });
    let (request, reply) = exchange("gemini-own-sse");
    let spare = Backend::always(reply);
    let config = backends(&[(&gemini.url, "api_key_env = 'OURS'"), (&spare.url, "")])
        + "[[routes]]\nbackends = ['a']\nfallbacks = ['b']\n[health]\neject_after = 1\nprobe_interval = '100ms'";
    let gauge = with_keys(&config);
    assert_eq!(gauge.ask(request).status, 200);
    gauge.wait_for_log("answered a probe");
}

#[test]
fn each_is_priced_from_the_catalog_under_its_providers_spelling_of_the_model() {
    // At $1, $0.10 and $5 for a million, Haiku's 10 fresh, 90 cached and 3 output tokens cost $0.000034.
    const HAIKU: f64 = 34e-6;
    let vertex = "/v1/projects/p/locations/global/publishers/anthropic/models";
    let haiku_on_bedrock = "/model/global.anthropic.claude-haiku-4-5-20251001-v1%3A0";
    for (name, provider, path, expected) in [
        ("vertex-claude", "google", format!("{vertex}/claude-haiku-4-5@20251001:streamRawPredict"), HAIKU),
        ("bedrock-invoke-claude", "aws", format!("{haiku_on_bedrock}/invoke-with-response-stream"), HAIKU),
        ("converse-reasoning-and-cache", "aws", format!("{haiku_on_bedrock}/converse-stream"), HAIKU),
        // 65 fresh, 40 cached and 82 output tokens at $0.30, $0.03 and $2.50.
        ("gemini-own-array", "google", "/v1beta/models/gemini-2.5-flash:streamGenerateContent".into(), 225.7e-6),
        // 9 input tokens and 1 output token at $2.50 and $10.
        ("azure-deployment", "azure", "/openai/deployments/gpt-4o/chat/completions".into(), 32.5e-6),
    ] {
        let backend = Backend::always(exchange(name).1.header("x-amzn-bedrock-service-tier", "default"));
        let gauge = Gauge::with_config(&backends(&[(&backend.url, &format!("provider = '{provider}'"))]));
        let record = gauge.record(&gauge.ask(Request::post(&path, Case::named(name).request.body)));
        assert_eq!(json!([record["cost_source"], record["cost_is_partial"]]), json!(["catalog", false]), "{record}");
        assert!((number(&record["cost_usd"]) - expected).abs() < 1e-12, "{name}: {}", record["cost_usd"]);
    }
}

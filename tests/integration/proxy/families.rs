//! OpenAI's and Anthropic's APIs behind one proxy.

use serde_json::{Value, json};

use super::{backends, quick};
use crate::support::*;

const ROUTES: &str = "[[routes]]\nmodel = 'claude*'\nbackends = ['a']\n[[routes]]\nbackends = ['b']\n";

fn from_anthropic(request: Request) -> Request {
    request.header("anthropic-version", "2023-06-01")
}

#[test]
fn a_call_with_no_model_goes_to_a_backend_of_its_family() {
    for keys in [["provider = 'anthropic'", "provider = 'openai'"], ["apis = ['anthropic']", "apis = ['openai']"]] {
        let named = |name: &'static str| Backend::always(Reply::json(200, json!(name)));
        let (claude, gpt) = (named("claude"), named("gpt"));
        let gauge = Gauge::with_config(&(backends(&[(&claude.url, keys[0]), (&gpt.url, keys[1])]) + ROUTES));
        for (request, expected) in [
            (Request::get("/v1/files"), "gpt"),
            (from_anthropic(Request::get("/v1/files")), "claude"),
            (Request::post("/v1/batches", json!({"input_file_id": "file-1"})), "gpt"),
            (Request::get("/v1/messages/batches"), "claude"),
            (Request::get("/v1/responses/resp_1"), "gpt"),
        ] {
            assert_eq!(gauge.ask(request).json(), expected, "{keys:?}");
        }
    }
}

#[test]
fn a_family_that_no_backend_serves_is_a_404_that_says_so() {
    let backend = Backend::always(quick());
    let gauge = Gauge::with_config(&backends(&[(&backend.url, "apis = ['openai']")]));
    let answer = gauge.ask(Request::post("/v1/messages", json!({"model": "m"})));
    assert!(answer.status == 404 && answer.text().contains("`anthropic` among its `apis`"), "{}", answer.text());
    assert!(backend.requests().is_empty());
}

#[test]
fn the_merged_model_list_has_every_page_and_a_clients_key_goes_only_to_its_family() {
    let claude = Backend::start(|got| {
        let page = got.path.split_once("after_id=claude-").map_or(1, |(_, last)| last.parse::<u32>().unwrap() + 1);
        let id = format!("claude-{page}");
        Reply::json(200, json!({"data": [{"id": id}], "last_id": id, "has_more": page < 3}))
    });
    let gpt = Backend::always(Reply::json(200, json!({"data": [{"id": "gpt-1"}]})));
    let list = [(claude.url.as_str(), "provider = 'anthropic'"), (gpt.url.as_str(), "apis = ['openai']")];
    let gauge = Gauge::with_config(&(backends(&list) + ROUTES));
    let ids = |request| -> Vec<Value> {
        gauge.ask(request).json()["data"].as_array().unwrap().iter().map(|model| model["id"].clone()).collect()
    };
    assert_eq!(ids(from_anthropic(Request::get("/v1/models?after_id=claude-9"))), ["claude-1", "claude-2", "claude-3"]);
    assert_eq!(ids(Request::get("/v1/models").bearer("own")), ["claude-1", "claude-2", "claude-3", "gpt-1"]);
    assert!(claude.requests().iter().all(|got| got.header("authorization").is_none()));
    assert_eq!(gpt.requests()[0].header("authorization"), Some("Bearer own"));
}

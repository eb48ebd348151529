//! Requests that refer to a response that one backend has stored.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::{backends, of_attempts};
use crate::support::*;

/// A backend that knows only the responses that it has made, and the conversation `conv_NAME`.
fn deployment(name: &'static str) -> Backend {
    let known = Mutex::new(vec![format!("conv_{name}")]);
    Backend::start(move |got| {
        let (mut known, body) = (known.lock().unwrap(), got.json());
        let in_path = got.path.strip_prefix("/v1/responses/").and_then(|rest| rest.split('/').next());
        let in_body = [&body["previous_response_id"], &body["conversation"], &body["input"][0]["id"]];
        if let Some(id) = in_path.or(in_body.into_iter().find_map(Value::as_str)) {
            if !known.iter().any(|known| known == id) {
                return Reply::json(404, json!({"error": {"message": format!("Item with id '{id}' not found.")}}));
            }
            if in_path.is_some() {
                return Reply::json(200, json!({"id": id}));
            }
        }
        let id = format!("resp_{name}{}", known.len());
        known.push(id.clone());
        let text = json!({"type": "message", "content": [{"type": "output_text", "text": "Low tide"}]});
        let response = json!({"id": id, "object": "response", "status": "completed", "output": [text]});
        match body["stream"].as_bool() {
            Some(true) => Reply::stream().event(json!({"type": "response.completed", "response": response})),
            _ => Reply::json(200, response),
        }
    })
}

fn ask() -> Request {
    Request::post("/v1/responses", json!({"model": "m", "input": "When is low tide?"}))
}

fn id_in(answer: &Answer) -> String {
    let text = answer.text();
    text[text.find("resp_").unwrap()..].split('"').next().unwrap().to_owned()
}

fn uses_of(id: &str) -> [Request; 5] {
    let path = format!("/v1/responses/{id}");
    [
        ask().with("previous_response_id", id),
        Request::get(&path),
        Request::get(&format!("{path}/input_items")),
        Request::new("POST", &format!("{path}/cancel")),
        Request::new("DELETE", &path),
    ]
}

fn requests_to(fleet: &[Backend]) -> usize {
    fleet.iter().map(|backend| backend.requests().len()).sum()
}

fn config(fleet: &[Backend]) -> String {
    backends(&fleet.iter().map(|backend| (backend.url.as_str(), "")).collect::<Vec<_>>())
}

#[test]
fn every_use_of_a_stored_response_goes_straight_to_its_holder_also_after_a_restart() {
    let fleet = ["a", "b", "c"].map(deployment);
    let mut gauge = Gauge::with_config(&config(&fleet));
    let use_all = |gauge: &Gauge, id: &str| uses_of(id).map(|request| gauge.ask(request).status);
    let mut ids = Vec::new();
    for turn in 0..6 {
        ids.push(id_in(&gauge.ask(ask().with("stream", turn % 2 == 0))));
        assert_eq!(use_all(&gauge, &ids[turn]), [200; 5]);
    }
    gauge.stop();
    let gauge = gauge.restart();
    for id in &ids {
        assert_eq!(use_all(&gauge, id), [200; 5]);
    }
    assert_eq!(requests_to(&fleet), 6 * 11, "some instance was asked in vain");
}

#[test]
fn a_replica_with_another_ledger_finds_the_holder_by_asking() {
    let fleet = ["a", "b", "c", "d"].map(deployment);
    let config = config(&fleet) + "[[routes]]\nmax_attempts = 1\n[retry]\nbudget = 0\nmin_per_second = 0";
    let (first, second) = (Gauge::with_config(&config), Gauge::with_config(&config));
    for _ in 0..4 {
        let id = id_in(&first.ask(ask()));
        assert_eq!(uses_of(&id).map(|request| second.ask(request).status), [200; 5]);
        assert_eq!(second.ask(ask().with("input", json!([{"type": "item_reference", "id": id}]))).status, 200);
    }
    let before = requests_to(&fleet);
    assert_eq!(uses_of("resp_lost").map(|request| second.ask(request).status), [404; 5]);
    assert_eq!(requests_to(&fleet) - before, 5 * 4);
}

#[test]
fn a_conversation_is_looked_for_once() {
    let fleet = ["a", "b", "c"].map(deployment);
    let gauge = Gauge::with_config(&config(&fleet));
    let asked = || of_attempts(&gauge.record(&gauge.ask(ask().with("conversation", "conv_c"))), "backend").concat();
    assert_eq!([asked(), asked(), asked()], ["abc", "c", "c"]);
}

#[test]
fn a_response_that_a_fallback_made_is_continued_there_without_the_clients_key() {
    let (flaky, spare) = (Backend::sequence([Reply::error(503), Reply::error(404)]), deployment("b"));
    let route = "[[routes]]\nbackends = ['a']\nfallbacks = [{ backend = 'b', model = 'small' }]";
    let gauge = Gauge::with_config(&(backends(&[(&flaky.url, ""), (&spare.url, "")]) + route));
    let id = id_in(&gauge.ask(ask().bearer("own")));
    assert_eq!(uses_of(&id).map(|request| gauge.ask(request.bearer("own")).status), [200; 5]);
    assert_eq!((flaky.requests().len(), &spare.received()[1].json()["model"]), (1, &json!("small")));
    assert!(spare.requests().iter().all(|got| got.header("authorization").is_none()));
}

#[test]
fn a_holder_that_may_be_down_gives_an_error_worth_retrying_rather_than_not_found() {
    let fleet = [Backend::always(Reply::error(503)), deployment("b")];
    let gauge = Gauge::with_config(&(config(&fleet) + "[retry]\nbackoff = '1ms'\n[health]\neject_after = 99"));
    assert_eq!(uses_of("resp_a1").map(|request| gauge.ask(request).status), [503; 5]);
}

const BY_MODEL: &str = "[[routes]]\nmodel = 'other'\nbackends = ['a']\n[[routes]]\nmodel = 'm'\nbackends = ['b']\n";

#[test]
fn a_follow_up_with_another_model_tries_its_own_route_and_then_the_holder() {
    let fleet = ["a", "b"].map(deployment);
    let gauge = Gauge::with_config(&(config(&fleet) + BY_MODEL));
    let id = id_in(&gauge.ask(ask()));
    let record = gauge.record(&gauge.ask(ask().with("model", "other").with("previous_response_id", id)));
    assert_eq!((of_attempts(&record, "backend"), &record["status"]), (vec!["a", "b"], &json!(200)));
}

#[test]
fn another_replica_cancels_a_running_response_with_the_clients_key_going_nowhere_else() {
    let created = json!({"type": "response.created", "response": {"id": "resp_1", "status": "in_progress"}});
    let running = Backend::sequence([Reply::stream().event(created).hang(), Reply::json(200, json!({}))]);
    let fleet = [deployment("a"), running];
    let first = Gauge::with_config(&(config(&fleet) + BY_MODEL));
    let second = first.setup.clone().start();
    let mut stream = first.open(ask().with("stream", true).bearer("own"));
    stream.read_until("resp_1");
    sleep_ms(500);
    assert_eq!(second.ask(Request::new("POST", "/v1/responses/resp_1/cancel").bearer("own")).status, 200);
    assert_eq!((fleet[0].requests().len(), fleet[1].received()[1].header("authorization")), (0, Some("Bearer own")));
}

#[test]
fn a_fallback_that_ignores_a_conversation_does_not_become_its_holder() {
    let served = Reply::json(200, json!({"id": "resp_1", "status": "completed"}));
    let fleet = [Backend::sequence([Reply::error(503), served.clone()]), Backend::always(served)];
    let gauge = Gauge::with_config(&(config(&fleet) + "[[routes]]\nbackends = ['a']\nfallbacks = ['b']"));
    let asked = || of_attempts(&gauge.record(&gauge.ask(ask().with("conversation", "conv_1"))), "backend").concat();
    assert_eq!([asked(), asked()], ["ab", "a"]);
}

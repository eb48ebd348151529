//! Budgets, through sockets.

use std::thread;

use serde_json::{Value, json};

use super::backends;
use crate::support::*;

/// An `answer` costs a dollar, and so does the reservation for a request with `max_tokens = 10`.
fn config(backend: &Backend, budget: &str) -> String {
    format!("{}[prices.m]\ninput = 0\noutput = 100000\n[[budgets]]\n{budget}", backends(&[(&backend.url, "")]))
}

fn answer() -> Reply {
    Reply::stream().token("Low").finish("stop", 5, 10)
}

fn of_task(task: &str) -> Request {
    Request::chat("m").with("max_tokens", 10).header("x-task-id", task)
}

fn first_budget(gauge: &Gauge, holds: impl Fn(&Value) -> bool) -> Value {
    gauge.get_when("/api/v1/budgets", |page| holds(&page["budgets"][0]))["budgets"][0].clone()
}

#[test]
fn a_runaway_is_stopped_at_its_limit_and_shows_everywhere() {
    let backend = Backend::always(Reply::stream().at(100).token("Low").finish("stop", 5, 10));
    let gauge = Gauge::with_config(&config(&backend, "per = 'task'\nusd = 10"));
    let address = gauge.proxy;
    let clients: Vec<_> = (0..50).map(|_| thread::spawn(move || of_task("<runaway>").send(address))).collect();
    let answers: Vec<_> = clients.into_iter().map(|client| client.join().unwrap()).collect();
    let refusals: Vec<_> = answers.iter().filter(|answer| answer.status == 429).collect();
    assert_eq!((backend.requests().len(), refusals.len()), (10, 40));

    let refusal = refusals[0];
    let error = &refusal.json()["error"];
    assert_eq!((&error["type"], refusal.header("x-should-retry")), (&json!("insufficient_quota"), Some("false")));
    assert!(refusal.text().contains("the budget `task` is spent: $10 of $10 for task=<runaway>"), "{error}");
    assert_eq!(gauge.record(refusal)["outcome"], "over_budget");

    assert_eq!(gauge.ask(of_task("bystander").with("max_tokens", 1_000_000)).status, 200);
    gauge.ask(Request::verdict("bystander", "success"));
    let budget = first_budget(&gauge, |budget| budget["successful_tasks"] == 1);
    let fields = ["key", "limit_usd", "spent_usd", "state", "successful_task_p99_usd"].map(|name| budget[name].clone());
    assert_eq!(fields, ["task=<runaway>", "10", "10", "spent", "1"]);
    let page = gauge.get("/cost").text();
    assert!(page.contains("task=&lt;runaway&gt;") && page.contains("spent, refusing") && page.contains("p99"));

    let metrics = gauge.metrics();
    let series = ["spent_usd", "limit_usd", "refusals_total", "exhaustions_total"];
    let values = series.map(|name| metrics.sum(&format!("streamgauge_budget_{name}"), &[("budget", "task")]));
    assert_eq!(values, [10.0, 10.0, 40.0, 1.0].map(Some));
    gauge.wait_for_log("so its requests are refused");
    assert_eq!(["80% of a budget", "a budget is spent, so"].map(|line| gauge.log().matches(line).count()), [1, 1]);
    assert_eq!(gauge.restart().ask(of_task("<runaway>")).status, 429);
}

#[test]
fn a_stream_outlasts_its_budget_and_a_client_may_leave_while_it_waits() {
    let gate = Gate::default();
    let backend = Backend::sequence([Reply::stream().token("Low").after(&gate).finish("stop", 5, 10), answer()]);
    let gauge = Gauge::with_config(&config(&backend, "per = 'task'\nusd = 1"));
    let mut stream = gauge.open(of_task("t"));
    stream.read_until("Low");
    let [leaving, waiting] = [(); 2].map(|()| gauge.open(of_task("t")));
    gauge.metric_reaches("streamgauge_requests_in_flight", &[], 3.0);
    leaving.leave();
    assert_eq!(gauge.records(1)[0]["outcome"], "cancelled");

    gauge.reload(&config(&backend, "per = 'task'\nusd = 0"));
    assert_eq!(waiting.finish().status, 429);
    gate.open();
    assert_eq!((gauge.record(&stream.finish())["outcome"].as_str(), backend.requests().len()), (Some("ok"), 1));
}

#[test]
fn failed_and_cancelled_attempts_count_and_a_repricing_is_followed() {
    let backend =
        Backend::sequence([Reply::stream().token("Low").reset(), Reply::stream().token("Low").hang(), answer()]);
    let text = config(&backend, "per = 'all'\nperiod = 'month'\nusd = 0.15");
    let gauge = Gauge::with_config(&text);
    gauge.record(&gauge.ask(of_task("cut")));
    let mut cancelled = gauge.open(of_task("cancelled"));
    cancelled.read_until("Low");
    gauge.record(&cancelled.leave());
    assert_eq!(gauge.ask(of_task("late")).status, 429);
    let reported = |gauge: &Gauge| gauge.get("/api/v1/scorecard").json()["total"]["cost_usd"].clone();
    assert_eq!([first_budget(&gauge, |_| true)["spent_usd"].clone(), reported(&gauge)], ["0.2", "0.2"]);

    let gauge = gauge.restart();
    assert_eq!(gauge.ask(of_task("late")).status, 429);
    gauge.reload(&text.replace("100000", "10000"));
    gauge.run(&["reprice", "--since", "1h"]).ok();
    first_budget(&gauge, |budget| budget["spent_usd"] == "0.02");
    assert_eq!(gauge.ask(of_task("late")).status, 200);
}

#[test]
fn unpriced_traffic_is_shown_as_such_until_it_is_repriced() {
    let backend = Backend::always(answer());
    let text = config(&backend, "per = 'task'\nusd = 9\n[[budgets]]\nper = 'all'\nperiod = 'month'\nusd = 9");
    let shows = |gauge: &Gauge, spent: &str, unpriced: u64| {
        let is_right = |budget: &Value| budget["spent_usd"] == spent && budget["unpriced_requests"] == unpriced;
        gauge.get_when("/api/v1/budgets", |page| page["budgets"].as_array().unwrap().iter().all(is_right));
    };
    let gauge = Gauge::with_config(&text.replace("prices.m", "prices.other"));
    gauge.ask(of_task("t"));
    shows(&gauge, "0", 1);
    gauge.reload(&text);
    gauge.run(&["reprice", "--since", "1h"]).ok();
    shows(&gauge, "1", 0);
}

#[test]
fn each_api_gets_its_own_error_and_free_calls_pass() {
    let backend = Backend::always(Reply::json(200, json!({"input_tokens": 1})));
    let gauge = Gauge::with_config(&config(&backend, "per = 'all'\nperiod = 'hour'\nusd = 0"));
    let post = |path| gauge.ask(Request::post(path, json!({"model": "m", "messages": []})));
    for (path, field, expected) in [
        ("/v1/responses", "/error/code", "insufficient_quota"),
        ("/v1/images/generations", "/error/type", "insufficient_quota"),
        ("/v1/messages", "/error/type", "rate_limit_error"),
        ("/v1beta/models/m:generateContent", "/error/status", "RESOURCE_EXHAUSTED"),
        ("/api/chat", "/code", "insufficient_quota"),
    ] {
        let refusal = post(path);
        assert_eq!((refusal.status, refusal.json().pointer(field)), (429, Some(&json!(expected))), "{path}");
    }
    assert_eq!(post("/model/m/converse").header("x-amzn-errortype"), Some("ServiceQuotaExceededException"));
    assert_eq!(post("/v1/messages/count_tokens").status, 200);
}

/// Calls a tool in every answer, under the id that `call_id` gives for the number of messages so far.
fn tool_caller(call_id: fn(usize) -> String) -> Backend {
    Backend::start(move |request| {
        let id = call_id(request.json()["messages"].as_array().map_or(0, Vec::len));
        let call = json!({"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}});
        let message = json!({"role": "assistant", "content": null, "tool_calls": [call]});
        let choice = json!({"index": 0, "message": message, "finish_reason": "tool_calls"});
        Reply::json(
            200,
            json!({"model": "m", "choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 10}}),
        )
    })
}

/// Hands back results until it is refused, and returns the number of answers that it got.
fn run_agent(gauge: &Gauge, messages: &mut Vec<Value>) -> usize {
    for answers in 0..100 {
        let answer = gauge.ask(Request::post("/v1/chat/completions", json!({"model": "m", "messages": messages})));
        if answer.status != 200 {
            assert_eq!(gauge.record(&answer)["outcome"], "over_budget");
            return answers;
        }
        let message = answer.json()["choices"][0]["message"].clone();
        let result = json!({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Nothing."});
        messages.extend([message, result]);
    }
    panic!("the agent was not stopped");
}

#[test]
fn a_conversation_with_no_task_id_is_stopped_until_the_user_speaks_again() {
    let random = |_| format!("call_{}", uuid::Uuid::now_v7().simple());
    for call_id in [random, |_| "call_0".into()] {
        let backend = tool_caller(call_id);
        let gauge = Gauge::with_config(&config(&backend, "per = 'task'\nusd = 10"));
        let mut messages = vec![json!({"role": "user", "content": "When is low tide?"})];
        let answers = run_agent(&gauge, &mut messages);
        assert!((10..=13).contains(&answers), "{answers}");
        let budget = first_budget(&gauge, |budget| number(&budget["spent_usd"]) == answers as f64);
        let task = budget["key"].as_str().unwrap().strip_prefix("task=").unwrap();
        gauge.task_when(task, |task| task["cost_usd"] == budget["spent_usd"] && task["task_source"] == "conversation");
        assert_eq!(run_agent(&gauge, &mut messages), 0);

        messages.push(json!({"role": "user", "content": "Try the almanac."}));
        assert!((10..=13).contains(&run_agent(&gauge, &mut messages)));
    }
}

#[test]
fn a_conversation_of_stored_responses_is_stopped_although_no_replica_sees_two_steps_in_a_row() {
    let backend = Backend::start(|_| {
        let id = uuid::Uuid::now_v7().simple();
        let call = json!({"type": "function_call", "call_id": format!("call_{id}"), "name": "look", "arguments": "{}"});
        let usage = json!({"input_tokens": 5, "output_tokens": 10});
        let response =
            json!({"id": format!("resp_{id}"), "model": "m", "status": "completed", "output": [call], "usage": usage});
        Reply::json(200, response).head_at(200)
    });
    let config = config(&backend, "per = 'task'\nusd = 5");
    let folder = Setup::new();
    let ledger = folder.path("shared.db");
    let replicas =
        [(); 2].map(|()| Setup::new().config(&config).flags(&["--ledger", ledger.to_str().unwrap()]).start());
    let run_until_refused = || {
        let mut body = json!({"model": "m", "input": "When is low tide?"});
        (0..60).find(|step| {
            let answer = replicas[step % 2].ask(Request::post("/v1/responses", body.clone()));
            let response = answer.json();
            let result =
                json!({"type": "function_call_output", "call_id": response["output"][0]["call_id"], "output": "No."});
            body = json!({"model": "m", "previous_response_id": response["id"], "input": [result]});
            answer.status == 429
        })
    };
    for run in 0..2 {
        let answers = run_until_refused().expect("the agent was not stopped");
        assert!((5..25).contains(&answers), "run {run}: {answers}");
    }
    // Once the first run was stopped, the steps of the second no longer waited to be linked.
    let waited = replicas[0].records(10).iter().filter(|record| record["dispatch_ms"].as_f64() > Some(150.0)).count();
    assert!(waited < 4, "{waited}");
}

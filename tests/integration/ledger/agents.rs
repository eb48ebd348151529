//! Runs of agents, from their requests to the report, the dashboard and the metrics.

use serde_json::{Value, json};

use super::{export, total};
use crate::support::{Answer, Backend, Gauge, Received, Reply, Request, Setup, number, sleep_ms};

const PRICES: &str = "[prices.m]\ninput = 3.0\ncached_input = 0.3\noutput = 0.0\n";

fn start(backend: &Backend, more: &str) -> Gauge {
    Setup::new().config(&format!("{more}{PRICES}[backends.b]\nurl = '{}'\n", backend.url)).start()
}

/// Calls a tool, always as `call_0`, until it has two results. Only a prompt from 09:00 is cached.
fn engine(received: &Received) -> Reply {
    let messages = received.json()["messages"].take();
    let results = messages.as_array().unwrap().iter().filter(|message| message["role"] == "tool").count();
    let cached = if results > 0 && messages[0]["content"] == "It is 09:00." { 10_000 } else { 0 };
    let message = if results < 2 { tool_call() } else { json!({"role": "assistant", "content": "Noon"}) };
    let usage = json!({
        "prompt_tokens": 10_000 + 100 * results, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": cached},
    });
    Reply::json(200, json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}))
}

fn tool_call() -> Value {
    json!({"role": "assistant", "tool_calls": [{"id": "call_0", "function": {"name": "tide", "arguments": "{}"}}]})
}

fn step(question: &str, results: usize, clock: &str) -> Request {
    let mut messages = vec![
        json!({"role": "system", "content": format!("It is {clock}.")}),
        json!({"role": "user", "content": question}),
    ];
    for _ in 0..results {
        messages.extend([tool_call(), json!({"role": "tool", "tool_call_id": "call_0", "content": "Found"})]);
    }
    Request::post("/v1/chat/completions", json!({"model": "m", "messages": messages}))
}

fn run(gauge: &Gauge) -> [Answer; 3] {
    [(0, "09:00"), (1, "09:00"), (2, "09:01")].map(|(results, clock)| {
        sleep_ms(50);
        gauge.ask(step("When?", results, clock))
    })
}

#[test]
fn a_run_with_a_clock_in_its_system_prompt_is_explained_everywhere() {
    let backend = Backend::start(engine);
    let gauge = start(&backend, "");
    let answers = run(&gauge);
    let task = gauge.task_when(answers[2].task_id(), |task| task["calls"] == 3 && task["settled"] == true);
    let fields = ["id", "task_source", "verdict", "first_input_tokens", "max_input_tokens", "repeated_calls"];
    let expected = json!([answers[0].task_id(), "conversation", "success", 10_000, 10_200, 0]);
    assert_eq!(json!(fields.map(|field| &task[field])), expected);
    let parts = ["model_ms", "retry_wait_ms", "between_calls_ms"].map(|field| number(&task[field]));
    assert!((parts.iter().sum::<f64>() - number(&task["duration_ms"])).abs() < 1e-6 && parts[2] > 50.0, "{task}");

    let missed = gauge.record(&answers[2]);
    assert_eq!(gauge.record(&answers[1])["cache_miss_cause"], Value::Null);
    assert_eq!(json!([missed["cache_miss_cause"], missed["cache_missed_tokens"]]), json!(["system_changed", 10_100]));
    let cache = &total(&gauge.setup)["cache"];
    for cost in
        [&missed["cache_miss_cost_usd"], &task["cache_miss_cost_usd"], &cache["by_cause"]["system_changed"]["cost_usd"]]
    {
        assert_eq!(number(cost), 0.02727);
    }
    assert_eq!(number(&cache["hit_rate"]), 10_000.0 / 30_300.0);
    let cause = [("cause", "system_changed")];
    assert_eq!(gauge.metric_reaches("streamgauge_cache_misses_total", &cause, 1.0), 1.0);
    assert_eq!(gauge.metrics().sum("streamgauge_cache_missed_tokens_total", &cause), Some(10_100.0));
    assert_eq!(gauge.metrics().sum("streamgauge_cache_miss_cost_usd_total", &cause), Some(0.02727));

    let by_cause = gauge.run(&["report", "--by", "cache_miss_cause", "--format", "json"]).json();
    let groups = by_cause["groups"].as_array().unwrap().iter();
    let found = Value::from_iter(groups.map(|group| json!([group["key"]["cache_miss_cause"], group["requests"]])));
    assert_eq!(found, json!([["system_changed", 1], ["(none)", 2]]));
    for (text, phrase) in [
        (gauge.run(&["report", "--profile", "agent"]).ok(), "between calls"),
        (gauge.run(&["report"]).ok(), "such as a clock"),
        (gauge.get("/cost").text(), "such as a clock"),
        (gauge.get(&format!("/requests/{}", answers[2].request_id())).text(), "The system prompt changed."),
        (gauge.get(&format!("/task?id={}", answers[1].task_id())).text(), "Tools, or the user"),
    ] {
        assert!(text.contains(phrase), "no {phrase:?} in {text}");
    }
}

#[test]
fn runs_stay_apart_by_their_questions_and_their_keys() {
    let backend = Backend::start(engine);
    let mut gauge = start(&backend, "");
    let runs = [("When?", "one"), ("Where?", "one"), ("When?", "two")];
    let steps =
        [0, 1, 2].map(|results| runs.map(|(question, key)| gauge.ask(step(question, results, "09:00").bearer(key))));
    gauge.stop();
    let requests = export(&gauge.setup, "requests");
    for answers in &steps {
        for (answer, first) in answers.iter().zip(&steps[0]) {
            let record = requests.iter().find(|record| record["id"] == answer.request_id()).unwrap();
            assert_eq!(record["task_id"], first.task_id());
        }
    }
}

#[test]
fn linking_can_be_turned_off() {
    let backend = Backend::start(engine);
    let gauge = start(&backend, "tasks.link_conversations = false\n");
    for answer in run(&gauge) {
        let task = gauge.settled_task(answer.task_id());
        assert_eq!(json!([task["task_source"], task["calls"]]), json!(["own", 1]));
    }
}

#[test]
fn a_task_that_loops_is_listed() {
    let backend = Backend::start(engine);
    let gauge = start(&backend, "");
    for _ in 0..3 {
        gauge.ask(step("When?", 1, "09:00").header("x-task-id", "stuck"));
    }
    gauge.task_when("stuck", |task| task["repeated_calls"] == 2);
    let report = gauge.run(&["report", "--profile", "agent", "--format", "json"]).json();
    assert_eq!(
        json!([report["looping_tasks"][0]["id"], report["looping_tasks"][0]["repeated_calls"]]),
        json!(["stuck", 2])
    );
    assert!(gauge.run(&["report", "--profile", "agent"]).ok().contains("Tasks that loop"));
    assert!(gauge.get("/tasks?list=looping").text().contains("stuck"));
}

#[test]
fn no_text_of_a_run_is_kept_and_odd_messages_fail_nothing() {
    let call =
        json!({"id": "id-MARKER", "function": {"name": "name-MARKER", "arguments": "{\"a\": \"argument-MARKER\"}"}});
    let calling = json!({"role": "assistant", "tool_calls": [call, call]});
    let usage = json!({"prompt_tokens": 5000, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 0}});
    let answer = json!({"choices": [{"message": calling, "finish_reason": "tool_calls"}], "usage": usage});
    let backend = Backend::always(Reply::json(200, answer));
    let mut gauge = start(&backend, "access_log = 'access.log'\n");
    let ask = |messages: Value| {
        let body = json!({"model": "m", "tools": [{"function": {"name": "tool-MARKER"}}], "messages": messages});
        gauge.ask(Request::post("/v1/chat/completions", body).bearer("key-MARKER"))
    };
    let question = json!({"role": "user", "content": "prompt-MARKER"});
    let result = json!({"role": "tool", "tool_call_id": "id-MARKER", "content": "result-MARKER"});
    ask(json!([{"role": "system", "content": "system-MARKER"}, question]));
    let next = ask(json!([question, calling, result, result]));
    gauge.record_when(&next, |record| record["cache_miss_cause"] == "system_changed");
    for odd in [json!(7), json!({}), json!([[null], 1, {"role": []}]), json!(vec![result; 20_000])] {
        assert_eq!(gauge.record(&ask(odd))["outcome"], "ok");
    }

    let mut places = vec![gauge.get(&format!("/requests/{}", next.request_id())).body, gauge.get("/metrics").body];
    gauge.stop();
    places.push(gauge.log().into());
    let files = std::fs::read_dir(gauge.setup.path("")).unwrap();
    places.extend(files.filter_map(|entry| std::fs::read(entry.unwrap().path()).ok()));
    assert!(places.iter().any(|file| file.starts_with(b"SQLite")));
    for place in places.iter().map(|bytes| String::from_utf8_lossy(bytes)) {
        assert!(!place.contains("MARKER"), "{place}");
    }
}

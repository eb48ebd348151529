use std::{fs, thread};

use super::{json_lines, report_when_settled};
use crate::support::{Backend, Gauge, Reply, Request, Setup, number};

/// Eight requests for each of a model that starts at once and one that starts late, and a warm-up.
fn two_models() -> Gauge {
    let backend = Backend::start(|received| {
        Reply::chat(&if received.json()["model"] == "early" {
            [(0, "low"), (1500, "tide")]
        } else {
            [(1490, "low"), (1500, "tide")]
        })
    });
    let config = format!("[backends.b]\nurl = '{}'\napi_key_env = 'KEY'", backend.url);
    let gauge = Setup::new().config(&config).env("KEY", "planted-key").start();
    let prompt = serde_json::json!([{"role": "user", "content": "planted-prompt"}]);
    let requests =
        ["early", "late"].repeat(8).into_iter().map(|model| Request::chat(model).with("messages", prompt.clone()));
    thread::scope(|scope| {
        for request in requests.chain([Request::chat("early").header("x-task-labels", "warmup=true")]) {
            scope.spawn(|| gauge.ask(request));
        }
    });
    report_when_settled(&gauge, 17, &[]);
    gauge
}

#[test]
fn the_evidence_gives_the_result_again_and_holds_no_secret() {
    let gauge = two_models();
    let flags = ["compare", "--by", "model", "early", "late", "--evidence", "proof", "--notes", "one GPU"];
    let table = gauge.run(&flags).ok();
    assert!(
        table.contains("A (early) is better on TTFT p50") && table.contains("Throughput is about equal"),
        "{table}"
    );

    let read = |name: &str| fs::read_to_string(gauge.setup.path("proof").join(name)).unwrap();
    let (command, comparison) = (read("command.txt"), read("comparison.json"));
    let again: Vec<_> = command.split_whitespace().skip(1).chain(["--format", "json"]).collect();
    assert_eq!(gauge.run(&again).ok(), comparison);
    assert_eq!((read("notes.md").trim(), json_lines(&read("tasks.jsonl")).len()), ("one GPU", 17));

    let (comparison, requests) =
        (serde_json::from_str::<serde_json::Value>(&comparison).unwrap(), json_lines(&read("requests.jsonl")));
    let measured: Vec<_> = requests.iter().filter(|request| request["warmup"] == false).collect();
    assert!(
        measured
            .iter()
            .all(|request| request["prompt_hash"].is_string() && request["prompt_hash"] == measured[0]["prompt_hash"])
    );
    let mut waits: Vec<_> = measured
        .iter()
        .filter(|request| request["side"] == "a")
        .map(|request| number(&request["first_token_ms"]))
        .collect();
    waits.sort_by(f64::total_cmp);
    assert_eq!((waits.len(), waits[3]), (8, number(&comparison["a"]["ttft_ms"]["p50"])));
    assert_eq!(comparison["a"]["warmup_requests"], 1);
    for file in fs::read_dir(gauge.setup.path("proof")).unwrap() {
        assert!(!fs::read_to_string(file.unwrap().path()).unwrap().contains("planted"));
    }
    assert!(gauge.run(&flags).error().contains("not an empty folder"));
}

#[test]
fn a_side_with_nothing_in_it_is_an_error_that_lists_what_there_is() {
    let backend = Backend::always(Reply::chat(&[(0, "tide")]));
    let gauge = Gauge::in_front_of(&backend);
    let error = |values: &[&str]| gauge.run(&[&["compare", "--by", "model"], values].concat()).error();
    assert!(error(&["m", "n"]).contains("the window is empty"));
    gauge.ask(Request::chat("m"));
    report_when_settled(&gauge, 1, &[]);
    assert!(error(&["m", "n"]).contains(r#"has model="n"; it has "m""#));
    assert!(error(&["m", "m"]).contains("two different values"));
    assert!(error(&["m", "n", "--where", "model=m"]).contains("--where cannot name it"));
}

#[test]
fn evidence_claims_no_settings_without_a_configuration_and_marks_tasks_with_a_warm_up() {
    let backend = Backend::always(Reply::chat(&[(0, "tide")]));
    let mut gauge = Setup::new().backend(&backend).file("given.toml", "[tasks]\nidle_timeout = '7s'").start();
    gauge.ask(Request::chat("m").header("x-task-id", "m").header("x-task-labels", "warmup=true"));
    for model in ["m", "n"] {
        gauge.ask(Request::chat(model).header("x-task-id", model));
        gauge.ask(Request::verdict(model, "success"));
    }
    report_when_settled(&gauge, 2, &[]);
    gauge.stop();
    let read = |path: &str| fs::read_to_string(gauge.setup.path(path)).unwrap();
    let save = |folder: &str, flags: &[&str]| {
        let output = gauge.run(&[&["compare", "--by", "model", "m", "n", "--evidence", folder], flags].concat());
        (output.stderr, serde_json::from_str::<serde_json::Value>(&read(&format!("{folder}/settings.json"))).unwrap())
    };
    let (warning, settings) = save("bare", &[]);
    assert!(warning.contains("--config"), "{warning}");
    assert!(["backends", "routes", "slo", "tasks"].iter().all(|key| settings[key].is_null()), "{settings}");
    let (warning, settings) = save("full", &["--config", "given.toml"]);
    assert_eq!((warning.as_str(), settings["tasks"]["idle_timeout_ms"].as_u64()), ("", Some(7000)));

    let tasks = json_lines(&read("bare/tasks.jsonl"));
    assert_eq!(Vec::from_iter(tasks.iter().map(|task| task["warmup"].as_bool())), [Some(true), Some(false)]);
}

#[test]
fn a_regression_on_shared_prompts_fails_the_gate_and_names_its_tasks() {
    let backend = Backend::always(Reply::chat(&[(0, "tide")]));
    let passes = |run: &str, prompt: u32| run == "old" || prompt >= 10;
    let tasks: Vec<_> = (0..12).flat_map(|prompt| [("old", prompt), ("new", prompt)]).collect();
    let rows: String = tasks.iter().map(|&(run, prompt)| format!("{run}-{prompt},{}\n", passes(run, prompt))).collect();
    let mut gauge = Setup::new().backend(&backend).file("run.csv", rows).start();
    for (run, prompt) in tasks {
        let messages = serde_json::json!([{"role": "user", "content": format!("Prompt {prompt}")}]);
        gauge.ask(Request::chat(run).with("messages", messages).header("x-task-id", format!("{run}-{prompt}")));
    }
    gauge.stop();
    let gate = ["compare", "--by", "model", "old", "new", "--fail-on-regression"];
    gauge.run(&["verdict", "--from", "run.csv"]).ok();

    let failed = gauge.run(&gate);
    assert_eq!(failed.code, Some(3), "{}", failed.stderr);
    assert!(failed.stderr.contains("pass_rate: A has 100% and B has 16.7%"), "{}", failed.stderr);
    assert!(failed.stdout.contains("Only A passed 10") && failed.stdout.contains("new-9"), "{}", failed.stdout);
    let result = gauge.run(&["compare", "--by", "model", "old", "new", "--format", "json"]).json();
    assert_eq!(result["paired"], serde_json::json!({"prompts": 12, "a_only": 10, "b_only": 0}));
    assert_eq!([&result["flipped"][0]["a"]["task_id"], &result["flipped"][0]["b"]["task_id"]], ["old-0", "new-0"]);
}

#[test]
fn a_gate_with_too_little_to_compare_passes_with_a_warning() {
    let backend = Backend::always(Reply::chat(&[(0, "tide")]));
    let mut gauge = Gauge::in_front_of(&backend);
    for model in ["m", "n"] {
        gauge.ask(Request::chat(model));
    }
    gauge.stop();
    let output = gauge.run(&["compare", "--by", "model", "m", "n", "--fail-on-regression"]);
    assert!(output.code == Some(0) && output.stderr.contains("could not be compared"), "{}", output.stderr);
}

use serde_json::json;

use super::*;

/// Successes and failures.
fn judged(setup: &Setup) -> [u64; 2] {
    let card = scorecard(setup);
    ["success", "failure"].map(|verdict| card["tasks"][verdict].as_u64().unwrap())
}

#[test]
fn an_acknowledged_verdict_survives_a_kill_and_a_changed_one_counts_once() {
    let backend = usual_backend();
    let gauge = Gauge::with_config(&config(&backend, PRICES));
    run_tasks(&gauge, &["a", "b"]);
    for task in ["a", "b"] {
        assert_eq!(gauge.ask(Request::verdict(task, "success")).status, 200);
    }
    let gauge = gauge.restart();
    assert_eq!(judged(&gauge.setup), [2, 0]);
    assert_eq!(scorecard(&gauge.setup)["cost_per_successful_task_usd"], "0.002");

    gauge.run(&["verdict", "b", "failure", "--reason", "wrong tide"]).ok();
    assert_eq!(judged(&gauge.setup), [1, 1]);
    assert_eq!(scorecard(&gauge.setup)["cost_per_successful_task_usd"], "0.004");
    assert_eq!(gauge.settled_task("b")["verdict_reason"], "wrong tide");
    assert_eq!(gauge.metric_reaches("streamgauge_task_revisions_total", &[], 1.0), 1.0);
}

#[test]
fn a_file_is_applied_without_a_server_and_unknown_ids_are_reported_and_held() {
    let backend = usual_backend();
    let mut gauge = Gauge::with_config(&config(&backend, PRICES));
    let long = "x".repeat(300);
    run_tasks(&gauge, &["a", &long]);
    gauge.stop();

    let sheet = format!("\u{feff}Nightly run\r\n\r\nTask ID;Passed\r\na;TRUE\r\n{long};no\r\nlater;0\r\n");
    let setup =
        gauge.setup.clone().file("run.csv", sheet.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let told = setup.run(&["verdict", "--from", "run.csv"]).ok();
    assert!(
        told.contains("3 verdicts: 2 matched a task, 1 did not") && told.contains("line 6: no task later"),
        "{told}"
    );
    assert_eq!(judged(&setup), [1, 1]);

    let gauge = setup.start();
    run_tasks(&gauge, &["later"]);
    assert_eq!(gauge.settled_task("later")["verdict"], "failure");
}

#[test]
fn one_bad_row_keeps_the_whole_file_out() {
    let backend = usual_backend();
    let gauge = Setup::new().backend(&backend).file("run.csv", "task_id,verdict\na,pass\nb,\x1b[2Jmaybe\n").start();
    run_tasks(&gauge, &["a", "b"]);
    let error = gauge.run(&["verdict", "--from", "run.csv"]).error();
    assert!(
        error.contains("line 3: ") && error.contains("no verdict was stored") && !error.contains('\x1b'),
        "{error}"
    );
    assert_eq!(judged(&gauge.setup), [0, 0]);
    assert!(gauge.run(&["verdict", "a", "maybe"]).error().contains("success or failure"));
}

#[test]
fn a_verdict_goes_to_the_named_tenant_alone() {
    let backend = usual_backend();
    let tenants = "[tenants.one]\nkey_env = 'ONE'\n[tenants.two]\nkey_env = 'TWO'";
    let rows = "{\"task_id\":\"t\",\"verdict\":true}\n{\"task_id\":\"t\",\"verdict\":false,\"tenant\":\"two\"}";
    let gauge =
        Setup::new().config(&config(&backend, tenants)).env("ONE", "1").env("TWO", "2").file("run.jsonl", rows).start();
    for key in ["1", "2"] {
        gauge.record(&gauge.ask(Request::chat("m").bearer(key).header("x-task-id", "t")));
    }
    assert!(gauge.run(&["verdict", "t", "success"]).ok().contains("--tenant"));
    gauge.run(&["verdict", "--tenant", "one", "--from", "run.jsonl"]).ok();
    assert_eq!(gauge.settled_task("t?tenant=one")["verdict"], "success");
    assert_eq!(gauge.settled_task("t?tenant=two")["verdict"], "failure");
}

#[test]
fn a_missing_ledger_is_an_error_and_is_not_created() {
    let setup = Setup::new().config(PRICES);
    for command in [&["verdict", "a", "success"][..], &["export", "tasks"], &["reprice", "--since", "1d"]] {
        assert!(setup.run(command).error().contains("streamgauge.db"));
        assert!(!setup.path("streamgauge.db").exists());
    }
}

#[test]
fn an_extra_cost_comes_by_the_route_the_command_or_a_file_and_the_last_one_holds() {
    let backend = usual_backend();
    let sheet = "task_id,verdict,extra_cost_usd\nlater,pass,$3.00\nlater,pass,\n";
    let gauge = Setup::new().config(&config(&backend, PRICES)).file("review.csv", sheet).start();
    let post =
        |task: &str, body: Value| gauge.ask(Request::post(&format!("/streamgauge/v1/tasks/{task}/verdict"), body));
    run_tasks(&gauge, &["a"]);
    let answer = post("a", json!({"verdict": "success", "extra_cost_usd": 4.5, "cost_usd": 9})).json();
    assert_eq!([&answer["extra_cost_usd"], &answer["ignored_fields"]], [&json!("4.5"), &json!(["cost_usd"])]);
    for bad in [json!(-1), json!(1e12), json!("1,234"), json!(true)] {
        assert_eq!(post("a", json!({"verdict": "failure", "extra_cost_usd": bad})).status, 400);
    }
    let task = gauge.settled_task("a");
    assert_eq!([&task["verdict"], &task["extra_cost_usd"], &task["cost_usd"]], ["success", "4.5", "0.002"]);

    gauge.run(&["verdict", "a", "success", "--extra-cost-usd", "1"]).ok();
    assert!(gauge.run(&["verdict", "--from", "review.csv"]).ok().contains("extra cost is $3.00, for 1 task"));
    assert_eq!(post("later", json!({"verdict": "success"})).json().get("ignored_fields"), None);
    run_tasks(&gauge, &["later"]);
    assert_eq!(gauge.settled_task("later")["extra_cost_usd"], "3");
    let card = scorecard(&gauge.setup);
    assert_eq!([&card["extra_cost_usd"], &card["cost_per_successful_task_usd"]], ["4", "2.002"]);
    assert_eq!(gauge.metric_reaches("streamgauge_task_extra_cost_usd_total", &[], 7.5), 7.5);
    assert_eq!(gauge.metric_reaches("streamgauge_task_extra_cost_reversed_usd_total", &[], 3.5), 3.5);
}

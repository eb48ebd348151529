use std::collections::HashMap;

use super::*;

fn sheet(setup: &Setup, kind: &str) -> Vec<HashMap<String, String>> {
    let text = setup.run(&["export", kind, "--format", "csv"]).ok();
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn exports_agree_with_the_api_and_attempts_can_be_matched_to_an_invoice() {
    let (down, up) =
        (Backend::always(Reply::error(503)), Backend::always(answer(1000, 500).header("x-request-id", "req_1")));
    let rest = format!(
        "[backends.hosted]\nurl = '{}'\n[[routes]]\nbackends = ['engine']\nmax_attempts = 2\n\
         fallbacks = [{{ backend = 'hosted', model = 'm' }}]\n{PRICES}",
        up.url
    );
    let gauge = Gauge::with_config(&config(&down, &rest));
    let record = gauge.record(&gauge.ask(Request::chat("big").header("x-task-id", "a")));
    gauge.ask(Request::verdict("a", "failure"));
    assert_eq!(exported(&gauge.setup, &["tasks"]), [gauge.settled_task("a")]);
    assert_eq!(exported(&gauge.setup, &["requests"]), std::slice::from_ref(&record));

    assert_eq!(exported(&gauge.setup, &["attempts"]).len(), 2);
    let hosted = exported(&gauge.setup, &["attempts", "--where", "backend=hosted"]);
    assert_eq!((hosted.len(), &hosted[0]["request_id"]), (1, &record["id"]));
    let row = sheet(&gauge.setup, "attempts").remove(1);
    let columns =
        ["attempt", "requested_model", "model", "backend_request_id", "cost_usd", "usd_per_million_tokens.output"];
    assert_eq!(columns.map(|name| row[name].as_str()), ["1", "big", "m", "req_1", "0.002", "2"]);
    assert_eq!(sheet(&gauge.setup, "requests")[0]["attempts"], "2");
    assert_eq!(sheet(&gauge.setup, "tasks")[0]["waste_usd.failed_task"], "0.002");
}

#[test]
fn what_begins_like_a_formula_stays_text_and_can_be_read_back() {
    let backend = usual_backend();
    let gauge = Gauge::in_front_of(&backend);
    let ids = ["=SUM(1,\"2\")", "+1", "-1", "@a"];
    for id in ids {
        let request =
            Request::chat(id).header("x-task-id", id).header("x-task-type", id).header("x-task-labels", "run==1");
        gauge.record(&gauge.ask(request));
    }
    for kind in ["requests", "attempts", "tasks"] {
        let rows = sheet(&gauge.setup, kind);
        assert_eq!(rows.len(), ids.len());
        for cell in rows.iter().flat_map(HashMap::values) {
            assert!(!cell.starts_with(['=', '+', '-', '@']), "{cell}");
        }
    }
    assert_eq!(exported(&gauge.setup, &["tasks"])[0]["id"], ids[0]);

    let mut judged = csv::Writer::from_path(gauge.setup.path("judged.csv")).unwrap();
    for row in sheet(&gauge.setup, "tasks") {
        judged.write_record([&row["id"], "pass"]).unwrap();
    }
    judged.flush().unwrap();
    assert!(gauge.run(&["verdict", "--from", "judged.csv"]).ok().contains("4 matched"));
}

#[test]
fn the_window_is_exclusive_at_its_end_and_an_empty_one_says_so() {
    let backend = usual_backend();
    let gauge = Gauge::in_front_of(&backend);
    run_tasks(&gauge, &["a", "b"]);
    let all = exported(&gauge.setup, &["requests"]);
    let second = all[1]["arrived_at"].as_str().unwrap();
    assert_eq!(exported(&gauge.setup, &["requests", "--until", second]), all[..1]);
    assert_eq!(exported(&gauge.setup, &["requests", "--since", second]), all[1..]);

    let empty = gauge.run(&["export", "tasks", "--format", "csv", "--where", "model=other"]);
    assert!(empty.stderr.contains("nothing matches"));
    assert_eq!(empty.ok().lines().count(), 1);
}

#[test]
fn a_closed_pipe_ends_an_export_quietly() {
    let backend = usual_backend();
    let gauge = Gauge::in_front_of(&backend);
    run_tasks(&gauge, &["a"; 80]);
    for format in ["jsonl", "csv"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = gauge.setup.command(&["export", "requests", "--format", format]).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

use std::fs;

use serde_json::Value;

use super::{encoded, serving};
use crate::support::{Backend, Gauge, Reply, Request, Setup};

/// The ids on each page, following `next` to the end.
fn pages(gauge: &Gauge, list: &str, parameters: &str) -> Vec<Vec<String>> {
    let (mut pages, mut cursor) = (vec![], String::new());
    loop {
        let page = gauge.get(&format!("/api/v1/{list}?{parameters}&cursor={cursor}")).json();
        pages.push(page[list].as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap().into()).collect());
        match &page["next"] {
            Value::String(next) => cursor.clone_from(next),
            _ => return pages,
        }
    }
}

#[test]
fn lists_go_from_the_newest_to_the_oldest_in_pages_and_take_filters() {
    let (_backend, gauge) = serving();
    let ask = |(model, task)| {
        let answer = gauge.ask(Request::chat(model).header("x-task-id", task));
        gauge.record(&answer);
        answer.request_id().to_owned()
    };
    let [first, second, third, fourth] = [("a", "t1"), ("b", "t2"), ("a", "t3"), ("a", "t4")].map(ask);
    gauge.task_when("t4", |_| true);

    assert_eq!(pages(&gauge, "requests", "limit=2"), [[&*fourth, &*third], [&*second, &*first]]);
    assert_eq!(pages(&gauge, "requests", "limit=2&where=model%3Da"), [vec![&*fourth, &*third], vec![&*first]]);
    assert_eq!(pages(&gauge, "tasks", "limit=3"), [vec!["t4", "t3", "t2"], vec!["t1"]]);
    assert_eq!(pages(&gauge, "tasks", "where=model%3Db"), [["t2"]]);
    assert_eq!(pages(&gauge, "requests", "until=1h"), [Vec::<String>::new()]);
}

#[test]
fn the_scorecard_is_that_of_the_report() {
    let (_backend, gauge) = serving();
    for model in ["a", "b", "a"] {
        gauge.settled_task(gauge.ask(Request::chat(model)).task_id());
    }
    let card = gauge.get("/api/v1/scorecard?by=model&where=api%3Dchat&since=1h").json();
    let report = gauge.run(&["report", "--by", "model", "--where", "api=chat", "--format", "json"]).json();
    assert_eq!(card["groups"][0]["requests"], 2);
    assert_eq!(card["groups"], report["groups"]);
}

#[test]
fn a_task_is_found_by_its_tenant_and_by_an_id_of_any_shape() {
    let backend = Backend::always(Reply::chat(&[(0, "Low")]));
    let gauge =
        Setup::new().config("tenants.acme.key_env = 'KEY'").env("KEY", "acme-key-0123456789").backend(&backend).start();
    for id in ["runs/7?a=b #é", &"long".repeat(100)] {
        gauge.ask(Request::chat("m").bearer("acme-key-0123456789").header("x-task-id", id));
        let path = format!("/api/v1/tasks/{}", encoded(id));
        assert_eq!(gauge.get_when(&format!("{path}?tenant=acme"), |_| true)["requests"], 1);
        assert_eq!(gauge.get(&format!("{path}?tenant=other")).status, 404);
        assert!(gauge.get(&path).text().contains("?tenant="));
    }
}

#[test]
fn a_mistake_gets_an_error_that_names_it() {
    let (_backend, gauge) = serving();
    for (path, status, hint) in [
        ("requests?limit=0", 400, "1 to 1000"),
        ("requests?limit=1&limit=2", 400, "more than once"),
        ("requests?cursor=abc", 400, "`next`"),
        ("tasks?model=m", 400, "accepted: since, until, where"),
        ("tasks?where=model", 400, "DIM=VALUE"),
        ("tasks/%ff", 400, "UTF-8"),
        ("scorecard?since=someday", 400, "RFC 3339"),
        ("scorecard?by=colour", 400, "served_model"),
        ("scorecard?format=xml", 400, "json, csv"),
        ("requests/17", 404, "x-streamgauge-request-id"),
        ("requests/019b76da-a800-7000-8000-000000000000", 404, "no such request"),
        ("tasks/a%00b?tenant=%00", 404, "no such task"),
        ("verdicts", 404, "no such route"),
    ] {
        let answer = gauge.get(&format!("/api/v1/{path}"));
        assert_eq!(answer.status, status, "{path}");
        assert!(answer.json()["error"]["message"].as_str().unwrap().contains(hint), "{path}: {}", answer.text());
    }
    let write = Request::new("DELETE", "/api/v1/tasks/t1").send(gauge.admin);
    assert_eq!((write.status, write.header("allow")), (405, Some("GET,HEAD")));
}

#[test]
fn probes_and_metrics_answer_while_the_ledger_cannot_be_read() {
    let (_backend, gauge) = serving();
    let (ledger, moved) = (gauge.setup.path("streamgauge.db"), gauge.setup.path("moved.db"));
    fs::rename(&ledger, &moved).unwrap();
    assert_eq!(gauge.get("/api/v1/requests").json()["error"]["code"], "ledger_unavailable");
    let statuses = ["/", "/healthz", "/readyz", "/metrics"].map(|path| gauge.get(path).status);
    assert_eq!(statuses, [503, 200, 200, 200]);
    assert!(!ledger.exists());
    fs::rename(&moved, &ledger).unwrap();
    assert_eq!(gauge.restart().get("/api/v1/requests").status, 200);
}

#[test]
fn answers_are_compressed_for_those_who_ask() {
    let (_backend, gauge) = serving();
    let plain = gauge.get("/assets/style.css");
    let packed = Request::get("/assets/style.css").header("accept-encoding", "gzip").send(gauge.admin);
    assert_eq!((plain.header("content-encoding"), packed.header("content-encoding")), (None, Some("gzip")));
    assert_eq!(std::io::read_to_string(flate2::read::GzDecoder::new(&*packed.body)).unwrap(), plain.text());
}

//! Holds `docs/metrics.md` equal to what the program emits.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Map, Value, json};

use super::{
    collector::{Collector, Span},
    engines::{vllm_page, watching},
    priced,
};
use crate::support::{Backend, Gauge, Reply, Request, number};

const KEY: &str = "the-key-of-the-tenant-acme";
const PAGE: &str = include_str!("../../../docs/metrics.md");

/// The cells of the table rows under a heading that begin with a name in backticks.
fn rows(heading: &str) -> Vec<Vec<&'static str>> {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let rows = section.lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| row.split('|').skip(1).map(str::trim).collect()).collect()
}

fn quoted(cell: &str) -> BTreeSet<String> {
    cell.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

struct Run {
    gauge: Gauge,
    collector: Collector,
    /// Of the first request.
    record: Value,
    _page: Backend,
}

/// Traffic that brings out every series, span, event and attribute.
fn run_everything() -> Run {
    let details = json!({"cached_tokens": 2, "cache_write_tokens": 1});
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 3, "prompt_tokens_details": details,
                       "completion_tokens_details": {"reasoning_tokens": 1}});
    let last = json!({"id": "c-1", "model": "m", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage});
    let full = Reply::stream().role().token("a").at(900).token("b").event(last).event("[DONE]");
    let (backend, page) = (Backend::sequence([full, Reply::error(400)]), vllm_page(Arc::default()));
    let collector = Collector::start();
    let more = format!("{}\n[slo]\nttft = \"1s\"\n[tenants.acme]\nkey_env = \"KEY\"", watching(&page));
    let more = format!("{more}\n[[budgets]]\nper = \"task\"\nusd = 100");
    let gauge = collector.fed_by(priced(&backend, &more)).env("KEY", KEY).start();

    let request = Request::chat("m").with("max_tokens", 9).with("temperature", 0.5).with("top_p", 0.9).with("n", 2);
    let request = request.with("reasoning_effort", "low").header("x-session-id", "s").header("x-task-labels", "run=a");
    let request = request.header("x-task-id", "t").header("x-task-type", "tides").bearer(KEY);
    let record = gauge.record(&gauge.ask(request.clone()));
    gauge.record(&gauge.ask(request));
    for (verdict, span) in [("failure", "task"), ("success", "revise"), ("failure", "revise")] {
        gauge.ask(Request::verdict("t", verdict).with("extra_cost_usd", 1).bearer(KEY));
        collector.named(span, 1);
    }
    collector.named("revise", 2);
    gauge.metric_reaches("streamgauge_engine_preemptions_total", &[], 1.0);
    Run { gauge, collector, record, _page: page }
}

#[test]
fn the_page_lists_every_series_with_its_type_and_labels() {
    let mut emitted = BTreeMap::<String, (String, BTreeSet<String>)>::new();
    let (text, mut family) = (run_everything().gauge.metrics().0, "");
    for line in text.lines().filter(|line| !line.starts_with("# HELP")) {
        if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            family = name;
            emitted.insert(name.into(), (kind.into(), BTreeSet::new()));
        } else {
            let labels = line.split(['{', ',']).filter_map(|pair| Some(pair.split_once('=')?.0.to_owned()));
            emitted.get_mut(family).unwrap().1.extend(labels.filter(|label| label != "le"));
        }
    }
    let rows = rows("Series").into_iter().filter(|row| cfg!(target_os = "linux") || !row[0].starts_with("`process_"));
    let listed: BTreeMap<_, _> =
        rows.map(|row| (row[0].replace('`', ""), (row[1].to_owned(), quoted(row[2])))).collect();
    assert_eq!(emitted, listed);
}

fn kind_of(span: &Span) -> &'static str {
    match span.raw.name.split(' ').next().unwrap() {
        "POST" => "request",
        "chat" => "attempt",
        "task" => "task",
        "revise" => "revision",
        other => panic!("a span is named {other}"),
    }
}

/// The attributes that the page promises for an object of the public JSON.
fn flatten(prefix: &str, object: &Value, attributes: &mut Map<String, Value>) {
    for (name, field) in object.as_object().unwrap() {
        let key = format!("{prefix}.{name}");
        match field {
            Value::Null | Value::Array(_) => {}
            Value::Object(_) => flatten(&key, field, attributes),
            _ if key.contains("usd") => drop(attributes.insert(key, number(field).into())),
            _ => drop(attributes.insert(key, field.clone())),
        }
    }
}

#[test]
fn the_page_lists_every_attribute_and_event_of_every_span() {
    let Run { gauge, collector, record, _page } = run_everything();
    let task = gauge.settled_task("t?tenant=acme");
    let of_json = |object| {
        let mut attributes = Map::new();
        flatten("streamgauge", object, &mut attributes);
        attributes
    };
    let from_json = [("request", &record), ("attempt", &record["attempts"][0]), ("task", &task)];
    let from_json = BTreeMap::from(from_json.map(|(kind, object)| (kind, of_json(object))));
    for (name, kind) in [("POST", "request"), ("chat", "attempt"), ("task", "task")] {
        let span = collector.named(name, 1).remove(0);
        for (key, value) in &from_json[kind] {
            assert_eq!(span.attributes.get(key), Some(value), "{key} of the {kind}");
        }
    }

    let mut emitted = BTreeSet::new();
    for span in collector.spans() {
        let is_field = |key: &String| from_json.get(kind_of(&span)).is_some_and(|fields| fields.contains_key(key));
        let keys = span.attributes.keys().filter(|key| !is_field(key));
        emitted.extend(keys.map(|key| (key.clone(), kind_of(&span).to_owned())));
        for event in &span.raw.events {
            emitted.insert((event.name.clone(), format!("{} event", kind_of(&span))));
            emitted.extend(event.attributes.iter().map(|attribute| (attribute.key.clone(), event.name.clone())));
        }
    }
    let mut listed = BTreeSet::new();
    for row in rows("Attributes") {
        for name in quoted(row[0]) {
            listed.extend(row[1].split(", ").map(|place| (name.clone(), place.to_owned())));
        }
    }
    assert!(emitted == listed, "on one side only: {:?}", emitted.symmetric_difference(&listed).collect::<Vec<_>>());
}

//! What the proxy learns about a request's sender with no change to the client.

use serde_json::json;

use super::{backends, quick};
use crate::support::*;

const LABELS: &str = "
    [labels]
    user = 'X-OpenWebUI-User-Email'
    customer = 'body:user'
    team = 'body:metadata.team'
    [tenants.acme]
    key_env = 'ACME'
    labels = { team = 'search' }
    [tenants.zeta]
    key_env = 'ZETA'
";

fn start(backend: &Backend) -> Gauge {
    Setup::new().config(&(backends(&[(&backend.url, "")]) + LABELS)).env("ACME", "acme").env("ZETA", "zeta").start()
}

#[test]
fn a_client_cannot_override_its_tenants_labels_and_a_stranger_adds_none() {
    let backend = Backend::always(quick());
    let gauge = start(&backend);
    let request = Request::chat("m").with("user", "c-17").with("metadata", json!({"team": "ads"}));
    let request = request.header("x-openwebui-user-email", "ana@example.com");
    let request = request.header("x-task-labels", "team=mine,user=other,run=a").header("user-agent", "curl/8.5.0");
    let [acme, zeta, stranger] =
        ["acme", "zeta", "wrong"].map(|key| gauge.record(&gauge.ask(request.clone().bearer(key))));
    assert_eq!(acme["labels"], json!({"customer": "c-17", "run": "a", "team": "search", "user": "ana@example.com"}));
    assert_eq!(zeta["labels"]["team"], "ads");
    assert_eq!((&stranger["labels"], &stranger["client"]), (&json!({}), &json!(null)));
    assert_eq!(backend.requests()[0].json()["user"], "c-17");

    let bare = gauge.ask(Request::chat("m").body("{not json").bearer("acme"));
    assert_eq!(gauge.record(&bare)["labels"], json!({"team": "search"}));
}

#[test]
fn reports_split_and_filter_by_client_and_subagent() {
    let backend = Backend::always(quick());
    let gauge = Gauge::in_front_of(&backend);
    let claude = Request::chat("m").header("user-agent", "claude-cli/2.1.358 (external, cli)");
    let subagent = claude.clone().header("x-claude-code-agent-id", "a1").header("x-claude-code-agent-type", "Explore");
    let hostile = Request::chat("m").header("user-agent", "<script>".repeat(1000));
    let records = [claude, subagent, hostile].map(|request| gauge.record(&gauge.ask(request)));
    assert_eq!([&records[1]["client_version"], &records[1]["subagent_id"]], ["2.1.358", "a1"]);
    assert_eq!((&records[2]["outcome"], &records[2]["client"]), (&json!("ok"), &json!(null)));

    let keys = |flags: &[&str]| {
        let report = gauge.run(&[&["report", "--format", "json"], flags].concat()).json();
        report["groups"].as_array().unwrap().iter().map(|group| group["key"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(keys(&["--by", "client"]), [json!({"client": "claude-code"}), json!({"client": "(none)"})]);
    let subagents = keys(&["--by", "subagent", "--where", "client=claude-code"]);
    assert_eq!(subagents, [json!({"subagent": "Explore"}), json!({"subagent": "(none)"})]);
}

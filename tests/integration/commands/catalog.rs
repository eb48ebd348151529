//! `catalog_file`, `prices update` and `prices show`. Every download comes from a server on loopback.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    time::{Duration, SystemTime},
};

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::support::ClosedPort;

/// A catalog with one provider that is not built in, whose model `m` has this rate for input.
fn catalog(input: u32) -> String {
    let model = json!({"id": "m", "match": {"equals": "m"}, "prices": {"input_mtok": input, "output_mtok": 2}});
    format!("{:#}", json!([{"id": "acme", "name": "Acme", "api_pattern": "none", "models": [model]}]))
}

fn with_catalog_file(backend: &Backend) -> String {
    format!("catalog_file = 'prices.json'\n{}", config(backend, "provider = 'acme'"))
}

/// Files that are no catalog, each with the cause that must be given.
fn bad_catalogs() -> [(Vec<u8>, &'static str); 7] {
    [
        (catalog(9)[..100].into(), "cut short"),
        ("".into(), "is empty"),
        ("<html>".into(), "not valid JSON"),
        ("{}".into(), "not genai-prices v2 data"),
        ("[]".into(), "lists no model"),
        (catalog(9).replace('9', "-9").into(), "non-negative"),
        ((catalog(9) + &" ".repeat(16 << 20)).into(), "over 16 MiB"),
    ]
}

fn kinds_of_notes(gauge: &Gauge) -> Vec<Value> {
    let card = gauge.run(&["report", "--format", "json"]).json();
    card["notes"].as_array().unwrap().iter().map(|note| note["kind"].clone()).collect()
}

#[test]
fn a_reload_takes_a_new_catalog_and_keeps_the_old_one_in_place_of_a_bad_one() {
    let backend = usual_backend();
    let gauge = Setup::new().file("prices.json", catalog(1)).config(&with_catalog_file(&backend)).start();
    let cost = || gauge.record(&gauge.ask(Request::chat("m")))["cost_usd"].clone();
    assert_eq!(cost(), "0.002");
    for (bytes, cause) in bad_catalogs() {
        fs::write(gauge.setup.path("prices.json"), bytes).unwrap();
        gauge.signal(Signal::SIGHUP);
        gauge.wait_for_log(cause);
    }
    assert_eq!(cost(), "0.002");
    assert!(kinds_of_notes(&gauge).contains(&"catalog".into()), "a report does not need the file");
    assert!(gauge.run(&["reprice", "--since", "1h"]).error().contains("over 16 MiB"));

    fs::write(gauge.setup.path("prices.json"), format!("\u{feff}{}", catalog(3).replace('\n', "\r\n"))).unwrap();
    gauge.signal(Signal::SIGHUP);
    gauge.wait_for_log("reloaded the configuration");
    assert_eq!(cost(), "0.004");
    gauge.run(&["reprice", "--since", "1h"]).ok();
    assert_eq!(scorecard(&gauge.setup)["cost_usd"], "0.012");
}

#[test]
fn an_old_catalog_is_called_old_wherever_it_was_used_until_the_records_are_repriced() {
    let backend = Backend::start(|request| answer(1000, 500).echoing_model(request));
    let setup = Setup::new().file("prices.json", catalog(1)).config(&with_catalog_file(&backend));
    let written = SystemTime::now() - Duration::from_hours(24 * 50);
    fs::File::open(setup.path("prices.json")).unwrap().set_modified(written).unwrap();
    let date = jiff::Timestamp::try_from(written).unwrap().strftime("%F").to_string();
    let check = setup.run(&["check"]);
    assert!(check.stderr.contains(" days old; run `streamgauge prices update --to "), "{check:?}");
    assert!(check.ok().contains(&format!("prices.json of {date}")));

    let gauge = setup.start();
    gauge.record(&gauge.ask(Request::chat("unlisted")));
    gauge.wait_for_log("does not list the model");
    assert!(!kinds_of_notes(&gauge).contains(&"catalog_old".into()));
    assert_eq!(gauge.record(&gauge.ask(Request::chat("m")))["attempts"][0]["catalog_date"], date);
    gauge.wait_for_log("may be out of date");
    for page in [gauge.run(&["report", "--format", "markdown"]).ok(), gauge.get("/").text()] {
        assert!(page.contains(&format!("catalog of {date}")) && page.contains("out of date"), "{page}");
    }

    fs::write(gauge.setup.path("prices.json"), catalog(1)).unwrap();
    assert!(gauge.run(&["reprice", "--since", "1h"]).ok().contains("0 with a new price"));
    assert!(kinds_of_notes(&gauge).contains(&"catalog".into()));
    assert!(gauge.get("/cost").text().contains("catalog of") && !gauge.get("/").text().contains("catalog of"));
}

#[test]
fn update_replaces_the_file_only_with_one_that_loads() {
    let setup = Setup::new();
    let update = |url: &str| setup.run(&["prices", "update", "--url", url, "--to", "prices.json"]);
    let from = |reply: Reply| {
        let server = Backend::always(reply);
        update(&server.url)
    };
    let moved = Backend::start(|request| match request.path.as_str() {
        "/new" => Reply::labelled_json(200, catalog(1)),
        _ => Reply::status(302).header("location", "/new"),
    });
    assert!(update(&moved.url).ok().contains("1 model"));
    let mode = || fs::metadata(setup.path("prices.json")).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o644);

    let mut failures = Vec::from(bad_catalogs().map(|(bytes, cause)| (Reply::labelled_json(200, bytes), cause)));
    failures.push((Reply::labelled_json(404, catalog(9)), "404"));
    failures.push((Reply::stream().write(catalog(9)).reset(), "cut short"));
    failures.push((Reply::status(302).header("location", "/again"), "more than 5 times"));
    for (reply, cause) in failures {
        let error = from(reply).error();
        assert!(error.contains("prices.json was not changed") && error.contains(cause), "{cause}: {error}");
    }
    assert!(update(&ClosedPort::new().url()).error().contains("refused"));
    assert_eq!(fs::read_to_string(setup.path("prices.json")).unwrap(), catalog(1));

    fs::set_permissions(setup.path("prices.json"), fs::Permissions::from_mode(0o640)).unwrap();
    let open_before = fs::File::open(setup.path("prices.json")).unwrap();
    from(Reply::labelled_json(200, catalog(2))).ok();
    assert_eq!(std::io::read_to_string(open_before).unwrap(), catalog(1), "the old file is not written to");
    assert_eq!((fs::read_to_string(setup.path("prices.json")).unwrap(), mode()), (catalog(2), 0o640));
    assert_eq!(fs::read_dir(setup.path("")).unwrap().count(), 1);
}

#[test]
fn show_gives_the_rates_and_their_source_on_each_backend() {
    let words = |setup: &Setup, arguments: &[&str]| {
        let text = setup.run(&[&["prices", "show"], arguments].concat()).ok();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let setup = Setup::new().config(
        "[backends.deal]\nurl = 'http://127.0.0.1:1'\nprovider = 'anthropic'\nprice_factor = 0.8\n\
         [backends.gpu]\nurl = 'http://127.0.0.1:1'\nhourly_usd = 4\n[backends.bare]\nurl = 'http://127.0.0.1:1'\n\
         [prices.'m*']\ninput = 1\noutput = 2\ntiers.flex = { output = 0.5 }",
    );
    let text = words(&setup, &["claude-sonnet-4-5"]);
    for expected in [
        "on deal catalog: anthropic's claude-sonnet-4-5 times 0.8, from the built-in catalog of 2026-10-26 (",
        "input $2.4 per million tokens cached_input $0.24",
        "per_1k_web_searches $8 per thousand Above 200,000 input tokens: input $4.8",
        "on gpu hourly: $4 per hour",
        "on bare unpriced",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
    let text = words(&setup, &["m", "--backend", "bare", "--tier", "flex"]);
    assert!(
        text.starts_with("m on bare configured: [prices.\"m*\"]") && text.ends_with("$0.5 per million tokens"),
        "{text}"
    );
    assert!(setup.run(&["prices", "show", "m", "--backend", "other"]).error().contains("no backend `other`"));
    assert!(words(&Setup::new(), &["gpt-4o"]).starts_with("gpt-4o on openai catalog:"));
}

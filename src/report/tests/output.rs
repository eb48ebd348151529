//! The formats, and users' text in them.

use textwrap::core::display_width;

use super::*;
use crate::report::{Format, Scorecard, render, text};

fn printed(books: &Books, parameters: &str, format: Format) -> String {
    render(&scorecard(books, parameters), format).unwrap()
}

pub(super) fn scorecard(books: &Books, parameters: &str) -> Scorecard {
    let query = query(parameters);
    let aggregates = books.aggregated(parameters);
    let notes = crate::report::notes::on_aggregates(&query, &aggregates);
    let Aggregates { groups, total, mixed, load, series, .. } = aggregates;
    Scorecard {
        since: query.window.since,
        until: query.window.until,
        timezone: query.zone().clone(),
        conditions: query.filter.texts(),
        counts_attempts: query.counts_attempts(),
        notes,
        by: query.by,
        profile: query.profile,
        incomplete: false,
        mixed_tasks: mixed.count(),
        groups,
        total,
        hourly_backends: Vec::new(),
        engines: Vec::new(),
        load,
        slowest_requests: Vec::new(),
        looping_tasks: Vec::new(),
        series,
        top: None,
        label_names: Default::default(),
    }
}

#[test]
fn tables_fit_in_100_columns_and_lose_no_text() {
    let long = format!("{}ß{}", "模型".repeat(30), "x".repeat(90));
    let slow = stream(0, &[HOUR, 2 * HOUR]).of_model(&long).costing("1234567.891").after_failure_of("down", 9);
    let books = Books::of([slow, served(0).of_model(&long).unpriced(), served(0).hourly("1")]);
    let books = books.idling("a", 0, "99999").configured("[slo]\nttft = '1s'");
    for by in ["", "model", "model,backend,day,concurrency"] {
        for profile in ["", "chat", "agent", "batch"] {
            let table = printed(&books, &format!("by={by}&profile={profile}"), Format::Table);
            assert!(table.lines().all(|line| display_width(line) <= 100), "{table}");
            assert!(table.contains("at least $") && table.contains("errors"), "{table}");
            assert!(!by.is_empty() || !profile.is_empty() || table.matches("at least $0").count() == 3, "{table}");
            assert_eq!(table.matches('模').count(), 30 * table.matches('ß').count());
            assert_eq!(table.contains('ß'), !by.is_empty());
        }
    }
}

#[test]
fn names_stay_text_in_every_format() {
    let name = "=cmd|<b>[x](y)\u{1b}[2J\n\"\u{202e}";
    let books = Books::of([served(0).of_model(name)]);
    let [table, markdown, csv, json] =
        [Format::Table, Format::Markdown, Format::Csv, Format::Json].map(|format| printed(&books, "by=model", format));
    assert!([&table, &markdown, &csv].iter().all(|text| !text.contains(['\u{1b}', '\u{202e}'])));
    assert!(table.contains(r"[2J\n"), "{table}");
    assert!(markdown.contains(r"| =cmd\|&lt;b&gt;\[x\](y)\\u{1b}"), "{markdown}");
    assert!(csv.lines().nth(1).unwrap().starts_with("\"'=cmd|"), "{csv}");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["groups"][0]["key"]["model"], name);
    assert_eq!(text::for_markdown("see http://x, www.x or _a_b_"), r"see http\://x, www\.x or \_a_b\_");
}

#[test]
fn csv_has_the_same_columns_whatever_is_unknown() {
    let text = printed(&Books::of([served(0), served(0).of_model("z").unpriced()]), "by=model", Format::Csv);
    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    let cells = |row: usize| {
        ["model", "ttft_ms_p50", "outcomes_ok", "cost_usd", "waste_usd_retried"].map(|name| &rows[row][name])
    };
    assert_eq!(cells(0), ["m", "100.0", "1", "1", "0"]);
    assert_eq!(cells(1), ["z", "100.0", "1", "", ""]);
    assert_eq!(printed(&Books::default(), "by=model", Format::Csv).lines().next(), text.lines().next());
}

#[test]
fn tables_say_what_is_empty_unpriced_or_thin() {
    assert!(printed(&Books::default(), "", Format::Table).contains("The window is empty"));
    let table = printed(&Books::of([served(0).unpriced()]), "", Format::Table);
    assert!(table.contains("Unpriced: 1 of 1 request") && !table.contains('$'), "{table}");
    assert!(table.contains("100 ms*") && table.contains("* Too few samples"), "{table}");
}

#[test]
fn figures_are_rounded_for_reading_but_never_to_nothing() {
    let amounts = ["0", "0.000000000001", "0.0031249", "0.1", "0.9996", "12.5", "1234567.891", "-0.25"];
    let shown = ["$0", "$0.000000000001", "$0.00312", "$0.10", "$1.00", "$12.50", "$1,234,567.89", "-$0.25"];
    assert_eq!(amounts.map(|amount| text::usd(usd(amount))), shown);
    assert_eq!([0.0, 0.0001, 0.256, 0.9999, 1.0].map(text::percent), ["0%", "<0.1%", "25.6%", ">99.9%", "100%"]);
    assert_eq!([14, 3050, 600_000].map(|time| text::time(ms(time))), ["14.0 ms", "3.05 s", "10.0 min"]);
}

use super::*;
use crate::support::{number, sleep_ms};

const WRONG: &str = "[prices.m]\ninput = 10\noutput = 10\n";
const RIGHT: &str = "[prices.m]\ninput = 1\noutput = 2\nlong_context = { above = 2000, input = 3 }\n\
                     [prices.forgotten]\ninput = 5\noutput = 5\n";

fn varied_backend() -> Backend {
    Backend::start(|request| match request.header("x-case") {
        Some("long") => answer(3000, 7),
        Some("error") => Reply::error(500),
        Some("cut") => Reply::stream().role().token("Low").reset(),
        _ => answer(1000, 500).echoing_model(request),
    })
}

/// Tasks with every kind of cost and waste.
fn ledger_of_varied_traffic(config: &str) -> Setup {
    let mut gauge = Gauge::with_config(config);
    for (task, model, case) in [
        ("a", "m", "long"),
        ("a", "m", "error"),
        ("a", "forgotten", "plain"),
        ("b", "m", "cut"),
        ("b", "m", "plain"),
        ("c", "forgotten", "plain"),
    ] {
        gauge.ask(Request::chat(model).header("x-task-id", task).header("x-case", case));
    }
    for (task, verdict) in [("a", "success"), ("b", "success"), ("c", "failure")] {
        gauge.ask(Request::verdict(task, verdict));
    }
    gauge.stop();
    gauge.setup.clone()
}

/// Every field about money, of every row and group.
fn money(setup: &Setup) -> Vec<Vec<(String, Value)>> {
    let exports = ["requests", "attempts", "tasks"].map(|kind| exported(setup, &[kind]));
    let reports = ["model", "backend"].map(|by| groups(setup, &["--by", by]));
    let is_money = |(name, _): &(String, Value)| ["usd", "cost", "price"].iter().any(|part| name.contains(part));
    let fields = |row: Value| row.as_object().unwrap().clone().into_iter().filter(is_money).collect();
    exports.into_iter().chain(reports).flatten().map(fields).collect()
}

fn reprice(setup: &Setup, config: &str, flags: &[&str]) -> String {
    setup.clone().file("right.toml", config).run(&[&["reprice", "--config", "right.toml"], flags].concat()).ok()
}

fn history(setup: &Setup) -> Vec<Value> {
    setup.run(&["reprice", "--history", "--format", "json"]).json().as_array().unwrap().clone()
}

#[test]
fn repricing_gives_the_figures_of_having_had_the_right_price() {
    let backend = varied_backend();
    let right = config(&backend, RIGHT);
    let (expected, mistaken) = (ledger_of_varied_traffic(&right), ledger_of_varied_traffic(&config(&backend, WRONG)));
    let before = money(&mistaken);
    assert_ne!(before, money(&expected));

    let rehearsal = reprice(&mistaken, &right, &["--since", "1h", "--dry-run"]);
    assert!(rehearsal.contains("before  unpriced\n    after   $0.015 (configured: input 5, output 5)"), "{rehearsal}");
    assert_eq!((money(&mistaken), history(&mistaken)), (before, vec![]));

    let told = reprice(&mistaken, &right, &["--since", "1h", "--note", "March invoice"]);
    assert_eq!(money(&mistaken), money(&expected));
    let body = |text: &str| {
        text.lines().filter(|line| line.starts_with([' ', 'T']) && !line.contains("dry run")).collect::<String>()
    };
    assert_eq!(body(&told), body(&rehearsal));
    let audit = mistaken.run(&["reprice", "--history"]).ok();
    assert!(audit.contains("from right.toml: March invoice") && body(&audit) == body(&told), "{audit}");

    reprice(&mistaken, &right, &["--since", "1h"]);
    let again = history(&mistaken).remove(1);
    assert_eq!((&again["completed"], &again["changes"]), (&true.into(), &Value::Array(vec![])));
}

#[test]
fn only_the_window_changes_and_a_running_server_goes_on_with_its_own_counters() {
    let backend = usual_backend();
    let gauge = Gauge::with_config(&config(&backend, WRONG));
    run_tasks(&gauge, &["a", "a", "a"]);
    gauge.ask(Request::verdict("a", "success"));
    let times: Vec<_> =
        gauge.records(3).iter().map(|record| record["arrived_at"].as_str().unwrap().to_owned()).collect();
    reprice(&gauge.setup, PRICES, &["--since", &times[1], "--until", &times[2]]);

    run_tasks(&gauge, &["a"]);
    let costs: Vec<_> = gauge.records(4).iter().map(|record| number(&record["cost_usd"])).collect();
    assert_eq!(costs, [0.015, 0.002, 0.015, 0.015]);
    assert_eq!(gauge.settled_task("a")["cost_usd"], "0.047");
    assert!((gauge.metric_reaches("streamgauge_task_cost_usd_total", &[], 0.0599) - 0.06).abs() < 1e-9);
}

#[test]
fn a_backend_that_the_file_does_not_name_keeps_its_cost() {
    let setup = ledger_of_varied_traffic(&config(&varied_backend(), RIGHT));
    let before = money(&setup);
    reprice(&setup, "[prices.other]\ninput = 1\noutput = 1", &["--since", "1h"]);
    assert_eq!(money(&setup), before);
}

#[test]
fn an_hourly_price_can_be_added_corrected_and_taken_away() {
    let backend = Backend::always(Reply::stream().role().at(300).token("Low").finish("stop", 1000, 500));
    let mut gauge = Gauge::with_config(&config(&backend, PRICES));
    sleep_ms(500);
    run_tasks(&gauge, &["a", "b"]);
    gauge.stop();
    let (setup, by_token) = (&gauge.setup, money(&gauge.setup));
    let costs_at = |price: u32| {
        reprice(setup, &config(&backend, &format!("hourly_usd = {price}")), &["--since", "1h"]);
        let card = scorecard(setup);
        (number(&card["cost_usd"]), number(&card["idle_cost_usd"]))
    };

    let (allocated, idle) = costs_at(3600);
    let length = |attempt: &Value| (number(&attempt["ended_ms"]) - number(&attempt["started_ms"])) / 1000.0;
    assert!((allocated - exported(setup, &["attempts"]).iter().map(length).sum::<f64>()).abs() < 1e-5, "{allocated}");
    assert!(idle > 0.3, "{idle}");
    assert_eq!(number(&history(setup)[0]["idle_changes"][0]["after_usd"]), idle);

    let doubled = costs_at(7200);
    assert!((doubled.0 - 2.0 * allocated).abs() < 1e-9 && (doubled.1 - 2.0 * idle).abs() < 1e-9, "{doubled:?}");
    reprice(setup, &config(&backend, PRICES), &["--since", "1h"]);
    assert_eq!(money(setup), by_token);
}

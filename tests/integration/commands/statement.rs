use jiff::{Timestamp, tz::TimeZone};

use super::*;
use crate::support::{number, sleep_ms};

const ZONE: &str = "Pacific/Kiritimati";

fn sum(rows: &[Value], field: &str) -> f64 {
    rows.iter().filter(|row| !row[field].is_null()).map(|row| number(&row[field])).sum()
}

#[test]
fn the_exports_add_up_to_the_statement_and_an_outage_can_be_charged() {
    let backend = usual_backend();
    let mut gauge = Gauge::with_config(&config(&backend, "hourly_usd = 3600"));
    run_tasks(&gauge, &["a", "b"]);
    gauge.ask(Request::verdict("a", "success").with("extra_cost_usd", "4.50"));
    gauge.stop();
    sleep_ms(2000);
    let setup = gauge.setup.clone();
    let statement = |flags: &[&str]| setup.run(&[&["statement", "--format", "json"], flags].concat()).json();

    let plain = statement(&["--tz", ZONE]);
    let month = format!("month={}", plain["month"].as_str().unwrap());
    let export = |kind| exported(&setup, &[kind, "--where", &month, "--tz", ZONE]);
    let bill = sum(&export("attempts"), "cost_usd")
        + sum(&export("idle"), "cost_usd")
        + sum(&export("tasks"), "extra_cost_usd");
    assert!(bill > 4.5 && (number(&plain["total"]["total_usd"]) - bill).abs() < 1e-9, "{plain}");
    assert!(number(&plain["total"]["unwatched_usd"]) >= 2.0 && plain["total"]["cost_is_partial"] == true, "{plain}");

    let charged = statement(&["--charge-unwatched"]);
    assert!(number(&charged["total"]["total_usd"]) >= bill + 2.0 && charged["total"]["cost_is_partial"] == false);
    assert_eq!(statement(&["--invoice", "engine=$1,234.50"])["total"]["total_usd"], "1239");
    assert!(setup.run(&["export", "idle", "--where", "tenant=x"]).error().contains("statement --by tenant"));
}

#[test]
fn the_cost_page_shows_the_statement_and_links_to_its_csv() {
    let backend = usual_backend();
    let gauge = Gauge::with_config(&format!("timezone = '{ZONE}'\n{}", config(&backend, PRICES)));
    run_tasks(&gauge, &["a"]);
    let page = gauge.get("/cost?by=model").text();
    assert!(page.contains(&format!("in {ZONE}")) && page.contains("So far the month comes to $0.00200"), "{page}");
    let link = page.split('"').find(|part| part.starts_with("./api/v1/statement")).unwrap().replace("&amp;", "&");
    let download = gauge.get(&link[1..]);
    assert!(download.header("content-disposition").unwrap().contains("statement-"));
    assert_eq!(download.text(), gauge.run(&["statement", "--by", "model", "--format", "csv"]).ok());

    assert_eq!(gauge.get("/api/v1/statement?invoice=engine=1").json()["total"]["total_usd"], "1");
    for parameters in ["invoice=nobody=1", "month=soon", "tz=Mars", "charge_unwatched=maybe"] {
        assert_eq!(gauge.get(&format!("/api/v1/statement?{parameters}")).status, 400, "{parameters}");
    }
}

#[test]
fn every_command_reads_its_times_in_the_zone() {
    let backend = usual_backend();
    let gauge = Gauge::with_config(&config(&backend, PRICES));
    run_tasks(&gauge, &["a"]);
    // The zone is 14 hours ahead, so this time would be in the future in UTC.
    let an_hour_ago = Timestamp::now() - std::time::Duration::from_hours(1);
    let since = TimeZone::get(ZONE).unwrap().to_datetime(an_hour_ago).strftime("%F %R").to_string();
    for (command, expected) in [
        (&["export", "requests"][..], "\"task_id\":\"a\""),
        (&["reprice", "--dry-run"], "1 attempt"),
        (&["report"], "1 request"),
    ] {
        let command = [command, &["--since", &since]].concat();
        let output = gauge.run(&[&command[..], &["--tz", ZONE]].concat()).ok();
        assert!(output.contains(expected), "{output}");
        assert!(gauge.run(&command).error().contains("is not before"));
    }
}

#[test]
fn a_report_with_no_configuration_says_that_it_has_no_slo() {
    let backend = usual_backend();
    let gauge = Gauge::in_front_of(&backend);
    run_tasks(&gauge, &["a"]);
    assert!(gauge.run(&["report"]).ok().contains("No SLO was applied"));
}

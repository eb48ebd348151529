//! Statements, on a real ledger.

mod manual;
mod sums;

use clap::Parser;

use super::{ledger::Writer, unwatched::watching, *};
use crate::{
    ledger::{Batch, HourlyReading},
    record::{TaskKey, VerdictReport},
    report::{
        Format, render,
        statement::{Statement, StatementFlags, StatementRow, statement},
    },
};

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    flags: StatementFlags,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl CommandLine {
    fn of(arguments: &str) -> Self {
        Self::parse_from(
            ["statement"].into_iter().chain(arguments.split_whitespace().map(|word| word.trim_matches('\''))),
        )
    }
}

impl Writer {
    fn statement_at(&mut self, now: Timestamp, arguments: &str) -> anyhow::Result<Statement> {
        let config = Config::default();
        statement(&mut self.ledger, &config, &CommandLine::of(arguments).flags.parse(&config, now)?, now)
    }

    fn march(&mut self, arguments: &str) -> Statement {
        self.statement_at(at(70 * DAY), &format!("--month 2026-03 {arguments}")).unwrap()
    }
}

fn of_tenant(name: &str, record: Record) -> Record {
    Record { tenant: Some(name.into()), ..record }
}

fn holding(records: Vec<Record>) -> Writer {
    let mut writer = Writer::new(None);
    writer.store(at(70 * DAY), records);
    writer
}

fn each<T: ToString>(statement: &Statement, figure: impl Fn(&StatementRow) -> T) -> Vec<String> {
    statement.rows.iter().map(|row| format!("{}: {}", row.key[0].1, figure(row).to_string())).collect()
}

fn note_kinds(statement: &Statement) -> Vec<&str> {
    statement.notes.iter().map(|note| note.kind).collect()
}

#[test]
fn an_invoice_is_spread_in_whole_cents_over_those_who_used_its_backend() {
    let elsewhere = served(0).with_attempt(|attempt| attempt.backend = "b".into());
    let saved = served(0).after_failure_of("a", 5).with_attempt(|attempt| attempt.backend = "b".into());
    let records = [("w", saved), ("x", served(0).costing("2")), ("y", served(0).costing("2")), ("z", elsewhere)];
    let statement = holding(records.map(|(name, record)| of_tenant(name, record)).into()).march("--invoice a=$5.00");
    assert_eq!(each(&statement, |row| row.adjustment_usd), ["w: -0.34", "x: -0.33", "y: -0.33", "z: 0"]);
    assert_eq!((statement.total.total_usd, statement.invoices[0].difference_usd), (usd("7"), usd("-1")));
    let csv = render(&statement, Format::Csv).unwrap();
    assert!(csv.contains("\nw,2026-03,3,0,0,-0.34,2.66,0,1,2.66,0,false\n"), "{csv}");
}

#[test]
fn an_invoice_says_what_was_uncertain_and_ends_the_uncertainty() {
    let estimated = served(0).costing("2").with_attempt(|attempt| attempt.usage_source = UsageSource::Estimated);
    let partial = served(0).costing("4").with_attempt(|attempt| attempt.cost.missing_price = Some("audio".into()));
    let mut writer = holding(vec![served(0), estimated, partial, served(0).unpriced()]);
    let before = writer.march("");
    assert_eq!((before.total.cost_is_partial, note_kinds(&before)), (true, vec!["unpriced"]));
    let after = writer.march("--invoice a=8");
    let invoice = &after.invoices[0];
    assert_eq!([invoice.ledger_usd, invoice.estimated_usd, invoice.partial_usd], ["7", "2", "4"].map(usd));
    assert_eq!((invoice.unpriced_attempts, after.total.cost_is_partial), (1, false));
}

#[test]
fn an_unpriced_backends_invoice_is_spread_by_tokens() {
    let long = served(0).unpriced().with_attempt(|attempt| attempt.usage.input = Some(34));
    let mut writer = holding(vec![of_tenant("x", served(0).unpriced()), of_tenant("y", long)]);
    assert_eq!(writer.march("").total.cost_per_successful_task_usd, None);
    assert_eq!(each(&writer.march("--invoice a=100"), |row| row.total_usd), ["x: 25", "y: 75"]);
}

#[test]
fn idle_cost_stays_in_its_day_and_follows_the_use_of_the_whole_month() {
    let records = vec![of_tenant("x", served(0).hourly("1")), of_tenant("y", served(DAY).hourly("3"))];
    let hourly_readings = [watching("a", Some("3600"), 86_392..86_412), watching("b", None, 86_412..86_420)].concat();
    let mut writer = Writer::new(None);
    writer.turn(at(70 * DAY), Batch { records, hourly_readings, ..Batch::default() }, &[], None);
    assert_eq!(each(&writer.march(""), |row| row.idle_usd), ["x: 5", "y: 15"]);
    assert_eq!(each(&writer.march("--by day"), |row| row.idle_usd), ["2026-03-01: 8", "2026-03-02: 12"]);
    assert_eq!(
        each(&writer.march("--by day --where tenant=x"), |row| row.idle_usd),
        ["2026-03-01: 2", "2026-03-02: 3"]
    );
}

#[test]
fn a_running_month_is_projected_and_stands_beside_the_one_before() {
    let records = [("gone", 20), ("x", 21), ("x", 31), ("x", 33)].map(|(name, day)| of_tenant(name, served(day * DAY)));
    let mut writer = holding(records.into());
    let april = writer.statement_at(at(41 * DAY), "").unwrap();
    assert_eq!(
        each(&april, |row| format!("{} {}", row.total_usd, row.previous_total_usd.unwrap())),
        ["gone: 0 1", "x: 2 1"]
    );
    assert_eq!(april.projected_total_usd, Some(usd("6")));
    let by_month = writer.statement_at(at(41 * DAY), "--by month").unwrap();
    assert_eq!(each(&by_month, |row| row.previous_total_usd.unwrap()), ["2026-04: 2"]);

    // The ledger began on the 21st, so its first month is not averaged over the days before.
    assert_eq!(writer.statement_at(at(22 * DAY), "").unwrap().projected_total_usd, Some(usd("11")));
    assert_eq!(writer.statement_at(at(41 * DAY), "--month last-month").unwrap().projected_total_usd, None);
}

#[test]
fn a_mixed_task_is_no_free_success() {
    let statement = holding(vec![served(0).in_task("t"), served(0).in_task("t").of_model("z")]).march("--by model");
    assert_eq!(
        each(&statement, |row| row.cost_per_successful_task_usd.is_some()),
        ["m: false", "z: false", "(mixed): false"]
    );
    assert_eq!(
        (statement.total.cost_per_successful_task_usd, note_kinds(&statement)),
        (Some(usd("2")), vec!["mixed_tasks"])
    );
}

#[test]
fn a_statement_reads_no_request_of_a_rolled_up_period() {
    let mut writer = holding(vec![of_tenant("x", served(2 * HOUR)), of_tenant("y", served(3 * HOUR))]);
    writer.build_rollups_before(&Config::default(), at(2 * DAY));
    writer.ledger.run_script("DELETE FROM requests");
    for arguments in ["", "--by day --tz Asia/Kolkata", "--invoice a=3"] {
        assert_eq!(writer.march(arguments).total.usage_usd, usd("2"), "{arguments}");
    }
}

#[test]
fn too_many_groups_keep_their_total_and_can_be_filtered_but_share_no_invoice() {
    let mut writer = holding((0..10_005).map(|user| served(user).labelled("user", &user.to_string())).collect());
    let all = writer.march("--by label.user");
    assert_eq!((all.total.total_usd, note_kinds(&all)), (usd("10005"), vec!["too_many_groups"]));
    assert_eq!(writer.march("--where label.user=10004").total.total_usd, usd("1"));
    let refused = writer.statement_at(at(DAY), "--by label.user --invoice a=1").unwrap_err();
    assert!(refused.to_string().contains("fewer dimensions"), "{refused}");
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    let csv = render(&holding(vec![of_tenant("=1+1", served(0))]).march(""), Format::Csv).unwrap();
    assert!(csv.contains("\n'=1+1,2026-03,1,"), "{csv}");
}

#[test]
fn bad_input_is_refused_with_the_accepted_forms() {
    let mut writer = holding(vec![served(0)]);
    for (arguments, advice) in [
        ("--month March", "2026-11, this-month or last-month"),
        ("--month 2026-13", "is not a month"),
        ("--month 2026-03-02", "is not a month"),
        ("--tz Berlin", "Europe/Berlin"),
        ("--invoice b=1", "is not a backend; use a"),
        ("--invoice 12", "BACKEND=USD"),
        ("--invoice a=1,234", "ambiguous"),
        ("--invoice a=,234.50", "single quotes"),
        ("--invoice a=-1", "negative"),
        ("--invoice a=1 --invoice a=2", "give their sum"),
        ("--month 2026-03 --where day=2026-04-01", "outside 2026-03"),
    ] {
        let error = format!("{:#}", writer.statement_at(at(DAY), arguments).unwrap_err());
        assert!(error.contains(advice), "{arguments}: {error}");
    }
    assert_eq!(writer.statement_at(at(70 * DAY), "--where month=2026-03").unwrap().total.total_usd, usd("1"));
}

/// A request that runs on the hourly backend `gpu` from `second`. Its time is added to `readings`.
fn on_gpu(record: Record, second: u64, length: u64, readings: &mut [HourlyReading]) -> Record {
    let during = at(second * 1000)..at((second + length) * 1000);
    for reading in
        readings.iter_mut().filter(|reading| reading.endpoint.backend == "gpu" && during.contains(&reading.from))
    {
        reading.busy = ms(1000);
        reading.attempt_time = reading.attempt_time + ms(1000);
    }
    Record { arrived_at: during.start, ..record }.ending(Outcome::Ok, length * 1000).with_attempt(|attempt| {
        attempt.backend = "gpu".into();
        attempt.started = Elapsed::ZERO;
        attempt.cost = Cost { source: CostSource::Hourly, pending: true, ..Cost::default() };
    })
}

fn reviewed(task: TaskKey, verdict: Verdict, cost: &str) -> VerdictReport {
    VerdictReport { task, verdict, reason: None, extra_cost: Some(usd(cost)) }
}

//! Rows add up to the total, and the total to the ledger, for any grouping, zone and invoice.

use std::ops::Range;

use fastrand::Rng;

use super::*;
use crate::ledger::Gaps;

const ZONES: [&str; 6] =
    ["UTC", "America/New_York", "Europe/Berlin", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Santiago"];

/// Traffic crowds around these times, at which a month ends or the clocks change in one of the zones.
const TURNS: [&str; 9] = [
    "2026-03-01T05:00Z",
    "2026-03-08T07:00Z",
    "2026-03-29T01:00Z",
    "2026-03-31T18:15Z",
    "2026-03-31T22:00Z",
    "2026-04-01T00:00Z",
    "2026-04-01T04:00Z",
    "2026-04-04T15:00Z",
    "2026-04-05T03:00Z",
];

const GROUPINGS: [&str; 9] =
    ["tenant", "backend", "model", "label.team", "served_model", "outcome,tenant", "task_id", "month", "hour"];

/// A replica runs for this many seconds on each side of a turn.
const WATCHED: u64 = 20;

fn any_ledger(random: &mut Rng) -> Writer {
    let mut batch = Batch::default();
    for turn in TURNS {
        let second = Elapsed::between(at(0), turn.parse().unwrap()).micros() / 1_000_000;
        let seconds = second - WATCHED..second + WATCHED;
        let mut readings =
            [watching("gpu", Some("7.77"), seconds.clone()), watching("unused", Some("1"), seconds)].concat();
        for index in 0..12 {
            let arrival = at(second * 1000 - 2 * HOUR + random.u64(..4 * HOUR));
            let mut record = traffic::request(random.u64(..1 << 40) * 20 + 19, arrival, 3);
            record.tenant = Some(format!("t{}", random.u8(..3)));
            record = record.labelled("team", ["a", "b"][random.usize(..2)]);
            if random.u8(..3) == 0 {
                record = record.in_task(&format!("long-{}", random.u8(..4)));
            }
            batch.records.push(match index {
                0..4 => on_gpu(record, second - 8 + random.u64(..12), random.u64(1..6), &mut readings),
                4 => record.unpriced(),
                5 => record.after_failure_of("hosted", 1),
                _ => record,
            });
        }
        batch.hourly_readings.extend(readings);
    }
    let mut review = |_| {
        let task = task::key_of(random.choice(&batch.records).unwrap());
        reviewed(task, Verdict::Success, &format!("{}.{}", random.u8(..9), random.u16(..)))
    };
    let verdicts: Vec<_> = (0..60).map(&mut review).collect();
    let mut writer = Writer::new(None);
    writer.turn(at(70 * DAY), batch, &verdicts, None);
    writer.store(at(70 * DAY + 1000), Vec::new());
    writer
}

/// The usage, idle cost and extra cost of the rows that `export` writes.
fn exported(writer: &mut Writer, month: Range<Timestamp>) -> [Usd; 3] {
    let mut sums = [Usd::ZERO; 3];
    let ledger = &mut writer.ledger;
    let requests = ledger.scan_requests(month.clone(), Gaps::Without, |entry| {
        sums[0] += entry.record.cost().unwrap_or_default();
        Ok(())
    });
    let idle = ledger.hourly_use(month.clone(), at(80 * DAY), |used| sums[1] += used.idle);
    let tasks = ledger.scan_tasks(month, |task| {
        sums[2] += task.extra_cost.unwrap_or_default();
        Ok(())
    });
    requests.and(idle).and(tasks).unwrap();
    sums
}

/// The same three sums from the SQL views.
fn in_views(writer: &mut Writer, month: Range<Timestamp>) -> [f64; 3] {
    let columns = [
        ("attempts_v1", "arrived_at_us", "cost_usd"),
        ("idle_costs_v1", "minute_us", "cost_usd"),
        ("tasks_v1", "ended_at_us", "extra_cost_usd"),
    ];
    let month = month.start.as_microsecond()..month.end.as_microsecond();
    columns.map(|(view, time, cost)| {
        let rows = writer.ledger.view(view, time);
        rows.iter()
            .filter(|row| month.contains(&row[time].as_i64().unwrap()))
            .filter_map(|row| row[cost].as_f64())
            .sum()
    })
}

fn amounts(row: &StatementRow) -> [Usd; 6] {
    [row.usage_usd, row.idle_usd, row.extra_usd, row.adjustment_usd, row.total_usd, row.unwatched_usd]
}

fn sum<const N: usize>(rows: impl Iterator<Item = [Usd; N]>) -> [Usd; N] {
    rows.fold([Usd::ZERO; N], |sums, row| std::array::from_fn(|index| sums[index] + row[index]))
}

/// Checks the exact figures and the printed ones, across and down.
fn assert_adds_up(statement: &Statement, case: &str) {
    assert_eq!(sum(statement.rows.iter().map(amounts)), amounts(&statement.total), "{case}");
    assert_eq!(statement.rows.iter().map(|row| row.successful_tasks).sum::<u64>(), statement.total.successful_tasks);
    let mut printed = Vec::new();
    for row in statement.shown_rows() {
        let [usage, idle, extra, adjustment, total, _] = amounts(row.exact);
        assert_eq!(usage + idle + extra + adjustment, total, "{case}");
        let read = |text: &String| usd(&text.replace(['$', ','], ""));
        assert!((read(&row.total) - total).to_f64().abs() < 0.01, "{case}");
        assert_eq!(row.parts.iter().map(read).sum::<Usd>(), read(&row.total), "{case}");
        printed.push(row.parts.each_ref().map(read));
    }
    let total = printed.pop().unwrap();
    assert_eq!(sum(printed.into_iter()), total, "{case}");
}

#[test]
fn rows_add_up_to_the_total_and_the_total_to_the_exports_and_the_views() {
    let mut random = Rng::with_seed(18);
    let mut writer = any_ledger(&mut random);
    for round in 0..2 * ZONES.len() {
        if round == ZONES.len() {
            writer.build_rollups_before(&Config::default(), at(40 * DAY));
        }
        let month = ["2026-03", "2026-04"][(round + round / ZONES.len()) % 2];
        let invoices =
            ["gpu", "hosted"].map(|backend| (backend, Usd::from_picos(random.i128(0..900_000) * 10_i128.pow(10))));
        let invoices = &invoices[..round % 3];
        let mut flags = format!("--month {month} --tz {}", ZONES[round % ZONES.len()]);
        flags.extend(invoices.iter().map(|(backend, amount)| format!(" --invoice {backend}={amount}")));
        flags += if random.bool() { " --charge-unwatched" } else { "" };
        let by = *random.choice(&GROUPINGS).unwrap();
        let case = format!("{flags} --by {by}");
        let mut statement = |more: &str| writer.statement_at(at(80 * DAY), &format!("{flags} {more}")).unwrap();

        let by_tenant = statement("");
        let by_day = statement("--by tenant,day");
        let own = statement("--by day --where tenant=t1");
        for other in [&by_tenant, &by_day, &statement(&format!("--by {by}"))] {
            assert_adds_up(other, &case);
            assert_eq!(other.total, by_tenant.total, "{case}");
        }
        for row in &by_tenant.rows {
            let days = by_day.rows.iter().filter(|day| day.key[0] == row.key[0]);
            assert_eq!(sum(days.map(amounts)), amounts(row), "{case}");
            assert!(row.key[0].1 != "t1" || amounts(&own.total) == amounts(row), "{case}");
        }
        for (backend, amount) in invoices {
            let billed = statement(&format!("--by {by} --where backend={backend}"));
            let charged = billed.rows.iter().map(|row| row.total_usd - row.extra_usd);
            assert!(charged.clone().all(|charge| charge.picos() % 10_i128.pow(10) == 0), "{case}");
            assert_eq!(charged.sum::<Usd>(), *amount, "{case}");
        }

        let Statement { since, until, total, .. } = by_tenant;
        let plain = writer.statement_at(at(80 * DAY), &flags.replace("--charge-unwatched", "")).unwrap().total;
        let parts = [plain.usage_usd, plain.idle_usd, plain.extra_usd];
        assert!(parts.iter().all(|&part| part > Usd::ZERO), "{case}");
        assert_eq!(exported(&mut writer, since..until), parts, "{case}");
        for (viewed, part) in in_views(&mut writer, since..until).into_iter().zip(parts) {
            assert!((viewed - part.to_f64()).abs() < 1e-9, "{case}: {viewed} and {part}");
        }
        // From the first turn on, every second of both hourly backends is paid for, whether or not it was watched.
        if invoices.is_empty() {
            let first = TURNS[0].parse::<Timestamp>().unwrap() - std::time::Duration::from_secs(WATCHED);
            let mut price = Elapsed::between(since.max(first), until).seconds() / 3600.0 * (7.77 + 1.0);
            writer.ledger.hourly_use(since..until, at(80 * DAY), |used| price -= used.allocated.to_f64()).unwrap();
            assert!(((total.idle_usd + total.unwatched_usd).to_f64() - price).abs() < 1e-6, "{case}");
        }
    }
}

//! Keeps the output in `docs/statements.md` true.

use super::*;

const PAGE: &str = include_str!("../../../../docs/statements.md");

/// April in Berlin, and the end of March. The GPU came on the last evening, and no proxy ran in its last hour.
fn example() -> Writer {
    let gpu_from = (60 * DAY + 20 * HOUR) / 1000;
    let mut hourly_readings = watching("gpu", Some("32"), gpu_from..gpu_from + 3600);
    let mut records = Vec::new();
    let mut verdicts = Vec::new();
    for (tenant, tasks, cost, on_gpu_for) in
        [("legal", 31, "9.4137", 0), ("search", 58, "14.2251", 900), ("support", 44, "6.0871", 300)]
    {
        for number in 0..tasks {
            let day = if number % 2 == 0 || number % 9 == 0 { 40 } else { 20 };
            let record = of_tenant(tenant, served(day * DAY + number)).costing(cost).with_attempt(|attempt| {
                attempt.backend = "hosted".into();
                if number == 4 {
                    attempt.usage_source = UsageSource::Estimated;
                }
            });
            if tenant == "legal" && number % 6 == 0 {
                verdicts.push(reviewed(task::key_of(&record), Verdict::Failure, "4.50"));
            }
            records.push(record);
        }
        if on_gpu_for > 0 {
            records.push(on_gpu(
                of_tenant(tenant, served(0)),
                gpu_from + 2 * on_gpu_for,
                on_gpu_for,
                &mut hourly_readings,
            ));
        }
    }
    let mut writer = Writer::new(None);
    writer.turn(at(62 * DAY), Batch { records, hourly_readings, ..Batch::default() }, &verdicts, None);
    writer
}

#[test]
fn the_page_shows_what_its_commands_print() {
    let mut writer = example();
    let mut printed = String::new();
    let mut shown = String::new();
    for block in PAGE.split("```console\n$ streamgauge statement ").skip(1) {
        let (arguments, output) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
        let statement = writer.statement_at(at(62 * DAY), arguments).unwrap();
        printed += &render(&statement, CommandLine::of(arguments).format).unwrap();
        shown += output;
    }
    assert!(!shown.is_empty() && shown == printed, "the commands print:\n{printed}");
}

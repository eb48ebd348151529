use std::{collections::BTreeMap, fs::File, io, path::Path};

use flate2::read::GzDecoder;
use serde_json::{Value as Json, json};

use super::format_1;
use crate::{
    ledger::{
        Ledger,
        sql::{Driver, Postgres, PostgresUrl, Sqlite, Value},
        summary::{self, Column, TaskDimensions},
        tests::{Site, Vary, request},
    },
    record::{Elapsed, Record},
    task::Task,
};

fn fixture(name: &str) -> GzDecoder<File> {
    GzDecoder::new(File::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/ledgers").join(name)).unwrap())
}

/// Returns a site that holds the released fixture of format 1. That format's tables are the same on both databases.
fn site_of_format_1() -> Site {
    let site = Site::new();
    let file = site.folder.path().join("ledger.db");
    io::copy(&mut fixture("format-1.db.gz"), &mut File::create(&file).unwrap()).unwrap();
    if Ledger::file_of(&site.location).is_some() {
        return site;
    }
    let mut source = Sqlite::open(&file, false).unwrap();
    let mut copy = Postgres::connect(&PostgresUrl::parse(&site.location).unwrap()).unwrap();
    let definitions = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY type DESC";
    source.query(definitions, &[], &mut |row| copy.script(row.text(0)?)).unwrap();
    for table in source.tables().unwrap() {
        let width = source.columns(&table).unwrap().len();
        let mut values = Vec::<Value>::new();
        let mut keep = |row: crate::ledger::sql::Row| {
            values.extend((0..width).map(|column| row.owned(column)));
            Ok(())
        };
        source.query(&format!("SELECT * FROM {table}"), &[], &mut keep).unwrap();
        if !values.is_empty() {
            copy.insert(&table, "", width, &values).unwrap();
        }
    }
    site
}

fn has_views(ledger: &mut Ledger) -> bool {
    !ledger.sql.0.columns("requests_v1").unwrap().is_empty()
}

#[test]
fn format_1_migrates_whole_in_steps_that_any_process_can_continue() {
    let site = site_of_format_1();
    let mut server = site.replica();
    let before = (server.ledger.all_entries(), server.ledger.all_tasks());
    let expected: Json = serde_json::from_reader(fixture("format-1.json.gz")).unwrap();
    let costs = |rows: &Json| Vec::from_iter(rows.as_array().unwrap().iter().map(|row| row["cost_usd"].clone()));
    let records: Vec<_> = before.0.iter().map(|entry| &entry.record).collect();
    assert_eq!(costs(&json!(records)), costs(&expected["requests"]));
    assert_eq!(before.1.len(), expected["tasks"].as_array().unwrap().len());

    let mut steps = Vec::new();
    while server.ledger.needs_backfill().unwrap() {
        assert!(!has_views(&mut server.ledger), "a view would leave out the rows that are not rewritten yet");
        // A step that is cut short leaves no trace, and the next process takes it again.
        let interrupted = server.ledger.dry_run(Ledger::backfill).unwrap().unwrap().to_string();
        assert_eq!(site.open().backfill().unwrap().unwrap().to_string(), interrupted);
        steps.push(interrupted);
    }
    assert!(steps.len() > 4 && steps[steps.len() - 1].ends_with("(100%)"), "{steps:?}");
    assert!(server.ledger.all_entries() == before.0);
    let tasks = server.ledger.all_tasks();
    let by_key = |tasks: &[Task]| BTreeMap::from_iter(tasks.iter().map(|task| (task.key.clone(), json!(task))));
    assert_eq!(by_key(&tasks), by_key(&before.1));
    let outcome =
        |task: &Task| TaskDimensions::read(&task.dimensions).unwrap().value(Column::Outcome) != summary::Value::Missing;
    assert!(tasks.iter().all(outcome) && !before.1.iter().any(outcome));
    server.ledger.assert_views_equal_exports();
    assert!(!server.ledger.view("idle_costs_v1", "minute").is_empty());
}

#[test]
fn a_server_stores_and_changes_rows_while_they_are_migrated() {
    let site = site_of_format_1();
    let mut server = site.replica();
    let old = server.ledger.all_tasks().into_iter().find(|task| task.key.tenant.is_none()).unwrap();
    for millis in (0..).step_by(1000) {
        server.store(millis + 500, &[&request(millis).for_task(&old.key.id)]);
        if server.ledger.backfill().unwrap().is_none() {
            assert_eq!(server.task(&old.key.id).requests, old.requests + millis / 1000 + 1);
            break;
        }
    }
    server.ledger.assert_views_equal_exports();
}

#[test]
fn hidden_reasoning_of_format_1_is_told_from_its_times() {
    let is_hidden = |reasoning, first_answer, tpot| {
        let ms = |millis| Some(Elapsed::from_millis(millis));
        let mut record = Record {
            first_token: ms(100),
            first_answer: ms(first_answer),
            last_token: ms(300),
            tpot: ms(tpot),
            ..request(0)
        };
        record.attempts[0].usage.output = Some(6);
        record.attempts[0].usage.reasoning = reasoning;
        format_1::upgrade(&mut record);
        record.reasoning_hidden
    };
    assert!(!is_hidden(None, 100, 40));
    assert!(is_hidden(Some(2), 100, 66), "none of it was streamed");
    assert!(is_hidden(Some(2), 200, 33), "a summary was streamed");
    assert!(!is_hidden(Some(2), 200, 40), "all of it was streamed");
}

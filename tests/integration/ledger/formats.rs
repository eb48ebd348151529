//! Every build opens a ledger of every format, and reads from it what the build that wrote it did.

use std::{fs, io::Read, path::Path};

use flate2::read::GzDecoder;
use serde_json::Value;

use super::export;
use crate::support::{Backend, Gauge, Reply, Setup, wait_until};

fn fixture(name: &str) -> Vec<u8> {
    let (path, mut bytes) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/ledgers").join(name), vec![]);
    GzDecoder::new(fs::File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

/// Later builds may add fields.
fn assert_holds(found: &Value, expected: &Value, path: &str) {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(name, field)| assert_holds(&found[name], field, &format!("{path}.{name}")));
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            found.iter().zip(expected).for_each(|(found, expected)| assert_holds(found, expected, path));
        }
        _ => assert_eq!(found, expected, "{path}"),
    }
}

#[test]
fn a_ledger_of_each_format_is_read_whole() {
    let current = Gauge::in_front_of(&Backend::always(Reply::error(500)));
    let ledger = rusqlite::Connection::open(current.setup.path("streamgauge.db")).unwrap();
    let newest: u32 = ledger.query_row("SELECT format FROM streamgauge", [], |row| row.get(0)).unwrap();

    for format in 1..=newest {
        let setup = Setup::new().file("streamgauge.db", fixture(&format!("format-{format}.db.gz")));
        let expected: Value = serde_json::from_slice(&fixture(&format!("format-{format}.json.gz"))).unwrap();
        for what in ["requests", "tasks"] {
            assert!(expected[what].as_array().unwrap().len() > 50);
            assert_holds(&export(&setup, what).into(), &expected[what], what);
        }
        for (arguments, report) in expected["reports"].as_object().unwrap() {
            assert_holds(&setup.run(&arguments.split(' ').collect::<Vec<_>>()).json(), report, arguments);
        }
    }
}

#[test]
fn csv_columns_stay_in_their_released_places() {
    let setup = Setup::new().file("streamgauge.db", fixture("format-1.db.gz"));
    for (list, command, keys) in [
        ("requests", "export requests", 0),
        ("attempts", "export attempts", 0),
        ("tasks", "export tasks", 0),
        ("idle", "export idle", 0),
        ("scorecard", "report --by model", 1),
    ] {
        let csv = setup.run(&format!("{command} --format csv").split(' ').collect::<Vec<_>>()).stdout;
        let header: Vec<_> = csv.lines().next().unwrap().split(',').skip(keys).collect();
        let path = format!("{}/src/report/column_order/{list}.txt", env!("CARGO_MANIFEST_DIR"));
        let listed = fs::read_to_string(&path).unwrap();
        assert_eq!(header, listed.lines().collect::<Vec<_>>(), "a new column goes at the end of {path}");
    }
}

#[test]
fn a_command_or_a_server_migrates_format_1_and_gives_it_the_views() {
    let expected: Value = serde_json::from_slice(&fixture("format-1.json.gz")).unwrap();
    let old_ledger = || Setup::new().file("streamgauge.db", fixture("format-1.db.gz"));
    let rows_in_view = |setup: &Setup| {
        let ledger = rusqlite::Connection::open(setup.path("streamgauge.db")).unwrap();
        ledger.query_row("SELECT count(outcome) FROM requests_v1", [], |row| row.get::<_, u32>(0)).ok()
    };
    let requests = Some(expected["requests"].as_array().unwrap().len() as u32);

    let setup = old_ledger();
    let logs = [(); 2].map(|()| setup.run(&["report"]).stderr);
    assert!(logs[0].contains("safe to interrupt: minutes up to 20"), "{logs:?}");
    assert!(logs[0].contains("the ledger is migrated") && !logs[1].contains("migrat"), "{logs:?}");
    assert_eq!(rows_in_view(&setup), requests);

    let backend = Backend::always(Reply::error(500));
    let gauge = old_ledger().backend(&backend).start();
    wait_until("the views", || rows_in_view(&gauge.setup) == requests);
}

#[test]
fn the_newest_fixture_has_the_tables_of_a_new_ledger() {
    let tables = |setup: &Setup| {
        let ledger = rusqlite::Connection::open(setup.path("streamgauge.db")).unwrap();
        let columns = "SELECT group_concat(t.name || '.' || c.name, ' ' ORDER BY t.name, c.cid), \
            (SELECT format FROM streamgauge) FROM sqlite_schema t, pragma_table_info(t.name) c";
        ledger.query_row(columns, [], |row| Ok((row.get::<_, String>(0)?, row.get::<_, u32>(1)?))).unwrap()
    };
    let current = tables(&Gauge::in_front_of(&Backend::always(Reply::error(500))).setup);
    let fixture = Setup::new().file("streamgauge.db", fixture(&format!("format-{}.db.gz", current.1)));
    assert_eq!(tables(&fixture), current, "a change to the tables needs a new format");
}

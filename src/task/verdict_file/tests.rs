use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::record::Verdict::{Failure, Success};

fn verdicts(bytes: impl AsRef<[u8]>) -> Vec<(String, Verdict)> {
    let rows =
        parse(bytes.as_ref()).unwrap_or_else(|problems| panic!("{problems:?} in {}", bytes.as_ref().escape_ascii()));
    rows.into_iter().map(|row| (row.task_id, row.verdict)).collect()
}

fn problems(bytes: impl AsRef<[u8]>) -> Vec<(usize, String)> {
    parse(bytes.as_ref()).unwrap_err().into_iter().map(|problem| (problem.line, problem.message)).collect()
}

fn bad_lines(bytes: impl AsRef<[u8]>) -> Vec<usize> {
    problems(bytes).into_iter().map(|(line, _)| line).collect()
}

const FORMS: &[&str] = &[
    "task_id,verdict\na,success\ncafé,failure\n",
    "task_id,verdict\r\na,success\r\ncafé,failure",
    "task_id,verdict\ra,success\rcafé,failure\r",
    "sep=;\nTask ID;Verdict\na;TRUE\ncafé;FALSE\n",
    "VERDICT\tTASK_ID\nPass\ta\nFail\tcafé\n",
    "Nightly \"run, of 3 May;;\n\n;;\n;id;passed\n;a;yes\n;;\n\n;café;no\n;;\n",
    "\"task\", \"success\"\n \"a\" , 1 \ncafé, 0,,\n",
    "task_id,verdict\na,1.0\n\u{feff}task_id,verdict\ncafé,0.0\n",
    "id,task_id,status,verdict\n1,a,done,success\n2,café,done,failure\n",
    "a,success\ncafé,failure\n",
    "```csv\ntask_id,verdict\na,success\ncafé,failure\n```\n",
    "# run 7\n{\"id\":\"a\",\"pass\":1}\n// next\n{\"id\":\"café\",\"pass\":0}\n#",
    "{\"task_id\":\"a\",\"verdict\":\"success\"}\n\n{\"task_id\":\"caf\\u00e9\",\"verdict\":\"failure\"}\n",
    "{\"TaskId\":\"a\",\"passed\":true,\"log\":[{}]}\r\n{\n \"id\": \"café\",\n \"correct\": 0\n}",
    " [ {\"task_id\":\"a\",\"verdict\":\"PASS\"},\n{\"task_id\":\"café\",\"verdict\":false} ]",
];

#[test]
fn every_form_in_every_encoding_reads_the_same() {
    let expected = [("a".to_owned(), Success), ("café".to_owned(), Failure)];
    for form in FORMS {
        for text in [form.to_string(), format!("\u{feff}{form}")] {
            assert_eq!(verdicts(&text), expected, "{text}");
            assert_eq!(
                verdicts(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
                expected,
                "{text}"
            );
            assert_eq!(
                verdicts(text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>()),
                expected,
                "{text}"
            );
        }
    }
    assert_eq!(verdicts(b"task_id,verdict\na,yes\ncaf\xe9,no"), expected);
}

#[test]
fn a_row_keeps_its_line_tenant_and_reason() {
    let rows =
        parse(b"Title\n\ntask_id,verdict,tenant,reason\n\n\na,no,acme,\"two\nlines, \"\"quoted\"\"\"\nb,yes,,\n")
            .unwrap();
    let reason = Some("two\nlines, \"quoted\"".into());
    let plain = Row {
        line: 8,
        task_id: "b".into(),
        tenant: None,
        verdict: Success,
        reason: None,
        extra_cost: None,
        has_ignored_cost: false,
    };
    assert_eq!(rows[1], plain);
    let tenant = Some("acme".into());
    assert_eq!(rows[0], Row { line: 6, task_id: "a".into(), tenant, verdict: Failure, reason, ..plain });
}

#[test]
fn an_extra_cost_is_read_as_a_spreadsheet_saves_it() {
    for text in [
        "task_id,verdict,extra_cost_usd\na,yes,\"$1,234.50\"\nb,no,\n",
        "Task;Verdict;Extra cost\na;yes;1.234,50\nb;no\n",
        "{\"id\":\"a\",\"pass\":1,\"extra_cost_usd\":1234.5}\n{\"id\":\"b\",\"pass\":0,\"extra_cost_usd\":null}",
    ] {
        let costs: Vec<_> = parse(text.as_bytes()).unwrap().into_iter().map(|row| row.extra_cost).collect();
        assert_eq!(costs, ["1234.5".parse().ok(), None], "{text}");
    }
    assert_eq!(bad_lines("id,pass,extra_cost_usd\na,1,-1\nb,1,\"1,234\"\nc,1,1e9\nd,1,0\n"), [2, 3, 4]);
    assert!(parse(b"id,pass,cost_usd\na,1,4.5").unwrap()[0].has_ignored_cost);
}

#[test]
fn a_quoted_reason_may_hold_lines_that_look_like_rows() {
    assert_eq!(
        verdicts("task_id,verdict,reason\na,no,\"Checks:\ncompiles, yes\ntests, no\"\n"),
        [("a".into(), Failure)]
    );
}

#[test]
fn ids_stay_as_they_are_written() {
    assert_eq!(verdicts("{\"id\":123456789012345678901234567890,\"pass\":1}")[0].0, "123456789012345678901234567890");
    let ids: Vec<_> = verdicts("id,pass\n007,1\n'=1+1,1\n'quoted,1\nid,1").into_iter().map(|(id, _)| id).collect();
    assert_eq!(ids, ["007", "=1+1", "'quoted", "id"]);
}

#[test]
fn every_bad_row_is_named_by_its_line() {
    let found = problems("task_id,verdict\r\na,yes\r\n\r\nb,maybe\r\n,no\r\nc,\r\nd,e,yes\r\nf,0.5\r\n");
    assert_eq!(found.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [4, 5, 6, 7, 8]);
    assert!(found[0].1.contains("\"maybe\"") && found[0].1.contains("success or failure"), "{found:?}");
    assert_eq!(
        bad_lines("{\"id\":\"a\",\"pass\":1}\n{\"id\":\"b\"\n\n[]\n{\"id\":\"c\"}\n{\"id\":[],\"pass\":1}"),
        [2, 4, 5, 6]
    );
    assert_eq!(bad_lines("[{\"id\":\"a\",\"pass\":1},\n{\"id\":\"b\",\"pass\":null}]"), [2]);
    assert_eq!(bad_lines(b"task_id,verdict\n\xc3\xa9,yes\n\xff,no"), [3]);
    assert_eq!(bad_lines("task_id,verdict\na\0,yes"), [2]);
}

#[test]
fn what_could_be_misread_is_refused() {
    for (text, cause) in [
        ("task_id,verdict,reason\na,no,\"cut\nb,yes,\nc,yes,\n", "never closed"),
        ("task_id,verdict,reason\na,no,\"cut\nb,yes,\nc,yes,\"cut\n", "never closed"),
        ("Title\na,no\ntask_id,verdict\nz,yes\n", "above the header"),
        ("task_id,result,passed\na,success,false", "`result` and `passed`"),
        ("{\"id\":\"a\",\"verdict\":1,\"verdict\":0}", "could be the verdict"),
        ("a,1,failure\n", "no header"),
        ("name,grade\na,yes", "no header"),
        ("task_id,verdict\n", "no verdicts"),
        ("", "no verdicts"),
        ("PK\x03\x04", "save the sheet as CSV"),
    ] {
        let found = problems(text);
        assert!(found[0].1.contains(cause), "{text}: {found:?}");
    }
}

#[test]
fn empty_rows_and_cells_do_not_hide_two_columns_without_a_header() {
    let rows = parse(b",,\n007,pass,\n-5,fail,").unwrap();
    assert_eq!(rows.iter().map(|row| (row.line, &*row.task_id)).collect::<Vec<_>>(), [(2, "007"), (3, "-5")]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_gives_rows_or_problems_on_lines_that_exist(
        form in prop::sample::select(FORMS),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\"\n,;{}[\0\xff\xc3 "[..])), 1..5),
    ) {
        let mut bytes = form.as_bytes().to_vec();
        for (at, byte) in damage {
            bytes.insert(at.index(bytes.len()), byte);
        }
        let last = 1 + bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
        match parse(&bytes) {
            Ok(rows) => prop_assert!(rows.iter().all(|row| (1..=last).contains(&row.line) && !row.task_id.is_empty())),
            Err(problems) => prop_assert!(problems.iter().all(|problem| (1..=last).contains(&problem.line))),
        }
    }
}

//! Files in the shapes that evaluation tools write.

use super::*;

const HUMAN_EVAL: &str = r#"{"task_id": "HumanEval/0", "completion": "    return 1\n", "result": "passed", "passed": true}
{"task_id": "HumanEval/1", "completion": "    pass\n", "result": "failed: ", "passed": false}
{"task_id": "HumanEval/2", "completion": "    while 1: pass\n", "result": "timed out", "passed": false}
"#;

const TERMINAL_BENCH: &str = r#"{
  "id": "0b9c",
  "results": [
    {"id": "51aa", "task_id": "sort-logs", "is_resolved": true, "parser_results": {"test_order": "passed"}},
    {"id": "52bb", "task_id": "fix-cron", "is_resolved": false, "failure_mode": "unset"},
    {"id": "53cc", "task_id": "build-db", "is_resolved": null, "failure_mode": "agent_timeout"}
  ],
  "accuracy": 0.33
}"#;

const PROMPTFOO: &str = r#"{"evalId": "eval-1", "results": {"version": 3, "prompts": [{"raw": "{{q}}"}], "results": [
  {"id": "9f", "success": true, "response": {"metadata": {"http": {"headers": {"x-task-id": "t1"}}}}},
  {"id": "a0", "success": false, "response": {"metadata": {"http": {"headers": {"x-task-id": "t2"}}}}}
]}}"#;

const INSPECT: &str = r#"{"version": 2, "status": "success", "results": {"stderr": NaN}, "samples": [
  {"id": 1, "epoch": 1, "uuid": "u1", "scores": {"match": {"value": "C", "answer": "NaN \\\" Infinity"}}},
  {"id": 1, "epoch": 2, "uuid": "u2", "scores": {"match": {"value": "I"}}},
  {"id": 2, "epoch": 1, "uuid": "u3", "scores": {}, "error": {"message": "timed out"}}
]}"#;

const SWE_BENCH: &str = r#"{
    "total_instances": 5,
    "completed_ids": ["tide__tide-1", "tide__tide-2"],
    "incomplete_ids": ["tide__tide-5"],
    "empty_patch_ids": ["tide__tide-4"],
    "resolved_ids": ["tide__tide-1"],
    "unresolved_ids": ["tide__tide-2"],
    "error_ids": ["tide__tide-3"],
    "schema_version": 2
}"#;

const JUNIT: &str = r#"<?xml version="1.0" encoding="utf-8"?>
<testsuites><testsuite name="pytest"><properties><property name="task_id" value="of the suite"/></properties>
<testcase classname="test_tide" name="test_low[a&amp;b]" time="0.1"/>
<testcase classname="test_tide" name="test_high"><properties><property name="task_id" value="t2"/></properties>
  <failure message="assert 'noon' == 'six'"><![CDATA[<testcase name="quoted"/>]]></failure></testcase>
<testcase classname="test_tide" name="test_neap"><skipped message="no moon"/></testcase>
<testcase classname="test_tide" name="test_ebb"><error message="in a fixture"/></testcase>
<testcase classname="test_tide" name="test_flaky"><flakyFailure/><system-out>error</system-out></testcase>
</testsuite></testsuites>"#;

/// Takes flags as the command does, without their dashes.
fn mapping(flags: &str) -> Mapping {
    let flag = |name: &str| flags.split(' ').find_map(|flag| flag.strip_prefix(name)).map(str::to_owned);
    let missing = flag("missing=").map(|word| if word == "skip" { Missing::Skip } else { Missing::Failure });
    Mapping { rows: flag("rows="), id: flag("id="), verdict: flag("verdict="), missing }
}

/// Returns each row's id after a plus or a minus, and then the skipped lines.
fn read(text: &str, flags: &str) -> String {
    let Contents { rows, skipped } = super::super::parse(text.as_bytes(), &mapping(flags)).unwrap();
    let rows = rows.iter().map(|row| format!("{}{}", if row.verdict == Success { '+' } else { '-' }, row.task_id));
    rows.chain(skipped.iter().map(|row| format!("{:?}@{}", row.cause, row.line))).collect::<Vec<_>>().join(" ")
}

fn refusal(text: &str, flags: &str) -> String {
    let problems = super::super::parse(text.as_bytes(), &mapping(flags)).unwrap_err();
    problems.iter().map(|problem| format!("{}: {}\n", problem.line, problem.message)).collect()
}

#[test]
fn each_tools_file_loads_with_its_flags() {
    let inspect = "rows=/samples id=uuid verdict=/scores/match/value";
    for (text, flags, expected) in [
        (HUMAN_EVAL, "verdict=passed", "+HumanEval/0 -HumanEval/1 -HumanEval/2"),
        (TERMINAL_BENCH, "rows=/results verdict=is_resolved", "+sort-logs -fix-cron NoVerdict@6"),
        (TERMINAL_BENCH, "rows=results verdict=/is_resolved missing=failure", "+sort-logs -fix-cron -build-db"),
        (PROMPTFOO, "rows=/results/results id=/response/metadata/http/headers/x-task-id", "+t1 -t2"),
        (INSPECT, &format!("{inspect} missing=skip"), "+u1 -u2 NoVerdict@4"),
        (INSPECT, &format!("{inspect} missing=failure"), "+u1 -u2 -u3"),
        (SWE_BENCH, "", "-tide__tide-4 +tide__tide-1 -tide__tide-2 -tide__tide-3"),
        (JUNIT, "", "+test_low[a&b] -t2 -test_ebb +test_flaky TestSkipped@6"),
        (JUNIT, "id=task_id missing=skip", "-t2 NoId@3 TestSkipped@6 NoId@7 NoId@8"),
        ("Case;Id;Grade;Status\nx;1;C;done\ny;2;I;done", "id=case verdict=Grade", "+x -y"),
        (r#"[{"a/b": {"~": ["x"]}, "ok": 1}]"#, "id=/a~1b/~0/0 verdict=ok", "+x"),
    ] {
        assert_eq!(read(text, flags), expected, "{flags}");
    }
}

#[test]
fn a_refusal_says_what_is_there_and_which_flag_would_help() {
    for (text, flags, advice) in [
        (HUMAN_EVAL, "", "1: both `result` and `passed` could be the verdict; choose one with --verdict"),
        (TERMINAL_BENCH, "", "it has `id`, `results`, `accuracy`; try --rows /results"),
        (TERMINAL_BENCH, "verdict=is_resolved", "try --rows /results"),
        (
            TERMINAL_BENCH,
            "rows=/results",
            "4: the object needs the fields `task_id` and `verdict`, or --id and --verdict",
        ),
        (PROMPTFOO, "", "try --rows /results/results or --rows /results/prompts"),
        (PROMPTFOO, "rows=/results", "it is not an array; the keys are `version`, `prompts`, `results`"),
        (PROMPTFOO, "rows=/results/rows", "where \"rows\" should be, the keys are `version`, `prompts`, `results`"),
        (INSPECT, "rows=/samples verdict=/scores/match", "must be text, a number, true or false; the keys are `value`"),
        (
            INSPECT,
            "rows=/samples verdict=/scores/match/value",
            "4: other rows have the field; to load those, add --missing",
        ),
        (
            INSPECT,
            "rows=/samples verdict=/scores/mach/value missing=failure",
            "\"mach\" should be, the keys are `match`",
        ),
        (&TERMINAL_BENCH[..150], "rows=/results", "5: not valid JSON"),
        ("name,grade\na,yes", "", "--id and --verdict to name others; the columns are `name`, `grade`"),
        ("name,grade\na,yes", "id=name verdict=score", "--verdict \"score\" finds nothing; the columns are `name`"),
        ("id,verdict\na,yes", "rows=/results", "--rows is for JSON"),
        ("id,status,status\na,PASS,FAIL", "verdict=status", "rename one of them"),
        ("id,grade\na,\n", "verdict=grade", "holds no verdicts"),
        (r#"{"id": "a", "verdict": NaN}"#, "", "null or NaN"),
        (r#"{"id": "a", "verdict": -Infinity}"#, "", "\"-Infinity\" is not a verdict"),
        (JUNIT, "id=case", "the test has no \"case\"; it has `classname`, `name`, `time`, `full_name`"),
        (JUNIT, "verdict=status", "leave out --rows and --verdict"),
        (JUNIT.trim_end_matches("</testsuite></testsuites>"), "", "the file ends before its elements do"),
    ] {
        let found = refusal(text, flags);
        assert!(found.contains(advice), "{flags}: {found}");
    }
}

#[test]
fn tests_of_one_name_in_two_classes_are_not_taken_for_one_task() {
    let text = r#"<testsuite><testcase classname="a" name="t"/><testcase classname="b" name="t"><failure/></testcase></testsuite>"#;
    assert!(refusal(text, "").contains("--id full_name"));
    assert_eq!(read(text, "id=full_name"), "+a.t -b.t");
}

#[test]
fn xml_defines_and_expands_no_entity() {
    let body = r#"<testsuite><testcase name="&name;"/></testsuite>"#;
    assert!(refusal(&format!(r#"<!DOCTYPE testsuite [<!ENTITY name "a">]>{body}"#), "").contains("DOCTYPE"));
    assert!(refusal(body, "").contains("not valid XML"));
}

#[test]
fn an_export_of_tasks_reports_only_what_was_reported() {
    let csv = "id,verdict,verdict_source,review\na,failure,reported,no\nb,success,inferred,no\nc,abandoned,inferred,no\nd,,,yes";
    for flags in ["", "verdict=verdict", "missing=failure"] {
        assert_eq!(read(csv, flags), "-a NotReported@3 NotReported@4 NotReported@5");
    }
    assert_eq!(read(csv, "verdict=review"), "-a -b -c +d");
    assert_eq!(read(r#"{"id": "b", "verdict": "success", "verdict_source": "inferred"}"#, ""), "NotReported@1");
}

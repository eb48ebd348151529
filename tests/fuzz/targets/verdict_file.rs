//! Input: a file of verdicts.
#![no_main]

use streamgauge_fuzz::{
    record::Verdict,
    verdict_file::{self, Mapping, Missing},
};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let lines = 1..=file.iter().filter(|byte| b"\r\n".contains(byte)).count() + 1;
    let mapped = Mapping {
        rows: Some("/results".into()),
        id: Some("task_id".into()),
        verdict: Some("/scores/0".into()),
        missing: Some(Missing::Failure),
    };
    for mapping in [Mapping::default(), mapped] {
        match verdict_file::parse(file, &mapping) {
            Ok(contents) => {
                for row in contents.rows {
                    assert!(lines.contains(&row.line) && !row.task_id.is_empty(), "{row:?}");
                    assert!(matches!(row.verdict, Verdict::Success | Verdict::Failure), "{row:?}");
                }
            }
            Err(problems) => {
                assert!(!problems.is_empty());
                for problem in problems {
                    // A message goes to a terminal.
                    assert!(
                        lines.contains(&problem.line) && !problem.message.contains(char::is_control),
                        "{problem:?}"
                    );
                }
            }
        }
    }
});

//! Recognizes the names of columns and JSON fields, and the words for a verdict.

use super::{Problem, Row};
use crate::record::{Verdict, amount};

/// The first name of each list is preferred. Another name is accepted only if it is the only match.
const TASK_NAMES: &[&str] = &["taskid", "xtaskid", "task", "id"];
const VERDICT_NAMES: &[&str] = &["verdict", "result", "outcome", "status", "success", "pass", "passed", "correct"];
const EXTRA_COST_NAMES: &[&str] = &["extracostusd", "extracost"];

const SUCCESS_WORDS: [&str; 9] = ["success", "succeeded", "true", "pass", "passed", "yes", "y", "1", "1.0"];
const FAILURE_WORDS: [&str; 8] = ["failure", "false", "fail", "failed", "no", "n", "0", "0.0"];

pub fn parse_verdict(text: &str) -> Result<Verdict, String> {
    let is_in = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    if is_in(&SUCCESS_WORDS) {
        Ok(Verdict::Success)
    } else if is_in(&FAILURE_WORDS) {
        Ok(Verdict::Failure)
    } else {
        let shown: String = text.trim().chars().take(40).collect();
        Err(format!(
            "{shown:?} is not a verdict; write success or failure, true or false, pass or fail, yes or no, 1 or 0"
        ))
    }
}

/// The position of each value in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Columns {
    task: usize,
    verdict: usize,
    tenant: Option<usize>,
    reason: Option<usize>,
    extra_cost: Option<usize>,
    has_ignored_cost: bool,
    /// True for a file with semicolons, which spreadsheets write where the decimal mark is a comma.
    pub may_have_decimal_comma: bool,
}

impl Columns {
    pub const WITHOUT_HEADER: Self = Self {
        task: 0,
        verdict: 1,
        tenant: None,
        reason: None,
        extra_cost: None,
        has_ignored_cost: false,
        may_have_decimal_comma: false,
    };

    /// Returns `None` unless the names include a task and a verdict, and an error if either is ambiguous.
    pub fn find<'a>(names: impl Iterator<Item = &'a str>) -> Option<Result<Self, String>> {
        let names: Vec<String> = names
            .map(|name| name.chars().filter(|letter| letter.is_alphanumeric()).collect::<String>().to_lowercase())
            .collect();
        let task = pick(&names, TASK_NAMES, "task_id")?;
        let verdict = pick(&names, VERDICT_NAMES, "verdict")?;
        let position = |wanted: &str| names.iter().position(|name| name == wanted);
        Some(task.and_then(|task| {
            let extra_cost = pick(&names, EXTRA_COST_NAMES, "extra_cost_usd").transpose()?;
            Ok(Self {
                task,
                verdict: verdict?,
                tenant: position("tenant"),
                reason: position("reason"),
                extra_cost,
                has_ignored_cost: extra_cost.is_none() && names.iter().any(|name| name.contains("cost")),
                may_have_decimal_comma: false,
            })
        }))
    }

    /// Builds a row. `cell` returns the text of a column, which is empty if the row has no such cell.
    pub fn row(&self, line: usize, cell: impl Fn(usize) -> Result<String, String>) -> Result<Row, Problem> {
        let text = |column| cell(column).map(|text| Some(text.trim().to_owned()).filter(|text| !text.is_empty()));
        let optional = |column: Option<usize>| column.map_or(Ok(None), text);
        let extra_cost = |text: String| {
            let text = if self.may_have_decimal_comma { amount::with_decimal_point(&text) } else { text };
            amount::parse_extra_cost(&text).map_err(|problem| format!("the extra cost {problem}"))
        };
        let read = || {
            Ok(Row {
                line,
                task_id: text(self.task)?.ok_or("the task id is missing")?,
                verdict: parse_verdict(&text(self.verdict)?.ok_or("the verdict is missing")?)?,
                tenant: optional(self.tenant)?,
                reason: optional(self.reason)?,
                extra_cost: optional(self.extra_cost)?.map(extra_cost).transpose()?,
                has_ignored_cost: self.has_ignored_cost,
            })
        };
        read().map_err(|message| Problem { line, message })
    }
}

fn pick(names: &[String], accepted: &[&str], proper_name: &str) -> Option<Result<usize, String>> {
    let among =
        |accepted: &[&str]| -> Vec<usize> { (0..names.len()).filter(|&at| accepted.contains(&&*names[at])).collect() };
    let mut matches = among(&accepted[..1]);
    if matches.is_empty() {
        matches = among(accepted);
    }
    match matches[..] {
        [] => None,
        [only] => Some(Ok(only)),
        [one, other, ..] => Some(Err(format!(
            "both `{}` and `{}` could be the {proper_name}; name exactly one of them `{proper_name}`",
            names[one], names[other]
        ))),
    }
}

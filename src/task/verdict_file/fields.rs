//! Recognizes the names of columns and JSON fields, and the words for a verdict.

use super::{Entry, Mapping, Missing, Problem, Row, SkipCause, Skipped};
use crate::record::{Verdict, amount};

/// The first name of each list is preferred. Another name is accepted only if it is the only match.
const TASK_NAMES: &[&str] = &["taskid", "xtaskid", "task", "id"];
const VERDICT_NAMES: &[&str] = &["verdict", "result", "outcome", "status", "success", "pass", "passed", "correct"];
const EXTRA_COST_NAMES: &[&str] = &["extracostusd", "extracost"];

const SUCCESS_WORDS: &[&str] =
    &["success", "succeeded", "true", "pass", "passed", "yes", "y", "1", "1.0", "correct", "c"];
const FAILURE_WORDS: &[&str] = &["failure", "false", "fail", "failed", "no", "n", "0", "0.0", "incorrect", "i"];
const MAX_NAMES_LISTED: usize = 40;

pub fn parse_verdict(text: &str) -> Result<Verdict, String> {
    let is_in = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    if is_in(SUCCESS_WORDS) {
        Ok(Verdict::Success)
    } else if is_in(FAILURE_WORDS) {
        Ok(Verdict::Failure)
    } else {
        let shown: String = text.trim().chars().take(40).collect();
        Err(format!(
            "{shown:?} is not a verdict; write success or failure, true or false, pass or fail, correct or \
             incorrect, yes or no, 1 or 0"
        ))
    }
}

/// Why some names are not those of a row.
pub enum Mismatch {
    /// None of them is the task's, or none is the verdict's.
    Absent,
    Ambiguous(String),
}

/// The position of each value in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Columns {
    task: usize,
    verdict: usize,
    tenant: Option<usize>,
    reason: Option<usize>,
    extra_cost: Option<usize>,
    /// Our own export says here whether its verdict was reported.
    verdict_source: Option<usize>,
    missing: Option<Missing>,
    is_verdict_named: bool,
    has_ignored_cost: bool,
    /// True for a file with semicolons, which spreadsheets write where the decimal mark is a comma.
    pub may_have_decimal_comma: bool,
}

impl Columns {
    pub fn without_header(mapping: &Mapping) -> Self {
        Self {
            task: 0,
            verdict: 1,
            tenant: None,
            reason: None,
            extra_cost: None,
            verdict_source: None,
            missing: mapping.missing,
            is_verdict_named: false,
            has_ignored_cost: false,
            may_have_decimal_comma: false,
        }
    }

    pub fn find(written: &[&str], mapping: &Mapping) -> Result<Self, Mismatch> {
        let mut names: Vec<String> = written.iter().map(|name| simplified(name)).collect();
        let [named_task, named_verdict] =
            [&mapping.id, &mapping.verdict].map(|name| name.as_deref().map(|name| positions_of(written, name)));
        let is_own_verdict = named_verdict.iter().flatten().all(|&column| names[column] == VERDICT_NAMES[0]);
        // A column that a flag names is not recognized as anything else.
        for &column in named_task.iter().chain(&named_verdict).flatten() {
            names[column].clear();
        }
        let tasks = named_task.unwrap_or_else(|| candidates(&names, TASK_NAMES));
        let verdicts = named_verdict.unwrap_or_else(|| candidates(&names, VERDICT_NAMES));
        if tasks.is_empty() || verdicts.is_empty() {
            return Err(Mismatch::Absent);
        }

        let only = |columns: &[usize], what: &str, advice: &str| match *columns {
            [one, other, ..] => {
                let [one, other] = [one, other].map(|column| written[column].escape_debug().to_string());
                let advice = if one == other { "rename one of them" } else { advice };
                Err(Mismatch::Ambiguous(format!("both `{one}` and `{other}` could be the {what}; {advice}")))
            }
            _ => Ok(columns.first().copied()),
        };
        let position = |wanted: &str| names.iter().position(|name| name == wanted);
        let extra_cost = only(&candidates(&names, EXTRA_COST_NAMES), "extra_cost_usd", "rename one of them")?;
        Ok(Self {
            task: only(&tasks, "task_id", "choose one with --id")?.ok_or(Mismatch::Absent)?,
            verdict: only(&verdicts, "verdict", "choose one with --verdict")?.ok_or(Mismatch::Absent)?,
            tenant: position("tenant"),
            reason: position("reason"),
            extra_cost,
            verdict_source: position("verdictsource").filter(|_| is_own_verdict),
            missing: mapping.missing,
            is_verdict_named: mapping.verdict.is_some(),
            has_ignored_cost: extra_cost.is_none() && names.iter().any(|name| name.contains("cost")),
            may_have_decimal_comma: false,
        })
    }

    /// Reads a row. `cell` returns the text of a column, which is empty if the row has no such cell.
    pub(super) fn entry(&self, line: usize, cell: impl Fn(usize) -> Result<String, String>) -> Result<Entry, Problem> {
        self.read(line, cell).map_err(|message| Problem { line, message })
    }

    fn read(&self, line: usize, cell: impl Fn(usize) -> Result<String, String>) -> Result<Entry, String> {
        let text = |column| cell(column).map(|text| Some(text.trim().to_owned()).filter(|text| !text.is_empty()));
        let optional = |column: Option<usize>| column.map_or(Ok(None), text);
        let skipped = |cause| Ok(Entry::Skipped(Skipped { line, cause }));
        let extra_cost = |text: String| {
            let text = if self.may_have_decimal_comma { amount::with_decimal_point(&text) } else { text };
            amount::parse_extra_cost(&text).map_err(|problem| format!("the extra cost {problem}"))
        };

        let verdict = text(self.verdict)?;
        let is_inferred = optional(self.verdict_source)?.is_some_and(|source| source.eq_ignore_ascii_case("inferred"));
        let is_open = self.verdict_source.is_some() && verdict.is_none();
        if is_inferred || is_open {
            return skipped(SkipCause::NotReported);
        }
        let task_id = match text(self.task)? {
            Some(task_id) => task_id,
            None if self.missing.is_some() => return skipped(SkipCause::NoId),
            None => return Err("the task id is missing".into()),
        };
        let verdict = match (verdict, self.missing) {
            (Some(verdict), _) => parse_verdict(&verdict)?,
            (None, Some(Missing::Failure)) => Verdict::Failure,
            (None, Some(Missing::Skip)) => return skipped(SkipCause::NoVerdict),
            // Tools write null for a task that they did not score, and a flag shows that the column is the right one.
            (None, None) if self.is_verdict_named => return skipped(SkipCause::NoVerdict),
            (None, None) => {
                return Err("the verdict is missing (empty, null or NaN); add --missing skip or failure".into());
            }
        };
        Ok(Entry::Row(Row {
            line,
            task_id,
            verdict,
            tenant: optional(self.tenant)?,
            reason: optional(self.reason)?,
            extra_cost: optional(self.extra_cost)?.map(extra_cost).transpose()?,
            has_ignored_cost: self.has_ignored_cost,
        }))
    }
}

/// Drops letter case and punctuation, so that `Task ID` is `task_id`.
fn simplified(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).collect::<String>().to_lowercase()
}

/// Returns the columns that a flag names: those written just so, or else those that differ in case or punctuation.
pub fn positions_of(names: &[&str], wanted: &str) -> Vec<usize> {
    let exact: Vec<_> = (0..names.len()).filter(|&column| names[column] == wanted).collect();
    let wanted = simplified(wanted);
    if !exact.is_empty() || wanted.is_empty() {
        return exact;
    }
    (0..names.len()).filter(|&column| simplified(names[column]) == wanted).collect()
}

/// Returns the columns with the first of the accepted names, or else those with any of them.
fn candidates(names: &[String], accepted: &[&str]) -> Vec<usize> {
    let among =
        |accepted: &[&str]| -> Vec<usize> { (0..names.len()).filter(|&at| accepted.contains(&&*names[at])).collect() };
    let preferred = among(&accepted[..1]);
    if preferred.is_empty() { among(accepted) } else { preferred }
}

/// Lists names for a message.
pub fn list(names: &[&str]) -> String {
    if names.is_empty() {
        return "none".into();
    }
    let quoted = |name: &&str| format!("`{}`", name.chars().take(40).collect::<String>().escape_debug());
    let listed = names.iter().take(MAX_NAMES_LISTED).map(quoted).collect::<Vec<_>>().join(", ");
    if names.len() > MAX_NAMES_LISTED {
        format!("{listed} and {} more", names.len() - MAX_NAMES_LISTED)
    } else {
        listed
    }
}

//! What `streamgauge verdict` says about a file: its problems, what was stored, and what was left out.

use std::{
    collections::{BTreeMap, HashMap},
    io::Write,
};

use anyhow::Result;

use crate::{
    record::{Usd, Verdict, VerdictReport},
    report::text::{counted, for_terminal, usd},
    task::verdict_file::{Problem, SkipCause, Skipped},
};

const MAX_PROBLEMS_SHOWN: usize = 50;
/// A problem that more lines than this have is shown once.
const MAX_REPEATS_SHOWN: usize = 5;
/// A dry run shows this many rows, and each cause of skipping this many lines.
const EXAMPLES_SHOWN: usize = 5;

pub fn list_problems(problems: &[Problem]) -> String {
    let mut counts = HashMap::<&str, usize>::new();
    for problem in problems {
        *counts.entry(&problem.message).or_default() += 1;
    }
    let mut items = Vec::new();
    for Problem { line, message } in problems {
        let Some(&count) = counts.get(message.as_str()) else { continue };
        let mut item = format!("\n  line {line}: {}", for_terminal(message));
        if count > MAX_REPEATS_SHOWN {
            item += &format!(" (and the same in {} more rows)", count - 1);
            counts.remove(message.as_str());
        }
        items.push(item);
    }
    let mut list = items[..items.len().min(MAX_PROBLEMS_SHOWN)].concat();
    if items.len() > MAX_PROBLEMS_SHOWN {
        list += &format!("\n  and {} more", items.len() - MAX_PROBLEMS_SHOWN);
    }
    list
}

pub fn preview(out: &mut impl Write, reports: &[VerdictReport]) -> Result<()> {
    let successes = reports.iter().filter(|report| report.verdict == Verdict::Success).count();
    writeln!(
        out,
        "Dry run, so nothing is stored. Read {successes} as success and {} as failure.",
        reports.len() - successes
    )?;
    for report in reports.iter().take(EXAMPLES_SHOWN) {
        writeln!(out, "  {}: {}", for_terminal(&report.task.id), report.verdict)?;
    }
    if reports.len() > EXAMPLES_SHOWN {
        writeln!(out, "  and {} more", reports.len() - EXAMPLES_SHOWN)?;
    }
    Ok(())
}

pub fn describe_skipped(out: &mut impl Write, skipped: &[Skipped]) -> Result<()> {
    let mut lines_by_cause = BTreeMap::<_, Vec<_>>::new();
    for row in skipped {
        lines_by_cause.entry(row.cause).or_default().push(row.line);
    }
    for (cause, mut lines) in lines_by_cause {
        let why = match cause {
            SkipCause::NoId => "there is no task id.",
            SkipCause::NoVerdict => {
                "there is no verdict. Such a task may still count as an inferred success; --missing failure fails it."
            }
            SkipCause::NotReported => {
                "the verdict was inferred, or the task is open. To report one, change its verdict_source."
            }
            SkipCause::TestSkipped => "the test was skipped.",
        };
        let rows = counted(lines.len() as u64, "row");
        lines.dedup();
        let shown: Vec<_> = lines.iter().take(EXAMPLES_SHOWN).map(usize::to_string).collect();
        let more = if lines.len() > EXAMPLES_SHOWN { ", ..." } else { "" };
        let noun = if lines.len() == 1 { "line" } else { "lines" };
        writeln!(out, "Left out {rows} ({noun} {}{more}): {why}", shown.join(", "))?;
    }
    Ok(())
}

pub fn describe(
    out: &mut impl Write,
    verb: &str,
    reports: &[VerdictReport],
    lines: &[Option<usize>],
    matched: &[bool],
) -> Result<()> {
    let unmatched = matched.iter().filter(|matched| !**matched).count();
    let stored = counted(reports.len() as u64, "verdict");
    writeln!(out, "{verb} {stored}: {} matched a task, {unmatched} did not.", reports.len() - unmatched)?;
    let with_cost = reports.iter().filter_map(|report| Some((&report.task, report.extra_cost?)));
    let extra_costs: HashMap<_, _> = with_cost.collect();
    if !extra_costs.is_empty() {
        let sum: Usd = extra_costs.values().copied().sum();
        writeln!(out, "Their extra cost is {}, for {}.", usd(sum), counted(extra_costs.len() as u64, "task"))?;
    }

    let mut earlier = HashMap::new();
    for ((report, line), matched) in reports.iter().zip(lines).zip(matched) {
        let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
        let id = for_terminal(&report.task.id);
        if !matched {
            let tenant = report.task.tenant.as_deref().map(|name| format!(" of tenant {}", for_terminal(name)));
            writeln!(out, "  {place}no task {id}{}", tenant.unwrap_or_default())?;
        }
        if earlier.insert(&report.task, report.verdict).is_some_and(|verdict| verdict != report.verdict) {
            writeln!(out, "  {place}{id} has a different verdict on an earlier line; the last one wins")?;
        }
    }
    if unmatched > 0 {
        writeln!(
            out,
            "An unmatched verdict still applies if its task starts within a day. For a tenant's tasks, add --tenant."
        )?;
    }
    Ok(())
}

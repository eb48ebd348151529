//! `streamgauge verdict`: stores verdicts for tasks, from the command line or from a file.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;

use crate::{
    ledger::{Ledger, pace::take_turn},
    maintenance,
    record::{TaskKey, Usd, Verdict, VerdictReport, amount, text},
    report::text::{counted, for_terminal, usd},
    task::verdict_file::{self, Problem, Row, parse_verdict},
};

const MAX_FILE_SIZE: u64 = 512 << 20;
const MAX_PROBLEMS_SHOWN: usize = 50;
const VERDICTS_PER_TRANSACTION: usize = 1000;

#[derive(clap::Args)]
#[command(override_usage = "streamgauge verdict [OPTIONS] <TASK> <success|failure>\n       \
                            streamgauge verdict [OPTIONS] --from <FILE>")]
pub struct Args {
    /// The task's id
    #[arg(required_unless_present = "from", requires = "verdict")]
    task: Option<String>,
    /// success or failure
    #[arg(value_parser = parse_verdict)]
    verdict: Option<Verdict>,
    /// The reason for the verdict, stored with the task
    #[arg(long, value_name = "TEXT", conflicts_with = "from")]
    reason: Option<String>,
    /// A cost outside the model, such as human review; it replaces the task's earlier one
    #[arg(long, alias = "extra-cost", value_name = "USD", conflicts_with = "from", allow_negative_numbers = true)]
    #[arg(value_parser = amount::parse_extra_cost)]
    extra_cost_usd: Option<Usd>,
    /// CSV or JSON Lines with task_id and verdict, and optionally reason, tenant and extra_cost_usd; - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "task")]
    from: Option<PathBuf>,
    /// The tenant that owns the tasks, for rows that name none
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    common: super::CommonArgs,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.common.load()?;
    let rows = match (&args.from, args.task.zip(args.verdict)) {
        (Some(path), _) => read_rows(path)?,
        (None, Some((task_id, verdict))) => vec![Row {
            line: 0,
            task_id,
            tenant: None,
            verdict,
            reason: args.reason,
            extra_cost: args.extra_cost_usd,
            has_ignored_cost: false,
        }],
        (None, None) => vec![],
    };
    let has_ignored_cost = rows.iter().any(|row| row.has_ignored_cost);
    let mut reports = Vec::with_capacity(rows.len());
    let mut lines = Vec::with_capacity(rows.len());
    for row in rows {
        let id = text::task_id(row.task_id.as_bytes()).context("the task id is empty")?;
        let task = TaskKey { tenant: row.tenant.or_else(|| args.tenant.clone()), id };
        let reason = row.reason.as_deref().and_then(text::reason);
        reports.push(VerdictReport { task, verdict: row.verdict, reason, extra_cost: row.extra_cost });
        lines.push(if args.from.is_some() { Some(row.line) } else { None });
    }
    let matched = store(&mut maintenance::open_ledger(&config)?, &reports)?;

    let mut out = io::BufWriter::new(io::stdout().lock());
    describe(&mut out, &reports, &lines, &matched)?;
    if has_ignored_cost {
        writeln!(out, "A column of costs was ignored. To store a cost outside the model, name it extra_cost_usd.")?;
    }
    Ok(out.flush()?)
}

/// Stores the verdicts in short transactions. Returns, for each, whether its task is known.
fn store(ledger: &mut Ledger, reports: &[VerdictReport]) -> Result<Vec<bool>> {
    let mut matched = vec![false; reports.len()];
    let mut stored = 0;
    for indexes in ledger.order_for_verdicts(reports)?.chunks(VERDICTS_PER_TRANSACTION) {
        let part: Vec<_> = indexes.iter().map(|&index| reports[index].clone()).collect();
        let results = take_turn(|| ledger.report_verdicts(&part, Timestamp::now())).with_context(|| match stored {
            0 => "no verdict was stored".to_owned(),
            _ => format!("only {stored} of {} verdicts were stored; run the command again to finish", reports.len()),
        })?;
        for (&index, is_known) in indexes.iter().zip(results) {
            matched[index] = is_known;
        }
        stored += part.len();
    }
    Ok(matched)
}

fn read_rows(path: &Path) -> Result<Vec<Row>> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
    let mut bytes = vec![];
    let mut read = |source: &mut dyn Read| source.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes);
    let size = if is_stdin { read(&mut io::stdin()) } else { File::open(path).and_then(|mut file| read(&mut file)) };
    let size = size.with_context(|| format!("cannot read {name}"))?;
    ensure!(size as u64 <= MAX_FILE_SIZE, "{name} is over 512 MiB; split it");

    verdict_file::parse(&bytes).map_err(|problems| {
        let show = |Problem { line, message }: &Problem| format!("\n  line {line}: {}", for_terminal(message));
        let mut list: String = problems.iter().take(MAX_PROBLEMS_SHOWN).map(show).collect();
        if problems.len() > MAX_PROBLEMS_SHOWN {
            list += &format!("\n  and {} more", problems.len() - MAX_PROBLEMS_SHOWN);
        }
        anyhow!("{name} has errors, so no verdict was stored:{list}")
    })
}

fn describe(out: &mut impl Write, reports: &[VerdictReport], lines: &[Option<usize>], matched: &[bool]) -> Result<()> {
    let unmatched = matched.iter().filter(|matched| !**matched).count();
    let stored = counted(reports.len() as u64, "verdict");
    writeln!(out, "Stored {stored}: {} matched a task, {unmatched} did not.", reports.len() - unmatched)?;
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

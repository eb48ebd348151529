//! `streamgauge verdict`: stores verdicts for tasks, from the command line or from a file.

mod output;

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;

use self::output::{describe, describe_skipped, list_problems, preview};
use crate::{
    ledger::{Ledger, pace::take_turn},
    maintenance,
    record::{TaskKey, Usd, Verdict, VerdictReport, amount, text},
    task::verdict_file::{self, Contents, Mapping, Missing, Row, parse_verdict},
};

const MAX_FILE_SIZE: u64 = 512 << 20;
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
    /// CSV or JSON with task_id and verdict, JUnit XML, or a SWE-bench report; - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "task")]
    from: Option<PathBuf>,
    /// A JSON pointer to the file's array of rows, such as /results
    #[arg(long, value_name = "POINTER", conflicts_with = "task")]
    rows: Option<String>,
    /// The column with the task's id, or a JSON pointer into a row
    #[arg(long, value_name = "FIELD", conflicts_with = "task")]
    id: Option<String>,
    /// The column with the verdict, or a JSON pointer into a row
    #[arg(long = "verdict", value_name = "FIELD", conflicts_with = "task")]
    verdict_field: Option<String>,
    /// What to do with a row that has no verdict
    #[arg(long, value_name = "skip|failure", value_parser = parse_missing, conflicts_with = "task")]
    missing: Option<Missing>,
    /// Put this before each id of the file, for a run that sent its ids with such a prefix
    #[arg(long, value_name = "TEXT", conflicts_with = "task")]
    id_prefix: Option<String>,
    /// Show what would be stored, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// The tenant that owns the tasks, for rows that name none
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    common: super::CommonArgs,
}

fn parse_missing(text: &str) -> Result<Missing, &'static str> {
    match text {
        "skip" => Ok(Missing::Skip),
        "failure" | "fail" => Ok(Missing::Failure),
        _ => Err("write skip or failure"),
    }
}

pub fn run(args: Args) -> Result<()> {
    let config = args.common.load()?;
    let mapping = Mapping { rows: args.rows, id: args.id, verdict: args.verdict_field, missing: args.missing };
    let Contents { rows, skipped } = match (&args.from, args.task.zip(args.verdict)) {
        (Some(path), _) => read_file(path, &mapping)?,
        (None, Some((task_id, verdict))) => {
            let row = Row { reason: args.reason, extra_cost: args.extra_cost_usd, ..Row::new(0, task_id, verdict) };
            Contents { rows: vec![row], skipped: vec![] }
        }
        (None, None) => Contents::default(),
    };
    let prefix = args.id_prefix.unwrap_or_default();
    let has_ignored_cost = rows.iter().any(|row| row.has_ignored_cost);
    let mut reports = Vec::with_capacity(rows.len());
    let mut lines = Vec::with_capacity(rows.len());
    for row in rows {
        let id = text::task_id(format!("{prefix}{}", row.task_id).as_bytes()).context("the task id is empty")?;
        let task = TaskKey { tenant: row.tenant.or_else(|| args.tenant.clone()), id };
        let reason = row.reason.as_deref().and_then(text::reason);
        reports.push(VerdictReport { task, verdict: row.verdict, reason, extra_cost: row.extra_cost });
        lines.push(if args.from.is_some() { Some(row.line) } else { None });
    }
    let mut ledger = maintenance::open_ledger(&config)?;
    let matched = if args.dry_run {
        ledger.ends_of_judged_tasks(&reports)?.iter().map(Option::is_some).collect()
    } else {
        store(&mut ledger, &reports)?
    };

    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.dry_run {
        preview(&mut out, &reports)?;
    }
    describe(&mut out, if args.dry_run { "Would store" } else { "Stored" }, &reports, &lines, &matched)?;
    describe_skipped(&mut out, &skipped)?;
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

fn read_file(path: &Path, mapping: &Mapping) -> Result<Contents> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
    let mut bytes = vec![];
    let mut read = |source: &mut dyn Read| source.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes);
    let size = if is_stdin { read(&mut io::stdin()) } else { File::open(path).and_then(|mut file| read(&mut file)) };
    let size = size.with_context(|| format!("cannot read {name}"))?;
    ensure!(size as u64 <= MAX_FILE_SIZE, "{name} is over 512 MiB; split it");

    verdict_file::parse(&bytes, mapping)
        .map_err(|problems| anyhow!("{name} has errors, so no verdict was stored:{}", list_problems(&problems)))
}

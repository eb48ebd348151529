//! `streamgauge export`: writes requests, attempts, tasks or idle cost as JSON Lines or CSV.

mod csv_layout;
mod idle;
mod spill;

use std::{
    env,
    io::{self, BufWriter, Write},
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use self::{csv_layout::CsvLayout, idle::IdleRow, spill::SpillingWriter};
use crate::{
    ledger::{Gaps, Ledger},
    maintenance,
    record::{Api, AppliedPrice, Attempt, Cost, Labels, Rates, Record, RequestId},
    report::{self, Selection, column_order::ColumnOrder},
    task::Task,
};

/// The total time for which a slow reader of the output may keep the snapshot open.
const READER_PATIENCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// What to export; the window selects requests and attempts by arrival, and tasks by the end of their last request
    #[arg(value_name = "WHAT")]
    kind: Kind,
    #[command(flatten)]
    selection: Selection,
    /// How to write the rows
    #[arg(long, value_enum, default_value = "jsonl")]
    format: Format,
    #[command(flatten)]
    common: super::CommonArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Requests,
    Attempts,
    Tasks,
    Idle,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Jsonl,
    Csv,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.common.load()?;
    let (window, filter) = args.selection.parse(&config, Timestamp::now())?;
    if matches!(args.kind, Kind::Idle) {
        idle::check(&filter)?;
    }
    let mut ledger = maintenance::open_ledger(&config)?;
    let range = window.since..window.until;
    let has_gaps = matches!(args.kind, Kind::Requests) && args.format == Format::Jsonl;
    for note in report::notes_on_missing(&mut ledger, window)? {
        if has_gaps || note.kind != "gaps_expired" {
            tracing::warn!("{}", note.message);
        }
    }
    let mut out = Output::new(args.kind, args.format, spill_directories(&config.ledger.0))?;
    let scanned = ledger.snapshot(|ledger| match args.kind {
        Kind::Requests => {
            let gaps = if has_gaps { Gaps::With } else { Gaps::Without };
            ledger
                .scan_requests(range, gaps, |entry| out.write_if(filter.matches_request(&entry.record), &entry.record))
        }
        Kind::Attempts => ledger.scan_requests(range, Gaps::Without, |entry| {
            let record = &entry.record;
            for (index, attempt) in record.attempts.iter().enumerate() {
                out.write_if(filter.matches_attempt(record, attempt), &AttemptRow::new(record, index, attempt))?;
            }
            Ok(())
        }),
        Kind::Tasks => ledger.scan_tasks(range, |task| out.write_if(filter.matches_task(&task), &task)),
        Kind::Idle => idle::scan(ledger, range, &filter, |row| out.write_if(true, &row)),
    });
    drop(ledger);
    let rows = out.rows;
    // The rows before a damaged one are still delivered.
    let delivered = out.finish();
    scanned?;
    delivered?;
    if rows == 0 {
        tracing::warn!("nothing matches from {:.0} to {:.0}; --since widens the window", window.since, window.until);
    }
    Ok(())
}

/// A container's temporary directory is often read-only, while that of a SQLite ledger has to be writable.
fn spill_directories(location: &str) -> Vec<PathBuf> {
    let mut directories = vec![env::temp_dir()];
    if let Some(Ok(file)) = Ledger::file_of(location).map(path::absolute) {
        directories.extend(file.parent().map(PathBuf::from));
    }
    directories
}

/// An attempt, with enough fields of its request to be understood alone.
#[derive(Serialize)]
struct AttemptRow<'a> {
    request_id: RequestId,
    /// The index among its request's attempts, from 0.
    attempt: usize,
    arrived_at: String,
    task_id: &'a str,
    call_id: RequestId,
    tenant: Option<&'a str>,
    task_type: Option<&'a str>,
    labels: &'a Labels,
    api: Api,
    requested_model: Option<&'a str>,
    #[serde(flatten)]
    fields: &'a Attempt,
}

impl<'a> AttemptRow<'a> {
    fn new(record: &'a Record, attempt: usize, fields: &'a Attempt) -> Self {
        Self {
            request_id: record.id,
            attempt,
            arrived_at: format!("{:.6}", record.arrived_at),
            task_id: &record.task_id,
            call_id: record.call_id,
            tenant: record.tenant.as_deref(),
            task_type: record.task_type.as_deref(),
            labels: &record.labels,
            api: record.api,
            requested_model: record.model.as_deref(),
            fields,
        }
    }
}

/// Writes rows to standard output, and counts them.
struct Output {
    stdout: BufWriter<SpillingWriter>,
    /// `None` for JSON Lines.
    csv_layout: Option<CsvLayout>,
    rows: u64,
}

impl Output {
    fn new(kind: Kind, format: Format, spill_directories: Vec<PathBuf>) -> Result<Self> {
        let writer = SpillingWriter::new(io::stdout(), READER_PATIENCE, spill_directories)?;
        let mut stdout = BufWriter::with_capacity(1 << 16, writer);
        let mut csv_layout = None;
        if format == Format::Csv {
            let layout = CsvLayout::from_template(&template_row(kind)?, column_order(kind));
            stdout.write_all(&layout.header()?)?;
            csv_layout = Some(layout);
        }
        Ok(Self { stdout, csv_layout, rows: 0 })
    }

    /// Serializes the whole line before writing it, so that a closed pipe is reported as an `io::Error` and not as a
    /// serializer's error.
    fn write_if(&mut self, is_wanted: bool, row: &impl Serialize) -> Result<()> {
        if !is_wanted {
            return Ok(());
        }
        self.rows += 1;
        match &self.csv_layout {
            Some(csv_layout) => self.stdout.write_all(&csv_layout.row(&serde_json::to_value(row)?)?)?,
            None => writeln!(self.stdout, "{}", serde_json::to_string(row)?)?,
        }
        Ok(())
    }

    fn finish(self) -> io::Result<()> {
        self.stdout.into_inner()?.finish()
    }
}

/// Returns a row in which every nested object is present, to derive the CSV columns from.
fn template_row(kind: Kind) -> serde_json::Result<serde_json::Value> {
    let cost = Cost { price: Some(AppliedPrice::Tokens(Rates::default())), ..Cost::default() };
    match kind {
        Kind::Requests => serde_json::to_value(Record::default()),
        Kind::Attempts => {
            serde_json::to_value(AttemptRow::new(&Record::default(), 0, &Attempt { cost, ..Attempt::default() }))
        }
        Kind::Tasks => serde_json::to_value(Task { priced_attempts: 1, ..Task::default() }),
        Kind::Idle => serde_json::to_value(IdleRow::default()),
    }
}

fn column_order(kind: Kind) -> ColumnOrder {
    match kind {
        Kind::Requests => ColumnOrder::REQUESTS,
        Kind::Attempts => ColumnOrder::ATTEMPTS,
        Kind::Tasks => ColumnOrder::TASKS,
        Kind::Idle => ColumnOrder::IDLE,
    }
}

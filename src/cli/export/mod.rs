//! `streamgauge export`.

mod sheet;

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use self::sheet::Sheet;
use crate::{
    ledger::{Gaps, Ledger},
    record::{Api, AppliedPrice, Attempt, Cost, Labels, Rates, Record, RequestId},
    report::{self, Selection},
    task::Task,
};

#[derive(clap::Args)]
pub struct Args {
    /// Requests and attempts fall in the window by arrival, tasks by the end of their last request
    #[arg(value_name = "WHAT")]
    kind: Kind,
    #[command(flatten)]
    selection: Selection,
    #[arg(long, value_enum, default_value = "jsonl")]
    format: Format,
    #[command(flatten)]
    common: super::Common,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Requests,
    Attempts,
    Tasks,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Jsonl,
    Csv,
}

pub fn run(args: Args) -> Result<()> {
    let (window, filter) = args.selection.parse(Timestamp::now())?;
    let mut ledger = Ledger::open(&args.common.load()?.ledger.0)?;
    let range = window.since..window.until;
    let has_gaps = matches!(args.kind, Kind::Requests) && args.format == Format::Jsonl;
    for note in report::notes_on_missing(&mut ledger, window)? {
        if has_gaps || note.kind != "gaps_expired" {
            tracing::warn!("{}", note.message);
        }
    }
    let mut out = Output::new(args.kind, args.format)?;
    ledger.snapshot(|ledger| match args.kind {
        Kind::Requests => {
            let gaps = if has_gaps { Gaps::With } else { Gaps::Without };
            ledger
                .scan_requests(range, gaps, |entry| out.write_if(filter.matches_request(&entry.record), &entry.record))
        }
        Kind::Attempts => ledger.scan_requests(range, Gaps::Without, |entry| {
            let record = &entry.record;
            record.attempts.iter().enumerate().try_for_each(|(index, attempt)| {
                out.write_if(filter.matches_attempt(record, attempt), &AttemptRow::new(record, index, attempt))
            })
        }),
        Kind::Tasks => {
            ledger.scan_tasks(range, |task| out.write_if(filter.matches_task(&task.traits, task.ended_at), &task))
        }
    })?;
    out.stdout.flush()?;
    if out.rows == 0 {
        tracing::warn!("nothing matches from {:.0} to {:.0}; --since widens the window", window.since, window.until);
    }
    Ok(())
}

/// An attempt, with what is needed to read it apart from its request.
#[derive(Serialize)]
struct AttemptRow<'a> {
    request_id: RequestId,
    /// From 0.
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

struct Output {
    stdout: BufWriter<StdoutLock<'static>>,
    sheet: Option<Sheet>,
    rows: u64,
}

impl Output {
    fn new(kind: Kind, format: Format) -> Result<Self> {
        let mut stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let mut sheet = None;
        if format == Format::Csv {
            stdout.write_all(&sheet.insert(Sheet::like(&sample(kind)?)).header()?)?;
        }
        Ok(Self { stdout, sheet, rows: 0 })
    }

    /// A line is made whole first, so that a closed pipe comes back as the I/O error that it is.
    fn write_if(&mut self, is_wanted: bool, row: &impl Serialize) -> Result<()> {
        if !is_wanted {
            return Ok(());
        }
        self.rows += 1;
        match &self.sheet {
            Some(sheet) => self.stdout.write_all(&sheet.row(&serde_json::to_value(row)?)?)?,
            None => writeln!(self.stdout, "{}", serde_json::to_string(row)?)?,
        }
        Ok(())
    }
}

/// A row in which every nested object is there.
fn sample(kind: Kind) -> serde_json::Result<serde_json::Value> {
    let cost = Cost { price: Some(AppliedPrice::Tokens(Rates::default())), ..Cost::default() };
    match kind {
        Kind::Requests => serde_json::to_value(Record::default()),
        Kind::Attempts => {
            serde_json::to_value(AttemptRow::new(&Record::default(), 0, &Attempt { cost, ..Attempt::default() }))
        }
        Kind::Tasks => serde_json::to_value(Task { priced_attempts: 1, ..Task::default() }),
    }
}

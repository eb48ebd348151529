//! `streamgauge reprice`: applies corrected prices to a past window, or shows earlier runs.

use std::io::{self, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::{
    config::Config,
    ledger::{
        Ledger,
        pace::take_turn,
        reprice::{Change, Charge, Job, Mode, Repricing},
    },
    maintenance,
    price::Pricer,
    record::Usd,
    report::{
        self, Window,
        text::{counted, for_terminal},
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// Start of the window: 15m, 7d, today, last-month, a month, a date or a time
    #[arg(long, value_name = "T", required_unless_present = "history")]
    since: Option<String>,
    /// End of the window, exclusive [default: now]
    #[arg(long, value_name = "T")]
    until: Option<String>,
    #[command(flatten)]
    zone: report::ZoneFlag,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The reason for repricing, kept in the audit entry
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Show the audit entries of earlier runs, and change nothing
    #[arg(long, conflicts_with_all = ["since", "until", "dry_run", "note"])]
    history: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    common: super::CommonArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: Args) -> Result<()> {
    let config = if args.history { args.common.load()? } else { Config::load_for_pricing(&args.common.sources())? };
    let out = &mut io::stdout().lock();
    if args.history {
        return show_history(out, &maintenance::open_ledger(&config)?.repricings()?, args.format);
    }
    let file = args.common.config.context("name the file with the right prices, with --config FILE")?;
    let now = Timestamp::now();
    let window = Window::parse(args.since.as_deref(), args.until.as_deref(), &args.zone.or_configured(&config)?, now)?;
    let mut run = Repricing {
        started_at: now,
        user: ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok()),
        note: args.note,
        config: file.display().to_string(),
        since: window.since,
        until: window.until,
        ..Repricing::default()
    };
    let mode = if args.dry_run { Mode::DryRun } else { Mode::Apply };
    let mut ledger = maintenance::open_ledger(&config)?;
    for note in report::notes_on_missing(&mut ledger, window)?.iter().filter(|note| note.kind != "gaps_expired") {
        tracing::warn!("{}", note.message);
    }
    reprice(&mut ledger, &Pricer::new(&config), &mut run, mode).context("repricing stopped; run it again to finish")?;

    if args.format == Format::Json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&run)?)?);
    }
    show_run(out, &run)?;
    match mode {
        Mode::DryRun => writeln!(out, "This was a dry run: nothing was changed.")?,
        Mode::Apply => writeln!(out, "Done. `streamgauge reprice --history` shows the audit entry.")?,
    }
    Ok(())
}

fn reprice(ledger: &mut Ledger, pricer: &Pricer, run: &mut Repricing, mode: Mode) -> Result<()> {
    let mut job = Job::new(ledger, pricer, run, mode)?;
    loop {
        let has_more = match mode {
            Mode::Apply => take_turn(|| job.step(ledger))?,
            Mode::DryRun => job.step(ledger)?,
        };
        if !has_more {
            return Ok(());
        }
    }
}

fn show_history(out: &mut impl Write, runs: &[Repricing], format: Format) -> Result<()> {
    if format == Format::Json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(runs)?)?);
    }
    if runs.is_empty() {
        writeln!(out, "This ledger has never been repriced.")?;
    }
    for run in runs {
        let user = run.user.as_ref().map(|user| format!(" by {user}")).unwrap_or_default();
        let state = if run.completed { "" } else { ", NOT COMPLETED" };
        let note = run.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        writeln!(out, "{}", for_terminal(&format!("{:.0}{user}, from {}{state}{note}", run.started_at, run.config)))?;
        show_run(out, run)?;
        writeln!(out)?;
    }
    Ok(())
}

fn show_run(out: &mut impl Write, run: &Repricing) -> io::Result<()> {
    let changed: u64 = run.changes.iter().map(|change| change.attempts).sum();
    writeln!(
        out,
        "From {:.0} to {:.0}: {}, {changed} with a new price.",
        run.since,
        run.until,
        counted(run.attempts, "attempt")
    )?;
    for Change { backend, model, attempts, before, after } in &run.changes {
        let name = format!("{backend}, {}", model.as_deref().unwrap_or("(none)"));
        writeln!(out, "  {}: {}", for_terminal(&name), counted(*attempts, "attempt"))?;
        writeln!(out, "    before  {}\n    after   {}", describe_charge(before), describe_charge(after))?;
    }
    for idle in &run.idle_changes {
        writeln!(
            out,
            "  {}, idle\n    before  ${}\n    after   ${}",
            for_terminal(&idle.backend),
            idle.before_usd,
            idle.after_usd
        )?;
    }
    if !run.is_empty() {
        let (before, after) = run.totals();
        let difference = if after < before { format!("-${}", before - after) } else { format!("+${}", after - before) };
        writeln!(out, "Their known cost goes from ${before} to ${after} ({difference}).")?;
    }
    if run.unpriced_attempts > 0 {
        writeln!(out, "No price is known for {}.", counted(run.unpriced_attempts, "attempt"))?;
    }
    for backend in run.unnamed_backends.iter().map(|name| for_terminal(name)) {
        writeln!(out, "The file has no [backends.\"{backend}\"], so no backend-specific price was applied to it.")?;
    }
    Ok(())
}

fn describe_charge(charge: &Charge) -> String {
    let Some(cost) = charge.cost_usd else {
        return charge.hourly_usd.map_or("unpriced".into(), |price| format!("not allocated yet, at ${price} per hour"));
    };
    let price = match (charge.hourly_usd, charge.usd_per_million_tokens) {
        (Some(price), _) => format!(" at ${price}"),
        (None, Some(rates)) => {
            let if_different = |usual: Usd, name: &str, rate: Usd| {
                if rate == usual { String::new() } else { format!(", {name} {rate}") }
            };
            let cached = if_different(rates.input, "cached_input", rates.cached_input);
            let write = if_different(rates.input, "cache_write", rates.cache_write);
            let write_1h = if_different(rates.cache_write, "cache_write_1h", rates.cache_write_1h);
            let extras: String = charge.extra_rates_usd.iter().map(|(key, rate)| format!(", {key} {rate}")).collect();
            format!(": input {}{cached}{write}{write_1h}, output {}{extras}", rates.input, rates.output)
        }
        (None, None) => String::new(),
    };
    match &charge.missing_price {
        Some(item) => format!("at least ${cost} ({}{price}; no price for {})", charge.cost_source, for_terminal(item)),
        None => format!("${cost} ({}{price})", charge.cost_source),
    }
}

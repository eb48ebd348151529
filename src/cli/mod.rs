//! The command line. Results go to standard output and logs to standard error.

mod check;
mod compare;
mod demo;
mod export;
mod prices;
mod report;
mod reprice;
mod run;
mod serve;
mod statement;
mod verdict;

use std::{io, path::PathBuf, process::ExitCode};

use clap::Parser;
use tracing::level_filters::LevelFilter;

use crate::{
    config::{Config, Sources},
    logging,
};

#[derive(Parser)]
#[command(name = "streamgauge", version, about)]
enum Command {
    /// Send simulated traffic through the real proxy, and show what it measured
    Demo(demo::Args),
    /// Run the proxy
    Serve(serve::Args),
    /// Run a command through a proxy of its own, and measure all its requests as one task
    Run(run::Args),
    /// Check a configuration file as `serve` would read it
    Check(check::Args),
    /// Print the scorecard: latency, errors and cost per successful task
    Report(report::Args),
    /// Compare two models, backends or other values of a dimension, with confidence intervals
    Compare(compare::Args),
    /// Print a month's bill by tenant or any other dimension, and tie it to invoices
    Statement(statement::Args),
    /// Write requests, attempts, tasks or idle cost as JSON Lines or CSV
    Export(export::Args),
    /// Record whether tasks succeeded or failed
    Verdict(verdict::Args),
    /// Apply corrected prices to a past window
    Reprice(reprice::Args),
    /// Show the rates of a model, or download a newer price catalog
    #[command(subcommand)]
    Prices(prices::Command),
}

/// The flags that every command takes.
#[derive(clap::Args, Clone, Debug)]
struct CommonArgs {
    /// Configuration file
    #[arg(long, value_name = "FILE", env = "STREAMGAUGE_CONFIG")]
    config: Option<PathBuf>,
    /// SQLite path or postgres:// URL [default: streamgauge.db]
    #[arg(long, value_name = "LEDGER", env = "STREAMGAUGE_LEDGER", hide_env_values = true)]
    ledger: Option<String>,
}

impl CommonArgs {
    fn sources(&self) -> Sources {
        Sources { file: self.config.clone(), ledger: self.ledger.clone(), ..Sources::default() }
    }

    fn load(&self) -> anyhow::Result<Config> {
        Config::load(&self.sources())
    }
}

pub fn run() -> ExitCode {
    let result = run_command(Command::parse());
    logging::flush();
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            let _ = io::Write::write_all(&mut io::stderr(), format!("error: {error:#}\n").as_bytes());
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run_command(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(_) | Command::Serve(_) => logging::start_queued(LevelFilter::INFO)?,
        // Its log shares a terminal with the command.
        Command::Run(_) => logging::start_queued(LevelFilter::WARN)?,
        _ => logging::start_direct(),
    }
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Run(args) => run::run(args).map(|status| run::exit_as(status)),
        Command::Check(args) => check::run(args),
        Command::Report(args) => report::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Statement(args) => statement::run(args),
        Command::Export(args) => export::run(args),
        Command::Verdict(args) => verdict::run(args),
        Command::Reprice(args) => reprice::run(args),
        Command::Prices(command) => prices::run(command),
    }
}

/// True if the reader of our output has closed it, as `head` does. That is not a failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

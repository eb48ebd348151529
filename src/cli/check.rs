//! `streamgauge check`: validates a configuration file without starting anything.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use crate::{config::Config, ledger::Ledger, price, report::text::counted};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: super::CommonArgs,
}

pub fn run(args: Args) -> Result<()> {
    let path = args.common.config.as_ref().context("name the file to check, with --config FILE")?.display();
    let config = Config::load_for_serving(&args.common.sources())?;
    let errors: Vec<_> = startup_errors(&config).iter().map(|error| format!("{path}: {error:#}")).collect();
    if !errors.is_empty() {
        bail!("{}", errors.join("\n       "));
    }
    let price_warnings = price::warnings(&config, Timestamp::now());
    for warning in config.warnings().into_iter().chain(price_warnings).chain(missing_folders(&config)) {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let counts = [
        (config.backends.len(), "backend"),
        (config.routes.len(), "route"),
        (config.prices.0.len(), "price"),
        (config.tenants.len(), "tenant"),
    ];
    let mut counts = counts.map(|(count, noun)| counted(count as u64, noun)).join(", ");
    if !config.budgets.is_empty() {
        counts = format!("{counts}, {}", counted(config.budgets.len() as u64, "budget"));
    }
    writeln!(io::stdout(), "{path} is valid: {counts}")?;
    if config.backends.iter().any(|backend| backend.uses_catalog()) {
        writeln!(io::stdout(), "List prices come from {}.", config.catalog)?;
    }
    Ok(())
}

/// Returns the errors that `serve` would hit at start-up. It loads the files that the configuration names, but connects
/// to nothing.
fn startup_errors(config: &Config) -> Vec<anyhow::Error> {
    let mut errors = Vec::new();
    if let Some(tls) = &config.tls
        && let Err(error) = crate::tls::acceptor(tls).context("tls")
    {
        errors.push(error);
    }
    for backend in &config.backends {
        let Some(ca_file) = backend.ca_file.as_deref() else { continue };
        let key = format!("backends.{}.ca_file", backend.name);
        if let Err(error) = crate::tls::client_config(Some(ca_file)).context(key) {
            errors.push(error);
        }
    }
    if let Err(error) = Ledger::name_of(&config.ledger.0).context("ledger") {
        errors.push(error);
    }
    errors
}

/// These are warnings, not errors, because a file is often checked on a different machine from the one that runs it.
fn missing_folders(config: &Config) -> impl Iterator<Item = String> {
    let files = [("ledger", Ledger::file_of(&config.ledger.0)), ("access_log", config.access_log.as_deref())];
    files.into_iter().filter_map(|(key, file)| {
        let folder = file?.parent().filter(|folder| *folder != Path::new("") && !folder.is_dir())?;
        Some(format!("the folder of `{key}`, {}, does not exist here", folder.display()))
    })
}

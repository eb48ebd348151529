//! `streamgauge check`.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};

use crate::{config::Config, ledger::Ledger, report::text::counted};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: super::Common,
}

pub fn run(args: Args) -> Result<()> {
    let path = args.common.config.as_ref().context("name the file to check, with --config FILE")?.display();
    let config = Config::load_for_serving(&args.common.sources())?;
    let errors: Vec<_> = what_serve_would_refuse(&config).iter().map(|error| format!("{path}: {error:#}")).collect();
    if !errors.is_empty() {
        bail!("{}", errors.join("\n       "));
    }
    for warning in config.warnings().into_iter().chain(missing_folders(&config)) {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let counts = [
        (config.backends.len(), "backend"),
        (config.routes.len(), "route"),
        (config.prices.0.len(), "price"),
        (config.tenants.len(), "tenant"),
    ];
    let counts = counts.map(|(count, noun)| counted(count as u64, noun)).join(", ");
    Ok(writeln!(io::stdout(), "{path} is valid: {counts}")?)
}

/// Loads what the file points to, and connects to nothing.
fn what_serve_would_refuse(config: &Config) -> Vec<anyhow::Error> {
    let listener = config.tls.iter().map(|tls| crate::tls::acceptor(tls).map(drop).context("tls"));
    let backends = config.backends.iter().filter_map(|backend| {
        let ca_file = backend.ca_file.as_deref()?;
        Some(
            crate::tls::client_config(Some(ca_file))
                .map(drop)
                .with_context(|| format!("backends.{}.ca_file", backend.name)),
        )
    });
    let ledger = Ledger::name_of(&config.ledger.0).map(drop).context("ledger");
    listener.chain(backends).chain([ledger]).filter_map(Result::err).collect()
}

/// Not errors, since a file is often checked on another machine than the one that will run it.
fn missing_folders(config: &Config) -> impl Iterator<Item = String> {
    let files = [("ledger", Ledger::file_of(&config.ledger.0)), ("access_log", config.access_log.as_deref())];
    files.into_iter().filter_map(|(key, file)| {
        let folder = file?.parent().filter(|folder| *folder != Path::new("") && !folder.is_dir())?;
        Some(format!("the folder of `{key}`, {}, does not exist here", folder.display()))
    })
}

//! `streamgauge demo`: the flags of the demo, which is in `crate::demo`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use crate::{
    config::{Config, Sources},
    demo::{self, Options},
};

/// No flag reads an environment variable, so that simulated traffic cannot reach a real ledger or address by accident.
#[derive(clap::Args)]
pub struct Args {
    /// Send traffic for N seconds, print the report and exit [default: keep the dashboard up until Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// Keep the records in this SQLite path or postgres:// URL [default: a temporary file]
    #[arg(long, value_name = "LEDGER")]
    ledger: Option<String>,
    /// Judge the traffic by this file's [slo]; nothing else in it is used
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Loopback address of the proxy [default: 127.0.0.1:7400, or a free port]
    #[arg(long, value_name = "ADDRESS", value_parser = loopback)]
    listen: Option<SocketAddr>,
    /// Loopback address of the dashboard [default: 127.0.0.1:7401, or a free port]
    #[arg(long, value_name = "ADDRESS", value_parser = loopback)]
    admin_listen: Option<SocketAddr>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let slo = match args.config {
        Some(file) => Config::load(&Sources { file: Some(file), ..Sources::default() })?.slo,
        None => None,
    };
    demo::run(Options {
        length: args.seconds.map(|seconds| Duration::from_secs(seconds.into())),
        ledger: args.ledger,
        slo,
        listen: args.listen,
        admin_listen: args.admin_listen,
    })
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback());
    address.ok_or("the demo listens on loopback only; give an address such as 127.0.0.1:8400, or port 0 for a free one")
}

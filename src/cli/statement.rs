//! `streamgauge statement`: prints what a month cost, and who is charged for it.

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    maintenance,
    report::{
        self, Format,
        statement::{StatementFlags, statement},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: StatementFlags,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    common: super::CommonArgs,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.common.load()?;
    let now = Timestamp::now();
    let spec = args.flags.parse(&config, now)?;
    report::print(&statement(&mut maintenance::open_ledger(&config)?, &config, &spec, now)?, args.format)
}

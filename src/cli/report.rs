//! `streamgauge report`: prints a scorecard.

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    maintenance,
    report::{self, Dimension, Format, Profile, Query, Selection},
};

#[derive(clap::Args)]
pub struct Args {
    /// Group by model, served_model, backend, tenant, task_type, task_source, task_id, api, outcome, error_cause, client,
    /// subagent, cache_miss_cause, hour, day, month, prompt_size, uncached_prompt_size, concurrency or label.NAME
    #[arg(long, value_name = "DIM,...")]
    by: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// Show the tables for one kind of work
    #[arg(long)]
    profile: Option<Profile>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    common: super::CommonArgs,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.common.load()?;
    let (window, filter) = args.selection.parse(&config, Timestamp::now())?;
    let query = Query { window, by: Dimension::parse_list(&args.by)?, filter, profile: args.profile };
    let mut scorecard = report::scorecard(&mut maintenance::open_ledger(&config)?, &config, &query, args.format)?;
    if args.common.config.is_none() {
        scorecard.note_missing_slo();
    }
    report::print(&scorecard, args.format)
}

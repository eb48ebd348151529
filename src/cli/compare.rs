//! `streamgauge compare`: compares two values of a dimension, and can save the evidence.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    maintenance,
    report::{self, ComparisonSpec, Evidence, Format, Selection},
};

#[derive(clap::Args)]
pub struct Args {
    /// The dimension in which the two differ, such as model, backend or label.run
    #[arg(long, value_name = "DIM")]
    by: String,
    /// The value for side A
    a: String,
    /// The value for side B
    b: String,
    #[command(flatten)]
    selection: Selection,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Save everything needed to reproduce the result in this new folder
    #[arg(long, value_name = "DIR")]
    evidence: Option<PathBuf>,
    /// Your notes on the setups, saved with the evidence
    #[arg(long, value_name = "TEXT", requires = "evidence", allow_hyphen_values = true)]
    notes: Option<String>,
    /// Exit with 3 if B is clearly worse than A on any figure
    #[arg(long)]
    fail_on_regression: bool,
    #[command(flatten)]
    common: super::CommonArgs,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.common.load()?;
    let (window, filter) = args.selection.parse(&config, Timestamp::now())?;
    let spec = ComparisonSpec { window, filter, by: args.by.parse()?, values: [args.a, args.b] };
    let knows_settings = args.common.config.is_some();
    let evidence = args.evidence.map(|dir| Evidence { dir, notes: args.notes, knows_settings });
    if let Some(evidence) = &evidence {
        evidence.check()?;
    }
    let comparison = maintenance::open_ledger(&config)?.snapshot(|ledger| {
        let comparison = report::compare(ledger, &config, &spec)?;
        if let Some(evidence) = &evidence {
            evidence.save(ledger, &config, &spec, &comparison)?;
        }
        Ok(comparison)
    })?;
    if evidence.is_some() && !knows_settings {
        tracing::warn!(
            "the run's settings are null in settings.json; to record them, pass the same --config that `serve` used"
        );
    }
    let printed = report::print(&comparison, args.format);
    if !args.fail_on_regression {
        return printed;
    }

    let unjudged: Vec<_> = comparison.unjudged().map(|measure| measure.name).collect();
    if !unjudged.is_empty() {
        tracing::warn!("these could not be compared, so a regression in them would pass: {}", unjudged.join(", "));
    }
    let regressions: Vec<_> = comparison.regressions().map(|measure| measure.describe()).collect();
    super::gate::conclude(printed, "B is clearly worse than A", &regressions)
}

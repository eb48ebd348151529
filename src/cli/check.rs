//! `streamgauge check`.

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: super::Common,
}

pub fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("not written yet")
}

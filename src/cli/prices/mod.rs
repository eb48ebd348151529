//! `streamgauge prices`: shows the rates of a model, or downloads a newer catalog.

mod show;
mod update;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the rates that a model would be charged at, and where they come from
    Show(show::Args),
    /// Download the price catalog into a file, for `catalog_file`
    Update(update::Args),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Show(args) => show::run(args),
        Command::Update(args) => update::run(args),
    }
}

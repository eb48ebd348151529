//! The settings of the program, checked and with defaults filled in.

mod backends;
mod file;
mod keys;
mod model;
mod overrides;
mod prices;
mod problems;
mod provider;
mod routes;
mod safety;
mod table;
#[cfg(test)]
mod tests;
mod url;
mod values;
mod warnings;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

pub use self::{
    model::*,
    prices::{Price, PriceList, Prices, RateCard},
    provider::provider_of_host,
};
use self::{problems::Problems, table::Reading};

const MAX_FILE_SIZE: u64 = 16 << 20;

/// What the command line gave. Flags beat `STREAMGAUGE_*` variables, which beat the file.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub ledger: Option<String>,
    pub listen: Option<String>,
    pub admin_listen: Option<String>,
    /// Each `URL` or `NAME=URL`.
    pub backends: Vec<String>,
}

/// Looks up a variable.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Serving,
    LedgerOnly,
}

impl Config {
    /// Everything that `serve` needs, keys included.
    pub fn load_for_serving(sources: &Sources) -> anyhow::Result<Self> {
        Self::resolve(&read_file(sources)?, sources, Purpose::Serving, &process_variable)
    }

    /// For commands that only use the ledger: keys are not looked up, and no backend is needed.
    pub fn load(sources: &Sources) -> anyhow::Result<Self> {
        Self::resolve(&read_file(sources)?, sources, Purpose::LedgerOnly, &process_variable)
    }

    /// From the text of a file that would be at `path`, alone: no variable overrides it, and no backend is needed.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Self> {
        let reading = Reading::new(Problems::new(path, text), path, &process_variable, true);
        let config = file::read(text, &reading, None);
        reading.problems.into_result()?;
        Ok(config.unwrap_or_default())
    }

    fn resolve(text: &str, sources: &Sources, purpose: Purpose, environment: Environment) -> anyhow::Result<Self> {
        let path = sources.file.as_deref().unwrap_or(Path::new(""));
        let is_serving = purpose == Purpose::Serving;
        let reading = Reading::new(Problems::new(path, text), path, environment, is_serving);
        let given_backends = overrides::backends(sources, &reading);
        let mut config = file::read(text, &reading, given_backends);
        if let Some(config) = &mut config {
            overrides::apply(config, sources, &reading);
            if is_serving {
                safety::check(config, &reading);
            }
        }
        reading.problems.into_result()?;
        Ok(config.unwrap_or_default())
    }
}

fn process_variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Empty where no file is named.
fn read_file(sources: &Sources) -> anyhow::Result<String> {
    let Some(path) = &sources.file else { return Ok(String::new()) };
    let mut bytes = vec![];
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the configuration {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_SIZE, "{} is over 16 MiB: is it the configuration?", path.display());
    decode(&bytes)
        .map_err(|line| anyhow::anyhow!("{}:{line}: this is not UTF-8 text; save the file as UTF-8", path.display()))
}

/// UTF-8, or UTF-16 with a byte order mark as PowerShell writes it. The error is a line number.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    match text.find(|letter| letter == '\0' || (is_damaged && letter == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => Err(problems::line_at(&text, offset)),
        None => Ok(text.into_owned()),
    }
}

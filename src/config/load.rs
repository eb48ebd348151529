//! Loads the configuration from the file, the environment and the command line.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, anyhow, ensure};

use super::{
    base_urls,
    context::{Environment, LoadContext, Purpose},
    file,
    model::Config,
    overrides::{self, Sources},
    problems::line_at,
    safety,
};

const MAX_FILE_SIZE: u64 = 16 << 20;

impl Config {
    /// Loads everything that `serve` needs, including secrets.
    pub fn load_for_serving(sources: &Sources) -> anyhow::Result<Self> {
        Self::resolve(&read_file(sources)?, sources, Purpose::Serving, &process_variable)
    }

    /// Loads the settings for a command that only uses the ledger. Secrets are not looked up, and no backend is needed.
    pub fn load(sources: &Sources) -> anyhow::Result<Self> {
        Self::resolve(&read_file(sources)?, sources, Purpose::LedgerOnly, &process_variable)
    }

    /// Like `load`, but also reads `catalog_file`.
    pub fn load_for_pricing(sources: &Sources) -> anyhow::Result<Self> {
        Self::resolve(&read_file(sources)?, sources, Purpose::Pricing, &process_variable)
    }

    /// Parses `text` as if it were the file at `path`. No variable overrides it, and no backend is needed.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Self> {
        let context = LoadContext::new(path, text, Purpose::Serving, &process_variable);
        let config = file::read(text, &context, None);
        context.problems.into_result()?;
        Ok(config.unwrap_or_default())
    }

    pub(super) fn resolve(
        text: &str,
        sources: &Sources,
        purpose: Purpose,
        environment: Environment,
    ) -> anyhow::Result<Self> {
        let path = sources.file.as_deref().unwrap_or(Path::new(""));
        let context = LoadContext::new(path, text, purpose, environment);
        let backend_overrides = overrides::backends(sources, &context);
        let mut config = file::read(text, &context, backend_overrides);
        let lacks_backends = config.as_ref().is_some_and(|config| config.backends.is_empty());
        if sources.adopts_base_urls && lacks_backends && context.problems.is_empty() {
            // The file is read again so that its routes lead to these backends.
            config = file::read(text, &context, Some(base_urls::adopt(&context)));
        }
        if let Some(config) = &mut config {
            overrides::apply(config, sources, &context);
            if context.is_serving() {
                safety::check(config, &context);
            }
        }
        context.problems.into_result()?;
        Ok(config.unwrap_or_default())
    }
}

fn process_variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Returns the text of the file, or an empty string if no file is named.
fn read_file(sources: &Sources) -> anyhow::Result<String> {
    let Some(path) = &sources.file else { return Ok(String::new()) };
    let mut bytes = vec![];
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the configuration {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_SIZE, "{} is over 16 MiB: is it the configuration?", path.display());
    decode(&bytes).map_err(|line| anyhow!("{}:{line}: this is not UTF-8 text; save the file as UTF-8", path.display()))
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, which PowerShell writes. The error is the first bad line's number.
pub(super) fn decode(bytes: &[u8]) -> Result<String, usize> {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    match text.find(|letter| letter == '\0' || (had_errors && letter == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => Err(line_at(&text, offset)),
        None => Ok(text.into_owned()),
    }
}

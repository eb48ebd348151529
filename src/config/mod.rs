//! The settings of the program, checked and with defaults filled in.

mod model;

use std::path::{Path, PathBuf};

pub use self::model::*;

/// Where settings come from. Flags and their variables beat the file.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub ledger: Option<String>,
    pub listen: Option<String>,
    pub admin_listen: Option<String>,
    pub backends: Vec<String>,
}

impl Config {
    /// Everything that `serve` needs, keys included.
    pub fn load_for_serving(_sources: &Sources) -> anyhow::Result<Self> {
        anyhow::bail!("not written yet")
    }

    /// For commands that only use the ledger: keys are not looked up, and no backend is needed.
    pub fn load(_sources: &Sources) -> anyhow::Result<Self> {
        anyhow::bail!("not written yet")
    }

    /// From the text of a file that would be at `path`.
    pub fn parse(_text: &str, _path: &Path) -> anyhow::Result<Self> {
        anyhow::bail!("not written yet")
    }
}

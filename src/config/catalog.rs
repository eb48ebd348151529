//! The data of the price catalog: the one that is built in, or a `catalog_file`.

use std::{
    error::Error as _,
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use genai_prices::Calculator;
use jiff::Timestamp;

use crate::record::CatalogDate;

/// The data has no date of its own, so this is the last day on which it says that a price was checked. A test fails when
/// the crate changes.
pub const BUNDLED_DATE: Timestamp = Timestamp::constant(1_792_972_800, 0);
const MAX_CAUSE_BYTES: usize = 300;

/// A catalog that has been loaded. Clones share its data.
#[derive(Clone, Debug)]
pub struct CatalogData {
    pub date: CatalogDate,
    file: Option<CatalogFile>,
}

#[derive(Clone, Debug)]
struct CatalogFile {
    path: PathBuf,
    hash: blake3::Hash,
    calculator: Arc<Calculator>,
}

impl CatalogData {
    /// This is more than ten times the size of the published file.
    pub const MAX_BYTES: usize = 16 << 20;

    pub fn bundled() -> Self {
        Self { date: CatalogDate::of(BUNDLED_DATE), file: None }
    }

    /// The catalog's date is the day on which the file was last written. An error is the cause, without the path.
    pub fn read(path: &Path) -> Result<Self, String> {
        let unreadable = |error: io::Error| format!("it cannot be read: {error}");
        let metadata = fs::metadata(path).map_err(unreadable)?;
        // Opening a pipe could block for ever.
        if !metadata.is_file() {
            return Err("it is not a file".into());
        }
        let mut bytes = Vec::new();
        let file = fs::File::open(path).map_err(unreadable)?;
        file.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        let written = metadata.modified().map_err(unreadable)?;
        Self::parse(&bytes, path, written.try_into().unwrap_or_default())
    }

    pub fn parse(bytes: &[u8], path: &Path, written: Timestamp) -> Result<Self, String> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(Self::too_large());
        }
        let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
        if text.trim().is_empty() {
            return Err("it is empty".into());
        }
        let calculator = Calculator::from_json(text.as_bytes()).map_err(|error| cause(&error))?;
        let file = CatalogFile { path: path.into(), hash: blake3::hash(bytes), calculator: calculator.into() };
        let catalog = Self { date: CatalogDate::of(written), file: Some(file) };
        if catalog.model_count() == 0 {
            return Err("it lists no model".into());
        }
        Ok(catalog)
    }

    pub fn too_large() -> String {
        format!("it is over {} MiB", Self::MAX_BYTES >> 20)
    }

    /// The bundled catalog is decoded on first use, which takes tens of milliseconds.
    pub fn calculator(&self) -> &Calculator {
        match &self.file {
            Some(file) => &file.calculator,
            None => Calculator::bundled(),
        }
    }

    pub fn model_count(&self) -> usize {
        self.calculator().providers().map(|provider| provider.models().count()).sum()
    }

    /// Uses the memory of `earlier` if both were read from the same bytes.
    pub fn share_with(&mut self, earlier: &Self) {
        if let (Some(file), Some(earlier)) = (&mut self.file, &earlier.file)
            && file.hash == earlier.hash
        {
            file.calculator = earlier.calculator.clone();
        }
    }

    /// The command that replaces it with today's prices, and what to do after it.
    pub fn how_to_update(&self) -> String {
        match &self.file {
            Some(file) => format!("run `streamgauge prices update --to {}` and reload", file.path.display()),
            None => "run `streamgauge prices update --to FILE` and set `catalog_file`".into(),
        }
    }
}

impl fmt::Display for CatalogData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "the catalog {} of {}", file.path.display(), self.date),
            None => write!(f, "the built-in catalog of {}", self.date),
        }
    }
}

fn cause(error: &genai_prices::Error) -> String {
    match error.source().and_then(|source| source.downcast_ref::<serde_json::Error>()) {
        Some(syntax) if syntax.is_eof() => format!("it is cut short, in line {}", syntax.line()),
        Some(syntax) => format!("it is not valid JSON: {syntax}"),
        None => {
            let detail = error.to_string().replace(char::is_control, " ");
            format!("it is not genai-prices v2 data: {}", &detail[..detail.floor_char_boundary(MAX_CAUSE_BYTES)])
        }
    }
}

//! Loads the files in `cases/`, for the unit tests and the integration tests alike.

use std::{collections::BTreeMap, fs};

use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Clone, Debug, Deserialize)]
pub struct Case {
    #[serde(skip)]
    pub name: String,
    pub request: Request,
    pub response: Response,
    pub expect: Map<String, Value>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    pub path: String,
    pub body: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Response {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub writes: Vec<Write>,
    end: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Write {
    pub at_ms: u64,
    text: Option<String>,
    hex: Option<String>,
}

impl Case {
    pub fn all() -> Vec<Self> {
        let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire/cases")).unwrap();
        let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        assert!(!paths.is_empty());
        paths.sort();
        let load = |path: &std::path::PathBuf| Self {
            name: path.file_stem().unwrap().display().to_string(),
            ..serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
        };
        paths.iter().map(load).collect()
    }

    /// The proxy asks for usage on the client's behalf.
    pub fn lacks_stream_options(&self) -> bool {
        let Request { path, body } = &self.request;
        path.ends_with("/completions") && body["stream"] == true && body.get("stream_options").is_none()
    }
}

impl Response {
    pub fn body(&self) -> Vec<u8> {
        self.writes.iter().flat_map(Write::bytes).collect()
    }

    pub fn is_reset(&self) -> bool {
        self.end == "reset"
    }
}

impl Write {
    pub fn bytes(&self) -> Vec<u8> {
        match &self.hex {
            Some(hex) => {
                (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
            }
            None => self.text.clone().unwrap().into(),
        }
    }
}

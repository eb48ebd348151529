//! Loads the files in `cases/`, for the unit tests and the integration tests alike.

use std::{collections::BTreeMap, fs};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Map, Value, json};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire/cases");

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
    /// The name of an event or an exception in AWS's event stream, whose payload is `event`.
    aws: Option<String>,
    event: Option<Value>,
}

impl Case {
    pub fn all() -> Vec<Self> {
        let files = fs::read_dir(FOLDER).unwrap();
        let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        assert!(!paths.is_empty());
        paths.sort();
        paths.iter().map(|path| Self::named(path.file_stem().unwrap().to_str().unwrap())).collect()
    }

    pub fn named(name: &str) -> Self {
        let text = fs::read(format!("{FOLDER}/{name}.json")).unwrap();
        Self { name: name.into(), ..serde_json::from_slice(&text).unwrap() }
    }

    /// The proxy asks for usage on the client's behalf.
    pub fn lacks_stream_options(&self) -> bool {
        let Request { path, body } = &self.request;
        path.split('?').next().unwrap().ends_with("/completions")
            && body["stream"] == true
            && body.get("stream_options").is_none()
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
        if let Some(name) = &self.aws {
            return aws_event(name, self.event.as_ref().unwrap());
        }
        match &self.hex {
            Some(hex) => {
                (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
            }
            None => self.text.clone().unwrap().into(),
        }
    }
}

/// A `chunk` is wrapped in base64, as Invoke does it.
fn aws_event(name: &str, event: &Value) -> Vec<u8> {
    let kind = if name.ends_with("Exception") { "exception" } else { "event" };
    let mut headers = Vec::new();
    for (name, value) in [(format!(":{kind}-type"), name), (":message-type".into(), kind)] {
        headers.extend([&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat());
    }
    let wrapped = json!({"bytes": BASE64_STANDARD.encode(event.to_string()), "p": "abc"});
    let payload = if name == "chunk" { wrapped.to_string() } else { event.to_string() };
    let with_checksum = |bytes: Vec<u8>| [&bytes[..], &crc32fast::hash(&bytes).to_be_bytes()].concat();
    let lengths = [headers.len() + payload.len() + 16, headers.len()].map(|length| (length as u32).to_be_bytes());
    with_checksum([with_checksum(lengths.concat()), headers, payload.into()].concat())
}

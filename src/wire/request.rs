//! Reads the few fields of a request that the proxy needs, and makes the only two changes that it ever makes.

use std::{borrow::Cow, ops::Range};

use bytes::Bytes;
use smallvec::SmallVec;

use super::{
    dialect::Dialect,
    json::{Json, has_valid_escapes, span},
};
use crate::record::Sampling;

/// In a longer body the escapes inside strings go unchecked, since every request waits for the scan.
const MAX_FULLY_CHECKED: usize = 4 << 10;
const MAX_TAG_BYTES: usize = 4 << 10;
const ASK_FOR_USAGE: &[u8] = br#","stream_options":{"include_usage":true}"#;

/// The fields of a body that a label may be taken from. The APIs define them for tagging a request, so they hold no prompt.
pub const LABEL_FIELDS: [&str; 3] = ["user", "safety_identifier", "prompt_cache_key"];
/// Likewise, but each of these holds an object of tags.
pub const LABEL_OBJECTS: [&str; 4] = ["metadata", "client_metadata", "labels", "requestMetadata"];

/// The `LABEL_FIELDS` and `LABEL_OBJECTS` of one body, found in one pass.
pub struct Tags<'a> {
    names: [&'static str; 7],
    values: [Json<'a>; 7],
}

impl<'a> Tags<'a> {
    pub fn of(body: &'a [u8]) -> Self {
        let mut all = LABEL_FIELDS.into_iter().chain(LABEL_OBJECTS);
        let names = std::array::from_fn(|_| all.next().unwrap_or_default());
        Self { names, values: Json::unchecked(body).pick(names) }
    }

    /// Returns a string or a number as text. Any other value counts as absent.
    pub fn get(&self, field: &str, key: Option<&str>) -> Option<Cow<'a, [u8]>> {
        let mut value = self.values[self.names.iter().position(|name| *name == field)?];
        if let Some(key) = key {
            value = value.get(key);
        }
        // A worker must not spend its streams' time on a huge value.
        if value.raw().len() > MAX_TAG_BYTES {
            return None;
        }
        Some(if value.number().is_some() { value.raw().into() } else { value.text().decode() })
    }
}

/// What a request's JSON body says, and where in the body an edit would go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub model: Option<String>,
    pub stream: bool,
    pub has_stream_options: bool,
    pub sampling: Sampling,
    /// True if the request only writes its prompt to the cache, and wants no output.
    pub is_prewarm: bool,
    /// The id of the stored response or conversation that it continues.
    pub continues: Option<String>,
    /// How many texts or lists of tokens the request holds, where it is a batch of prompts.
    batch: u32,
    model_value: Option<Range<usize>>,
    closing_brace: usize,
    is_empty: bool,
}

/// `None` if the body is not a JSON object.
pub fn scan(dialect: &Dialect, body: &[u8]) -> Option<Request> {
    let mut members = Json::unchecked(body).members();
    let fields = (dialect.read_request)(&mut members);
    let closing_brace = span(body, members.closing()?).start;
    if body.len() <= MAX_FULLY_CHECKED && !has_valid_escapes(body) {
        return None;
    }
    let max_tokens = fields.max_tokens.whole();
    // A list of numbers is one prompt, given as token ids.
    let batch = fields.batch.elements().take_while(|prompt| prompt.number().is_none()).count();
    Some(Request {
        model: fields.model.label(),
        stream: fields.stream.is_true(),
        has_stream_options: fields.stream_options.is_present(),
        sampling: Sampling {
            max_tokens: max_tokens.map(u64::from),
            temperature: fields.temperature.number(),
            top_p: fields.top_p.number(),
            choices: fields.choices.whole(),
            reasoning_effort: fields.reasoning_effort.label(),
        },
        is_prewarm: fields.prewarm.is_true() || max_tokens == Some(0),
        continues: fields.continues.label(),
        batch: batch.try_into().unwrap_or(u32::MAX),
        model_value: fields.model.is_present().then(|| span(body, fields.model.raw())),
        closing_brace,
        is_empty: body[..closing_brace].trim_ascii_end().ends_with(b"{"),
    })
}

/// An id from a path, cut to the length at which ids from bodies are, so that the two can be compared.
pub fn id_from_path(id: &str) -> String {
    id[..id.floor_char_boundary(super::json::MAX_LABEL)].to_owned()
}

impl Request {
    /// How many choices a whole answer has.
    pub fn choices(&self) -> u32 {
        self.sampling.choices.unwrap_or(1).saturating_mul(self.batch.max(1))
    }

    /// The pieces of the scanned `body` with another model, or asking for usage. Every other byte stays as it was.
    pub fn edit(&self, body: &Bytes, model: Option<&str>, ask_for_usage: bool) -> SmallVec<[Bytes; 5]> {
        let mut pieces = SmallVec::new();
        let mut done = 0;
        let mut replace = |range: Range<usize>, text: Bytes| {
            pieces.extend([body.slice(done..range.start), text].into_iter().filter(|piece| !piece.is_empty()));
            done = range.end;
        };
        let end = self.closing_brace..self.closing_brace;
        let mut is_empty = self.is_empty;
        match (model.map(serde_json::Value::from), &self.model_value) {
            (Some(model), Some(value)) => replace(value.clone(), model.to_string().into()),
            (Some(model), None) => {
                let comma = if std::mem::take(&mut is_empty) { "" } else { "," };
                replace(end.clone(), format!("{comma}\"model\":{model}").into());
            }
            (None, _) => {}
        }
        if ask_for_usage && !self.has_stream_options {
            replace(end, Bytes::from_static(&ASK_FOR_USAGE[usize::from(is_empty)..]));
        }
        pieces.push(body.slice(done..));
        pieces
    }
}

//! Reads the few fields of a request that the proxy needs, and makes the only two changes that it ever makes.

use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use super::json::{Json, has_valid_escapes, span};
use crate::record::{Api, Sampling};

/// In a longer body the escapes inside strings go unchecked, since every request waits for the scan.
const MAX_FULLY_CHECKED: usize = 4 << 10;
const ASK_FOR_USAGE: &[u8] = br#","stream_options":{"include_usage":true}"#;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub model: Option<String>,
    pub stream: bool,
    pub has_stream_options: bool,
    pub sampling: Sampling,
    /// How many texts or lists of tokens `prompt` holds, where it is a batch.
    batch: u32,
    model_value: Option<Range<usize>>,
    closing_brace: usize,
    is_empty: bool,
}

/// `None` if the body is not a JSON object.
pub fn scan(body: &[u8]) -> Option<Request> {
    let mut members = Json::unchecked(body).members();
    #[rustfmt::skip]
    let [
        model, stream, stream_options, max_tokens, max_completion_tokens, max_output_tokens,
        temperature, top_p, n, n_cmpl, reasoning_effort, reasoning, output_config, prompt,
    ] = members.pick([
        "model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens",
        "temperature", "top_p", "n", "n_cmpl", "reasoning_effort", "reasoning", "output_config", "prompt",
    ]);
    let closing_brace = span(body, members.closing()?).start;
    if body.len() <= MAX_FULLY_CHECKED && !has_valid_escapes(body) {
        return None;
    }
    Some(Request {
        model: model.label(),
        stream: stream.is_true(),
        has_stream_options: stream_options.is_present(),
        sampling: Sampling {
            max_tokens: max_completion_tokens.or(max_output_tokens).or(max_tokens).whole().map(u64::from),
            temperature: temperature.number(),
            top_p: top_p.number(),
            choices: n.or(n_cmpl).whole(),
            reasoning_effort: reasoning_effort.or(reasoning.get("effort")).or(output_config.get("effort")).label(),
        },
        batch: prompt.elements().take_while(|one| one.number().is_none()).count().try_into().unwrap_or(u32::MAX),
        model_value: model.is_present().then(|| span(body, model.raw())),
        closing_brace,
        is_empty: body[..closing_brace].trim_ascii_end().ends_with(b"{"),
    })
}

impl Request {
    /// How many a whole answer has.
    pub fn choices(&self, api: Api) -> u32 {
        let prompts = if api == Api::Completions { self.batch.max(1) } else { 1 };
        self.sampling.choices.unwrap_or(1).saturating_mul(prompts)
    }

    /// The pieces of the scanned `body` with another model, or asking for usage. Every other byte stays as it was.
    pub fn edit(&self, body: &Bytes, model: Option<&str>, ask_for_usage: bool) -> SmallVec<[Bytes; 5]> {
        let (mut pieces, mut done) = (SmallVec::new(), 0);
        let mut replace = |range: Range<usize>, text: Bytes| {
            pieces.extend([body.slice(done..range.start), text].into_iter().filter(|piece| !piece.is_empty()));
            done = range.end;
        };
        let (end, mut is_empty) = (self.closing_brace..self.closing_brace, self.is_empty);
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

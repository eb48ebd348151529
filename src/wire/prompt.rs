//! What is kept of a prompt: a keyed hash and a guess at its size.

use smallvec::SmallVec;

use super::{
    dialect::Dialect,
    estimate::Weight,
    json::{Json, Text, span},
};
use crate::record::Digest;

/// What a chat template puts around a message, and before the answer.
const MESSAGE_OVERHEAD: Weight = Weight::tokens(5);
const ANSWER_OVERHEAD: Weight = Weight::tokens(3);
/// No API has text that deep.
const MAX_DEPTH: u8 = 8;
/// How much of a string is looked at to tell base64 from text.
const MEDIA_SAMPLE: usize = 128;
/// The texts of a larger body are weighed roughly. Agents send such a body with every step.
const MAX_CLOSELY_WEIGHED: usize = 64 << 10;

/// The parts of a request's body that make up its prompt. They are found once, since that is a pass over the whole body.
pub struct Prompt<'a> {
    pub(super) dialect: &'a Dialect,
    body: &'a [u8],
    pub(super) turns: Json<'a>,
    /// What comes before the turns, such as a system prompt.
    pub(super) preamble: Json<'a>,
    pub(super) tools: Json<'a>,
    /// The tools in their older spelling.
    pub(super) functions: Json<'a>,
    /// The client's own bookkeeping.
    metadata: Json<'a>,
    pub(super) cache_marker: Json<'a>,
    pub(super) cache_retention: Json<'a>,
    /// The id of the stored response or conversation that comes before the turns.
    pub(super) continues: Json<'a>,
}

impl<'a> Prompt<'a> {
    pub fn of(dialect: &'a Dialect, body: &'a [u8]) -> Self {
        let fields = &dialect.prompt;
        let alias = fields.preamble_alias.unwrap_or(fields.preamble);
        #[rustfmt::skip]
        let values = Json::unchecked(body).pick([
            fields.turns, fields.preamble, alias, fields.tools, "functions", "client_metadata",
            "cache_control", "prompt_cache_retention", "previous_response_id", "conversation",
        ]);
        // A part that is `null` counts as absent.
        let [
            turns,
            preamble,
            aliased,
            tools,
            functions,
            metadata,
            cache_marker,
            cache_retention,
            previous,
            conversation,
        ] = values.map(|part| part.or(Json::default()));
        Self {
            dialect,
            body,
            turns,
            preamble: preamble.or(aliased),
            tools,
            functions,
            metadata,
            cache_marker,
            cache_retention,
            continues: previous.or(conversation.get("id")).or(conversation),
        }
    }
}

/// A hash of the messages, instructions and tools as they were written, if there are any; and a hash of the whole body
/// with `context`. Each byte is hashed once. `client_metadata` is left out, because Codex writes it anew for each retry.
pub fn hashes(prompt: &Prompt, key: &[u8; 32], context: &[u8]) -> (Option<Digest>, Digest) {
    let finish = |hasher: &blake3::Hasher| {
        let hash = hasher.finalize();
        Digest(std::array::from_fn(|index| hash.as_bytes()[index]))
    };
    let Prompt { body, metadata, .. } = *prompt;
    let parts = [prompt.turns, prompt.preamble, prompt.tools, prompt.functions];
    let mut hasher = blake3::Hasher::new_keyed(key);
    let mut spans = SmallVec::<[_; 4]>::new();
    for (part, tag) in parts.iter().zip(0_u8..).filter(|(part, _)| part.is_present()) {
        // No JSON holds the bytes 0 to 3.
        hasher.update(part.raw()).update(&[tag]);
        spans.push(span(body, part.raw()));
    }
    let prompt_hash = (!spans.is_empty()).then(|| finish(&hasher));
    if metadata.is_present() {
        spans.push(span(body, metadata.raw()));
    }

    let mut head = SmallVec::<[u8; 256]>::from_slice(&prompt_hash.map_or([0; 16], |hash| hash.0));
    head.extend_from_slice(&(context.len() as u64).to_le_bytes());
    head.extend_from_slice(context);
    hasher.reset().update(&head);
    spans.sort_unstable_by_key(|span| span.start);
    let mut done = 0;
    for span in spans {
        hasher.update(&body[done..span.start]);
        done = span.end;
    }
    (prompt_hash, finish(hasher.update(&body[done..])))
}

/// The tokens of the prompt's text. Images, audio and files count as nothing.
pub fn estimate(prompt: &Prompt) -> u64 {
    let Prompt { dialect, body, turns, preamble, tools, functions, .. } = *prompt;
    let weight_of = if body.len() <= MAX_CLOSELY_WEIGHED { Weight::of } else { Weight::roughly_of };
    let weigh = |value| weigh(value, weight_of);
    let mut weight = weight_of(Text(tools.or(functions).raw()));
    if !dialect.prompt.is_chat {
        weight += weigh(turns) + weigh(preamble);
    } else if turns.or(preamble).is_present() {
        let single = [preamble, if turns.is_array() { Json::default() } else { turns }];
        let messages = turns.elements().chain(single).filter(|message| !message.is_null());
        weight += messages.map(|message| MESSAGE_OVERHEAD + weigh(message)).sum::<Weight>() + ANSWER_OVERHEAD;
    }
    weight.rounded_up()
}

fn weigh(value: Json, weight_of: fn(Text) -> Weight) -> Weight {
    let mut sum = Weight::default();
    value.visit_leaves(MAX_DEPTH, is_markup, |key, leaf| match leaf.raw().first() {
        _ if is_markup(key) => {}
        Some(b'"') if !is_media(key, leaf.text()) => sum += weight_of(leaf.text()),
        // A prompt may be given as token ids.
        Some(b'-' | b'0'..=b'9') => sum += Weight::tokens(1),
        _ => {}
    });
    sum
}

/// Under some keys, the model reads a string as text even if it looks like base64.
fn is_media(key: Text, text: Text) -> bool {
    is_data_url(text) || (!matches!(key.0, b"" | b"text" | b"content") && is_base64(text))
}

/// Keys whose values the model does not read.
fn is_markup(key: Text) -> bool {
    #[rustfmt::skip]
    const KEYS: [&[u8]; 15] = [
        b"role", b"type", b"id", b"status", b"cache_control", b"image_url", b"media_type", b"format", b"signature",
        b"model", b"mimeType", b"mime_type", b"fileUri", b"thoughtSignature", b"toolUseId",
    ];
    KEYS.contains(&key.0) || key.0.ends_with(b"_id")
}

fn is_data_url(text: Text) -> bool {
    let start = &text.0[..text.0.len().min(MEDIA_SAMPLE)];
    start.starts_with(b"data:") && memchr::memmem::find(start, b";base64,").is_some()
}

fn is_base64(text: Text) -> bool {
    let is_of_alphabet = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=-_\\".contains(byte);
    text.0.get(..MEDIA_SAMPLE).is_some_and(|start| start.iter().all(is_of_alphabet))
}

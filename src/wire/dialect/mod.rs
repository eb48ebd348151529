//! One file for each API says all that is particular to it: its paths, the fields of its requests, what its events and
//! bodies mean, when an answer is complete, the shape of its errors and the names of its spans.
//!
//! To add an API, add a variant to `record::Api` and write its file. The compiler then asks for the line in `of`, and
//! for every field of `Dialect`.

mod chat;
mod completions;
mod embeddings;
mod error;
mod messages;
mod other;
mod responses;

use bytes::Bytes;

use super::{
    json::{Json, Members},
    state::{End, StreamState},
    template::TextEvent,
};
use crate::record::{Api, CodedEnum, Family};

pub fn of(api: Api) -> &'static Dialect {
    match api {
        Api::Chat => &chat::DIALECT,
        Api::Completions => &completions::DIALECT,
        Api::Responses => &responses::DIALECT,
        Api::Embeddings => &embeddings::DIALECT,
        Api::Messages => &messages::DIALECT,
        Api::Other => &other::DIALECT,
    }
}

/// The API that reads a POST to this path, which is given without its leading `/v1/`.
pub fn api_at(path: &str) -> Option<Api> {
    Api::ALL.iter().copied().find(|&api| of(api).paths.contains(&path))
}

/// The body of an error that the proxy makes itself, in the shape that makes the API's SDKs raise their usual exception.
pub fn error_body(api: Option<Api>, status: u16, code: &str, message: &str) -> Bytes {
    let dialect = of(api.unwrap_or(Api::Other));
    (dialect.error_body)(status, code, message).to_string().into()
}

/// All that the rest of the program knows about one API.
#[derive(Debug)]
pub struct Dialect {
    /// The paths of its POSTs, without their leading `/v1/`.
    pub paths: &'static [&'static str],
    pub family: Family,
    /// The `http.route` of its spans.
    pub span_route: &'static str,
    /// The `gen_ai.operation.name` of its spans.
    pub span_operation: &'static str,
    pub(super) error_body: fn(status: u16, code: &str, message: &str) -> serde_json::Value,

    /// Picks the fields that the proxy needs from a request, and must read all its members.
    pub(super) read_request: for<'a> fn(&mut Members<'a>) -> RequestFields<'a>,
    pub(super) prompt: PromptFields,
    /// True if its streams have token events, so that they are timed and have token deadlines.
    pub has_token_events: bool,
    /// True if a stream reports no usage unless its request has `stream_options.include_usage`.
    pub usage_is_opt_in: bool,
    /// True if a backend stores its answers, so that later requests can refer to them by id.
    pub stores_responses: bool,

    pub(super) read_event: for<'a> fn(Json<'a>, &mut StreamState) -> Event<'a>,
    /// Reads a response that is not streamed.
    pub(super) read_body: fn(&mut Members, &mut StreamState),
    /// Tells whether the backend said all that it had to say. With `None` the content of an answer is not understood,
    /// and its outcome follows its status and whether its body arrived whole.
    pub(super) is_complete: Option<fn(&StreamState, Ending) -> bool>,
    /// True if clients accept a stream that ends right after its finish reason.
    pub may_end_at_finish_reason: bool,
    /// True if it may stream a summary of its reasoning without saying so or counting the reasoning apart.
    pub(super) hides_reasoning_unmarked: bool,
}

/// The values of a request's fields, under the same names for every API. An API leaves out those that it lacks.
#[derive(Default)]
pub(super) struct RequestFields<'a> {
    pub model: Json<'a>,
    pub stream: Json<'a>,
    pub stream_options: Json<'a>,
    pub max_tokens: Json<'a>,
    pub temperature: Json<'a>,
    pub top_p: Json<'a>,
    pub choices: Json<'a>,
    pub reasoning_effort: Json<'a>,
    /// A list of prompts, each of which gets its own choices.
    pub batch: Json<'a>,
    /// True if the request only writes its prompt to the cache.
    pub prewarm: Json<'a>,
    /// The id of the stored response or conversation that the request continues.
    pub continues: Json<'a>,
}

/// The names of the fields that hold a request's prompt.
#[derive(Clone, Copy, Debug)]
pub(super) struct PromptFields {
    pub turns: &'static str,
    /// What the model reads before the turns, such as a system prompt.
    pub preamble: &'static str,
    /// True if a chat template wraps each turn, which adds tokens.
    pub is_chat: bool,
}

/// How a response's body ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ending {
    pub end: End,
    /// The terminal event came, or the body ended cleanly between two events.
    pub is_proper: bool,
    pub expected_choices: u32,
}

/// What the reader must know of an event, beside what its dialect added to the state.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event<'a> {
    /// It does nothing but carry one piece of text, so the next ones can be recognised by comparing bytes.
    Text(TextEvent<'a>),
    /// It is what `include_usage` adds: usage, and no choices.
    UsageOnly,
    Other,
}

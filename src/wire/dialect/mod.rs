//! One file for each API says all that is particular to it.
//!
//! A `Dialect` is a way of asking and answering: the fields of requests, what events and bodies mean, when an answer is
//! complete, and the shape of errors. A `FamilySpec` is a provider's surface: which path speaks which dialect, and how a
//! key is sent. Some files have both, while Azure's only puts OpenAI's dialects on other paths.
//!
//! To add either, add a variant to `record::Api` or `record::Family` and write its file. The compiler then asks for the
//! line in `of` or `spec`, and for every field.

mod azure;
mod bedrock;
mod chat;
mod completions;
mod converse;
mod embeddings;
mod error;
mod family;
mod gemini;
mod messages;
mod ollama;
mod openai;
mod other;
mod responses;
mod route;
mod vertex;

use http::HeaderMap;

pub use self::{
    error::{ErrorReply, INSUFFICIENT_QUOTA, USAGE_LIMIT_REACHED},
    family::{FamilySpec, KeyContext, ModelList},
    route::{Found, ModelInPath, Purpose, Spelling, family_near, find},
};
use super::{
    framing::Framing,
    json::{Json, Members},
    state::{End, StreamState},
    template::{RunningCounts, TextEvent},
};
use crate::record::{Api, Family};

/// The main dialect of an API. Others share its name in records, as Claude on Bedrock shares `messages`.
pub fn of(api: Api) -> &'static Dialect {
    match api {
        Api::Chat => &chat::DIALECT,
        Api::Completions => &completions::DIALECT,
        Api::Responses => &responses::DIALECT,
        Api::Embeddings => &embeddings::DIALECT,
        Api::Messages => &messages::DIALECT,
        Api::Other => &other::DIALECT,
        Api::Gemini => &gemini::DIALECT,
        Api::Converse => &converse::DIALECT,
        Api::Ollama => &ollama::DIALECT,
    }
}

pub fn spec(family: Family) -> &'static FamilySpec {
    match family {
        Family::OpenAi => &openai::FAMILY,
        Family::Anthropic => &messages::FAMILY,
        Family::Azure => &azure::FAMILY,
        Family::Gemini => &gemini::FAMILY,
        Family::Vertex => &vertex::FAMILY,
        Family::Bedrock => &bedrock::FAMILY,
        Family::Ollama => &ollama::FAMILY,
    }
}

/// Every dialect that some route reads by, in a fixed order and with repeats.
#[cfg(any(test, fuzzing))]
pub fn all() -> Vec<&'static Dialect> {
    use crate::record::CodedEnum;
    let routed = Family::ALL.iter().flat_map(|&family| spec(family).mounts).flat_map(|mount| mount.routes);
    let dialects = Api::ALL.iter().map(|&api| of(api)).chain(routed.filter_map(|route| route.dialect));
    dialects.flat_map(|dialect| [Some(dialect), dialect.alternative.map(|other| other.dialect)]).flatten().collect()
}

/// All that the rest of the program knows about one way of asking and answering.
#[derive(Debug)]
pub struct Dialect {
    /// Its name in records.
    pub api: Api,
    /// The `http.route` of its API's spans.
    pub span_route: &'static str,
    /// The `gen_ai.operation.name` of its API's spans.
    pub span_operation: &'static str,
    /// The `gen_ai.provider.name` of its API's spans, where the backend has no provider.
    pub span_provider: &'static str,
    /// An error of the proxy's own, in the shape that makes the API's SDKs raise their usual exception.
    pub error: fn(status: u16, code: &str, message: &str) -> ErrorReply,
    pub(super) alternative: Option<Alternative>,

    /// Picks the fields that the proxy needs from a request, and must read all its members.
    pub(super) read_request: for<'a> fn(&mut Members<'a>) -> RequestFields<'a>,
    pub(super) prompt: PromptFields,
    /// True if its streams have token events, so that they are timed and have token deadlines.
    pub has_token_events: bool,
    /// True if a stream reports no usage unless its request has `stream_options.include_usage`.
    pub usage_is_opt_in: bool,
    /// True if a backend stores its answers, so that later requests can refer to them by id.
    pub stores_responses: bool,

    pub(super) framing: Framing,
    /// Reads what the head of a successful response says about the answer.
    pub(super) read_head: fn(&HeaderMap, &mut StreamState),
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

impl Dialect {
    /// The dialect of one request, on a path that carries different ones for different models.
    pub fn for_request(&'static self, model_in_path: &str, body: &[u8]) -> &'static Self {
        match self.alternative {
            Some(other) if (other.applies)(model_in_path, Json::unchecked(body)) => other.dialect,
            _ => self,
        }
    }
}

/// Another dialect that shares a path.
#[derive(Clone, Copy, Debug)]
pub(super) struct Alternative {
    pub dialect: &'static Dialect,
    pub applies: fn(model_in_path: &str, body: Json) -> bool,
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
    /// Another spelling of `preamble`.
    pub preamble_alias: Option<&'static str>,
    pub tools: &'static str,
    /// True if a chat template wraps each turn, which adds tokens.
    pub is_chat: bool,
}

impl PromptFields {
    const fn chat(turns: &'static str, preamble: &'static str) -> Self {
        Self { turns, preamble, preamble_alias: None, tools: "tools", is_chat: true }
    }

    const fn plain(turns: &'static str, preamble: &'static str) -> Self {
        Self { is_chat: false, ..Self::chat(turns, preamble) }
    }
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
    /// It is like `Text`, but also counts the tokens so far.
    CountedText(TextEvent<'a>, RunningCounts<'a>),
    /// It is what `include_usage` adds: usage, and no choices.
    UsageOnly,
    Other,
}

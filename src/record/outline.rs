//! What is kept of a request's messages and its answer's tool calls, so that it can be related to other requests.

use super::Digest;

/// Keyed hashes that link the steps of a conversation and explain cache misses.
///
/// They are not part of the stored request. The ledger keeps each part apart, for as long as a later request can use it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    /// The tool calls that the answer made.
    pub made: CallKeys,
    /// The tool calls whose results the request hands back, the most telling key first.
    pub handed_back: CallKeys,
    /// This is `None` if the request cannot be compared with another for a cache miss.
    pub prompt: Option<PromptShape>,
}

/// Identifies the tool calls of one answer. That answer and the request that continues it have a key in common.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallKeys {
    /// Each covers the tenant and the credential.
    pub keys: Vec<Digest>,
    /// A hash of the history and of the calls' arguments, which tells apart answers that have the same key.
    pub likeness: u64,
}

/// A keyed hash of each part of a prompt that a cache depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PromptShape {
    pub tools: u64,
    pub system: u64,
    /// The first `MAX_MESSAGES` messages after the system prompt.
    pub messages: Vec<u32>,
    /// The number of messages after the system prompt, which may be more than `messages` holds.
    pub message_count: u32,
    /// The number of entries of the request's list that come before those messages.
    pub leading_messages: u32,
    /// True if the request marks something to be cached, as Anthropic's API needs.
    pub has_cache_marker: bool,
    /// How long the request asked for its prompt to be cached, if it said so.
    pub cache_minutes: Option<u32>,
    /// The stored response or conversation that holds the earlier messages.
    pub continues: Option<u64>,
    /// The id under which the backend has stored this request's own response.
    pub stored_as: Option<u64>,
}

impl PromptShape {
    pub const MAX_MESSAGES: usize = 1000;
}

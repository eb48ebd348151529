//! Reduces a request's messages and its answer's tool calls to the keyed hashes of an `Outline`.
//!
//! `PromptOutline::read` takes the request, on whichever thread digests it. The dialects fill `MadeCalls` while the
//! answer passes. `into_outline` puts the two together when the request has ended.
//!
//! An answer and the request that continues it must arrive at the same key. A call's id is enough where it looks
//! random, and the link then survives any edit of the history. An id such as `call_0`, or none at all, says little, so
//! its key also covers what came before: the messages, or the id of the stored response.

mod calls;
mod hash;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::VecDeque;

pub use self::calls::MadeCalls;
use self::{
    calls::CallId,
    hash::PartHasher,
    turns::{LastExchange, Role},
};
use super::prompt::Prompt;
use crate::record::{CallKeys, Digest, Outline, PromptShape};

const MAX_EARLIER_ANSWERS: usize = 32;

/// The hashes of one request's prompt.
#[derive(Debug)]
pub struct PromptOutline {
    /// A key for one tenant and credential, so that no two of those ever share the key of a call.
    caller: [u8; 32],
    seed: u64,
    shape: PromptShape,
    /// A hash of all messages but the system's.
    history: u64,
    handed_back: Option<HandedBack>,
}

/// The tool results with which a request ends.
#[derive(Debug)]
struct HandedBack {
    /// The least of their ids, since clients may hand results back in any order.
    id: Option<CallId>,
    /// The hash of the messages before the answer that made the calls.
    history: u64,
    calls: u64,
}

/// What a request's record needs of its outline.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// True if the request may be linked to a conversation.
    pub links: bool,
    /// True if it can have a cache miss, or be the predecessor of one.
    pub is_comparable: bool,
    pub is_in_named_task: bool,
}

impl PromptOutline {
    /// Returns `None` for a request that has no messages. `caller` names the tenant and the credential.
    pub fn read(prompt: &Prompt, key: &[u8; 32], caller: &[u8]) -> Option<Self> {
        Self::read_exchanges(prompt, key, caller, drop)
    }

    /// Returns the keys of the tool calls that a request has results for since the user last spoke. There is a list for
    /// each answer, the latest first. Of a long turn it gives the latest answers, and the first.
    pub fn keys_of_turn(prompt: &Prompt, key: &[u8; 32], caller: &[u8]) -> Vec<Vec<Digest>> {
        let mut earlier = VecDeque::new();
        let outline = Self::read_exchanges(prompt, key, caller, |exchange| {
            let Some(back) = exchange.handed_back() else { return earlier.clear() };
            if earlier.len() == MAX_EARLIER_ANSWERS {
                earlier.remove(1);
            }
            earlier.push_back(back);
        });
        let Some(outline) = outline else { return Vec::new() };
        let Some(latest) = &outline.handed_back else { return Vec::new() };
        let answers = std::iter::once(latest).chain(earlier.iter().rev());
        answers.map(|back| outline.keys_of_handed_back(back).keys).collect()
    }

    /// `visit` gets every exchange but the last, in order.
    fn read_exchanges<'a>(
        prompt: &Prompt<'a>,
        key: &[u8; 32],
        caller: &[u8],
        mut visit: impl FnMut(LastExchange<'a>),
    ) -> Option<Self> {
        let Prompt { dialect, turns, .. } = *prompt;
        if !dialect.prompt.is_chat || turns.is_null() {
            return None;
        }
        let seed = u64::from_le_bytes(*blake3::keyed_hash(key, b"the seed of outlines").as_bytes().first_chunk()?);
        let mut hasher = PartHasher::default();
        hasher.note_marker(prompt.cache_marker);
        hasher.note_lifetime(prompt.cache_retention);
        let stored = prompt.continues.label().filter(|_| dialect.stores_responses);
        let mut shape = PromptShape {
            tools: hasher.tools(seed, prompt.tools.or(prompt.functions)),
            system: hasher.content(seed, prompt.preamble),
            continues: stored.map(|id| hash::chain(seed, id.as_bytes())),
            ..PromptShape::default()
        };

        let mut history = seed;
        let mut last = LastExchange::after(history);
        for turn in turns.elements().chain((!turns.is_array()).then_some(turns)) {
            let role = Role::of(turn);
            if role == Role::Tools || (role == Role::System && shape.message_count == 0) {
                let part = if role == Role::Tools { &mut shape.tools } else { &mut shape.system };
                *part = hasher.content(*part, turn);
                shape.leading_messages = shape.leading_messages.saturating_add((shape.message_count == 0).into());
                continue;
            }
            let message = hasher.content(hash::chain(seed, &[role as u8]), turn);
            shape.message_count = shape.message_count.saturating_add(1);
            if shape.messages.len() < PromptShape::MAX_MESSAGES {
                shape.messages.push(message as u32);
            }
            if role != Role::System {
                if let Some(ended) = last.add(role, turn, history) {
                    visit(ended);
                }
                history = hash::chain(history, &message.to_le_bytes());
            }
        }
        shape.has_cache_marker = hasher.has_cache_marker;
        shape.cache_minutes = hasher.cache_minutes;
        let caller = *blake3::keyed_hash(key, caller).as_bytes();
        Some(Self { caller, seed, shape, history, handed_back: last.handed_back() })
    }

    pub fn continues_stored(&self) -> bool {
        self.shape.continues.is_some()
    }

    /// Returns `None` if nothing will ever be related to the request. `stored_as` is the id of a stored response.
    pub fn into_outline(self, made: Option<&MadeCalls>, stored_as: Option<&str>, needs: Needs) -> Option<Box<Outline>> {
        let stored_as = stored_as.map(|id| hash::chain(self.seed, id.as_bytes()));
        let made = made.filter(|_| needs.links).map(|made| self.keys_of_made(made, stored_as));
        let handed_back = self.handed_back.as_ref().filter(|_| needs.links).map(|back| self.keys_of_handed_back(back));
        let is_step = made.is_some() || handed_back.is_some();
        let keeps_prompt = needs.is_comparable && (is_step || needs.is_in_named_task);
        if !is_step && !keeps_prompt {
            return None;
        }
        Some(Box::new(Outline {
            made: made.unwrap_or_default(),
            handed_back: handed_back.unwrap_or_default(),
            prompt: keeps_prompt.then_some(PromptShape { stored_as, ..self.shape }),
        }))
    }

    fn keys_of_made(&self, made: &MadeCalls, stored_as: Option<u64>) -> CallKeys {
        let mut keys = Vec::new();
        for id in made.ids() {
            keys.push(self.key(id, self.history));
            if id.is_none_or(|id| !id.looks_random) {
                keys.extend(stored_as.map(|response| self.key(id, response)));
            }
        }
        CallKeys { keys, likeness: hash::chain(self.history, &made.digest().to_le_bytes()) }
    }

    /// A client may make up an id for a call that had none, so the key without an id is tried second.
    fn keys_of_handed_back(&self, back: &HandedBack) -> CallKeys {
        let before = self.shape.continues.unwrap_or(back.history);
        let keys = back.id.map(Some).into_iter().chain([None]).map(|id| self.key(id, before));
        CallKeys { keys: keys.collect(), likeness: hash::chain(back.history, &back.calls.to_le_bytes()) }
    }

    fn key(&self, id: Option<CallId>, before: u64) -> Digest {
        let parts = match id {
            Some(id) if id.looks_random => [id.hash, 0],
            Some(id) => [id.hash, before],
            None => [0, before],
        };
        let hash = blake3::keyed_hash(&self.caller, parts.map(u64::to_le_bytes).as_flattened());
        Digest(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

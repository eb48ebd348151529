//! The tool calls of one answer, in a form that the request which hands them back can arrive at too.

use xxhash_rust::xxh3::xxh3_64;

use crate::wire::json::{Json, MAX_LABEL, Text};

/// An answer is found by this many of its calls' ids, the least ones.
const MAX_IDS: usize = 8;
/// Only the start of a call's arguments is looked at, since this runs between the tokens of other streams.
const MAX_ARGUMENT_BYTES: usize = 8 << 10;
const MAX_ARGUMENT_WORDS: usize = 128;
/// Ollama's ids have the fewest random characters.
const LEAST_RANDOM_RUN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId {
    pub hash: u64,
    /// False for an id that an engine may give again, such as `call_0` or `functions.search:0`.
    pub looks_random: bool,
}

impl CallId {
    /// Returns `None` for an empty id.
    pub fn of(id: Text) -> Option<Self> {
        let id = Text(&id.0[..id.0.len().min(6 * MAX_LABEL)]).decode();
        let id = &id[..id.len().min(MAX_LABEL)];
        let is_random = |run: &[u8]| {
            run.len() >= LEAST_RANDOM_RUN
                && run.iter().any(u8::is_ascii_digit)
                && run.iter().any(u8::is_ascii_alphabetic)
        };
        let looks_random = id.split(|byte| !byte.is_ascii_alphanumeric()).any(is_random);
        (!id.is_empty()).then(|| Self { hash: xxh3_64(id), looks_random })
    }
}

/// The calls of the client's own tools that an answer has made. The same call may be noted more than once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MadeCalls {
    /// These are sorted.
    ids: Vec<CallId>,
    first_name: Option<u64>,
    arguments: u64,
}

impl MadeCalls {
    /// Notes a call, or a piece of one. Either of the two may be empty.
    pub fn note(&mut self, id: Text, name: Text) {
        if let Some(id) = CallId::of(id)
            && let Err(position) = self.ids.binary_search(&id)
        {
            self.ids.insert(position, id);
            self.ids.truncate(MAX_IDS);
        }
        if self.first_name.is_none() && !name.is_empty() {
            self.first_name = Some(xxh3_64(&name.0[..name.0.len().min(MAX_LABEL)]));
        }
    }

    /// Adds the JSON text of one call's arguments. Clients parse it and write it anew, so only its words count, in any
    /// order.
    pub fn add_arguments(&mut self, arguments: &[u8]) {
        let start = &arguments[..arguments.len().min(MAX_ARGUMENT_BYTES)];
        let words = start.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        self.arguments = words.take(MAX_ARGUMENT_WORDS).map(xxh3_64).fold(self.arguments, u64::wrapping_add);
    }

    /// Adds arguments that are an object, or a string that holds one.
    pub(super) fn add_argument_value(&mut self, arguments: Json) {
        if arguments.is_object() {
            return self.add_arguments(arguments.raw());
        }
        let text = arguments.text().0;
        self.add_arguments(&Text(&text[..text.len().min(2 * MAX_ARGUMENT_BYTES)]).decode());
    }

    pub fn has_calls(&self) -> bool {
        self.first_name.is_some() || !self.ids.is_empty()
    }

    /// Gives one `None` if the calls have no ids.
    pub(super) fn ids(&self) -> impl Iterator<Item = Option<CallId>> {
        self.ids.iter().copied().map(Some).chain(self.ids.is_empty().then_some(None))
    }

    pub(super) fn digest(&self) -> u64 {
        self.arguments.wrapping_add(self.first_name.unwrap_or(0).rotate_left(1))
    }
}

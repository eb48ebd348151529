//! Joins the pieces of tool calls' arguments, to tell at the end whether they are JSON, and which calls were made.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::de::IgnoredAny;

use super::{json::Text, outline::MadeCalls};

const MAX_CALLS: usize = 1024;
const MAX_BYTES: usize = 4 << 20;

/// Tells apart the calls of one response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallKey(u64);

impl CallKey {
    pub fn of(parts: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        parts.hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct ToolCalls {
    calls: Vec<Call>,
    bytes: usize,
    /// A limit was passed, so nothing can be said.
    pub has_overflowed: bool,
    /// It is boxed because most answers call no tool.
    made: Option<Box<MadeCalls>>,
}

#[derive(Debug, PartialEq)]
struct Call {
    key: CallKey,
    id: Option<CallKey>,
    arguments: Vec<u8>,
}

impl ToolCalls {
    /// A piece that has a name. Some backends give all calls one index, or none; others repeat the name in every piece.
    pub fn named(&mut self, key: CallKey, id: Text, arguments: Text) {
        let id = (!id.is_empty()).then(|| CallKey::of(id.0));
        let continues = self.calls.iter().rfind(|call| call.key == key).is_some_and(|call| {
            let follows_whole_call = call.arguments.trim_ascii_end().ends_with(b"}") && arguments.0.starts_with(b"{");
            (id.is_none() || id == call.id) && !follows_whole_call
        });
        if !continues {
            self.begin(key, id);
        }
    }

    pub fn push(&mut self, key: CallKey, arguments: Text) {
        self.bytes = self.bytes.saturating_add(arguments.0.len());
        if !self.calls.iter().rev().any(|call| call.key == key) {
            self.begin(key, None);
        }
        if self.bytes > MAX_BYTES {
            self.overflow();
        }
        if let Some(call) = self.calls.iter_mut().rfind(|call| call.key == key) {
            arguments.decode_into(&mut call.arguments);
        }
    }

    /// The arguments of a call that came in one piece.
    pub fn whole(&mut self, arguments: Text) {
        let key = CallKey::of("whole");
        self.begin(key, None);
        self.push(key, arguments);
    }

    /// Notes a call whose result the client is to hand back. Either of the two may be empty, or may come again.
    pub fn made(&mut self, id: Text, name: Text) {
        if !id.is_empty() || !name.is_empty() {
            self.made.get_or_insert_default().note(id, name);
        }
    }

    /// The arguments of a call that came as an object, which needs no check.
    pub fn whole_object(&mut self, arguments: &[u8]) {
        self.made.get_or_insert_default().add_arguments(arguments);
    }

    /// Returns `None` if the answer called none of the client's tools.
    pub fn into_made(self) -> Option<Box<MadeCalls>> {
        let mut made = self.made.filter(|made| made.has_calls())?;
        for call in &self.calls {
            made.add_arguments(&call.arguments);
        }
        Some(made)
    }

    pub fn any_is_malformed(&self) -> bool {
        let mut given = self.calls.iter().filter(|call| !call.arguments.trim_ascii().is_empty());
        !self.has_overflowed && given.any(|call| serde_json::from_slice::<IgnoredAny>(&call.arguments).is_err())
    }

    fn begin(&mut self, key: CallKey, id: Option<CallKey>) {
        if self.has_overflowed || self.calls.len() == MAX_CALLS {
            return self.overflow();
        }
        self.calls.push(Call { key, id, arguments: Vec::new() });
    }

    fn overflow(&mut self) {
        self.calls = Vec::new();
        self.has_overflowed = true;
    }
}

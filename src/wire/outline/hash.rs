//! Hashes the parts of a prompt by what the model reads of them.
//!
//! Clients rewrite old messages in ways that no cache notices: they move a cache marker, or turn a string into a list of
//! one text block. So only the values count, and neither the markup nor the markers.
//!
//! The hash is XXH3, which is several times as fast as the BLAKE3 of a fingerprint. Its seed is secret, and a collision
//! can only confuse requests of the same caller or session.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::wire::json::{Json, Text};

/// Each level is one more pass over what it holds. Deeper values, such as a tool's arguments, count as written.
const MAX_DEPTH: u8 = 5;

/// Claude Code starts its system prompt with a block that differs between requests, and that Anthropic takes out.
const BILLING_BLOCK: &[u8] = b"x-anthropic-billing-header:";

/// Returns the hash of `bytes` after all that `state` stands for.
pub fn chain(state: u64, bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, state)
}

fn is_marker(key: Text) -> bool {
    matches!(key.0, b"cache_control" | b"cachePoint" | b"prompt_cache_breakpoint")
}

/// Hashes parts, and notes the cache markers that it passes over.
#[derive(Default)]
pub struct PartHasher {
    pub has_cache_marker: bool,
    pub cache_minutes: Option<u32>,
}

impl PartHasher {
    pub fn content(&mut self, state: u64, value: Json) -> u64 {
        self.values(state, value, 0)
    }

    fn values(&mut self, mut state: u64, value: Json, depth: u8) -> u64 {
        if value.is_null() || value.text().0.starts_with(BILLING_BLOCK) {
            return state;
        }
        if value.is_array() && depth < MAX_DEPTH {
            return value.elements().fold(state, |state, element| self.values(state, element, depth + 1));
        }
        if !value.is_object() || depth >= MAX_DEPTH {
            return chain(state, value.raw());
        }
        for (key, member) in value.members() {
            if is_marker(key) {
                self.note_marker(member);
            } else if !matches!(key.0, b"role" | b"type") {
                state = self.values(state, member, depth + 1);
            }
        }
        state
    }

    /// The model reads a tool's schema with its keys. Converse has its list inside an object.
    pub fn tools(&mut self, mut state: u64, tools: Json) -> u64 {
        for (key, member) in tools.get("tools").or(tools).elements().flat_map(Json::members) {
            if is_marker(key) {
                self.note_marker(member);
            } else {
                state = chain(state, member.raw());
            }
        }
        state
    }

    pub fn note_marker(&mut self, marker: Json) {
        self.has_cache_marker |= !marker.is_null();
        self.note_lifetime(marker.get("ttl"));
    }

    /// Reads a lifetime such as `5m` or `24h`.
    pub fn note_lifetime(&mut self, lifetime: Json) {
        let (digits, minutes_each) = match lifetime.text().0 {
            [digits @ .., b'm'] => (digits, 1),
            [digits @ .., b'h'] => (digits, 60),
            _ => return,
        };
        let minutes = Json::unchecked(digits).whole().map(|number| number.saturating_mul(minutes_each));
        self.cache_minutes = self.cache_minutes.max(minutes);
    }
}

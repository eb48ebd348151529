//! Hashes the parts of a prompt by what the model reads of them.
//!
//! Clients rewrite old messages in ways that no cache notices: they move a cache marker, or turn a string into a list of
//! one text block. So only the values count, and neither the markup nor the markers.
//!
//! The hash is XXH3, which is several times as fast as the BLAKE3 of a fingerprint. Its seed is secret, and a collision
//! can only confuse requests of the same caller or session.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::wire::json::{Json, Text};

/// Deeper values, such as a tool's arguments, count as written.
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
    pub fn content(&mut self, mut state: u64, value: Json) -> u64 {
        let is_markup = |key: Text| is_marker(key) || matches!(key.0, b"role" | b"type");
        value.visit_leaves(MAX_DEPTH, is_markup, |key, leaf| {
            if is_marker(key) {
                self.note_marker(leaf);
            } else if !is_markup(key) && !leaf.is_null() && !leaf.text().0.starts_with(BILLING_BLOCK) {
                state = chain(state, leaf.raw());
            }
        });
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

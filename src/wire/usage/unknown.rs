//! Finds what looks billable in a usage but has no reader, so that the cost can say that it is incomplete.

use super::{UsageReport, plausible_count};
use crate::{
    record::{Extra, Usage},
    wire::json::Json,
};

const MAX_NAME: usize = 100;
/// How deep in nested objects a count is looked for.
const MAX_DEPTH: usize = 3;

/// Counts about the cache that add nothing to the ones that are read: they are the remainder of one of those.
const REMAINDERS: [&[u8]; 6] = [
    b"prompt_cache_miss_tokens",
    b"ephemeral_5m_input_tokens",
    b"ttl_30m_tokens",
    b"text_tokens",
    b"uncached_tokens",
    b"uncached_input_tokens",
];

/// Units other than tokens that some models are billed by. No rate can be given for them.
const OTHER_UNITS: [&str; 7] = [
    "seconds",
    "prompt_audio_seconds",
    "billable_audio_seconds",
    "input_text_messages",
    "pages_processed",
    "search_units",
    "num_sources_used",
];

impl UsageReport {
    /// Keeps the first such field of a response, by its path with dots.
    pub(super) fn note_unknown_field(&mut self, path: &[&[u8]]) {
        self.rare().unknown_field.get_or_insert_with(|| {
            let name = path.join(&b'.');
            let printable = |&byte: &u8| if byte.is_ascii_graphic() { char::from(byte) } else { '?' };
            name.iter().take(MAX_NAME).map(printable).collect()
        });
    }

    /// Looks for a count about the cache that was not read. One that equals a count that was read is another name for it.
    pub(super) fn check_cache_fields(&mut self, usage: Json, counts: &Usage) {
        let missed = counts.input.and_then(|input| input.checked_sub(counts.cached_input?));
        let mut known = vec![counts.cached_input, counts.cache_write, counts.cache_write_1h, missed];
        known.extend(counts.extras.used().map(|(_, count)| Some(count.into())));
        self.check_members(usage, &mut Vec::new(), &known);
    }

    fn check_members<'a>(&mut self, object: Json<'a>, path: &mut Vec<&'a [u8]>, known: &[Option<u64>]) {
        for (name, value) in object.members() {
            if name.0.starts_with(b"cost") || REMAINDERS.contains(&name.0) {
                continue;
            }
            path.push(name.0);
            let count = plausible_count(value);
            if value.is_object() && path.len() < MAX_DEPTH {
                self.check_members(value, path, known);
            } else if count > Some(0) && !known.contains(&count) && path.iter().any(|name| is_about_cache(name)) {
                self.note_unknown_field(path);
            }
            path.pop();
        }
    }

    pub(super) fn check_other_units(&mut self, usage: Json) {
        for (name, amount) in OTHER_UNITS.into_iter().zip(usage.pick(OTHER_UNITS)) {
            if amount.number() > Some(0.0) {
                self.note_unknown_field(&[name.as_bytes()]);
            }
        }
    }

    /// Reads an object that has a member for each of the provider's own tools: a count, or an object of counts.
    pub(super) fn add_tool_calls(&mut self, counts: &mut Usage, list_name: &[u8], tools: Json) {
        for (tool, calls) in tools.members() {
            let extra = match tool.0 {
                b"web_search_requests" | b"web_search_calls" | b"web_search" | b"search_web" => Extra::WebSearches,
                b"file_search_calls" => Extra::FileSearches,
                // These cost nothing but their tokens, or are sums of the others.
                b"web_fetch_requests" | b"tool_search_requests" | b"mcp_calls" => continue,
                b"tool_calls_requested" | b"tool_calls_executed" => continue,
                _ => {
                    let is_used = |count: Json| count.number() > Some(0.0);
                    if is_used(calls) || calls.members().any(|(_, count)| is_used(count)) {
                        self.note_unknown_field(&[list_name, tool.0]);
                    }
                    continue;
                }
            };
            let [requests, invocations] = calls.pick(["num_requests", "invocation"]);
            let count = if calls.is_object() { requests.or(invocations) } else { calls };
            // A gateway may list the same calls under two names.
            counts.extras[extra] = counts.extras[extra].max(self.count(count).unwrap_or(0) as u32);
        }
    }
}

fn is_about_cache(name: &[u8]) -> bool {
    name.windows(4).any(|letters| letters.eq_ignore_ascii_case(b"cach"))
}

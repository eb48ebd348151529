//! The usage of Bedrock's Converse.

use super::UsageReport;
use crate::{record::Usage, wire::json::Json};

impl UsageReport {
    /// The `usage` of a whole answer, or of a stream's `metadata` event.
    pub fn read_converse(&mut self, usage: Json) -> bool {
        let [input, cached, written, written_split, output] = usage.pick([
            "inputTokens",
            "cacheReadInputTokens",
            "cacheWriteInputTokens",
            "cacheDetails",
            "outputTokens",
        ]);
        self.fresh_input = self.count(input).or(self.fresh_input);
        let mut counts = Usage {
            cached_input: self.count(cached),
            cache_write: self.count(written),
            output: self.count(output),
            ..Usage::default()
        };
        for part in written_split.elements() {
            let [lifetime, count] = part.pick(["ttl", "inputTokens"]);
            match &*lifetime.text().decode() {
                b"1h" => counts.cache_write_1h = self.count(count),
                b"5m" | b"30m" => {}
                _ if count.is_truthy() => self.note_unknown_field(&[b"cacheDetails", lifetime.text().0]),
                _ => {}
            }
        }
        self.check_cache_fields(usage, &counts);
        self.update(counts)
    }
}

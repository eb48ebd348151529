//! The usage of Anthropic's Messages, including the turns that it lists as `iterations`.

use super::{UsageReport, sum, with_parts_in_bounds};
use crate::{
    record::{OtherModel, Usage},
    wire::json::Json,
};

/// A call with more turns of other models than this has a partial cost.
const MAX_OTHER_MODELS: usize = 32;

impl UsageReport {
    pub fn read_anthropic(&mut self, usage: Json) -> bool {
        let [iterations, region] = usage.pick(["iterations", "inference_geo"]);
        if let Some(region) = region.label().filter(|region| !matches!(region.as_str(), "global" | "not_available")) {
            self.rare().region = Some(region);
        }
        if iterations.is_truthy() {
            self.read_iterations(iterations);
        }
        self.read_anthropic_counts(usage)
    }

    /// A `fallback` block, which marks where one model declined and another took over.
    pub fn read_fallback(&mut self, block: Json) {
        let [from, to, trigger] = block.pick(["from", "to", "trigger"]);
        let rare = self.rare();
        rare.fallback_model = to.get("model").label().or(rare.fallback_model.take());
        let category = trigger.get("category");
        let is_free = category.raw() == b"null"
            || matches!(&*category.text().decode(), b"cyber" | b"cryptanalysis" | b"general_harms");
        if is_free && rare.free_refusals.len() < MAX_OTHER_MODELS {
            rare.free_refusals.extend(from.get("model").label());
        }
    }

    pub fn has_compaction(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.compaction.is_some())
    }

    fn read_anthropic_counts(&mut self, usage: Json) -> bool {
        let [input, cached, written, written_split, output, output_details, tools] = usage.pick([
            "input_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "cache_creation",
            "output_tokens",
            "output_tokens_details",
            "server_tool_use",
        ]);
        self.fresh_input = self.count(input).or(self.fresh_input);
        let mut counts = Usage {
            cached_input: self.count(cached),
            cache_write: self.count(written),
            cache_write_1h: self.count(written_split.get("ephemeral_1h_input_tokens")),
            output: self.count(output),
            reasoning: self.count(output_details.get("thinking_tokens")),
            ..Usage::default()
        };
        self.add_tool_calls(&mut counts, b"server_tool_use", tools);
        self.check_cache_fields(usage, &counts);
        self.update(counts)
    }

    /// The top-level counts cover only the ordinary turns of the model that served. Every other turn is billed on top.
    fn read_iterations(&mut self, iterations: Json) {
        let is_fallback = |turn: &Json| &*turn.get("type").text().decode() == b"fallback_message";
        let fallback_model =
            iterations.elements().filter(is_fallback).last().and_then(|turn| turn.get("model").label());
        let mut compaction = None;
        let mut other_models = Vec::new();
        for turn in iterations.elements() {
            let [kind, model] = turn.pick(["type", "model"]);
            let model = model.label();
            let declined = match &*kind.text().decode() {
                b"compaction" => {
                    let counts = self.counts_of_turn(turn);
                    compaction = Some(compaction.map_or(counts, |earlier| sum(earlier, counts)));
                    continue;
                }
                b"message" if fallback_model.is_some() && model.is_some() && model != fallback_model => true,
                b"advisor_message" => false,
                b"message" | b"fallback_message" => continue,
                kind => {
                    self.note_unknown_field(&[b"iterations", kind]);
                    continue;
                }
            };
            if other_models.len() == MAX_OTHER_MODELS {
                self.note_unknown_field(&[b"iterations"]);
                continue;
            }
            let mut usage = with_parts_in_bounds(self.counts_of_turn(turn));
            let is_free = model.as_ref().is_some_and(|model| self.rare().free_refusals.contains(model));
            if declined && is_free && usage.output == Some(0) {
                usage = Usage { input: Some(0), output: Some(0), ..Usage::default() };
            }
            other_models.push(OtherModel { model, declined, usage });
        }
        let rare = self.rare();
        rare.compaction = compaction.or(rare.compaction);
        rare.fallback_model = fallback_model.or(rare.fallback_model.take());
        if !other_models.is_empty() {
            rare.other_models = other_models;
        }
    }

    fn counts_of_turn(&mut self, turn: Json) -> Usage {
        let mut report = Self::default();
        report.read_anthropic_counts(turn);
        self.had_bad_figure |= report.had_bad_figure;
        report.counts()
    }
}

//! Gemini's `usageMetadata`.

use super::UsageReport;
use crate::{
    record::{Extra, Usage},
    wire::json::Json,
};

impl UsageReport {
    /// Gemini leaves out a count of 0, so metadata with only an input count, as of a blocked prompt, has no output.
    ///
    /// This also reads the service tier, which the dialect need not pass to `identify`.
    pub fn read_gemini(&mut self, metadata: Json) -> bool {
        #[rustfmt::skip]
        let [
            prompt, cached, tool_results, candidates, thoughts, service_tier, traffic_type,
            prompt_split, embedded_split, cached_split, tool_results_split, candidates_split,
        ] = metadata.pick([
            "promptTokenCount", "cachedContentTokenCount", "toolUsePromptTokenCount", "candidatesTokenCount",
            "thoughtsTokenCount", "serviceTier", "trafficType",
            "promptTokensDetails", "promptTokenDetails", "cacheTokensDetails", "toolUsePromptTokensDetails",
            "candidatesTokensDetails",
        ]);
        self.read_gemini_tier(service_tier.or(traffic_type));
        let prompt = self.count(prompt);
        let candidates = self.count(candidates);
        let reasoning = self.count(thoughts);
        if prompt.is_none() && candidates.is_none() && reasoning.is_none() {
            return false;
        }
        // The results of Google's own tools are read by the model, so they are input.
        let tool_results = self.count(tool_results).unwrap_or(0);
        let mut counts = Usage {
            input: prompt.map(|prompt| prompt + tool_results),
            cached_input: self.count(cached),
            output: Some(candidates.unwrap_or(0) + reasoning.unwrap_or(0)),
            reasoning,
            ..Usage::default()
        };
        let input_media = [Extra::InputAudio, Extra::InputImage, Extra::InputVideo];
        self.add_modalities(&mut counts, prompt_split.or(embedded_split), input_media);
        self.add_modalities(&mut counts, tool_results_split, input_media);
        self.add_modalities(&mut counts, cached_split, [Extra::CachedAudio, Extra::CachedImage, Extra::CachedVideo]);
        self.add_modalities(
            &mut counts,
            candidates_split,
            [Extra::OutputAudio, Extra::OutputImage, Extra::OutputVideo],
        );
        self.check_cache_fields(metadata, &counts);
        self.update(counts)
    }

    /// A candidate's `groundingMetadata`. Google bills searches by the query or by the prompt, depending on the model,
    /// and some are free each day, so they make the cost a lower bound.
    pub fn read_gemini_grounding(&mut self, grounding: Json) {
        if grounding.get("webSearchQueries").is_truthy() {
            self.note_unknown_field(&[b"groundingMetadata", b"webSearchQueries"]);
        }
    }

    fn add_modalities(&mut self, counts: &mut Usage, split: Json, [audio, image, video]: [Extra; 3]) {
        for part in split.elements() {
            let [modality, count] = part.pick(["modality", "tokenCount"]);
            let extra = match &*modality.text().decode() {
                b"AUDIO" => audio,
                b"IMAGE" | b"DOCUMENT" => image,
                b"VIDEO" => video,
                _ => continue,
            };
            self.add_extra(counts, extra, count);
        }
    }

    /// The Gemini API says `flex` where Vertex says `ON_DEMAND_FLEX`.
    fn read_gemini_tier(&mut self, tier: Json) {
        let Some(tier) = tier.label().map(|tier| tier.to_ascii_lowercase()) else { return };
        if !tier.ends_with("unspecified") {
            self.rare().service_tier = Some(tier.strip_prefix("on_demand_").unwrap_or(&tier).to_owned());
        }
    }
}

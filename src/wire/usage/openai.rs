//! The usage of OpenAI's APIs, with the fields that other providers and gateways add to it.

use super::{UsageReport, plausible_count};
use crate::{
    record::{Elapsed, Extra, Usage},
    wire::json::Json,
};

impl UsageReport {
    /// The usage of chat, completions, embeddings and Responses.
    pub fn read_openai(&mut self, usage: Json) -> bool {
        if !usage.is_object() {
            return false;
        }
        #[rustfmt::skip]
        let [
            prompt, input, completion, output, total, reasoning, billed_units,
            prompt_details, input_details, audio_input_details, completion_details, output_details, audio_output_details,
            cost, cost_ticks, is_byok, cost_details, queue_time, prompt_time, completion_time,
        ] = usage.pick([
            "prompt_tokens", "input_tokens", "completion_tokens", "output_tokens", "total_tokens", "reasoning_tokens",
            "billed_units",
            "prompt_tokens_details", "input_tokens_details", "input_token_details",
            "completion_tokens_details", "output_tokens_details", "output_token_details",
            "cost", "cost_in_usd_ticks", "is_byok", "cost_details", "queue_time", "prompt_time", "completion_time",
        ]);
        if billed_units.is_object() && prompt.or(input).is_null() {
            return self.read_billed_units(billed_units);
        }
        let input_details = prompt_details.or(input_details).or(audio_input_details);
        let output_details = completion_details.or(output_details).or(audio_output_details);
        let mut counts = Usage {
            input: self.count(prompt.or(input)),
            output: self.count(completion.or(output)),
            reasoning: self.count(output_details.get("reasoning_tokens").or(reasoning)),
            ..Usage::default()
        };
        let total = self.count(total);
        self.add_cache(&mut counts, usage, input_details, total);
        self.add_media(&mut counts, input_details, [Extra::InputAudio, Extra::InputImage, Extra::InputVideo]);
        let cached_details = input_details.get("cached_tokens_details");
        self.add_media(&mut counts, cached_details, [Extra::CachedAudio, Extra::CachedImage, Extra::CachedVideo]);
        self.add_media(&mut counts, output_details, [Extra::OutputAudio, Extra::OutputImage, Extra::OutputVideo]);
        self.add_searches(&mut counts, usage);
        if let (Some(total), Some(input)) = (total, counts.input) {
            let citations = u64::from(counts.extras[Extra::Citations]);
            count_surplus_as_output(&mut counts, total.saturating_sub(input + citations));
        }
        self.check_cache_fields(usage, &counts);
        self.check_other_units(usage);
        self.read_cost(cost, cost_ticks);
        if is_byok.is_true() {
            self.add_upstream_cost(cost_details);
        }
        let seconds = |value: Json| Elapsed::from_millis_f64(value.number()? * 1e3);
        self.time(seconds(queue_time), seconds(prompt_time), seconds(completion_time));
        self.update(counts)
    }

    /// The usage of a call that has no output, such as embeddings. Some backends give only its total.
    pub fn read_input_only(&mut self, usage: Json) {
        self.read_openai(usage);
        let input = self.counts.input.or_else(|| self.count(usage.get("total_tokens")));
        self.counts = Usage { input, output: Some(0), reasoning: None, ..self.counts };
    }

    /// The `tool_usage` and `output` of a response. File searches are billed by the call, and only the output has them.
    pub fn read_hosted_tools(&mut self, tool_usage: Json, output: Json) {
        let mut counts = Usage::default();
        self.add_tool_calls(&mut counts, b"tool_usage", tool_usage);
        let file_searches = output.elements().filter(|item| item.get("type").text().0 == b"file_search_call");
        counts.extras[Extra::FileSearches] = file_searches.count() as u32;
        self.update(counts);
    }

    /// Cohere counts what it bills apart from what the model read and wrote.
    fn read_billed_units(&mut self, units: Json) -> bool {
        let [input, output] = units.pick(["input_tokens", "output_tokens"]);
        let counts = Usage { input: self.count(input), output: self.count(output), ..Usage::default() };
        self.check_other_units(units);
        self.update(counts)
    }

    fn add_cache(&mut self, counts: &mut Usage, usage: Json, details: Json, total: Option<u64>) {
        #[rustfmt::skip]
        let [cached, deepseek, mistral, xai, anthropic_read, anthropic_written, anthropic_split] = usage.pick([
            "cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cached_prompt_text_tokens",
            "cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation",
        ]);
        #[rustfmt::skip]
        let [
            cached_in_details, read_in_details, written, created, created_input, openai_split, litellm_split, qwen_split,
        ] = details.pick([
            "cached_tokens", "cache_read_input_tokens",
            "cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens",
            "cache_write_tokens_details", "cache_creation_token_details", "cache_creation",
        ]);
        counts.cached_input =
            self.largest([cached_in_details, read_in_details, cached, deepseek, mistral, xai, anthropic_read]);
        counts.cache_write = self.largest([written, created, created_input, anthropic_written]);
        let hourly_split = anthropic_split.or(litellm_split).or(qwen_split);
        counts.cache_write_1h = self.count(hourly_split.get("ephemeral_1h_input_tokens"));
        self.add_extra(counts, Extra::CacheWrite12h, openai_split.get("ttl_12h_tokens"));

        // Some gateways pass on Anthropic's counts as they are, with the cache left out of the input.
        let in_cache: u64 = [anthropic_read, anthropic_written].into_iter().filter_map(plausible_count).sum();
        if let Some(input) = counts.input
            && (in_cache > input || total == Some(input + in_cache + counts.output.unwrap_or(0)))
        {
            counts.input = Some(input + in_cache);
        }
    }

    fn add_media(&mut self, counts: &mut Usage, details: Json, extras: [Extra; 3]) {
        for (extra, count) in extras.into_iter().zip(details.pick(["audio_tokens", "image_tokens", "video_tokens"])) {
            self.add_extra(counts, extra, count);
        }
    }

    fn add_searches(&mut self, counts: &mut Usage, usage: Json) {
        const TOOL_LISTS: [&str; 4] =
            ["server_tool_use", "server_tool_use_details", "server_side_tool_usage_details", "tool_calls_details"];
        for (name, tools) in TOOL_LISTS.into_iter().zip(usage.pick(TOOL_LISTS)) {
            self.add_tool_calls(counts, name.as_bytes(), tools);
        }
        let [queries, citations, reasoning] = usage.pick(["num_search_queries", "citation_tokens", "reasoning_tokens"]);
        self.add_extra(counts, Extra::WebSearches, queries);
        self.add_extra(counts, Extra::Citations, citations);
        // Only Perplexity has these fields. It leaves reasoning out of the completion count, and out of the total too.
        if queries.is_present() || citations.is_present() {
            counts.output = counts.output.map(|output| output + plausible_count(reasoning).unwrap_or(0));
        }
    }
}

/// Gemini and xAI leave reasoning out of the completion count. The total shows it; the size of the reasoning count does not.
fn count_surplus_as_output(counts: &mut Usage, beyond_input: u64) {
    let surplus = beyond_input.saturating_sub(counts.output.unwrap_or(0));
    if surplus > 0 {
        counts.reasoning = counts.reasoning.filter(|&given| given > 0).or(counts.output.map(|_| surplus));
        counts.output = Some(beyond_input);
    }
}

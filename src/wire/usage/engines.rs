//! The counts and times that engines give in their own words.

use super::{UsageReport, plausible_count};
use crate::{
    record::{Elapsed, Usage},
    wire::json::Json,
};

impl UsageReport {
    /// llama.cpp's `timings`, whose `prompt_n` leaves out the cached tokens.
    pub fn read_timings(&mut self, timings: Json) -> bool {
        if !timings.is_object() {
            return false;
        }
        let [cached, prompt, predicted, prompt_ms, predicted_ms] =
            timings.pick(["cache_n", "prompt_n", "predicted_n", "prompt_ms", "predicted_ms"]);
        let millis = |value: Json| Elapsed::from_millis_f64(value.number()?);
        self.time(None, millis(prompt_ms), millis(predicted_ms));
        // llama.cpp writes -1 for a count that it does not have yet.
        let [cached_input, prompt, output] = [cached, prompt, predicted].map(plausible_count);
        let input = prompt.map(|prompt| prompt + cached_input.unwrap_or(0));
        self.update(Usage { input, cached_input, output, ..Usage::default() })
    }

    /// The members of Ollama's last object, in this order: `prompt_eval_count`, `prompt_eval_cached_count`,
    /// `eval_count`, `prompt_eval_duration` and `eval_duration`.
    ///
    /// Ollama leaves out a count of 0, so an answer with only an input count, such as embeddings, has no output.
    pub fn read_ollama(&mut self, [prompt, cached, generated, prompt_nanos, generated_nanos]: [Json; 5]) -> bool {
        let nanos = |value: Json| Elapsed::from_millis_f64(value.number()? / 1e6);
        self.time(None, nanos(prompt_nanos), nanos(generated_nanos));
        let input = self.count(prompt);
        let cached_input = self.count(cached);
        let output = if generated.is_null() { input.map(|_| 0) } else { self.count(generated) };
        self.update(Usage { input, cached_input, output, ..Usage::default() })
    }
}

//! What a simulated backend says, in the shape of OpenAI's chat completions.

use serde_json::{Value, json};

use super::engine::Job;

/// A right answer ends with this token. The simulated agents judge their tasks by it.
pub const RIGHT_ENDING: &str = " forty-two";
const WRONG_ENDING: &str = " fifty-four";
const WORDS: [&str; 9] = [" This", " answer", " is", " made", " up", " by", " the", " demo", "."];

pub struct Answer {
    pub job: Job,
    pub model: &'static str,
    /// The first of the job's output tokens.
    pub reasoning_tokens: u32,
    pub is_right: bool,
}

impl Answer {
    pub fn opening(&self) -> String {
        self.event(json!([{"index": 0, "delta": {"role": "assistant", "content": ""}}]), Value::Null)
    }

    pub fn token(&self, index: u32) -> String {
        let field = if index < self.reasoning_tokens { "reasoning_content" } else { "content" };
        self.event(json!([{"index": 0, "delta": {field: self.word(index)}, "finish_reason": null}]), Value::Null)
    }

    pub fn ending(&self, with_usage: bool) -> String {
        let finish = self.event(json!([{"index": 0, "delta": {}, "finish_reason": "stop"}]), Value::Null);
        let usage = if with_usage { self.event(json!([]), self.usage()) } else { String::new() };
        format!("{finish}{usage}data: [DONE]\n\n")
    }

    pub fn whole(&self) -> Value {
        let content: String = (self.reasoning_tokens..self.job.output_tokens).map(|index| self.word(index)).collect();
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"});
        self.object("chat.completion", json!([choice]), self.usage())
    }

    fn word(&self, index: u32) -> &'static str {
        match (index + 1 == self.job.output_tokens, self.is_right) {
            (true, true) => RIGHT_ENDING,
            (true, false) => WRONG_ENDING,
            (false, _) => WORDS[index as usize % WORDS.len()],
        }
    }

    fn usage(&self) -> Value {
        let Job { prompt_tokens, cached_tokens, output_tokens, .. } = self.job;
        json!({
            "prompt_tokens": prompt_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": prompt_tokens + output_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
        })
    }

    fn event(&self, choices: Value, usage: Value) -> String {
        format!("data: {}\n\n", self.object("chat.completion.chunk", choices, usage))
    }

    fn object(&self, kind: &str, choices: Value, usage: Value) -> Value {
        let id = format!("chatcmpl-simulated-{}", self.job.id);
        json!({"id": id, "object": kind, "model": self.model, "choices": choices, "usage": usage})
    }
}

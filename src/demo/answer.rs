//! The responses of a simulated backend, in the format of OpenAI's chat completions.

use serde_json::{Value, json};

use super::simulator::Job;

/// A correct answer ends with this token. The simulated agents judge their tasks by it.
pub const RIGHT_ENDING: &str = " forty-two";
const WRONG_ENDING: &str = " fifty-four";
const WORDS: [&str; 9] = [" This", " answer", " is", " made", " up", " by", " the", " demo", "."];

pub fn tool_call(id: &str) -> Value {
    json!({"index": 0, "id": id, "type": "function", "function": {"name": "search", "arguments": "{}"}})
}

/// Formats the response to one job. A stream is `opening`, then `token` for each index, then `ending`. A response that
/// is not streamed is `whole`.
pub struct Answer {
    pub job: Job,
    pub model: &'static str,
    /// How many of the job's output tokens, from the start, are reasoning.
    pub reasoning_tokens: u32,
    pub is_right: bool,
    /// True if a streamed answer ends with a call of a tool.
    pub calls_tool: bool,
}

impl Answer {
    pub fn opening(&self) -> String {
        self.delta(r#""role":"assistant","content":"""#, "null")
    }

    pub fn token(&self, index: u32) -> String {
        let field = if index < self.reasoning_tokens { "reasoning_content" } else { "content" };
        self.delta(&format!(r#""{field}":"{}""#, self.word(index)), "null")
    }

    pub fn ending(&self, with_usage: bool) -> String {
        let usage = if with_usage { self.event("", &self.usage()) } else { String::new() };
        let last = if self.calls_tool {
            let call = tool_call(&format!("call_simulated{}", self.job.id));
            self.delta(&format!(r#""tool_calls":[{call}]"#), r#""tool_calls""#)
        } else {
            self.delta("", r#""stop""#)
        };
        format!("{last}{usage}data: [DONE]\n\n")
    }

    pub fn whole(&self) -> String {
        let content: String = (self.reasoning_tokens..self.job.output_tokens).map(|index| self.word(index)).collect();
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"});
        self.object("chat.completion", &choice.to_string(), &self.usage())
    }

    fn word(&self, index: u32) -> &'static str {
        if index + 1 != self.job.output_tokens {
            return WORDS[index as usize % WORDS.len()];
        }
        if self.is_right { RIGHT_ENDING } else { WRONG_ENDING }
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

    fn delta(&self, fields: &str, finish_reason: &str) -> String {
        self.event(&format!(r#"{{"index":0,"delta":{{{fields}}},"finish_reason":{finish_reason}}}"#), &Value::Null)
    }

    fn event(&self, choice: &str, usage: &Value) -> String {
        format!("data: {}\n\n", self.object("chat.completion.chunk", choice, usage))
    }

    /// Formats the JSON by hand, because any time that the simulation takes shows up as a slow backend. Nothing here
    /// needs escaping.
    fn object(&self, kind: &str, choice: &str, usage: &Value) -> String {
        let id = self.job.id;
        let model = self.model;
        format!(r#"{{"id":"simulated-{id}","object":"{kind}","model":"{model}","choices":[{choice}],"usage":{usage}}}"#)
    }
}

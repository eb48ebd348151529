//! Conversations that grow by a tool's result at each step, as a coding agent's do.

use memchr::{memchr, memmem::rfind};

use crate::dialect::tool_call;

pub const LINE: &str = r#"Line of a \"manual\" that the model has to read before answering.\n"#;
const RESULT_BYTES: usize = 4000;
const STEPS: usize = 20;
const RESULT_ID: &str = r#""tool_call_id":""#;

#[derive(Default)]
pub struct Conversation {
    number: u64,
    results: usize,
    steps_left: usize,
    messages: String,
}

impl Conversation {
    /// Returns the body of the next step. Over a conversation, the bodies average about `bytes`.
    pub fn next_body(&mut self, bytes: usize, now: u64) -> String {
        if self.steps_left == 0 {
            let messages = format!(r#"{{"role":"user","content":"Fix bug {now}."}}"#);
            *self = Self { number: now, results: 0, steps_left: STEPS, messages };
            while self.messages.len() + STEPS / 2 * RESULT_BYTES < bytes {
                self.add_result();
            }
        }
        self.steps_left -= 1;
        self.add_result();
        format!(r#"{{"messages":[{}],"model":"m","stream":true}}"#, self.messages)
    }

    fn add_result(&mut self) {
        self.results += 1;
        let id = format!("call_{}_{}", self.number, self.results);
        let result = LINE.repeat(RESULT_BYTES / LINE.len());
        self.messages += &format!(r#",{{"role":"assistant","content":null,"tool_calls":[{}]}}"#, tool_call(&id));
        self.messages += &format!(r#",{{"role":"tool","content":"{result}",{RESULT_ID}{id}"}}"#);
    }
}

/// Returns the id of the call whose result the conversation's next step will hand back.
pub fn next_call(body: &[u8]) -> Option<String> {
    let rest = &body[rfind(body, RESULT_ID.as_bytes())? + RESULT_ID.len()..];
    let (conversation, number) = str::from_utf8(&rest[..memchr(b'"', rest)?]).ok()?.rsplit_once('_')?;
    Some(format!("{conversation}_{}", number.parse::<u64>().ok()? + 1))
}

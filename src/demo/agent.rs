//! A simulated agent that sends no ids and reports no verdict, and that spoils its cache with a clock in its system
//! prompt.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time;

use super::{
    answer::tool_call,
    client::{Client, filler},
    fleet::TOOL_USER,
};

const SYSTEM_TOKENS: usize = 3000;
const RESULT_TOKENS: usize = 700;
const OUTPUT_TOKENS: u32 = 12;

/// Calls tools until the model answers. Like most agents, it gives up when a stream breaks.
pub async fn research(client: Client, topic: String, tool_time: Duration) {
    let tools = json!([{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]);
    let mut messages = vec![json!(null), json!({"role": "user", "content": filler(&topic, 50)})];
    loop {
        let clock = Timestamp::now().strftime("It is %H:%M:%S.").to_string();
        messages[0] = json!({"role": "system", "content": filler(&clock, SYSTEM_TOKENS)});
        let body = json!({"model": TOOL_USER, "messages": messages, "tools": tools, "max_tokens": OUTPUT_TOKENS, "stream": true});
        let Some(answer) = client.ask_anonymously(&body).await else { return };
        let Some(id) = answer.split('"').find(|text| text.starts_with("call_")) else { return };
        time::sleep(tool_time).await;
        messages.push(json!({"role": "assistant", "content": "", "tool_calls": [tool_call(id)]}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": filler(id, RESULT_TOKENS)}));
    }
}

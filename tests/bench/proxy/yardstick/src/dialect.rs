//! The requests and the streams of each API, with the fields that real servers send.

use base64::{Engine, prelude::BASE64_STANDARD};

const ENVELOPE: &str = r#""id":"chatcmpl-0123456789abcdef0123456789abcdef","created":1700000000,"model":"m""#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Chat,
    Gemini,
    GeminiArray,
    Ollama,
    Converse,
    Invoke,
}

/// What the end of an answer says.
pub struct Ending {
    pub input: u64,
    pub output: u64,
    pub wants_usage: bool,
    /// The id of the tool call that the answer makes.
    pub call: Option<String>,
}

impl Dialect {
    pub fn named(name: &str) -> Self {
        match name {
            "chat" => Self::Chat,
            "gemini" => Self::Gemini,
            "gemini-array" => Self::GeminiArray,
            "ollama" => Self::Ollama,
            "converse" => Self::Converse,
            "invoke" => Self::Invoke,
            _ => panic!("{name} is no dialect"),
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Gemini => "/v1beta/models/m:streamGenerateContent?alt=sse",
            Self::GeminiArray => "/v1beta/models/m:streamGenerateContent",
            Self::Ollama => "/api/chat",
            Self::Converse => "/model/m/converse-stream",
            Self::Invoke => "/model/anthropic.m/invoke-with-response-stream",
        }
    }

    pub fn request(self, prompt: &str, stream: bool) -> String {
        match self {
            Self::Gemini | Self::GeminiArray => {
                format!(r#"{{"contents":[{{"role":"user","parts":[{{"text":"{prompt}"}}]}}]}}"#)
            }
            Self::Converse => format!(r#"{{"messages":[{{"role":"user","content":[{{"text":"{prompt}"}}]}}]}}"#),
            _ => format!(r#"{{"messages":[{{"role":"user","content":"{prompt}"}}],"model":"m","stream":{stream}}}"#),
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Chat | Self::Gemini => "text/event-stream",
            Self::GeminiArray => "application/json",
            Self::Ollama => "application/x-ndjson",
            Self::Converse | Self::Invoke => "application/vnd.amazon.eventstream",
        }
    }

    /// The writes that come before the first token.
    pub fn opening(self) -> Vec<Vec<u8>> {
        match self {
            Self::Chat => vec![choice(r#""role":"assistant","content":"""#, "null")],
            Self::Converse => vec![aws_event("messageStart", r#"{"role":"assistant"}"#)],
            Self::Invoke => vec![aws_chunk(
                r#"{"type":"message_start","message":{"id":"msg_1","model":"m","usage":{"input_tokens":250}}}"#,
                "",
            )],
            Self::Gemini | Self::GeminiArray | Self::Ollama => vec![],
        }
    }

    /// `number` counts from 1. `text` stays readable in the event, because the client looks for it.
    pub fn token(self, text: &str, number: u64) -> Vec<u8> {
        match self {
            Self::Chat => choice(&format!(r#""content":"{text}""#), "null"),
            Self::Gemini => format!("data: {}\r\n\r\n", gemini(text, number, "").replace(['\n', ' '], "")).into(),
            Self::GeminiArray => [if number == 1 { "[" } else { ",\r\n" }, &gemini(text, number, "")].concat().into(),
            Self::Ollama => ollama(text, number, r#""done":false"#),
            Self::Converse => {
                let padding = &"abcdefghijklmnopqrstuvwxyz"[..number as usize % 26];
                let delta = format!(r#"{{"contentBlockIndex":0,"delta":{{"text":"{text}"}},"p":"{padding}"}}"#);
                aws_event("contentBlockDelta", &delta)
            }
            Self::Invoke => {
                let delta = format!(r#"{{"type":"text_delta","text":" w{number}"}}"#);
                aws_chunk(&format!(r#"{{"type":"content_block_delta","index":0,"delta":{delta}}}"#), text)
            }
        }
    }

    /// The writes that come after the last token.
    pub fn ending(self, ending: &Ending) -> Vec<Vec<u8>> {
        let Ending { input, output, .. } = *ending;
        let gemini_end = gemini("", output, r#","finishReason":"STOP""#);
        match self {
            Self::Chat => chat_ending(ending),
            Self::Gemini => vec![format!("data: {}\r\n\r\n", gemini_end.replace(['\n', ' '], "")).into()],
            Self::GeminiArray => vec![format!(",\r\n{gemini_end}]").into()],
            Self::Ollama => {
                let end =
                    format!(r#""done":true,"done_reason":"stop","prompt_eval_count":{input},"eval_count":{output}"#);
                vec![ollama("", 0, &end)]
            }
            Self::Converse => vec![
                aws_event("messageStop", r#"{"stopReason":"end_turn"}"#),
                aws_event("metadata", &format!(r#"{{"usage":{{"inputTokens":{input},"outputTokens":{output}}}}}"#)),
            ],
            Self::Invoke => {
                let usage = format!(r#""usage":{{"output_tokens":{output}}}"#);
                let delta = format!(r#"{{"type":"message_delta","delta":{{"stop_reason":"end_turn"}},{usage}}}"#);
                vec![aws_chunk(&delta, ""), aws_chunk(r#"{"type":"message_stop"}"#, "")]
            }
        }
    }
}

/// A chat answer that is not streamed.
pub fn completion(text: &str, input: u64) -> String {
    let message = format!(r#""message":{{"role":"assistant","content":"{text}"}}"#);
    let choices = format!(r#""choices":[{{"index":0,{message},"finish_reason":"stop"}}]"#);
    format!(r#"{{{ENVELOPE},"object":"chat.completion",{choices},{}}}"#, chat_usage(input, 1))
}

pub fn tool_call(id: &str) -> String {
    format!(r#"{{"index":0,"id":"{id}","type":"function","function":{{"name":"read","arguments":"{{}}"}}}}"#)
}

fn chat_ending(ending: &Ending) -> Vec<Vec<u8>> {
    let mut writes = vec![match &ending.call {
        Some(id) => choice(&format!(r#""tool_calls":[{}]"#, tool_call(id)), r#""tool_calls""#),
        None => choice("", r#""stop""#),
    }];
    if ending.wants_usage {
        writes.push(chat_chunk(&format!(r#""choices":[],{}"#, chat_usage(ending.input, ending.output))));
    }
    writes.push(b"data: [DONE]\n\n".to_vec());
    writes
}

fn chat_chunk(fields: &str) -> Vec<u8> {
    format!("data: {{{ENVELOPE},\"object\":\"chat.completion.chunk\",{fields}}}\n\n").into()
}

fn choice(delta: &str, finish: &str) -> Vec<u8> {
    chat_chunk(&format!(r#""choices":[{{"index":0,"delta":{{{delta}}},"logprobs":null,"finish_reason":{finish}}}]"#))
}

fn chat_usage(input: u64, output: u64) -> String {
    let total = input + output;
    format!(r#""usage":{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total}}}"#)
}

fn gemini(text: &str, output: u64, finish: &str) -> String {
    let total = 250 + output;
    format!(
        r#"{{
  "candidates": [
    {{
      "content": {{
        "parts": [
          {{
            "text": "{text}"
          }}
        ],
        "role": "model"
      }}{finish},
      "index": 0
    }}
  ],
  "usageMetadata": {{
    "promptTokenCount": 250,
    "candidatesTokenCount": {output},
    "totalTokenCount": {total}
  }},
  "modelVersion": "m",
  "responseId": "0123456789abcdef012345"
}}"#
    )
}

fn ollama(text: &str, number: u64, done: &str) -> Vec<u8> {
    let message = format!(r#""message":{{"role":"assistant","content":"{text}"}}"#);
    format!("{{\"model\":\"m\",\"created_at\":\"2026-01-01T00:00:00.{number:09}Z\",{message},{done}}}\n").into()
}

fn aws_chunk(event: &str, padding: &str) -> Vec<u8> {
    aws_event("chunk", &format!(r#"{{"bytes":"{}","p":"{padding}"}}"#, BASE64_STANDARD.encode(event)))
}

fn aws_event(kind: &str, payload: &str) -> Vec<u8> {
    const STRING: u8 = 7;
    let mut headers = Vec::new();
    for (name, value) in [(":event-type", kind), (":content-type", "application/json"), (":message-type", "event")] {
        headers
            .extend([&[name.len() as u8], name.as_bytes(), &[STRING, 0, value.len() as u8], value.as_bytes()].concat());
    }
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let mut message = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    message.extend(crc32fast::hash(&message).to_be_bytes());
    message.extend(headers);
    message.extend(payload.as_bytes());
    message.extend(crc32fast::hash(&message).to_be_bytes());
    message
}

#[path = "../../../tests/wire/case.rs"]
mod case;
mod cases;
mod endings;
mod limits;
mod properties;
mod requests;
mod unusual;

use http::HeaderMap;
use serde_json::{Value, json};

use super::{
    End, Expect, dialect,
    oracles::{self, Observed, Setting},
};
use crate::record::{Api, Attempt};

const ESTIMATED_INPUT: u64 = 77;
const DONE: &str = "data: [DONE]\n\n";

fn setting(api: Api, end: End) -> Setting {
    Setting {
        expect: Expect {
            dialect: dialect::of(api),
            streamed: true,
            choices: 1,
            require_finish_reason: true,
            strip_usage: false,
            is_prewarm: false,
        },
        end,
    }
}

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn read(setting: Setting, body: impl AsRef<[u8]>) -> Observed {
    setting.read(&HeaderMap::new(), body.as_ref().chunks(50_000))
}

fn attempt(observed: Observed) -> Attempt {
    let mut attempt = Attempt::default();
    observed.reading.fill(&mut attempt, ESTIMATED_INPUT, None);
    attempt
}

fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

fn delta(delta: Value) -> String {
    event(json!({"choices": [{"index": 0, "delta": delta}]}))
}

fn token(text: &str) -> String {
    delta(json!({"content": text}))
}

fn finish(reason: &str) -> String {
    event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
}

fn usage(input: impl Into<Value>, output: impl Into<Value>) -> String {
    event(json!({"choices": [], "usage": {"prompt_tokens": input.into(), "completion_tokens": output.into()}}))
}

//! The scan, the edit, the hashes and the estimate of a request.

use bytes::Bytes;

use super::*;
use crate::{
    record::Sampling,
    wire::{
        prompt::{self, Prompt},
        request,
    },
};

fn scan(body: &[u8]) -> Option<request::Request> {
    request::scan(dialect::of(Api::Chat), body)
}

fn edited(body: &'static str, model: Option<&str>, ask_for_usage: bool) -> String {
    let pieces = scan(body.as_bytes()).unwrap().edit(&Bytes::from(body), model, ask_for_usage);
    String::from_utf8(pieces.concat()).unwrap()
}

fn estimate(api: Api, body: Value) -> u64 {
    prompt::estimate(&Prompt::of(dialect::of(api), body.to_string().as_bytes()))
}

#[test]
fn only_top_level_fields_count() {
    let body = json!({
        "messages": [{"content": "\"stream\":true\\", "model": "inner", "stream_options": {}}],
        "model": "m", "max_output_tokens": 64, "temperature": 0.5, "top_p": 1, "n": 2, "reasoning": {"effort": "low"},
    });
    let request = scan(body.to_string().as_bytes()).unwrap();
    assert_eq!((request.model.as_deref(), request.stream, request.has_stream_options), (Some("m"), false, false));
    let reasoning_effort = Some("low".to_owned());
    let expected =
        Sampling { max_tokens: Some(64), temperature: Some(0.5), top_p: Some(1.0), choices: Some(2), reasoning_effort };
    assert_eq!(request.sampling, expected);
}

#[test]
fn what_is_not_a_json_object_is_left_alone() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let broken_line = format!("{{\"a\":\"{0}\n{0}\"}}", "x".repeat(9000));
    for body in [
        "",
        "[]",
        "{",
        "{,}",
        r#"{"a":1,}"#,
        r#"{"a":[1,]}"#,
        r#"{"a":"\q"}"#,
        "{} {}",
        "\u{feff}{}",
        &deep,
        &broken_line,
    ] {
        assert_eq!(scan(body.as_bytes()), None);
    }
}

#[test]
fn an_edit_leaves_every_other_byte_as_it_was() {
    let body = " { \"model\" : \"\\u0061\", \"seed\": 1.0E+2 }\n";
    assert_eq!(edited(body, Some("b"), false), " { \"model\" : \"b\", \"seed\": 1.0E+2 }\n");
    assert_eq!(edited(body, None, true), body.replace('}', r#","stream_options":{"include_usage":true}}"#));
    assert_eq!(edited("{}", Some("b"), true), r#"{"model":"b","stream_options":{"include_usage":true}}"#);
    assert_eq!(edited(r#"{"stream_options":null}"#, None, true), r#"{"stream_options":null}"#);
}

#[test]
fn one_hash_is_of_the_prompt_alone_and_the_other_of_everything() {
    let hashes = |body: &str, key, context| {
        prompt::hashes(&Prompt::of(dialect::of(Api::Chat), body.as_bytes()), &[key; 32], context)
    };
    let body = r#"{"model":"a","messages":[{"content":"hi"}],"seed":1}"#;
    let (prompt, whole) = hashes(body, 1, b"key");
    assert_eq!(hashes(body, 1, b"key"), (Some(prompt.unwrap()), whole));
    for (other, has_same_prompt) in [
        (hashes(&body.replace("\"a\"", "\"b\""), 1, b"key"), true),
        (hashes(&body.replace('1', "2"), 1, b"key"), true),
        (hashes(body, 1, b"other key"), true),
        (hashes(&body.replace("hi", "ho"), 1, b"key"), false),
        (hashes(&body.replace("seed", "tools"), 1, b"key"), false),
        (hashes(&body.replace("messages", "system"), 1, b"key"), false),
        (hashes(body, 2, b"key"), false),
    ] {
        assert_eq!((other.0 == prompt, other.1 == whole), (has_same_prompt, false));
    }
    assert_eq!(hashes("not JSON", 1, b"").0, None);
    assert_ne!(hashes("not JSON", 1, b"").1, hashes("nor this", 1, b"").1);
}

#[test]
fn a_clients_own_metadata_does_not_make_its_retry_another_request() {
    let fingerprint = |body: Value| {
        prompt::hashes(&Prompt::of(dialect::of(Api::Responses), body.to_string().as_bytes()), &[1; 32], b"").1
    };
    let first = fingerprint(json!({"input": "Go", "client_metadata": {"a": 1, "b": 2}, "top_p": 1}));
    assert_eq!(first, fingerprint(json!({"input": "Go", "client_metadata": {"b": 2, "a": 1}, "top_p": 1})));
    assert_ne!(first, fingerprint(json!({"input": "Go", "client_metadata": {"a": 1, "b": 2}, "top_p": 0})));
}

#[test]
fn every_place_for_text_is_counted() {
    let text = "The tide is low at noon. ".repeat(100);
    for (api, body) in [
        (Api::Chat, json!({"messages": [{"role": "user", "content": [{"type": "text", "text": text}]}]})),
        (Api::Chat, json!({"messages": [{"tool_calls": [{"function": {"arguments": text}}]}]})),
        (Api::Chat, json!({"messages": [], "tools": [{"description": text}]})),
        (Api::Messages, json!({"system": text, "messages": []})),
        (Api::Messages, json!({"messages": [{"content": [{"type": "tool_result", "content": [{"text": text}]}]}]})),
        (Api::Messages, json!({"messages": [{"content": [{"type": "document", "source": {"data": text}}]}]})),
        (Api::Responses, json!({"input": text})),
        (Api::Responses, json!({"instructions": text, "input": []})),
        (Api::Completions, json!({"prompt": [text]})),
        (
            Api::Gemini,
            json!({"contents": [{"parts": [{"text": text}, {"inlineData": {"data": "iVBO".repeat(9000)}}]}]}),
        ),
        (Api::Gemini, json!({"system_instruction": {"parts": [{"text": text}]}})),
        (Api::Converse, json!({"messages": [{"content": [{"text": text}]}]})),
        (Api::Converse, json!({"messages": [], "toolConfig": {"tools": [{"description": text}]}})),
        (Api::Ollama, json!({"messages": [{"content": text, "images": ["iVBO".repeat(9000)]}]})),
        (Api::Embeddings, json!({"input": [vec![17; 700]]})),
    ] {
        let tokens = estimate(api, body.clone());
        assert!((630..=770).contains(&tokens), "{tokens} for {:.80}", body.to_string());
    }
}

#[test]
fn media_is_not_text() {
    let base64 = "iVBORw0K/+9z".repeat(10_000);
    let url = format!("data:image/png;base64,{base64}");
    for part in [
        json!({"type": "image_url", "image_url": {"url": url}}),
        json!({"type": "input_audio", "input_audio": {"data": base64, "format": "wav"}}),
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": base64}}),
        json!({"type": "file", "file": {"file_data": url}}),
        json!({"type": "reasoning", "encrypted_content": base64}),
    ] {
        let tokens = |parts: Value| estimate(Api::Chat, json!({"messages": [{"content": parts}]}));
        assert_eq!(tokens(json!([part])), tokens(json!([])));
    }
}

#[test]
fn escaped_text_weighs_what_it_would_unescaped() {
    let tokens = |text: &str| {
        prompt::estimate(&Prompt::of(dialect::of(Api::Completions), format!("{{\"prompt\":\"{text}\"}}").as_bytes()))
    };
    let (escaped, text_event) = (tokens(&r"\u6f6e \u00e9\/\ud83c\udf0a".repeat(50)), tokens(&"潮 é/🌊".repeat(50)));
    assert_eq!(escaped, text_event);
}

#[test]
fn a_long_text_weighs_about_what_its_parts_do() {
    let parts =
        ["The tide is low at noon. ", "潮が引く。", "let x = f(1);\n"].map(|line| vec![line.repeat(100); 40]).concat();
    let tokens = |prompt: Value| estimate(Api::Completions, json!({"prompt": prompt})) as f64;
    let ratio = tokens(parts.concat().into()) / tokens(parts.into());
    assert!((0.96..1.04).contains(&ratio), "{ratio}");
}

#[test]
fn a_large_conversation_weighs_about_what_its_messages_do() {
    let text = [include_str!("../../../LICENSE"), include_str!("../json/mod.rs"), include_str!("../state.rs")].concat();
    let lines: Vec<_> = text.split_inclusive('\n').cycle().take(4000).collect();
    let messages: Vec<_> = lines.chunks(83).map(|lines| json!({"content": lines.concat()})).collect();
    let tokens = |messages: &[Value]| estimate(Api::Chat, json!({"messages": messages})) as f64;
    let ratio = tokens(&messages) / messages.chunks(1).map(tokens).sum::<f64>();
    assert!((0.92..1.08).contains(&ratio), "{ratio}");
}

#[test]
fn each_prompt_of_a_batch_has_its_choices() {
    let choices = |prompt| {
        request::scan(dialect::of(Api::Completions), format!(r#"{{"n": 2, "prompt": {prompt}}}"#).as_bytes())
            .unwrap()
            .choices()
    };
    assert_eq!([r#""a""#, "[7, 8, 9]", r#"["a", "b", "c"]"#, "[[7], [8]]", "[]"].map(choices), [2, 2, 6, 4, 2]);
}

#[test]
fn each_api_has_its_sampling_settings_in_its_own_place() {
    let thinking = json!({"thinkingLevel": "low"});
    for (api, body) in [
        (Api::Gemini, json!({"generationConfig": {"maxOutputTokens": 9, "topP": 0.5, "thinkingConfig": thinking}})),
        (Api::Converse, json!({"inferenceConfig": {"maxTokens": 9, "topP": 0.5}, "outputConfig": {"effort": "low"}})),
        (Api::Ollama, json!({"options": {"num_predict": 9, "top_p": 0.5}, "think": "low"})),
    ] {
        let found = request::scan(dialect::of(api), body.to_string().as_bytes()).unwrap().sampling;
        assert_eq!((found.max_tokens, found.top_p, found.reasoning_effort), (Some(9), Some(0.5), Some("low".into())));
    }
}

//! Responses that are too long, too deep or absurd.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::*;
use crate::{
    record::{Outcome, UsageSource},
    wire::json::{Document, MAX_WHOLE},
};

fn chat(body: impl AsRef<[u8]>) -> Observed {
    let mut stripping = setting(Api::Chat, End::Clean);
    stripping.expect.strip_usage = true;
    read(stripping, body)
}

fn whole(api: Api, body: &Value) -> Observed {
    let mut setting = setting(api, End::Clean);
    setting.expect.streamed = false;
    read(setting, body.to_string())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn gunzipped(body: &[u8]) -> Observed {
    let observed = setting(Api::Chat, End::Clean).read(&headers(&[("content-encoding", "GZIP")]), body.chunks(4000));
    assert_eq!(observed.forwarded, body);
    observed
}

#[test]
fn reading_goes_on_after_an_event_that_cannot_be_read() {
    let deep = format!("data: {{\"choices\":{}{}}}\n\n", "[".repeat(200), "]".repeat(200));
    let huge_index = event(json!({"choices": [{"index": 4_000_000_000_u32, "delta": {"content": "a"}}]}));
    let endless = format!("data: {}\n\n", "x".repeat(MAX_WHOLE * 2));
    for bad in [deep, huge_index, endless, "<html>\n".to_owned(), "data: 5\n\n".to_owned()] {
        let body = token("Low") + &bad + &token(" tide") + &finish("stop");
        let observed = chat(&body);
        assert!(observed.forwarded == body.as_bytes());
        assert_eq!((observed.tokens.len(), observed.reading.outcome, observed.reading.partial), (2, Outcome::Ok, true));
    }
}

#[test]
fn what_is_kept_of_any_text_is_bounded() {
    for (start, repeated) in
        [("", "x"), ("\"", "x"), ("", "["), ("[", "1,"), ("{", "\"a\":1,"), ("", " "), ("\"", "\\\\")]
    {
        let mut document = Document::default();
        document.push(start.as_bytes());
        let piece = repeated.repeat(MAX_WHOLE / 2 / repeated.len());
        (0..5).for_each(|_| document.push(piece.as_bytes()));
        assert!(document.is_abridged() && document.text().is_none_or(|text| text.len() < MAX_WHOLE / 2), "{repeated}");
    }
}

#[test]
fn a_last_event_that_holds_an_image_still_gives_its_usage() {
    let output = json!([{"type": "image_generation_call", "result": "iVBO".repeat(MAX_WHOLE)}]);
    let response = json!({"output": output, "status": "completed", "usage": {"input_tokens": 9, "output_tokens": 5}});
    let observed =
        read(setting(Api::Responses, End::Clean), event(json!({"response": response, "type": "response.completed"})));
    assert_eq!((observed.reading.outcome, observed.reading.partial), (Outcome::Ok, false));
    assert_eq!(attempt(observed).usage.output, Some(5));
}

#[test]
fn a_long_body_keeps_its_finish_reason_and_its_cut_arguments_are_not_judged() {
    let call =
        json!({"function": {"name": "write", "arguments": json!({"text": "\"é\n".repeat(MAX_WHOLE / 8)}).to_string()}});
    let logprobs = vec![json!({"token": "]}", "logprob": -0.5}); 10_000];
    let choice =
        json!({"logprobs": {"content": logprobs}, "message": {"tool_calls": [call]}, "finish_reason": "tool_calls"});
    let observed =
        whole(Api::Chat, &json!({"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 5}}));
    assert_eq!((observed.reading.outcome, observed.reading.partial), (Outcome::Ok, true));
    assert_eq!(attempt(observed).usage_source, UsageSource::Reported);
}

#[test]
fn too_many_tool_calls_are_not_judged() {
    let call = |index| delta(json!({"tool_calls": [{"index": index, "function": {"arguments": "{"}}]}));
    let outcome = |calls| {
        let reading = chat((0..calls).map(call).collect::<String>() + &finish("tool_calls")).reading;
        (reading.outcome, reading.partial)
    };
    assert_eq!([outcome(1024), outcome(1025)], [(Outcome::MalformedToolCall, false), (Outcome::Ok, true)]);
}

#[test]
fn a_count_that_cannot_be_true_is_replaced_by_an_estimate() {
    for bad in [json!(-1), json!(1.5), json!(1_000_000_001), json!(u64::MAX), json!(1e300), json!("7"), json!({})] {
        let observed = chat(token("Low") + &finish("stop") + &usage(bad.clone(), bad));
        assert!(observed.reading.partial);
        let attempt = attempt(observed);
        assert_eq!((attempt.usage.input, attempt.usage.output), (Some(ESTIMATED_INPUT), Some(1)));
        assert_eq!((attempt.outcome, attempt.usage_source), (Outcome::Ok, UsageSource::Estimated));
    }
    assert_eq!(attempt(chat(finish("stop") + &usage(9.0, 2e1))).usage.output, Some(20));
}

#[test]
fn a_cost_that_cannot_be_true_is_left_out() {
    for (cost, expected) in
        [(json!(1e-7), Some("0.0000001")), (json!(0), Some("0")), (json!(-1), None), (json!(1e30), None)]
    {
        let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "cost": cost});
        let found = attempt(chat(finish("stop") + &event(json!({"usage": usage})))).backend_cost;
        assert_eq!(found.map(|cost| cost.to_string()).as_deref(), expected);
    }
}

#[test]
fn names_from_the_backend_are_short_and_have_no_control_characters() {
    let attempt = attempt(chat(event(json!({"id": "é".repeat(5000), "model": "a\u{0}\u{1b}[31m", "choices": []}))));
    assert_eq!((attempt.response_id, attempt.served_model), (Some("é".repeat(128)), Some("a??[31m".to_owned())));
}

#[test]
fn gzip_is_read_across_members_and_large_reads() {
    let tokens: String = (0..3000).map(|number| token(&number.to_string())).collect();
    let observed = gunzipped(&[gzip(tokens.as_bytes()), gzip(finish("stop").as_bytes())].concat());
    assert_eq!((observed.tokens.len(), observed.reading.outcome, observed.reading.partial), (3000, Outcome::Ok, false));
}

#[test]
fn a_gzip_bomb_is_passed_on_and_not_decoded() {
    let megabyte = gzip(format!(":{}\n", " ".repeat(1 << 20)).as_bytes());
    let observed =
        gunzipped(&[gzip(token("Low").as_bytes()), megabyte.repeat(1000), gzip(finish("stop").as_bytes())].concat());
    assert_eq!(
        (observed.tokens.len(), observed.reading.outcome, observed.reading.partial),
        (1, Outcome::Unmeasured, true)
    );
}

#[test]
fn a_part_of_an_unknown_count_is_unknown() {
    let usage = json!({"output_tokens_details": {"thinking_tokens": 9}});
    let body = "data: {oops\n\n".to_owned() + &event(json!({"type": "message_delta", "usage": usage}));
    let usage = attempt(read(setting(Api::Messages, End::Clean), body)).usage;
    assert_eq!((usage.output, usage.reasoning), (None, None));
}

#[test]
fn a_huge_event_in_any_framing_costs_no_more_than_itself() {
    let huge = "x".repeat(3 << 20);
    let ollama = json!({"image": huge, "done": true, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 1});
    let parts = json!([{"inlineData": {"mimeType": "image/png", "data": huge}}]);
    let candidate = json!({"content": {"parts": parts}, "finishReason": "STOP"});
    let gemini =
        json!([{"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 1}}]);
    let converse = [
        json!({"delta": {"text": "Low"}}),
        json!({"delta": {"image": {"source": {"bytes": huge}}}}),
        json!({"stopReason": "end_turn", "usage": {"inputTokens": 9, "outputTokens": 1}}),
    ];
    let converse = converse.map(|event| event.to_string()).join("\n");
    // A message of AWS's cannot be abridged, since its checksum covers all of it.
    for (api, body, is_partial) in [
        (Api::Ollama, format!("{ollama}\n").into_bytes(), false),
        (Api::Gemini, gemini.to_string().into_bytes(), false),
        (Api::Converse, oracles::stream_of_lines(setting(Api::Converse, End::Clean), converse.as_bytes()), true),
    ] {
        let observed = read(setting(api, End::Clean), &body);
        assert!(observed.forwarded == body);
        assert_eq!((observed.reading.outcome, observed.reading.partial), (Outcome::Ok, is_partial), "{api}");
        assert_eq!(attempt(observed).usage.input, Some(9), "{api}");
    }
}

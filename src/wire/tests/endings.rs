//! The table of outcomes, and where the counts come from, for endings that a case file cannot express.

use super::*;
use crate::{
    record::{Elapsed, EngineTimings, Outcome, Usage, UsageSource},
    wire::{Progress, Reader, Token},
};

const ENDS: [End; 5] = [End::Clean, End::Broken, End::ClientLeft, End::Interrupted, End::TimedOut];

#[track_caller]
fn assert_outcomes(expect: Expect, body: &str, expected: &str) {
    let found = ENDS.map(|end| read(Setting { expect, end }, body).reading.outcome.as_str());
    assert_eq!(found.join(" "), expected, "{body}");
}

fn expect(api: Api) -> Expect {
    setting(api, End::Clean).expect
}

#[test]
fn the_first_row_that_applies_wins() {
    let (low, error) = (token("Low"), event(json!({"error": {"message": "no"}})));
    for (body, expected) in [
        (String::new(), "truncated truncated cancelled interrupted timeout"),
        (low.clone(), "truncated truncated cancelled interrupted timeout"),
        (low.clone() + DONE, "truncated truncated truncated truncated timeout"),
        (low.clone() + &finish("stop"), "ok ok ok ok timeout"),
        (low.clone() + &finish("length"), "length length length length timeout"),
        (finish("stop") + DONE, "empty empty empty empty timeout"),
        (low.clone() + &error, "stream_error stream_error stream_error stream_error timeout"),
        (low.clone() + "data: {oops\n\n", "unmeasured truncated cancelled interrupted timeout"),
        (low.clone() + "data: {oops\n\n" + DONE, "unmeasured unmeasured unmeasured unmeasured timeout"),
        (low.clone() + "data: {oops\n\n" + &finish("stop"), "ok ok ok ok timeout"),
        ("data: {oops\n\n".to_owned() + &finish("stop"), "unmeasured unmeasured unmeasured unmeasured timeout"),
        (event(json!({"token": {"text": "Low"}})), "unmeasured truncated cancelled interrupted timeout"),
    ] {
        assert_outcomes(expect(Api::Chat), &body, expected);
    }
}

#[test]
fn a_choice_that_has_not_begun_is_unfinished_until_the_backend_ends() {
    let two = Expect { choices: 2, ..expect(Api::Chat) };
    assert_outcomes(two, &(token("Low") + &finish("stop")), "ok truncated cancelled interrupted timeout");
}

#[test]
fn a_backend_may_be_excused_from_finish_reasons_but_not_from_ending() {
    let excused = Expect { require_finish_reason: false, ..expect(Api::Chat) };
    assert_outcomes(excused, &token("Low"), "ok truncated cancelled interrupted timeout");
    assert_outcomes(excused, &(token("Low") + DONE), "ok ok ok ok timeout");
    assert_outcomes(excused, &(token("Low") + "data: [DONE]"), "ok truncated cancelled interrupted timeout");
    assert_outcomes(excused, &(token("Low") + "data: {\"cho"), "truncated truncated cancelled interrupted timeout");
}

#[test]
fn a_client_may_leave_at_the_stop_reason_of_a_message() {
    let text = event(json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Low"}}));
    let stop = event(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}));
    assert_outcomes(expect(Api::Messages), &(text + &stop), "truncated truncated ok ok timeout");
}

#[test]
fn a_body_counts_once_it_is_whole() {
    let whole = Expect { streamed: false, ..expect(Api::Chat) };
    let body = r#"{"choices":[{"message":{"content":"Low"},"finish_reason":"stop"}]}"#;
    assert_outcomes(whole, body, "ok ok ok ok timeout");
    assert_outcomes(whole, &body[..30], "truncated truncated cancelled interrupted timeout");
    assert_outcomes(whole, "<html>", "unmeasured truncated cancelled interrupted timeout");
    assert_outcomes(whole, &format!("{body}]"), "unmeasured truncated cancelled interrupted timeout");
    assert_outcomes(whole, &body.replace("Low", r"\q"), "unmeasured truncated cancelled interrupted timeout");
    assert_outcomes(whole, r#"[{"error":"no"}]"#, "stream_error stream_error stream_error stream_error timeout");
    assert_outcomes(whole, "{}", "unmeasured unmeasured unmeasured unmeasured timeout");
    let usage = attempt(read(Setting { expect: whole, end: End::ClientLeft }, "")).usage;
    assert_eq!((usage.input, usage.output), (Some(ESTIMATED_INPUT), None));
}

#[test]
fn an_http_error_is_not_read_and_uses_no_tokens() {
    for (status, outcome) in [(302, Outcome::UpstreamError), (429, Outcome::RateLimited), (400, Outcome::Rejected)] {
        let mut reader = Reader::new(expect(Api::Chat), status, &headers(&[("content-type", "text/event-stream")]));
        assert!(!reader.is_stream());
        reader.feed(token("Low").into(), &mut |_, tokens| assert_eq!(tokens, []));
        let reading = reader.finish(End::ClientLeft);
        assert_eq!((reading.outcome, reading.partial, reading.wants_estimate()), (outcome, false, false));
    }
}

#[test]
fn the_response_chooses_the_parser() {
    let is_stream = |streamed, content_type| {
        Reader::new(Expect { streamed, ..expect(Api::Chat) }, 200, &headers(&[("content-type", content_type)]))
            .is_stream()
    };
    assert!(is_stream(false, "Text/Event-Stream ; charset=utf-8") && is_stream(true, "text/plain"));
    assert!(!is_stream(true, "application/json") && !is_stream(false, "text/plain"));
}

#[test]
fn progress_follows_the_finish_reason_and_then_the_end_marker() {
    let progress = |body: String| read(setting(Api::Chat, End::Clean), body).progress;
    assert_eq!(progress(token("Low")), Progress::default());
    assert_eq!(progress(finish("stop")), Progress { finished: true, ..Progress::default() });
    assert_eq!(
        progress(finish("abort") + DONE),
        Progress { finished: true, terminal: true, failed: true, blames_request: false }
    );
}

#[test]
fn an_event_gives_one_token_for_each_choice_in_it() {
    let choices = json!([
        {"index": 0, "delta": {"reasoning": "Check", "content": "Low"}},
        {"index": 1, "delta": {"reasoning": "Check"}},
        {"index": 2, "delta": {"content": ""}},
    ]);
    let first = Token { choice: 0, is_answer: true, same_event: false, end: 0 };
    assert_eq!(
        read(setting(Api::Chat, End::Clean), event(json!({"choices": choices})) + &token("a")).tokens,
        [first, Token { choice: 1, is_answer: false, same_event: true, end: 0 }, first]
    );
}

#[test]
fn only_the_usage_event_is_removed() {
    let stripping = Setting { expect: Expect { strip_usage: true, ..expect(Api::Chat) }, end: End::Clean };
    let kept_usage = event(json!({"choices": [{"delta": {}}], "usage": {"completion_tokens": 1}}));
    let before =
        event(json!({"choices": [], "usage": null})) + &token("Low") + &finish("stop") + &kept_usage + ": hi\n";
    for line_end in ["\n", "\r\n", "\r"] {
        let body = (before.clone() + &usage(9, 1) + DONE + "data: {").replace('\n', line_end);
        let observed = stripping.read(&HeaderMap::new(), body.as_bytes().chunks(1));
        assert_eq!(observed.forwarded, (before.clone() + DONE + "data: {").replace('\n', line_end).as_bytes());
        assert_eq!(attempt(observed).usage.input, Some(9));
    }
}

#[test]
fn nothing_but_an_unfinished_event_is_held_back() {
    let mut reader = Reader::new(Expect { strip_usage: true, ..expect(Api::Chat) }, 200, &HeaderMap::new());
    let mut feed = |text: &str| {
        let mut forwarded = String::new();
        reader.feed(text.to_owned().into(), &mut |piece, _| forwarded += str::from_utf8(&piece).unwrap());
        forwarded
    };
    assert_eq!(feed(&(token("Low") + "data: {")), token("Low"));
    assert_eq!(feed("}\n\n: beat\n"), "data: {}\n\n: beat\n");
    let long = format!("data: {}", "x".repeat(20_000));
    assert_eq!((feed(&long), feed("x")), (long, "x".to_owned()));
}

#[test]
fn running_counts_are_the_best_estimate_but_not_final() {
    let counts = |input: u64, output: u64| {
        let usage = json!({"prompt_tokens": input, "completion_tokens": output});
        let running = event(json!({"choices": [{"delta": {"content": "Low"}}], "usage": usage}));
        let attempt = attempt(read(setting(Api::Chat, End::ClientLeft), running));
        assert_eq!(attempt.usage_source, UsageSource::Estimated);
        (attempt.usage.input, attempt.usage.output)
    };
    assert_eq!([counts(20, 5), counts(0, 0)], [(Some(20), Some(5)), (Some(ESTIMATED_INPUT), Some(1))]);
}

#[test]
fn audio_images_and_custom_tools_are_answers() {
    for (output, token_events) in [
        (json!({"audio": {"transcript": "Low"}}), 1),
        (json!({"audio": {"data": "UklG".repeat(1000)}}), 1),
        (json!({"tool_calls": [{"index": 0, "custom": {"name": "shell", "input": "ls {"}}]}), 1),
        (json!({"images": [{"image_url": {"url": "data:image/png;base64,iVBO"}}]}), 0),
    ] {
        let observed = read(setting(Api::Chat, End::Clean), delta(output) + &finish("stop"));
        assert_eq!(
            (observed.reading.outcome, observed.reading.answered, observed.tokens.len()),
            (Outcome::Ok, true, token_events)
        );
        assert!(attempt(observed).usage.output < Some(5));
    }
}

#[test]
fn output_is_estimated_by_events_where_each_is_a_token_and_else_by_text() {
    let output = |body: String| attempt(read(setting(Api::Chat, End::ClientLeft), body)).usage;
    let singly = delta(json!({"reasoning": " check"})).repeat(10) + &(token(" harbour") + &token("7")).repeat(15);
    let expected = Usage { input: Some(ESTIMATED_INPUT), output: Some(40), reasoning: Some(10), ..Usage::default() };
    assert_eq!(output(singly), expected);
    assert!((85..=115).contains(&output(token(" the tide is low now").repeat(20)).output.unwrap()));
    assert_eq!(output(String::new()).output, Some(0));
}

#[test]
fn reasoning_is_hidden_where_far_less_was_shown_than_billed() {
    let is_hidden = |shown: usize, billed: u64| {
        let usage = json!({"prompt_tokens": 1, "completion_tokens": 1000, "reasoning_tokens": billed});
        let body = delta(json!({"reasoning": " check"})).repeat(shown) + &token("Low") + &finish("stop");
        read(setting(Api::Chat, End::Clean), body + &event(json!({"usage": usage}))).reading.reasoning_hidden
    };
    assert_eq!([is_hidden(0, 0), is_hidden(90, 100), is_hidden(0, 1), is_hidden(20, 500)], [false, false, true, true]);
}

#[test]
fn the_engines_own_times_and_the_hourly_cache_are_kept() {
    let ms = |millis| Some(Elapsed::from_millis(millis));
    let chat = |data| attempt(read(setting(Api::Chat, End::Clean), event(data))).engine;
    let groq = json!({"x_groq": {"usage": {"queue_time": 0.02, "prompt_time": 0.01, "completion_time": 0.1}}});
    assert_eq!(chat(groq), EngineTimings { queue: ms(20), prefill: ms(10), decode: ms(100) });
    let llama = json!({"timings": {"prompt_ms": 61, "predicted_ms": -1}});
    assert_eq!(chat(llama), EngineTimings { queue: None, prefill: ms(61), decode: None });

    let split = json!({"ephemeral_5m_input_tokens": 50, "ephemeral_1h_input_tokens": 150});
    let usage = json!({"input_tokens": 1, "cache_creation_input_tokens": 200, "cache_creation": split});
    let start = event(json!({"type": "message_start", "message": {"id": "a-1", "usage": usage}}));
    let attempt = attempt(read(setting(Api::Messages, End::ClientLeft), start));
    assert_eq!((attempt.usage.cache_write_1h, attempt.response_id.as_deref()), (Some(150), Some("a-1")));
}

#[test]
fn a_gemini_stream_that_is_left_has_the_counts_of_its_last_event() {
    let text = |count: u32| {
        let usage = json!({"promptTokenCount": 9, "candidatesTokenCount": count, "totalTokenCount": 9 + count});
        json!({"candidates": [{"content": {"parts": [{"text": "a"}]}}], "usageMetadata": usage})
    };
    let counts = [20, 40, 160];
    let as_array = format!("[{}", counts.map(|count| format!("{:#}", text(count))).join(","));
    for body in [counts.map(|count| event(text(count))).concat(), as_array] {
        let found = attempt(read(setting(Api::Gemini, End::ClientLeft), body));
        assert_eq!((found.outcome, found.usage.input, found.usage.output), (Outcome::Cancelled, Some(9), Some(160)));
    }
}

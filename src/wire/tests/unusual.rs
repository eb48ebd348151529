//! Answers that are not an ordinary stream of text: compactions, unknown endings, wrong labels and other APIs.

use super::*;
use crate::{
    record::{Outcome, UsageSource},
    wire::{
        Reader,
        dialect::{self, Dialect},
    },
};

fn clean(api: Api) -> Setting {
    setting(api, End::Clean)
}

fn completed(output: Value) -> String {
    let response = json!({"status": "completed", "output": output, "usage": {"input_tokens": 9, "output_tokens": 0}});
    event(json!({"type": "response.completed", "response": response}))
}

fn message(blocks: &str, stop_reason: &str) -> String {
    let stop = json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}});
    blocks.to_owned() + &event(stop) + &event(json!({"type": "message_stop"}))
}

#[test]
fn a_finish_reason_counts_as_a_success_only_if_it_is_known_to_be_one() {
    for (reason, outcome) in [
        ("EOS_TOKEN", Outcome::Ok),
        ("pause_turn", Outcome::Ok),
        ("sensitive", Outcome::ContentFilter),
        ("content_filter: PROHIBITED_CONTENT", Outcome::ContentFilter),
        ("MALFORMED_FUNCTION_CALL", Outcome::MalformedToolCall),
        ("network_error", Outcome::StreamError),
        ("repetition", Outcome::StreamError),
        ("made_up", Outcome::Unmeasured),
    ] {
        let found = attempt(read(clean(Api::Chat), token("Low") + &finish(reason) + DONE));
        assert_eq!((found.outcome, found.has_unknown_finish_reason), (outcome, reason == "made_up"), "{reason}");
    }
    let response = json!({"status": "incomplete", "incomplete_details": {"reason": "made_up"}, "output": []});
    let incomplete = event(json!({"type": "response.incomplete", "response": response}));
    assert_eq!(read(clean(Api::Responses), incomplete).reading.outcome, Outcome::Unmeasured);
}

#[test]
fn a_compaction_is_served_though_it_has_no_text() {
    let item = json!({"type": "compaction", "encrypted_content": "QUJD"});
    let block = event(json!({"type": "content_block_start", "content_block": {"type": "compaction"}}));
    let whole =
        json!({"object": "response.compaction", "output": [], "usage": {"input_tokens": 9, "output_tokens": 2}});
    for (api, body) in [
        (Api::Responses, completed(json!([item]))),
        (Api::Responses, event(json!({"type": "response.output_item.done", "item": item})) + &completed(json!([]))),
        (Api::Responses, whole.to_string()),
        (Api::Messages, message(&block, "compaction")),
    ] {
        let observed = read(clean(api), &body);
        assert_eq!((observed.reading.outcome, observed.tokens.len()), (Outcome::Ok, 0), "{body}");
    }
}

#[test]
fn no_output_is_served_only_where_the_request_asked_for_none() {
    for (api, body, otherwise) in [
        (Api::Responses, completed(json!([])), Outcome::Empty),
        (Api::Chat, finish("stop") + DONE, Outcome::Empty),
        (Api::Messages, message("", "max_tokens"), Outcome::Length),
    ] {
        let prewarm = Setting { expect: Expect { is_prewarm: true, ..clean(api).expect }, end: End::Clean };
        assert_eq!(read(prewarm, &body).reading.outcome, Outcome::Ok);
        assert_eq!(read(clean(api), &body).reading.outcome, otherwise);
    }
}

#[test]
fn partial_images_and_compaction_events_are_steps_and_pings_are_not() {
    for (api, data, steps) in [
        (Api::Responses, json!({"type": "response.image_generation_call.partial_image"}), 2),
        (Api::Responses, json!({"type": "response.compaction.compacting"}), 2),
        (Api::Responses, json!({"type": "response.in_progress"}), 0),
        (Api::Messages, json!({"type": "content_block_delta", "delta": {"type": "compaction_delta"}}), 2),
        (Api::Messages, json!({"type": "ping"}), 0),
    ] {
        let mut reader = Reader::new(clean(api).expect, 200, &HeaderMap::new());
        reader.feed(event(data.clone()).repeat(2).into(), &mut |_, tokens| assert_eq!(tokens, []));
        assert_eq!(reader.steps(), steps, "{data}");
    }
}

#[test]
fn the_first_bytes_overrule_a_wrong_content_type() {
    let stripping = Setting { expect: Expect { strip_usage: true, ..clean(Api::Chat).expect }, end: End::Clean };
    let stream = format!("\u{feff}\n: hi\n\n{}{}", token("Low"), finish("stop"));
    let whole = r#" {"choices":[{"message":{"content":"Low"},"finish_reason":"stop"}]}"#;
    for size in [1, 7, 1000] {
        let body = stream.clone() + &usage(9, 1) + DONE;
        let observed = stripping.read(&headers(&[("content-type", "application/json")]), body.as_bytes().chunks(size));
        assert_eq!(observed.forwarded, (stream.clone() + DONE).as_bytes());
        assert_eq!((observed.reading.outcome, observed.tokens.len()), (Outcome::Ok, 1));
        assert_eq!(attempt(observed).usage.input, Some(9));

        let observed =
            stripping.read(&headers(&[("content-type", "text/event-stream")]), whole.as_bytes().chunks(size));
        assert_eq!((observed.reading.outcome, &observed.forwarded[..]), (Outcome::Ok, whole.as_bytes()));
    }
}

#[test]
fn another_api_is_judged_by_its_transfer_and_has_only_the_usage_that_it_reports() {
    let read_as = |content_type, end, body: String| {
        let setting = Setting { expect: Expect { streamed: false, ..clean(Api::Other).expect }, end };
        let found = attempt(setting.read(&headers(&[("content-type", content_type)]), [body.as_bytes()]));
        assert_eq!(found.has_unknown_usage, found.usage_source == UsageSource::None);
        (found.outcome, found.usage.input, found.usage.output)
    };
    let with_usage = |usage| json!({"type": "image_generation.completed", "usage": usage});
    let tokens = with_usage(json!({"input_tokens": 9, "output_tokens": 4}));
    let json = |value: Value| read_as("application/json", End::Clean, value.to_string());
    assert_eq!(json(tokens.clone()), (Outcome::Ok, Some(9), Some(4)));
    assert_eq!(json(with_usage(json!({"total_tokens": 9}))), (Outcome::Ok, Some(9), Some(0)));
    assert_eq!(json(with_usage(json!({"type": "duration", "seconds": 9}))), (Outcome::Ok, None, None));
    assert_eq!(read_as("text/event-stream", End::ClientLeft, event(tokens)), (Outcome::Ok, Some(9), Some(4)));
    for (end, outcome) in
        [(End::Clean, Outcome::Ok), (End::Broken, Outcome::Truncated), (End::ClientLeft, Outcome::Cancelled)]
    {
        assert_eq!(read_as("audio/mpeg", end, "ID3".into()), (outcome, None, None));
    }
}

/// Chat, with a parser that panics at any event or body that has the key `boom`.
static FAULTY: std::sync::LazyLock<Dialect> = std::sync::LazyLock::new(|| Dialect {
    read_event: |event, state| {
        assert!(!event.get("boom").is_present());
        (dialect::of(Api::Chat).read_event)(event, state)
    },
    read_body: |body, _| assert!(!body.pick(["boom"])[0].is_present()),
    ..*dialect::of(Api::Chat)
});

#[test]
fn a_panic_in_a_parser_loses_no_byte_and_makes_the_reading_partial() {
    let boom = json!({"boom": true});
    let stream = token("Low") + &event(boom.clone()) + &token(" tide") + &finish("stop") + DONE;
    for body in [stream, boom.to_string()] {
        for (strip_usage, size) in [(false, 1000), (true, 1000), (true, 5)] {
            let expect = Expect { dialect: &FAULTY, strip_usage, ..clean(Api::Chat).expect };
            let mut reader = Reader::new(expect, 200, &HeaderMap::new());
            let mut forwarded = Vec::new();
            for read in body.as_bytes().chunks(size) {
                reader.feed(read.to_vec().into(), &mut |piece, _| forwarded.extend(piece));
            }
            assert_eq!(forwarded, body.as_bytes());
            let reading = reader.finish(End::Clean);
            assert_eq!((reading.outcome, reading.partial), (Outcome::Unmeasured, true));
        }
    }
}

//! The oracles, on seeded random input.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use super::{case::Case, *};
use crate::wire::{
    json::{Document, MAX_WHOLE},
    oracles,
};

/// Bytes that mean something to one of the parsers.
const FRAGMENTS: [&[u8]; 26] = [
    b"\n",
    b"\n\n",
    b"\r",
    b"\r\n",
    b"data",
    b"data:",
    b"data: ",
    b"event: error",
    b":",
    b" ",
    b"\xef\xbb\xbf",
    b"\xff",
    b"\"",
    b"\\",
    b"\\u00",
    b"\\\"",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b"0",
    b"-1.5e3",
    b"null",
    b"<think>",
    b"\t",
];

fn lengths() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(0..3_u8, 1..4), vec(any::<u8>(), 1..8)]
}

/// Each fault replaces up to two bytes by a fragment.
fn faults() -> impl Strategy<Value = Vec<(Index, usize, &'static [u8])>> {
    vec((any::<Index>(), 0..3_usize, select(&FRAGMENTS)), 0..3)
}

fn damaged(mut bytes: Vec<u8>, faults: &[(Index, usize, &[u8])]) -> Vec<u8> {
    for (at, removed, fragment) in faults {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + removed), fragment.iter().copied());
    }
    bytes
}

/// Long runs put quotes and backslashes on every side of the edge of a block.
fn text() -> impl Strategy<Value = String> {
    let run = (
        select(&["a", "a", "\"", "\\", "\n", "é", "🌊", "]}", ",", "/"]),
        prop_oneof![3 => 1..3_usize, 1 => 1..140_usize],
    );
    vec(run, 0..8).prop_map(|runs| runs.iter().map(|(piece, count)| piece.repeat(*count)).collect())
}

fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let key = select(&["model", "stream", "stream_options", "n", "temperature", "messages", "a\"é"]);
    vec((key, values), 0..6).prop_map(Value::from_iter)
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        select(vec![json!(null), json!(true), json!(false), json!(2)]),
        any::<i64>().prop_map(Value::from),
        (0..u64::MAX, 1..12_u32).prop_map(|(number, digits)| Value::from(number % 10_u64.pow(digits))),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| prop_oneof![vec(inner.clone(), 0..4).prop_map(Value::from), object(inner)])
}

/// The same JSON as other encoders write it: with escapes in keys, for a slash, and for all that is not ASCII.
fn respelled(json: &str) -> String {
    let escapes = [("é", r"\u00E9"), ("🌊", r"\ud83c\udf0a"), ("/", r"\/"), ("m", r"\u006d")];
    escapes.iter().fold(json.to_owned(), |json, (text_event, escaped)| json.replace(text_event, escaped))
}

/// A run of events of one shape, as the fast path wants them. `@` stands for the text, `#` for a number, `~` for padding.
const SHAPES: [(Api, &str); 16] = [
    (Api::Chat, r#"{"created":#,"choices":[{"index":1,"delta":{"content":@}}],"obfuscation":@~}"#),
    (Api::Chat, r#"{"choices":[{"delta":{"reasoning":@,"reasoning_details":[{"text":@}]},"finish_reason":null}]}"#),
    (Api::Chat, r#"{"choices":[{"delta":{"tool_calls":[{"function":{"name":"f","arguments":@}}]}}]}"#),
    (Api::Chat, r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":@}}]}}]}"#),
    (Api::Chat, r#"{"choices":[{"delta":{"content":@}}],"usage":{"prompt_tokens":3,"completion_tokens":4}}"#),
    (Api::Completions, r#"{"choices":[{"text":@,"finish_reason":"stop"}]}"#),
    (Api::Responses, r#"{"type":"response.output_text.delta","delta":@,"sequence_number":#,"obfuscation":@}"#),
    (Api::Messages, r#"{"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":@}~}"#),
    (Api::Gemini, r#"{"candidates":[{"content":{"parts":[{"text":@,"thought":true}]}}],"createTime":@}"#),
    (Api::Gemini, r#"{"candidates":[{"content":{"parts":[{"text":@}]}}],"usageMetadata":{"promptTokenCount":3}}"#),
    (Api::Gemini, r#"{"candidates":[{"content":{"parts":[{"text":@}]}}],"usageMetadata":{"candidatesTokenCount":#}}"#),
    (Api::Converse, r#"{"contentBlockIndex":1,"delta":{"toolUse":{"input":@}},"p":@}"#),
    (Api::Converse, r#"{"delta":{"reasoningContent":{"text":@}},"p":@}"#),
    (Api::Ollama, r#"{"created_at":@,"message":{"content":@},"done":false}"#),
    (Api::Ollama, r#"{"response":@,"thinking":@,"done":false}"#),
    (Api::Ollama, r#"{"response":@,"done":true,"eval_count":3}"#),
];

/// `short` is `long`, except that strings and arrays may have lost their tails.
fn is_abridgement(short: &Value, long: &Value) -> bool {
    match (short, long) {
        (Value::String(short), Value::String(long)) => long.starts_with(short) && short.len() >= long.len().min(100),
        (Value::Array(short), Value::Array(long)) => {
            short.is_empty() == long.is_empty()
                && short.iter().zip(long).all(|(short, long)| is_abridgement(short, long))
        }
        (Value::Object(short), Value::Object(long)) => long.iter().all(|(key, long)| is_abridgement(&short[key], long)),
        _ => short == long,
    }
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_split_gives_the_standard_events(fragments in vec(select(&FRAGMENTS[..12]), 0..40), lengths in lengths()) {
        oracles::any_split_gives_the_standard_events(&fragments.concat(), &lengths);
    }

    #[test]
    fn any_split_gives_the_lines(values in vec(value(), 0..5), faults in faults(), lengths in lengths()) {
        let stream: String = values.iter().map(|value| format!("{value}\n")).collect();
        oracles::any_split_gives_the_lines(&damaged(stream.into(), &faults), &lengths);
    }

    #[test]
    fn any_split_gives_the_elements(
        objects in vec(object(value()), 0..4),
        is_pretty: bool,
        faults in faults(),
        lengths in lengths(),
    ) {
        let array = Value::from(objects);
        let stream = if is_pretty { format!("{array:#}") } else { array.to_string() };
        oracles::any_split_gives_the_elements(&damaged(stream.into(), &faults), &lengths);
    }

    #[test]
    fn any_split_gives_the_aws_messages(
        messages in vec((select(&["event", "event", "exception"]), text()), 0..5),
        faults in faults(),
        lengths in lengths(),
    ) {
        let encode = |(kind, text): &(&str, String)| oracles::aws_message(&[(":message-type", kind)], text.as_bytes());
        let stream = damaged(messages.iter().flat_map(encode).collect(), &faults);
        oracles::any_split_gives_the_aws_messages(&stream, &lengths);
        oracles::any_split_gives_the_aws_messages(&oracles::with_aws_checksums(&stream), &lengths);
    }

    #[test]
    fn a_listed_path_has_one_meaning(
        pattern in select(&["/model/*/invoke", "/v1beta/models/*:countTokens", "/openai/responses/*", "/api/chat*"]),
        pieces in vec(select(&["m", "m", "arn:", ".", "/", "%2F", "%2e", "%25", "2e", ";", "%5C", "%3F", "%00", ":"]), 0..5),
    ) {
        oracles::a_listed_path_has_one_meaning(&pattern.replace('*', &pieces.concat()));
    }

    #[test]
    fn any_split_of_a_case_gives_the_same_tokens_and_bytes(
        case in select(Case::all()),
        line_end in select(&["\n", "\r\n", "\r"]),
        strip_usage: bool,
        faults in faults(),
        lengths in lengths(),
    ) {
        let mut body = case.response.body();
        if !case.request.path.starts_with("/model/") {
            body = body.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(line_end.as_bytes());
        }
        let (body, setting) = (damaged(body, &faults), Setting { expect: Expect { strip_usage, ..cases::expect(&case) }, end: End::Clean });
        oracles::any_split_gives_the_same_reading(setting, &body, &lengths);
        oracles::the_fast_path_equals_the_full_parse(setting, &body);
    }

    #[test]
    fn the_fast_path_equals_the_full_parse(
        (api, shape) in select(&SHAPES),
        fillings in vec((text(), 0..12_usize), 2..6),
        faults in faults(),
    ) {
        let fill = |(text, number): &(String, usize)| {
            let data = shape.replace('#', &number.to_string()).replace('~', &" ".repeat(*number));
            let text = Value::from(&text[..text.floor_char_boundary(20)]).to_string();
            let data = data.replace('@', &if number % 2 == 0 { text } else { respelled(&text) });
            oracles::framed_event(dialect::of(api).framing, data.as_bytes())
        };
        let mut stream = damaged(fillings.iter().flat_map(fill).collect(), &faults);
        if api == Api::Converse {
            stream = oracles::with_aws_checksums(&stream);
        }
        oracles::the_fast_path_equals_the_full_parse(setting(api, End::Broken), &stream);
    }

    #[test]
    fn every_dialect_reads_any_other_ones_events_the_same_in_any_split(
        dialect in select(dialect::all()),
        shapes in vec((select(&SHAPES), text()), 1..6),
        lengths in lengths(),
    ) {
        let fill = |((_, shape), text): &((Api, &str), String)| {
            shape.replace('#', "1").replace('~', "").replace('@', &Value::from(text.as_str()).to_string())
        };
        let setting = Setting { expect: Expect { dialect, ..setting(Api::Chat, End::Clean).expect }, end: End::Clean };
        let stream = oracles::stream_of_lines(setting, shapes.iter().map(fill).collect::<Vec<_>>().join("\n").as_bytes());
        oracles::any_split_gives_the_same_reading(setting, &stream, &lengths);
        oracles::the_fast_path_equals_the_full_parse(setting, &stream);
    }

    #[test]
    fn the_scan_the_edit_and_the_view_equal_serde_json(body in object(value()), is_pretty: bool, faults in faults()) {
        let body = if is_pretty { format!("{body:#}") } else { body.to_string() };
        let with_repeats = body.replacen('{', r#"{"model":"first","stream":true,"stream_options":null,"#, 1);
        for body in [respelled(&body).into(), with_repeats.into(), body.clone().into(), damaged(body.into(), &faults)] {
            oracles::json_view_equals_serde(&body);
            oracles::scan_and_edit_equal_serde(&body);
        }
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn an_abridged_text_is_json_with_every_key(item in object(value()), tail in value(), lengths in lengths()) {
        let text = json!({"bulk": "x".repeat(MAX_WHOLE), "inner": {"items": vec![item; 40]}, "tail": tail}).to_string();
        let (mut document, (bulk, rest)) = (Document::default(), text.as_bytes().split_at(MAX_WHOLE));
        [bulk].into_iter().chain(oracles::reads(rest, &lengths)).for_each(|read| document.push(read));
        let short = serde_json::from_slice(document.text().unwrap()).unwrap();
        prop_assert!(is_abridgement(&short, &serde_json::from_str(&text).unwrap()));
    }
}

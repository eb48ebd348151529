use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{assert_close, to_value};
use crate::{
    record::Api,
    wire::{
        dialect,
        outline::{Needs, PromptOutline},
        prompt::{self, Prompt},
        request,
    },
};

/// Long bodies take another path, so each body is also tried with padding.
pub fn scan_and_edit_equal_serde(body: &[u8]) {
    let chat = dialect::of(Api::Chat);
    let padded = [&[b' '; 5000][..], body].concat();
    let is_json = serde_json::from_slice::<IgnoredAny>(body).is_ok();
    assert!(is_json || request::scan(chat, body).is_none() || body.len() > 4096);
    assert!(is_json || request::scan(chat, &padded).is_none() || body.contains(&b'\\'), "only escapes go unchecked");
    for body in [Bytes::copy_from_slice(body), padded.into()] {
        let scanned = request::scan(chat, &body);
        if let Some(value) = to_value(&body) {
            assert_eq!(scanned.is_some(), value.is_object());
            scanned.inspect(|scanned| assert_read_and_edited(scanned, &body, &value));
        } else if let Some(scanned) = scanned {
            assert_eq!(scanned.edit(&body, None, false).concat(), body);
        }
    }
    for dialect in dialect::all() {
        assert!(request::scan(dialect, body).is_some() == request::scan(chat, body).is_some());
        assert!(prompt::estimate(&Prompt::of(dialect, body)) <= 4 * body.len() as u64 + 4);
        let needs = Needs { links: true, is_comparable: true, is_in_named_task: true };
        let outline = PromptOutline::read(&Prompt::of(dialect, body), &[0; 32], b"")
            .and_then(|read| read.into_outline(None, None, needs));
        assert!(outline.is_none_or(|outline| outline.handed_back.keys.len() <= 2));
        let fingerprint = |body| prompt::hashes(&Prompt::of(dialect, body), &[0; 32], b"").1;
        assert!(body.is_empty() || fingerprint(body) != fingerprint(&body[1..]));
    }
}

fn assert_read_and_edited(scanned: &request::Request, body: &Bytes, value: &Value) {
    let model = value["model"].as_str().filter(|model| !model.is_empty());
    let model = model.map(|model| model[..model.floor_char_boundary(256)].replace(char::is_control, "?"));
    assert_eq!(scanned.model, model);
    assert_eq!(scanned.stream, value["stream"] == true);
    assert_eq!(scanned.has_stream_options, value.get("stream_options").is_some());
    assert_close(scanned.sampling.temperature, value["temperature"].as_f64());
    if let Some(n) = value["n"].as_u64() {
        assert_eq!(scanned.sampling.choices, n.try_into().ok());
    }

    assert_eq!(scanned.edit(body, None, false).concat(), *body);
    for (model, ask_for_usage) in [(None, true), (Some("an \"other\""), false), (Some("b"), true)] {
        let mut expected = value.clone();
        if let Some(model) = model {
            expected["model"] = model.into();
        }
        if ask_for_usage {
            expected.as_object_mut().unwrap().entry("stream_options").or_insert(json!({"include_usage": true}));
        }
        assert_eq!(to_value(&scanned.edit(body, model, ask_for_usage).concat()), Some(expected));
    }
}

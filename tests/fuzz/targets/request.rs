//! Input: a request body.
#![no_main]

use streamgauge_fuzz::wire::{multipart, oracles};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    oracles::json_view_equals_serde(body);
    oracles::scan_and_edit_equal_serde(body);
    assert!(multipart::model(body).is_none_or(|value| body[value.end..].starts_with(b"\r\n--")));
});

//! Input: a request body.
#![no_main]

use streamgauge_fuzz::{form, wire::laws};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    laws::json_view_equals_serde(body);
    laws::scan_and_edit_equal_serde(body);
    assert!(form::model(body).is_none_or(|value| body[value.end..].starts_with(b"\r\n--")));
});

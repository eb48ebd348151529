//! Input: a request body.
#![no_main]

use streamgauge_fuzz::wire::laws;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    laws::json_view_equals_serde(body);
    laws::scan_and_edit_equal_serde(body);
});

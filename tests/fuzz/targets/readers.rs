//! Input: the dialect, the way that the body ends, a byte of switches, three lengths of reads, then a response body.
#![no_main]

use std::sync::LazyLock;

use streamgauge_fuzz::wire::{
    End, Expect,
    dialect::{self, Dialect},
    oracles::{self, Setting},
};

static DIALECTS: LazyLock<Vec<&Dialect>> = LazyLock::new(dialect::all);
const ENDS: [End; 5] = [End::Clean, End::Broken, End::ClientLeft, End::Interrupted, End::TimedOut];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(([dialect, end, switches, lengths @ ..], body)) = input.split_first_chunk::<6>() else { return };
    let is_on = |bit: u8| switches >> bit & 1 == 1;
    let expect = Expect {
        dialect: DIALECTS[usize::from(*dialect) % DIALECTS.len()],
        streamed: is_on(0),
        // The proxy asks for usage only on a stream.
        strip_usage: is_on(0) && is_on(1),
        require_finish_reason: is_on(2),
        is_prewarm: is_on(5),
        choices: 1 + u32::from(is_on(3)),
    };
    let setting = Setting { expect, end: ENDS[usize::from(*end) % ENDS.len()] };
    // Random bytes would get past neither a checksum nor base64, so a switch makes each line an event.
    let body = &if is_on(6) { oracles::stream_of_lines(setting, body) } else { body.to_vec() }[..];
    if is_on(4) {
        let gzip = [(http::header::CONTENT_ENCODING, http::HeaderValue::from_static("gzip"))].into_iter().collect();
        assert_eq!(setting.read(&gzip, oracles::reads(body, lengths)).forwarded, body);
    } else {
        oracles::any_split_gives_the_same_reading(setting, body, lengths);
        oracles::the_fast_path_equals_the_full_parse(setting, body);
    }
});

//! Input: three lengths of reads, then a stream.
#![no_main]

use streamgauge_fuzz::wire::oracles;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((lengths, stream)) = input.split_at_checked(3) {
        oracles::any_split_gives_the_lines(stream, lengths);
    }
});

//! Input: the path of a request.
#![no_main]

use streamgauge_fuzz::wire::oracles;

libfuzzer_sys::fuzz_target!(|path: &str| oracles::a_listed_path_has_one_meaning(path));

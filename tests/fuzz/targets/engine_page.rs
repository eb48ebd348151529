//! Input: the metrics pages of successive scrapes, with a NUL between them.
#![no_main]

use streamgauge_fuzz::engines::page::Page;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut last = None;
    for page in input.split(|&byte| byte == 0).filter_map(|page| Page::parse(page).ok()) {
        let figures = format!("{:?}", page.figures(&mut last));
        assert!(
            !["NaN", "inf", "(-", " -"].iter().any(|absurd| figures.replace("-0.0", "0").contains(absurd)),
            "{figures}"
        );
    }
});

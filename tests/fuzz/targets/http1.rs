//! Input: the length of reads, then a backend's response with its head and framing.
#![no_main]

use streamgauge_fuzz::http1::head;

/// The status, the body and its end.
type Response = (u16, Vec<u8>, Option<Result<(), &'static str>>);

/// `None` without a valid head.
fn read(wire: &[u8], step: usize) -> Option<Response> {
    let (mut reads, mut unread) = (wire.chunks(step), vec![]);
    let mut head = loop {
        unread.extend(reads.next()?);
        if let Some(head) = head::take(&mut unread, false).ok()? {
            break head;
        }
    };
    let reads = [&unread[..]].into_iter().filter(|read| !read.is_empty()).chain(reads);
    let body = reads.flat_map(|read| head.body.decode(read)).collect();
    Some((head.parts.status.as_u16(), body, head.body.end()))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&step, wire)) = input.split_first() {
        assert_eq!(read(wire, usize::from(step) + 1), read(wire, usize::MAX));
    }
});

use super::head;

/// The status, the body, and how it ended: `kept`, `closed` or the fault.
fn read(wire: &[u8], step: usize, wants_head_only: bool) -> (u16, String, &'static str) {
    let (mut reads, mut unread) = (wire.chunks(step), vec![]);
    let mut head = loop {
        unread.extend(reads.next().expect("a whole head"));
        match head::take(&mut unread, wants_head_only) {
            Ok(Some(head)) => break head,
            Ok(None) => {}
            Err(cause) => return (0, String::new(), cause),
        }
    };
    let reads = [&unread[..]].into_iter().filter(|read| !read.is_empty()).chain(reads);
    let body: Vec<u8> = reads.flat_map(|read| head.body.decode(read)).collect();
    let can_be_kept = head.keeps_alive && head.body.has_ended_exactly();
    if head.body.end().is_none() {
        head.body.decode(&[]);
    }
    let end = head.body.end().unwrap().map_or_else(|cause| cause, |()| if can_be_kept { "kept" } else { "closed" });
    (head.parts.status.as_u16(), String::from_utf8(body).unwrap(), end)
}

#[test]
fn every_framing_reads_the_same_however_it_is_cut() {
    let chunked =
        |rest: &str| format!("HTTP/1.1 200 OK\nTransfer-Encoding: Chunked\ncontent-length: 1\nempty:\n\n{rest}");
    let cases = [
        (chunked("3\nLow\n00A;x=y\n tide now.\n0\ntrailer: 1\n\n"), 200, "Low tide now.", "kept"),
        (chunked("3\nLow\n0\n\nmore"), 200, "Low", "closed"),
        (chunked("3\nLow\n5\n ti"), 200, "Low ti", "closed before"),
        (chunked("3\nLow\n0\n"), 200, "Low", "closed before"),
        (chunked("3\nLowX\n"), 200, "Low", "malformed"),
        (chunked("3\nLow\n\n"), 200, "Low", "malformed"),
        (chunked("10000000000000003\nLow"), 200, "", "malformed"),
        ("HTTP/1.1 100 Continue\n\nHTTP/1.1 201 -\ncontent-length: 3, 3\n\nLow".into(), 201, "Low", "kept"),
        ("HTTP/1.1 200 OK\ncontent-length: 4\n\nLow".into(), 200, "Low", "closed before"),
        ("HTTP/1.1 200 OK\nconnection: Close\ncontent-length: 3\n\nLow".into(), 200, "Low", "closed"),
        ("HTTP/1.1 200 OK\nserver: llama.cpp\ntransfer-encoding: chunked\n\n0\n\n".into(), 200, "", "closed"),
        ("HTTP/1.1 200 OK\nserver: llama.cpp\ncontent-length: 3\n\nLow".into(), 200, "Low", "kept"),
        ("HTTP/1.0 200 OK\n\nLow".into(), 200, "Low", "closed"),
        ("HTTP/1.1 204 -\ncontent-length: 3\n\n".into(), 204, "", "kept"),
        ("HTTP/1.1 200 OK\ncontent-length: 3\ncontent-length: 4\n\nLow".into(), 0, "", "content-length"),
        ("HTTP/1.1 200 OK\ncontent-length: +3\n\nLow".into(), 0, "", "content-length"),
        ("HTTP/1.1 200 OK\ntransfer-encoding: gzip, chunked\n\n0\n\n".into(), 0, "", "transfer-encoding"),
        ("HTTP/1.1 200 OK\ntransfer-encoding: identity\n\nLow".into(), 200, "Low", "closed"),
        ("HTTP/1.1 101 -\n\n".into(), 0, "", "not valid"),
        ("SSH-2.0\n".into(), 0, "", "not valid"),
    ];
    for (wire, status, body, end) in cases {
        let wire = wire.replace('\n', "\r\n");
        for step in 1..=wire.len() {
            let found = read(wire.as_bytes(), step, false);
            let ends_so = if matches!(end, "kept" | "closed") { found.2 == end } else { found.2.contains(end) };
            assert!(found.0 == status && found.1 == body && ends_so, "{wire:?} by {step}: {found:?}");
        }
    }
}

#[test]
fn the_answer_to_head_has_no_body_and_an_endless_head_is_a_fault() {
    assert_eq!(read(b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n", 7, true), (200, String::new(), "kept"));
    let endless = [&b"HTTP/1.1 200 OK\r\nx: "[..], &[b'x'; 400_000]].concat();
    assert!(read(&endless, 60_000, false).2.contains("256 KiB"));
}

#[test]
fn a_repeated_length_is_passed_on_once() {
    let mut wire = b"HTTP/1.1 200 OK\r\ncontent-length: 3, 3\r\ncontent-length: 3\r\n\r\n".to_vec();
    let headers = head::take(&mut wire, false).unwrap().unwrap().parts.headers;
    assert_eq!(headers.get_all("content-length").iter().collect::<Vec<_>>(), ["3"]);
}

use bytes::Bytes;
use http::HeaderMap;

use super::{framed_event, reads, to_value};
use crate::{
    record::Attempt,
    wire::{
        End, Expect, Progress, Reader, Reading, Token,
        framing::{Framer, sse},
    },
};

/// The data of each event that has any, by the letter of the WHATWG text.
fn naive_events(stream: &[u8]) -> Vec<Vec<u8>> {
    let mut rest = stream.strip_prefix(b"\xef\xbb\xbf").unwrap_or(stream);
    let (mut events, mut data) = (Vec::new(), Vec::new());
    while let Some(end) = rest.iter().position(|byte| b"\r\n".contains(byte)) {
        let line = &rest[..end];
        rest = &rest[end + if rest[end..].starts_with(b"\r\n") { 2 } else { 1 }..];
        if line.is_empty() {
            events.push(std::mem::take(&mut data).join(&b'\n'));
        } else if let Some(value) = line.strip_prefix(b"data:").or((line == b"data").then_some(b"")) {
            data.push(value.strip_prefix(b" ").unwrap_or(value));
        }
    }
    events.retain(|data| !data.is_empty());
    events
}

pub fn any_split_gives_the_standard_events(stream: &[u8], lengths: &[u8]) {
    let frames = |lengths| {
        let (mut framer, mut frames) = (sse::Framer::default(), Vec::new());
        for mut read in reads(stream, lengths) {
            while let Some(frame) = framer.next(&mut read, |frame| (frame.data.to_vec(), frame.kind, frame.has_loss)) {
                frames.push(frame);
            }
        }
        (frames, framer.has_loss(), framer.has_cut_event())
    };
    let split = frames(lengths);
    assert_eq!(split, frames(&[]));
    let events: Vec<_> = split.0.into_iter().map(|(data, ..)| data).filter(|data| !data.is_empty()).collect();
    assert_eq!(events, naive_events(stream));
}

/// All that a reader tells of a response.
#[derive(Debug, PartialEq)]
pub struct Observed {
    pub forwarded: Vec<u8>,
    /// With `end` at 0.
    pub tokens: Vec<Token>,
    /// Where their events end in `forwarded`, before the LF of a last CRLF.
    pub ends: Vec<usize>,
    pub progress: Progress,
    pub reading: Reading,
}

/// A response with status 200, and how it ends.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub expect: Expect,
    pub end: End,
}

impl Setting {
    pub fn read<'a>(self, headers: &HeaderMap, reads: impl IntoIterator<Item = &'a [u8]>) -> Observed {
        let mut reader = Reader::new(self.expect, 200, headers);
        let (mut forwarded, mut tokens, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for read in reads {
            reader.feed(Bytes::copy_from_slice(read), &mut |piece, completed| {
                ends.extend(completed.iter().map(|token| forwarded.len() + piece.len().min(token.end as usize)));
                forwarded.extend_from_slice(&piece);
                tokens.extend(completed.iter().map(|&token| Token { end: 0, ..token }));
            });
        }
        forwarded.extend(reader.release().into_iter().flatten());
        ends.iter_mut().for_each(|end| *end -= usize::from(forwarded[..*end].ends_with(b"\r\n")));
        Observed { forwarded, tokens, ends, progress: reader.progress(), reading: reader.finish(self.end) }
    }
}

pub fn any_split_gives_the_same_reading(setting: Setting, body: &[u8], lengths: &[u8]) {
    let observed = setting.read(&HeaderMap::new(), [body]);
    assert_eq!(observed, setting.read(&HeaderMap::new(), reads(body, lengths)));
    if observed.forwarded != body {
        assert!(setting.expect.strip_usage && setting.expect.streamed);
        assert_only_usage_is_removed(body, &observed.forwarded);
    }

    let mut attempt = Attempt::default();
    observed.reading.fill(&mut attempt, 7, Some(&[]));
    let usage = attempt.usage;
    assert!(usage.cached_input.unwrap_or(0) + usage.cache_write.unwrap_or(0) <= usage.input.unwrap_or(0));
    assert!(usage.reasoning <= usage.output && usage.input.max(usage.output) < Some(1 << 42));
    assert!(attempt.backend_cost.is_none_or(|cost| cost.picos() >= 0));
}

fn assert_only_usage_is_removed(body: &[u8], forwarded: &[u8]) {
    // A byte order mark has a meaning at the start alone, and a removal can put it there.
    if memchr::memmem::find(&body[1..], b"\xef\xbb\xbf").is_some() {
        return;
    }
    let mut left = naive_events(forwarded).into_iter().peekable();
    for event in naive_events(body) {
        if left.next_if_eq(&event).is_none()
            && let Some(removed) = to_value(&event)
        {
            assert!(removed["usage"].is_object() && removed["choices"][0].is_null(), "{removed}");
        }
    }
    assert_eq!(left.next(), None);
}

/// The lines of `text` as the events of a stream, in the dialect's framing.
pub fn stream_of_lines(setting: Setting, text: &[u8]) -> Vec<u8> {
    text.split(|&byte| byte == b'\n').flat_map(|line| framed_event(setting.expect.dialect.framing, line)).collect()
}

/// An event of another shape makes the reader parse the next one in full, so a stream with one between all its
/// events never takes the fast path.
pub fn the_fast_path_equals_the_full_parse(setting: Setting, stream: &[u8]) {
    let framing = setting.expect.dialect.framing;
    let other = &framed_event(framing, b"{}")[..];
    let setting = Setting { expect: Expect { streamed: true, strip_usage: false, ..setting.expect }, ..setting };
    let (mut framer, mut rest, mut frames) = (Framer::new(framing), stream, Vec::new());
    while let (start, Some(())) = (rest, framer.next(&mut rest, |_| ())) {
        frames.push(&start[..start.len() - rest.len()]);
    }
    let fast = setting.read(&HeaderMap::new(), [other].into_iter().chain(frames.iter().copied()));
    let full =
        setting.read(&HeaderMap::new(), [other].into_iter().chain(frames.iter().flat_map(|frame| [other, frame])));
    assert_eq!((fast.tokens, fast.progress, fast.reading), (full.tokens, full.progress, full.reading));
}

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{json, value::RawValue};

use super::reads;
use crate::wire::framing::{BOM, Framer, Framing, Kind};

/// All that a framer tells of a stream.
#[derive(Debug, PartialEq)]
struct Framed {
    /// The data, kind and loss of each frame, and where it ended.
    frames: Vec<(Vec<u8>, Kind, bool, usize)>,
    is_lost: bool,
    has_loss: bool,
    has_cut_event: bool,
}

/// What the stream gives, which must be the same in one read and in reads of these lengths.
fn framed(new: impl Fn() -> Framer, stream: &[u8], lengths: &[u8]) -> Framed {
    let run = |lengths| {
        let mut framer = new();
        let mut frames = Vec::new();
        let mut at = 0;
        for mut read in reads(stream, lengths) {
            at += read.len();
            while let Some(frame) = framer.next(&mut read, |frame| (frame.data.to_vec(), frame.kind, frame.has_loss)) {
                frames.push((frame.0, frame.1, frame.2, at - read.len()));
            }
            assert!(read.is_empty());
        }
        Framed { frames, is_lost: framer.is_lost(), has_loss: framer.has_loss(), has_cut_event: framer.has_cut_event() }
    };
    let split = run(lengths);
    assert_eq!(split, run(&[]));
    split
}

pub fn any_split_gives_the_lines(stream: &[u8], lengths: &[u8]) {
    let framed = framed(|| Framer::new(Framing::Lines), stream, lengths);
    let mut lines: Vec<_> = stream.split(|&byte| byte == b'\n').collect();
    assert_eq!(framed.has_cut_event, !lines.pop().unwrap().trim_ascii().is_empty());
    let lines = lines.iter().map(|line| line.strip_prefix(BOM).unwrap_or(line));
    assert!(framed.frames.iter().map(|(data, ..)| data).eq(lines));
}

/// An array of objects gives exactly its elements, and nothing else passes for a whole one.
pub fn any_split_gives_the_elements(stream: &[u8], lengths: &[u8]) {
    let framed = framed(|| Framer::Array(Box::default()), stream, lengths);
    let is_whole = !framed.has_loss && framed.frames.last().is_some_and(|(_, kind, ..)| *kind == Kind::End);
    let found: Vec<_> = framed.frames.iter().filter(|frame| frame.1 != Kind::End).map(|frame| &frame.0[..]).collect();
    let start = stream.iter().take_while(|byte| byte.is_ascii_whitespace() || BOM.contains(byte)).count();
    match serde_json::from_slice::<Vec<&RawValue>>(&stream[start..]) {
        Ok(elements) if elements.iter().all(|element| element.get().starts_with('{')) => {
            assert!(is_whole && !framed.has_cut_event);
            assert!(elements.iter().map(|element| element.get().as_bytes()).eq(found));
        }
        _ => assert!(!is_whole || found.iter().any(|element| serde_json::from_slice::<&RawValue>(element).is_err())),
    }
}

/// The frames are the messages that AWS's decoder finds, up to the first that it refuses.
pub fn any_split_gives_the_aws_messages(stream: &[u8], lengths: &[u8]) {
    framed(|| Framer::new(Framing::AwsChunks), stream, lengths);
    let framed = framed(|| Framer::new(Framing::AwsEvents), stream, lengths);
    let mut frames = framed.frames.iter();
    let mut decoder = MessageFrameDecoder::new();
    let mut rest = stream;
    loop {
        match decoder.decode_frame(&mut rest) {
            Ok(DecodedFrame::Complete(message)) => {
                let (data, _, has_loss, end) = frames.next().unwrap();
                assert_eq!((&data[..], *has_loss, *end), (&message.payload()[..], false, stream.len() - rest.len()));
            }
            Ok(DecodedFrame::Incomplete) => return assert!(frames.next().is_none() && !framed.is_lost),
            Err(_) => {
                // AWS's decoder refuses a few lengths of headers at the prelude, and the framer at the message's end.
                let has_no_frame = framed.is_lost || framed.has_cut_event;
                return assert!(frames.next().map_or(has_no_frame, |(_, _, has_loss, _)| *has_loss));
            }
        }
    }
}

/// A message of AWS's event stream, whose headers are all strings.
pub fn aws_message(headers: &[(&str, &str)], payload: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    for (name, value) in headers {
        encoded.push(name.len() as u8);
        encoded.extend([name.as_bytes(), &[7], &(value.len() as u16).to_be_bytes(), value.as_bytes()].concat());
    }
    let lengths = [encoded.len() + payload.len() + 16, encoded.len()].map(|length| (length as u32).to_be_bytes());
    with_aws_checksums(&[&lengths.concat()[..], &[0; 4], &encoded, payload, &[0; 4]].concat())
}

/// Mends every checksum that the lengths lead to, since random bytes would never get past one.
pub fn with_aws_checksums(stream: &[u8]) -> Vec<u8> {
    let mut stream = stream.to_vec();
    let mut rest = &mut stream[..];
    while rest.len() >= 12 {
        let checksum = crc32fast::hash(&rest[..8]);
        rest[8..12].copy_from_slice(&checksum.to_be_bytes());
        let length = u32::from_be_bytes([rest[0], rest[1], rest[2], rest[3]]) as usize;
        if !(16..=rest.len()).contains(&length) {
            break;
        }
        let checksum = crc32fast::hash(&rest[..length - 4]);
        rest[length - 4..length].copy_from_slice(&checksum.to_be_bytes());
        rest = &mut rest[length..];
    }
    stream
}

/// One event as a backend with this framing writes it.
pub fn framed_event(framing: Framing, data: &[u8]) -> Vec<u8> {
    let headers = [(":message-type", "event")];
    match framing {
        Framing::Sse | Framing::SseOrArray => [b"data: ", data, b"\n\n"].concat(),
        Framing::Lines => [data, b"\n"].concat(),
        Framing::AwsEvents => aws_message(&headers, data),
        Framing::AwsChunks => {
            aws_message(&headers, json!({"bytes": BASE64_STANDARD.encode(data)}).to_string().as_bytes())
        }
    }
}

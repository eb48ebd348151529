//! Cuts a byte stream into the messages of AWS's event stream, wherever the reads fall.
//!
//! A message is a prelude (its length, its headers' length, and a CRC-32 of those), headers, a payload, and a CRC-32 of
//! all that. AWS's own crate decodes it, at the price of several allocations. So a message whose headers are those of the
//! one before, as nearly every token's are, only has its checksum verified.

use aws_smithy_eventstream::frame::read_message_from;
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Frame, Kind};
use crate::wire::json::{Json, MAX_WHOLE};

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
/// A waiting stream holds on to no more than this in each of its buffers.
const IDLE_CAPACITY: usize = 1 << 10;

#[derive(Debug, Default)]
pub struct Framer {
    /// The beginning of a message that a read has cut.
    begun: Vec<u8>,
    /// What is still to come of a message that is too long to keep.
    to_skip: usize,
    /// A prelude was bad, so nothing says where the next message begins.
    is_lost: bool,
    decoder: Decoder,
}

/// Turns whole messages into frames.
#[derive(Debug, Default)]
struct Decoder {
    /// The headers of the latest message that was decoded in full, and what they meant.
    known_headers: Vec<u8>,
    known_kind: Option<Kind>,
    /// Holds the latest event, in a stream that wraps its events in base64.
    unwrapped: Option<Vec<u8>>,
    /// The name of the first exception, which is in no payload.
    exception: Option<Box<str>>,
}

impl Framer {
    pub fn of_chunks() -> Self {
        Self { decoder: Decoder { unwrapped: Some(Vec::new()), ..Decoder::default() }, ..Self::default() }
    }

    pub fn next<T>(&mut self, input: &mut &[u8], read: impl FnOnce(Frame) -> T) -> Option<T> {
        if self.is_lost {
            *input = &[];
            return None;
        }
        if self.to_skip > 0 {
            self.to_skip -= take(input, self.to_skip).len();
            return (self.to_skip == 0).then(|| read(Frame::LOST));
        }
        if self.begun.is_empty()
            && let Some(length) = input.first_chunk().and_then(message_length)
            && length <= input.len().min(MAX_WHOLE)
        {
            return Some(self.decoder.decode(take(input, length), read));
        }

        self.begun.extend_from_slice(take(input, PRELUDE.saturating_sub(self.begun.len())));
        let Some(length) = message_length(self.begun.first_chunk()?) else {
            self.is_lost = true;
            return self.next(input, read);
        };
        if length > MAX_WHOLE {
            self.to_skip = length - PRELUDE;
            self.begun.clear();
            return self.next(input, read);
        }
        self.begun.extend_from_slice(take(input, length - self.begun.len()));
        if self.begun.len() < length {
            return None;
        }
        let result = self.decoder.decode(&self.begun, read);
        self.begun.clear();
        self.begun.shrink_to(IDLE_CAPACITY);
        Some(result)
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub fn exception(&self) -> Option<&str> {
        self.decoder.exception.as_deref()
    }

    pub fn has_cut_event(&self) -> bool {
        !self.begun.is_empty() || self.to_skip > 0
    }
}

impl Decoder {
    /// `message` has the length that its prelude gives.
    fn decode<T>(&mut self, message: &[u8], read: impl FnOnce(Frame) -> T) -> T {
        let (checked, checksum) = message.split_at(message.len() - CHECKSUM);
        let (headers, payload) = checked[PRELUDE..].split_at(number_at(message, 4) as usize);
        if crc32fast::hash(checked) != number_at(checksum, 0) {
            return read(Frame::LOST);
        }
        if self.known_kind.is_none() || headers != self.known_headers {
            self.known_kind = kind_of(message, &mut self.exception);
            self.known_headers.clear();
            self.known_headers.shrink_to(IDLE_CAPACITY);
            self.known_headers.extend_from_slice(headers);
        }
        let Some(kind) = self.known_kind else { return read(Frame::LOST) };
        let Some(event) = self.unwrapped.as_mut().filter(|_| kind == Kind::Message) else {
            return read(Frame { kind, ..Frame::message(payload) });
        };
        let base64 = Json::unchecked(payload).get("bytes").text().decode();
        let is_decoded = !base64.is_empty() && BASE64_STANDARD.decode_vec(base64, event).is_ok();
        let result = read(if is_decoded { Frame::message(event) } else { Frame::LOST });
        event.clear();
        event.shrink_to(IDLE_CAPACITY);
        result
    }
}

/// `None` if the message's headers are malformed. It notes the name of an exception, unless there has been one.
fn kind_of(message: &[u8], exception: &mut Option<Box<str>>) -> Option<Kind> {
    let message = read_message_from(message).ok()?;
    let header = |name: &str| {
        let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
        Some(header.value().as_string().ok()?.as_str())
    };
    if exception.is_none() {
        *exception = header(":exception-type").or(header(":error-code")).map(Box::from);
    }
    Some(match (header(":message-type"), header(":exception-type")) {
        (Some("exception"), Some(name)) if name.eq_ignore_ascii_case("validationException") => Kind::Rejection,
        (Some("exception" | "error"), _) => Kind::Error,
        _ => Kind::Message,
    })
}

/// `None` if the prelude fails its checksum, or its headers would not fit in its message.
fn message_length(prelude: &[u8; PRELUDE]) -> Option<usize> {
    let length = number_at(prelude, 0) as usize;
    let room_for_headers = length.checked_sub(PRELUDE + CHECKSUM)?;
    let is_valid =
        number_at(prelude, 4) as usize <= room_for_headers && crc32fast::hash(&prelude[..8]) == number_at(prelude, 8);
    is_valid.then_some(length)
}

fn number_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|index| bytes[at + index]))
}

/// Takes up to `most` bytes from the start of the input.
fn take<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(most.min(input.len()));
    *input = rest;
    taken
}

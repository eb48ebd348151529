//! Framings cut the bytes of a stream into events. They know nothing of what an event means.

pub mod aws;
pub mod json_array;
pub mod lines;
pub mod sse;

use super::json::{Document, Invalid, Json};

pub const BOM: &[u8] = b"\xef\xbb\xbf";

/// How a dialect's streams are cut into events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Sse,
    /// SSE, or one JSON array whose elements are the events. The first byte tells which.
    SseOrArray,
    /// One JSON object on each line.
    Lines,
    /// AWS's binary event stream.
    AwsEvents,
    /// AWS's event stream, in which each event is wrapped as the base64 `bytes` of an object.
    AwsChunks,
}

impl Framing {
    pub fn media_type(self) -> &'static [u8] {
        match self {
            Self::Sse | Self::SseOrArray => b"text/event-stream",
            Self::Lines => b"application/x-ndjson",
            Self::AwsEvents | Self::AwsChunks => b"application/vnd.amazon.eventstream",
        }
    }
}

/// A whole event, or something between events.
#[derive(Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The event's JSON. Empty where there was none.
    pub data: &'a [u8],
    pub kind: Kind,
    /// `data` was too long to keep whole.
    pub is_abridged: bool,
    /// It held bytes that break the framing's rules, or data that could not be kept.
    pub has_loss: bool,
}

impl<'a> Frame<'a> {
    /// Stands for bytes that could not be read.
    const LOST: Self = Self { has_loss: true, ..Self::message(b"") };

    const fn message(data: &'a [u8]) -> Self {
        Self { data, kind: Kind::Message, is_abridged: false, has_loss: false }
    }

    fn of_document(document: &'a Document) -> Self {
        match document.text() {
            Some(text) => Self { is_abridged: document.is_abridged(), ..Self::message(text) },
            None => Self::LOST,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Message,
    Ping,
    /// SSE's `event: error`, the `error:` field of older llama.cpp, or an exception in AWS's stream.
    Error,
    /// An error that is marked as the request's fault.
    Rejection,
    /// The framing itself says that no event follows.
    End,
}

/// The framer of one stream. All but SSE's are boxed, so that a stream of SSE takes no more memory because of them.
#[derive(Debug)]
pub enum Framer {
    Sse(sse::Framer),
    Array(Box<json_array::Framer>),
    Lines(Box<lines::Framer>),
    Aws(Box<aws::Framer>),
}

impl Framer {
    pub fn new(framing: Framing) -> Self {
        match framing {
            Framing::Sse | Framing::SseOrArray => Self::Sse(sse::Framer::default()),
            Framing::Lines => Self::Lines(Box::default()),
            Framing::AwsEvents => Self::Aws(Box::default()),
            Framing::AwsChunks => Self::Aws(Box::new(aws::Framer::of_chunks())),
        }
    }

    /// Reads up to the end of the next frame and gives what `read` makes of it, or else uses up the input.
    #[inline]
    pub fn next<T>(&mut self, input: &mut &[u8], read: impl FnOnce(Frame) -> T) -> Option<T> {
        match self {
            Self::Sse(framer) => framer.next(input, read),
            Self::Array(framer) => framer.next(input, read),
            Self::Lines(framer) => framer.next(input, read),
            Self::Aws(framer) => framer.next(input, read),
        }
    }

    /// At the end of the body: a frame that is whole although nothing has ended it.
    pub fn last<T>(&mut self, read: impl FnOnce(Frame) -> T) -> Option<T> {
        match self {
            Self::Lines(framer) => framer.last(read),
            Self::Sse(_) | Self::Array(_) | Self::Aws(_) => None,
        }
    }

    /// True once no further frame can be found, whatever comes.
    pub fn is_lost(&self) -> bool {
        match self {
            Self::Aws(framer) => framer.is_lost(),
            Self::Array(framer) => framer.is_lost(),
            Self::Sse(_) | Self::Lines(_) => false,
        }
    }

    /// The name of the first exception in AWS's event stream.
    pub fn exception(&self) -> Option<&str> {
        match self {
            Self::Aws(framer) => framer.exception(),
            Self::Array(_) | Self::Sse(_) | Self::Lines(_) => None,
        }
    }

    /// At the end of the body: what is left over is more than an ordinary event that was cut short.
    pub fn has_loss(&self) -> bool {
        match self {
            Self::Sse(framer) => framer.has_loss(),
            Self::Array(framer) => framer.has_loss(),
            Self::Lines(framer) => framer.has_loss(),
            Self::Aws(framer) => framer.is_lost(),
        }
    }

    /// At the end of the body: an event had begun.
    pub fn has_cut_event(&self) -> bool {
        match self {
            Self::Sse(framer) => framer.has_cut_event(),
            Self::Array(framer) => framer.has_cut_event(),
            Self::Lines(framer) => framer.has_cut_event(),
            Self::Aws(framer) => framer.has_cut_event(),
        }
    }
}

/// True if what is left of an event at the end of a body is not the beginning of any JSON.
fn is_malformed(rest: &Document) -> bool {
    rest.text().is_none_or(|text| Json::parse(text) == Err(Invalid::Malformed))
}

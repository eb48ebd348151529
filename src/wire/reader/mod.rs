//! Reads a response as it passes, in bounded memory. Whatever it fails to read still goes on whole.

mod parser;
mod strip;

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderMap, header};

use self::{
    parser::{Format, Parser},
    strip::Stripper,
};
use super::{
    dialect::Dialect,
    finish_reason::FinishReasons,
    framing::Framing,
    gzip::Gunzip,
    reading::Reading,
    reported_error::ReportedError,
    state::{End, Expect, Progress, Token},
};
use crate::record::Outcome;

/// A waiting stream keeps room for no more tokens than this.
const IDLE_TOKENS: usize = 64;
const AWS_ERROR_TYPE: &str = "x-amzn-errortype";

/// Measures one response.
///
/// Make it from the response's head, `feed` it each read of the body, call `release` at the end of the body for any
/// bytes that it held back, and then `finish`. It owns all the state of parsing. If parsing panics, the rest of the
/// response is passed on unread and the reading is `partial`.
#[derive(Debug)]
pub struct Reader {
    expect: Expect,
    decoding: Decoding,
    parser: Parser,
}

/// How the bytes of the body get to the parser.
#[derive(Debug)]
enum Decoding {
    Direct,
    /// Direct, but the usage event is removed from what the client gets.
    Stripped(Stripper),
    Gzip(Box<Gunzip>),
    /// The encoding is unknown or broken, or the parser has panicked.
    Unreadable,
    /// The body is media, such as audio, and has nothing to read.
    Opaque,
    /// The status alone decides the outcome, and the body is read only for the cause.
    Error(Box<HttpError>),
}

#[derive(Debug)]
struct HttpError {
    outcome: Outcome,
    status: u16,
    /// The name that AWS gives the error.
    kind: Option<String>,
}

/// What to send to the client after one read.
enum Forward {
    /// This part of the read.
    Part(Range<usize>),
    /// Bytes that were put together from several parts or reads.
    Joined(Vec<u8>),
}

impl Reader {
    pub fn new(expect: Expect, status: u16, headers: &HeaderMap) -> Self {
        let dialect = expect.dialect;
        if let Some(outcome) = Outcome::of_status(status) {
            // AWS follows the name with a colon and a URL.
            let kind = headers.get(AWS_ERROR_TYPE).and_then(|kind| kind.to_str().ok()?.split(':').next());
            let decoding = Decoding::Error(Box::new(HttpError { outcome, status, kind: kind.map(str::to_owned) }));
            return Self { expect, decoding, parser: Parser::new(dialect, Format::Document) };
        }
        let format = declared_format(headers, dialect.framing, expect.streamed);
        let names = headers.get_all(header::CONTENT_ENCODING).iter().map(|name| name.as_bytes().trim_ascii());
        let mut encodings = names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"));
        let is_gzip = |name: &[u8]| name.eq_ignore_ascii_case(b"gzip") || name.eq_ignore_ascii_case(b"x-gzip");
        let strips = expect.strip_usage && dialect.usage_is_opt_in && format != Format::Document;
        let decoding = match (encodings.next(), encodings.next()) {
            _ if dialect.is_complete.is_none() && format == Format::Document => Decoding::Opaque,
            (None, _) if strips => Decoding::Stripped(Stripper::default()),
            (None, _) => Decoding::Direct,
            (Some(name), None) if is_gzip(name) => Decoding::Gzip(Box::new(Gunzip::new())),
            _ => Decoding::Unreadable,
        };
        let mut parser = Parser::new(dialect, format);
        (dialect.read_head)(headers, &mut parser.state);
        Self { expect, decoding, parser }
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.expect.dialect
    }

    pub fn with_finish_reasons(mut self, configured: Option<Arc<FinishReasons>>) -> Self {
        self.parser.state.configured_reasons = configured;
        self
    }

    /// True if the body is a stream of events, as far as its head and its first bytes tell.
    pub fn is_stream(&self) -> bool {
        self.parser.format.is_stream()
    }

    /// True until the body has shown that it is not a stream.
    pub fn may_be_stream(&self) -> bool {
        self.parser.format != Format::Document
    }

    /// True for a stream in which no token can be seen.
    pub fn is_blind(&self) -> bool {
        (matches!(self.decoding, Decoding::Unreadable) || self.parser.framer.is_lost()) && self.is_stream()
    }

    /// True if the client may get fewer bytes than the backend sent.
    pub fn strips(&self) -> bool {
        matches!(self.decoding, Decoding::Stripped(_))
    }

    /// Calls `out` at most once, with the bytes to forward and the token events that they complete.
    pub fn feed(&mut self, chunk: Bytes, out: &mut impl FnMut(Bytes, &[Token])) {
        // This is nearly always empty, and then the copy costs nothing.
        let held_before = match &self.decoding {
            Decoding::Stripped(stripper) => stripper.held().to_vec(),
            _ => Vec::new(),
        };
        let forward = catch_unwind(AssertUnwindSafe(|| self.parse(&chunk))).unwrap_or_else(|_| {
            self.decoding = Decoding::Unreadable;
            self.parser.state.tokens.clear();
            Forward::Joined([&held_before[..], &chunk].concat())
        });
        let piece = match forward {
            Forward::Part(range) if range.len() == chunk.len() => chunk,
            Forward::Part(range) => chunk.slice(range),
            Forward::Joined(bytes) => bytes.into(),
        };
        let tokens = &mut self.parser.state.tokens;
        if !piece.is_empty() {
            out(piece, tokens);
        }
        tokens.clear();
        if tokens.capacity() > IDLE_TOKENS {
            tokens.shrink_to_fit();
        }
    }

    fn parse(&mut self, chunk: &[u8]) -> Forward {
        let parser = &mut self.parser;
        match &mut self.decoding {
            Decoding::Direct | Decoding::Error(_) => parser.push(chunk),
            Decoding::Stripped(stripper) => return stripper.feed(parser, chunk),
            Decoding::Gzip(gunzip) => {
                if gunzip.push(chunk, |decoded| parser.push(decoded)).is_err() {
                    self.decoding = Decoding::Unreadable;
                }
                // A position in the decoded bytes says nothing about the encoded ones.
                for token in &mut parser.state.tokens {
                    token.end = u32::MAX;
                }
            }
            Decoding::Unreadable | Decoding::Opaque => {}
        }
        Forward::Part(0..chunk.len())
    }

    /// At the end of the body, gives an unfinished event that was held back.
    pub fn release(&mut self) -> Option<Bytes> {
        match &mut self.decoding {
            Decoding::Stripped(stripper) => stripper.release(),
            _ => None,
        }
    }

    /// A body that is not a stream shows no progress, since it is read in `finish`.
    pub fn progress(&self) -> Progress {
        self.parser.state.progress(&self.expect)
    }

    /// Changes with every event that is no token but shows that the work goes on, such as a partial image.
    pub fn steps(&self) -> u32 {
        self.parser.state.steps
    }

    /// The id that a stream has given its response so far.
    pub fn response_id(&self) -> Option<&str> {
        self.parser.state.id.as_deref()
    }

    /// Describes the failure of a response that is known to have failed. An error inside a whole 200 answer is not
    /// found until `finish`.
    pub fn error(&self, end: End) -> ReportedError {
        let read = || match &self.decoding {
            Decoding::Error(error) => {
                Some(ReportedError::of_response(error.status, error.kind.as_deref(), self.parser.body()))
            }
            _ => self.parser.stream_error(),
        };
        catch_unwind(AssertUnwindSafe(read)).ok().flatten().unwrap_or_else(|| end.error_cause().into())
    }

    pub fn finish(self, end: End) -> Reading {
        if let Decoding::Error(error) = &self.decoding {
            return Reading::of_error(error.outcome, self.error(end), end);
        }
        let read = move || {
            let dialect = self.parser.dialect;
            let (mut state, extent) = self.parser.finish(end);
            state.has_loss |= matches!(self.decoding, Decoding::Unreadable);
            let error = state.error.take();
            Reading::new(state, dialect, &self.expect, extent, end).with_error(error, end)
        };
        catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Reading::unmeasured())
    }
}

/// A backend may answer a streaming request whole, so its content type decides before the request does. Gateways get
/// that type wrong in both directions, so the first bytes of the body have the last word.
fn declared_format(headers: &HeaderMap, framing: Framing, asked_for_stream: bool) -> Format {
    let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let media_type = value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
    let is = |name: &[u8]| media_type.eq_ignore_ascii_case(name);
    let says_nothing = is(b"") || is(b"text/plain") || is(b"application/octet-stream");
    let is_stream_type = is(framing.media_type());
    // A streamed array is labelled as the JSON that it is.
    let may_be_array = framing == Framing::SseOrArray && is(b"application/json");
    if framing == Framing::Lines && is_stream_type {
        Format::Events
    } else if framing == Framing::Lines && !asked_for_stream {
        // A document that ends in a line end would look like a stream of one line.
        Format::Document
    } else if is_stream_type || (asked_for_stream && (says_nothing || may_be_array)) {
        Format::ProbablyEvents
    } else if asked_for_stream || is(b"application/json") || is(b"") {
        Format::ProbablyDocument
    } else {
        Format::Document
    }
}

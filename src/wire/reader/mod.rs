//! Reads a response as it passes, in bounded memory. Whatever it fails to read still goes on whole.

mod parser;
mod strip;

use bytes::Bytes;
use http::{HeaderMap, header};

use self::{parser::Parser, strip::Stripper};
use super::{
    gzip::Gunzip,
    reading::{End, Reading},
    tally::{Expect, Progress, Token},
};
use crate::record::{Api, Outcome};

/// A waiting stream keeps room for no more.
const IDLE_TOKENS: usize = 64;

#[derive(Debug)]
pub struct Reader {
    expect: Expect,
    route: Route,
    parser: Parser,
}

/// The way that bytes take to the parser.
#[derive(Debug)]
enum Route {
    Direct,
    Stripped(Stripper),
    Gzip(Box<Gunzip>),
    /// The encoding is unknown or broken.
    Unreadable,
    /// The status says all.
    Error(Outcome),
}

impl Reader {
    pub fn new(expect: Expect, status: u16, headers: &HeaderMap) -> Self {
        let error = Outcome::of_status(status);
        let is_stream = error.is_none() && is_event_stream(headers, expect.streamed);
        let strips = is_stream && expect.strip_usage && matches!(expect.api, Api::Chat | Api::Completions);
        let names = headers.get_all(header::CONTENT_ENCODING).iter().map(|name| name.as_bytes().trim_ascii());
        let mut encodings = names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"));
        let is_gzip = |name: &[u8]| name.eq_ignore_ascii_case(b"gzip") || name.eq_ignore_ascii_case(b"x-gzip");
        let route = match (error, encodings.next(), encodings.next()) {
            (Some(outcome), ..) => Route::Error(outcome),
            (_, None, _) if strips => Route::Stripped(Stripper::default()),
            (_, None, _) => Route::Direct,
            (_, Some(name), None) if is_gzip(name) => Route::Gzip(Box::new(Gunzip::new())),
            _ => Route::Unreadable,
        };
        Self { expect, route, parser: Parser::new(expect.api, is_stream) }
    }

    pub fn is_stream(&self) -> bool {
        self.parser.framer.is_some()
    }

    /// It is a stream in which no token can be seen.
    pub fn is_blind(&self) -> bool {
        matches!(self.route, Route::Unreadable) && self.is_stream()
    }

    /// The body's length may change.
    pub fn strips(&self) -> bool {
        matches!(self.route, Route::Stripped(_))
    }

    /// Calls `out` at most once, with the bytes to forward and the token events that they complete.
    pub fn feed(&mut self, chunk: Bytes, out: &mut impl FnMut(Bytes, &[Token])) {
        let parser = &mut self.parser;
        match &mut self.route {
            _ if chunk.is_empty() => {}
            Route::Stripped(stripper) => stripper.feed(parser, chunk, out),
            Route::Direct => {
                parser.push(&chunk);
                out(chunk, &parser.tally.tokens);
            }
            Route::Gzip(gunzip) => {
                if gunzip.push(&chunk, |decoded| parser.push(decoded)).is_err() {
                    self.route = Route::Unreadable;
                }
                // A place in the decoded bytes says nothing of the encoded ones.
                parser.tally.tokens.iter_mut().for_each(|token| token.end = u32::MAX);
                out(chunk, &parser.tally.tokens);
            }
            Route::Unreadable | Route::Error(_) => out(chunk, &[]),
        }
        parser.tally.tokens.clear();
        if parser.tally.tokens.capacity() > IDLE_TOKENS {
            parser.tally.tokens.shrink_to_fit();
        }
    }

    /// At the end of the body: an unfinished event that was held back.
    pub fn release(&mut self) -> Option<Bytes> {
        match &mut self.route {
            Route::Stripped(stripper) => stripper.release(),
            _ => None,
        }
    }

    /// A body that is not a stream shows no progress: it is read in `finish`.
    pub fn progress(&self) -> Progress {
        self.parser.tally.progress(&self.expect)
    }

    pub fn finish(self, end: End) -> Reading {
        if let Route::Error(outcome) = self.route {
            return Reading::of_error(outcome, end);
        }
        let (mut tally, extent) = self.parser.finish(end);
        tally.has_loss |= matches!(self.route, Route::Unreadable);
        Reading::new(tally, &self.expect, extent, end)
    }
}

/// Errors to streaming requests come as JSON, so the response decides. The request does where the type says nothing.
fn is_event_stream(headers: &HeaderMap, was_asked_for: bool) -> bool {
    let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let media_type = value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
    let is = |name: &[u8]| media_type.eq_ignore_ascii_case(name);
    is(b"text/event-stream") || (was_asked_for && (is(b"") || is(b"text/plain") || is(b"application/octet-stream")))
}

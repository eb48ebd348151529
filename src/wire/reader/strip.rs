//! Removes the usage event that the proxy asked for, and leaves every other byte as it is.

use bytes::Bytes;

use super::{Forward, parser::Parser};
use crate::wire::framing::Framer;

/// A longer event is not a usage event, and is not held back.
const MAX_HELD: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Stripper {
    /// The beginning of an unfinished event.
    held: Vec<u8>,
    /// The unfinished event was too long to hold.
    is_passing: bool,
    /// The last bytes were removed, so the rest of their CRLF goes too.
    has_just_removed: bool,
}

impl Stripper {
    pub fn held(&self) -> &[u8] {
        &self.held
    }

    pub(super) fn feed(&mut self, parser: &mut Parser, chunk: &[u8]) -> Forward {
        parser.detect_format(chunk);
        if parser.format.is_stream() {
            return self.strip(parser, chunk);
        }
        parser.push_in_format(chunk);
        if self.held.is_empty() {
            return Forward::Part(0..chunk.len());
        }
        // The body began with blanks, and has turned out not to be a stream.
        Forward::Joined([&std::mem::take(&mut self.held)[..], chunk].concat())
    }

    fn strip(&mut self, parser: &mut Parser, chunk: &[u8]) -> Forward {
        let mut input = chunk;
        let has_late_lf = match &mut parser.framer {
            Framer::Sse(framer) => framer.take_late_lf(&mut input),
            _ => false,
        };
        // `chunk[kept..framed]` is whole frames that go on, after `joined`.
        let mut kept = usize::from(has_late_lf && self.has_just_removed);
        let mut framed = usize::from(has_late_lf && self.held.is_empty());
        let mut joined = Vec::new();
        while !input.is_empty() {
            let frame = parser.next_frame(&mut input);
            self.has_just_removed = false;
            let Some(is_usage) = frame else { break };
            let end = chunk.len() - input.len();
            let held = std::mem::take(&mut self.held);
            // A last LF may come in this read or the next, so it must not decide.
            let length = held.len() + end - framed - usize::from(chunk[framed..end].ends_with(b"\r\n"));
            if !std::mem::take(&mut self.is_passing) && is_usage && length <= MAX_HELD {
                joined.extend_from_slice(&chunk[kept..framed]);
                kept = end;
                self.has_just_removed = true;
            } else if !held.is_empty() {
                joined = held;
            }
            parser.state.event_ends_at(joined.len() + end - kept);
            framed = end;
        }
        if self.is_passing || self.held.len() + chunk.len() - framed > MAX_HELD {
            joined.append(&mut std::mem::take(&mut self.held));
            self.is_passing = true;
            framed = chunk.len();
        }
        self.held.extend_from_slice(&chunk[framed..]);
        if joined.is_empty() {
            return Forward::Part(kept..framed);
        }
        joined.extend_from_slice(&chunk[kept..framed]);
        Forward::Joined(joined)
    }

    pub fn release(&mut self) -> Option<Bytes> {
        (!self.held.is_empty()).then(|| std::mem::take(&mut self.held).into())
    }
}

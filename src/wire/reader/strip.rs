//! Removes the usage event that the proxy asked for, and leaves every other byte as it is.

use bytes::Bytes;

use super::parser::Parser;
use crate::wire::tally::Token;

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
    pub fn feed(&mut self, parser: &mut Parser, chunk: Bytes, out: &mut impl FnMut(Bytes, &[Token])) {
        let mut input = &chunk[..];
        let has_late_lf = parser.framer.as_mut().is_some_and(|framer| framer.take_late_lf(&mut input));
        // `chunk[kept..framed]` is whole frames that go on, after `joined`.
        let mut kept = usize::from(has_late_lf && self.has_just_removed);
        let mut framed = usize::from(has_late_lf && self.held.is_empty());
        let mut joined = Vec::new();
        while !input.is_empty() {
            let frame = parser.next_frame(&mut input);
            self.has_just_removed = false;
            let Some(is_usage) = frame else { break };
            let (end, held) = (chunk.len() - input.len(), std::mem::take(&mut self.held));
            // A last LF may come in this read or the next, so it must not decide.
            let length = held.len() + end - framed - usize::from(chunk[framed..end].ends_with(b"\r\n"));
            if !std::mem::take(&mut self.is_passing) && is_usage && length <= MAX_HELD {
                joined.extend_from_slice(&chunk[kept..framed]);
                (kept, self.has_just_removed) = (end, true);
            } else if !held.is_empty() {
                joined = held;
            }
            parser.tally.event_ends_at(joined.len() + end - kept);
            framed = end;
        }
        if self.is_passing || self.held.len() + chunk.len() - framed > MAX_HELD {
            joined.append(&mut std::mem::take(&mut self.held));
            (self.is_passing, framed) = (true, chunk.len());
        }
        self.held.extend_from_slice(&chunk[framed..]);
        let piece = match joined.is_empty() {
            true if kept == 0 && framed == chunk.len() => chunk,
            true => chunk.slice(kept..framed),
            false => {
                joined.extend_from_slice(&chunk[kept..framed]);
                joined.into()
            }
        };
        if !piece.is_empty() {
            out(piece, &parser.tally.tokens);
        }
    }

    pub fn release(&mut self) -> Option<Bytes> {
        (!self.held.is_empty()).then(|| std::mem::take(&mut self.held).into())
    }
}

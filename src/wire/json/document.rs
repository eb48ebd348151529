//! Collects a JSON text of any length in bounded memory.
//!
//! A long text is abridged: strings and arrays lose their tails, and every key stays. What is left of 100 MB of
//! embeddings, or of an event that holds an image, is still JSON and still has its usage.

use super::skip::MAX_DEPTH;

/// A text of this length is kept whole, and an abridged one must fit in it.
pub const MAX_WHOLE: usize = 1 << 20;
const KEPT_OF_STRING: usize = 256;
/// For the arrays that are members of the text itself, such as `choices`.
const KEPT_OF_OUTER_ARRAY: usize = 256 << 10;
const KEPT_OF_INNER_ARRAY: usize = 2 << 10;
/// A waiting stream does not hold on to more.
const IDLE_CAPACITY: usize = 1 << 10;

#[derive(Debug, Default)]
pub struct Document {
    kept: Vec<u8>,
    abridger: Option<Box<Abridger>>,
}

impl Document {
    pub fn push(&mut self, bytes: &[u8]) {
        match &mut self.abridger {
            Some(abridger) => abridger.push(bytes, &mut self.kept),
            None if self.kept.len() + bytes.len() <= MAX_WHOLE => self.kept.extend_from_slice(bytes),
            None => {
                let whole = std::mem::take(&mut self.kept);
                let abridger = self.abridger.insert(Box::default());
                abridger.push(&whole, &mut self.kept);
                abridger.push(bytes, &mut self.kept);
            }
        }
    }

    /// `None` if even the abridged text is too long or too deep.
    pub fn text(&self) -> Option<&[u8]> {
        (!self.abridger.as_ref().is_some_and(|abridger| abridger.has_failed)).then_some(&self.kept)
    }

    pub fn is_abridged(&self) -> bool {
        self.abridger.is_some()
    }

    pub fn clear(&mut self) {
        self.abridger = None;
        self.kept.clear();
        self.kept.shrink_to(IDLE_CAPACITY);
    }
}

#[derive(Debug, Default)]
struct Abridger {
    /// For each open bracket that was kept: if it is an array's, the length of the output at which that is full.
    open: Vec<Option<usize>>,
    /// Inside the tail of an array: the brackets that are open, its own included.
    dropped_depth: usize,
    string: Option<OpenString>,
    has_failed: bool,
}

#[derive(Debug, Default)]
struct OpenString {
    length: usize,
    after_backslash: bool,
    hex_digits_left: u8,
    is_cut: bool,
}

impl Abridger {
    fn push(&mut self, mut bytes: &[u8], kept: &mut Vec<u8>) {
        while !self.has_failed {
            let Some((&byte, rest)) = bytes[self.droppable(bytes)..].split_first() else { return };
            bytes = rest;
            let is_kept = if self.string.is_some() { self.in_string(byte) } else { self.outside(byte, kept) };
            if is_kept {
                kept.push(byte);
            }
            self.has_failed = kept.len() >= MAX_WHOLE || self.open.len() + self.dropped_depth > MAX_DEPTH + 1;
        }
    }

    /// How many of the next bytes are dropped without changing anything.
    fn droppable(&self, bytes: &[u8]) -> usize {
        let next = match &self.string {
            Some(string) if string.is_cut && !string.after_backslash => memchr::memchr2(b'"', b'\\', bytes),
            None if self.dropped_depth > 0 => {
                bytes.iter().position(|byte| matches!(byte, b'"' | b'[' | b']' | b'{' | b'}'))
            }
            _ => Some(0),
        };
        next.unwrap_or(bytes.len())
    }

    fn in_string(&mut self, byte: u8) -> bool {
        let Some(string) = &mut self.string else { return false };
        let continues_character = string.after_backslash || string.hex_digits_left > 0 || byte & 0xc0 == 0x80;
        string.is_cut |= string.length >= KEPT_OF_STRING && !continues_character;
        string.length += 1;
        string.hex_digits_left = string.hex_digits_left.saturating_sub(1);
        match (std::mem::take(&mut string.after_backslash), byte) {
            (false, b'"') => {
                self.string = None;
                return self.dropped_depth == 0;
            }
            (false, b'\\') => string.after_backslash = true,
            (true, b'u') => string.hex_digits_left = 4,
            _ => {}
        }
        !string.is_cut
    }

    fn outside(&mut self, byte: u8, kept: &[u8]) -> bool {
        match byte {
            b'"' => self.string = Some(OpenString { is_cut: self.dropped_depth > 0, ..OpenString::default() }),
            b'[' | b'{' if self.dropped_depth > 0 => self.dropped_depth += 1,
            b']' | b'}' if self.dropped_depth > 1 => self.dropped_depth -= 1,
            b']' | b'}' => {
                self.dropped_depth = 0;
                self.open.pop();
            }
            b'{' => self.open.push(None),
            b'[' if self.open.len() <= 1 => self.open.push(Some(kept.len() + KEPT_OF_OUTER_ARRAY)),
            b'[' => self.open.push(Some(kept.len() + KEPT_OF_INNER_ARRAY)),
            b',' if matches!(self.open.last(), Some(&Some(full)) if kept.len() >= full) => self.dropped_depth = 1,
            b' ' | b'\n' | b'\r' | b'\t' => return kept.last().is_some_and(|last| !last.is_ascii_whitespace()),
            _ => {}
        }
        self.dropped_depth == 0
    }
}

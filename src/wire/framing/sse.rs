//! Cuts a byte stream into server-sent events by the WHATWG rules, wherever the reads fall.

use super::{BOM, Frame, Kind};
use crate::wire::json::{Document, MAX_WHOLE};

/// Longer than any field name or event name that matters.
const MAX_WORD: usize = 16;

#[derive(Debug, Default)]
pub struct Framer {
    line: Line,
    /// The name of the field, and then the name of the event.
    word: Word,
    data: Document,
    event: Event,
    after_cr: bool,
    has_begun: bool,
}

/// What is known of the event that is being read.
#[derive(Debug, Default)]
struct Event {
    has_field: bool,
    has_data: bool,
    has_loss: bool,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Line {
    #[default]
    Name,
    AfterColon(Field),
    Value(Field),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Data,
    Event,
    Ignored,
}

/// The first bytes of a name. One that fills it is none that we know.
#[derive(Debug, Default)]
struct Word {
    bytes: [u8; MAX_WORD],
    length: usize,
}

impl Word {
    fn push(&mut self, more: &[u8]) {
        let more = &more[..more.len().min(MAX_WORD - self.length)];
        self.bytes[self.length..][..more.len()].copy_from_slice(more);
        self.length += more.len();
    }

    fn take(&mut self) -> &[u8] {
        &self.bytes[..std::mem::take(&mut self.length)]
    }
}

impl Framer {
    /// Takes the LF of a CRLF that the last read cut in two. It belongs to the line before it.
    pub fn take_late_lf(&mut self, input: &mut &[u8]) -> bool {
        let is_late_lf = !input.is_empty() && std::mem::take(&mut self.after_cr) && input[0] == b'\n';
        *input = &input[usize::from(is_late_lf)..];
        is_late_lf
    }

    /// Reads up to the end of the next frame and gives what `read` makes of it, or else uses up the input.
    pub fn next<T>(&mut self, input: &mut &[u8], read: impl FnOnce(Frame) -> T) -> Option<T> {
        self.take_late_lf(input);
        if self.is_between_frames()
            && let Some(line) = input.strip_prefix(b"data: ")
            && let Some(end) = memchr::memchr2(b'\n', b'\r', line)
            && let Some(rest) = line[end..].strip_prefix(b"\n\n")
            && end <= MAX_WHOLE
        {
            *input = rest;
            self.has_begun = true;
            return Some(read(Frame { data: &line[..end], kind: Kind::Message, is_abridged: false, has_loss: false }));
        }
        while let Some(end) = memchr::memchr2(b'\n', b'\r', input) {
            self.continue_line(&input[..end]);
            self.after_cr = input[end] == b'\r';
            *input = &input[end + 1..];
            self.take_late_lf(input);
            if self.end_line() {
                let event = std::mem::take(&mut self.event);
                let data = self.data.text();
                let is_abridged = self.data.is_abridged();
                let has_loss = event.has_loss || data.is_none();
                let result = read(Frame { data: data.unwrap_or_default(), kind: event.kind, is_abridged, has_loss });
                self.data.clear();
                return Some(result);
            }
        }
        self.continue_line(std::mem::take(input));
        None
    }

    /// At the end of the body: what is left over is more than an ordinary event that was cut short.
    pub fn has_loss(&self) -> bool {
        let name = &self.word.bytes[..self.word.length];
        let name = name.strip_prefix(BOM).unwrap_or(name);
        self.event.has_loss || self.data.is_abridged() || (self.line == Line::Name && !is_field_name(name))
    }

    /// At the end of the body: an event had begun, and it is not just an end marker without its blank line.
    pub fn has_cut_event(&self) -> bool {
        self.event.has_data && !self.data.text().is_some_and(|data| data.starts_with(b"[DONE]"))
    }

    fn is_between_frames(&self) -> bool {
        self.line == Line::Name && self.word.length == 0 && !self.event.has_field
    }

    fn continue_line(&mut self, mut part: &[u8]) {
        if self.line == Line::Name {
            let Some(colon) = memchr::memchr(b':', part) else { return self.word.push(part) };
            self.word.push(&part[..colon]);
            self.line = Line::AfterColon(self.begin_field(true).unwrap_or(Field::Ignored));
            part = &part[colon + 1..];
        }
        if let (Line::AfterColon(field), [_, ..]) = (self.line, part) {
            self.line = Line::Value(field);
            part = part.strip_prefix(b" ").unwrap_or(part);
        }
        match self.line {
            Line::Value(Field::Data) => self.data.push(part),
            Line::Value(Field::Event) => self.word.push(part),
            _ => {}
        }
    }

    /// `None` for an empty name.
    fn begin_field(&mut self, has_colon: bool) -> Option<Field> {
        let mut name = self.word.take();
        let event = &mut self.event;
        if !std::mem::replace(&mut self.has_begun, true) {
            name = name.strip_prefix(BOM).unwrap_or(name);
        }
        event.has_field |= matches!(name, b"data" | b"event" | b"error" | b"id" | b"retry");
        match name {
            b"" => return None,
            b"data" if event.has_data => self.data.push(b"\n"),
            b"data" => event.has_data = true,
            b"event" => return Some(Field::Event),
            b"error" => event.kind = Kind::Error,
            b"id" | b"retry" => {}
            _ => event.has_loss |= !has_colon || !is_field_name(name),
        }
        Some(if name == b"data" { Field::Data } else { Field::Ignored })
    }

    /// True at the end of a frame.
    fn end_line(&mut self) -> bool {
        let field = match std::mem::take(&mut self.line) {
            Line::Name => self.begin_field(false),
            Line::AfterColon(field) | Line::Value(field) => Some(field),
        };
        if field == Some(Field::Event) {
            self.event.kind = match self.word.take() {
                b"error" => Kind::Error,
                b"ping" | b"keepalive" | b"heartbeat" => Kind::Ping,
                _ => Kind::Message,
            };
        }
        field.is_none() || !self.event.has_field
    }
}

/// Unknown fields are ignored, but a line of JSON or HTML shows that this is not SSE.
fn is_field_name(name: &[u8]) -> bool {
    name.len() < MAX_WORD && name.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

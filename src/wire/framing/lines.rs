//! Cuts a byte stream into lines of JSON, wherever the reads fall.

use super::{BOM, Frame, is_malformed};
use crate::wire::json::{Document, Json, MAX_WHOLE};

#[derive(Debug, Default)]
pub struct Framer {
    /// The beginning of a line that a read has cut.
    line: Document,
}

impl Framer {
    pub fn next<T>(&mut self, input: &mut &[u8], read: impl FnOnce(Frame) -> T) -> Option<T> {
        let Some(end) = memchr::memchr(b'\n', input) else {
            self.line.push(std::mem::take(input));
            return None;
        };
        let last_part = &input[..end];
        *input = &input[end + 1..];
        if self.line.text() == Some(b"") && end <= MAX_WHOLE {
            return Some(read(without_bom(Frame::message(last_part))));
        }
        self.line.push(last_part);
        Some(self.end_line(read))
    }

    /// Clients read a last line that has no line end, so it counts if it is whole.
    pub fn last<T>(&mut self, read: impl FnOnce(Frame) -> T) -> Option<T> {
        Json::parse(without_bom(Frame::of_document(&self.line)).data).ok()?;
        Some(self.end_line(read))
    }

    pub fn has_loss(&self) -> bool {
        is_malformed(&self.line)
    }

    pub fn has_cut_event(&self) -> bool {
        self.line.text().is_none_or(|text| !text.trim_ascii().is_empty())
    }

    fn end_line<T>(&mut self, read: impl FnOnce(Frame) -> T) -> T {
        let result = read(without_bom(Frame::of_document(&self.line)));
        self.line.clear();
        result
    }
}

fn without_bom(frame: Frame) -> Frame {
    Frame { data: frame.data.strip_prefix(BOM).unwrap_or(frame.data), ..frame }
}

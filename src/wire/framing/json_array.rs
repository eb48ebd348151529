//! Cuts a JSON array of objects into its elements as they arrive, wherever the reads fall.

use super::{BOM, Frame, Kind, is_malformed};
use crate::wire::json::{Document, MAX_WHOLE, string_end};

#[derive(Debug, Default)]
pub struct Framer {
    place: Place,
    /// The brackets that are open in the element.
    depth: usize,
    is_in_string: bool,
    is_after_backslash: bool,
    /// The beginning of an element that a read has cut.
    element: Document,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    BeforeArray,
    BeforeFirstElement,
    InElement,
    AfterElement,
    AfterComma,
    AfterArray,
    /// Something came that is no array of objects. JSON has no mark at which to pick up again.
    Lost,
}

impl Framer {
    pub fn next<T>(&mut self, input: &mut &[u8], read: impl FnOnce(Frame) -> T) -> Option<T> {
        while self.place != Place::InElement {
            let (&byte, rest) = input.split_first()?;
            self.place = match (self.place, byte) {
                (Place::Lost, _) => {
                    *input = &[];
                    return None;
                }
                (place, b' ' | b'\t' | b'\r' | b'\n') => place,
                (Place::BeforeArray, b'[') => Place::BeforeFirstElement,
                (Place::BeforeArray, _) if byte.is_ascii_whitespace() || BOM.contains(&byte) => Place::BeforeArray,
                (Place::BeforeFirstElement | Place::AfterComma, b'{') => Place::InElement,
                (Place::AfterElement, b',') => Place::AfterComma,
                (Place::BeforeFirstElement | Place::AfterElement, b']') => {
                    self.place = Place::AfterArray;
                    *input = rest;
                    return Some(read(Frame { kind: Kind::End, ..Frame::message(b"") }));
                }
                _ => Place::Lost,
            };
            if self.place != Place::InElement {
                *input = rest;
            }
        }

        let Some(end) = self.end_of_element(input) else {
            self.element.push(std::mem::take(input));
            return None;
        };
        let (last_part, rest) = input.split_at(end);
        *input = rest;
        self.place = Place::AfterElement;
        if self.element.text() == Some(b"") && end <= MAX_WHOLE {
            return Some(read(Frame::message(last_part)));
        }
        self.element.push(last_part);
        let result = read(Frame::of_document(&self.element));
        self.element.clear();
        Some(result)
    }

    pub fn is_lost(&self) -> bool {
        self.place == Place::Lost
    }

    pub fn has_loss(&self) -> bool {
        self.is_lost() || is_malformed(&self.element)
    }

    pub fn has_cut_event(&self) -> bool {
        self.place == Place::InElement
    }

    /// The position after the element's closing bracket, if that is among these bytes.
    fn end_of_element(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < bytes.len() {
            if std::mem::take(&mut self.is_after_backslash) {
                at += 1;
            } else if self.is_in_string {
                at += memchr::memchr2(b'"', b'\\', &bytes[at..])?;
                self.is_after_backslash = bytes[at] == b'\\';
                self.is_in_string = self.is_after_backslash;
                at += 1;
            } else if let Some(end) = string_end(bytes, at) {
                at = end;
            } else {
                match bytes[at] {
                    // The string is cut by the end of the read, or it holds a control character.
                    b'"' => self.is_in_string = true,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => self.depth -= 1,
                    _ => {}
                }
                at += 1;
                if self.depth == 0 {
                    return Some(at);
                }
            }
        }
        None
    }
}

//! The fast path. Nearly every event is the one before it with another text, so it is compared and not parsed.

use smallvec::SmallVec;

use super::{
    json::{Json, Text, span, unescape},
    state::Part,
};

const MAX_EVENT: usize = 1 << 10;

/// An event that does nothing but carry one piece of text.
#[derive(Clone, Copy, Debug)]
pub struct TextEvent<'a> {
    pub choice: u32,
    pub part: Part,
    pub text: Json<'a>,
    /// Values that change from event to event and mean nothing, such as padding and sequence numbers.
    pub noise: [Json<'a>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hole {
    Text,
    NoiseString,
    NoiseNumber,
    /// Anthropic pads before the last brace.
    Spaces,
}

#[derive(Debug, Default)]
pub struct Template {
    /// The event without what its holes held.
    literal: Vec<u8>,
    /// Each with the length of the literal text before it.
    holes: SmallVec<[(u16, Hole); 4]>,
    meaning: Option<(u32, Part)>,
}

impl Template {
    pub fn forget(&mut self) {
        self.meaning = None;
    }

    /// `plain` points into `event`, which is a JSON object.
    pub fn learn(&mut self, event: &[u8], text_event: TextEvent) {
        let Some(inside) = event.strip_suffix(b"}").filter(|_| event.len() <= MAX_EVENT) else { return };
        let mut holes = SmallVec::<[_; 4]>::new();
        holes.push((span(event, text_event.text.text().0), Hole::Text));
        holes.push((inside.trim_ascii_end().len()..inside.len(), Hole::Spaces));
        for noise in text_event.noise {
            match noise.raw() {
                [b'"', inside @ .., _] => holes.push((span(event, inside), Hole::NoiseString)),
                digits @ [_, ..] if digits.iter().all(u8::is_ascii_digit) => {
                    holes.push((span(event, digits), Hole::NoiseNumber));
                }
                _ => {}
            }
        }
        holes.sort_unstable_by_key(|(range, _)| range.start);
        self.literal.clear();
        self.literal.reserve_exact(event.len());
        self.holes.clear();
        let mut done = 0;
        for (range, hole) in holes {
            self.literal.extend_from_slice(&event[done..range.start]);
            self.holes.push(((range.start - done) as u16, hole));
            done = range.end;
        }
        self.meaning = Some((text_event.choice, text_event.part));
    }

    /// The event's text, if it is valid JSON that differs from the learnt event in its holes alone.
    pub fn read<'a>(&self, event: &'a [u8]) -> Option<(u32, Part, Text<'a>)> {
        let (choice, part) = self.meaning?;
        let (mut literal, mut rest, mut text) = (&self.literal[..], event, Text::default());
        for &(length, hole) in &self.holes {
            let (before, later) = literal.split_at(length.into());
            (literal, rest) = (later, rest.strip_prefix(before)?);
            let length = match hole {
                Hole::Text | Hole::NoiseString => string_length(rest)?,
                Hole::NoiseNumber => number_length(rest)?,
                Hole::Spaces => rest.iter().take_while(|&&byte| byte == b' ').count(),
            };
            if hole == Hole::Text {
                text = Text(&rest[..length]);
            }
            rest = &rest[length..];
        }
        (rest == b"}" && !text.is_empty()).then_some((choice, part, text))
    }
}

/// Up to the closing quote, if all before it is valid.
fn string_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut is_ascii) = (0, true);
    loop {
        match *bytes.get(at)? {
            b'"' => return (is_ascii || str::from_utf8(&bytes[..at]).is_ok()).then_some(at),
            b'\\' => at += Some(unescape(&bytes[at..]).1).filter(|&length| length > 1)?,
            ..b' ' => return None,
            byte => (at, is_ascii) = (at + 1, is_ascii & byte.is_ascii()),
        }
    }
}

fn number_length(bytes: &[u8]) -> Option<usize> {
    match bytes.first()? {
        b'0' => Some(1),
        b'1'..=b'9' => Some(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count()),
        _ => None,
    }
}

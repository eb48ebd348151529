//! The fast path. Nearly every event is the one before it with another text, so it is compared and not parsed.

use smallvec::SmallVec;

use super::{
    json::{Json, Text, span, unescape},
    state::{Part, StreamState},
};

const MAX_EVENT: usize = 1 << 10;
/// A longer count may be implausible, which only the full parse would notice.
const MAX_COUNT_DIGITS: usize = 8;

/// An event that does nothing but carry one piece of text.
#[derive(Clone, Copy, Debug)]
pub struct TextEvent<'a> {
    pub choice: u32,
    pub part: Part,
    pub text: Json<'a>,
    /// Values that change from event to event and mean nothing, such as padding and sequence numbers.
    pub noise: [Json<'a>; 2],
}

/// Token counts that come with every piece of text. Each event's replace those before, so only the last need be read.
#[derive(Clone, Copy, Debug)]
pub struct RunningCounts<'a> {
    /// The numbers that change from event to event.
    pub values: [Json<'a>; 3],
    pub read: fn(event: Json, &mut StreamState),
}

/// The latest event whose running counts were passed over. It is empty until there is one.
#[derive(Debug)]
struct UnreadCounts {
    event: Vec<u8>,
    read: fn(event: Json, &mut StreamState),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hole {
    Text,
    NoiseString,
    NoiseNumber,
    Count,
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
    /// `Some` while the learnt event has running counts.
    unread: Option<Box<UnreadCounts>>,
}

impl Template {
    /// Ends a run of like events, and reads the counts that were passed over. Call it before anything else reads `state`.
    pub fn forget(&mut self, state: &mut StreamState) {
        self.meaning = None;
        if let Some(unread) = self.unread.take().filter(|unread| !unread.event.is_empty()) {
            (unread.read)(Json::unchecked(&unread.event), state);
        }
    }

    /// `text_event` and `counts` point into `event`, which is a JSON object.
    pub fn learn(&mut self, event: &[u8], text_event: TextEvent, counts: Option<RunningCounts>) {
        let Some(inside) = event.strip_suffix(b"}").filter(|_| event.len() <= MAX_EVENT) else { return };
        let mut holes = SmallVec::<[_; 4]>::new();
        holes.push((span(event, text_event.text.text().0), Hole::Text));
        let padding = inside.iter().rev().take_while(|&&byte| byte == b' ').count();
        holes.push((inside.len() - padding..inside.len(), Hole::Spaces));
        if let Some(RunningCounts { values, read }) = counts {
            let is_number = |value: &&Json| number_length(value.raw()) == Some(value.raw().len());
            holes.extend(values.iter().filter(is_number).map(|value| (span(event, value.raw()), Hole::Count)));
            self.unread = Some(Box::new(UnreadCounts { event: Vec::new(), read }));
        }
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
    pub fn read<'a>(&mut self, event: &'a [u8]) -> Option<(u32, Part, Text<'a>)> {
        let (choice, part) = self.meaning?;
        let mut literal = &self.literal[..];
        let mut rest = event;
        let mut text = Text::default();
        for &(length, hole) in &self.holes {
            let (before, later) = literal.split_at(length.into());
            literal = later;
            rest = rest.strip_prefix(before)?;
            let length = match hole {
                Hole::Text | Hole::NoiseString => string_length(rest)?,
                Hole::NoiseNumber => number_length(rest)?,
                Hole::Count => number_length(rest).filter(|&digits| digits <= MAX_COUNT_DIGITS)?,
                Hole::Spaces => rest.iter().take_while(|&&byte| byte == b' ').count(),
            };
            if hole == Hole::Text {
                text = Text(&rest[..length]);
            }
            rest = &rest[length..];
        }
        if rest != b"}" || text.is_empty() {
            return None;
        }
        if let Some(unread) = &mut self.unread {
            unread.event.clear();
            unread.event.extend_from_slice(event);
        }
        Some((choice, part, text))
    }
}

/// Up to the closing quote, if all before it is valid.
fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    let mut is_ascii = true;
    loop {
        match *bytes.get(at)? {
            b'"' => return (is_ascii || str::from_utf8(&bytes[..at]).is_ok()).then_some(at),
            b'\\' => at += Some(unescape(&bytes[at..]).1).filter(|&length| length > 1)?,
            ..b' ' => return None,
            byte => {
                at += 1;
                is_ascii &= byte.is_ascii();
            }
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

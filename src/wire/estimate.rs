//! Guesses how many tokens a text is, without a tokenizer. `tests/bench/estimates.py` measures the error.
//!
//! Tokenizers split at the edges of words, numbers and punctuation before anything else. So a character is charged by its
//! class, and more where it begins a run of that class.

use std::ops::{Add, AddAssign};

use super::json::{Text, unescape};

/// Hundredths of a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight(u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Lower,
    Upper,
    Digit,
    Space,
    Newline,
    Punctuation,
}

const CLASSES: [Class; 6] =
    [Class::Lower, Class::Upper, Class::Digit, Class::Space, Class::Newline, Class::Punctuation];

const fn ascii_weight(previous: Class, class: Class) -> u8 {
    use Class::*;
    match (previous, class) {
        (Lower | Upper, Lower) => 4,
        (Upper, Upper) => 25,
        (Punctuation, Lower | Upper) => 70,
        (_, Lower) => 88,
        (_, Upper) => 115,
        (Digit, Digit) => 65,
        (Space, Digit) => 200,
        (_, Digit) => 100,
        (Space, Space) => 4,
        (Newline, Space) => 45,
        (_, Space) => 0,
        (Newline, Newline) => 40,
        (_, Newline) => 70,
        (Punctuation, Punctuation) => 30,
        (_, Punctuation) => 90,
    }
}

const fn class_of(byte: u8) -> Class {
    match byte {
        b'a'..=b'z' => Class::Lower,
        b'A'..=b'Z' => Class::Upper,
        b'0'..=b'9' => Class::Digit,
        b' ' | b'\t' => Class::Space,
        b'\n' | b'\r' => Class::Newline,
        _ => Class::Punctuation,
    }
}

/// The class of each ASCII character, and its weight after each class. Branches on text would be mispredicted.
static ASCII: [(Class, [u8; CLASSES.len()]); 128] = {
    let mut table = [(Class::Space, [0; CLASSES.len()]); 128];
    let mut cell = 0;
    while cell < table.len() * CLASSES.len() {
        let (byte, previous) = (cell / CLASSES.len(), CLASSES[cell % CLASSES.len()]);
        table[byte].0 = class_of(byte as u8);
        table[byte].1[previous as usize] = ascii_weight(previous, table[byte].0);
        cell += 1;
    }
    table
};

fn script_weight(code: u32) -> u64 {
    match code {
        0x0400..=0x052f => 40,                   // Cyrillic
        0x0590..=0x06ff => 45,                   // Hebrew, Arabic
        0x0e00..=0x0e7f => 60,                   // Thai
        0x3040..=0x30ff => 70,                   // kana
        0x4e00..=0x9fff | 0xac00..=0xd7af => 85, // Chinese, Korean
        0x0370..=0x03ff | 0x0900..=0x0dff => 75, // Greek, the scripts of India
        0x1_0000.. => 200,                       // emoji
        _ => 100,
    }
}

impl Weight {
    pub const fn tokens(count: u64) -> Self {
        Self(count * 100)
    }

    pub fn of(text: Text) -> Self {
        let (bytes, mut at, mut previous, mut sum) = (text.0, 0, Class::Space, 0);
        while let Some(&byte) = bytes.get(at) {
            let (code, length) = match byte {
                b'\\' => {
                    let (character, length) = unescape(&bytes[at..]);
                    (character.into(), length)
                }
                ..0x80 => (byte.into(), 1),
                _ => decode_utf8(&bytes[at..]),
            };
            at += length;
            (previous, sum) = match ASCII.get(code as usize) {
                Some((class, weights)) => (*class, sum + u64::from(weights[previous as usize])),
                None => (Class::Lower, sum + script_weight(code)),
            };
        }
        Self(sum)
    }

    pub fn rounded_up(self) -> u64 {
        self.0.div_ceil(100)
    }
}

/// Close enough for bytes that are not UTF-8.
fn decode_utf8(bytes: &[u8]) -> (u32, usize) {
    let length = (bytes[0].leading_ones() as usize).min(4).min(bytes.len());
    let first = u32::from(bytes[0] & (0x7f >> length));
    (bytes[1..length].iter().fold(first, |code, byte| code << 6 | u32::from(byte & 0x3f)), length)
}

impl Add for Weight {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        weights.fold(Self::default(), Add::add)
    }
}

/// The output of one kind that a response has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    pieces: u64,
    weight: Weight,
}

impl Seen {
    pub fn add(&mut self, text: Text) {
        self.pieces += 1;
        self.weight += Weight::of(text);
    }

    pub fn is_empty(self) -> bool {
        self.pieces == 0
    }

    /// Most backends send each token as it is made. Where the pieces are that small, their number is the better count.
    pub fn tokens(self) -> u64 {
        let by_text = self.weight.rounded_up();
        if by_text * 2 <= self.pieces * 3 { self.pieces } else { by_text }
    }
}

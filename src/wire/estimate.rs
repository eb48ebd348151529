//! Guesses how many tokens a text is, without a tokenizer. `tests/bench/estimates/run` measures the error.
//!
//! Tokenizers split at the edges of words, numbers and punctuation before anything else. So a character is charged by its
//! class, and more where it begins a run of that class. The weights are a least-squares fit to the geometric mean of
//! SmolLM2's and Mistral's counts, on licences, source code and translated program messages.

use std::ops::{Add, AddAssign};

use super::json::{Text, unescape};

/// Hundredths of a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight(u64);

/// A long text is weighed by at most this many evenly spread samples of this many bytes.
const MAX_SAMPLES: usize = 64;
const SAMPLE: usize = 256;
/// A rough weight takes one sample for this many bytes.
const ROUGH_STRIDE: usize = 4 << 10;

/// Pieces that weigh no more than this on average are taken to be one token each.
const MAX_SINGLE_TOKEN: Weight = Weight(150);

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
        (Lower | Upper, Lower) => 8,
        (Upper, Upper) => 23,
        (Punctuation, Lower | Upper) => 78,
        (_, Lower) => 69,
        (_, Upper) => 95,
        (Digit, Digit) => 94,
        (Space, Digit) => 196,
        (_, Digit) => 120,
        (Newline, Space) => 35,
        (_, Space) => 0,
        (Newline, Newline) => 31,
        (_, Newline) => 68,
        (Punctuation, Punctuation) => 16,
        (_, Punctuation) => 107,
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
        let byte = cell / CLASSES.len();
        let previous = CLASSES[cell % CLASSES.len()];
        table[byte].0 = class_of(byte as u8);
        table[byte].1[previous as usize] = ascii_weight(previous, table[byte].0);
        cell += 1;
    }
    table
};

fn script_weight(code: u32) -> u64 {
    match code {
        0x00c0..=0x024f => 279, // accents, which stand for a whole word that is not English
        0x0370..=0x03ff | 0x0590..=0x06ff => 66, // Greek, Hebrew, Arabic
        0x0400..=0x052f => 52,  // Cyrillic
        0x0900..=0x0dff => 79,  // the scripts of India
        0x0e00..=0x0e7f | 0x3040..=0x30ff => 107, // Thai, kana
        0x4e00..=0x9fff | 0xac00..=0xd7af => 141, // Chinese, Korean
        0x1_0000.. => 200,      // emoji
        _ => 100,
    }
}

impl Weight {
    pub const fn tokens(count: u64) -> Self {
        Self(count * 100)
    }

    pub fn of(Text(bytes): Text) -> Self {
        Self::of_samples(bytes, MAX_SAMPLES)
    }

    /// Weighs one of the many texts of a large prompt, whose errors cancel out.
    pub fn roughly_of(Text(bytes): Text) -> Self {
        Self::of_samples(bytes, bytes.len().div_ceil(ROUGH_STRIDE).min(MAX_SAMPLES))
    }

    fn of_samples(bytes: &[u8], count: usize) -> Self {
        if bytes.len() <= count * SAMPLE {
            return Self::of_all(bytes);
        }
        // A sample is the middle of its stretch, as texts often begin with a heading that is unlike the rest.
        let stretch = bytes.len() / count;
        let samples = (0..count).map(|index| &bytes[stretch * index + (stretch - SAMPLE) / 2..][..SAMPLE]);
        Self(samples.map(Self::of_all).sum::<Self>().0 * bytes.len() as u64 / (count * SAMPLE) as u64)
    }

    fn of_all(bytes: &[u8]) -> Self {
        let mut at = 0;
        let mut sum = 0;
        // A text begins a run. A space before a digit would be a token of its own.
        let mut previous = if bytes.first().is_some_and(u8::is_ascii_digit) { Class::Newline } else { Class::Space };
        while let Some(&byte) = bytes.get(at) {
            let mut code = u32::from(byte);
            if byte.is_ascii() && byte != b'\\' {
                at += 1;
            } else {
                let length;
                (code, length) = decode(&bytes[at..]);
                at += length;
            }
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

/// An escape or a character of several bytes, and its length. Close enough for bytes that are not UTF-8.
#[inline(never)]
fn decode(bytes: &[u8]) -> (u32, usize) {
    if bytes[0] == b'\\' {
        let (character, length) = unescape(bytes);
        return (character.into(), length);
    }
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
pub struct SeenOutput {
    pieces: u64,
    weight: Weight,
}

impl SeenOutput {
    pub fn add(&mut self, text: Text) {
        self.pieces += 1;
        self.weight += Weight::of(text);
    }

    pub fn is_empty(self) -> bool {
        self.pieces == 0
    }

    /// Most backends send each token as it is made. Where the pieces are that small, their number is the better count.
    pub fn tokens(self) -> u64 {
        let are_single = self.weight.0 <= self.pieces * MAX_SINGLE_TOKEN.0;
        if are_single { self.pieces } else { self.weight.rounded_up() }
    }
}

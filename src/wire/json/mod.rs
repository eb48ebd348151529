//! Looks into JSON where it lies, without building a tree or copying a string.
//!
//! Backends disagree about the types of fields, so a value of an unexpected type reads as absent and spoils nothing else.

mod document;
mod leaves;
mod skip;

use std::{borrow::Cow, ops::Range};

use serde::de::IgnoredAny;

use self::skip::{has_only_common_escapes, quoted, skip_spaces, value_end};
pub use self::{
    document::{Document, MAX_WHOLE},
    skip::string_end,
};

/// The most bytes that are kept of a name or an id.
pub const MAX_LABEL: usize = 256;

/// The text of one value; empty for a value that is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<'a>(&'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    /// It is the beginning of a value.
    Cut,
    Malformed,
}

/// What stands between the quotes of a string, with its escapes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Text<'a>(pub &'a [u8]);

impl<'a> Json<'a> {
    pub const TRUE: Self = Self(b"true");

    /// Valid JSON, except that strings need not be UTF-8 and depth is limited.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Invalid> {
        let start = skip_spaces(bytes, 0);
        let end = value_end(bytes, start).filter(|&end| skip_spaces(bytes, end) == bytes.len());
        match end {
            Some(end) if has_valid_escapes(bytes) => Ok(Self(&bytes[start..end])),
            _ if serde_json::from_slice::<IgnoredAny>(bytes).is_err_and(|error| error.is_eof()) => Err(Invalid::Cut),
            _ => Err(Invalid::Malformed),
        }
    }

    /// Checks nothing ahead: reading stops at the first fault.
    pub fn unchecked(bytes: &'a [u8]) -> Self {
        Self(&bytes[skip_spaces(bytes, 0)..])
    }

    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    /// It is there, if only as `null`.
    pub fn is_present(self) -> bool {
        !self.0.is_empty()
    }

    pub fn is_null(self) -> bool {
        matches!(self.0, b"" | b"null")
    }

    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    pub fn is_object(self) -> bool {
        self.0.first() == Some(&b'{')
    }

    pub fn is_array(self) -> bool {
        self.0.first() == Some(&b'[')
    }

    /// Neither null, false nor empty: the test that SDKs apply to `error`.
    pub fn is_truthy(self) -> bool {
        match self.0 {
            [b'{' | b'[', inside @ .., _] => !inside.trim_ascii().is_empty(),
            other => !matches!(other, b"" | b"null" | b"false" | b"0" | b"\"\""),
        }
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_null() { other } else { self }
    }

    /// Empty for what is not a string.
    pub fn text(self) -> Text<'a> {
        match self.0 {
            [b'"', inside @ .., b'"'] => Text(inside),
            _ => Text::default(),
        }
    }

    /// A string that is not empty, made fit for a record: short, and without control characters.
    pub fn label(self) -> Option<String> {
        let raw = self.text().0;
        if raw.len() <= MAX_LABEL
            && raw.iter().fold(true, |all, &byte| all & (b' '..=b'~').contains(&byte) & (byte != b'\\'))
        {
            return str::from_utf8(raw).ok().filter(|text| !text.is_empty()).map(str::to_owned);
        }
        let decoded = Text(&raw[..raw.len().min(6 * MAX_LABEL)]).decode();
        let text = String::from_utf8_lossy(&decoded);
        let short = &text[..text.floor_char_boundary(MAX_LABEL)];
        (!short.is_empty()).then(|| short.replace(char::is_control, "?"))
    }

    pub fn number(self) -> Option<f64> {
        let is_number = matches!(self.0.first(), Some(b'-' | b'0'..=b'9'));
        is_number.then(|| str::from_utf8(self.0).ok()?.parse().ok().filter(|number: &f64| number.is_finite()))?
    }

    /// A whole number from 0 to `u32::MAX`, however it is spelt.
    pub fn whole(self) -> Option<u32> {
        if (1..10).contains(&self.0.len()) && self.0.iter().all(u8::is_ascii_digit) {
            return Some(self.0.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')));
        }
        let number = self.number()?;
        (f64::from(number as u32) == number).then_some(number as u32)
    }

    #[inline]
    pub fn get(self, key: &str) -> Self {
        self.pick([key])[0]
    }

    /// The values of several keys, in one pass. Of a repeated key the last value counts.
    #[inline(always)]
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        if self.is_object() { self.members().pick(keys) } else { [Self::default(); N] }
    }

    pub fn members(self) -> Members<'a> {
        Members(Items::new(self.0, b'{', b'}'))
    }

    pub fn elements(self) -> impl Iterator<Item = Json<'a>> {
        let mut items = Items::new(self.0, b'[', b']');
        std::iter::from_fn(move || {
            let start = items.next_start()?;
            items.value(start)
        })
    }
}

/// For a text that is valid in all else. serde_json judges where a glance does not settle it.
pub fn has_valid_escapes(bytes: &[u8]) -> bool {
    has_only_common_escapes(bytes) || serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// Where `part` stands in `whole`, of which it must be a slice.
pub fn span(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// A position among the items of an array or an object.
struct Items<'a> {
    bytes: &'a [u8],
    /// After the opening bracket or an item. `None` at the end and after a fault.
    at: Option<usize>,
    close: u8,
    closed_at: Option<usize>,
}

impl<'a> Items<'a> {
    fn new(bytes: &'a [u8], open: u8, close: u8) -> Self {
        Self { bytes, at: (bytes.first() == Some(&open)).then_some(1), close, closed_at: None }
    }

    #[inline(always)]
    fn next_start(&mut self) -> Option<usize> {
        let after = self.at.take()?;
        let at = skip_spaces(self.bytes, after);
        match *self.bytes.get(at)? {
            byte if byte == self.close => {
                self.closed_at = Some(at);
                None
            }
            _ if after == 1 => Some(at),
            b',' => Some(skip_spaces(self.bytes, at + 1)),
            _ => None,
        }
    }

    fn value(&mut self, start: usize) -> Option<Json<'a>> {
        self.at = value_end(self.bytes, start);
        Some(Json(&self.bytes[start..self.at?]))
    }
}

pub struct Members<'a>(Items<'a>);

impl<'a> Members<'a> {
    /// Inlined, so that the keys are constants to compare with.
    #[inline(always)]
    pub fn pick<const N: usize>(&mut self, keys: [&str; N]) -> [Json<'a>; N] {
        let mut values = [Json::default(); N];
        while let Some((key, may_be_escaped, value)) = self.next_member() {
            let key = if may_be_escaped { key.decode() } else { Cow::Borrowed(key.0) };
            if let Some(index) = keys.iter().position(|wanted| wanted.as_bytes() == &*key) {
                values[index] = value;
            }
        }
        values
    }

    fn next_member(&mut self) -> Option<(Text<'a>, bool, Json<'a>)> {
        let bytes = self.0.bytes;
        let start = self.0.next_start()?;
        let (key_end, may_be_escaped) = quoted(bytes, start)?;
        let value = self.0.value(skip::colon_end(bytes, key_end)?)?;
        Some((Text(&bytes[start + 1..key_end - 1]), may_be_escaped, value))
    }

    /// The object whose members these are, however many have been read.
    pub fn object(&self) -> Json<'a> {
        Json(self.0.bytes)
    }

    /// Once all members are read: the text from the closing brace on, unless there was a fault or more than space follows.
    pub fn closing(&self) -> Option<&'a [u8]> {
        let Items { bytes, closed_at, .. } = self.0;
        closed_at.filter(|at| skip_spaces(bytes, at + 1) == bytes.len()).map(|at| &bytes[at..])
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Text<'a>, Json<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        self.next_member().map(|(key, _, value)| (key, value))
    }
}

impl<'a> Text<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn decode(self) -> Cow<'a, [u8]> {
        if !self.0.contains(&b'\\') {
            return Cow::Borrowed(self.0);
        }
        let mut decoded = Vec::with_capacity(self.0.len());
        self.decode_into(&mut decoded);
        Cow::Owned(decoded)
    }

    pub fn decode_into(self, decoded: &mut Vec<u8>) {
        let mut rest = self.0;
        while let Some(at) = memchr::memchr(b'\\', rest) {
            let (character, length) = unescape(&rest[at..]);
            decoded.extend_from_slice(&rest[..at]);
            decoded.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            rest = &rest[at + length..];
        }
        decoded.extend_from_slice(rest);
    }
}

/// The character that the escape at the start of `bytes` stands for, and its length. A bad one gives U+FFFD.
pub fn unescape(bytes: &[u8]) -> (char, usize) {
    let unit = |at: usize| match bytes.get(at..at + 6)? {
        [b'\\', b'u', hex @ ..] => {
            hex.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
        }
        _ => None,
    };
    match bytes.get(1) {
        Some(b'n') => ('\n', 2),
        Some(b't') => ('\t', 2),
        Some(b'r') => ('\r', 2),
        Some(b'b') => ('\u{8}', 2),
        Some(b'f') => ('\u{c}', 2),
        Some(&byte @ (b'"' | b'\\' | b'/')) => (byte.into(), 2),
        _ => match char::decode_utf16([0, 6].into_iter().map_while(unit)).next() {
            Some(Ok(character)) => (character, 6 * character.len_utf16()),
            Some(Err(_)) => (char::REPLACEMENT_CHARACTER, 6),
            None => (char::REPLACEMENT_CHARACTER, 1),
        },
    }
}

//! The binary encoding of the values in the ledger and in the spool.
//!
//! Numbers are LEB128. A struct is a mask of the fields that differ from their defaults, followed by those fields in
//! the order that `layout.rs` gives. A field that is added at the end therefore leaves all stored data readable.

mod layout;
mod spooled;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::layout::{RecordColumns, TaskColumns};
use super::sql::SqlError;
use crate::record::{Digest, Elapsed, RequestId, Usd};

/// A value with a stored encoding.
pub trait Stored: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// Decodes a value from the front of `input`, and advances it. Returns `None` for bytes that `put` did not write.
    fn take(input: &mut &[u8]) -> Option<Self>;

    /// Encodes a field that the struct's mask marks as present.
    fn put_field(&self, out: &mut Vec<u8>) {
        self.put(out);
    }

    fn take_field(input: &mut &[u8]) -> Option<Self> {
        Self::take(input)
    }
}

pub fn encode(value: &impl Stored) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    value.put(&mut out);
    out
}

/// Decodes one value, which must use all of `bytes`.
pub fn decode<T: Stored>(mut bytes: &[u8]) -> anyhow::Result<T> {
    match T::take(&mut bytes) {
        Some(value) if bytes.is_empty() => Ok(value),
        _ => Err(SqlError::BadData("the ledger is corrupt: a stored value cannot be read".into()).into()),
    }
}

macro_rules! unsigned {
    ($($number:ty),*) => {$(
        impl Stored for $number {
            fn put(&self, out: &mut Vec<u8>) {
                let mut rest = *self;
                while rest >= 0x80 {
                    out.push(rest as u8 | 0x80);
                    rest >>= 7;
                }
                out.push(rest as u8);
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let mut number = 0;
                let mut shift = 0;
                loop {
                    let byte = u8::take(input)?;
                    number |= Self::from(byte & 0x7f).checked_shl(shift)?;
                    if byte < 0x80 {
                        return Some(number);
                    }
                    shift += 7;
                }
            }
        }
    )*};
}
unsigned!(u16, u32, u64, u128);

/// Stores a type by converting it to another stored type and back.
macro_rules! stored_as {
    ($name:ty, $form:ty, $to:expr, $from:expr) => {
        impl $crate::ledger::codec::Stored for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let to: fn(&Self) -> $form = $to;
                to(self).put(out);
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let from: fn($form) -> Option<Self> = $from;
                from(<$form>::take(input)?)
            }
        }
    };
}
use stored_as;

stored_as!(bool, u8, |&flag| flag.into(), |byte| Some(byte != 0));
stored_as!(f64, [u8; 8], |real| real.to_le_bytes(), |bytes| Some(f64::from_le_bytes(bytes)));
stored_as!(i64, u64, |&int| ((int << 1) ^ (int >> 63)) as u64, |zigzag| {
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
});
stored_as!(Usd, u128, |usd| ((usd.picos() << 1) ^ (usd.picos() >> 127)) as u128, |zigzag| {
    Some(Usd::from_picos((zigzag >> 1) as i128 ^ -((zigzag & 1) as i128)))
});
stored_as!(Elapsed, u64, |elapsed| elapsed.micros(), |micros| Some(Elapsed::from_micros(micros)));
stored_as!(Timestamp, i64, |time| time.as_microsecond(), |micros| Timestamp::from_microsecond(micros).ok());
stored_as!(RequestId, [u8; 16], |id| *id.as_bytes(), |bytes| Some(RequestId::from_bytes(bytes)));
stored_as!(Digest, [u8; 16], |digest| digest.0, |bytes| Some(Digest(bytes)));

impl Stored for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        input.split_off_first().copied()
    }
}

impl<const N: usize> Stored for [u8; N] {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        input.split_off(..N)?.try_into().ok()
    }
}

/// No item takes less than a byte, so a damaged length cannot ask for more memory than the input justifies.
fn take_length(input: &mut &[u8]) -> Option<usize> {
    usize::try_from(u64::take(input)?).ok().filter(|&length| length <= input.len())
}

impl Stored for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let length = take_length(input)?;
        str::from_utf8(input.split_off(..length)?).ok().map(str::to_owned)
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        for item in self {
            item.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let length = take_length(input)?;
        let mut items = Vec::with_capacity(length);
        for _ in 0..length {
            items.push(T::take(input)?);
        }
        Some(items)
    }
}

impl<T: Stored> Stored for Box<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        T::take(input).map(Self::new)
    }
}

impl<K: Stored + Ord, V: Stored> Stored for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        for (key, value) in self {
            key.put(out);
            value.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        (0..take_length(input)?).map(|_| Stored::take(input)).collect()
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

/// As a field of a struct, an `Option` needs no tag, because the struct's mask says whether it is present.
impl<T: Stored> Stored for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.put_field(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { Self::take_field(input) } else { Some(None) }
    }

    fn put_field(&self, out: &mut Vec<u8>) {
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take_field(input: &mut &[u8]) -> Option<Self> {
        T::take(input).map(Some)
    }
}

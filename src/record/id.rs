//! Ids of requests and spans, and hashes that stand for content.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer};
use uuid::Uuid;

/// A version 7 UUID. Ids sort by the millisecond in which they were made, which is at or soon after arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(Uuid);

impl RequestId {
    pub fn generate() -> Self {
        Self(Uuid::now_v7())
    }

    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    pub const fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    }
}

impl FromStr for RequestId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Uuid::try_parse(text).map(Self)
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Identifies a task. Two tenants may use the same task id, so the tenant is part of the key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskKey {
    pub tenant: Option<String>,
    pub id: String,
}

/// A backend, or one of its discovered instances. It is the unit that is charged by the hour.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    pub backend: String,
    pub instance: Option<String>,
}

/// A keyed hash, truncated to 128 bits. It is shown in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 16]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A W3C `traceparent` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    pub sampled: bool,
}

impl TraceParent {
    /// Returns `None` for a header that the specification says to ignore.
    pub fn parse(header: &str) -> Option<Self> {
        let mut fields = header.trim().split('-');
        let version = parse_hex(fields.next()?, 2)?;
        let trace_id = parse_hex(fields.next()?, 32)?;
        let span_id = parse_hex(fields.next()?, 16)? as u64;
        let flags = parse_hex(fields.next()?, 2)?;
        if version == 0xff || trace_id == 0 || span_id == 0 {
            return None;
        }
        // Only later versions may have more fields.
        if version == 0 && fields.next().is_some() {
            return None;
        }
        Some(Self { trace_id, span_id, sampled: flags & 1 == 1 })
    }
}

/// Parses a field of exactly `digits` lowercase hexadecimal digits.
fn parse_hex(field: &str, digits: usize) -> Option<u128> {
    if field.len() != digits || !field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        return None;
    }
    u128::from_str_radix(field, 16).ok()
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, u8::from(self.sampled))
    }
}

/// The trace context of a request's span.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub trace_id: u128,
    pub span_id: u64,
    pub parent_span_id: Option<u64>,
    pub sampled: bool,
    /// The caller's `tracestate`.
    pub state: Option<String>,
    /// The path that the client asked for. The query is left out, since it may hold a key.
    pub path: Option<String>,
    pub is_https: bool,
}

impl Trace {
    /// Keeps the caller's trace id, by which people search, for a request that gets no span of its own.
    pub fn without_span(caller: TraceParent) -> Self {
        Self { trace_id: caller.trace_id, ..Self::default() }
    }

    /// No span may have the id 0.
    pub fn has_span(&self) -> bool {
        self.span_id != 0
    }

    /// Returns the context of an attempt's span. Its id is derived from the request's, so that it need not be stored.
    pub fn of_attempt(&self, index: usize) -> TraceParent {
        let step = 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(index as u64 + 1);
        TraceParent { trace_id: self.trace_id, span_id: self.span_id.wrapping_add(step).max(1), sampled: self.sampled }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_continued() {
        let valid = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        assert_eq!(TraceParent::parse(valid).unwrap().to_string(), valid);
        assert!(TraceParent::parse(&format!("01{}-more", &valid[2..])).is_some());
        let zero_trace = valid.replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32));
        for invalid in
            ["", "00", &valid.to_uppercase(), &format!("{valid}-more"), &valid.replacen("00", "ff", 1), &zero_trace]
        {
            assert_eq!(TraceParent::parse(invalid), None, "{invalid}");
        }
    }
}

//! What must hold for any input, checked against plain serde_json, a naive SSE parser and AWS's own decoder.
//! The property tests and the fuzz targets both call these, and a law that is broken panics.

mod framing;
mod path;
mod request;
mod response;

use serde_json::Value;

pub use self::{framing::*, path::*, request::*, response::*};
use super::json::Json;

/// Cuts `bytes` into reads of these lengths, taken in turn. With no lengths it is one read.
pub fn reads<'a>(mut bytes: &'a [u8], lengths: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut lengths = lengths.iter().cycle().map(|&length| usize::from(length) + 1);
    std::iter::from_fn(move || bytes.split_off(..lengths.next().unwrap_or(usize::MAX).min(bytes.len())))
        .take_while(|read| !read.is_empty())
}

/// serde_json gives a key of this name a meaning of its own.
fn to_value(bytes: &[u8]) -> Option<Value> {
    serde_json::from_slice(bytes).ok().filter(|_| memchr::memmem::find(bytes, b"serde_json::").is_none())
}

/// Looking into a text in place gives what parsing it gives.
pub fn json_view_equals_serde(bytes: &[u8]) {
    let is_valid = serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok();
    let may_be_too_deep = bytes.iter().filter(|byte| b"[{".contains(byte)).count() > 128;
    assert!(Json::parse(bytes).is_ok() == is_valid || (is_valid && may_be_too_deep));
    if let Some(value) = to_value(bytes) {
        assert_same(Json::parse(bytes).unwrap(), &value);
    }
}

fn assert_same(json: Json, value: &Value) {
    assert_eq!(
        (json.is_null(), json.is_object(), json.is_array()),
        (value.is_null(), value.is_object(), value.is_array())
    );
    assert_eq!(json.is_true(), *value == true);
    assert_eq!(json.text().decode(), value.as_str().unwrap_or_default().as_bytes());
    assert_close(json.number(), value.as_f64());
    if let Some(whole) = value.as_i64() {
        assert_eq!(json.whole(), whole.try_into().ok());
    }
    let elements = value.as_array().map_or(&[][..], Vec::as_slice);
    assert_eq!(json.elements().count(), elements.len());
    json.elements().zip(elements).for_each(|(json, value)| assert_same(json, value));
    for (key, member) in value.as_object().into_iter().flatten() {
        assert_same(json.get(key), member);
    }
    assert!(json.members().all(|(key, _)| value.get(str::from_utf8(&key.decode()).unwrap()).is_some()));
}

/// serde_json rounds the last bits of a float in its own way.
fn assert_close(ours: Option<f64>, theirs: Option<f64>) {
    match (ours, theirs) {
        (Some(ours), Some(theirs)) => {
            assert!((ours - theirs).abs() <= 1e-300 + 1e-12 * theirs.abs(), "{ours} {theirs}")
        }
        (None, Some(theirs)) if theirs.abs() > 1.79e308 => {}
        _ => assert_eq!(ours, theirs),
    }
}

//! Sanitises the names and ids that users send, so that they are safe to store. Odd input is repaired, never refused.

pub const MAX_ID_BYTES: usize = 200;
const MAX_REASON_BYTES: usize = 1000;
const HASH_DIGITS: usize = 16;

/// Returns a task id in its stored form, whether it came from a header, a verdict's URL, a flag or a file.
pub fn task_id(raw: &[u8]) -> Option<String> {
    name(raw, MAX_ID_BYTES)
}

/// Returns the reason for a verdict on one line.
pub fn reason(text: &str) -> Option<String> {
    name(text.replace(['\n', '\r', '\t'], " ").as_bytes(), MAX_REASON_BYTES)
}

/// Trims the text and replaces its control characters. Returns `None` if nothing is left.
///
/// Bytes that are not UTF-8 are read as Latin-1, which some HTTP clients send. A text over `max_bytes` is cut short and
/// ends in a hash of the whole, so that different names stay different.
pub fn name(raw: &[u8], max_bytes: usize) -> Option<String> {
    let raw = raw.trim_ascii();
    if raw.is_empty() {
        return None;
    }
    let mut text = String::from_utf8(raw.to_vec()).unwrap_or_else(|_| raw.iter().copied().map(char::from).collect());
    if text.contains(char::is_control) {
        text = text.replace(char::is_control, "\u{fffd}");
    }
    if text.len() > max_bytes {
        let hash = blake3::hash(text.as_bytes()).to_hex();
        text.truncate(text.floor_char_boundary(max_bytes - HASH_DIGITS - 1));
        text.push('~');
        text.push_str(&hash[..HASH_DIGITS]);
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_ids_are_mended() {
        assert_eq!(task_id(b" caf\xe9 "), task_id("café".as_bytes()));
        assert_eq!(task_id(b"a\0b").unwrap(), "a\u{fffd}b");
        assert_eq!(task_id(b" \t"), None);
    }

    #[test]
    fn long_ids_stay_apart_and_are_stable_when_sent_back() {
        let [one, other] = ["1", "2"].map(|end| task_id(("é".repeat(500) + end).as_bytes()).unwrap());
        assert_ne!(one, other);
        assert!(one.len() <= MAX_ID_BYTES);
        assert_eq!(task_id(one.as_bytes()).unwrap(), one);
    }
}

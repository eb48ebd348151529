//! Sanitises the names and ids that users send, so that they are safe to store. Odd input is repaired, never refused.

pub const MAX_ID_BYTES: usize = 200;
/// The limit on the name of a label or of a task type.
pub const MAX_NAME_BYTES: usize = 64;
pub const MAX_LABEL_VALUE_BYTES: usize = 128;
/// How many labels a client may give a request. The configuration may add as many again.
pub const MAX_LABELS: usize = 16;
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

/// Checks a label's name from a file or a flag, whose author can correct it. `--by` and `--where` must be able to name it.
pub fn label_name(text: &str) -> Result<String, String> {
    let name = unchanged(text, MAX_NAME_BYTES).filter(|name| !name.contains([',', '=']));
    name.ok_or_else(|| {
        format!("a label's name needs 1 to {MAX_NAME_BYTES} bytes, with no `,`, `=` or control character")
    })
}

/// Checks a label's value from a file or a flag.
pub fn label_value(text: &str) -> Result<String, String> {
    unchanged(text, MAX_LABEL_VALUE_BYTES)
        .ok_or_else(|| format!("a label's value needs 1 to {MAX_LABEL_VALUE_BYTES} bytes, with no control character"))
}

/// Returns the trimmed text, unless it would have to be repaired.
fn unchanged(text: &str, max_bytes: usize) -> Option<String> {
    name(text.trim().as_bytes(), max_bytes).filter(|name| name == text.trim())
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

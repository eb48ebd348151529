//! Keeps keys out of the parts of a backend's error that a record may hold.

const MAX_CODE_BYTES: usize = 64;
const MAX_MESSAGE_CHARS: usize = 300;
const REMOVED: &str = "[removed]";

/// How the keys of well-known providers begin.
const KEY_PREFIXES: [&str; 9] = ["sk-", "sk_", "gsk_", "xai-", "hf_", "AIza", "ya29.", "AKIA", "eyJ"];
/// A run of letters and digits that is this long, and has both, is taken for a key.
const MIXED_RUN: usize = 16;
/// So is any run of this length. The names of exceptions are shorter.
const ANY_RUN: usize = 40;

/// True if `text` looks like the name of a kind of error, such as `rate_limit_exceeded`, and not like prose or a key.
pub fn is_identifier(text: &str) -> bool {
    text.len() <= MAX_CODE_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        && !looks_like_key(text)
}

/// Returns an error's message on one line and cut short, without the `secrets` or anything else that looks like a key.
pub fn message(text: &str, secrets: &[String]) -> Option<String> {
    let mut text = text.to_owned();
    // The longest comes first, since one secret may be part of another.
    let mut secrets: Vec<_> = secrets.iter().filter(|secret| !secret.is_empty()).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets {
        text = text.replace(secret.as_str(), REMOVED);
    }
    let mut words = Vec::new();
    let mut follows_bearer = false;
    for word in text.split(|letter: char| letter.is_whitespace() || letter.is_control()).filter(|word| !word.is_empty())
    {
        words.push(if follows_bearer { REMOVED.to_owned() } else { without_keys(word) });
        follows_bearer = word.trim_start_matches(|letter: char| !letter.is_alphabetic()) == "Bearer";
    }
    let line: String = words.join(" ").chars().take(MAX_MESSAGE_CHARS).collect();
    (!line.is_empty()).then_some(line)
}

/// A key may stand inside a word, as in `api_key='sk-1'`.
fn without_keys(word: &str) -> String {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && !"_-.*+/".contains(letter);
    let mut kept = String::new();
    for piece in word.split_inclusive(is_separator) {
        let token = piece.trim_end_matches(is_separator).trim_end_matches('.');
        kept.push_str(if looks_like_key(token) { REMOVED } else { token });
        kept.push_str(&piece[token.len()..]);
    }
    kept
}

/// Providers quote a refused key with its middle masked, which still gives its ends away.
fn looks_like_key(token: &str) -> bool {
    let is_random = |run: &str| {
        let is_mixed = run.bytes().any(|byte| byte.is_ascii_digit()) && run.bytes().any(|byte| !byte.is_ascii_digit());
        run.len() >= ANY_RUN || (run.len() >= MIXED_RUN && is_mixed)
    };
    KEY_PREFIXES.iter().any(|prefix| token.starts_with(prefix))
        || token.contains("***")
        || token.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_name_is_an_identifier() {
        for name in ["insufficient_quota", "RESOURCE_EXHAUSTED", "ModelStreamErrorException", "invalid-argument"] {
            assert!(is_identifier(name), "{name}");
        }
        for other in ["", "429", "no such model", "<b>", "größe", "sk-abc", "a1b2c3d4e5f6a7b8c9", &"a_".repeat(33)] {
            assert!(!is_identifier(other), "{other}");
        }
    }

    #[test]
    fn a_message_loses_its_keys_and_keeps_the_rest() {
        let secrets = ["open".to_owned(), "open sesame".to_owned()];
        for (text, expected) in [
            ("Incorrect API key provided: sk-proj-a***xyz.", "Incorrect API key provided: [removed]."),
            ("bad key=0123456789abcdef0123&v=1", "bad key=[removed]&v=1"),
            ("got 'Bearer hunter2' and \"open sesame\"", "got 'Bearer [removed] and \"[removed]\""),
            (" CUDA out of\r\n\0memory ", "CUDA out of memory"),
            (
                "`meta-llama/Llama-3.1-70B-Instruct` fehlt – größer",
                "`meta-llama/Llama-3.1-70B-Instruct` fehlt – größer",
            ),
        ] {
            assert_eq!(message(text, &secrets).as_deref(), Some(expected));
        }
        assert_eq!(message(" \n", &[]), None);
    }

    #[test]
    fn a_key_is_removed_before_the_message_is_cut() {
        let kept =
            message(&format!("{} hunter2-hunter2 and more", "é".repeat(290)), &["hunter2-hunter2".into()]).unwrap();
        assert_eq!(kept, format!("{} [removed]", "é".repeat(290)));
    }
}

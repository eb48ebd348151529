//! The labels that `[labels]` takes from a request. A value that is missing or odd gives no label, and never an error.

use std::cell::LazyCell;

use http::HeaderMap;

use super::task_context;
use crate::{
    config::LabelSource,
    record::text::{self, MAX_LABEL_VALUE_BYTES},
    wire::request::Tags,
};

pub fn in_head(sources: &[(String, LabelSource)], headers: &HeaderMap) -> impl Iterator<Item = (String, String)> {
    sources.iter().filter_map(|(name, source)| {
        let LabelSource::Head(source) = source else { return None };
        label(name, &task_context::look_up(source, headers)?)
    })
}

/// The body is read only if a label is to come from it.
pub fn in_body(sources: &[(String, LabelSource)], body: &[u8]) -> impl Iterator<Item = (String, String)> {
    let tags = LazyCell::new(|| Tags::of(body));
    sources.iter().filter_map(move |(name, source)| {
        let LabelSource::Body { field, key } = source else { return None };
        label(name, &tags.get(field, key.as_deref())?)
    })
}

fn label(name: &str, value: &[u8]) -> Option<(String, String)> {
    Some((name.to_owned(), text::name(value, MAX_LABEL_VALUE_BYTES)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_string_or_a_number_at_the_named_place_is_a_label() {
        let source =
            |field: &str, key: Option<&str>| LabelSource::Body { field: field.into(), key: key.map(Into::into) };
        let sources = [("user".into(), source("user", None)), ("org".into(), source("metadata", Some("org.id")))];
        let huge = format!(r#"{{"user": "{}"}}"#, "a".repeat(1 << 20));
        for (body, expected) in [
            (r#"{"metadata": {"org.id": 17}, "user": " Zo\u00eb\n"}"#, "user=Zoë org=17"),
            (r#"{"messages": [{"user": "prompt"}], "metadata": "org.id"}"#, ""),
            (r#"{"user": {"name": "a"}, "metadata": {"org.id": [1]}}"#, ""),
            (r#"{"user": "", "metadata": {"org.id": null}}"#, ""),
            (r#"{"user": "a"#, ""),
            (&huge, ""),
        ] {
            let found: Vec<_> = in_body(&sources, body.as_bytes()).map(|(name, value)| name + "=" + &value).collect();
            assert_eq!(found.join(" "), expected);
        }
    }
}

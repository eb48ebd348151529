//! Reads the labels that the proxy adds to requests: `[labels]`, and the `labels` of a tenant.

use super::{
    model::{IdSource, LabelSource},
    problems::quoted,
    table::{Table, Value},
    task_ids,
};
use crate::{
    record::{Labels, text},
    wire::request::{LABEL_FIELDS, LABEL_OBJECTS},
};

pub fn read_sources(root: &Table) -> Vec<(String, LabelSource)> {
    read_entries(root, text::MAX_LABELS, |value| value.parsed("x-user-email", parse_source))
}

/// A task keeps a limited number of labels, and a client's own must not be able to crowd these out. So they share their
/// limit with the `from_requests` labels of `[labels]`.
pub fn read_fixed(tenant: &Table, from_requests: usize) -> Labels {
    let read_value = |value: &Value| value.parsed("search", text::label_value);
    read_entries(tenant, text::MAX_LABELS.saturating_sub(from_requests), read_value).into_iter().collect()
}

fn read_entries<T>(parent: &Table, limit: usize, read: impl Fn(&Value) -> Option<T>) -> Vec<(String, T)> {
    let entries = parent.map("labels");
    if let Some((_, first_too_many)) = entries.get(limit) {
        first_too_many.error(format!("[labels] and a tenant's `labels` may have {} labels together", text::MAX_LABELS));
    }
    let read_entry = |(name, value): &(&str, Value)| Some((value.ok_or_report(text::label_name(name))?, read(value)?));
    entries.iter().take(limit).filter_map(read_entry).collect()
}

fn parse_source(text: &str) -> Result<LabelSource, String> {
    let text = text.trim();
    match text.split_once(':') {
        Some((place, path)) if place.eq_ignore_ascii_case("body") => parse_body_path(path.trim()),
        _ => match task_ids::parse_source(text, "labels")? {
            IdSource::Header(name) if name.as_str().starts_with("body.") => {
                Err("a field of the body follows a colon, as in \"body:user\"".into())
            }
            source => Ok(LabelSource::Head(source)),
        },
    }
}

fn parse_body_path(path: &str) -> Result<LabelSource, String> {
    match path.split_once('.') {
        None if LABEL_FIELDS.contains(&path) => Ok(LabelSource::Body { field: path.into(), key: None }),
        Some((field, key)) if LABEL_OBJECTS.contains(&field) && !key.is_empty() => {
            Ok(LabelSource::Body { field: field.into(), key: Some(key.into()) })
        }
        _ => Err(format!(
            "{} cannot be a label, since no part of a prompt may be stored; after `body:` write {}, or {}.KEY",
            quoted(path),
            LABEL_FIELDS.join(", "),
            LABEL_OBJECTS.join(".KEY, ")
        )),
    }
}

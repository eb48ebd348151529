//! Reads the places in a request's head that hold an id or a label.

use super::{backends::header_name, model::IdSource, table::Value};
use crate::credentials;

pub fn read_sources(list: &Value) -> Option<Vec<IdSource>> {
    Some(
        list.items().iter().filter_map(|item| item.parsed("x-run-id", |text| parse_source(text, "task ids"))).collect(),
    )
}

/// `purpose` names what the values become, for an error message.
pub fn parse_source(text: &str, purpose: &str) -> Result<IdSource, String> {
    let source = match text.split_once(':') {
        Some((_, "")) => return Err("expected \"HEADER\", \"HEADER:FIELD\" or \"baggage:KEY\"".into()),
        Some(("baggage", key)) => IdSource::Baggage(key.into()),
        Some((name, field)) => IdSource::JsonField(header_name(name)?, field.into()),
        None => IdSource::Header(header_name(text)?),
    };
    match source {
        IdSource::Header(name) | IdSource::JsonField(name, _) if credentials::is_secret(&name) => {
            Err(format!("`{name}` carries a key, and {purpose} are stored; use [tenants] to tell callers apart"))
        }
        source => Ok(source),
    }
}

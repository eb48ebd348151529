//! JSON objects as rows of a spreadsheet.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

/// Each value with its path, such as `ttft_ms_p50`. What is `null` is an empty cell, and a list is one cell.
pub fn flatten(object: &impl Serialize) -> Result<Vec<(String, String)>> {
    fn add(cells: &mut Vec<(String, String)>, path: &str, value: Value) {
        let text = match value {
            Value::Object(fields) => {
                let separator = if path.is_empty() { "" } else { "_" };
                return fields
                    .into_iter()
                    .for_each(|(name, value)| add(cells, &format!("{path}{separator}{name}"), value));
            }
            Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "),
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        cells.push((path.to_owned(), text));
    }
    let mut cells = Vec::new();
    add(&mut cells, "", serde_json::to_value(object)?);
    Ok(cells)
}

/// The cells of `row` under the names of `header`. An object that is `null` leaves all of its cells empty.
pub fn under(header: &[String], row: Vec<(String, String)>) -> Vec<String> {
    let mut row: std::collections::HashMap<_, _> = row.into_iter().collect();
    header.iter().map(|name| row.remove(name).unwrap_or_default()).collect()
}

pub fn write(rows: Vec<Vec<String>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| writer.write_record(row))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

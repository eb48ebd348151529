//! Turns JSON objects into CSV rows.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

/// Returns each value with its path, such as `ttft_ms_p50`. `null` becomes an empty cell, and a list becomes one cell.
pub fn flatten(object: &impl Serialize) -> Result<Vec<(String, String)>> {
    let mut cells = Vec::new();
    add_cells(&mut cells, "", serde_json::to_value(object)?);
    Ok(cells)
}

fn add_cells(cells: &mut Vec<(String, String)>, path: &str, value: Value) {
    let text = match value {
        Value::Object(fields) => {
            let separator = if path.is_empty() { "" } else { "_" };
            for (name, value) in fields {
                add_cells(cells, &format!("{path}{separator}{name}"), value);
            }
            return;
        }
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "),
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    };
    cells.push((path.to_owned(), text));
}

/// Orders the cells of `row` to match `header`. A nested object that is `null` leaves all of its cells empty.
pub fn align_to_header(header: &[String], row: Vec<(String, String)>) -> Vec<String> {
    let mut row: std::collections::HashMap<_, _> = row.into_iter().collect();
    header.iter().map(|name| row.remove(name).unwrap_or_default()).collect()
}

pub fn write(rows: Vec<Vec<String>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

//! Writes JSON rows as CSV, so that both formats have the same fields under the same names.

use std::borrow::Cow;

use anyhow::Result;
use serde_json::Value;

use crate::report::{column_order::ColumnOrder, text::for_csv};

/// These fields would overflow a spreadsheet's cell.
const LEFT_OUT: [&str; 2] = ["gaps_ms", "stalls"];

pub struct CsvLayout {
    /// Each column is a field's name and, for an object of fixed shape, the name of a field inside it.
    columns: Vec<(String, Option<String>)>,
}

impl CsvLayout {
    pub fn from_template(template: &Value, order: ColumnOrder) -> Self {
        let mut columns = vec![];
        for (name, value) in template.as_object().into_iter().flatten() {
            if LEFT_OUT.contains(&name.as_str()) {
                continue;
            }
            match value.as_object().filter(|object| !object.is_empty()) {
                Some(object) => columns.extend(object.keys().map(|inner| (name.clone(), Some(inner.clone())))),
                None => columns.push((name.clone(), None)),
            }
        }
        columns.sort_by_cached_key(|column| order.position(&title(column)));
        Self { columns }
    }

    pub fn header(&self) -> Result<Vec<u8>> {
        line(self.columns.iter().map(title))
    }

    pub fn row(&self, row: &Value) -> Result<Vec<u8>> {
        line(self.columns.iter().map(|(name, inner)| match inner {
            Some(inner) => cell(&row[name][inner]),
            None => cell(&row[name]),
        }))
    }
}

fn title((name, inner): &(String, Option<String>)) -> Cow<'_, str> {
    match inner {
        Some(inner) => format!("{name}.{inner}").into(),
        None => name.into(),
    }
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => for_csv(text),
        Value::Array(items) => items.len().to_string().into(),
        Value::Object(_) => for_csv(&value.to_string()).into_owned().into(),
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
    }
}

fn line<'a>(cells: impl Iterator<Item = Cow<'a, str>>) -> Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(1024).from_writer(vec![]);
    for cell in cells {
        writer.write_field(cell.as_bytes())?;
    }
    writer.write_record(None::<&[u8]>)?;
    Ok(writer.into_inner()?)
}

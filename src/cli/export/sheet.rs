//! JSON rows as CSV, so that both formats have the same fields under the same names.

use std::borrow::Cow;

use anyhow::Result;
use serde_json::Value;

use crate::report::text::for_csv;

/// These would overflow a spreadsheet's cell.
const LEFT_OUT: [&str; 2] = ["gaps_ms", "stalls"];

pub struct Sheet {
    /// A field, and the field within it where it is an object of a fixed shape.
    columns: Vec<(String, Option<String>)>,
}

impl Sheet {
    pub fn like(sample: &Value) -> Self {
        let mut columns = vec![];
        for (name, value) in
            sample.as_object().into_iter().flatten().filter(|(name, _)| !LEFT_OUT.contains(&name.as_str()))
        {
            match value.as_object().filter(|object| !object.is_empty()) {
                Some(object) => columns.extend(object.keys().map(|inner| (name.clone(), Some(inner.clone())))),
                None => columns.push((name.clone(), None)),
            }
        }
        Self { columns }
    }

    pub fn header(&self) -> Result<Vec<u8>> {
        line(
            self.columns
                .iter()
                .map(|(name, inner)| inner.as_ref().map_or(name.into(), |inner| format!("{name}.{inner}").into())),
        )
    }

    pub fn row(&self, row: &Value) -> Result<Vec<u8>> {
        line(
            self.columns.iter().map(|(name, inner)| cell(inner.as_ref().map_or(&row[name], |inner| &row[name][inner]))),
        )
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

//! Reads verdicts from JSON Lines, from one JSON array, or from objects that span lines, as `jq` prints them.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Lines, Problem, Row, fields::Columns};

pub fn is_json(text: &str) -> bool {
    let text = skip_comments(text);
    text.strip_prefix('[').map_or(text, str::trim_start).starts_with('{')
}

pub fn rows(text: &str) -> Vec<Result<Row, Problem>> {
    if text.trim_start().starts_with('[') { array(text) } else { sequence(text) }
}

fn skip_comments(text: &str) -> &str {
    let mut rest = text.trim_start();
    while rest.starts_with('#') || rest.starts_with("//") {
        rest = rest.split_once('\n').unwrap_or_default().1.trim_start();
    }
    rest
}

fn array(text: &str) -> Vec<Result<Row, Problem>> {
    let mut lines = Lines::new(text);
    let offset = |item: &RawValue| item.get().as_ptr().addr() - text.as_ptr().addr();
    match serde_json::from_str::<Vec<&RawValue>>(text) {
        Ok(items) => items.into_iter().map(|item| row(lines.at(offset(item)), item)).collect(),
        Err(error) => vec![Err(not_json(error.line(), &error))],
    }
}

fn sequence(text: &str) -> Vec<Result<Row, Problem>> {
    const MAX_BROKEN_LINES: usize = 1000;
    let mut lines = Lines::new(text);
    let mut rows = vec![];
    let mut broken = 0;
    let mut rest = skip_comments(text);
    while !rest.is_empty() && broken < MAX_BROKEN_LINES {
        let line = lines.at(text.len() - rest.len());
        match <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)) {
            Ok(item) => {
                rows.push(row(line, item));
                rest = &rest[item.get().len()..];
            }
            Err(error) => {
                rows.push(Err(not_json(line, &error)));
                broken += 1;
                rest = rest.split_once('\n').unwrap_or_default().1;
            }
        }
        rest = skip_comments(rest);
    }
    rows
}

fn not_json(line: usize, error: &serde_json::Error) -> Problem {
    let cause = error.to_string();
    Problem { line, message: format!("not valid JSON: {}", cause.split(" at line ").next().unwrap_or_default()) }
}

fn row(line: usize, item: &RawValue) -> Result<Row, Problem> {
    let problem = |message: String| Problem { line, message };
    let Fields(fields) = serde_json::from_str(item.get()).map_err(|_| problem("expected a JSON object".into()))?;
    let columns = Columns::find(fields.iter().map(|(name, _)| name.as_str()))
        .unwrap_or_else(|| Err("the object needs the fields `task_id` and `verdict`".into()))
        .map_err(problem)?;
    columns.row(line, |column| {
        let (name, value) = &fields[column];
        match value.get() {
            "null" => Ok(String::new()),
            nested if nested.starts_with(['{', '[']) => Err(format!("{name:?} must be text, a number, true or false")),
            text if text.starts_with('"') => serde_json::from_str(text).map_err(|error| not_json(line, &error).message),
            // Keep the literal as it is written, because a long number may be an id, which a float would round.
            literal => Ok(literal.into()),
        }
    })
}

/// An object's fields in order, repeated names included.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(vec![]))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

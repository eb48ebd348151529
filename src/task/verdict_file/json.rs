//! Reads verdicts from JSON Lines, from one JSON array, from objects that span lines as `jq` prints them, or from an
//! array inside a document.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Entry, Lines, Mapping, Problem, Row,
    fields::{Columns, Mismatch, list},
    pointer::{self, Fields},
};
use crate::record::Verdict;

const MAX_BROKEN_LINES: usize = 1000;

/// The lists of SWE-bench's report, each with its verdict and reason. Its `incomplete_ids` were never attempted.
const ID_LISTS: [(&str, Verdict, Option<&str>); 4] = [
    ("resolved_ids", Verdict::Success, None),
    ("unresolved_ids", Verdict::Failure, Some("unresolved")),
    ("error_ids", Verdict::Failure, Some("error")),
    ("empty_patch_ids", Verdict::Failure, Some("empty patch")),
];

pub fn is_json(text: &str) -> bool {
    let text = skip_comments(text);
    text.strip_prefix('[').map_or(text, str::trim_start).starts_with('{')
}

pub fn entries(text: &str, mapping: &Mapping) -> Vec<Result<Entry, Problem>> {
    let text = &without_non_finite(text);
    let mut reader = Reader { text, mapping, lines: Lines::new(text), entries: vec![], named: Default::default() };
    if text.trim_start().starts_with('[') {
        reader.read_array();
    } else {
        reader.read_sequence();
    }
    reader.finish()
}

/// Replaces the numbers that Python writes although JSON has none such. `NaN` stands for a missing value, so it becomes
/// `null`. An infinity becomes text, which is refused by name if its field is used.
fn without_non_finite(text: &str) -> String {
    const REPLACEMENTS: [(&str, &str); 3] =
        [("NaN", "null"), ("Infinity", "\"Infinity\""), ("-Infinity", "\"-Infinity\"")];
    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'\n' => is_in_string = false,
            b'"' if !is_escaped => is_in_string = !is_in_string,
            b'N' | b'I' | b'-' if !is_in_string && at >= copied => {
                if let Some((word, replacement)) = REPLACEMENTS.iter().find(|(word, _)| text[at..].starts_with(word)) {
                    result += &text[copied..at];
                    result += replacement;
                    copied = at + word.len();
                }
            }
            _ => {}
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    result + &text[copied..]
}

fn skip_comments(text: &str) -> &str {
    let mut rest = text.trim_start();
    while rest.starts_with('#') || rest.starts_with("//") {
        rest = rest.split_once('\n').unwrap_or_default().1.trim_start();
    }
    rest
}

struct Reader<'a> {
    text: &'a str,
    mapping: &'a Mapping,
    lines: Lines<'a>,
    entries: Vec<Result<Entry, Problem>>,
    /// What has been seen of the fields that `--id` and `--verdict` name.
    named: [Sightings; 2],
}

#[derive(Default)]
struct Sightings {
    is_found: bool,
    first_miss: Option<Problem>,
}

impl<'a> Reader<'a> {
    fn line_of(&mut self, value: &RawValue) -> usize {
        self.lines.at(value.get().as_ptr().addr() - self.text.as_ptr().addr())
    }

    fn fail(&mut self, line: usize, message: String) {
        self.entries.push(Err(Problem { line, message }));
    }

    fn read_array(&mut self) {
        match serde_json::from_str(self.text) {
            Ok(document) => self.read_rows(document, self.mapping.rows.as_deref().unwrap_or_default()),
            Err(error) => self.fail(error.line(), not_json(&error)),
        }
    }

    fn read_sequence(&mut self) {
        let mut broken = 0;
        let mut rest = skip_comments(self.text);
        while !rest.is_empty() && broken < MAX_BROKEN_LINES {
            match <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)) {
                Ok(document) => {
                    self.read_document(document);
                    rest = &rest[document.get().len()..];
                }
                Err(error) => {
                    let line = self.lines.at(self.text.len() - rest.len());
                    let (first_line, later_lines) = rest.split_once('\n').unwrap_or((rest, ""));
                    // The further lines of an indented document are not rows, so each would be another error.
                    if first_line.trim() == "{" {
                        return self.fail(line + error.line().saturating_sub(1), not_json(&error));
                    }
                    self.fail(line, not_json(&error));
                    broken += 1;
                    rest = later_lines;
                }
            }
            rest = skip_comments(rest);
        }
    }

    fn read_document(&mut self, document: &'a RawValue) {
        if let Some(rows) = &self.mapping.rows {
            return self.read_rows(document, rows);
        }
        let Some(fields) = self.fields_of(document) else { return };
        let has_list = |name| fields.get(name).is_some_and(|value| value.get().starts_with('['));
        if !self.mapping.names_a_field() && has_list(ID_LISTS[0].0) {
            self.read_id_lists(&fields);
        } else {
            self.read_row(document, fields);
        }
    }

    fn read_rows(&mut self, document: &'a RawValue, rows: &str) {
        let items = pointer::resolve(document, rows).and_then(|array| {
            pointer::items(array).ok_or_else(|| format!("it is not an array; {}", pointer::describe(array)))
        });
        match items {
            Ok(items) => {
                for item in items {
                    if let Some(fields) = self.fields_of(item) {
                        self.read_row(item, fields);
                    }
                }
            }
            Err(cause) => {
                let line = self.line_of(document);
                self.fail(line, format!("--rows {rows:?} finds no rows: {cause}{}", suggest_rows(document)));
            }
        }
    }

    fn fields_of(&mut self, value: &'a RawValue) -> Option<Fields<'a>> {
        let fields = Fields::of(value);
        if fields.is_none() {
            let line = self.line_of(value);
            self.fail(line, "expected a JSON object".into());
        }
        fields
    }

    fn read_id_lists(&mut self, fields: &Fields<'a>) {
        for (name, value) in &fields.0 {
            let Some(&(_, verdict, reason)) = ID_LISTS.iter().find(|(list, ..)| list == name) else { continue };
            let Some(ids) = pointer::items(value) else {
                let line = self.line_of(value);
                self.fail(line, format!("{name:?} must be an array of ids"));
                continue;
            };
            for id in ids {
                let line = self.line_of(id);
                match cell_text(name, id).map(|id| id.trim().to_owned()) {
                    Ok(id) if id.is_empty() => self.fail(line, "the task id is missing".into()),
                    Ok(id) => {
                        let row = Row { reason: reason.map(Into::into), ..Row::new(line, id, verdict) };
                        self.entries.push(Ok(Entry::Row(row)));
                    }
                    Err(message) => self.fail(line, message),
                }
            }
        }
    }

    fn read_row(&mut self, item: &'a RawValue, mut fields: Fields<'a>) {
        let line = self.line_of(item);
        let mapping = self.mapping;
        for (index, (flag, name)) in [("--id", &mapping.id), ("--verdict", &mapping.verdict)].into_iter().enumerate() {
            let Some(name) = name else { continue };
            let cause = match fields.include(item, name) {
                Ok(()) => {
                    self.named[index].is_found = true;
                    continue;
                }
                Err(cause) => cause,
            };
            let advice = if mapping.rows.is_none() { suggest_rows(item) } else { String::new() };
            let problem = Problem { line, message: format!("{flag} {name:?} finds nothing: {cause}{advice}") };
            self.named[index].first_miss.get_or_insert_with(|| problem.clone());
            if mapping.missing.is_none() {
                return self.entries.push(Err(problem));
            }
            fields.0.push((name.clone(), RawValue::NULL));
        }

        let names: Vec<_> = fields.0.iter().map(|(name, _)| name.as_str()).collect();
        match Columns::find(&names, mapping) {
            Ok(columns) => {
                let cell = |column: usize| cell_text(names[column], fields.0[column].1);
                self.entries.push(columns.entry(line, cell));
            }
            Err(Mismatch::Ambiguous(message)) => self.fail(line, message),
            Err(Mismatch::Absent) => {
                let advice = if mapping.rows.is_none() { suggest_rows(item) } else { String::new() };
                let message = format!(
                    "the object needs the fields `task_id` and `verdict`, or --id and --verdict to name others; it has \
                     {}{advice}",
                    list(&names)
                );
                self.fail(line, message);
            }
        }
    }

    fn finish(mut self) -> Vec<Result<Entry, Problem>> {
        for Sightings { is_found, first_miss } in self.named {
            let Some(mut problem) = first_miss else { continue };
            if self.mapping.missing.is_some() && !is_found {
                // A field that no row has is misspelt, and must not make every task a failure.
                self.entries.push(Err(problem));
            } else if self.mapping.missing.is_none() && is_found {
                problem.message = "other rows have the field; to load those, add --missing skip or failure".into();
                self.entries.push(Err(problem));
            }
        }
        self.entries
    }
}

/// Returns the end of a message that names the arrays which may hold the rows, if there are any.
fn suggest_rows(document: &RawValue) -> String {
    let arrays = pointer::arrays_of_objects(document);
    if arrays.is_empty() {
        return String::new();
    }
    let flags: Vec<_> = arrays.iter().take(3).map(|array| format!("--rows {}", array.escape_debug())).collect();
    format!("; try {}", flags.join(" or "))
}

fn cell_text(name: &str, value: &RawValue) -> Result<String, String> {
    match value.get() {
        "null" => Ok(String::new()),
        nested if nested.starts_with(['{', '[']) => {
            Err(format!("{name:?} must be text, a number, true or false; {}", pointer::describe(value)))
        }
        text if text.starts_with('"') => serde_json::from_str(text).map_err(|error| not_json(&error)),
        // Keep the literal as it is written, because a long number may be an id, which a float would round.
        literal => Ok(literal.into()),
    }
}

fn not_json(error: &serde_json::Error) -> String {
    format!("not valid JSON: {}", error.to_string().split(" at line ").next().unwrap_or_default())
}

//! Reads verdicts from JUnit XML, as pytest and most other test runners write it.
//!
//! A document type is refused, so no entity can be defined and nothing outside the file is ever read.

use std::collections::HashMap;

use quick_xml::{
    Reader, XmlVersion,
    events::{BytesStart, Event},
};

use super::{Entry, Lines, Mapping, Problem, Row, SkipCause, Skipped, fields::list};
use crate::record::Verdict;

/// A test's property of this name is its task id. Without one, its name is.
const ID_PROPERTY: &str = "task_id";
/// The field that holds a test's class and name, joined by a dot.
const FULL_NAME: &str = "full_name";

struct TestCase {
    line: usize,
    /// Its attributes, and then its properties.
    fields: Vec<(String, String)>,
    has_failed: bool,
    is_skipped: bool,
}

pub fn is_xml(text: &str) -> bool {
    ["<?xml", "<testsuite", "<!--", "<!DOCTYPE"].iter().any(|start| text.trim_start().starts_with(start))
}

pub fn entries(text: &str, mapping: &Mapping) -> Vec<Result<Entry, Problem>> {
    if mapping.rows.is_some() || mapping.verdict.is_some() {
        let message = "this is JUnit XML, whose rows are its tests; leave out --rows and --verdict".into();
        return vec![Err(Problem { line: 1, message })];
    }
    let cases = match test_cases(text) {
        Ok(cases) => cases,
        Err(problem) => return vec![Err(problem)],
    };
    let mut full_names = HashMap::new();
    cases.iter().map(|case| case.entry(mapping, &mut full_names)).collect()
}

fn test_cases(text: &str) -> Result<Vec<TestCase>, Problem> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut lines = Lines::new(text);
    let mut cases = Vec::new();
    let mut current: Option<TestCase> = None;
    let mut depth = 0_usize;
    loop {
        let line = lines.at(reader.buffer_position() as usize);
        let invalid = |cause: &str| Problem { line, message: format!("not valid XML: {}", cause.escape_debug()) };
        match reader.read_event().map_err(|error| invalid(&error.to_string()))? {
            Event::Start(element) => {
                depth += 1;
                let fields = || attributes(&element).map_err(|error| invalid(&error.to_string()));
                match (element.local_name().as_ref(), &mut current) {
                    ("testcase", _) => cases.extend(current.replace(TestCase::new(line, fields()?))),
                    ("failure" | "error", Some(case)) => case.has_failed = true,
                    ("skipped", Some(case)) => case.is_skipped = true,
                    ("property", Some(case)) => case.add_property(&fields()?),
                    _ => {}
                }
            }
            Event::End(element) => {
                depth = depth.saturating_sub(1);
                if element.local_name().as_ref() == "testcase" {
                    cases.extend(current.take());
                }
            }
            Event::DocType(_) => {
                let message = "a DOCTYPE is not read, since it can define entities; remove it".into();
                return Err(Problem { line, message });
            }
            Event::Eof if depth > 0 => return Err(invalid("the file ends before its elements do")),
            Event::Eof => return Ok(cases),
            _ => {}
        }
    }
}

fn attributes(element: &BytesStart<'_>) -> quick_xml::Result<Vec<(String, String)>> {
    let mut fields = Vec::new();
    for attribute in element.attributes() {
        let attribute = attribute?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
        fields.push((attribute.key.0.to_owned(), value.into_owned()));
    }
    Ok(fields)
}

fn value_of<'a>(fields: &'a [(String, String)], wanted: &str) -> Option<&'a str> {
    fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
}

impl TestCase {
    fn new(line: usize, mut fields: Vec<(String, String)>) -> Self {
        let parts: Vec<_> = ["classname", "name"].iter().filter_map(|name| value_of(&fields, name)).collect();
        fields.push((FULL_NAME.to_owned(), parts.join(".")));
        // GoogleTest and CTest mark a disabled test with an attribute.
        let is_skipped = matches!(value_of(&fields, "status"), Some("notrun" | "disabled"));
        Self { line, fields, has_failed: false, is_skipped }
    }

    fn add_property(&mut self, attributes: &[(String, String)]) {
        if let Some((name, value)) = value_of(attributes, "name").zip(value_of(attributes, "value")) {
            self.fields.push((name.to_owned(), value.to_owned()));
        }
    }

    /// `full_names` has the full name of each earlier test that took its plain name as its id.
    fn entry<'a>(&'a self, mapping: &Mapping, full_names: &mut HashMap<&'a str, &'a str>) -> Result<Entry, Problem> {
        let line = self.line;
        if self.is_skipped && !self.has_failed {
            return Ok(Entry::Skipped(Skipped { line, cause: SkipCause::TestSkipped }));
        }
        let default = if value_of(&self.fields, ID_PROPERTY).is_some() { ID_PROPERTY } else { "name" };
        let field = mapping.id.as_deref().unwrap_or(default);
        let Some(id) = value_of(&self.fields, field.trim_start_matches('/')) else {
            if mapping.missing.is_some() {
                return Ok(Entry::Skipped(Skipped { line, cause: SkipCause::NoId }));
            }
            let names: Vec<_> = self.fields.iter().map(|(name, _)| name.as_str()).collect();
            return Err(Problem { line, message: format!("the test has no {field:?}; it has {}", list(&names)) });
        };
        let full_name = value_of(&self.fields, FULL_NAME).unwrap_or_default();
        if field == "name" && *full_names.entry(id).or_insert(full_name) != full_name {
            let message = format!("another class has a test named {id:?} too; tell them apart with --id {FULL_NAME}");
            return Err(Problem { line, message });
        }
        // A failure's message is not kept as the reason, because it often quotes the model's answer.
        let verdict = if self.has_failed { Verdict::Failure } else { Verdict::Success };
        Ok(Entry::Row(Row::new(line, id.to_owned(), verdict)))
    }
}

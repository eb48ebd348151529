//! Parses files of verdicts: CSV, JSON or JUnit XML, as an evaluation run or a spreadsheet saves them.

mod delimited;
mod fields;
mod json;
mod junit;
mod pointer;
#[cfg(test)]
mod tests;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

pub use self::fields::parse_verdict;
use crate::record::{Usd, Verdict};

/// Says where a file has its rows, ids and verdicts. Whatever is `None` is recognized by its name.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    /// A JSON pointer to the array of rows.
    pub rows: Option<String>,
    /// Each of these is a column's name, or a JSON pointer into a row.
    pub id: Option<String>,
    pub verdict: Option<String>,
    pub missing: Option<Missing>,
}

/// What becomes of a row that has no verdict. Either way, one that has no id is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Skip,
    Failure,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub rows: Vec<Row>,
    pub skipped: Vec<Skipped>,
}

enum Entry {
    Row(Row),
    Skipped(Skipped),
}

/// A row that is in order, but has no verdict to store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skipped {
    pub line: usize,
    pub cause: SkipCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipCause {
    NoId,
    NoVerdict,
    /// It is from our own export of tasks, and nobody reported its verdict.
    NotReported,
    TestSkipped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub line: usize,
    pub task_id: String,
    pub tenant: Option<String>,
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub extra_cost: Option<Usd>,
    /// True if the row has no column for an extra cost, but another that may have been meant as one.
    pub has_ignored_cost: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub line: usize,
    pub message: String,
}

impl Mapping {
    fn names_a_field(&self) -> bool {
        self.id.is_some() || self.verdict.is_some()
    }
}

impl Row {
    pub fn new(line: usize, task_id: String, verdict: Verdict) -> Self {
        Self { line, task_id, tenant: None, verdict, reason: None, extra_cost: None, has_ignored_cost: false }
    }
}

/// Returns every row, or every problem if there is any.
pub fn parse(bytes: &[u8], mapping: &Mapping) -> Result<Contents, Vec<Problem>> {
    let text = decode(bytes).map_err(|problem| vec![problem])?;
    let text = without_fence(&text);
    let entries = if json::is_json(text) {
        json::entries(text, mapping)
    } else if junit::is_xml(text) {
        junit::entries(text, mapping)
    } else {
        delimited::entries(text, mapping)
    };
    let mut contents = Contents::default();
    let mut problems = vec![];
    for entry in entries {
        match entry {
            Ok(Entry::Row(row)) => contents.rows.push(row),
            Ok(Entry::Skipped(skipped)) => contents.skipped.push(skipped),
            Err(problem) => problems.push(problem),
        }
    }
    // If every row lacks its id or its verdict, the wrong column was probably named.
    let is_deliberate = |row: &Skipped| matches!(row.cause, SkipCause::NotReported | SkipCause::TestSkipped);
    if contents.rows.is_empty() && problems.is_empty() && !contents.skipped.iter().any(is_deliberate) {
        problems.push(Problem { line: 1, message: "the file holds no verdicts".into() });
    }
    if problems.is_empty() { Ok(contents) } else { Err(problems) }
}

/// Decodes the file, and normalizes its line endings to `\n`.
fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(Problem { line: 1, message: "this is a workbook or an archive; save the sheet as CSV, or pipe in `inspect log dump` for an Inspect log".into() });
    }
    let (text, _, is_damaged) = likely_encoding(bytes).decode(bytes);
    // Files that were joined with `cat` have a byte order mark at the start of each part.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    match text.find(|letter| letter == '\0' || (is_damaged && letter == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => Err(Problem {
            line: Lines::new(&text).at(offset),
            message: "it holds a NUL or a byte that is not text; save the file as UTF-8".into(),
        }),
        None => Ok(text),
    }
}

/// Removes the Markdown code fence that a judge model puts around its table. Line numbers are unchanged.
fn without_fence(text: &str) -> &str {
    let inside = || text.strip_prefix("```")?.trim_start_matches(char::is_alphanumeric).trim_end().strip_suffix("```");
    inside().unwrap_or(text)
}

/// Guesses the encoding. A byte order mark overrides the guess.
fn likely_encoding(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        // Excel saves plain CSV in this encoding in the Americas and western Europe.
        _ if is_legacy_encoded(bytes) => WINDOWS_1252,
        _ => UTF_8,
    }
}

/// True if there are bytes beyond ASCII, and none of them is part of valid UTF-8.
fn is_legacy_encoded(bytes: &[u8]) -> bool {
    !bytes.is_ascii() && bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii())
}

/// Converts byte offsets to line numbers in one pass. The offsets must not decrease.
struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    fn new(text: &'a str) -> Self {
        Self { text: text.as_bytes(), offset: 0, line: 1 }
    }

    fn at(&mut self, offset: usize) -> usize {
        if let Some(passed) = self.text.get(self.offset..offset) {
            self.line += passed.iter().filter(|&&byte| byte == b'\n').count();
            self.offset = offset;
        }
        self.line
    }
}

//! Verdicts in bulk, from CSV or JSON Lines as an evaluation run or a spreadsheet saves them.

mod delimited;
mod fields;
mod json;
#[cfg(test)]
mod tests;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

pub use self::fields::parse_verdict;
use crate::record::Verdict;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub line: usize,
    pub task_id: String,
    pub tenant: Option<String>,
    pub verdict: Verdict,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub line: usize,
    pub message: String,
}

/// Every row, or else every problem.
pub fn parse(bytes: &[u8]) -> Result<Vec<Row>, Vec<Problem>> {
    let text = decode(bytes).map_err(|problem| vec![problem])?;
    let text = without_fence(&text);
    let results = if json::begins(text) { json::rows(text) } else { delimited::rows(text) };
    let (mut rows, mut problems) = (vec![], vec![]);
    for result in results {
        match result {
            Ok(row) => rows.push(row),
            Err(problem) => problems.push(problem),
        }
    }
    if rows.is_empty() && problems.is_empty() {
        problems.push(Problem { line: 1, message: "the file holds no verdicts".into() });
    }
    if problems.is_empty() { Ok(rows) } else { Err(problems) }
}

/// Text whose lines all end in `\n`.
fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(Problem { line: 1, message: "this is a workbook or an archive; save the sheet as CSV".into() });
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

/// A model that acts as the judge wraps its table in Markdown. Lines keep their numbers.
fn without_fence(text: &str) -> &str {
    let inside = || text.strip_prefix("```")?.trim_start_matches(char::is_alphanumeric).trim_end().strip_suffix("```");
    inside().unwrap_or(text)
}

/// Holds unless there is a byte order mark.
fn likely_encoding(bytes: &[u8]) -> &'static Encoding {
    let is_all_legacy = || !bytes.is_ascii() && bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii());
    match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        // What Excel calls plain CSV in the Americas and western Europe.
        _ if is_all_legacy() => WINDOWS_1252,
        _ => UTF_8,
    }
}

/// Turns rising offsets into line numbers in one pass.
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

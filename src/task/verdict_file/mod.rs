//! Parses files of verdicts: CSV or JSON Lines, as an evaluation run or a spreadsheet saves them.

mod delimited;
mod fields;
mod json;
#[cfg(test)]
mod tests;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

pub use self::fields::parse_verdict;
use crate::record::{Usd, Verdict};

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

/// Returns every row, or every problem if there is any.
pub fn parse(bytes: &[u8]) -> Result<Vec<Row>, Vec<Problem>> {
    let text = decode(bytes).map_err(|problem| vec![problem])?;
    let text = without_fence(&text);
    let results = if json::is_json(text) { json::rows(text) } else { delimited::rows(text) };
    let mut rows = vec![];
    let mut problems = vec![];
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

/// Decodes the file, and normalizes its line endings to `\n`.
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

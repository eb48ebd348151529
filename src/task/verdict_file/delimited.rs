//! Reads verdicts from CSV, or from text that is delimited by semicolons, tabs or bars.

use csv::{ReaderBuilder, StringRecord};

use super::{
    Lines, Problem, Row,
    fields::{Columns, parse_verdict},
};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MAX_LINES_ABOVE_HEADER: usize = 100;

struct Layout {
    /// The offset of the first line that is not a title.
    start: usize,
    delimiter: u8,
    columns: Columns,
    width: usize,
    header: Option<StringRecord>,
}

impl Layout {
    fn row(&self, line: usize, cells: &StringRecord) -> Result<Row, Problem> {
        let mut columns = self.columns;
        columns.may_have_decimal_comma = self.delimiter == b';';
        columns.row(line, |column| Ok(unescape(cells.get(column).unwrap_or_default()).to_owned()))
    }

    /// True if a line above the header reads as a valid row, and so must not be skipped as a title.
    fn is_row(&self, line: &str) -> bool {
        reader(line, self.delimiter).records().flatten().any(|cells| self.row(0, &cells).is_ok())
    }
}

pub fn rows(text: &str) -> Vec<Result<Row, Problem>> {
    if text.trim().is_empty() {
        return vec![];
    }
    let layout = match find_header(text).unwrap_or_else(|| without_header(text)) {
        Ok(layout) => layout,
        Err(problem) => return vec![Err(problem)],
    };
    let mut rows = vec![];
    for (index, line) in text[..layout.start].lines().enumerate() {
        if layout.is_row(line) {
            let message = "this reads as a row, but stands above the header".into();
            rows.push(Err(Problem { line: index + 1, message }));
        }
    }
    rows.extend(read(text, &layout));
    rows
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes())
}

/// Splits the line with each delimiter in turn.
fn splits(line: &str) -> impl Iterator<Item = (u8, StringRecord)> {
    DELIMITERS
        .into_iter()
        .filter_map(move |delimiter| Some((delimiter, reader(line, delimiter).records().next()?.ok()?)))
}

fn find_header(text: &str) -> Option<Result<Layout, Problem>> {
    let mut start = 0;
    for (index, line) in text.split_inclusive('\n').take(MAX_LINES_ABOVE_HEADER).enumerate() {
        for (delimiter, cells) in splits(line) {
            if let Some(columns) = Columns::find(cells.iter()) {
                let layout = |columns| Layout { start, delimiter, columns, width: cells.len(), header: Some(cells) };
                return Some(columns.map(layout).map_err(|message| Problem { line: index + 1, message }));
            }
        }
        start += line.len();
    }
    None
}

fn without_header(text: &str) -> Result<Layout, Problem> {
    let is_filled = |line: &str| line.bytes().any(|byte| !byte.is_ascii_whitespace() && !DELIMITERS.contains(&byte));
    let (index, first) = text.lines().enumerate().find(|(_, line)| is_filled(line)).unwrap_or_default();
    // A third column is refused, because it may be the real verdict or a tenant.
    let is_row = |cells: &StringRecord| {
        cells.iter().skip(2).all(str::is_empty) && cells.get(1).is_some_and(|cell| parse_verdict(cell).is_ok())
    };
    let (delimiter, _) = splits(first).find(|(_, cells)| is_row(cells)).ok_or_else(|| Problem {
        line: index + 1,
        message: "there is no header with the columns `task_id` and `verdict`".into(),
    })?;
    Ok(Layout { start: 0, delimiter, columns: Columns::WITHOUT_HEADER, width: 2, header: None })
}

fn read(text: &str, layout: &Layout) -> Vec<Result<Row, Problem>> {
    let body = &text[layout.start..];
    let mut reader = reader(body, layout.delimiter);
    let mut lines = Lines::new(text);
    let mut cells = StringRecord::new();
    let mut rows = vec![];
    let mut end = 0;
    loop {
        let result = reader.read_record(&mut cells);
        if matches!(result, Ok(false)) {
            break;
        }
        let start = end;
        end = reader.position().byte() as usize;
        let written = body.get(start..end).unwrap_or_default().trim_start_matches('\n');
        let line = lines.at(layout.start + end - written.len());
        let problem = |message: &str| Err(Problem { line, message: message.into() });
        if let Err(error) = result {
            rows.push(problem(&error.to_string()));
        } else if written.trim_end().contains('\n') && has_unclosed_quote(written, layout.delimiter) {
            rows.push(problem("a quote is never closed, so the rows below it would be lost"));
        } else if cells.iter().skip(layout.width).any(|cell| !cell.is_empty()) {
            rows.push(problem(
                "the row has more cells than the first; put quotes around text that holds the delimiter",
            ));
        } else if cells.iter().any(|cell| !cell.is_empty()) && layout.header.as_ref() != Some(&cells) {
            rows.push(layout.row(line, &cells));
        }
    }
    rows
}

/// True if a quote is never closed. If two are not, the second appears to close the first, but in the middle of a cell.
fn has_unclosed_quote(row: &str, delimiter: u8) -> bool {
    let ends_cell =
        |after: &str| after.bytes().find(|&byte| byte != b' ').is_none_or(|byte| [delimiter, b'\n'].contains(&byte));
    row.matches('"').count() % 2 == 1 || !row.split('"').skip(2).step_by(2).all(ends_cell)
}

/// Undoes the apostrophe that keeps a formula as text, as in our own exports, and the quotes that the CSV reader
/// leaves where a space follows the delimiter.
fn unescape(cell: &str) -> &str {
    let unquoted = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).filter(|inner| !inner.contains('"'));
    let cell = unquoted.unwrap_or(cell);
    cell.strip_prefix('\'').filter(|rest| rest.trim_start().starts_with(['=', '+', '-', '@'])).unwrap_or(cell)
}

//! Writes a document for a terminal, within 100 columns. Nothing is cut off: text is wrapped, and a wide table is split.
//!
//! `comfy_table` measures, wraps and aligns the cells. It has no headings that span columns and does not split tables,
//! so this module chooses the column widths and does those two things itself.

use comfy_table::{CellAlignment, ColumnConstraint, LineStyle, TableStyle, Width};
use textwrap::{Options, WordSeparator, WordSplitter, core::Word};

use super::document::{Column, Document, FEW_SAMPLES, Part, Table};
use crate::report::text::{for_terminal, wrap};

const WIDTH: usize = 100;
const GUTTER: &str = "  ";
const RULE: char = '─';
/// A table is split rather than have a text column wrapped to less than this.
const MIN_TEXT_WIDTH: usize = 18;
/// A spanning heading has at least a space and a piece of rule on each side.
const HEADING_MARGIN: usize = 4;

/// Each value is an ANSI SGR code.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Yellow = 33,
}

struct Writer {
    text: String,
    has_styles: bool,
}

pub fn write(document: &Document, has_styles: bool) -> String {
    let mut writer = Writer { text: String::new(), has_styles };
    for (index, part) in document.parts.iter().enumerate() {
        if index > 0 && !continues(&document.parts[index - 1], part) {
            writer.line("", Style::Plain);
        }
        match part {
            Part::Title(text) => writer.paragraph("", text, Style::Bold),
            Part::Text(text) => writer.paragraph("", text, Style::Plain),
            Part::Warning(text) => writer.paragraph("! ", text, Style::Yellow),
            Part::Footnote(text) => writer.paragraph("", text, Style::Faint),
            Part::Table(table) => writer.table(table),
        }
    }
    writer.text
}

/// True if `part` follows `previous` with no blank line between them.
fn continues(previous: &Part, part: &Part) -> bool {
    matches!(
        (previous, part),
        (Part::Title(_) | Part::Text(_), Part::Text(_))
            | (Part::Warning(_), Part::Warning(_))
            | (Part::Footnote(_), Part::Footnote(_))
    )
}

impl Writer {
    fn line(&mut self, line: &str, style: Style) {
        let line = line.trim_end();
        if self.has_styles && style != Style::Plain {
            self.text += &format!("\x1b[{}m{line}\x1b[0m\n", style as u8);
        } else {
            self.text += &format!("{line}\n");
        }
    }

    fn paragraph(&mut self, marker: &str, text: &str, style: Style) {
        for line in wrap(marker, &for_terminal(text), WIDTH).lines() {
            self.line(line, style);
        }
    }

    /// Splits the table between spans wherever it would be too wide, and repeats the key columns in each piece.
    fn table(&mut self, table: &Table) {
        self.paragraph("", &table.title, Style::Bold);
        let columns: Vec<_> = table.columns.iter().map(escape_and_pad).collect();
        let (keys, figures) = columns.split_at(table.keys);
        let mut piece = keys.to_vec();
        for span in spans(figures) {
            if piece.len() > keys.len() && total_width(&column_widths(&[&piece, span].concat())) > WIDTH {
                self.grid(&piece, table.row_count());
                self.line("", Style::Plain);
                piece.truncate(keys.len());
            }
            piece.extend_from_slice(span);
        }
        self.grid(&piece, table.row_count());
    }

    fn grid(&mut self, columns: &[Column], row_count: usize) {
        let widths = column_widths(columns);
        if columns.iter().any(|column| !column.heading.is_empty()) {
            self.line(&spanning_headings(columns, &widths), Style::Faint);
        }

        let mut grid = comfy_table::Table::new();
        grid.load_style(TableStyle::new().header_separator(LineStyle::none().fill(RULE)));
        grid.set_header(columns.iter().map(|column| &column.name));
        for row in 0..row_count {
            grid.add_row(columns.iter().zip(&widths).map(|(column, &width)| wrap_list(&column.cells[row], width)));
        }
        for (index, layout) in grid.column_iter_mut().enumerate() {
            let gutter = if index + 1 == columns.len() { 0 } else { GUTTER.len() as u16 };
            layout.set_padding((0, gutter));
            layout.set_constraint(ColumnConstraint::Absolute(Width::Fixed(widths[index] as u16 + gutter)));
            layout.set_cell_alignment(if columns[index].is_text { CellAlignment::Left } else { CellAlignment::Right });
        }
        for line in grid.lines() {
            let is_rule = line.chars().all(|character| character == RULE);
            self.line(&line, if is_rule { Style::Faint } else { Style::Plain });
        }
    }
}

/// Escapes a column's text. If some of its figures end in a mark, the others get a space, so that the digits line up.
fn escape_and_pad(column: &Column) -> Column {
    let has_marks = column.has_few_samples();
    let prepare = |text: &String| {
        let padding = if has_marks && !text.ends_with(FEW_SAMPLES) { " " } else { "" };
        for_terminal(text).into_owned() + padding
    };
    Column { name: prepare(&column.name), cells: column.cells.iter().map(prepare).collect(), ..*column }
}

/// Groups adjacent columns that share a heading. A column without a heading is a span of its own.
fn spans(columns: &[Column]) -> impl Iterator<Item = &[Column]> {
    columns.chunk_by(|one, next| !one.heading.is_empty() && one.heading == next.heading)
}

fn spanning_headings(columns: &[Column], widths: &[usize]) -> String {
    let mut headings = Vec::new();
    let mut first = 0;
    for span in spans(columns) {
        let width = total_width(&widths[first..first + span.len()]);
        first += span.len();
        match span[0].heading {
            "" => headings.push(" ".repeat(width)),
            heading => headings.push(format!("{:─^width$}", format!(" {heading} "))),
        }
    }
    headings.join(GUTTER)
}

/// Widens each span to fit its heading, and then narrows text columns until the table fits or none can be narrower.
fn column_widths(columns: &[Column]) -> Vec<usize> {
    let mut widths = Vec::new();
    for span in spans(columns) {
        let mut span_widths: Vec<_> = span.iter().map(content_width).collect();
        if !span[0].heading.is_empty() {
            let missing = (span[0].heading.len() + HEADING_MARGIN).saturating_sub(total_width(&span_widths));
            for added in 0..missing {
                span_widths[added % span.len()] += 1;
            }
        }
        widths.extend(span_widths);
    }
    while total_width(&widths) > WIDTH {
        let shrinkable = (0..columns.len()).filter(|&index| columns[index].is_text && widths[index] > MIN_TEXT_WIDTH);
        let Some(widest) = shrinkable.max_by_key(|&index| widths[index]) else { break };
        widths[widest] -= 1;
    }
    widths
}

/// Lets `comfy_table` measure the column, so that the width agrees with its layout for wide characters and emoji.
fn content_width(column: &Column) -> usize {
    let mut grid = comfy_table::Table::new();
    grid.set_header([&column.name]).add_rows(column.cells.iter().map(|cell| [cell]));
    grid.column_max_content_widths()[0].into()
}

fn total_width(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + GUTTER.len() * widths.len().saturating_sub(1)
}

/// Breaks a list such as `36 ok, 9 truncated` between its items only, so that a count stays beside its name.
/// `comfy_table` wraps any line that is still too wide.
fn wrap_list(cell: &str, width: usize) -> String {
    if !cell.contains(", ") {
        return cell.to_owned();
    }
    let items = WordSeparator::Custom(|line| Box::new(line.split_inclusive(", ").map(Word::from)));
    let options =
        Options::new(width).word_separator(items).word_splitter(WordSplitter::NoHyphenation).break_words(false);
    textwrap::fill(cell, options)
}

//! Lays a document out within 100 columns. Nothing is cut off: text is wrapped, and a wide table is split.

use unicode_width::UnicodeWidthStr;

use super::document::{Column, Document, FEW_SAMPLES, Part, Table};
use crate::report::text::for_terminal;

const WIDTH: usize = 100;
const GUTTER: &str = "  ";
/// A table is split before its text is wrapped to less than this.
const NARROWEST_TEXT: usize = 18;
/// A line ends early by up to this much, to keep an item of a list in one piece.
const LONGEST_ITEM: usize = 16;

#[derive(Clone, Copy)]
enum Style {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Yellow = 33,
}

struct Screen {
    text: String,
    has_styles: bool,
}

pub fn write(document: &Document, has_styles: bool) -> String {
    let mut screen = Screen { text: String::new(), has_styles };
    let mut previous = None;
    for part in &document.parts {
        let follows_its_kind = matches!(
            (previous.replace(part), part),
            (None, _)
                | (Some(Part::Title(_) | Part::Text(_)), Part::Text(_))
                | (Some(Part::Warning(_)), Part::Warning(_))
                | (Some(Part::Footnote(_)), Part::Footnote(_))
        );
        if !follows_its_kind {
            screen.line("", Style::Plain);
        }
        match part {
            Part::Title(text) => screen.paragraph("", text, Style::Bold),
            Part::Text(text) => screen.paragraph("", text, Style::Plain),
            Part::Warning(text) => screen.paragraph("! ", text, Style::Yellow),
            Part::Footnote(text) => screen.paragraph("", text, Style::Faint),
            Part::Table(table) => screen.table(table),
        }
    }
    screen.text
}

impl Screen {
    fn line(&mut self, line: &str, style: Style) {
        let line = line.trim_end();
        match style as u8 {
            code if code > 0 && self.has_styles => self.text += &format!("\x1b[{code}m{line}\x1b[0m\n"),
            _ => self.text += &format!("{line}\n"),
        }
    }

    fn paragraph(&mut self, mark: &str, text: &str, style: Style) {
        for (index, line) in wrap(&for_terminal(text), WIDTH - mark.len()).iter().enumerate() {
            self.line(&format!("{:1$}{line}", if index == 0 { mark } else { "" }, mark.len()), style);
        }
    }

    fn table(&mut self, table: &Table) {
        self.paragraph("", &table.title, Style::Bold);
        let columns: Vec<_> = table.columns.iter().map(prepared).collect();
        let (keys, figures) = columns.split_at(table.keys);
        let mut part = keys.to_vec();
        for span in spans(figures) {
            let wider = [&part, span].concat();
            if part.len() > keys.len() && widths(&wider).is_err() {
                self.columns(&part, table.row_count());
                self.line("", Style::Plain);
                part.truncate(keys.len());
            }
            part.extend_from_slice(span);
        }
        self.columns(&part, table.row_count());
    }

    fn columns(&mut self, columns: &[Column], rows: usize) {
        let widths = widths(columns).unwrap_or_else(|too_wide| too_wide);
        if columns.iter().any(|column| !column.heading.is_empty()) {
            let mut rest = widths.as_slice();
            let headings = spans(columns).map(|span| {
                let width = total(rest.split_off(..span.len()).unwrap_or_default());
                if span[0].heading.is_empty() {
                    " ".repeat(width)
                } else {
                    format!("{:─^width$}", format!(" {} ", span[0].heading))
                }
            });
            self.line(&headings.collect::<Vec<_>>().join(GUTTER), Style::Faint);
        }
        self.row(columns, &widths, |column| &column.name);
        self.line(&"─".repeat(total(&widths)), Style::Faint);
        (0..rows).for_each(|row| self.row(columns, &widths, |column| &column.cells[row]));
    }

    fn row<'a>(&mut self, columns: &'a [Column], widths: &[usize], cell: impl Fn(&'a Column) -> &'a String) {
        let cells: Vec<_> = columns.iter().zip(widths).map(|(column, &width)| wrap(cell(column), width)).collect();
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let texts = columns.iter().zip(widths).zip(&cells).map(|((column, width), lines)| {
                let text = lines.get(line).map_or("", String::as_str);
                let padding = " ".repeat(width.saturating_sub(text.width()));
                if column.is_text { format!("{text}{padding}") } else { padding + text }
            });
            self.line(&texts.collect::<Vec<_>>().join(GUTTER), Style::Plain);
        }
    }
}

/// Made safe, and with digits lined up where some figures carry a mark.
fn prepared(column: &Column) -> Column {
    let has_marks = !column.is_text && column.cells.iter().any(|cell| cell.ends_with(FEW_SAMPLES));
    let prepare = |text: &String| {
        for_terminal(text).into_owned() + if has_marks && !text.ends_with(FEW_SAMPLES) { " " } else { "" }
    };
    Column { name: prepare(&column.name), cells: column.cells.iter().map(prepare).collect(), ..*column }
}

/// Neighbours that share a heading; each column alone where there is none.
fn spans(columns: &[Column]) -> impl Iterator<Item = &[Column]> {
    columns.chunk_by(|one, next| !one.heading.is_empty() && one.heading == next.heading)
}

fn total(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + GUTTER.len() * widths.len().saturating_sub(1)
}

/// An error holds the narrowest that the columns can be, which is too wide.
fn widths(columns: &[Column]) -> Result<Vec<usize>, Vec<usize>> {
    let mut widths = Vec::new();
    for span in spans(columns) {
        let widest = |column: &Column| column.cells.iter().chain([&column.name]).map(|text| text.width()).max();
        let mut own: Vec<_> = span.iter().filter_map(widest).collect();
        let heading = if span[0].heading.is_empty() { 0 } else { span[0].heading.width() + 4 };
        for turn in 0..heading.saturating_sub(total(&own)) {
            own[turn % span.len()] += 1;
        }
        widths.extend(own);
    }
    while total(&widths) > WIDTH {
        let texts = (0..columns.len()).filter(|&index| columns[index].is_text && widths[index] > NARROWEST_TEXT);
        let Some(widest) = texts.max_by_key(|&index| widths[index]) else { return Err(widths) };
        widths[widest] -= 1;
    }
    Ok(widths)
}

/// Breaks after a comma or at a space where it can, and within a word where it must.
fn wrap(mut text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    while text.width() > width {
        let ends = text.char_indices().map(|(at, _)| at).skip(1);
        let Some(most) = ends.take_while(|&at| text[..at].width() <= width).last() else { break };
        let head = &text[..most + usize::from(text[most..].starts_with(' '))];
        let comma = head.rfind(", ").map(|at| at + 1).filter(|&at| most - at < LONGEST_ITEM);
        let (line, rest) = text.split_at(comma.or(head.rfind(' ').filter(|&at| at > 0)).unwrap_or(most));
        lines.push(line.to_owned());
        text = rest.trim_start_matches(' ');
    }
    lines.push(text.to_owned());
    lines
}

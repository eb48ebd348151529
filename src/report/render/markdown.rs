//! Writes a document as GitHub-flavoured Markdown.

use super::document::{Column, Document, Part, Table};
use crate::report::text::for_markdown;

pub fn write(document: &Document) -> String {
    let parts = document.parts.iter().map(|part| match part {
        Part::Title(text) => format!("## {}\n", for_markdown(text)),
        Part::Text(text) | Part::Footnote(text) => format!("{}\n", for_markdown(text)),
        Part::Warning(text) => format!("> {}\n", for_markdown(text)),
        Part::Table(table) => write_table(table),
    });
    parts.collect::<Vec<_>>().join("\n")
}

fn write_table(table: &Table) -> String {
    let mut text = format!("### {}\n\n", for_markdown(&table.title));
    // Markdown has no headings that span columns, so each column repeats its own.
    text += &write_row(table, |column| for_markdown(format!("{} {}", column.heading, column.name).trim()));
    text += &write_row(table, |column| if column.is_text { ":--" } else { "--:" }.to_owned());
    for row in 0..table.row_count() {
        text += &write_row(table, |column| for_markdown(&column.cells[row]));
    }
    text
}

fn write_row(table: &Table, cell: impl Fn(&Column) -> String) -> String {
    let cells: Vec<_> = table.columns.iter().map(cell).collect();
    format!("| {} |\n", cells.join(" | "))
}

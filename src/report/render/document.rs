//! A report as headings, paragraphs and tables. Its text is raw: each format escapes it in its own way.

use crate::report::text::for_markdown;

/// Follows a figure that rests on too few samples.
pub const FEW_SAMPLES: char = '*';
/// Stands for what is not known.
pub const UNKNOWN: &str = "-";

#[derive(Default)]
pub struct Document {
    pub(super) parts: Vec<Part>,
}

pub(super) enum Part {
    Title(String),
    Text(String),
    Warning(String),
    Footnote(String),
    Table(Table),
}

pub(super) struct Table {
    pub title: String,
    pub columns: Vec<Column>,
    /// The first columns, which say what a row is about.
    pub keys: usize,
}

#[derive(Clone)]
pub(super) struct Column {
    /// A heading that it shares with its neighbours.
    pub over: &'static str,
    pub name: String,
    /// Text stands on the left and may be wrapped; figures stand on the right.
    pub is_text: bool,
    pub cells: Vec<String>,
}

impl Column {
    pub fn of<T>(over: &'static str, name: &str, rows: &[T], cell: impl Fn(&T) -> String) -> Self {
        Self { over, name: name.to_owned(), is_text: false, cells: rows.iter().map(cell).collect() }
    }

    pub fn text<T>(name: &str, rows: &[T], cell: impl Fn(&T) -> String) -> Self {
        Self { is_text: true, ..Self::of("", name, rows, cell) }
    }
}

impl Table {
    pub fn row_count(&self) -> usize {
        self.columns.first().map_or(0, |column| column.cells.len())
    }
}

impl Document {
    pub(super) fn push(&mut self, part: Part) {
        self.parts.push(part);
    }

    /// A table without rows is left out.
    pub(super) fn table(&mut self, title: &str, keys: Vec<Column>, figures: Vec<Column>) {
        let table =
            Table { title: title.to_owned(), keys: keys.len(), columns: keys.into_iter().chain(figures).collect() };
        if table.row_count() > 0 {
            self.push(Part::Table(table));
        }
    }

    pub(super) fn has_few_samples(&self) -> bool {
        let tables =
            self.parts.iter().filter_map(|part| if let Part::Table(table) = part { Some(table) } else { None });
        let figures = tables.flat_map(|table| &table.columns).filter(|column| !column.is_text);
        figures.flat_map(|column| &column.cells).any(|cell| cell.ends_with(FEW_SAMPLES))
    }

    pub(super) fn markdown(&self) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Title(text) => format!("## {}\n", for_markdown(text)),
            Part::Text(text) | Part::Footnote(text) => format!("{}\n", for_markdown(text)),
            Part::Warning(text) => format!("> {}\n", for_markdown(text)),
            Part::Table(table) => {
                let line = |cell: &dyn Fn(&Column) -> String| {
                    format!("| {} |\n", table.columns.iter().map(cell).collect::<Vec<_>>().join(" | "))
                };
                let mut text = format!("### {}\n\n", for_markdown(&table.title));
                text += &line(&|column| for_markdown(format!("{} {}", column.over, column.name).trim()));
                text += &line(&|column| if column.is_text { ":--" } else { "--:" }.to_owned());
                text.extend((0..table.row_count()).map(|row| line(&|column| for_markdown(&column.cells[row]))));
                text
            }
        });
        parts.collect::<Vec<_>>().join("\n")
    }
}

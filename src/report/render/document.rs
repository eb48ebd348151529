//! The format-neutral form of a report: headings, paragraphs and tables.

/// This mark follows a figure that is based on too few samples.
pub const FEW_SAMPLES: char = '*';
/// The cell for a value that is not known.
pub const UNKNOWN: &str = "-";

/// The name of the last row of a table, which sums the others.
pub const TOTAL: &str = "Total";

/// Owns a report's parts, in reading order. `Printable::document` builds it, and `markdown` or `terminal` writes it.
/// Its text is not escaped, because each format escapes in its own way.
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
    /// The number of leading columns that identify a row. They are repeated when a wide table is split.
    pub keys: usize,
}

#[derive(Clone)]
pub(super) struct Column {
    /// A heading that spans this column and its neighbours with the same heading. It is empty if there is none.
    pub heading: &'static str,
    pub name: String,
    /// Text is aligned left and may be wrapped. GroupColumns are aligned right and are never wrapped.
    pub is_text: bool,
    pub cells: Vec<String>,
}

impl Column {
    pub fn figures<T>(heading: &'static str, name: &str, rows: &[T], cell: impl Fn(&T) -> String) -> Self {
        Self { heading, name: name.to_owned(), is_text: false, cells: rows.iter().map(cell).collect() }
    }

    pub fn text<T>(name: &str, rows: &[T], cell: impl Fn(&T) -> String) -> Self {
        Self { is_text: true, ..Self::figures("", name, rows, cell) }
    }

    pub fn has_few_samples(&self) -> bool {
        !self.is_text && self.cells.iter().any(|cell| cell.ends_with(FEW_SAMPLES))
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

    /// Adds a table, unless it has no rows.
    pub(super) fn table(&mut self, title: &str, keys: Vec<Column>, figures: Vec<Column>) {
        let table =
            Table { title: title.to_owned(), keys: keys.len(), columns: keys.into_iter().chain(figures).collect() };
        if table.row_count() > 0 {
            self.push(Part::Table(table));
        }
    }

    pub(super) fn has_few_samples(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part, Part::Table(table) if table.columns.iter().any(Column::has_few_samples)))
    }
}

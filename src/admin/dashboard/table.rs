//! Tables. `assets/tables.js` sorts and downloads them in the browser, from the exact values that `figure` puts in cells.

use maud::{Markup, html};

use super::view::{Link, MAX_ROWS};

/// Builds a table one column at a time. Add columns with `text` and `figure`, and then call `draw`.
pub struct Table<'a, Row> {
    rows: &'a [Row],
    columns: Vec<Column>,
    all_rows: Option<Link>,
    ends_in_total: bool,
    download: Option<Link>,
}

struct Column {
    heading: String,
    is_text: bool,
    cells: Vec<Markup>,
    sort: Option<Sort>,
}

/// How the server sorts a list by a column. The browser cannot, because it has only one page.
pub struct Sort {
    pub link: Link,
    /// It is `None` unless the list is sorted by this column now.
    pub is_ascending: Option<bool>,
}

impl<'a, Row> Table<'a, Row> {
    pub fn of(rows: &'a [Row]) -> Self {
        Self { rows, columns: vec![], all_rows: None, ends_in_total: false, download: None }
    }

    pub fn text(self, heading: &str, cell: impl Fn(&Row) -> Markup) -> Self {
        self.column(heading, true, cell)
    }

    pub fn figure(self, heading: &str, cell: impl Fn(&Row) -> Markup) -> Self {
        self.column(heading, false, cell)
    }

    fn column(mut self, heading: &str, is_text: bool, cell: impl Fn(&Row) -> Markup) -> Self {
        let cells = self.rows.iter().map(cell).collect();
        self.columns.push(Column { heading: heading.into(), is_text, cells, sort: None });
        self
    }

    /// Applies to the column that was added last.
    pub fn sorted(mut self, sort: Option<Sort>) -> Self {
        if let Some(column) = self.columns.last_mut() {
            column.sort = sort;
        }
        self
    }

    /// Says that the rows may be only some of the table's. A download then starts at `first_page`.
    pub fn part_of(self, first_page: Link) -> Self {
        Self { all_rows: Some(first_page.with("rows", &MAX_ROWS.to_string())), ..self }
    }

    /// Keeps the last row at the foot, however the others are sorted.
    pub fn ending_in_total(self) -> Self {
        Self { ends_in_total: true, ..self }
    }

    /// Offers the server's own CSV, in place of the one that the browser would make.
    pub fn downloaded_from(self, link: Link) -> Self {
        Self { download: Some(link), ..self }
    }

    pub fn draw(self) -> Markup {
        let row = |row: usize| {
            html! { tr { @for column in &self.columns { td class=[column.class()] { (column.cells[row]) } } } }
        };
        let in_body = self.rows.len().saturating_sub(self.ends_in_total.into());
        html! {
            div.table {
                div.scroll { table data-all-rows=[&self.all_rows] {
                    thead { tr { @for column in &self.columns { (column.heading()) } } }
                    tbody { @for index in 0..in_body { (row(index)) } }
                    @if in_body < self.rows.len() { tfoot { (row(in_body)) } }
                } }
                @if let Some(link) = &self.download { a.download href=(link) download { "Download CSV" } }
            }
        }
    }
}

impl Column {
    fn class(&self) -> Option<&'static str> {
        if self.is_text { Some("text") } else { None }
    }

    fn heading(&self) -> Markup {
        let is_ascending = self.sort.as_ref().and_then(|sort| sort.is_ascending);
        let order = is_ascending.map(|is_ascending| if is_ascending { "ascending" } else { "descending" });
        html! {
            th scope="col" class=[self.class()] aria-sort=[order] {
                @if let Some(sort) = &self.sort { a href=(sort.link) { (self.heading) } } @else { (self.heading) }
            }
        }
    }
}

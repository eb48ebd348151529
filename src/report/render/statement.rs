//! Lays out a statement.

use anyhow::Result;

use super::{
    Printable, csv,
    document::{Column, Document, Part, TOTAL},
    group_tables::{at_least, or_dash},
};
use crate::{
    config::Period,
    record::Usd,
    report::{
        Dimension, Note,
        statement::{Reconciliation, ShownRow, Statement, StatementRow},
        text,
    },
};

impl Printable for Statement {
    fn document(&self) -> Document {
        let mut document = Document::default();
        let filter =
            if self.conditions.is_empty() { String::new() } else { format!(" where {}", self.conditions.join(", ")) };
        document.push(Part::Title(format!(
            "Statement for {}{filter}, in {}",
            self.month,
            text::zone_name(&self.timezone)
        )));
        document.push(Part::Text(self.headline()));
        for note in &self.notes {
            document.push(Part::Warning(note.message.clone()));
        }
        if !self.rows.is_empty() {
            self.add_charges(&mut document);
        }
        add_invoices(&mut document, &self.invoices);
        document
    }

    /// Only the keys can hold users' text. An amount stays as it is, so that a negative one is still a number.
    fn rows(&self) -> Result<Vec<Vec<String>>> {
        let figures = |row: &StatementRow| csv::flatten(&StatementRow { key: Vec::new(), ..row.clone() });
        let line = |keys: Vec<String>, figures: Vec<String>| {
            keys.iter().map(|key| text::for_csv(key).into_owned()).chain(figures).collect()
        };
        // The month has a column even where it is no key, so that the files of several months can be joined.
        let has_month = self.by.contains(&Dimension::Time(Period::Month));
        let mut names: Vec<_> = self.by.iter().map(ToString::to_string).collect();
        names.extend((!has_month).then(|| "month".to_owned()));

        let mut rows = vec![line(names, figures(&self.total)?.into_iter().map(|(name, _)| name).collect())];
        for row in self.rows.iter().chain([&self.total]) {
            let mut keys: Vec<_> = row.key.iter().map(|(_, value)| value.clone()).collect();
            if keys.is_empty() {
                keys.push(TOTAL.to_owned());
                keys.resize(self.by.len(), String::new());
            }
            keys.extend((!has_month).then(|| self.month.clone()));
            rows.push(line(keys, figures(row)?.into_iter().map(|(_, figure)| figure).collect()));
        }
        Ok(rows)
    }

    fn notes(&self) -> Vec<&Note> {
        self.notes.iter().collect()
    }
}

impl Statement {
    fn add_charges(&self, document: &mut Document) {
        let rows = self.shown_rows();
        let parts = ["usage", "idle", "extra", "adjustment"].into_iter().enumerate();
        let mut figures: Vec<_> =
            parts.map(|(index, name)| Column::figures("", name, &rows, |row| row.parts[index].clone())).collect();
        // Words in all three columns would not fit a screen.
        let bounded =
            |is_lower_bound: bool, amount: String| if is_lower_bound { format!("≥{amount}") } else { amount };
        let previous =
            |row: &ShownRow| or_dash(row.previous_total.clone(), |total| bounded(row.exact.previous_is_partial, total));
        let per_success = |ShownRow { exact, .. }: &ShownRow| {
            or_dash(exact.cost_per_successful_task_usd, |cost| bounded(exact.cost_is_partial, text::usd(cost)))
        };
        figures.extend([
            Column::figures("", "total", &rows, |row| at_least(row.exact.cost_is_partial, row.total.clone())),
            Column::figures("", &self.previous_month, &rows, previous),
            Column::figures("", "successes", &rows, |row| text::count(row.exact.successful_tasks)),
            Column::figures("", "per success", &rows, per_success),
        ]);
        let by = self.by.iter().map(ToString::to_string).collect::<Vec<_>>().join(" / ");
        let key = Column::text(&by, &rows, |row| row.name().unwrap_or_else(|| TOTAL.to_owned()));
        document.table("Charges", vec![key], figures);
    }
}

fn add_invoices(document: &mut Document, rows: &[Reconciliation]) {
    let amount =
        |heading, name, of: fn(&Reconciliation) -> Usd| Column::figures(heading, name, rows, |row| text::usd(of(row)));
    let difference = |row: &Reconciliation| {
        let sign = if row.difference_usd > Usd::ZERO { "+" } else { "" };
        let amount = format!("{sign}{}", text::usd(row.difference_usd));
        if row.ledger_usd == Usd::ZERO {
            return amount;
        }
        format!("{amount} ({:+.1}%)", row.difference_usd.to_f64() / row.ledger_usd.to_f64() * 100.0)
    };
    let figures = vec![
        amount("", "invoice", |row| row.invoice_usd),
        amount("", "ledger", |row| row.ledger_usd),
        Column::figures("", "difference", rows, difference),
        amount("in the ledger", "estimated", |row| row.estimated_usd),
        amount("in the ledger", "partial", |row| row.partial_usd),
        Column::figures("missing from it", "unpriced", rows, |row| text::counted(row.unpriced_attempts, "attempt")),
        amount("missing from it", "unwatched", |row| row.unwatched_usd),
    ];
    document.table("Invoices", vec![Column::text("backend", rows, |row| row.backend.clone())], figures);
}

//! Lays out a comparison: its conclusions and warnings, a table of the two sides, and a table of the measures.

use anyhow::Result;

use super::{
    Printable, csv,
    document::{Column, Document, Part},
    group_tables::{or_dash, outcomes},
    scorecard::scope,
};
use crate::report::{
    Note,
    compare::{Amount, Comparison, Finding, Measure, Unit},
    text,
};

impl Printable for Comparison {
    fn document(&self) -> Document {
        let mut document = Document::default();
        let title =
            format!("Comparison by {}{}", self.by, scope(&self.conditions, self.since, self.until, &self.timezone));
        document.push(Part::Title(title));
        for note in &self.conclusions {
            document.push(Part::Text(note.message.clone()));
        }
        for note in self.warnings.iter().chain(&self.notes) {
            document.push(Part::Warning(note.message.clone()));
        }
        self.add_sides(&mut document);
        self.add_measures(&mut document);
        document.push(Part::Footnote(
            "A difference is clear when its whole interval is further from zero than the measurement error: 2% of the \
             smaller figure, or the clock's error if that is larger. For shares, the interval only has to exclude zero."
                .into(),
        ));
        document
    }

    fn rows(&self) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for measure in &self.measures {
            let (mut names, mut cells): (Vec<_>, Vec<_>) = csv::flatten(measure)?.into_iter().unzip();
            names.extend(["a", "b"].map(str::to_owned));
            cells.extend([&self.a, &self.b].map(|side| text::for_csv(&side.value).into_owned()));
            if rows.is_empty() {
                rows.push(names);
            }
            rows.push(cells);
        }
        Ok(rows)
    }

    fn notes(&self) -> Vec<&Note> {
        self.conclusions.iter().chain(&self.warnings).chain(&self.notes).collect()
    }
}

impl Comparison {
    fn add_sides(&self, document: &mut Document) {
        let sides = [("A", &self.a), ("B", &self.b)];
        let keys = vec![
            Column::text("", &sides, |(letter, _)| (*letter).to_owned()),
            Column::text(&self.by.to_string(), &sides, |(_, side)| side.value.clone()),
        ];
        let counted = if self.counts_attempts { "attempts" } else { "requests" };
        let figures = vec![
            Column::figures("", counted, &sides, |(_, side)| text::count(side.group.requests)),
            Column::figures("", "tasks", &sides, |(_, side)| text::count(side.group.tasks.settled())),
            Column::figures("warm-up left out", counted, &sides, |(_, side)| text::count(side.warmup_requests)),
            Column::figures("warm-up left out", "tasks", &sides, |(_, side)| text::count(side.warmup_tasks)),
            Column::figures("", "tokens/s", &sides, |(_, side)| or_dash(side.group.output_tokens_per_s, text::number)),
            Column::figures("verdicts", "reported", &sides, |(_, side)| {
                or_dash(side.group.reported_verdict_share, text::percent)
            }),
            Column::figures("cost", "estimated", &sides, |(_, side)| {
                or_dash(side.group.estimated_cost_share, text::percent)
            }),
            Column::text("outcomes", &sides, |(_, side)| outcomes(&side.group)),
        ];
        document.table("Sides", keys, figures);
    }

    fn add_measures(&self, document: &mut Document) {
        let rows = &self.measures;
        let figures = vec![
            Column::figures("", "A", rows, |row| or_dash(row.a.value, |value| row.show(value, false))),
            Column::figures("", "B", rows, |row| or_dash(row.b.value, |value| row.show(value, false))),
            Column::figures("B minus A", "", rows, |row| or_dash(row.difference.value, |value| row.show(value, true))),
            Column::figures("B minus A", &format!("{}% interval", self.confidence * 100.0), rows, |row| {
                let bounds = row.difference.low.zip(row.difference.high);
                or_dash(bounds, |(low, high)| format!("{} to {}", row.show(low, true), row.show(high, true)))
            }),
            Column::figures("", "finding", rows, |row| row.finding.as_str().to_owned()),
        ];
        document.table("Figures", vec![Column::text("", rows, Measure::title)], figures);
    }
}

impl Measure {
    fn title(&self) -> String {
        match self.unit {
            Unit::Ms => format!("{}, ms", self.label),
            Unit::Share => format!("{}, %", self.label),
            Unit::TokensPerS | Unit::Usd => self.label.to_owned(),
        }
    }

    fn show(&self, amount: Amount, is_signed: bool) -> String {
        let (text, is_positive) = match amount {
            Amount::Money(usd) => (text::usd(usd), usd.picos() > 0),
            Amount::Number(share) if self.unit == Unit::Share => (text::number(share * 100.0), share > 0.0),
            Amount::Number(number) => (text::number(number), number > 0.0),
        };
        if is_signed && is_positive { format!("+{text}") } else { text }
    }
}

impl Finding {
    fn as_str(self) -> &'static str {
        match self {
            Self::ABetter => "A is better",
            Self::BBetter => "B is better",
            Self::NoClearDifference => "no clear difference",
            Self::TooFewSamples => "too few samples",
            Self::CostIncomplete => "cost incomplete",
            Self::NotComparable => "not comparable",
        }
    }
}

//! Lays out a comparison: its conclusions and warnings, and tables of the sides, the measures and the flips.

use anyhow::Result;

use super::{
    Printable, csv,
    document::{Column, Document, Part},
    group_tables::{or_dash, outcomes},
    scorecard::scope,
};
use crate::report::{
    Note,
    compare::{Amount, Comparison, Finding, FlipSide, Measure, Resampling, Unit},
    text,
};

const MAX_FLIPS_SHOWN: usize = 20;

impl Printable for Comparison {
    fn document(&self) -> Document {
        let mut document = Document::default();
        let title =
            format!("Comparison by {}{}", self.by, scope(&self.conditions, self.since, self.until, &self.timezone));
        document.push(Part::Title(title));
        for note in &self.conclusions {
            document.push(Part::Text(note.message.clone()));
        }
        if let Some(pairing) = self.describe_pairing() {
            document.push(Part::Text(pairing));
        }
        for note in self.warnings.iter().chain(&self.notes) {
            document.push(Part::Warning(note.message.clone()));
        }
        self.add_sides(&mut document);
        self.add_measures(&mut document);
        self.add_flips(&mut document);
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
    fn describe_pairing(&self) -> Option<String> {
        if self.resampled == Resampling::Prompts {
            return Some("The repeats of a prompt count as one sample.".into());
        }
        let paired = self.paired?;
        let how = if self.resampled == Resampling::PairedPrompts { ", and are compared within each" } else { "" };
        Some(format!(
            "The sides share {}{how}. Only A passed {}, and only B passed {}.",
            text::counted(paired.prompts, "prompt"),
            text::count(paired.a_only),
            text::count(paired.b_only)
        ))
    }

    fn add_flips(&self, document: &mut Document) {
        let rows = &self.flipped[..self.flipped.len().min(MAX_FLIPS_SHOWN)];
        let task = |side: &FlipSide| or_dash(side.task_id.as_deref(), str::to_owned);
        let passed = |side: &FlipSide| format!("{} of {}", text::count(side.passed), text::count(side.repeats));
        let keys = vec![
            Column::text("task of A", rows, |flip| task(&flip.a)),
            Column::text("task of B", rows, |flip| task(&flip.b)),
        ];
        let figures = vec![
            Column::figures("passed", "A", rows, |flip| passed(&flip.a)),
            Column::figures("passed", "B", rows, |flip| passed(&flip.b)),
        ];
        let all = self.paired.map_or(0, |paired| paired.a_only + paired.b_only);
        let mut title = "Verdicts that flipped".to_owned();
        if all > rows.len() as u64 {
            title += &format!(": the first {} of {} (--format json has more)", rows.len(), text::count(all));
        }
        document.table(&title, keys, figures);
    }

    fn add_sides(&self, document: &mut Document) {
        let sides = [("A", &self.a), ("B", &self.b)];
        let keys = vec![
            Column::text("", &sides, |(letter, _)| (*letter).to_owned()),
            Column::text(&self.by.to_string(), &sides, |(_, side)| side.value.clone()),
        ];
        let counted = if self.counts_attempts { "attempts" } else { "requests" };
        let mut figures = vec![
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
        ];
        if sides.iter().any(|(_, side)| side.idle_share > Some(0.0)) {
            figures.push(Column::figures("cost", "idle", &sides, |(_, side)| or_dash(side.idle_share, text::percent)));
        }
        figures.push(Column::text("outcomes", &sides, |(_, side)| outcomes(&side.group)));
        document.table("Sides", keys, figures);
    }

    fn add_measures(&self, document: &mut Document) {
        let rows: &[&Measure] = &Vec::from_iter(self.measures.iter().filter(|measure| !measure.is_redundant()));
        let figures = vec![
            Column::figures("", "A", rows, |row| or_dash(row.a.value, |value| row.show(value, false))),
            Column::figures("", "B", rows, |row| or_dash(row.b.value, |value| row.show(value, false))),
            // A table that is too wide is split, which must not part the finding from the figures.
            Column::figures("", "finding", rows, |row| row.finding.as_str().to_owned()),
            Column::figures("B minus A", "", rows, |row| or_dash(row.difference.value, |value| row.show(value, true))),
            Column::figures("B minus A", &format!("{}% interval", self.confidence * 100.0), rows, |row| {
                let bounds = row.difference.low.zip(row.difference.high);
                or_dash(bounds, |(low, high)| format!("{} to {}", row.show(low, true), row.show(high, true)))
            }),
        ];
        document.table("Figures", vec![Column::text("", rows, |row| row.title())], figures);
    }
}

impl Measure {
    /// Returns text such as `ttft_ms.p50: A has 120 and B has 180 (+60, interval +41 to +77)`.
    pub fn describe(&self) -> String {
        let suffix = if self.unit == Unit::Share { "%" } else { "" };
        let show = |amount, is_signed| or_dash(amount, |amount| self.show(amount, is_signed) + suffix);
        format!(
            "{}: A has {} and B has {} ({}, interval {} to {})",
            self.name,
            show(self.a.value, false),
            show(self.b.value, false),
            show(self.difference.value, true),
            show(self.difference.low, true),
            show(self.difference.high, true)
        )
    }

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

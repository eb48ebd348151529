//! The pieces that pages are made of.

use maud::{Markup, Render, html};

use super::{chart::Tone, figure, view::Link};
use crate::{
    record::{Labels, Outcome, Verdict},
    task::Task,
};

pub fn card(title: impl Render, explanation: &str, body: Markup) -> Markup {
    html! {
        section.card {
            header { h2 { (title) } @if !explanation.is_empty() { p { (explanation) } } }
            (body)
        }
    }
}

/// A headline figure, for a `dl.tiles`.
pub fn tile(name: &str, figure: impl Render, details: &[Markup]) -> Markup {
    html! { div { dt { (name) } dd.figure { (figure) } @for detail in details { dd.detail { (detail) } } } }
}

pub fn facts<'a>(rows: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in rows { dt { (name) } dd { (value) } } } }
}

pub fn tabs<'a>(name: &str, choices: impl IntoIterator<Item = (&'a str, Link, bool)>) -> Markup {
    html! {
        nav.tabs aria-label=(name) {
            @for (title, link, is_current) in choices {
                a href=(link) aria-current=[is_current.then_some("true")] { (title) }
            }
        }
    }
}

pub fn aside(text: impl Render) -> Markup {
    html! { p.aside { (text) } }
}

/// A table, built a column at a time.
pub struct Table<'a, Row> {
    rows: &'a [Row],
    columns: Vec<Column>,
}

struct Column {
    heading: String,
    is_text: bool,
    cells: Vec<Markup>,
}

impl<'a, Row> Table<'a, Row> {
    pub fn of(rows: &'a [Row]) -> Self {
        Self { rows, columns: vec![] }
    }

    pub fn text(self, heading: &str, cell: impl Fn(&Row) -> Markup) -> Self {
        self.column(heading, true, cell)
    }

    pub fn figure(self, heading: &str, cell: impl Fn(&Row) -> Markup) -> Self {
        self.column(heading, false, cell)
    }

    fn column(mut self, heading: &str, is_text: bool, cell: impl Fn(&Row) -> Markup) -> Self {
        self.columns.push(Column { heading: heading.into(), is_text, cells: self.rows.iter().map(cell).collect() });
        self
    }

    pub fn draw(self) -> Markup {
        html! {
            div.scroll { table {
                thead { tr {
                    @for column in &self.columns { th scope="col" class=[column.class()] { (column.heading) } }
                } }
                tbody {
                    @for row in 0..self.rows.len() {
                        tr { @for column in &self.columns { td class=[column.class()] { (column.cells[row]) } } }
                    }
                }
            } }
        }
    }
}

impl Column {
    fn class(&self) -> Option<&'static str> {
        self.is_text.then_some("text")
    }
}

/// A word with a coloured dot. The word carries the meaning, so that colour is never needed.
pub fn state(tone: Tone, word: impl Render) -> Markup {
    html! { span.state.(tone) { (word) } }
}

pub fn outcome_tone(outcome: Outcome) -> Tone {
    match outcome {
        Outcome::Ok => Tone::Green,
        Outcome::Length => Tone::Amber,
        Outcome::Cancelled | Outcome::Unmeasured => Tone::Grey,
        _ => Tone::Red,
    }
}

pub fn outcome(outcome: Outcome) -> Markup {
    state(outcome_tone(outcome), outcome.as_str())
}

pub fn verdict_tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Success => Tone::Green,
        Verdict::Failure => Tone::Red,
        Verdict::Abandoned => Tone::Amber,
        Verdict::Unknown => Tone::Grey,
    }
}

pub fn verdict(task: &Task) -> Markup {
    task.verdict().map_or(state(Tone::Pale, "open"), |verdict| state(verdict_tone(verdict), verdict.as_str()))
}

pub fn notice(text: impl Render) -> Markup {
    html! { p.notice { (text) } }
}

pub fn labels(labels: &Labels) -> Markup {
    let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    figure::name(Some(&*pairs.join(", ")).filter(|text| !text.is_empty()))
}

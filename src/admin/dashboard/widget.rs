//! The HTML components that pages are built from.

use maud::{Markup, Render, html};

pub use super::table::Table;
use super::{chart::Color, figure, view::Link};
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

/// Renders a headline figure. It must be placed inside a `dl.tiles`.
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

/// Renders a word with a coloured dot. The word carries the meaning, so that nobody depends on the colour.
pub fn state(color: Color, word: impl Render) -> Markup {
    html! { span.state.(color) { (word) } }
}

pub fn outcome_color(outcome: Outcome) -> Color {
    match outcome {
        Outcome::Ok => Color::Green,
        Outcome::Length => Color::Amber,
        Outcome::Cancelled | Outcome::Unmeasured => Color::Grey,
        _ => Color::Red,
    }
}

pub fn outcome(outcome: Outcome) -> Markup {
    state(outcome_color(outcome), outcome.as_str())
}

pub fn verdict_color(verdict: Verdict) -> Color {
    match verdict {
        Verdict::Success => Color::Green,
        Verdict::Failure => Color::Red,
        Verdict::Abandoned => Color::Amber,
        Verdict::Unknown => Color::Grey,
    }
}

pub fn verdict(task: &Task) -> Markup {
    match task.verdict() {
        Some(verdict) => state(verdict_color(verdict), verdict.as_str()),
        None => state(Color::Pale, "open"),
    }
}

/// Renders a message that was also written for a terminal, where backticks mark code.
pub fn prose(message: &str) -> Markup {
    html! {
        @for (index, piece) in message.split('`').enumerate() {
            @if index % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

/// Renders the links to a table's other pages. `first` is `None` on the first page, and `next` on the last.
pub fn pager(first: Option<Link>, next: Option<Link>) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            nav.tabs aria-label="More rows" {
                @if let Some(first) = first { a href=(first) { "First page" } }
                @if let Some(next) = next { a href=(next) rel="next" { "Next page" } }
            }
        }
    }
}

pub fn notice(text: impl Render) -> Markup {
    html! { p.notice { (text) } }
}

pub fn labels(labels: &Labels) -> Markup {
    let pairs: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    figure::name(Some(&*pairs.join(", ")).filter(|text| !text.is_empty()))
}

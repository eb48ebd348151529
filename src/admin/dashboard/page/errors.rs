//! Shows why requests and attempts failed.

use maud::{Markup, html};

use super::time_series;
use crate::{
    admin::dashboard::{
        chart::{Color, Unit},
        figure::{self, name},
        view::{Link, REQUESTS, View},
        widget::{Table, aside, card, facts},
    },
    live::Failure,
    record::{ErrorCause, Record},
    report::{Point, Scorecard, Series, text},
};

/// The most frequent causes get these colours in a chart, and the rest share one.
const COLORS: [Color; 4] = [Color::Red, Color::Amber, Color::Violet, Color::Sand];

/// Renders the errors of a window by cause, over time and in total.
pub fn render(view: &View, scorecard: &Scorecard) -> Markup {
    let total = &scorecard.total;
    let causes = total.error_causes.ranked();
    let table = Table::of(&causes)
        .text("Cause", |&(cause, _)| link(view.link(REQUESTS.path), cause))
        .text("Meaning", |(cause, _)| html! { span.soft { (cause.meaning()) } })
        .figure("Errors", |&(_, count)| figure::count(count))
        .figure("Share", |&(_, count)| figure::percent(count as f64 / total.errors as f64));
    html! {
        div.columns {
            (over_time(scorecard, &scorecard.series, "Errors by cause", false))
            (card("Why they failed", "", table.draw()))
        }
    }
}

/// Draws a series' errors, on top of its other rows if `shows_the_rest`. A cause has the same colour in all the charts
/// of one scorecard.
pub fn over_time(scorecard: &Scorecard, series: &Series, title: &str, shows_the_rest: bool) -> Markup {
    let occurs = |cause| series.points.iter().any(|point| point.error_causes.count(cause) > 0);
    let ranked = scorecard.total.error_causes.ranked();
    let (frequent, rare) = ranked.split_at(ranked.len().min(COLORS.len()));
    let mut parts = Vec::new();
    if shows_the_rest {
        parts.push((Color::Blue, Counted::NoError));
    }
    for (color, &(cause, _)) in COLORS.into_iter().zip(frequent).filter(|(_, (cause, _))| occurs(*cause)) {
        parts.push((color, Counted::Cause(cause)));
    }
    if rare.iter().any(|&(cause, _)| occurs(cause)) {
        parts.push((Color::Grey, Counted::Rare(rare)));
    }
    let names = parts.iter().map(|(color, counted)| (*color, counted.name()));
    let values = |point: &Point| Vec::from_iter(parts.iter().map(|(_, counted)| Some(counted.at(point) as f64)));
    time_series::columns(scorecard, series, title, Unit::Count, names, values, |count| text::count(count as u64))
}

/// What one part of a column counts.
enum Counted<'a> {
    NoError,
    Cause(ErrorCause),
    Rare(&'a [(ErrorCause, u64)]),
}

impl Counted<'_> {
    fn name(&self) -> &'static str {
        match self {
            Self::NoError => "Without an error",
            Self::Cause(cause) | Self::Rare([(cause, _)]) => cause.as_str(),
            Self::Rare(_) => "Rarer causes",
        }
    }

    fn at(&self, point: &Point) -> u64 {
        match self {
            Self::NoError => point.requests - point.errors,
            Self::Cause(cause) => point.error_causes.count(*cause),
            Self::Rare(causes) => causes.iter().map(|&(cause, _)| point.error_causes.count(cause)).sum(),
        }
    }
}

/// Names a cause, and links to the list of requests narrowed to it.
pub fn link(requests: Link, cause: ErrorCause) -> Markup {
    html! { a href=(requests.with("where", &format!("error_cause={cause}"))) { (cause) } }
}

/// Gives the cause of an instance's failure, with whatever else is known of it.
pub fn of_failure(failure: &Failure) -> Markup {
    html! {
        (failure.error.cause)
        @if let Some(status @ 300..) = failure.status { ", status " (status) }
        @if let Some(code) = &failure.error.code { ", " code { (code) } }
    }
}

/// Renders the errors of one request and its attempts, if there are any.
pub fn of_request(record: &Record) -> Markup {
    let mut rows = Vec::new();
    if let Some(cause) = record.error_cause() {
        rows.push(("The client got".to_owned(), describe(cause, record.error_code(), record.error_message())));
    }
    for (attempt, number) in record.attempts.iter().zip(1..) {
        let is_the_clients = record.attempts.len() == 1 && record.outcome == attempt.outcome;
        if let Some(cause) = attempt.error_cause().filter(|_| !is_the_clients) {
            rows.push((format!("Attempt {number}"), describe(cause, attempt.error_code(), attempt.error_message())));
        }
    }
    if rows.is_empty() {
        return html! {};
    }
    let has_message =
        record.error_message().is_some() || record.attempts.iter().any(|attempt| attempt.error_message().is_some());
    let body = html! {
        (facts(rows.iter().map(|(subject, error)| (subject.as_str(), error.clone()))))
        @if !has_message {
            (aside(html! { "An error's own message is kept only with " code { "record_error_messages = true" } "." }))
        }
    };
    card("What went wrong", "", body)
}

fn describe(cause: ErrorCause, code: Option<&str>, message: Option<&str>) -> Markup {
    html! {
        b { (cause) } ": " (cause.meaning()) "."
        @if let Some(code) = code { " The backend calls it " code { (code) } "." }
        @if let Some(message) = message { br; q { (name(message)) } }
    }
}

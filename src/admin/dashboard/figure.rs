//! Formats values as HTML. A value that is unknown, partial or based on few samples looks different from a certain one.

use jiff::{Timestamp, tz::TimeZone};
use maud::{Markup, Render, html};

use crate::{
    record::{Elapsed, Record, RequestId, UsageSource, Usd},
    report::{Distribution, text},
    task::Task,
};

pub fn or_dash<T>(value: impl Into<Option<T>>, format: impl FnOnce(T) -> String) -> Markup {
    match value.into() {
        Some(value) => html! { (format(value)) },
        None => dash(),
    }
}

fn dash() -> Markup {
    html! { span.soft.dash title="Not measured" { "–" } }
}

/// Shows a rounded figure, and keeps its exact value for sorting and downloading.
pub fn exact(value: impl Render, unit: Option<&str>, rounded: String) -> Markup {
    html! { data value=(value) data-unit=[unit] { (rounded) } }
}

pub fn time(elapsed: impl Into<Option<Elapsed>>) -> Markup {
    elapsed.into().map_or_else(dash, |elapsed| exact(elapsed.millis(), Some("ms"), text::time(elapsed)))
}

pub fn count(number: impl Into<Option<u64>>) -> Markup {
    number.into().map_or_else(dash, |number| exact(number, None, text::count(number)))
}

pub fn number(value: impl Into<Option<f64>>) -> Markup {
    value.into().map_or_else(dash, |value| exact(value, None, text::number(value)))
}

pub fn percent(share: impl Into<Option<f64>>) -> Markup {
    share.into().map_or_else(dash, |share| exact(share, Some("share"), text::percent(share)))
}

pub fn usd(amount: impl Into<Option<Usd>>) -> Markup {
    amount.into().map_or_else(dash, |amount| exact(amount.to_string(), Some("USD"), text::usd(amount)))
}

pub fn moment(at: Timestamp, zone: &TimeZone) -> Markup {
    let local = at.to_zoned_datetime(zone.clone());
    html! { time datetime=(local.strftime("%FT%T%.3f%:z")) { (local.strftime("%b %-d %T")) } }
}

/// Shows user-supplied text, escaped and isolated so that it cannot reorder or hide the text around it.
pub fn name<'a>(name: impl Into<Option<&'a str>>) -> Markup {
    match name.into() {
        Some(name) => html! { bdi { (text::for_terminal(name)) } },
        None => html! { span.soft { "(none)" } },
    }
}

pub fn percentile(distribution: &Distribution, percentile: u8) -> Markup {
    let figure = time(distribution.percentile(percentile));
    if distribution.has_too_few_for(percentile) {
        html! { span.few title={ "Only " (text::counted(distribution.count, "sample")) } { (figure) span data-text="too few samples" { "*" } } }
    } else {
        figure
    }
}

/// Returns a footnote for the asterisk that `percentile` adds, if `content` has one.
pub fn few_samples_note(content: &Markup) -> Markup {
    let has_mark = content.0.contains(r#"class="few""#);
    html! { @if has_mark { p.aside { "* Too few samples for this percentile: it is just the longest sample." } } }
}

/// `is_partial` is true if some of the cost has no known price.
fn cost(amount: Option<Usd>, is_partial: bool) -> Markup {
    match (amount, is_partial) {
        (None, true) => html! { span.soft { "unpriced" } },
        (Some(_), true) => html! { small { "at least " } (usd(amount)) },
        (_, false) => usd(amount),
    }
}

/// `is_final` is false until the share of an hourly price is known.
pub fn running_cost(amount: Option<Usd>, is_partial: bool, is_final: bool) -> Markup {
    match amount {
        None if !is_final => html! { span.soft { "pending" } },
        _ => cost(amount, is_partial || !is_final),
    }
}

pub fn request_cost(record: &Record) -> Markup {
    running_cost(record.cost(), record.cost_is_partial(), record.cost_is_final())
}

pub fn task_cost(task: &Task) -> Markup {
    running_cost(task.cost(), task.cost_is_partial(), task.cost_is_final())
}

/// Shows the end of the id, because version 7 UUIDs begin with the time and so look alike at the start.
pub fn short_id(id: RequestId) -> Markup {
    let id = id.to_string();
    html! { code title=(id) data-text=(id) { "…" (id[id.len() - 8..]) } }
}

pub fn tokens(tokens: Option<u64>, source: UsageSource) -> Markup {
    match tokens {
        Some(tokens) if source == UsageSource::Estimated => {
            html! { span title="Estimated" { "≈ " (count(tokens)) } }
        }
        _ => count(tokens),
    }
}

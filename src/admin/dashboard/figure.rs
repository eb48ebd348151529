//! Figures in pages. What is unknown, partial or rests on few samples looks different from what is sure.

use jiff::Timestamp;
use maud::{Markup, html};

use crate::{
    record::{Elapsed, Record, RequestId, UsageSource, Usd},
    report::{Distribution, text},
    task::Task,
};

pub fn known<T>(value: impl Into<Option<T>>, format: impl FnOnce(T) -> String) -> Markup {
    match value.into() {
        Some(value) => html! { (format(value)) },
        None => html! { span.soft title="Not measured" { "–" } },
    }
}

pub fn time(elapsed: impl Into<Option<Elapsed>>) -> Markup {
    known(elapsed, text::time)
}

pub fn count(number: impl Into<Option<u64>>) -> Markup {
    known(number, text::count)
}

pub fn number(value: impl Into<Option<f64>>) -> Markup {
    known(value, text::number)
}

pub fn percent(share: impl Into<Option<f64>>) -> Markup {
    known(share, text::percent)
}

pub fn usd(amount: impl Into<Option<Usd>>) -> Markup {
    known(amount, text::usd)
}

pub fn moment(at: Timestamp) -> Markup {
    html! { time datetime=(at) { (at.strftime("%b %-d %T")) } }
}

/// Text that a user chose. It cannot reorder or hide what stands beside it.
pub fn name<'a>(name: impl Into<Option<&'a str>>) -> Markup {
    match name.into() {
        Some(name) => html! { bdi { (text::for_terminal(name)) } },
        None => html! { span.soft { "(none)" } },
    }
}

pub fn percentile(distribution: &Distribution, percentile: u8) -> Markup {
    let figure = time(distribution.percentile(percentile));
    if distribution.has_too_few_for(percentile) {
        html! { span.few title={ "Only " (text::counted(distribution.count, "sample")) } { (figure) "*" } }
    } else {
        figure
    }
}

/// Explains the mark that `percentile` makes, if `content` has one.
pub fn few_samples_note(content: &Markup) -> Markup {
    let has_mark = content.0.contains(r#"class="few""#);
    html! { @if has_mark { p.aside { "* Too few samples for this percentile: it is merely the longest." } } }
}

/// `is_partial` says that some of it has no known price.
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
    running_cost(record.cost(), record.is_unpriced(), record.cost_is_final())
}

pub fn task_cost(task: &Task) -> Markup {
    running_cost(task.cost(), task.cost_is_partial(), task.cost_is_final())
}

/// Version 7 ids begin with the time, so it is their ends that tell them apart.
pub fn short_id(id: RequestId) -> Markup {
    let id = id.to_string();
    html! { code title=(id) { "…" (id[id.len() - 8..]) } }
}

pub fn tokens(tokens: Option<u64>, source: UsageSource) -> Markup {
    match tokens {
        Some(tokens) if source == UsageSource::Estimated => {
            html! { span title="Estimated" { "≈ " (text::count(tokens)) } }
        }
        _ => count(tokens),
    }
}

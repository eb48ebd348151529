//! The tables that have a row for each request or task.

use maud::{Markup, html};

use super::steps;
use crate::{
    admin::dashboard::{
        figure::{self, count, name, time},
        table::{Sort, Table},
        view::View,
        widget::{outcome, verdict},
    },
    record::{Record, TaskSource},
    report::SortKey,
    task::Task,
};

/// Says how the server sorts a table by a column, if it does.
pub type Sorter<'a> = &'a dyn Fn(SortKey) -> Option<Sort>;

pub const UNSORTED: Sorter = &|_| None;

pub fn request_table<'a>(view: &View, requests: &'a [Record], with_task: bool, sort: Sorter) -> Table<'a, Record> {
    let mut table = Table::of(requests)
        .text("Request", |record| html! { a href=(view.request_link(record.id)) { (figure::short_id(record.id)) } })
        .text("Arrived", |record| figure::moment(record.arrived_at, &view.zone))
        .sorted(sort(SortKey::Time));
    if with_task {
        let link = |record: &Record| task_link(view, record.tenant.as_deref(), &record.task_id, record.task_source);
        table = table.text("Task", link);
    }
    table
        .text("Model", |record| name(record.model.as_deref()))
        .text("Backend", backends)
        .text("Outcome", |record| {
            html! { (outcome(record.outcome)) @if let Some(cause) = record.error_cause() { small { " " (cause) } } }
        })
        .figure("TTFT", |record| time(record.first_token))
        .sorted(sort(SortKey::Start))
        .figure("Longest silence", |record| time(record.longest_silence()))
        .sorted(sort(SortKey::Silence))
        .figure("Total", |record| time(record.total))
        .sorted(sort(SortKey::Duration))
        .figure("Input", |record| figure::tokens(record.usage().input, record.usage_source()))
        .sorted(sort(SortKey::Input))
        .figure("Cached", steps::cache_note)
        .figure("Output", |record| figure::tokens(record.usage().output, record.usage_source()))
        .sorted(sort(SortKey::Output))
        .figure("Cost", figure::request_cost)
        .sorted(sort(SortKey::Cost))
}

/// Names every backend that was tried, since a filter on any of them lists the request.
fn backends(record: &Record) -> Markup {
    let mut tried: Vec<_> = record.attempts.iter().map(|attempt| attempt.backend.as_str()).collect();
    tried.dedup();
    html! {
        (name(Some(&*tried.join(" → ")).filter(|names| !names.is_empty())))
        @if record.attempts.len() > 1 { small { " " (record.attempts.len()) " attempts" } }
    }
}

pub fn task_table<'a>(view: &View, tasks: &'a [Task], sort: Sorter) -> Table<'a, Task> {
    let mut table = Table::of(tasks)
        .text("Task", |task| task_link(view, task.key.tenant.as_deref(), &task.key.id, task.source))
        .text("Ended", |task| figure::moment(task.ended_at, &view.zone))
        .sorted(sort(SortKey::Time))
        .text("Type", |task| name(task.task_type.as_deref()));
    if tasks.iter().any(|task| task.key.tenant.is_some()) {
        table = table.text("Tenant", |task| name(task.key.tenant.as_deref()));
    }
    table
        .text("Verdict", |task| {
            html! {
                (verdict(task))
                @if task.settled { @if let Some(judgement) = task.judgement { small { " " (judgement.source) } } }
            }
        })
        .figure("Calls", |task| count(task.calls))
        .figure("Repeated", |task| count(task.repeated_calls()))
        .sorted(sort(SortKey::RepeatedCalls))
        .figure("Requests", |task| count(task.requests))
        .figure("Attempts", |task| count(task.attempts))
        .figure("Duration", |task| time(task.duration()))
        .sorted(sort(SortKey::Duration))
        .figure("Cost", figure::task_cost)
        .sorted(sort(SortKey::Cost))
        .figure("Wasted", |task| figure::usd(task.wasted_cost()))
}

fn task_link(view: &View, tenant: Option<&str>, id: &str, source: TaskSource) -> Markup {
    // A request that is a task of its own gives the task its long id, so shorten that.
    let label = match id.parse() {
        Ok(request_id) if !source.is_named() => figure::short_id(request_id),
        _ => name(id),
    };
    html! { a href=(view.task_link(tenant, id)) { (label) } }
}

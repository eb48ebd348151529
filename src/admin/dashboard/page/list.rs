//! The Requests and Tasks pages, which list the newest, slowest, failed or most expensive ones.

use maud::{Markup, html};

use super::{empty, steps};
use crate::{
    admin::{
        dashboard::{
            Context,
            figure::{self, count, name, time},
            view::{TASKS, View},
            widget::{Table, aside, card, outcome, tabs, verdict},
        },
        error::AdminError,
        listing::Rows,
    },
    ledger::Cursor,
    record::{Record, TaskSource},
    report::{Scorecard, Top},
    task::Task,
};

/// A top list. Unlike the list of the newest, it takes a pass over the whole window.
pub struct Ranking {
    /// The value of the URL parameter `list`.
    word: &'static str,
    tab: &'static str,
    title: &'static str,
    rows: fn(&Top) -> Ranked<'_>,
}

enum Ranked<'a> {
    Requests(&'a [Record]),
    Tasks(&'a [Task]),
}

const OF_REQUESTS: [Ranking; 4] = [
    Ranking {
        word: "slowest-start",
        tab: "Slowest to start",
        title: "The longest waits for a first token, whether or not one came",
        rows: |top| Ranked::Requests(&top.slowest_starts),
    },
    Ranking {
        word: "slowest",
        tab: "Slowest",
        title: "The longest requests",
        rows: |top| Ranked::Requests(&top.slowest_requests),
    },
    Ranking {
        word: "failed",
        tab: "Failed",
        title: "The latest errors",
        rows: |top| Ranked::Requests(&top.failed_requests),
    },
    Ranking {
        word: "dearest",
        tab: "Most expensive",
        title: "The most expensive requests",
        rows: |top| Ranked::Requests(&top.costliest_requests),
    },
];

const OF_TASKS: [Ranking; 4] = [
    Ranking {
        word: "slowest",
        tab: "Slowest",
        title: "The longest tasks",
        rows: |top| Ranked::Tasks(&top.slowest_tasks),
    },
    Ranking {
        word: "failed",
        tab: "Failed",
        title: "The latest failed and abandoned tasks",
        rows: |top| Ranked::Tasks(&top.failed_tasks),
    },
    Ranking {
        word: "dearest",
        tab: "Most expensive",
        title: "The most expensive tasks",
        rows: |top| Ranked::Tasks(&top.costliest_tasks),
    },
    Ranking {
        word: "looping",
        tab: "Looping",
        title: "The tasks with the most repeated calls",
        rows: |top| Ranked::Tasks(&top.looping_tasks),
    },
];

/// Returns the top list that the URL asks for, or `None` for the list of the newest.
pub fn ranking(view: &View) -> Result<Option<&'static Ranking>, AdminError> {
    let Some(word) = view.parameters.get("list").filter(|word| *word != "newest") else { return Ok(None) };
    if let Some(ranking) = rankings(view).iter().find(|ranking| ranking.word == word) {
        return Ok(Some(ranking));
    }
    let words: Vec<_> = rankings(view).iter().map(|ranking| ranking.word).collect();
    Err(AdminError::bad_parameter(format!("{word:?} is not a list; use newest, {}", words.join(", "))))
}

pub fn ranked(context: &Context, ranking: &Ranking, scorecard: &Scorecard) -> Markup {
    let view = &context.view;
    let content = match (ranking.rows)(&scorecard.top) {
        Ranked::Requests([]) | Ranked::Tasks([]) if scorecard.total.requests == 0 => empty::render(context),
        Ranked::Requests([]) | Ranked::Tasks([]) => card(ranking.title, "", aside("None in this window.")),
        Ranked::Requests(requests) => card(ranking.title, "", request_table(view, requests, true)),
        Ranked::Tasks(tasks) => card(ranking.title, "", task_table(view, tasks)),
    };
    html! { (list_tabs(view, Some(ranking.word))) (content) }
}

pub fn newest_requests(context: &Context, Rows { rows, next }: &Rows<Record>) -> Markup {
    let table = if rows.is_empty() { None } else { Some(request_table(&context.view, rows, true)) };
    newest(context, "Newest first, by arrival", table, next.as_ref())
}

pub fn newest_tasks(context: &Context, Rows { rows, next }: &Rows<Task>) -> Markup {
    let table = if rows.is_empty() { None } else { Some(task_table(&context.view, rows)) };
    newest(context, "Newest first, by the end of their last request", table, next.as_ref())
}

fn newest(context: &Context, title: &str, table: Option<Markup>, next: Option<&Cursor>) -> Markup {
    let view = &context.view;
    let mut pages = Vec::new();
    if view.parameters.get("cursor").is_some() {
        pages.push(("Newest", view.current_link(), false));
    }
    if let Some(cursor) = next {
        pages.push(("Older", view.current_link().with("cursor", &cursor.to_string()), false));
    }
    html! {
        (list_tabs(view, None))
        @if table.is_none() && pages.is_empty() {
            (empty::render(context))
        } @else {
            (card(title, "", html! {
                (table.unwrap_or_else(|| aside("Nothing in this part of the window matches.")))
                @if !pages.is_empty() { (tabs("More rows", pages)) }
            }))
        }
    }
}

fn rankings(view: &View) -> &'static [Ranking] {
    if view.section == TASKS { &OF_TASKS } else { &OF_REQUESTS }
}

fn list_tabs(view: &View, current: Option<&str>) -> Markup {
    let newest = view.link(view.section.path);
    let ranked = rankings(view)
        .iter()
        .map(|Ranking { word, tab, .. }| (*tab, newest.clone().with("list", word), current == Some(word)));
    tabs("Lists", [("Newest", newest.clone(), current.is_none())].into_iter().chain(ranked))
}

pub fn request_table(view: &View, requests: &[Record], with_task: bool) -> Markup {
    let mut table = Table::of(requests)
        .text("Request", |record| html! { a href=(view.request_link(record.id)) { (figure::short_id(record.id)) } })
        .text("Arrived", |record| figure::moment(record.arrived_at));
    if with_task {
        let link = |record: &Record| task_link(view, record.tenant.as_deref(), &record.task_id, record.task_source);
        table = table.text("Task", link);
    }
    table
        .text("Model", |record| name(record.model.as_deref()))
        .text("Backend", |record| {
            let backend = name(record.last_attempt().map(|attempt| attempt.backend.as_str()));
            html! { (backend) @if record.attempts.len() > 1 { small { " attempt " (record.attempts.len()) } } }
        })
        .text("Outcome", |record| outcome(record.outcome))
        .figure("TTFT", |record| time(record.first_token))
        .figure("Longest gap", |record| time(record.max_gap))
        .figure("Total", |record| time(record.total))
        .figure("Input", |record| figure::tokens(record.usage().input, record.usage_source()))
        .figure("Cached", steps::cache_note)
        .figure("Output", |record| figure::tokens(record.usage().output, record.usage_source()))
        .figure("Cost", figure::request_cost)
        .draw()
}

fn task_table(view: &View, tasks: &[Task]) -> Markup {
    let mut table = Table::of(tasks)
        .text("Task", |task| task_link(view, task.key.tenant.as_deref(), &task.key.id, task.source))
        .text("Ended", |task| figure::moment(task.ended_at))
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
        .figure("Requests", |task| count(task.requests))
        .figure("Attempts", |task| count(task.attempts))
        .figure("Duration", |task| time(task.duration()))
        .figure("Cost", figure::task_cost)
        .figure("Wasted", |task| figure::usd(task.wasted_cost()))
        .draw()
}

fn task_link(view: &View, tenant: Option<&str>, id: &str, source: TaskSource) -> Markup {
    // A request that is a task of its own gives the task its long id, so shorten that.
    let label = match id.parse() {
        Ok(request_id) if !source.is_named() => figure::short_id(request_id),
        _ => name(id),
    };
    html! { a href=(view.task_link(tenant, id)) { (label) } }
}

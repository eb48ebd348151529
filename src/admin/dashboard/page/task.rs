//! The page of one task: a waterfall of its calls, their requests and their attempts.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use anyhow::{Context, Result};
use maud::{Markup, html};

use super::{
    cost::waste,
    rows::{UNSORTED, request_table},
    steps, timeline,
};
use crate::{
    admin::dashboard::{
        chart::{Lane, waterfall},
        figure::{self, name},
        view::View,
        widget::{aside, card, facts, labels, notice, pager, tile, verdict},
    },
    ledger::{Gaps, Ledger},
    record::{Elapsed, Record, TaskKey, VerdictSource},
    report::text::{self, counted},
    task::Task,
};

const DEFAULT_ROWS: usize = 300;

/// Returns the positions of the requests that the URL asks for, in order of arrival.
pub fn rows_to_show(view: &View) -> Result<Range<usize>> {
    let skip = view.parameters.get("skip").unwrap_or("0");
    let start: usize = skip.parse().ok().with_context(|| format!("skip: {skip:?} is not a number"))?;
    Ok(start..start.saturating_add(view.rows(DEFAULT_ROWS)?))
}

/// Returns `None` if there is no such task.
pub fn read(ledger: &mut Ledger, view: &View, key: &TaskKey, rows: Range<usize>) -> Result<Option<Markup>> {
    let Some(task) = ledger.task(key)? else { return Ok(None) };
    // The earlier requests give the calls their numbers, and one more shows whether there is a next page.
    let entries = ledger.requests_of_task(&task.key, Gaps::Without, rows.end.saturating_add(1))?;
    let requests: Vec<_> = entries.into_iter().map(|entry| entry.record).collect();
    let shown = rows.start.min(requests.len())..rows.end.min(requests.len());
    Ok(Some(render(view, &task, &requests, shown)))
}

fn render(view: &View, task: &Task, known: &[Record], shown: Range<usize>) -> Markup {
    let requests = &known[shown.clone()];
    let (lanes, legend) = lanes(view, task, &known[..shown.start], requests);
    let explanation = "A call is a request plus the client's retries of it. Each try that the proxy sends to a \
        backend is an attempt.";
    let link = view.task_link(task.key.tenant.as_deref(), &task.key.id);
    let first = view.keeping(&["rows"], link.clone());
    let next = (shown.end < known.len()).then(|| first.clone().with("skip", &shown.end.to_string()));
    let pager = pager((shown.start > 0).then_some(first), next);
    let table = request_table(view, requests, false, UNSORTED).part_of(link).draw();
    html! {
        @if (requests.len() as u64) < task.requests {
            (notice(html! {
                "This page shows " (text::count(requests.len() as u64)) " of its " (counted(task.requests, "request"))
                @if shown.start > 0 { ", after the first " (text::count(shown.start as u64)) }
                ". The totals cover all of them."
            }))
        }
        (tiles(view, task))
        @if task.requests > 1 { (steps::cards(task, requests, shown.start)) }
        (card("Waterfall", explanation, html! { (waterfall(&lanes)) (legend) (pager) }))
        (card("Requests", "", html! { (table) (pager) }))
        div.columns {
            (card("Task", "", identity(task, requests)))
            (card("Where its cost went", "", match task.cost() {
                Some(cost) => waste(cost, &task.waste(), None),
                None => aside("No cost is known."),
            }))
        }
    }
}

fn tiles(view: &View, task: &Task) -> Markup {
    let source = match task.judgement {
        Some(judgement) if task.settled => match judgement.source {
            VerdictSource::Reported => "Reported",
            VerdictSource::Inferred => "Inferred from its last call",
        },
        _ => "It has not settled yet",
    };
    let tries = html! { (counted(task.requests, "request")) ", " (counted(task.attempts, "attempt")) };
    let start = html! { "From " (figure::moment(task.started_at, &view.zone)) };
    let wasted = figure::running_cost(task.wasted_cost(), task.cost_is_partial(), task.cost_is_final());
    html! {
        dl.tiles {
            (tile("Verdict", verdict(task), &[html! { (source) }]))
            (tile("Duration", figure::time(task.duration()), &[start]))
            (tile("Calls", figure::count(task.calls), &[tries]))
            (tile("Cost", figure::task_cost(task), &[html! { "Of all attempts" }]))
            @if let Some(extra_cost) = task.extra_cost {
                (tile("Extra cost", figure::usd(extra_cost), &[html! { "Reported with its verdict" }]))
            }
            (tile("Wasted", wasted, &[html! { "Spend that bought no success" }]))
        }
    }
}

/// Returns the lanes and their legend. Pauses are named in their own lanes, so the legend leaves them out. `earlier` are
/// the requests of the pages before, and time counts from the first of `requests` if there are any.
fn lanes(view: &View, task: &Task, earlier: &[Record], requests: &[Record]) -> (Vec<Lane>, Markup) {
    let mut call_numbers = HashMap::new();
    for record in earlier {
        let next = call_numbers.len() + 1;
        call_numbers.entry(record.call_id).or_insert(next);
    }
    let origin = requests.first().filter(|_| !earlier.is_empty()).map_or(task.started_at, |first| first.arrived_at);
    let mut tries = Vec::new();
    let mut busy_until = Elapsed::ZERO;
    for record in requests {
        let next = call_numbers.len() + 1;
        let offset = Elapsed::between(origin, record.arrived_at);
        let pause = steps::pause_before(record, busy_until, offset);
        busy_until = busy_until.max(offset + record.total);
        tries.push((*call_numbers.entry(record.call_id).or_insert(next), record, pause));
    }
    tries.sort_by_key(|(call, ..)| *call);
    let mut lanes = vec![];
    let mut pauses = vec![];
    for (call, record, pause) in tries {
        pauses.extend(pause.map(|pause| (lanes.len() + pauses.len(), pause)));
        let offset = Elapsed::between(origin, record.arrived_at);
        let title = html! {
            a href=(view.request_link(record.id)) {
                b { "Call " (call) } @if record.client_retry > 0 { ", retry " (record.client_retry) }
            }
            span.soft { " · " (name(record.model.as_deref())) }
            @if let Some(kind) = &record.subagent { span.soft { " · subagent " (name(kind.as_str())) } }
        };
        lanes.push(timeline::request_lane(record, offset, 0, title));
        lanes.extend(timeline::attempt_lanes(record, offset, 1));
    }
    let legend = timeline::phase_legend(&lanes);
    for (position, pause) in pauses {
        lanes.insert(position, pause);
    }
    (lanes, legend)
}

fn identity(task: &Task, requests: &[Record]) -> Markup {
    let clients: BTreeSet<_> = requests.iter().filter_map(|record| record.client.as_deref()).collect();
    let clients = clients.into_iter().map(str::to_owned).reduce(|list, client| list + ", " + &client);
    facts([
        ("Id", html! { code { (name(&*task.key.id)) } }),
        ("Identified by", html! { (task.source) }),
        ("Type", name(task.task_type.as_deref())),
        ("Tenant", name(task.key.tenant.as_deref())),
        ("Client", name(clients.as_deref())),
        ("Labels", labels(&task.labels)),
        ("Reason for the verdict", name(task.reason.as_deref())),
    ])
}

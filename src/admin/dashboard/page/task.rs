//! The page of one task: a waterfall of its calls, their requests and their attempts.

use std::collections::{BTreeSet, HashMap};

use maud::{Markup, html};

use super::{cost::waste, list::request_table, steps, timeline};
use crate::{
    admin::dashboard::{
        chart::{Lane, waterfall},
        figure::{self, name},
        view::View,
        widget::{aside, card, facts, labels, notice, tile, verdict},
    },
    record::{Elapsed, Record, VerdictSource},
    report::text::{self, counted},
    task::Task,
};

/// `requests` are in order of arrival, and may be only the first of many.
pub fn render(view: &View, task: &Task, requests: &[Record]) -> Markup {
    let (lanes, legend) = lanes(view, task, requests);
    let explanation = "A call is a request plus the client's retries of it. Each try that the proxy sends to a \
        backend is an attempt.";
    html! {
        @if (requests.len() as u64) < task.requests {
            (notice(format!(
                "{} of its {} are shown. The totals cover all of them.",
                text::count(requests.len() as u64),
                counted(task.requests, "request"),
            )))
        }
        (tiles(task))
        @if task.requests > 1 { (steps::cards(task, requests)) }
        (card("Waterfall", explanation, html! { (waterfall(&lanes)) (legend) }))
        (card("Requests", "", request_table(view, requests, false)))
        div.columns {
            (card("Task", "", identity(task, requests)))
            (card("Where its cost went", "", match task.cost() {
                Some(cost) => waste(cost, &task.waste(), None),
                None => aside("No cost is known."),
            }))
        }
    }
}

fn tiles(task: &Task) -> Markup {
    let source = match task.judgement {
        Some(judgement) if task.settled => match judgement.source {
            VerdictSource::Reported => "Reported",
            VerdictSource::Inferred => "Inferred from its last call",
        },
        _ => "It has not settled yet",
    };
    let tries = html! { (counted(task.requests, "request")) ", " (counted(task.attempts, "attempt")) };
    let wasted = figure::running_cost(task.wasted_cost(), task.cost_is_partial(), task.cost_is_final());
    html! {
        dl.tiles {
            (tile("Verdict", verdict(task), &[html! { (source) }]))
            (tile("Duration", figure::time(task.duration()), &[html! { "From " (figure::moment(task.started_at)) }]))
            (tile("Calls", figure::count(task.calls), &[tries]))
            (tile("Cost", figure::task_cost(task), &[html! { "Of all attempts" }]))
            @if let Some(extra_cost) = task.extra_cost {
                (tile("Extra cost", figure::usd(extra_cost), &[html! { "Reported with its verdict" }]))
            }
            (tile("Wasted", wasted, &[html! { "Spend that bought no success" }]))
        }
    }
}

/// Returns the lanes and their legend. Pauses are named in their own lanes, so the legend leaves them out.
fn lanes(view: &View, task: &Task, requests: &[Record]) -> (Vec<Lane>, Markup) {
    let mut call_numbers = HashMap::new();
    let mut tries = Vec::new();
    let mut busy_until = Elapsed::ZERO;
    for record in requests {
        let next = call_numbers.len() + 1;
        let offset = Elapsed::between(task.started_at, record.arrived_at);
        let pause = steps::pause_before(record, busy_until, offset);
        busy_until = busy_until.max(offset + record.total);
        tries.push((*call_numbers.entry(record.call_id).or_insert(next), record, pause));
    }
    tries.sort_by_key(|(call, ..)| *call);
    let mut lanes = vec![];
    let mut pauses = vec![];
    for (call, record, pause) in tries {
        pauses.extend(pause.map(|pause| (lanes.len() + pauses.len(), pause)));
        let offset = Elapsed::between(task.started_at, record.arrived_at);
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

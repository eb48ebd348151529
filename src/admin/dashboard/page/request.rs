//! The page of one request: its timeline, its gaps and everything else that was recorded.

use maud::{Markup, html};

use super::{cache, errors, gaps::gaps, timeline};
use crate::{
    admin::dashboard::{
        chart::{Lane, waterfall},
        figure::{self, count, name, time},
        view::View,
        widget::{Table, card, facts, labels, notice, outcome, tile},
    },
    record::{Attempt, Elapsed, Outcome, Record, UsageSource},
    report::text,
};

pub fn render(view: &View, record: &Record) -> Markup {
    html! {
        @if record.partial { (notice("Some of the response could not be parsed, so these figures are partial.")) }
        (undelivered(record))
        (tiles(record))
        (errors::of_request(record))
        (card("Timeline", "From the request's arrival at the proxy.", timeline(record)))
        @if let Some(miss) = &record.cache_miss { (cache::of_request(view, record, miss)) }
        @if record.streamed { (gaps(record)) }
        @if !record.attempts.is_empty() { (card("Attempts", "", attempts(&record.attempts))) }
        div.columns {
            (card("Request", "", identity(view, record)))
            (card("Times and tokens", "", measurements(record)))
        }
    }
}

/// Says so if the client never got some of what the backend had sent.
fn undelivered(record: &Record) -> Markup {
    let was_cut = matches!(record.outcome, Outcome::Cancelled | Outcome::Interrupted);
    let had_finished =
        was_cut && record.last_attempt().is_some_and(|attempt| attempt.outcome.is_served(record.answered));
    let delivered = u64::from(record.token_events);
    let sent = delivered + u64::from(record.undelivered_token_events);
    if sent == delivered && !had_finished {
        return html! {};
    }
    notice(html! {
        "The answer was not delivered" @if had_finished { ", although the backend had finished it" } "."
        @if sent > delivered {
            " The client's connection took " (text::count(delivered)) " of " (text::counted(sent, "token event")) "."
        }
    })
}

fn tiles(record: &Record) -> Markup {
    let status = record.status.map_or("No response was sent".into(), |status| format!("Status {status}"));
    let attempts = text::counted(record.attempts.len() as u64, "attempt");
    let first_token = match (record.streamed, record.client_first_token) {
        (false, _) => html! { "Not streamed" },
        (true, Some(own)) => html! { (time(own)) " by the client's own clock" },
        (true, None) => html! { (text::counted(record.token_events.into(), "token event")) " in all" },
    };
    let output = figure::tokens(record.usage().output, record.usage_source());
    let is_estimated = record.attempts.iter().any(|attempt| attempt.usage_source == UsageSource::Estimated);
    let missing_price = record.attempts.iter().find_map(|attempt| attempt.cost.missing_price.as_ref());
    let price = html! {
        @if let Some(source) = record.cost_source() { "Price: " (source) } @else { "Not sent to a backend" }
        @if is_estimated { "; tokens estimated" }
        @if let Some(item) = missing_price { "; none for " (item) }
    };
    html! {
        dl.tiles {
            (tile("Outcome", outcome(record.outcome), &[html! { (status) ", " (attempts) }]))
            (tile("Time to first token", time(record.first_token), &[first_token]))
            (tile("Longest silence", time(record.longest_silence()), &[html! { (time(record.tpot)) " per output token" }]))
            (tile("Total time", time(record.total), &[html! { (output) " output tokens" }]))
            (tile("Cost", figure::request_cost(record), &[price]))
        }
    }
}

fn timeline(record: &Record) -> Markup {
    let mut lanes = vec![timeline::request_lane(record, Elapsed::ZERO, 0, html! { b { "Request" } })];
    lanes.extend(timeline::attempt_lanes(record, Elapsed::ZERO, 1));
    let first_answer = if record.first_answer == record.first_token { None } else { record.first_answer };
    for (title, at) in [
        ("First token", record.first_token),
        ("First token, by the client", record.client_first_token),
        ("First answer", first_answer),
    ] {
        let Some(at) = at else { continue };
        lanes.push(Lane { moments: vec![(at, title.into())], ..Lane::new(0, html! { (title) }, time(at)) });
    }
    html! { (waterfall(&lanes)) (timeline::phase_legend(&lanes)) }
}

fn attempts(attempts: &[Attempt]) -> Markup {
    let mut table = Table::of(attempts)
        .text(
            "Backend",
            |attempt| html! { (name(&*attempt.backend)) @if let Some(at) = &attempt.instance { " " small { (at) } } },
        )
        .text("Served model", |attempt| name(attempt.served_model.as_deref()))
        .text("Outcome", |attempt| outcome(attempt.outcome))
        .text("Cause", |attempt| html! { @if let Some(cause) = attempt.error_cause() { (cause) } })
        .figure("Status", |attempt| count(attempt.status.map(u64::from)))
        .figure("In flight", |attempt| count(u64::from(attempt.concurrency)))
        .figure("TTFT from its start", |attempt| time(attempt.first_token.map(|at| at - attempt.started)));
    if attempts.iter().any(|attempt| attempt.engine != Default::default()) {
        table = table
            .figure("Engine queue", |attempt| time(attempt.engine.queue))
            .figure("Prefill", |attempt| time(attempt.engine.prefill))
            .figure("Decode", |attempt| time(attempt.engine.decode));
    }
    table
        .figure("Input", |attempt| figure::tokens(attempt.usage.input, attempt.usage_source))
        .figure("Output", |attempt| figure::tokens(attempt.usage.output, attempt.usage_source))
        .figure("Cost", timeline::attempt_cost)
        .text("Price", |attempt| html! { (attempt.cost.source) })
        .draw()
}

fn identity(view: &View, record: &Record) -> Markup {
    let last = record.last_attempt();
    let json = view.bare_link(&format!("/api/v1/requests/{}", record.id));
    let arrival = record.arrived_at.to_zoned_datetime(view.zone.clone()).strftime("%F %T%.3f %Z");
    let task = view.task_link(record.tenant.as_deref(), &record.task_id);
    facts([
        ("Id", html! { code { (record.id) } " · " a href=(json) { "JSON" } }),
        ("Task", html! { a href=(task) { (name(&*record.task_id)) } }),
        ("Trace", name(record.trace.as_ref().map(|trace| format!("{:032x}", trace.trace_id)).as_deref())),
        ("Task type", name(record.task_type.as_deref())),
        ("Client's try number", html! { (record.client_retry.saturating_add(1)) }),
        ("Arrived", html! { (arrival) span.soft { " · " (record.arrival_clock) " clock" } }),
        ("Model", name(record.model.as_deref())),
        ("API", html! { (record.api) @if record.streamed { ", streamed" } }),
        ("Tenant", name(record.tenant.as_deref())),
        ("Client", with_detail(record.client.as_deref(), record.client_version.as_deref())),
        ("Subagent", with_detail(record.subagent.as_deref(), record.subagent_id.as_deref())),
        ("Labels", labels(&record.labels)),
        ("Finish reason", name(last.and_then(|attempt| attempt.finish_reason.as_deref()))),
        ("Service tier", name(last.and_then(|attempt| attempt.service_tier.as_deref()))),
        ("Backend's request id", name(last.and_then(|attempt| attempt.backend_request_id.as_deref()))),
    ])
}

fn with_detail(text: Option<&str>, detail: Option<&str>) -> Markup {
    html! { (name(text)) @if let Some(detail) = detail { span.soft { " · " (detail) } } }
}

fn measurements(record: &Record) -> Markup {
    let usage = record.usage();
    facts([
        ("Dispatched after", time(record.dispatch)),
        ("First byte", time(record.first_byte)),
        ("First answer", time(record.first_answer)),
        ("Last token", time(record.last_token)),
        ("Caller's wait, over all tries", time(record.caller_wait)),
        ("Longest delay in the proxy", time(record.proxy_delay)),
        ("Blocked by the client", time(record.client_blocked)),
        ("Round trip to the client", time(record.client_rtt)),
        ("Input tokens", html! { (count(usage.input)) span.soft { " · " (record.usage_source()) } }),
        ("Read from the cache", count(usage.cached_input)),
        ("Written to the cache", count(usage.cache_write)),
        ("Reasoning tokens", count(usage.reasoning)),
    ])
}

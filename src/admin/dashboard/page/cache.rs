//! The cards about prompt caches: the hit rate and the misses of a window, and the miss of one request.

use maud::{Markup, html};

use super::groups;
use crate::{
    admin::dashboard::{
        figure,
        view::View,
        widget::{Table, aside, card, facts},
    },
    record::{CacheMiss, CacheMissCause, Record},
    report::{Misses, Scorecard, text},
};

fn cost(misses: &Misses) -> Markup {
    figure::running_cost(misses.cost_usd, misses.unpriced_requests > 0, true)
}

pub fn of_window(view: &View, scorecard: &Scorecard) -> Markup {
    let mut shown = groups::shown(view, scorecard);
    shown.retain(|group| group.cache.is_in_use());
    let by_group = groups::table(view, scorecard, &shown)
        .figure("Hit rate", |group| figure::percent(group.cache.hit_rate))
        .figure("Misses", |group| figure::count(group.cache.misses.requests))
        .figure("Median TTFT of hits", |group| figure::percentile(&group.cache.hit_ttft_ms, 50))
        .figure("Of misses", |group| figure::percentile(&group.cache.miss_ttft_ms, 50))
        .figure("Cost of misses", |group| html! { b { (cost(&group.cache.misses)) } })
        .draw();
    let causes = scorecard.total.cache.causes();
    let by_cause = Table::of(&causes)
        .text("Cause", |(cause, _)| html! { (cause) })
        .figure("Misses", |(_, misses)| figure::count(misses.requests))
        .figure("Tokens", |(_, misses)| figure::count(misses.tokens))
        .figure("Cost", |(_, misses)| html! { b { (cost(misses)) } })
        .draw();
    let explanation = "The hit rate is the share of input tokens that came from a cache. A miss costs what its tokens \
        cost above the cached rate, and is not counted as waste.";
    html! {
        (card("Prompt cache", explanation, by_group))
        (card("Cache misses by cause", "", html! {
            @if causes.is_empty() { (aside("None in this window.")) } @else { (by_cause) }
            @for (cause, _) in &causes { (aside(html! { b { (cause) } ": " (cause.advice()) })) }
        }))
    }
}

pub fn of_request(view: &View, record: &Record, miss: &CacheMiss) -> Markup {
    let predecessor = html! { a href=(view.request_link(miss.predecessor)) { (figure::short_id(miss.predecessor)) } };
    let extra_cost = record.cache_miss_cost();
    let explanation = "An earlier request should have left these tokens in the backend's cache.";
    card(
        "Cache miss",
        explanation,
        facts([
            ("Cause", html! { (miss.cause) }),
            ("What happened", html! { (what_happened(miss)) }),
            ("What to change", html! { (miss.cause.advice()) }),
            ("Compared with", predecessor),
            ("Missed tokens", figure::count(miss.tokens)),
            ("Cost above the cached rate", figure::running_cost(extra_cost, extra_cost.is_none(), true)),
        ]),
    )
}

fn what_happened(miss: &CacheMiss) -> String {
    let sentence = match miss.cause {
        CacheMissCause::NotRequested => "The request marks nothing to be cached.",
        CacheMissCause::ModelChanged => "The model changed.",
        CacheMissCause::OtherBackend => "The request went to another backend or instance.",
        CacheMissCause::ToolsChanged => "The tools changed.",
        CacheMissCause::SystemChanged => "The system prompt changed.",
        CacheMissCause::HistoryChanged => match miss.changed_message {
            Some(position) => return format!("Message {} changed.", text::count(position.into())),
            None => "An earlier message changed.",
        },
        CacheMissCause::Expired => "The pause was longer than the cache is sure to last.",
        CacheMissCause::Unknown => "The tools, the system prompt and the earlier messages look the same.",
    };
    sentence.to_owned()
}

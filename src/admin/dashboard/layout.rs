//! The frame around every page: header, navigation, filters and footer.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};

use super::{
    view::{SECTIONS, View},
    widget::tabs,
};
use crate::report::Dimension;

const FOOTER_LEGEND: &str = "All times are UTC. A dash means not measured, which is not zero; ≈ marks an estimate; \
    “at least” marks a cost that is partly unpriced or not final yet.";
const WINDOWS: [&str; 5] = ["15m", "1h", "24h", "7d", "30d"];

/// `subject` is the title of a page about one request or task. Such a page has no filters.
pub fn page(view: &View, subject: Option<&str>, content: &Markup, now: Timestamp) -> Markup {
    let title = subject.unwrap_or(view.section.title);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · streamgauge" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script type="module" src="/assets/refresh.js" {}
            }
            body {
                a.skip href="#content" { "Skip to content" }
                header.top { div {
                    a.brand href="/" { img src="/assets/icon.svg" width="22" height="22" alt=""; "streamgauge" }
                    nav aria-label="Pages" {
                        @for section in SECTIONS {
                            @let current = (section == view.section).then_some("page");
                            a href=(view.link(section.path)) aria-current=[current] { (section.title) }
                        }
                    }
                    div.live {
                        span #live-note role="status" {}
                        input #live type="checkbox" disabled;
                        label for="live" { "Live" }
                    }
                } }
                div.page {
                    div.heading {
                        h1 { (title) }
                        @if subject.is_none() { (window_tabs(view)) (filter_form(view)) }
                    }
                    @if subject.is_none() { (active_filters(view)) }
                    main #content tabindex="-1" {
                        (content)
                        footer { "As of " (now.strftime("%F %T")) ". " (FOOTER_LEGEND) }
                    }
                }
            }
        }
    }
}

fn window_tabs(view: &View) -> Markup {
    let since = view.parameters.get("since").unwrap_or("24h");
    let ends_now = view.parameters.get("until").is_none();
    let link = |window| view.current_link().without("since").without("until").with("since", window);
    tabs("Time window", WINDOWS.map(|window| (window, link(window), ends_now && since == window)))
}

fn filter_form(view: &View) -> Markup {
    let parameters = &view.parameters;
    let by = parameters.all("by").collect::<Vec<_>>().join(",");
    let dimensions = Dimension::NAMED.map(|(name, _)| name);
    let is_kept = |name| matches!(name, "where" | "list") || (name == "by" && !view.section.is_grouped);
    html! {
        form action=(view.section.path) role="search" {
            @for (name, title, default) in [("since", "Since", "24h"), ("until", "Until", "now")] {
                @let value = parameters.get(name);
                label {
                    (title)
                    input.long[value.is_some_and(|value| value.len() > 8)] type="text" name=(name) value=[value]
                        placeholder=(default) title="15m, 7d, a date or an RFC 3339 time";
                }
            }
            @if view.section.is_grouped {
                label {
                    "By"
                    select name="by" {
                        @if !by.is_empty() && !dimensions.contains(&by.as_str()) { option selected value=(by) { (by) } }
                        @for dimension in dimensions { option selected[dimension == by] { (dimension) } }
                    }
                }
            }
            @for (name, value) in parameters.pairs().filter(|(name, _)| is_kept(name)) {
                input type="hidden" name=(name) value=(value);
            }
            label {
                "Where"
                input type="text" name="where" placeholder="task_type=chat" title="DIM=VALUE or label.NAME=VALUE";
            }
            button { "Apply" }
        }
    }
}

fn active_filters(view: &View) -> Markup {
    html! {
        @if view.parameters.get("where").is_some() {
            div.chips {
                @for condition in view.parameters.all("where") {
                    @let without = view.current_link().without_pair("where", condition);
                    a href=(without) aria-label={ "Remove the filter " (condition) } {
                        bdi { (condition) } " ×"
                    }
                }
            }
        }
    }
}

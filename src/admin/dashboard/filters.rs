//! The controls above a page: the window's tabs, the form, and the filters in force.

use maud::{Markup, html};

use super::{
    view::{LIST_CHOICES, View},
    widget::tabs,
};
use crate::report::{Dimension, text};

/// Each has its title, its `since` and its `until`.
const WINDOWS: [(&str, &str, Option<&str>); 9] = [
    ("15m", "15m", None),
    ("1h", "1h", None),
    ("24h", "24h", None),
    ("7d", "7d", None),
    ("30d", "30d", None),
    ("Today", "today", None),
    ("Yesterday", "yesterday", Some("today")),
    ("This month", "this-month", None),
    ("Last month", "last-month", Some("this-month")),
];
const TIME_HINT: &str = "15m, 7d, today, 2026-03, 2026-03-01 or 2026-03-01 09:30";

pub fn window_tabs(view: &View) -> Markup {
    let parameters = &view.parameters;
    let tab = |(title, since, until): (&'static str, &str, Option<&str>)| {
        let mut link = view.current_link().without("since").without("until").with("since", since);
        if let Some(until) = until {
            link = link.with("until", until);
        }
        let is_current = parameters.get("since").unwrap_or("24h") == since && parameters.get("until") == until;
        (title, link, is_current)
    };
    tabs("Time window", WINDOWS.map(tab))
}

/// Without `autocomplete="off"`, going back would show what was typed to leave a page instead of that page's filters.
pub fn form(view: &View) -> Markup {
    let parameters = &view.parameters;
    let is_kept = |name| name == "where" || LIST_CHOICES.contains(&name) || (name == "by" && !view.section.is_grouped);
    html! {
        form.filters action=(view.bare_link(view.section.path)) aria-label="Filters" autocomplete="off" {
            label { "Since" (field(view, "since", parameters.get("since"), "24h", TIME_HINT)) }
            label { "Until" (field(view, "until", parameters.get("until"), "now", TIME_HINT)) }
            @if view.section.is_grouped { label { "By" (dimension_menu(view)) } }
            @for (name, value) in parameters.pairs().filter(|(name, _)| is_kept(name)) {
                input type="hidden" name=(name) value=(value);
            }
            label { "Where" (field(view, "where", None, "outcome!=ok", "DIM=VALUE, DIM!=VALUE or label.NAME=VALUE")) }
            label {
                "Zone" (field(view, "tz", parameters.get("tz"), text::zone_name(&view.zone), "Such as Europe/Berlin"))
            }
            datalist #zones {}
            button { "Apply" }
        }
    }
}

/// A rejected value goes back into its field, where it can be corrected.
fn field(view: &View, name: &str, accepted: Option<&str>, placeholder: &str, hint: &str) -> Markup {
    let rejected = view.rejected.iter().find(|rejected| rejected.name == name);
    let value = rejected.map(|rejected| rejected.value.as_str()).or(accepted);
    html! {
        input.long[value.is_some_and(|value| value.len() > 10)] type="text" name=(name) value=[value]
            placeholder=(placeholder) title=(hint) list=[(name == "tz").then_some("zones")]
            aria-invalid=[rejected.map(|_| "true")];
    }
}

fn dimension_menu(view: &View) -> Markup {
    let current = view.parameters.all("by").collect::<Vec<_>>().join(",");
    let mut choices = Vec::from(Dimension::NAMED.map(|(name, _)| name.to_owned()));
    // The parameter separates dimensions with commas, so it cannot name a label that has one.
    choices.extend(view.label_names.iter().filter(|name| !name.contains(',')).map(|name| format!("label.{name}")));
    if !current.is_empty() && !choices.contains(&current) {
        choices.push(current.clone());
    }
    html! {
        select name="by" { @for choice in choices { option value=(choice) selected[choice == current] { (choice) } } }
    }
}

pub fn chips(view: &View) -> Markup {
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

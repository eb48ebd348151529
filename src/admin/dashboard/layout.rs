//! The frame around every page: header, navigation, search and footer.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};

use super::{
    filters,
    view::{ELSEWHERE, SECTIONS, View},
};
use crate::report::text;

const FOOTER_LEGEND: &str = "A dash means not measured, which is not zero; ≈ marks an estimate; “at least” marks a cost \
    that is partly unpriced or not final yet.";

/// `subject` is the title of a page that has no filters, such as that of one request or task.
pub fn page(view: &View, subject: Option<&str>, content: &Markup, now: Timestamp) -> Markup {
    let title = subject.unwrap_or(view.section.title);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · streamgauge" }
                link rel="icon" href=(view.bare_link("/assets/icon.svg"));
                link rel="stylesheet" href=(view.bare_link("/assets/style.css"));
                script type="module" src=(view.bare_link("/assets/main.js")) {}
            }
            body {
                a.skip href="#content" { "Skip to content" }
                header.top { div {
                    a.brand href=(view.bare_link("/")) {
                        img src=(view.bare_link("/assets/icon.svg")) width="22" height="22" alt="";
                        "streamgauge"
                    }
                    nav aria-label="Pages" {
                        @for section in SECTIONS {
                            @let current = (section == view.section).then_some("page");
                            a href=(view.link(section.path)) aria-current=[current] { (section.title) }
                        }
                    }
                    (search_box(view))
                    div.live {
                        span #live-note role="status" {}
                        input #live type="checkbox" autocomplete="off" disabled;
                        label for="live" { "Live" }
                    }
                } }
                div.page {
                    div.heading {
                        h1 { (title) }
                        @if subject.is_none() { (filters::window_tabs(view)) }
                    }
                    @if subject.is_none() { (filters::form(view)) (filters::chips(view)) }
                    main #content tabindex="-1" data-still[view.section == ELSEWHERE] {
                        (content)
                        footer {
                            "As of " (text::zoned(now, &view.zone)) ". "
                            "Times are in " (text::zone_name(&view.zone)) ". " (FOOTER_LEGEND)
                        }
                    }
                }
            }
        }
    }
}

fn search_box(view: &View) -> Markup {
    html! {
        form.search action=(view.bare_link("/search")) role="search" autocomplete="off" {
            input type="search" name="q" value=[view.parameters.get("q")] required aria-label="Search"
                placeholder="Request, task or trace id" title="A request id, a task id, a trace id or a provider's id";
            @if let Some(zone) = view.parameters.get("tz") { input type="hidden" name="tz" value=(zone); }
        }
    }
}

//! Shows a scorecard's notes on the pages that they concern.

use maud::{Markup, html};

use super::{
    view::{BACKENDS, COST, LATENCY, OVERVIEW, Section},
    widget::{notice, prose},
};
use crate::report::Note;

pub fn render(section: Section, notes: &[Note]) -> Markup {
    let concerned = notes.iter().filter(|note| pages_of(note.kind).contains(&section));
    html! { @for note in concerned { (notice(prose(&note.message))) } }
}

/// Returns the pages that have the figures which a kind of note is about.
fn pages_of(kind: &str) -> &'static [Section] {
    match kind {
        // An empty page explains itself, and a pending cost is marked "at least".
        "empty" | "cost_pending" => &[],
        "catalog" | "open_tasks" | "unwatched" => &[COST],
        "unpriced" | "cost_partial" | "catalog_old" | "mixed_tasks" | "other_api" => &[OVERVIEW, COST],
        "gaps_expired" => &[LATENCY],
        _ => &[OVERVIEW, LATENCY, COST, BACKENDS],
    }
}

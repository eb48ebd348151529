//! The notes that tell a scorecard's reader where its figures may mislead. `window_context` has those on lost records.

use serde::{Deserialize, Serialize};

use super::{
    Note, Query, TaskCounts,
    aggregate::Aggregates,
    grouping::{MAX_GROUPS, OTHER},
    price_notes::PriceNotes,
    row::Row,
    text,
    unparsed::UnparsedTraffic,
};
use crate::ledger::summary::Names;

/// The running totals that only the notes need. Call `add` for every row that matches the filter.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct NoteTotals {
    unparsed: UnparsedTraffic,
    pub prices: PriceNotes,
}

impl NoteTotals {
    #[inline]
    pub fn add(&mut self, names: &Names, row: &Row<'_>) {
        self.unparsed.add(names, row);
        self.prices.add(row);
    }

    pub fn merge(&mut self, other: Self) {
        self.unparsed.merge(other.unparsed);
        self.prices.merge(&other.prices);
    }
}

pub(super) fn on_aggregates(query: &Query, aggregates: &Aggregates) -> Vec<Note> {
    let total = &aggregates.total;
    let is_filtered = !query.filter.conditions.is_empty();
    let mut notes = Vec::new();
    let mut note = |kind, message| notes.push(Note { kind, message });
    if total.requests == 0 && total.tasks == TaskCounts::default() {
        let which = if is_filtered { " that matches the filter" } else { "" };
        note("empty", format!("The window is empty: no request{which} arrived in it."));
    }
    if total.unpriced_requests > 0 {
        let noun = if query.counts_attempts() { "attempt" } else { "request" };
        let count = text::count(total.unpriced_requests);
        let all = text::counted(total.requests, noun);
        note(
            "unpriced",
            format!("Unpriced: {count} of {all}. Add [prices] or hourly_usd, and run `streamgauge reprice`."),
        );
    }
    if !total.cost_is_final {
        note("cost_pending", "The newest requests' share of an hourly price is not known yet.".into());
    }
    if total.tasks.has_many_open() && total.tasks.settled() > 0 {
        let all = text::counted(total.tasks.settled() + total.tasks.open, "task");
        let message = format!(
            "Still open: {} of {all}. Failures tend to settle last, so pass rate and cost per success may get worse \
             once they do.",
            text::count(total.tasks.open)
        );
        note("open_tasks", message);
    }
    if aggregates.has_overflowed {
        let most = text::count(MAX_GROUPS as u64);
        note("too_many_groups", format!("There are more than {most} groups; the rest are counted as {OTHER}."));
    }
    notes.extend(aggregates.note_totals.prices.notes());
    notes.extend(aggregates.note_totals.unparsed.notes(total, query.counts_attempts()));
    notes.extend(aggregates.mixed.note(query.filter.leaves_out_mixed_tasks()));
    notes
}

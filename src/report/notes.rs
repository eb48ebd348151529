//! The notes that tell a scorecard's reader where its figures may mislead. `window_context` has those on lost records.

use serde::{Deserialize, Serialize};

use super::{
    Group, LoadCurve, Note, Query, TaskCounts,
    aggregate::Aggregates,
    grouping::{MAX_GROUPS, OTHER},
    price_notes::PriceNotes,
    row::Row,
    text,
    unparsed::UnparsedTraffic,
    warmup,
};
use crate::{
    ledger::summary::{Column, Names, Value},
    record::Api,
};

/// The running totals that only the notes need. Call `add` for every row that matches the filter.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct NoteTotals {
    unparsed: UnparsedTraffic,
    pub prices: PriceNotes,
    warmups: u64,
    unstreamed: u64,
}

impl NoteTotals {
    #[inline]
    pub fn add(&mut self, names: &Names, row: &Row<'_>, is_warmup: bool) {
        self.unparsed.add(names, row);
        self.prices.add(row);
        self.warmups += u64::from(is_warmup);
        self.unstreamed += u64::from(is_unstreamed(names, row));
    }

    pub fn merge(&mut self, other: Self) {
        self.unparsed.merge(other.unparsed);
        self.prices.merge(&other.prices);
        self.warmups += other.warmups;
        self.unstreamed += other.unstreamed;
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
    notes.extend(on_inferred_verdicts(&[total]));
    notes.extend(on_warmups(aggregates.note_totals.warmups, total, query));
    notes.extend(on_unstreamed(aggregates.note_totals.unstreamed, &Vec::from_iter(&aggregates.groups)));
    notes.extend(on_slo_limit(&aggregates.load));
    notes
}

/// Says when the groups' pass rate rests on successes that nobody checked.
pub(super) fn on_inferred_verdicts(groups: &[&Group]) -> Option<Note> {
    let successes: u64 = groups.iter().map(|group| group.tasks.success).sum();
    let inferred: u64 = groups.iter().map(|group| group.inferred_successes()).sum();
    if inferred == 0 {
        return None;
    }
    let message = if groups.iter().all(|group| group.tasks.reported == 0) {
        "No verdict was reported, so the pass rate only means that an answer arrived, not that it was right. Report \
         verdicts with `streamgauge verdict`."
            .to_owned()
    } else {
        format!(
            "No verdict was reported for {} of {}. For those, the pass rate only means that an answer arrived, not \
             that it was right.",
            text::count(inferred),
            text::counted(successes, "successful task")
        )
    };
    Some(Note { kind: "inferred_verdicts", message })
}

fn on_warmups(warmups: u64, total: &Group, query: &Query) -> Option<Note> {
    // A query that names the label has asked for them.
    if warmups == 0 || query.dimensions().any(|dimension| *dimension == warmup::dimension()) {
        return None;
    }
    let noun = if query.counts_attempts() { "attempt" } else { "request" };
    let message = format!(
        "Warm-ups are included: {} of {}. Leave them out with --where 'label.warmup!=true'.",
        text::count(warmups),
        text::counted(total.requests, noun)
    );
    Some(Note { kind: "warmups", message })
}

/// True if the row was served in one piece, although its API can stream.
#[inline]
pub(super) fn is_unstreamed(names: &Names, row: &Row<'_>) -> bool {
    if row.request.streamed || !row.outcome.is_served(row.request.answered) || row.output() == 0 {
        return false;
    }
    let api = names.value(row.name(Column::Api));
    api != Value::One(Api::Embeddings.as_str()) && api != Value::One(Api::Other.as_str())
}

/// Explains the missing TTFT where most requests were not streamed, or a whole group was not.
pub(super) fn on_unstreamed(unstreamed: u64, groups: &[&Group]) -> Option<Note> {
    let rows: u64 = groups.iter().map(|group| group.requests).sum();
    let lacks_ttft = groups.iter().any(|group| group.output_tokens > 0 && group.ttft_ms.count == 0);
    if unstreamed == 0 || (unstreamed * 2 <= rows && !lacks_ttft) {
        return None;
    }
    let message = format!(
        "Not streamed: {}. Such an answer arrives in one piece, so it has a total time but no TTFT or token gaps, and \
         is not judged by the SLO. To measure those, have the client ask for a stream.",
        text::counted(unstreamed, "answer")
    );
    Some(Note { kind: "unstreamed", message })
}

fn on_slo_limit(curves: &[LoadCurve]) -> Option<Note> {
    let mut places = Vec::new();
    for curve in curves.iter().filter(|curve| curve.slo_limit_reached == Some(false)) {
        let highest = curve.levels.iter().rfind(|level| level.slo_held.is_some());
        places.extend(highest.map(|level| format!("{} on {}", level.concurrency, curve.backend)));
    }
    if places.is_empty() {
        return None;
    }
    let message = format!(
        "Traffic never reached a level at which the SLO failed, so the limit is not known. It still held at the \
         highest concurrency seen: {}.",
        places.join(", ")
    );
    Some(Note { kind: "slo_limit_not_reached", message })
}

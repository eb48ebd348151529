//! The notes that tell a statement's reader what its figures leave out, or how they came about.

use super::{Month, Reconciliation, StatementSpec};
use crate::{
    record::Usd,
    report::{
        Dimension, MIXED, Note,
        grouping::{MAX_GROUPS, OTHER},
        hourly::describe_unwatched,
        text,
    },
};

/// A difference of more than this share of an invoice is more likely a mistake than a rounding or a fee.
const LARGE_DIFFERENCE: f64 = 0.1;

pub fn on_month(spec: &StatementSpec, month: &Month) -> Vec<Note> {
    let total = &month.total;
    let mut notes = month.charges.notes.clone();
    let mut note = |kind, message| notes.push(Note { kind, message });
    if total.requests == 0 && total.total() == Usd::ZERO {
        let which = if spec.filter.conditions.is_empty() { "" } else { " that matches the filter" };
        note("empty", format!("The ledger has nothing in {}{which}.", spec.month_name()));
    }
    if total.unpriced_requests > 0 {
        let count = text::counted(total.unpriced_requests, "request");
        let advice = "Add [prices] or hourly_usd and run `streamgauge reprice`, or give the backend's --invoice.";
        note("unpriced", format!("Unpriced: {count}, whose cost is missing. {advice}"));
    } else if total.is_partial {
        let advice = "`streamgauge export attempts` names it as `missing_price`.";
        note("cost_partial", format!("Partly priced: some attempts used something that has no price. {advice}"));
    }
    if total.pending_requests > 0 {
        note("cost_pending", "The newest requests' share of an hourly price is not known yet.".into());
    }
    if let Some(message) = on_unwatched(spec, month) {
        note(if spec.charges_unwatched { "unwatched_charged" } else { "unwatched" }, message);
    }
    if total.open_tasks > 0 {
        let count = text::counted(total.open_tasks, "task");
        note("open_tasks", format!("Still open: {count}, whose cost is included, but which count as no success yet."));
    }
    let charges = &month.charges;
    let dimensions = spec.dimensions();
    if charges.by_key.keys().any(|key| dimensions.iter().any(|dimension| charges.value(key, dimension) == MIXED)) {
        let message = format!(
            "Some tasks had requests with different values in a dimension of this statement. Their usage is in the \
             rows of those requests, but their successes and extra cost count under {MIXED}, so the other rows' cost \
             per success may mislead."
        );
        note("mixed_tasks", message);
    }
    if charges.has_overflowed {
        let most = text::count(MAX_GROUPS as u64);
        note("too_many_groups", format!("There are more than {most} groups; the rest are counted as {OTHER}."));
    }
    for invoice in &month.invoices {
        notes.extend(on_invoice(invoice));
    }
    notes
}

fn on_unwatched(spec: &StatementSpec, month: &Month) -> Option<String> {
    let backends = month.charges.context.hourly_backends.iter().filter(|hourly| {
        let is_invoiced = spec.invoices.iter().any(|invoice| invoice.backend == hourly.backend);
        let is_allowed = spec.filter.allows(&Dimension::BACKEND, &hourly.backend);
        hourly.unwatched_cost_usd > Usd::ZERO && is_allowed && (spec.charges_unwatched || !is_invoiced)
    });
    let share = month.total.unwatched + month.total.charged_unwatched;
    if share == Usd::ZERO {
        return None;
    }
    let what = if spec.filter.conditions.is_empty() {
        describe_unwatched(backends.map(|hourly| (hourly, hourly.unwatched_cost_usd)))?
    } else {
        format!("Unwatched, with no replica running: {} for this filter.", text::usd(share))
    };
    if spec.charges_unwatched {
        return Some(format!("{what} That is charged as idle cost."));
    }
    Some(format!("{what} That is missing from the total; --charge-unwatched adds it."))
}

fn on_invoice(invoice: &Reconciliation) -> Option<Note> {
    let Reconciliation { backend, unpriced_attempts, .. } = invoice;
    let message = if invoice.attempts == 0 {
        format!("No request went to {backend} in this month, so its invoice is charged to nobody.")
    } else if invoice.ledger_usd + invoice.unwatched_usd == Usd::ZERO {
        format!("The ledger knows no cost on {backend}, so its invoice is spread by tokens, or else by attempts.")
    } else if *unpriced_attempts > 0 {
        let count = text::counted(*unpriced_attempts, "unpriced attempt");
        format!("The priced traffic on {backend} also pays for its {count}. Reprice first for a fair split.")
    } else if (invoice.difference_usd - invoice.unwatched_usd).to_f64().abs()
        > invoice.invoice_usd.to_f64() * LARGE_DIFFERENCE
    {
        format!(
            "The invoice of {backend} is over 10% away from the ledger. Check its month and time zone, the prices, and \
             whether other traffic shares the account."
        )
    } else {
        return None;
    };
    Some(Note { kind: "invoice", message })
}

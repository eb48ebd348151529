//! Checks whether the two sides' tasks, costs and token counts were measured alike, and so can be compared.

use crate::report::{Group, Note, text};

/// The most by which the sides may differ in the share of successes that were reported. Failures are left out, because
/// if only failures are ever reported, the reported share of all verdicts varies with the pass rate.
const MAX_REPORTED_SHARE_DIFFERENCE: f64 = 0.1;
const ESTIMATED_SHARE_TO_WARN: f64 = 0.1;
const ESTIMATED_SHARE_TO_WITHHOLD: f64 = 0.5;

const WITHHELD: &str = "so pass rate, task time and cost per success are not compared";

/// Returns the reasons why the figures of tasks cannot be compared. It is empty if they can.
pub(super) fn notes_on_tasks([a, b]: [&Group; 2]) -> Vec<Note> {
    let mut notes = Vec::new();
    if a.tasks.has_many_open() || b.tasks.has_many_open() {
        let message = format!(
            "Still open: {} of A and {} of B. Failures tend to settle last, {WITHHELD}. Report their verdicts, let \
             `serve` run until they settle, or end the window earlier with --until.",
            text::counted(a.tasks.open, "task"),
            text::count(b.tasks.open)
        );
        notes.push(Note { kind: "open_tasks", message });
    }
    if let Some(a_share) = a.reported_success_share
        && let Some(b_share) = b.reported_success_share
        && (a_share - b_share).abs() > MAX_REPORTED_SHARE_DIFFERENCE
    {
        let message = format!(
            "{} of A's successes were reported, and {} of B's. The others were inferred, which only means that a \
             response arrived, {WITHHELD}.",
            text::percent(a_share),
            text::percent(b_share)
        );
        notes.push(Note { kind: "verdict_sources", message });
    }
    notes
}

/// A figure that may be based on estimated token counts.
pub(super) struct EstimatedFigure {
    note_kind: &'static str,
    name: &'static str,
    estimated_share: fn(&Group) -> Option<f64>,
    /// This is appended to the note when the figure is mostly estimated.
    withheld: &'static str,
}

pub(super) const COST: EstimatedFigure = EstimatedFigure {
    note_kind: "estimated_cost",
    name: "cost",
    estimated_share: |group| group.estimated_cost_share,
    withheld: " Cost per success is not compared.",
};

pub(super) const OUTPUT: EstimatedFigure = EstimatedFigure {
    note_kind: "estimated_output",
    name: "output",
    estimated_share: |group| group.estimated_output_share,
    withheld: " Tokens per second are not compared.",
};

impl EstimatedFigure {
    pub fn is_mostly_estimated(&self, groups: [&Group; 2]) -> bool {
        groups.into_iter().any(|group| (self.estimated_share)(group) > Some(ESTIMATED_SHARE_TO_WITHHOLD))
    }

    pub fn note(&self, groups: [&Group; 2]) -> Option<Note> {
        let [a, b] = groups.map(|group| (self.estimated_share)(group).unwrap_or(0.0));
        if a.max(b) <= ESTIMATED_SHARE_TO_WARN {
            return None;
        }
        let withheld = if self.is_mostly_estimated(groups) { self.withheld } else { "" };
        let message = format!(
            "{} of A's {} and {} of B's are based on estimated token counts, which leave out hidden \
             reasoning.{withheld}",
            text::percent(a),
            self.name,
            text::percent(b)
        );
        Some(Note { kind: self.note_kind, message })
    }
}

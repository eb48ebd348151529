//! Whether the figures of tasks and money rest on the same ground on both sides.

use crate::report::{Group, Note, text};

/// Of successes alone: where only failures are ever reported, the share of all verdicts differs with the pass rate.
const REPORTED_SHARE_DISTANCE: f64 = 0.1;
const NOTABLE_ESTIMATED_SHARE: f64 = 0.1;
const DECISIVE_ESTIMATED_SHARE: f64 = 0.5;

const WITHHELD: &str = "so pass rate, task time and cost per success are not compared";

/// Each of these keeps the figures of tasks from being compared.
pub(super) fn notes_on_tasks(groups: [&Group; 2]) -> Vec<Note> {
    let [a, b] = groups.map(|group| group.tasks);
    let open = (a.has_many_open() || b.has_many_open()).then(|| {
        let message = format!(
            "Still open: {} of A and {} of B. Failures tend to settle last, {WITHHELD}. Report their verdicts, let \
             `serve` run until they settle, or end the window earlier with --until.",
            text::counted(a.open, "task"),
            text::count(b.open)
        );
        Note { kind: "open_tasks", message }
    });
    let [a, b] = groups.map(|group| group.reported_success_share);
    let verdicts = a.zip(b).filter(|(a, b)| (a - b).abs() > REPORTED_SHARE_DISTANCE).map(|(a, b)| {
        let message = format!(
            "{} of A's successes were reported, and {} of B's. An inferred success says only that an answer arrived, \
             {WITHHELD}.",
            text::percent(a),
            text::percent(b)
        );
        Note { kind: "verdict_sources", message }
    });
    open.into_iter().chain(verdicts).collect()
}

/// A figure that may rest on estimated token counts.
pub(super) struct Guessable {
    kind: &'static str,
    what: &'static str,
    estimated_share: fn(&Group) -> Option<f64>,
    withheld: &'static str,
}

pub(super) const COST: Guessable = Guessable {
    kind: "estimated_cost",
    what: "cost",
    estimated_share: |group| group.estimated_cost_share,
    withheld: " Cost per success is not compared.",
};

pub(super) const OUTPUT: Guessable = Guessable {
    kind: "estimated_output",
    what: "output",
    estimated_share: |group| group.estimated_output_share,
    withheld: " Tokens a second are not compared.",
};

impl Guessable {
    pub fn is_mostly_estimated(&self, groups: [&Group; 2]) -> bool {
        groups.into_iter().any(|group| (self.estimated_share)(group) > Some(DECISIVE_ESTIMATED_SHARE))
    }

    pub fn note(&self, groups: [&Group; 2]) -> Option<Note> {
        let [a, b] = groups.map(|group| (self.estimated_share)(group).unwrap_or(0.0));
        (a.max(b) > NOTABLE_ESTIMATED_SHARE).then(|| {
            let withheld = if self.is_mostly_estimated(groups) { self.withheld } else { "" };
            let message = format!(
                "{} of A's {} and {} of B's rest on estimated token counts, which leave out hidden reasoning.{withheld}",
                text::percent(a),
                self.what,
                text::percent(b)
            );
            Note { kind: self.kind, message }
        })
    }
}

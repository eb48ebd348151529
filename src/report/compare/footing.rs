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

pub(super) fn has_guessed_cost(groups: [&Group; 2]) -> bool {
    groups.iter().any(|group| group.estimated_cost_share > Some(DECISIVE_ESTIMATED_SHARE))
}

pub(super) fn has_guessed_output(groups: [&Group; 2]) -> bool {
    groups.iter().any(|group| group.estimated_output_share > Some(DECISIVE_ESTIMATED_SHARE))
}

pub(super) fn notes_on_estimates(groups: [&Group; 2]) -> Vec<Note> {
    let note = |kind, shares: [Option<f64>; 2], what: &str, withheld: &str| {
        let [a, b] = shares.map(|share| share.unwrap_or(0.0));
        (a.max(b) > NOTABLE_ESTIMATED_SHARE).then(|| {
            let withheld = if a.max(b) > DECISIVE_ESTIMATED_SHARE { withheld } else { "" };
            let message = format!(
                "{} of A's {what} and {} of B's rest on estimated token counts, which leave out hidden reasoning.{withheld}",
                text::percent(a),
                text::percent(b)
            );
            Note { kind, message }
        })
    };
    let (costs, outputs) =
        (groups.map(|group| group.estimated_cost_share), groups.map(|group| group.estimated_output_share));
    let cost = note("estimated_cost", costs, "cost", " Cost per success is not compared.");
    cost.into_iter().chain(note("estimated_output", outputs, "output", " Tokens a second are not compared.")).collect()
}

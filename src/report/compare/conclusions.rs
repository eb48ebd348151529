//! Sums up a comparison's measures in a few sentences.

use super::{Amount, Finding, Measure, Side, Unit, comparability};
use crate::report::{Note, text};

/// Throughputs that differ by at most this share of the larger one are called about equal.
const EQUAL_THROUGHPUT: f64 = 0.1;

pub(super) fn draw(measures: &[Measure], [a, b]: [&Side; 2]) -> Vec<Note> {
    let mut notes = Vec::new();
    for (kind, letter, side, finding) in
        [("a_better", "A", a, Finding::ABetter), ("b_better", "B", b, Finding::BBetter)]
    {
        let won = measures.iter().filter(|measure| measure.finding == finding);
        let labels: Vec<_> = won.map(|measure| measure.label).collect();
        if !labels.is_empty() {
            let message = format!("{letter} ({}) is better on {}.", side.value, labels.join(", "));
            notes.push(Note { kind, message });
        }
    }
    if notes.is_empty() {
        notes.push(no_winner(measures));
    }
    notes.extend(equal_throughput(measures, [a, b]));
    notes
}

fn no_winner(measures: &[Measure]) -> Note {
    let has_finding = |finding| measures.iter().any(|measure| measure.finding == finding);
    if !has_finding(Finding::NoClearDifference) {
        let message = "There are too few samples to tell: send at least 5 requests to each side.".into();
        return Note { kind: "too_few_samples", message };
    }
    let which = if has_finding(Finding::NotComparable) { " that can be compared" } else { "" };
    Note { kind: "no_clear_difference", message: format!("There is no clear difference in any figure{which}.") }
}

/// Points out the case that a throughput benchmark misses: the sides are equally fast overall, but one makes users wait.
fn equal_throughput(measures: &[Measure], [a, b]: [&Side; 2]) -> Option<Note> {
    let has_winner = |measure: &Measure| matches!(measure.finding, Finding::ABetter | Finding::BBetter);
    let latency_differs = measures.iter().any(|measure| has_winner(measure) && measure.is_latency_of_streams());
    if !latency_differs || comparability::OUTPUT.is_mostly_estimated([&a.group, &b.group]) {
        return None;
    }

    let per_request = match measures.iter().find(|measure| measure.unit == Unit::TokensPerS) {
        Some(measure) => [measure.a.value.map(Amount::to_f64), measure.b.value.map(Amount::to_f64)],
        None => [None, None],
    };
    let overall = [a.group.output_tokens_per_s, b.group.output_tokens_per_s];
    for (rates, scope) in [(per_request, "for each request"), (overall, "in total")] {
        let [Some(a_rate), Some(b_rate)] = rates else { continue };
        if a_rate > 0.0 && (a_rate - b_rate).abs() <= EQUAL_THROUGHPUT * a_rate.max(b_rate) {
            let message = format!(
                "Throughput is about equal ({} and {} tokens per second {scope}), but latency is not.",
                text::number(a_rate),
                text::number(b_rate)
            );
            return Some(Note { kind: "equal_throughput", message });
        }
    }
    None
}

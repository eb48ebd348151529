//! Sums up a comparison's measures in a few sentences.

use super::{Amount, Finding, Measure, Side, Unit, comparability, measures::COST};
use crate::report::{Note, text};

/// Throughputs that differ by at most this share of the larger one are called about equal.
const EQUAL_THROUGHPUT: f64 = 0.1;

pub(super) fn draw(measures: &[Measure], [a, b]: [&Side; 2]) -> Vec<Note> {
    let mut notes = Vec::new();
    for (kind, letter, side, finding) in
        [("a_better", "A", a, Finding::ABetter), ("b_better", "B", b, Finding::BBetter)]
    {
        let won = measures.iter().filter(|measure| measure.is_decisive && measure.finding == finding);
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
    notes.extend(idle_cost(measures, [a, b]));
    notes
}

fn no_winner(measures: &[Measure]) -> Note {
    let has_finding = |finding| measures.iter().any(|measure| measure.finding == finding);
    if !has_finding(Finding::NoClearDifference) {
        let message = "There are too few samples to tell: send at least 5 requests to each side.".into();
        return Note { kind: "too_few_samples", message };
    }
    let which = if has_finding(Finding::NotComparable) { " that can be compared" } else { "" };
    let differs_with_idle = has_finding(Finding::ABetter) || has_finding(Finding::BBetter);
    let apart = if differs_with_idle { ", apart from idle cost" } else { "" };
    Note { kind: "no_clear_difference", message: format!("There is no clear difference in any figure{which}{apart}.") }
}

/// Says why cost is judged without idle time, and what that leaves out.
fn idle_cost(measures: &[Measure], [a, b]: [&Side; 2]) -> Option<Note> {
    let with_idle = measures.iter().find(|measure| measure.name == COST && !measure.is_decisive)?;
    let [a_share, b_share] = [a, b].map(|side| side.idle_share.map_or("an unknown part".to_owned(), text::percent));
    let with_idle = match with_idle.finding {
        Finding::ABetter => " With it, A is cheaper.",
        Finding::BBetter => " With it, B is cheaper.",
        _ => "",
    };
    let message = format!(
        "Idle time is {a_share} of A's cost and {b_share} of B's. Cost is judged without it, because an hourly backend \
         also idles while the other side is tested.{with_idle}"
    );
    Some(Note { kind: "idle_cost", message })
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

//! The parts of a task's page that explain a run of several requests: its time, its prompts, and its pauses.

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        chart::{Axis, Color, Lane, Part, Plot, Slot, Span, Unit, stacked_bar},
        figure,
        widget::{aside, card, facts},
    },
    record::{Elapsed, Record},
    report::text,
    task::Task,
};

/// A shorter pause is only the client's own overhead, and gets no lane.
const LEAST_PAUSE: Elapsed = Elapsed::from_millis(10);

/// `skipped` is the number of the task's requests that came before `requests`.
pub fn cards(task: &Task, requests: &[Record], skipped: usize) -> Markup {
    let explanation = "Between calls, the agent runs its tools or waits for its user.";
    html! {
        div.columns {
            (card("Where its time went", explanation, time(task)))
            (card("Input tokens of each request", "", prompts(requests, skipped)))
        }
    }
}

fn time(task: &Task) -> Markup {
    let Some(time) = task.time_split() else { return aside("This was not recorded when the task began.") };
    let parts = [
        (Color::Blue, "Model", time.model),
        (Color::Amber, "Retry waits", time.retry_wait),
        (Color::Green, "Between calls", time.between_calls),
    ];
    let growth = match task.prompt_growth() {
        Some((first, largest)) => {
            html! { (figure::count(first)) " tokens at first, " (figure::count(largest)) " at most" }
        }
        None => figure::count(None),
    };
    let misses = html! {
        (figure::count(task.cache_misses))
        @if task.cache_misses > 0 {
            ", for " (figure::running_cost(task.cache_miss_cost(), task.priced_cache_misses < task.cache_misses, true))
        }
    };
    html! {
        (stacked_bar(parts.map(|(color, name, time)| Part::new(color, name, time.millis(), text::time(time))).into()))
        (facts([("Repeated calls", figure::count(task.repeated_calls())), ("Prompt", growth), ("Cache misses", misses)]))
    }
}

/// Draws a column for each request, in order of arrival.
fn prompts(requests: &[Record], skipped: usize) -> Markup {
    if requests.iter().all(|record| record.usage().input.is_none()) {
        return aside("No request has a count of tokens.");
    }
    let inputs = requests.iter().filter_map(|record| record.usage().input).map(|input| input as f64);
    let x = Axis::count(requests.len());
    let mut plot = Plot::new("Input tokens of each request", x, Axis::linear(inputs, Unit::Count));
    let kinds = [(Color::Blue, "Cached"), (Color::Red, "Missed"), (Color::Pale, "Other input")];
    for (index, record) in requests.iter().enumerate() {
        let usage = record.usage();
        let Some(input) = usage.input else { continue };
        let cached = usage.cached_input.unwrap_or(0);
        let missed = record.cache_miss.map_or(0, |miss| miss.tokens);
        let counts = [cached, missed, input.saturating_sub(cached).saturating_sub(missed)];
        let slot = Slot { from: index as f64, to: index as f64 + 1.0 };
        let parts: Vec<_> = kinds.iter().zip(counts).map(|(&(color, _), count)| (color, count as f64)).collect();
        plot.column(slot, &parts);
        let lines = kinds.iter().zip(counts).map(|((_, name), count)| format!("\n{name} {}", text::count(count)));
        plot.tooltip(slot, &format!("Request {}{}", skipped + index + 1, lines.collect::<String>()));
    }
    for (color, name) in kinds {
        plot.add_to_legend(color, name);
    }
    plot.draw()
}

/// Returns a lane for the pause that `record` ends, if there is one. Times count from the start of the task.
pub fn pause_before(record: &Record, from: Elapsed, to: Elapsed) -> Option<Lane> {
    let length = Some(to - from).filter(|&length| length >= LEAST_PAUSE)?;
    let (color, name) =
        if record.client_retry > 0 { (Color::Amber, "Waiting to retry") } else { (Color::Green, "Tools, or the user") };
    let mut lane = Lane::new(1, html! { span.soft { (name) } }, html! { span.soft { (figure::time(length)) } });
    lane.spans.push(Span { from, to, color, tooltip: format!("{name}: {}", text::time(length)) });
    Some(lane)
}

/// Says how much of a request's input was cached, and why it missed.
pub fn cache_note(record: &Record) -> Markup {
    let usage = record.usage();
    let share = usage.cached_input.zip(usage.input.filter(|&input| input > 0));
    html! {
        (figure::percent(share.map(|(cached, input)| cached as f64 / input as f64)))
        @if let Some(miss) = record.cache_miss { " " span.bad { (miss.cause) } }
    }
}

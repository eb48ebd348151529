//! The commentary that follows the demo's report. Every figure comes from the scorecard, and a paragraph is left out if
//! its figures were not measured.

use super::fleet::{CHEAP_FLAKY, DEAR_RELIABLE, FAST_STARTER, LATE_BURSTER, LONG_CONTEXT, TOOL_USER};
use crate::{
    record::Outcome,
    report::{
        Group, Scorecard,
        text::{counted, number, percent, time, usd, wrap},
    },
};

const WIDTH: usize = 99;

pub fn describe(card: &Scorecard) -> String {
    let paragraphs = [waiting(card), cost(card), stalls(card), agent(card), outcomes(&card.total)];
    let mut text = "What to look at\n".to_owned();
    for (index, paragraph) in paragraphs.iter().flatten().enumerate() {
        text += &format!("\n{}\n", wrap(&format!("{}. ", index + 1), paragraph, WIDTH));
    }
    text
}

fn group<'a>(card: &'a Scorecard, model: &str) -> Option<&'a Group> {
    card.groups.iter().find(|group| group.name() == model)
}

fn waiting(card: &Scorecard) -> Option<String> {
    let fast = group(card, FAST_STARTER)?;
    let late = group(card, LATE_BURSTER)?;
    Some(format!(
        "Throughput does not show how long users waited. On the same prompts, {FAST_STARTER} and {LATE_BURSTER} gave \
         {} and {} tokens per second. Their median waits for a first token were {} and {}.",
        number(fast.output_tokens_per_s?),
        number(late.output_tokens_per_s?),
        time(fast.ttft_ms.p50?),
        time(late.ttft_ms.p50?),
    ))
}

fn cost(card: &Scorecard) -> Option<String> {
    let sentence = |model| {
        let group = group(card, model)?;
        Some(format!(
            "{model} cost {} per request and passed {} of {}: {} per success.",
            usd(group.cost_usd?.scaled(1, group.requests)?),
            group.tasks.success,
            counted(group.tasks.settled(), "task"),
            usd(group.cost_per_successful_task_usd?),
        ))
    };
    let cheap = sentence(CHEAP_FLAKY)?;
    let reliable = sentence(DEAR_RELIABLE)?;
    Some(format!("The price of a request is not the cost of a success. {cheap} {reliable}"))
}

fn stalls(card: &Scorecard) -> Option<String> {
    let group = group(card, LONG_CONTEXT)?;
    let usual = group.itl_ms.p50?;
    let worst = group.max_gap_ms.percentile(100)?;
    if worst.micros() <= 5 * usual.micros() {
        return None;
    }
    Some(format!(
        "A median hides a stall. For {LONG_CONTEXT}, the median gap between tokens was {} and the longest was {}. In \
         the dashboard, a request's page shows each gap and who caused it.",
        time(usual),
        time(worst),
    ))
}

fn agent(card: &Scorecard) -> Option<String> {
    let group = group(card, TOOL_USER)?;
    let (cause, misses) = *group.cache.causes().first()?;
    Some(format!(
        "An agent is explained without changing it. The one that uses {TOOL_USER} sends no ids, yet its {} were linked \
         into {}, which spent {} of their time in tools. It has a clock in its system prompt, so {} missed the cache \
         as {cause}: {} of the {} that it spent.",
        counted(group.steps.calls, "call"),
        counted(group.steps.tasks, "task"),
        percent(group.steps.share(group.steps.between_calls_ms)?),
        counted(misses.requests, "request"),
        usd(misses.cost_usd?),
        usd(group.cost_usd?),
    ))
}

fn outcomes(total: &Group) -> Option<String> {
    let count = |wanted| total.outcomes.iter().find(|(outcome, _)| *outcome == wanted).map_or(0, |(_, count)| *count);
    Some(format!(
        "Every request counts, however it ends. Of {}, backends rejected {} and cut off {}, and users cancelled {}. \
         {} of the spend was wasted on work that did not succeed.",
        counted(total.requests, "request"),
        count(Outcome::UpstreamError),
        count(Outcome::Truncated),
        count(Outcome::Cancelled),
        percent(total.wasted_cost_usd?.to_f64() / total.cost_usd.filter(|cost| cost.picos() > 0)?.to_f64()),
    ))
}

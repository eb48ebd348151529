//! What `run` prints at its end: the task as the ledger has it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::{
    config::Config,
    ledger::{Gaps, Ledger},
    record::{Record, Usage, UsageSource, Usd, Verdict, VerdictReport},
    report::text::{self, counted, for_terminal},
    task::Task,
};

const MAX_REQUESTS: usize = 100_000;
const MAX_NAMES: usize = 5;

const NO_REQUEST: &str = "streamgauge: no request came through the proxy, so there is no task. The command may set \
    its own base URL, or use an API that needs --backend.";

/// If the server could not store the verdicts in time, this stores them first.
pub fn read(config: &Config, reports: &[VerdictReport], is_stored: bool) -> Result<String> {
    if reports.is_empty() {
        return Ok(NO_REQUEST.into());
    }
    let mut ledger = Ledger::open(&config.ledger.0)?;
    if !is_stored {
        ledger.report_verdicts(reports, Timestamp::now())?;
    }
    let mut lines = Vec::new();
    for VerdictReport { task: key, .. } in reports {
        let (task, entries) = ledger
            .snapshot(|ledger| Ok((ledger.task(key)?, ledger.requests_of_task(key, Gaps::Without, MAX_REQUESTS)?)))?;
        let task = task.context("its requests wait in the spool for the next start")?;
        let requests: Vec<_> = entries.into_iter().map(|entry| entry.record).collect();
        lines.extend(describe(&task, &requests));
    }
    lines.push(row("Ledger", &for_terminal(ledger.name())));
    Ok(lines.join("\n"))
}

pub fn unavailable(reports: &[VerdictReport], is_stored: bool, error: &anyhow::Error) -> String {
    let lines = reports.iter().map(|VerdictReport { task, verdict, .. }| {
        let line = format!("streamgauge: task {}: {verdict}, with no summary: {error:#}", for_terminal(&task.id));
        if is_stored || *verdict == Verdict::Unknown {
            return line;
        }
        format!("{line}\n  The verdict may not have been stored; `streamgauge verdict` can store it later.")
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn describe(task: &Task, requests: &[Record]) -> Vec<String> {
    let tenant = task.key.tenant.as_deref().map(|name| format!(" of {}", for_terminal(name))).unwrap_or_default();
    let verdict = task.judgement.unwrap_or_default().verdict;
    let reason = task.reason.as_deref().map(|reason| format!(" ({})", for_terminal(reason))).unwrap_or_default();
    let mut lines = vec![format!("streamgauge: task {}{tenant}: {verdict}{reason}", for_terminal(&task.key.id))];
    let rows = [
        ("Cost", Some(cost(task))),
        ("Time", Some(time(task))),
        ("Calls", Some(calls(task))),
        ("Outcomes", tally(requests.iter().map(|record| record.outcome.as_str()))),
        ("Models", tally(requests.iter().filter_map(|record| record.model.as_deref()))),
        ("Subagents", tally(requests.iter().filter_map(|record| record.subagent.as_deref()))),
        ("Tokens", tokens(requests)),
        ("TTFT", first_tokens(requests)),
    ];
    lines.extend(rows.into_iter().filter_map(|(title, value)| Some(row(title, &value?))));
    if (requests.len() as u64) < task.requests {
        lines.push(format!("  The rows from Outcomes on cover {}.", counted(requests.len() as u64, "request")));
    }
    lines
}

fn row(title: &str, value: &str) -> String {
    format!("  {title:<10} {value}")
}

fn cost(task: &Task) -> String {
    let Some(cost) = task.cost() else {
        let why = if task.cost_is_final() { "no price is known" } else { "its share of an hourly price is pending" };
        return format!("unknown: {why}");
    };
    let bound = if task.cost_is_partial() || !task.cost_is_final() { "at least " } else { "" };
    match task.wasted_cost().filter(|&wasted| wasted > Usd::ZERO) {
        Some(wasted) => format!("{bound}{}, of which {} was wasted", text::usd(cost), text::usd(wasted)),
        None => format!("{bound}{}", text::usd(cost)),
    }
}

fn time(task: &Task) -> String {
    let duration = text::time(task.duration());
    let Some(split) = task.time_split() else { return duration };
    let [model, retry_wait, between_calls] = [split.model, split.retry_wait, split.between_calls].map(text::time);
    format!("{duration}: {model} with the model, {retry_wait} waiting to retry, {between_calls} between calls")
}

fn calls(task: &Task) -> String {
    let calls = text::count(task.calls);
    if task.requests == task.calls && task.attempts == task.calls {
        return calls;
    }
    format!("{calls}, in {} and {}", counted(task.requests, "request"), counted(task.attempts, "attempt"))
}

/// Lists the commonest names with their counts, as in `ok (5), timeout (1)`.
fn tally<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut counts = BTreeMap::<_, u64>::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let show = |&(name, count): &(&str, u64)| format!("{} ({})", for_terminal(name), text::count(count));
    let mut parts: Vec<_> = counts.iter().take(MAX_NAMES).map(show).collect();
    if counts.len() > MAX_NAMES {
        parts.push(format!("and {} more", counts.len() - MAX_NAMES));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Counts every attempt, as the cost does.
fn tokens(requests: &[Record]) -> Option<String> {
    let attempts = || requests.iter().flat_map(|record| &record.attempts);
    let sum = |count: fn(&Usage) -> Option<u64>| {
        attempts().filter_map(|attempt| count(&attempt.usage)).reduce(u64::saturating_add)
    };
    let mut line = format!("{} in", text::count(sum(|usage| usage.input)?));
    if let Some(cached) = sum(|usage| usage.cached_input) {
        line += &format!(" ({} cached)", text::count(cached));
    }
    if let Some(output) = sum(|usage| usage.output) {
        line += &format!(", {} out", text::count(output));
    }
    if attempts().any(|attempt| attempt.usage_source == UsageSource::Estimated) {
        line += "; some are estimated";
    }
    if attempts().any(|attempt| attempt.has_unknown_usage) {
        line += "; some were not reported";
    }
    Some(line)
}

fn first_tokens(requests: &[Record]) -> Option<String> {
    let mut times: Vec<_> = requests.iter().filter_map(|record| record.first_token).collect();
    times.sort_unstable();
    let longest = *times.last()?;
    Some(format!("median {}, longest {}", text::time(times[(times.len() - 1) / 2]), text::time(longest)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Attempt, Cost, CostSource, Elapsed, Outcome, TaskKey};

    fn request(outcome: Outcome, first_token: u64, usage_source: UsageSource, usd: Option<&str>) -> Record {
        let source = if usd.is_some() { CostSource::Configured } else { CostSource::Unpriced };
        let cost = Cost { usd: usd.map(|usd| usd.parse().unwrap()), source, ..Cost::default() };
        let usage = Usage { input: Some(1000), cached_input: Some(400), output: Some(5), ..Usage::default() };
        Record {
            model: Some("m\x1b[2J".into()),
            outcome,
            answered: true,
            first_token: Some(Elapsed::from_millis(first_token)),
            total: Elapsed::from_millis(2000),
            attempts: vec![Attempt { outcome, usage, usage_source, cost, ..Attempt::default() }],
            ..Record::default()
        }
    }

    fn summary(requests: &[Record]) -> String {
        let mut task = Task::new(TaskKey { tenant: None, id: "job".into() });
        requests.iter().for_each(|record| task.add(record));
        task.report(Verdict::Success, Some("the check exited with 0".into()), None, Timestamp::UNIX_EPOCH);
        describe(&task, requests).join("\n")
    }

    #[test]
    fn the_summary_adds_up_and_says_what_is_uncertain() {
        let unpriced = request(Outcome::Ok, 900, UsageSource::Reported, None);
        let text = summary(&[
            request(Outcome::Truncated, 300, UsageSource::Estimated, Some("0.25")),
            request(Outcome::Ok, 100, UsageSource::Reported, Some("1")),
            unpriced.clone(),
        ]);
        for expected in [
            "task job: success (the check exited with 0)\n",
            "Cost       at least $1.25, of which $0.25 was wasted\n",
            "Outcomes   ok (2), truncated (1)\n",
            "Tokens     3,000 in (1,200 cached), 15 out; some are estimated\n",
            "TTFT       median 300 ms, longest 900 ms",
        ] {
            assert!(text.contains(expected), "{expected} is not in {text}");
        }
        assert!(!text.contains('\x1b'));
        assert!(summary(&[unpriced]).contains("Cost       unknown: no price is known\n"));
    }
}

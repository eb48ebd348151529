//! Compares two values of a dimension, with confidence intervals.
//!
//! `Sampler` sorts the window's tasks and requests into a `Sample` for each side. If `prompts` finds that the sides
//! share or repeat their prompts, a second pass sorts them by prompt. `measures` resamples the result to find which
//! differences are clear, and `conclusions` sums that up. `workload` and `comparability` warn where the sides did
//! different work or were measured differently.

mod comparability;
mod conclusions;
mod design;
mod evidence;
mod flips;
mod intervals;
mod measures;
mod prompts;
mod sample;
mod sampler;
mod shares;
mod statistic;
#[cfg(test)]
mod tests;
mod workload;

use anyhow::{Result, bail, ensure};
use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;

pub use self::{
    design::Resampling,
    evidence::Evidence,
    flips::{Flip, FlipSide, Paired},
    measures::{Amount, Finding, Measure, Unit},
};
use self::{
    measures::Inputs,
    sample::Sample,
    sampler::{Sampler, Samples},
};
use super::{
    Dimension, Filter, Group, MIXED, NONE, Note, Query, Window, notes, task_outcomes::TagMap, text, warmup,
    window_context::WindowContext,
};
use crate::{
    config::Config,
    ledger::{Ledger, summary::SummaryReader},
    record::Usd,
};

/// An error about a missing value lists at most this many of the values that exist.
const MAX_VALUES_LISTED: usize = 20;

/// Says which two values of which dimension are compared, and over which records.
#[derive(Clone, Debug)]
pub struct ComparisonSpec {
    pub window: Window,
    pub filter: Filter,
    pub by: Dimension,
    pub values: [String; 2],
}

/// The finished comparison. Its field names are those of the JSON output, so they are a public interface.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub since: Timestamp,
    pub until: Timestamp,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub timezone: TimeZone,
    pub by: Dimension,
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    pub counts_attempts: bool,
    pub confidence: f64,
    pub resamples: usize,
    pub resampled: Resampling,
    /// This is `None` unless the sides share their prompts.
    pub paired: Option<Paired>,
    pub conclusions: Vec<Note>,
    /// The ways in which the two sides did different work.
    pub warnings: Vec<Note>,
    /// What is missing from the window, or from the sides.
    pub notes: Vec<Note>,
    /// The requests that failed before they got the backend, served model or prompt size that would put them on a side.
    pub unattributed_requests: u64,
    pub measures: Vec<Measure>,
    /// The prompts that only one side passed.
    pub flipped: Vec<Flip>,
    pub a: Side,
    pub b: Side,
    /// For each task whose requests differ in the warm-up label, this is true if the task was left out.
    #[serde(skip)]
    has_warmup: TagMap<bool>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Side {
    pub value: String,
    /// Warm-up requests are left out of every figure.
    pub warmup_requests: u64,
    /// Tasks with any warm-up request are left out of the figures of tasks.
    pub warmup_tasks: u64,
    /// The settled tasks that have a request on this side, but are on neither side themselves.
    pub mixed_tasks: u64,
    /// The part of the cost per success that pays for idle time.
    pub idle_share: Option<f64>,
    pub cost_per_successful_task_without_idle_usd: Option<Usd>,
    #[serde(flatten)]
    pub group: Group,
}

pub fn compare(ledger: &mut Ledger, config: &Config, spec: &ComparisonSpec) -> Result<Comparison> {
    spec.check()?;
    ledger.snapshot(|ledger| {
        let mut context = WindowContext::read(ledger, spec.window, Timestamp::now())?;
        let reader = SummaryReader::new(ledger)?;
        let sample = |ledger: &mut Ledger, units: Option<&[TagMap<usize>; 2]>| {
            let mut sampler = Sampler::new(config, spec, context.has_idle_cost(), units);
            feed(&mut sampler, &reader, ledger, spec.window)?;
            Ok(sampler.finish(&context.idle))
        };
        let sampled = sample(ledger, None)?;
        for (value, sample) in spec.values.iter().zip(&sampled.sides) {
            if sample.requests.is_empty() {
                bail!(spec.explain_empty_side(value, sample, ledger, config)?);
            }
        }
        let mut comparison = Comparison::new(spec, sampled, |units| sample(ledger, Some(units)))?;
        flips::name_tasks(ledger, &mut comparison.flipped)?;
        context.note_unreadable_rows(ledger, spec.window)?;
        comparison.notes.splice(..0, context.notes);
        Ok(comparison)
    })
}

fn feed(sampler: &mut Sampler<'_>, reader: &SummaryReader, ledger: &mut Ledger, window: Window) -> Result<()> {
    reader.tasks(ledger, window.micros(), |names, task| sampler.add_task(names, task))?;
    reader.tasks_across(ledger, window.micros().end, |names, task| sampler.add_task(names, task))?;
    if let Some(arrivals) = sampler.warmup_scan_range() {
        reader.requests(ledger, arrivals, |names, request, _| sampler.scan_for_warmup(names, request))?;
    }
    sampler.add_deferred_tasks();
    reader.requests(ledger, window.micros(), |names, request, gaps| sampler.add_request(names, request, gaps))
}

impl ComparisonSpec {
    fn check(&self) -> Result<()> {
        let [a, b] = &self.values;
        ensure!(a != b, "A and B are both {a:?}; give two different values of {}", self.by);
        let is_filtered = self.filter.dimensions().any(|dimension| *dimension == self.by);
        ensure!(!is_filtered, "{} is the dimension being compared, so --where cannot name it too", self.by);
        self.by.check(a)?;
        self.by.check(b)
    }

    /// Returns the filter, narrowed to `values` of the compared dimension.
    fn filter_for(&self, values: &[String]) -> Filter {
        let mut filter = self.filter.clone();
        filter.condition_on(&self.by).allowed = values.to_vec();
        filter
    }

    /// Returns a query with a group for each side and each value of the warm-up label.
    fn query(&self) -> Query {
        let mut by = vec![self.by.clone(), warmup::dimension()];
        by.dedup();
        Query { by, filter: self.filter_for(&self.values), ..Query::new(self.window) }
    }

    fn explain_empty_side(&self, value: &str, sample: &Sample, ledger: &mut Ledger, config: &Config) -> Result<String> {
        if sample.warmup_requests > 0 {
            return Ok(format!(
                "every request with {}={value:?} is labelled warmup=true, so there is nothing to compare",
                self.by
            ));
        }
        let query = Query { by: vec![self.by.clone()], filter: self.filter.clone(), ..Query::new(self.window) };
        let groups = super::scorecard_with(ledger, config, &query, super::Extras::default())?.groups;
        let seen: Vec<_> =
            groups.iter().filter(|group| group.requests > 0).map(|group| format!("{:?}", group.name())).collect();
        if seen.is_empty() {
            return Ok(format!(
                "the window is empty: no matching request arrived from {:.0} to {:.0}",
                self.window.since, self.window.until
            ));
        }
        let mut listed = seen[..seen.len().min(MAX_VALUES_LISTED)].join(", ");
        if seen.len() > MAX_VALUES_LISTED {
            listed += &format!(" and {} more", seen.len() - MAX_VALUES_LISTED);
        }
        Ok(format!("no request in the window has {}={value:?}; it has {listed}", self.by))
    }
}

impl Side {
    fn new(by: &Dimension, value: &str, sample: &Sample) -> Self {
        let total = sample.total();
        let without_idle = total.tasks.cost.per_success(total.tasks.extra_cost, total.tasks.counts.success);
        let busy_cost = total.tasks.cost.known().map(|cost| cost + total.tasks.extra_cost);
        let group = total.finish(vec![(by.clone(), value.to_owned())], None);
        let idle_cost = group.task_idle_cost_usd;
        let whole_cost = busy_cost.map(|cost| cost + idle_cost).filter(|&cost| cost > Usd::ZERO);
        Self {
            value: value.to_owned(),
            warmup_requests: sample.warmup_requests,
            warmup_tasks: sample.warmup_tasks,
            mixed_tasks: sample.mixed.count(),
            idle_share: whole_cost.map(|cost| idle_cost.to_f64() / cost.to_f64()),
            cost_per_successful_task_without_idle_usd: without_idle,
            group,
        }
    }
}

impl Comparison {
    /// `sample_by_prompt` makes the second pass, if the prompts call for one.
    fn new(
        spec: &ComparisonSpec,
        sampled: Samples,
        sample_by_prompt: impl FnOnce(&[TagMap<usize>; 2]) -> Result<Samples>,
    ) -> Result<Self> {
        let Samples { sides: samples, unattributed, has_warmup, census } = sampled;
        let [a, b] = [0, 1].map(|side| Side::new(&spec.by, &spec.values[side], &samples[side]));
        let prompts = census.finish();
        let by_prompt = prompts.plan.units.as_ref().map(sample_by_prompt).transpose()?;
        let measures = measures::compute_all(&Inputs {
            design: &prompts.plan.design,
            samples: by_prompt.as_ref().map_or(&samples, |by_prompt| &by_prompt.sides),
            groups: [&a.group, &b.group],
            costs_without_idle: [&a, &b].map(|side| side.cost_per_successful_task_without_idle_usd),
            has_mixed_tasks: a.mixed_tasks + b.mixed_tasks > 0,
            unattributed,
        });

        let mut warnings = prompts.warnings;
        warnings.extend(workload::differences(&spec.by, [(&samples[0], &a.group), (&samples[1], &b.group)]));
        warnings.extend(warning_of_unattributed(unattributed.requests));
        let mut notes = Vec::from_iter(note_on_mixed(&samples));
        notes.extend(comparability::notes_on_tasks([&a.group, &b.group]));
        notes.extend(
            [comparability::COST, comparability::OUTPUT].iter().filter_map(|figure| figure.note([&a.group, &b.group])),
        );
        notes.extend(notes::on_inferred_verdicts(&[&a.group, &b.group]));
        let unstreamed = samples.iter().map(|sample| sample.workload.unstreamed).sum();
        notes.extend(notes::on_unstreamed(unstreamed, &[&a.group, &b.group]));
        Ok(Self {
            since: spec.window.since,
            until: spec.window.until,
            timezone: spec.filter.zone.clone(),
            by: spec.by.clone(),
            conditions: spec.filter.texts(),
            counts_attempts: spec.query().counts_attempts(),
            confidence: intervals::CONFIDENCE,
            resamples: intervals::RESAMPLES,
            resampled: prompts.plan.design.resampled(),
            paired: prompts.flips.as_ref().map(|flips| flips.paired),
            conclusions: conclusions::draw(&measures, [&a, &b]),
            warnings,
            notes,
            unattributed_requests: unattributed.requests,
            measures,
            flipped: prompts.flips.map(|flips| flips.listed).unwrap_or_default(),
            a,
            b,
            has_warmup,
        })
    }

    /// Returns the measures on which B is clearly worse.
    pub fn regressions(&self) -> impl Iterator<Item = &Measure> {
        self.measures.iter().filter(|measure| measure.is_decisive && measure.finding == Finding::ABetter)
    }

    /// Returns the measures of which nothing can be said, so that a regression in them would go unseen.
    pub fn unjudged(&self) -> impl Iterator<Item = &Measure> {
        let unjudged = [Finding::TooFewSamples, Finding::CostIncomplete, Finding::NotComparable];
        self.measures.iter().filter(move |measure| measure.is_decisive && unjudged.contains(&measure.finding))
    }
}

fn warning_of_unattributed(requests: u64) -> Option<Note> {
    if requests == 0 {
        return None;
    }
    let message = format!(
        "{} failed or ended while the backend, concurrency, served model or prompt size was still {NONE}, and so \
         cannot be put on either side. The sides are missing these failures, so error rate, streams with no first \
         token, SLO and pass rate are not compared. Compare and filter by model or a label instead.",
        text::counted(requests, "request")
    );
    Some(Note { kind: "unattributed_requests", message })
}

fn note_on_mixed(samples: &[Sample; 2]) -> Option<Note> {
    let affected = ["A", "B"].into_iter().zip(samples).filter(|(_, sample)| sample.mixed.count() > 0);
    let counts: Vec<_> = affected.map(|(letter, sample)| format!("{} of {letter}", sample.mixed.describe())).collect();
    if counts.is_empty() {
        return None;
    }
    let message = format!(
        "{} had requests with different values in the dimension that is compared, or in one that is filtered by. Such \
         a task is {MIXED} and on neither side, so pass rate, task time and cost per success are not compared. Give \
         all requests of a task the same label, and compare by that.",
        counts.join(" and ")
    );
    Some(Note { kind: "mixed_tasks", message })
}

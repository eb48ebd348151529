//! Two values of a dimension side by side, with what can and cannot be told from their records.

mod evidence;
mod footing;
mod intervals;
mod measures;
mod sample;
mod sampling;
#[cfg(test)]
mod tests;
mod work;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

pub use self::{
    evidence::Evidence,
    measures::{Amount, Finding, Measure, Unit},
};
use self::{
    sample::Sample,
    sampling::{Sampled, Sampling},
};
use super::{Dimension, Filter, Group, MIXED, NONE, Note, Query, Window, fates::ByTag, setting::Setting, text};
use crate::{
    config::Config,
    ledger::{Ledger, summary},
};

const WARMUP_LABEL: &str = "warmup";
/// Throughputs this close are called about equal.
const EQUAL_THROUGHPUT: f64 = 0.1;

/// What is to be compared.
#[derive(Clone, Debug)]
pub struct Question {
    pub window: Window,
    pub filter: Filter,
    pub by: Dimension,
    pub values: [String; 2],
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub since: Timestamp,
    pub until: Timestamp,
    pub by: Dimension,
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    pub counts_attempts: bool,
    pub confidence: f64,
    pub resamples: usize,
    pub conclusions: Vec<Note>,
    /// The ways in which the two did different work.
    pub warnings: Vec<Note>,
    /// What is missing from the window, or from the sides.
    pub notes: Vec<Note>,
    /// They were not served, and so lack the backend, served model or prompt size that would put them on a side.
    pub unattributed_requests: u64,
    pub measures: Vec<Measure>,
    pub a: Side,
    pub b: Side,
    /// Of the tasks whose requests differ in the warm-up label, whether each is left out.
    #[serde(skip)]
    has_warmup: ByTag<bool>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Side {
    pub value: String,
    /// Left out of every figure.
    pub warmup_requests: u64,
    /// Those with any warm-up request. They are left out of the figures of tasks.
    pub warmup_tasks: u64,
    /// Settled tasks that its requests belong to, but that are on neither side.
    pub mixed_tasks: u64,
    #[serde(flatten)]
    pub group: Group,
}

pub fn compare(ledger: &mut Ledger, config: &Config, question: &Question) -> Result<Comparison> {
    question.check()?;
    ledger.snapshot(|ledger| {
        let setting = Setting::read(ledger, question.window, Timestamp::now())?;
        let mut sampling = Sampling::new(config, question, setting.has_idle_cost());
        summary::read_tasks(ledger, question.window.micros(), |names, task| sampling.task(names, task))?;
        if let Some(arrivals) = sampling.to_search() {
            summary::read_requests(ledger, arrivals, |names, request, _| sampling.search(names, request))?;
        }
        sampling.place_tasks();
        summary::read_requests(ledger, question.window.micros(), |names, request, gaps| {
            sampling.request(names, request, gaps)
        })?;
        let sampled = sampling.finish(&setting.idle);
        if let Some((value, sample)) =
            question.values.iter().zip(&sampled.sides).find(|(_, sample)| sample.requests.is_empty())
        {
            bail!(question.nothing_for(value, sample, ledger, config)?);
        }
        Ok(Comparison::new(question, sampled, setting.notes))
    })
}

impl Question {
    fn check(&self) -> Result<()> {
        let [a, b] = &self.values;
        ensure!(a != b, "A and B are both {a:?}; give two different values of {}", self.by);
        let is_filtered = self.filter.conditions.iter().any(|(dimension, _)| *dimension == self.by);
        ensure!(!is_filtered, "{} is what is compared, so --where cannot name it too", self.by);
        self.values.iter().try_for_each(|value| self.by.check(value))
    }

    /// Its filter, narrowed to `values` of the dimension.
    fn filter_for(&self, values: &[String]) -> Filter {
        let mut filter = self.filter.clone();
        filter.conditions.push((self.by.clone(), values.to_vec()));
        filter
    }

    fn query(&self) -> Query {
        let mut by = vec![self.by.clone(), Dimension::Label(WARMUP_LABEL.to_owned())];
        by.dedup();
        Query { by, filter: self.filter_for(&self.values), ..Query::new(self.window) }
    }

    fn nothing_for(&self, value: &str, sample: &Sample, ledger: &mut Ledger, config: &Config) -> Result<String> {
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
        Ok(match seen.len() {
            0 => format!(
                "the window is empty: no request that matches arrived from {:.0} to {:.0}",
                self.window.since, self.window.until
            ),
            count => {
                let more = if count > 20 { format!(" and {} more", count - 20) } else { String::new() };
                format!(
                    "no request in the window has {}={value:?}; it has {}{more}",
                    self.by,
                    seen[..count.min(20)].join(", ")
                )
            }
        })
    }
}

fn is_warmup(label: &str) -> bool {
    label.eq_ignore_ascii_case("true")
}

impl Comparison {
    fn new(question: &Question, sampled: Sampled, mut notes: Vec<Note>) -> Self {
        let Sampled { sides: samples, unattributed, has_warmup } = sampled;
        let [a, b] = [0, 1].map(|side| Side {
            value: question.values[side].clone(),
            warmup_requests: samples[side].warmup_requests,
            warmup_tasks: samples[side].warmup_tasks,
            mixed_tasks: samples[side].mixed.count(),
            group: samples[side].whole().finish(vec![(question.by.clone(), question.values[side].clone())], None),
        });
        let sides = [(&samples[0], &a.group), (&samples[1], &b.group)];
        let measures = measures::of(sides, unattributed);
        let mut warnings = work::differences(&question.by, sides);
        warnings.extend(warning_of_unattributed(unattributed.requests));
        notes.extend(note_on_mixed(&samples));
        notes.extend(footing::notes_on_tasks([&a.group, &b.group]));
        notes.extend([footing::COST, footing::OUTPUT].iter().filter_map(|figure| figure.note([&a.group, &b.group])));
        Self {
            since: question.window.since,
            until: question.window.until,
            by: question.by.clone(),
            conditions: question.filter.texts(),
            counts_attempts: question.query().counts_attempts(),
            confidence: intervals::CONFIDENCE,
            resamples: intervals::RESAMPLES,
            conclusions: conclusions(&measures, [&a, &b]),
            warnings,
            notes,
            unattributed_requests: unattributed.requests,
            measures,
            a,
            b,
            has_warmup,
        }
    }
}

fn warning_of_unattributed(requests: u64) -> Option<Note> {
    (requests > 0).then(|| {
        let message = format!(
            "{} failed or ended without the backend, concurrency, served model or prompt size that would give a side, \
             and fell under {NONE}. The sides hold only what survived, so errors, no first token, SLO and pass rate are \
             not compared. Compare and filter by model or a label instead.",
            text::counted(requests, "request")
        );
        Note { kind: "unattributed_requests", message }
    })
}

fn note_on_mixed(samples: &[Sample; 2]) -> Option<Note> {
    let affected = ["A", "B"].into_iter().zip(samples).filter(|(_, sample)| sample.mixed.count() > 0);
    let counts: Vec<_> = affected.map(|(letter, sample)| format!("{} of {letter}", sample.mixed.describe())).collect();
    (!counts.is_empty()).then(|| {
        let message = format!(
            "{} had requests that differ in what is compared or filtered by. Such a task is {MIXED} and on neither \
             side, so pass rate, task time and cost per success are not compared. Give all requests of a task the \
             same label, and compare by that.",
            counts.join(" and ")
        );
        Note { kind: "mixed_tasks", message }
    })
}

fn conclusions(measures: &[Measure], [a, b]: [&Side; 2]) -> Vec<Note> {
    let won = |finding| measures.iter().filter(move |measure| measure.finding == finding);
    let mut notes = Vec::new();
    for (kind, letter, side, finding) in
        [("a_better", "A", a, Finding::ABetter), ("b_better", "B", b, Finding::BBetter)]
    {
        let labels: Vec<_> = won(finding).map(|measure| measure.label).collect();
        if !labels.is_empty() {
            notes
                .push(Note { kind, message: format!("{letter} ({}) is better on {}.", side.value, labels.join(", ")) });
        }
    }
    if notes.is_empty() {
        notes.push(match won(Finding::NoClearDifference).next() {
            Some(_) => {
                let which = won(Finding::NotComparable).next().map_or("", |_| " that can be compared");
                let message = format!("There is no clear difference in any figure{which}.");
                Note { kind: "no_clear_difference", message }
            }
            None => Note {
                kind: "too_few_samples",
                message: "There are too few samples to tell: send at least 5 requests to each.".into(),
            },
        });
    }

    let per_request = measures
        .iter()
        .find(|measure| measure.unit == Unit::TokensPerS)
        .map(|measure| [measure.a.value, measure.b.value].map(|amount| amount.map(Amount::to_f64)));
    let overall = [a, b].map(|side| side.group.output_tokens_per_s);
    let equal = [(per_request.unwrap_or_default(), " for a request"), (overall, " in all")].into_iter().find_map(
        |([a, b], of)| {
            let (a, b) = a.zip(b).filter(|&(a, b)| a > 0.0 && (a - b).abs() <= EQUAL_THROUGHPUT * a.max(b))?;
            Some(format!("{} and {} tokens a second{of}", text::number(a), text::number(b)))
        },
    );
    let equal = equal.filter(|_| !footing::OUTPUT.is_mostly_estimated([&a.group, &b.group]));
    let latency_differs = won(Finding::ABetter).chain(won(Finding::BBetter)).any(Measure::is_latency_of_streams);
    if let Some(figures) = equal.filter(|_| latency_differs) {
        let message = format!("Throughput is about equal ({figures}), but latency is not.");
        notes.push(Note { kind: "equal_throughput", message });
    }
    notes
}

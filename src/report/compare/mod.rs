//! Two values of a dimension side by side, with what can and cannot be told from their records.

mod evidence;
mod intervals;
mod measures;
mod sample;
#[cfg(test)]
mod tests;
mod work;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use self::sample::Sample;
pub use self::{
    evidence::Evidence,
    measures::{Amount, Finding, Measure, Unit},
};
use super::{
    Dimension, Filter, Group, Note, Query, Window, counting::Sorter, idle::IdleStretch, setting::Setting, text,
};
use crate::{
    config::Config,
    ledger::{
        Ledger,
        summary::{self, Names, RequestSummary, TaskSummary},
    },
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
    /// What is missing from the window.
    pub notes: Vec<Note>,
    pub measures: Vec<Measure>,
    pub a: Side,
    pub b: Side,
}

#[derive(Clone, Debug, Serialize)]
pub struct Side {
    pub value: String,
    /// Left out of every figure.
    pub warmup_requests: u64,
    #[serde(flatten)]
    pub group: Group,
}

pub fn compare(ledger: &mut Ledger, config: &Config, question: &Question) -> Result<Comparison> {
    question.check()?;
    ledger.snapshot(|ledger| {
        let setting = Setting::read(ledger, question.window, Timestamp::now())?;
        let mut sampling = Sampling::new(config, question, setting.has_idle_cost());
        summary::read_tasks(ledger, question.window.micros(), |names, task| sampling.task(names, task))?;
        summary::read_requests(ledger, question.window.micros(), |names, request, gaps| {
            sampling.request(names, request, gaps)
        })?;
        let samples = sampling.finish(&setting.idle);
        if let Some((value, sample)) =
            question.values.iter().zip(&samples).find(|(_, sample)| sample.requests.is_empty())
        {
            bail!(question.nothing_for(value, sample, ledger, config)?);
        }
        Ok(Comparison::new(question, samples, setting.notes))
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

/// One pass over a window, with a sample for each value of the dimension and of the warm-up label.
struct Sampling<'a> {
    question: &'a Question,
    sorter: Sorter<'a>,
    samples: Vec<Sample>,
}

impl<'a> Sampling<'a> {
    fn new(config: &'a Config, question: &'a Question, has_idle_cost: bool) -> Self {
        Self { question, sorter: Sorter::new(config, &question.query(), has_idle_cost), samples: Vec::new() }
    }

    fn task(&mut self, names: &Names, task: &TaskSummary) {
        if let Some(group) = self.sorter.task(names, task) {
            super::grown(&mut self.samples, group).add_task(task);
        }
    }

    fn request(&mut self, names: &Names, request: &RequestSummary, gaps: &[u8]) {
        self.sorter.request(names, request, gaps, |row, group, task_failed| {
            if let Some(group) = group {
                super::grown(&mut self.samples, group).add(names, row, task_failed);
            }
        });
    }

    fn finish(mut self, idle: &[IdleStretch]) -> [Sample; 2] {
        for (group, part) in self.sorter.idle.share_out(idle, &mut self.sorter.grouping) {
            super::grown(&mut self.samples, group).rest.idle.merge(&part);
        }
        let mut sides = <[Sample; 2]>::default();
        for (group, sample) in self.samples.into_iter().enumerate() {
            let key = self.sorter.grouping.key(group);
            let Some(side) = self.question.values.iter().position(|value| *value == key[0].1) else { continue };
            if key.last().is_some_and(|(_, label)| is_warmup(label)) {
                sides[side].warmup_requests += sample.request_count();
            } else {
                sides[side].merge(sample);
            }
        }
        sides
    }
}

impl Comparison {
    fn new(question: &Question, samples: [Sample; 2], notes: Vec<Note>) -> Self {
        let [a, b] = [0, 1].map(|side| Side {
            value: question.values[side].clone(),
            warmup_requests: samples[side].warmup_requests,
            group: samples[side].whole().finish(vec![(question.by.clone(), question.values[side].clone())], None),
        });
        let sides = [(&samples[0], &a.group), (&samples[1], &b.group)];
        let measures = measures::of(sides);
        Self {
            since: question.window.since,
            until: question.window.until,
            by: question.by.clone(),
            conditions: question.filter.texts(),
            counts_attempts: question.query().counts_attempts(),
            confidence: intervals::CONFIDENCE,
            resamples: intervals::RESAMPLES,
            conclusions: conclusions(&measures, [&a, &b]),
            warnings: work::differences(&question.by, sides),
            notes,
            measures,
            a,
            b,
        }
    }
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
                Note { kind: "no_clear_difference", message: "There is no clear difference in any figure.".into() }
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
    let latency_differs = won(Finding::ABetter).chain(won(Finding::BBetter)).any(Measure::is_latency_of_streams);
    if let Some(figures) = equal.filter(|_| latency_differs) {
        let message = format!("Throughput is about equal ({figures}), but latency is not.");
        notes.push(Note { kind: "equal_throughput", message });
    }
    notes
}

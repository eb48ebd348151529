//! Deals a window's tasks and requests to the two sides, and counts those that belong to neither.

use std::ops::Range;

use super::{Question, WARMUP_LABEL, is_warmup, sample::Sample};
use crate::{
    config::Config,
    ledger::summary::{Column, Memo, Name, Names, RequestSummary, TaskSummary, Value},
    record::{Outcome, Usd},
    report::{
        Dimension, NONE, counting::Sorter, fates::ByTag, grouping::Grouping, grown, idle::IdleStretch, mixed::Mixing,
        row::Row,
    },
};

/// It is given the tasks, then any requests that `to_search` asks for, and after `place_tasks` the window's requests.
pub(super) struct Sampling<'a> {
    question: &'a Question,
    sorter: Sorter<'a>,
    /// One for each value of the dimension and of the warm-up label.
    samples: Vec<Sample>,
    warmup_mixing: Mixing,
    warmup_labels: Memo<bool>,
    /// Tasks whose requests differ in the warm-up label, with their groups. Only the requests tell if one was `true`.
    undecided: Vec<(usize, TaskSummary)>,
    has_warmup: ByTag<bool>,
    /// Those of the question's dimensions that only an attempt or its answer gives a value.
    late_columns: Vec<Column>,
    /// Lets in what the question would, had it a value in those.
    but_for_late: Grouping,
    unattributed: Unattributed,
}

/// Requests that were not served, and so lack the value that would put them on a side.
#[derive(Clone, Copy, Default)]
pub(super) struct Unattributed {
    pub requests: u64,
    pub cost: Usd,
}

pub(super) struct Sampled {
    pub sides: [Sample; 2],
    pub unattributed: Unattributed,
    /// Of the tasks whose requests differ in the warm-up label, whether each is left out.
    pub has_warmup: ByTag<bool>,
}

impl<'a> Sampling<'a> {
    pub fn new(config: &'a Config, question: &'a Question, has_idle_cost: bool) -> Self {
        let mut query = question.query();
        let mut sorter = Sorter::new(config, &query, has_idle_cost);
        sorter.mixing = Mixing::on(query.filter.conditions.iter().map(|(dimension, _)| dimension));
        let mut late_columns = Vec::new();
        for (dimension, values) in &mut query.filter.conditions {
            if let Dimension::Column(column) = dimension
                && column.among_attempts().is_some()
            {
                late_columns.push(*column);
                values.push(NONE.to_owned());
            }
        }
        Self {
            question,
            sorter,
            samples: Vec::new(),
            warmup_mixing: Mixing::on([&Dimension::Label(WARMUP_LABEL.to_owned())]),
            warmup_labels: Memo::default(),
            undecided: Vec::new(),
            has_warmup: ByTag::default(),
            late_columns,
            but_for_late: Grouping::new(&query),
            unattributed: Unattributed::default(),
        }
    }

    pub fn task(&mut self, names: &Names, task: &TaskSummary) {
        let Some(group) = self.sorter.task(names, task) else { return };
        if self.warmup_mixing.is_mixed(names, task) {
            self.has_warmup.insert(task.tag, false);
            self.undecided.push((group, task.clone()));
        } else {
            grown(&mut self.samples, group).add_task(task);
        }
    }

    /// The arrivals that `search` must see, if any. They may begin before the window.
    pub fn to_search(&self) -> Option<Range<i64>> {
        let start = self.undecided.iter().map(|(_, task)| task.started_at()).min()?;
        Some(start..self.question.window.micros().end)
    }

    pub fn search(&mut self, names: &Names, request: &RequestSummary) {
        if self.is_warmup(names, request) {
            self.has_warmup.entry(request.task_tag).and_modify(|has_warmup| *has_warmup = true);
        }
    }

    pub fn place_tasks(&mut self) {
        for (group, task) in self.undecided.drain(..) {
            let sample = grown(&mut self.samples, group);
            if self.has_warmup[&task.tag] {
                sample.warmup_tasks += 1;
            } else {
                sample.add_task(&task);
            }
        }
    }

    fn is_warmup(&mut self, names: &Names, request: &RequestSummary) -> bool {
        self.warmup_labels.get(
            names,
            request.labels,
            || matches!(names.label(request.labels, WARMUP_LABEL), Value::One(label) if is_warmup(label)),
        )
    }

    pub fn request(&mut self, names: &Names, request: &RequestSummary, gaps: &[u8]) {
        let is_measured = !self.is_warmup(names, request);
        let bears_idle_cost = is_measured && self.has_warmup.get(&request.task_tag) != Some(&true);
        let lacks_value = |row: &Row<'_>, column: Column| {
            // A bad key or a client that left is no fault of any backend, but a full queue is.
            let has_failed = match column.comes_with_answer() {
                true => !row.outcome.is_served(request.answered),
                false => row.outcome == Outcome::Overloaded,
            };
            has_failed && row.name(column) == Name::MISSING
        };
        self.sorter.request(names, request, gaps, bears_idle_cost, |row, group, fate| {
            if let Some(group) = group {
                grown(&mut self.samples, group).add(names, row, fate);
            }
            let is_lost = is_measured && self.late_columns.iter().any(|&column| lacks_value(row, column));
            if is_lost && self.but_for_late.of_row(names, row).is_some() {
                self.unattributed.requests += 1;
                self.unattributed.cost += row.cost().unwrap_or_default();
            }
        });
    }

    pub fn finish(mut self, idle: &[IdleStretch]) -> Sampled {
        for (group, part) in self.sorter.idle.share_out(idle, &mut self.sorter.grouping) {
            grown(&mut self.samples, group).rest.idle.merge(&part);
        }
        let mut sides = <[Sample; 2]>::default();
        for (group, sample) in self.samples.into_iter().enumerate() {
            let key = self.sorter.grouping.key(group);
            let Some(side) = self.question.values.iter().position(|value| *value == key[0].1) else { continue };
            if key.last().is_some_and(|(_, label)| is_warmup(label)) {
                sides[side].leave_out(&sample);
            } else {
                sides[side].merge(sample);
            }
        }
        Sampled { sides, unattributed: self.unattributed, has_warmup: self.has_warmup }
    }
}

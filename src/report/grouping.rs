//! Finds the group that a request or a task belongs to, if the filter lets it in.

use std::{collections::HashMap, ops::Range};

use super::{
    Dimension, Filter, NONE, Query,
    dimension::text_of,
    row::Row,
    window::{MICROS_A_DAY, time_at},
};
use crate::ledger::summary::{Column, Memo, Name, Names, TaskSummary};

/// What would make further groups is counted under `OTHER`.
pub(super) const MAX_GROUPS: usize = 10_000;
pub(super) const OTHER: &str = "(other)";

/// A value by its place in an axis. `OTHER` is the first.
type ValueId = usize;

struct Axis {
    dimension: Dimension,
    /// Else it only filters.
    is_grouped: bool,
    values: Vec<String>,
    ids: HashMap<String, ValueId>,
}

/// What an axis last made of names and of a day; `None` for a value that is filtered out.
#[derive(Default)]
struct Recent {
    names: Memo<Option<ValueId>>,
    day: Range<i64>,
    of_day: Option<ValueId>,
}

pub(super) struct Grouping {
    filter: Filter,
    /// Those that only filter come first.
    axes: Vec<(Axis, Recent)>,
    keys: Vec<Vec<ValueId>>,
    groups: HashMap<Vec<ValueId>, usize>,
    /// A shortcut past `groups` for the usual key of one value.
    by_value: Vec<Option<usize>>,
    key: Vec<ValueId>,
}

impl Axis {
    fn id(&mut self, value: &str, filter: &Filter) -> Option<ValueId> {
        if !filter.allows(&self.dimension, value) {
            return None;
        }
        if let Some(&id) = self.ids.get(value) {
            return Some(id);
        }
        if !self.is_grouped || self.values.len() > MAX_GROUPS {
            return Some(0);
        }
        self.ids.insert(value.to_owned(), self.values.len());
        self.values.push(value.to_owned());
        Some(self.values.len() - 1)
    }
}

impl Grouping {
    pub fn new(query: &Query) -> Self {
        let axis = |dimension: &Dimension| Axis {
            dimension: dimension.clone(),
            is_grouped: query.by.contains(dimension),
            values: vec![OTHER.to_owned()],
            ids: HashMap::new(),
        };
        let mut axes: Vec<_> = query.dimensions().map(|dimension| (axis(dimension), Recent::default())).collect();
        axes.sort_by_key(|(axis, _)| axis.is_grouped);
        let keys = if query.by.is_empty() { vec![Vec::new()] } else { Vec::new() };
        Self { filter: query.filter.clone(), axes, keys, groups: HashMap::new(), by_value: Vec::new(), key: Vec::new() }
    }

    #[inline]
    pub fn of_row(&mut self, names: &Names, row: &Row<'_>) -> Option<usize> {
        self.find(names, row.request.arrived_at, row.request.labels, |column| row.name(column))
    }

    #[inline]
    pub fn of_task(&mut self, names: &Names, task: &TaskSummary) -> Option<usize> {
        self.find(names, task.ended_at, task.labels, |column| task.name(column))
    }

    /// For the idle cost of a backend that had no traffic: only its name and the time are known.
    pub fn of_unused(&mut self, backend: &str, at: i64) -> Option<usize> {
        self.key.clear();
        for (axis, _) in &mut self.axes {
            let value = match &axis.dimension {
                time if time.is_time() => time.of_time(time_at(at)),
                dimension => if *dimension == Dimension::BACKEND { backend } else { NONE }.to_owned(),
            };
            let id = axis.id(&value, &self.filter)?;
            self.key.extend(axis.is_grouped.then_some(id));
        }
        Some(self.group())
    }

    #[inline]
    fn find(&mut self, names: &Names, at: i64, labels: Name, name_in: impl Fn(Column) -> Name) -> Option<usize> {
        self.key.clear();
        let filter = &self.filter;
        for (axis, recent) in &mut self.axes {
            let id = match &axis.dimension {
                Dimension::Column(column) => {
                    let name = name_in(*column);
                    recent.names.get(names, name, || axis.id(text_of(names.value(name)), filter))
                }
                Dimension::Label(_) => recent.names.get(names, labels, || {
                    let Dimension::Label(label) = &axis.dimension else { return None };
                    axis.id(text_of(names.label(labels, label)), filter)
                }),
                Dimension::Day | Dimension::Month => {
                    if !recent.day.contains(&at) {
                        let midnight = at - at.rem_euclid(MICROS_A_DAY);
                        recent.day = midnight..midnight + MICROS_A_DAY;
                        recent.of_day = axis.id(&axis.dimension.of_time(time_at(at)), filter);
                    }
                    recent.of_day
                }
            }?;
            if axis.is_grouped {
                self.key.push(id);
            }
        }
        Some(self.group())
    }

    #[inline]
    fn group(&mut self) -> usize {
        let known = match self.key[..] {
            [] => Some(0),
            [value] => self.by_value.get(value).copied().flatten(),
            _ => self.groups.get(&self.key).copied(),
        };
        known.unwrap_or_else(|| self.add_group())
    }

    #[cold]
    fn add_group(&mut self) -> usize {
        if self.keys.len() >= MAX_GROUPS {
            self.key.fill(0);
        }
        let group = *self.groups.entry(self.key.clone()).or_insert_with(|| {
            self.keys.push(self.key.clone());
            self.keys.len() - 1
        });
        if let [value] = self.key[..] {
            self.by_value.resize(self.by_value.len().max(value + 1), None);
            self.by_value[value] = Some(group);
        }
        group
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    pub fn has_overflowed(&self) -> bool {
        self.keys.iter().any(|key| key.contains(&0))
    }

    pub fn key(&self, group: usize) -> Vec<(Dimension, String)> {
        let axes = self.axes.iter().map(|(axis, _)| axis).filter(|axis| axis.is_grouped);
        axes.zip(&self.keys[group]).map(|(axis, &id)| (axis.dimension.clone(), axis.values[id].clone())).collect()
    }
}

/// Numbers backends, which blocks name each in their own way.
#[derive(Default)]
pub(super) struct Numbering {
    pub texts: Vec<String>,
    numbers: HashMap<String, usize>,
    memo: Memo<usize>,
}

impl Numbering {
    #[inline]
    pub fn number(&mut self, names: &Names, name: Name) -> usize {
        self.memo.get(names, name, || {
            let text = text_of(names.value(name));
            *self.numbers.entry(text.to_owned()).or_insert_with(|| {
                self.texts.push(text.to_owned());
                self.texts.len() - 1
            })
        })
    }

    pub fn find(&self, text: &str) -> Option<usize> {
        self.numbers.get(text).copied()
    }
}

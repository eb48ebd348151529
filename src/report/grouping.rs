//! Maps each row and task to the number of its group, or to `None` if the filter excludes it.

use std::{collections::HashMap, ops::Range};

use super::{
    Dimension, Filter, NONE, Query,
    dimension::{period_name, text_of},
    row::Row,
    window::time_at,
};
use crate::{
    calendar::Calendar,
    ledger::summary::{Column, Memo, Name, Names, TaskSummary},
};

/// Rows that would create more groups than this are counted under `OTHER`.
pub(super) const MAX_GROUPS: usize = 10_000;
pub(super) const OTHER: &str = "(other)";

/// An index into `Axis::values`.
type ValueId = usize;
const OTHER_ID: ValueId = 0;

/// One dimension of the query, and the values seen in it so far.
struct Axis {
    dimension: Dimension,
    /// False if the query only filters by this dimension.
    is_grouped: bool,
    values: Vec<String>,
    ids: HashMap<String, ValueId>,
}

/// Caches an axis's lookups, so that most rows need no string comparison. `None` means that the filter excludes the
/// value.
#[derive(Default)]
struct AxisCache {
    names: Memo<Option<ValueId>>,
    period: Range<i64>,
    period_value: Option<ValueId>,
}

/// Owns the groups of one query. It numbers them from 0 in order of first appearance, so callers can keep their totals
/// in a `Vec`.
///
/// Call `of_task`, `of_row` and `of_unused_backend` during the pass, and `count` and `key` after it.
pub(super) struct Grouping {
    filter: Filter,
    /// Axes that only filter come first, so that a row that they exclude adds no value to a grouped axis.
    axes: Vec<(Axis, AxisCache)>,
    /// The key of each group, by group number.
    keys: Vec<Vec<ValueId>>,
    groups: HashMap<Vec<ValueId>, usize>,
    /// Replaces `groups` in the usual case of one grouped dimension, where it avoids hashing.
    by_value: Vec<Option<usize>>,
    /// The key being looked up. It is a field so that its allocation is reused.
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
            return Some(OTHER_ID);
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
        let mut axes: Vec<_> = query.dimensions().map(|dimension| (axis(dimension), AxisCache::default())).collect();
        axes.sort_by_key(|(axis, _)| axis.is_grouped);
        let keys = if query.by.is_empty() { vec![Vec::new()] } else { Vec::new() };
        Self { filter: query.filter.clone(), axes, keys, groups: HashMap::new(), by_value: Vec::new(), key: Vec::new() }
    }

    #[inline]
    pub fn of_row(&mut self, names: &Names, row: &Row<'_>) -> Option<usize> {
        self.find(names, row.request.arrived_at, row.request.labels, row.request.task_id, |column| row.name(column))
    }

    #[inline]
    pub fn of_task(&mut self, names: &Names, task: &TaskSummary) -> Option<usize> {
        self.find(names, task.ended_at, task.labels, task.id, |column| task.name(column))
    }

    /// Finds the group for the idle cost of a backend that had no traffic. Only the backend's name and the time are
    /// known, so every other dimension is `(none)`.
    pub fn of_unused_backend(&mut self, backend: &str, at: i64) -> Option<usize> {
        self.of_values(at, |dimension| if *dimension == Dimension::BACKEND { backend } else { NONE })
    }

    /// Finds the group of what happened at the time `at`, and has these values in the other dimensions.
    pub fn of_values<'a>(&mut self, at: i64, value_in: impl Fn(&Dimension) -> &'a str) -> Option<usize> {
        self.key.clear();
        for (axis, _) in &mut self.axes {
            let id = if let Some(period) = axis.dimension.period() {
                axis.id(&period_name(period, time_at(at), &self.filter.zone), &self.filter)?
            } else {
                axis.id(value_in(&axis.dimension), &self.filter)?
            };
            if axis.is_grouped {
                self.key.push(id);
            }
        }
        Some(self.group())
    }

    #[inline]
    fn find(
        &mut self,
        names: &Names,
        at: i64,
        labels: Name,
        task_id: Name,
        name_in: impl Fn(Column) -> Name,
    ) -> Option<usize> {
        self.key.clear();
        let filter = &self.filter;
        for (axis, cache) in &mut self.axes {
            let id = match &axis.dimension {
                Dimension::Column(column) => {
                    let name = name_in(*column);
                    cache.names.get(names, name, || axis.id(text_of(names.value(name)), filter))
                }
                Dimension::Label(_) => cache.names.get(names, labels, || {
                    let Dimension::Label(label) = &axis.dimension else { return None };
                    axis.id(text_of(names.label(labels, label)), filter)
                }),
                Dimension::TaskId => axis.id(text_of(names.value(task_id)), filter),
                &Dimension::Time(period) => {
                    if !cache.period.contains(&at) {
                        cache.period = Calendar::new(period, &filter.zone).period_holding(at);
                        cache.period_value = axis.id(&period_name(period, time_at(at), &filter.zone), filter);
                    }
                    cache.period_value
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
            self.key.fill(OTHER_ID);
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
        self.keys.iter().any(|key| key.contains(&OTHER_ID))
    }

    pub fn key(&self, group: usize) -> Vec<(Dimension, String)> {
        let dimensions = self.grouped_axes().map(|axis| axis.dimension.clone());
        dimensions.zip(self.values(group).into_iter().map(str::to_owned)).collect()
    }

    pub fn values(&self, group: usize) -> Vec<&str> {
        self.grouped_axes().zip(&self.keys[group]).map(|(axis, &id)| axis.values[id].as_str()).collect()
    }

    fn grouped_axes(&self) -> impl Iterator<Item = &Axis> {
        self.axes.iter().map(|(axis, _)| axis).filter(|axis| axis.is_grouped)
    }
}

/// Gives each distinct string one number for the whole window. Each summary block has its own table of names, so a
/// `Name` cannot be compared across blocks.
#[derive(Default)]
pub(super) struct Interner {
    pub texts: Vec<String>,
    numbers: HashMap<String, usize>,
    memo: Memo<usize>,
}

impl Interner {
    #[inline]
    pub fn intern(&mut self, names: &Names, name: Name) -> usize {
        let Self { texts, numbers, memo } = self;
        memo.get(names, name, || number_of(texts, numbers, text_of(names.value(name))))
    }

    pub fn intern_text(&mut self, text: &str) -> usize {
        number_of(&mut self.texts, &mut self.numbers, text)
    }

    pub fn find(&self, text: &str) -> Option<usize> {
        self.numbers.get(text).copied()
    }
}

fn number_of(texts: &mut Vec<String>, numbers: &mut HashMap<String, usize>, text: &str) -> usize {
    *numbers.entry(text.to_owned()).or_insert_with(|| {
        texts.push(text.to_owned());
        texts.len() - 1
    })
}

//! The `--where` conditions of a query.

use std::{borrow::Cow, ops::Range};

use anyhow::{Context, Result};
use jiff::{Timestamp, tz::TimeZone};

use super::{Dimension, MIXED, NONE, dimension::period_name, time_text::local_time};
use crate::{
    calendar::period_holding,
    config::Period,
    ledger::summary::TaskDimensions,
    record::{Attempt, Record},
    task::Task,
};

/// A record matches if it meets the condition on every dimension that has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    pub conditions: Vec<Condition>,
    /// The zone whose calendar gives `hour`, `day` and `month` their values.
    pub zone: TimeZone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub dimension: Dimension,
    /// The values given with `=`. If there are none, every value is allowed that is not excluded.
    pub allowed: Vec<String>,
    /// The values given with `!=`.
    pub excluded: Vec<String>,
}

impl Condition {
    fn allows(&self, value: &str) -> bool {
        let is_among = |values: &[String]| values.iter().any(|listed| listed == value);
        (self.allowed.is_empty() || is_among(&self.allowed)) && !is_among(&self.excluded)
    }

    pub fn also_allow(&mut self, value: &str) {
        self.excluded.retain(|excluded| excluded != value);
        if !self.allows(value) {
            self.allowed.push(value.to_owned());
        }
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self { conditions: Vec::new(), zone: TimeZone::UTC }
    }
}

impl Filter {
    /// Parses conditions such as `model=small-1` and `outcome != ok`.
    pub fn parse<S: AsRef<str>>(conditions: &[S], zone: TimeZone) -> Result<Self> {
        let mut filter = Self { conditions: Vec::new(), zone };
        for text in conditions.iter().map(AsRef::as_ref) {
            let (name, value) = text.split_once('=').with_context(|| {
                format!(
                    "{text:?} is not a condition; write DIM=VALUE or DIM!=VALUE, such as model=small-1 or outcome!=ok"
                )
            })?;
            let negated = name.strip_suffix('!');
            let dimension: Dimension = negated.unwrap_or(name).parse()?;
            let value = value.trim().to_owned();
            dimension.check(&value)?;
            let condition = filter.condition_on(&dimension);
            match negated {
                Some(_) => condition.excluded.push(value),
                None => condition.allowed.push(value),
            }
        }
        Ok(filter)
    }

    /// Adds a condition that allows everything, unless the dimension has one.
    pub fn condition_on(&mut self, dimension: &Dimension) -> &mut Condition {
        let known = self.dimensions().position(|known| known == dimension);
        let index = known.unwrap_or_else(|| {
            self.conditions.push(Condition { dimension: dimension.clone(), allowed: Vec::new(), excluded: Vec::new() });
            self.conditions.len() - 1
        });
        &mut self.conditions[index]
    }

    pub fn dimensions(&self) -> impl Iterator<Item = &Dimension> {
        self.conditions.iter().map(|condition| &condition.dimension)
    }

    /// Returns the conditions in the form that `parse` takes.
    pub fn texts(&self) -> Vec<String> {
        let mut texts = Vec::new();
        for Condition { dimension, allowed, excluded } in &self.conditions {
            texts.extend(allowed.iter().map(|value| format!("{dimension}={value}")));
            texts.extend(excluded.iter().map(|value| format!("{dimension}!={value}")));
        }
        texts
    }

    /// Returns the time from the first to the last hour, day or month that the filter asks for, if it asks for any.
    pub(super) fn time_span(&self) -> Option<Range<Timestamp>> {
        let of_time = self.conditions.iter().filter(|condition| !condition.allowed.is_empty());
        let of_time = of_time.filter_map(|condition| Some((condition.dimension.period()?, &condition.allowed)));
        let (period, values) = of_time.min_by_key(|&(period, _): &(Period, _)| period)?;
        let times = values.iter().filter_map(|value| Some(self.zone.to_ambiguous_timestamp(local_time(value)?)));
        // An hour comes twice when the clocks go back.
        let times: Vec<_> = times.flat_map(|time| [time.compatible(), time.later()]).flatten().collect();
        let last = period_holding(period, &self.zone, *times.iter().max()?);
        Some(*times.iter().min()?..last.end)
    }

    pub(super) fn leaves_out_mixed_tasks(&self) -> bool {
        self.conditions.iter().any(|condition| !condition.allows(MIXED))
    }

    /// A request has the backend, served model, prompt size and concurrency of its last attempt.
    pub fn matches_request(&self, record: &Record) -> bool {
        self.matches(|dimension| dimension.of_record(record, record.last_attempt(), &self.zone))
    }

    pub fn matches_attempt(&self, record: &Record, attempt: &Attempt) -> bool {
        self.matches(|dimension| dimension.of_attempt(record, attempt, &self.zone))
    }

    /// Matches a task by what its requests have in common, and by the end of the last one.
    pub fn matches_task(&self, task: &Task) -> bool {
        let dimensions = TaskDimensions::read(&task.dimensions).unwrap_or_default();
        self.matches(|dimension| dimension.of_task(task, &dimensions, &self.zone))
    }

    /// Matches what a backend cost at the time `at`, apart from any request. It is `(none)` in every other dimension.
    pub fn matches_backend(&self, backend: &str, at: Timestamp) -> bool {
        self.matches(|dimension| match dimension {
            Dimension::Time(period) => period_name(*period, at, &self.zone).into(),
            _ if *dimension == Dimension::BACKEND => backend.into(),
            _ => NONE.into(),
        })
    }

    fn matches<'a>(&self, value_of: impl Fn(&Dimension) -> Cow<'a, str>) -> bool {
        self.conditions.iter().all(|condition| condition.allows(&value_of(&condition.dimension)))
    }

    pub(super) fn allows(&self, dimension: &Dimension, value: &str) -> bool {
        self.conditions.iter().all(|condition| condition.dimension != *dimension || condition.allows(value))
    }
}

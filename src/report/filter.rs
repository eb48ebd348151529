//! The `--where` conditions of a query.

use std::borrow::Cow;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::Dimension;
use crate::{
    ledger::summary::TaskDimensions,
    record::{Attempt, Record},
};

/// A record matches if, for every dimension named here, it has one of the values listed for that dimension.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub conditions: Vec<(Dimension, Vec<String>)>,
}

impl Filter {
    /// Parses conditions such as `model=small-1`.
    pub fn parse<S: AsRef<str>>(conditions: &[S]) -> Result<Self> {
        let mut filter = Self::default();
        for condition in conditions.iter().map(AsRef::as_ref) {
            let (name, value) = condition.split_once('=').with_context(|| {
                format!("{condition:?} is not a condition; write DIM=VALUE, such as model=small-1 or label.team=search")
            })?;
            let dimension: Dimension = name.parse()?;
            dimension.check(value)?;
            match filter.conditions.iter_mut().find(|(known, _)| *known == dimension) {
                Some((_, values)) => values.push(value.to_owned()),
                None => filter.conditions.push((dimension, vec![value.to_owned()])),
            }
        }
        Ok(filter)
    }

    /// Returns the conditions in the form that `parse` takes.
    pub fn texts(&self) -> Vec<String> {
        let mut texts = Vec::new();
        for (dimension, values) in &self.conditions {
            for value in values {
                texts.push(format!("{dimension}={value}"));
            }
        }
        texts
    }

    /// A request has the backend, served model, prompt size and concurrency of its last attempt.
    pub fn matches_request(&self, record: &Record) -> bool {
        self.matches(|dimension| dimension.of_record(record, record.last_attempt()))
    }

    pub fn matches_attempt(&self, record: &Record, attempt: &Attempt) -> bool {
        self.matches(|dimension| dimension.of_attempt(record, attempt))
    }

    /// Matches a task by its stored dimensions and the end of its last request.
    pub fn matches_task(&self, dimensions: &[u8], ended_at: Timestamp) -> bool {
        let dimensions = TaskDimensions::read(dimensions).unwrap_or_default();
        self.matches(|dimension| dimension.of_task(&dimensions, ended_at))
    }

    pub(super) fn matches<'a>(&self, value_of: impl Fn(&Dimension) -> Cow<'a, str>) -> bool {
        self.conditions.iter().all(|(dimension, _)| self.allows(dimension, &value_of(dimension)))
    }

    pub(super) fn allows(&self, dimension: &Dimension, value: &str) -> bool {
        let mut conditions = self.conditions.iter();
        conditions.all(|(known, values)| known != dimension || values.iter().any(|allowed| allowed == value))
    }
}

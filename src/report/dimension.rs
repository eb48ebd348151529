//! The dimensions that `--by` and `--where` can name.

use std::{borrow::Cow, fmt, str::FromStr};

use anyhow::{Result, bail};
use jiff::{Timestamp, tz::TimeZone};

use super::time_text::local_time;
pub use crate::ledger::summary::MIXED;
use crate::{
    config::Period,
    ledger::summary::{Column, TaskDimensions, Value},
    record::{Api, Attempt, CacheMissCause, CodedEnum, ErrorCause, Outcome, Record, TaskSource},
    task::Task,
};

/// The value shown for a request or task that has no value in a dimension.
pub const NONE: &str = "(none)";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    Column(Column),
    /// The hour, day or month in which a request arrived or a task ended.
    Time(Period),
    TaskId,
    Label(String),
}

impl Dimension {
    pub const BACKEND: Self = Self::Column(Column::Backend);

    /// Every dimension except `label.NAME`, with its name on the command line.
    pub const NAMED: [(&str, Self); 19] = [
        ("model", Self::Column(Column::Model)),
        ("served_model", Self::Column(Column::ServedModel)),
        ("backend", Self::BACKEND),
        ("tenant", Self::Column(Column::Tenant)),
        ("task_type", Self::Column(Column::TaskType)),
        ("task_source", Self::Column(Column::TaskSource)),
        ("api", Self::Column(Column::Api)),
        ("outcome", Self::Column(Column::Outcome)),
        ("error_cause", Self::Column(Column::ErrorCause)),
        ("client", Self::Column(Column::Client)),
        ("subagent", Self::Column(Column::Subagent)),
        ("cache_miss_cause", Self::Column(Column::CacheMissCause)),
        ("hour", Self::Time(Period::Hour)),
        ("day", Self::Time(Period::Day)),
        ("month", Self::Time(Period::Month)),
        ("task_id", Self::TaskId),
        ("prompt_size", Self::Column(Column::PromptSize)),
        ("uncached_prompt_size", Self::Column(Column::UncachedPromptSize)),
        ("concurrency", Self::Column(Column::Concurrency)),
    ];

    /// Parses comma-separated lists such as `model,day`, and drops duplicates.
    pub fn parse_list<S: AsRef<str>>(lists: &[S]) -> Result<Vec<Self>> {
        let mut dimensions = Vec::new();
        for name in lists.iter().flat_map(|list| list.as_ref().split(',')) {
            let dimension = name.parse()?;
            if !dimensions.contains(&dimension) {
                dimensions.push(dimension);
            }
        }
        Ok(dimensions)
    }

    pub(super) fn of_record<'a>(
        &self,
        record: &'a Record,
        attempt: Option<&'a Attempt>,
        zone: &TimeZone,
    ) -> Cow<'a, str> {
        match self {
            Self::Column(column) => column.value(record, attempt).unwrap_or(NONE).into(),
            Self::Label(name) => record.labels.get(name).map_or(NONE, String::as_str).into(),
            Self::Time(period) => period_name(*period, record.arrived_at, zone).into(),
            Self::TaskId => record.task_id.as_str().into(),
        }
    }

    pub(super) fn of_attempt<'a>(&self, record: &'a Record, attempt: &'a Attempt, zone: &TimeZone) -> Cow<'a, str> {
        match self {
            Self::Column(column) => Self::Column(column.of_attempt()).of_record(record, Some(attempt), zone),
            _ => self.of_record(record, Some(attempt), zone),
        }
    }

    pub(super) fn of_task<'a>(&self, task: &'a Task, dimensions: &TaskDimensions<'a>, zone: &TimeZone) -> Cow<'a, str> {
        match self {
            Self::Column(column) => text_of(dimensions.value(*column)).into(),
            Self::Label(name) => text_of(dimensions.label(name)).into(),
            Self::Time(period) => period_name(*period, task.ended_at, zone).into(),
            Self::TaskId => task.key.id.as_str().into(),
        }
    }

    pub(super) fn period(&self) -> Option<Period> {
        match self {
            Self::Time(period) => Some(*period),
            _ => None,
        }
    }

    /// Rejects a value that no record can have, because filtering by it would look like an empty window.
    pub(super) fn check(&self, value: &str) -> Result<()> {
        if value == NONE || value == MIXED {
            return Ok(());
        }
        let accepted: Vec<_> = match self {
            Self::Time(period) if is_period_name(*period, value) => return Ok(()),
            Self::Time(Period::Hour) => vec!["an hour such as 2026-03-01T09"],
            Self::Time(Period::Day) => vec!["a date such as 2026-03-01"],
            Self::Time(Period::Month) => vec!["a month such as 2026-03"],
            Self::Column(Column::Api) => Api::ALL.iter().map(|api| api.as_str()).collect(),
            Self::Column(Column::TaskSource) => TaskSource::ALL.iter().map(|source| source.as_str()).collect(),
            Self::Column(Column::Outcome) => Outcome::ALL.iter().map(|outcome| outcome.as_str()).collect(),
            Self::Column(Column::CacheMissCause) => CacheMissCause::ALL.iter().map(|cause| cause.as_str()).collect(),
            Self::Column(Column::ErrorCause) => ErrorCause::ALL.iter().map(|cause| cause.as_str()).collect(),
            Self::Column(column) => column.bands().iter().map(|&(_, band)| band).collect(),
            _ => return Ok(()),
        };
        if accepted.is_empty() || accepted.contains(&value) {
            return Ok(());
        }
        bail!("{value:?} is not a value of {self}, which takes {}", accepted.join(", "))
    }

    /// Sorts bands such as `5-8` and whole numbers by size, and then other values alphabetically. Placeholders such as
    /// `(none)` come last.
    pub(super) fn sort_key<'a>(&self, value: &'a str) -> impl Ord + use<'a> {
        let bands = if let Self::Column(column) = self { column.bands() } else { &[] };
        let band = bands.iter().position(|&(_, band)| band == value);
        let number = value.parse().unwrap_or(u64::MAX);
        (value.starts_with('('), band, number, value)
    }
}

/// Names the period that holds `at`, such as `2026-03-01T09`, `2026-03-01` or `2026-03`.
pub(super) fn period_name(period: Period, at: Timestamp, zone: &TimeZone) -> String {
    zone.to_datetime(at).strftime(format_of(period)).to_string()
}

fn format_of(period: Period) -> &'static str {
    match period {
        Period::Hour => "%Y-%m-%dT%H",
        Period::Day => "%Y-%m-%d",
        Period::Month => "%Y-%m",
    }
}

fn is_period_name(period: Period, text: &str) -> bool {
    local_time(text).is_some_and(|time| time.strftime(format_of(period)).to_string() == text)
}

pub(super) fn text_of(value: Value<'_>) -> &str {
    match value {
        Value::Missing => NONE,
        Value::One(text) => text,
        Value::Mixed => MIXED,
    }
}

impl FromStr for Dimension {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if let Some(name) = text.strip_prefix("label.").filter(|name| !name.is_empty()) {
            return Ok(Self::Label(name.to_owned()));
        }
        for (name, dimension) in Self::NAMED {
            if name == text {
                return Ok(dimension);
            }
        }
        bail!("{text:?} is not a dimension; use {} or label.NAME", Self::NAMED.map(|(name, _)| name).join(", "))
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(name) => write!(f, "label.{name}"),
            _ => f.write_str(Self::NAMED.iter().find(|(_, named)| named == self).map_or("", |(name, _)| name)),
        }
    }
}

impl serde::Serialize for Dimension {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Dimension {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

//! The dimensions that `--by` and `--where` can name.

use std::{borrow::Cow, fmt, str::FromStr};

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::window::start_of_date;
pub use crate::ledger::summary::MIXED;
use crate::{
    ledger::summary::{Column, TaskDimensions, Value},
    record::{Api, Attempt, CacheMissCause, CodedEnum, ErrorCause, Outcome, Record, TaskSource},
};

/// The value shown for a request or task that has no value in a dimension.
pub const NONE: &str = "(none)";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    Column(Column),
    Day,
    Month,
    Label(String),
}

impl Dimension {
    pub const BACKEND: Self = Self::Column(Column::Backend);

    /// Every dimension except `label.NAME`, with its name on the command line.
    pub const NAMED: [(&str, Self); 17] = [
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
        ("day", Self::Day),
        ("month", Self::Month),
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

    pub(super) fn of_record<'a>(&self, record: &'a Record, attempt: Option<&'a Attempt>) -> Cow<'a, str> {
        match self {
            Self::Column(column) => column.value(record, attempt).unwrap_or(NONE).into(),
            Self::Label(name) => record.labels.get(name).map_or(NONE, String::as_str).into(),
            Self::Day | Self::Month => self.of_time(record.arrived_at).into(),
        }
    }

    pub(super) fn of_attempt<'a>(&self, record: &'a Record, attempt: &'a Attempt) -> Cow<'a, str> {
        match self {
            Self::Column(column) => Self::Column(column.of_attempt()).of_record(record, Some(attempt)),
            _ => self.of_record(record, Some(attempt)),
        }
    }

    pub(super) fn of_task<'a>(&self, dimensions: &TaskDimensions<'a>, ended_at: Timestamp) -> Cow<'a, str> {
        match self {
            Self::Column(column) => text_of(dimensions.value(*column)).into(),
            Self::Label(name) => text_of(dimensions.label(name)).into(),
            Self::Day | Self::Month => self.of_time(ended_at).into(),
        }
    }

    pub(super) fn is_time(&self) -> bool {
        matches!(self, Self::Day | Self::Month)
    }

    pub(super) fn of_time(&self, at: Timestamp) -> String {
        at.strftime(if *self == Self::Month { "%Y-%m" } else { "%Y-%m-%d" }).to_string()
    }

    /// Rejects a value that no record can have, because filtering by it would look like an empty window.
    pub(super) fn check(&self, value: &str) -> Result<()> {
        if value == NONE || value == MIXED {
            return Ok(());
        }
        let accepted: Vec<_> = match self {
            Self::Day if start_of_date(value).is_none() => vec!["a date such as 2026-03-01"],
            Self::Month if start_of_date(&format!("{value}-01")).is_none() => vec!["a month such as 2026-03"],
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

    /// Sorts bands such as `5-8` by size and other values alphabetically. Placeholders such as `(none)` come last.
    pub(super) fn sort_key<'a>(&self, value: &'a str) -> impl Ord + use<'a> {
        let bands = if let Self::Column(column) = self { column.bands() } else { &[] };
        (value.starts_with('('), bands.iter().position(|&(_, band)| band == value), value)
    }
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

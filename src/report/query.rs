//! The parameters of a report.

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;

use super::{Dimension, Filter, Window};
use crate::{
    calendar::Calendar,
    config::{Config, parse_timezone},
};

/// Says which records a scorecard covers, and how it groups them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub window: Window,
    pub by: Vec<Dimension>,
    pub filter: Filter,
    pub profile: Option<Profile>,
}

/// A kind of workload. It decides which tables a report shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// Time to first token, token gaps and reading speed
    Chat,
    /// Time to finish a task, pass rate and the slowest requests
    Agent,
    /// Successes per hour, failures and elapsed time
    Batch,
}

/// The command-line flags that select records.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Selection {
    /// Start of the window: 15m, 7d, today, last-month, a month, a date or a time [default: 24h]
    #[arg(long, value_name = "T")]
    pub since: Option<String>,
    /// End of the window, exclusive [default: now]
    #[arg(long, value_name = "T")]
    pub until: Option<String>,
    /// Keep only records with this value, or with DIM!=VALUE without it; repeat it for one dimension to accept any of
    /// several values
    #[arg(long = "where", value_name = "DIM=VALUE")]
    pub conditions: Vec<String>,
    #[command(flatten)]
    pub zone: ZoneFlag,
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct ZoneFlag {
    /// Time zone of dates, hours, days and months, such as Europe/Berlin [default: the configuration's, or UTC]
    #[arg(long, value_name = "ZONE")]
    pub tz: Option<String>,
}

impl ZoneFlag {
    pub fn or_configured(&self, config: &Config) -> Result<TimeZone> {
        match &self.tz {
            Some(name) => parse_timezone(name).map_err(|message| anyhow!("tz: {message}")),
            None => Ok(config.timezone.clone()),
        }
    }
}

impl Selection {
    /// Without `since`, a filter such as `month=2026-03` sets the window, because the default one would hide its records.
    pub fn parse(&self, config: &Config, now: Timestamp) -> Result<(Window, Filter)> {
        let filter = Filter::parse(&self.conditions, self.zone.or_configured(config)?)?;
        let mut since = self.since.clone();
        let mut until = self.until.clone();
        if since.is_none()
            && let Some(span) = filter.time_span()
        {
            since = Some(span.start.to_string());
            until = until.or_else(|| (!span.contains(&now)).then(|| span.end.to_string()));
        }
        let window = Window::parse(since.as_deref(), until.as_deref(), &filter.zone, now)?;
        Ok((window, filter))
    }
}

impl Query {
    /// Makes a query that puts everything in the window into one group.
    pub fn new(window: Window) -> Self {
        Self { window, by: Vec::new(), filter: Filter::default(), profile: None }
    }

    /// Parses the URL parameters `since`, `until`, `by`, `where`, `tz` and `profile`. An empty one counts as absent.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
        config: &Config,
        now: Timestamp,
    ) -> Result<Self> {
        let mut selection = Selection::default();
        let mut by = Vec::new();
        let mut profile = None;
        for (name, value) in pairs.into_iter().filter(|(_, value)| !value.as_ref().is_empty()) {
            let value = value.as_ref().to_owned();
            match name.as_ref() {
                "since" => selection.since = Some(value),
                "until" => selection.until = Some(value),
                "where" => selection.conditions.push(value),
                "tz" => selection.zone.tz = Some(value),
                "by" => by.push(value),
                "profile" => profile = Some(parse_choice("profile", &value)?),
                other => bail!("{other:?} is not a parameter; use since, until, by, where, tz or profile"),
            }
        }
        let (window, filter) = selection.parse(config, now)?;
        Ok(Self { window, by: Dimension::parse_list(&by)?, filter, profile })
    }

    pub fn zone(&self) -> &TimeZone {
        &self.filter.zone
    }

    /// Returns the calendar of the shortest period that the query groups or filters by, if there is one.
    pub(super) fn calendar(&self) -> Option<Calendar> {
        calendar_of(self.dimensions(), self.zone())
    }

    /// Returns the dimensions of `by`, followed by any others that the filter names.
    pub(super) fn dimensions(&self) -> impl Iterator<Item = &Dimension> {
        let filtered = self.filter.dimensions();
        self.by.iter().chain(filtered.filter(|dimension| !self.by.contains(dimension)))
    }

    /// True if rows are attempts instead of requests. A query that names `backend` counts attempts, so that a backend
    /// is judged only by its own work.
    pub fn counts_attempts(&self) -> bool {
        self.dimensions().any(|dimension| *dimension == Dimension::BACKEND)
    }
}

pub(super) fn calendar_of<'a>(dimensions: impl Iterator<Item = &'a Dimension>, zone: &TimeZone) -> Option<Calendar> {
    let shortest = dimensions.filter_map(Dimension::period).min()?;
    Some(Calendar::new(shortest, zone))
}

fn parse_choice<T: ValueEnum>(kind: &str, text: &str) -> Result<T> {
    T::from_str(text, false).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
        anyhow!("{text:?} is not a {kind}; use {}", names.join(", "))
    })
}

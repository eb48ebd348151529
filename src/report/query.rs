//! The parameters of a report.

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;

use super::{Dimension, Filter, Window};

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
    /// Start of the window: 15m, 7d, a date in UTC or an RFC 3339 time [default: 24h]
    #[arg(long, value_name = "T")]
    pub since: Option<String>,
    /// End of the window, exclusive [default: now]
    #[arg(long, value_name = "T")]
    pub until: Option<String>,
    /// Keep only records with this value; repeat it for one dimension to accept any of several values
    #[arg(long = "where", value_name = "DIM=VALUE")]
    pub conditions: Vec<String>,
}

impl Selection {
    pub fn parse(&self, now: Timestamp) -> Result<(Window, Filter)> {
        let window = Window::parse(self.since.as_deref(), self.until.as_deref(), now)?;
        let filter = Filter::parse(&self.conditions)?;
        Ok((window, filter))
    }
}

impl Query {
    /// Makes a query that puts everything in the window into one group.
    pub fn new(window: Window) -> Self {
        Self { window, by: Vec::new(), filter: Filter::default(), profile: None }
    }

    /// Parses the URL parameters `since`, `until`, `by`, `where` and `profile`. An empty one counts as absent.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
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
                "by" => by.push(value),
                "profile" => profile = Some(parse_choice("profile", &value)?),
                other => bail!("{other:?} is not a parameter; use since, until, by, where or profile"),
            }
        }
        let (window, filter) = selection.parse(now)?;
        Ok(Self { window, by: Dimension::parse_list(&by)?, filter, profile })
    }

    /// Returns the dimensions of `by`, followed by any others that the filter names.
    pub(super) fn dimensions(&self) -> impl Iterator<Item = &Dimension> {
        let filtered = self.filter.conditions.iter().map(|(dimension, _)| dimension);
        self.by.iter().chain(filtered.filter(|dimension| !self.by.contains(dimension)))
    }

    /// True if rows are attempts instead of requests. A query that names `backend` counts attempts, so that a backend
    /// is judged only by its own work.
    pub fn counts_attempts(&self) -> bool {
        self.dimensions().any(|dimension| *dimension == Dimension::BACKEND)
    }
}

fn parse_choice<T: ValueEnum>(kind: &str, text: &str) -> Result<T> {
    T::from_str(text, false).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
        anyhow!("{text:?} is not a {kind}; use {}", names.join(", "))
    })
}

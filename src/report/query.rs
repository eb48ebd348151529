//! What a report is asked for.

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;

use super::{Dimension, Filter, Window};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub window: Window,
    pub by: Vec<Dimension>,
    pub filter: Filter,
    pub profile: Option<Profile>,
}

/// Which figures tables put first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// Waiting, gaps and reading speed
    Chat,
    /// Time to finish a task, pass rate and the slowest requests
    Agent,
    /// Successes an hour, failures and elapsed time
    Batch,
}

/// The flags that choose records.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Selection {
    /// Start of the window: 15m, 7d, a date in UTC or an RFC 3339 time [default: 24h]
    #[arg(long, value_name = "T")]
    pub since: Option<String>,
    /// End of the window, exclusive [default: now]
    #[arg(long, value_name = "T")]
    pub until: Option<String>,
    /// Keep only what has this value; values given for one dimension are alternatives
    #[arg(long = "where", value_name = "DIM=VALUE")]
    pub conditions: Vec<String>,
}

impl Selection {
    pub fn parse(&self, now: Timestamp) -> Result<(Window, Filter)> {
        Ok((Window::parse(self.since.as_deref(), self.until.as_deref(), now)?, Filter::parse(&self.conditions)?))
    }
}

impl Query {
    /// One group of everything in the window.
    pub fn new(window: Window) -> Self {
        Self { window, by: Vec::new(), filter: Filter::default(), profile: None }
    }

    /// From the query parameters `since`, `until`, `by`, `where` and `profile`. An empty one counts as absent.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
        now: Timestamp,
    ) -> Result<Self> {
        let (mut selection, mut by, mut profile) = (Selection::default(), Vec::new(), None);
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

    /// Those of `by`, then the others that the filter names.
    pub(super) fn dimensions(&self) -> impl Iterator<Item = &Dimension> {
        let filtered = self.filter.conditions.iter().map(|(dimension, _)| dimension);
        self.by.iter().chain(filtered.filter(|dimension| !self.by.contains(dimension)))
    }

    /// A backend is judged by its own attempts, not by the requests that they were part of.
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

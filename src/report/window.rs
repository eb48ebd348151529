//! The time window of a query, from `--since` and `--until`.

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, tz::TimeZone};

use super::time_text::{TIME_FORMS, parse_time};
pub(super) use crate::ledger::time_at;

pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;
const DEFAULT_SINCE: &str = "24h";

/// The time from `since` up to, but not including, `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Window {
    /// The default is the last 24 hours.
    pub fn parse(since: Option<&str>, until: Option<&str>, zone: &TimeZone, now: Timestamp) -> Result<Self> {
        let now = time_at(now.as_microsecond());
        let parse = |flag: &str, text: &str| {
            parse_time(text, zone, now).with_context(|| format!("{flag}: {text:?} is not a time; give {TIME_FORMS}"))
        };
        let window = Self {
            since: parse("since", since.unwrap_or(DEFAULT_SINCE))?,
            until: parse("until", until.unwrap_or("now"))?,
        };
        ensure!(
            window.since < window.until,
            "the window is invalid: since ({}{}) is not before until ({})",
            super::text::zoned(window.since, zone),
            if since.is_none() { ", by default 24h ago" } else { "" },
            super::text::zoned(window.until, zone),
        );
        Ok(window)
    }

    pub(super) fn micros(&self) -> std::ops::Range<i64> {
        self.since.as_microsecond()..self.until.as_microsecond()
    }
}

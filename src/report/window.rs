//! The time window of a query, from `--since` and `--until`.

use anyhow::{Result, anyhow, ensure};
use jiff::{Timestamp, civil::Date, tz::TimeZone};

pub(super) use crate::ledger::time_at;

pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;
const DEFAULT_SINCE: &str = "24h";
const UNITS: [(char, u64); 5] = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('w', 604_800)];

/// The time from `since` up to, but not including, `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Window {
    /// The default is the last 24 hours.
    pub fn parse(since: Option<&str>, until: Option<&str>, now: Timestamp) -> Result<Self> {
        let now = time_at(now.as_microsecond());
        let window = Self {
            since: parse_time("since", since.unwrap_or(DEFAULT_SINCE), now)?,
            until: until.map_or(Ok(now), |text| parse_time("until", text, now))?,
        };
        ensure!(
            window.since < window.until,
            "the window is invalid: since ({:.0}{}) is not before until ({:.0})",
            window.since,
            if since.is_none() { ", by default 24h ago" } else { "" },
            window.until,
        );
        Ok(window)
    }

    pub(super) fn micros(&self) -> std::ops::Range<i64> {
        self.since.as_microsecond()..self.until.as_microsecond()
    }
}

fn parse_time(flag: &str, text: &str, now: Timestamp) -> Result<Timestamp> {
    let text = text.trim();
    time_ago(text, now).or_else(|| start_of_date(text)).or_else(|| text.parse().ok()).ok_or_else(|| {
        anyhow!(
            "{flag}: {text:?} is not a time; give a duration before now (90s, 15m, 24h, 7d, 2w), a date in UTC \
             (2026-03-01) or an RFC 3339 time (2026-03-01T09:30:00Z)"
        )
    })
}

fn time_ago(text: &str, now: Timestamp) -> Option<Timestamp> {
    let (number, seconds) = UNITS.iter().find_map(|&(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    let is_plain = number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if !is_plain {
        return None;
    }
    let micros = number.parse::<f64>().ok()? * seconds as f64 * 1e6;
    Some(time_at(now.as_microsecond().saturating_sub(micros as i64).max(0)))
}

/// Accepts only a plain date. jiff would also accept a time without an offset, and silently drop the time.
pub(super) fn start_of_date(text: &str) -> Option<Timestamp> {
    let date: Date = text.parse().ok().filter(|date: &Date| date.to_string() == text)?;
    TimeZone::UTC.to_timestamp(date.at(0, 0, 0, 0)).ok()
}

//! Reads times as people write them, and as the dashboard prints them.

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};

use super::window::time_at;
use crate::{calendar::period_holding, config::Period};

pub const TIME_FORMS: &str = "a duration before now (90s, 15m, 24h, 7d, 2w), today, yesterday, this-month, last-month, \
    a month (2026-03), a date (2026-03-01), a local time (2026-03-01 09:30) or an RFC 3339 time (2026-03-01T09:30:00Z)";

const UNITS: [(char, u64); 5] = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('w', 604_800)];

/// Takes any of `TIME_FORMS`. A day or a month stands for its first moment, and a time with no offset is in `zone`.
pub fn parse_time(text: &str, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
    let text = text.trim();
    let local = || local_time(text).or_else(|| latest_with_no_year(text, zone.to_datetime(now)));
    time_ago(text, now)
        .or_else(|| named_time(text, zone, now))
        .or_else(|| text.parse().ok())
        .or_else(|| with_zone_name(text, zone))
        .or_else(|| zone.to_timestamp(local()?).ok())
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

fn named_time(text: &str, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
    let start_of = |period, time| period_holding(period, zone, time).start;
    let start_of_previous = |period| Some(start_of(period, start_of(period, now).checked_sub(1.second()).ok()?));
    match text.to_lowercase().replace([' ', '_'], "-").as_str() {
        "now" => Some(now),
        "today" => Some(start_of(Period::Day, now)),
        "yesterday" => start_of_previous(Period::Day),
        "this-month" => Some(start_of(Period::Month, now)),
        "last-month" => start_of_previous(Period::Month),
        _ => None,
    }
}

/// Reads a month, a date, or a date and a time that has no offset.
pub(super) fn local_time(text: &str) -> Option<DateTime> {
    // jiff also reads `20260301`, and a time with a zone in brackets, whose zone it would drop.
    let is_plain = text.as_bytes().get(4) == Some(&b'-') && !text.contains('[');
    if !is_plain {
        return None;
    }
    text.parse().or_else(|_| format!("{text}-01").parse()).ok()
}

/// Reads `2026-03-01 09:30 UTC`, or the same with the abbreviation that `zone` has then, such as `CET`. That also tells
/// apart the two times that an hour has when the clocks go back.
fn with_zone_name(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let (time, name) = text.rsplit_once(' ')?;
    let time = local_time(time)?;
    if name == "UTC" {
        return TimeZone::UTC.to_timestamp(time).ok();
    }
    let ambiguous = zone.to_ambiguous_timestamp(time);
    let mut candidates = [ambiguous.earlier(), ambiguous.later()].into_iter().flatten();
    candidates.find(|&candidate| zone.to_offset_info(candidate).abbreviation() == name)
}

/// Reads `Mar 1 09:30:00`, `Mar 1` or `09:30`, as the latest such time that is not after `now`.
fn latest_with_no_year(text: &str, now: DateTime) -> Option<DateTime> {
    let clock = |text: &str| text.parse::<Time>().ok().filter(|_| text.as_bytes().get(2) == Some(&b':'));
    if let Some(time) = clock(text) {
        let today = now.date().to_datetime(time);
        return if today <= now { Some(today) } else { today.yesterday().ok() };
    }
    let with_clock = text.rsplit_once(' ').and_then(|(day, time)| Some((day, clock(time)?)));
    let (day, time) = with_clock.unwrap_or((text, Time::midnight()));
    let in_year = |year| Some(Date::strptime("%Y %b %d", format!("{year} {day}")).ok()?.to_datetime(time));
    in_year(now.year()).filter(|time| *time <= now).or_else(|| in_year(now.year() - 1))
}
